"""Measure the time and memory that public data, ZIP codes and job titles cost.

Usage: python -m benchmarks.census_speed DIRECTORY [--rows N]

DIRECTORY contains `mirror/` and `text/`. The customers are synthetic, with real ZIP codes and with
titles recombined from a survey's. Every measurement covers a whole process.
"""

import argparse
import shutil
import statistics
import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import chdir
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.census import configure_mirror
from benchmarks.measure import TOPEKA_COMMAND, Measurement, measure_command
from topeka.config.project import load_project
from topeka.config.states import load_states
from topeka.config.training import ACS_YEAR
from topeka.datasets.area_incomes import read_area_lookup
from topeka.datasets.public_files import AREA_INCOMES, get_person_file

INIT_ARGUMENTS = "init", "--consumers", "customers.csv", "--assume-adults"
TITLE_COUNT, STORE_SIZE, RUN_COUNT = 100_000, 20_000, 3
PUBLISHED_COLUMN_COUNT = 286


def make_customers(directory: Path, row_count: int) -> pd.DataFrame:
    """Return `row_count` synthetic customers in Shopify's export layout.

    Their ZIP codes are sampled from the whole country, from the Census file in `directory`/mirror.
    """
    lookup = read_area_lookup(directory / "mirror" / AREA_INCOMES.location)
    states = {
        prefix: name for name, state in load_states().items() for prefix in state.zip_prefixes
    }
    codes = pd.Series(lookup.zip_codes.astype(int))
    addresses = pd.DataFrame(
        {
            "Default Address Province Code": (codes // 100).map(states),
            "Default Address Country Code": "US",
            "Default Address Zip": codes.map("'{:05}".format),
        }
    )
    customers = addresses.sample(row_count, replace=True, random_state=0, ignore_index=True)
    ids = (7210448300000 + pd.Series(range(row_count))).astype("str")
    rng = np.random.default_rng(0)
    return customers.assign(
        **{
            "Customer ID": ids,
            "Email": ids + "@example.com",
            "Accepts Email Marketing": rng.choice(["yes", "no"], row_count, p=[0.8, 0.2]),
        }
    )


def make_titles(directory: Path, count: int) -> list[str]:
    """Return up to `count` distinct job titles.

    Each is a title from the survey in `directory`, followed by a random word of that survey's
    titles.
    """
    titles = pd.read_csv(directory / "text/managers.csv")["title"].dropna().drop_duplicates()
    words = titles.str.split().explode()
    base_titles, extra_words = (
        values.sample(2 * count, replace=True, random_state=0) for values in (titles, words)
    )
    return list(dict.fromkeys(map("{} {}".format, base_titles, extra_words, strict=True)))[:count]


def create_project(name: str, customers: pd.DataFrame) -> Path:
    (root := Path(name).absolute()).mkdir()
    customers.to_csv(root / "customers.csv", index=False)
    return root


def create_full_size_mirror(directory: Path, states: tuple[str, ...]) -> Path:
    """Copy `directory`/mirror, enlarge its Census files, and return the copy's parent.

    The person file of each of `states` is resampled and padded to about the row count and the
    column count of the file that the Census publishes.
    """
    mirror = shutil.copytree(
        directory / "mirror", Path("wide/mirror"), copy_function=shutil.copyfile
    )
    rng = np.random.default_rng(0)
    for state in states:
        path = mirror / get_person_file(ACS_YEAR, state).location
        row_count = load_states()[state].population // 100
        persons = pd.read_csv(path, dtype=str).sample(row_count, replace=True, random_state=0)
        persons["PINCP"] = persons["PINCP"].astype(float) + rng.integers(0, 100, row_count)
        padding = rng.integers(0, 30, (row_count, PUBLISHED_COLUMN_COUNT - persons.shape[1]))
        padded = persons.reset_index(drop=True).join(pd.DataFrame(padding).add_prefix("PAD"))
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
            archive.writestr("people.csv", padded.to_csv(index=False))
    return mirror.parent.absolute()


def measure_first_audience(directory: Path) -> Iterator[tuple[str, Measurement]]:
    """Yield labelled measurements of `init`, `train`, `score` and `export` on a new project.

    A measurement has the commands' total time and peak memory, starting with an empty cache and
    Prefect database. The first uses the mirror in `directory`, and the second Census files of the
    published size. Afterwards the environment points to the mirror in `directory`.
    """

    def run_commands(name: str, mirror_parent: Path) -> Measurement:
        with chdir(root := create_project(name, make_customers(directory, STORE_SIZE))):
            configure_mirror(mirror_parent)
        commands = (
            INIT_ARGUMENTS,
            ["train"],
            ["score"],
            ["export", "luxury", "--output", "luxury.csv"],
        )
        runs = [measure_command(root, *TOPEKA_COMMAND, *command) for command in commands]
        return Measurement(sum(run.seconds for run in runs), max(run.peak_bytes for run in runs))

    yield "init to export", run_commands("first", directory)
    full_size_directory = create_full_size_mirror(
        directory, load_project(Path("first")).settings.training.states
    )
    yield (
        "the same, with files of the published size",
        run_commands("full size", full_size_directory),
    )
    configure_mirror(directory)


def train_project(name: str, customers: pd.DataFrame) -> Path:
    root = create_project(name, customers)
    for command in (INIT_ARGUMENTS, ["train"]):
        measure_command(root, *TOPEKA_COMMAND, *command)
    return root


def measure_first_scoring(root: Path) -> Measurement:
    copy = shutil.copytree(root, root.with_name("copy"))
    try:
        return measure_command(copy, *TOPEKA_COMMAND, "score")
    finally:
        shutil.rmtree(copy)


def measure_title_scoring(directory: Path) -> Iterator[tuple[str, Measurement]]:
    customers = make_customers(directory, TITLE_COUNT)
    root = train_project("titles", customers.assign(Title=make_titles(directory, TITLE_COUNT)))
    yield f"score {TITLE_COUNT:,} distinct titles", measure_first_scoring(root)


def measure_zip_code_scoring(directory: Path, row_count: int) -> Iterator[tuple[str, Measurement]]:
    """Yield labelled measurements of scoring `row_count` rows without and with ZIP codes.

    One model uses only age, and the other also uses the address. Their runs alternate, and each
    measurement has the median time and the peak memory.
    """
    ages = np.random.default_rng(0).integers(18, 90, row_count)
    customers = make_customers(directory, row_count).assign(Age=ages)
    without_addresses = customers.rename(
        columns=lambda name: name[::-1] if "Address" in name else name
    )
    roots = {
        "without": train_project("age", without_addresses),
        "with": train_project("area", customers),
    }
    runs = [{name: measure_first_scoring(roots[name]) for name in roots} for _ in range(RUN_COUNT)]
    for name in roots:
        seconds = statistics.median(run[name].seconds for run in runs)
        peak = max(run[name].peak_bytes for run in runs)
        yield f"score {row_count:,} rows {name} ZIP codes", Measurement(seconds, peak)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("directory", type=Path, help="directory with mirror/ and text/")
    parser.add_argument(
        "--rows", type=int, default=2_000_000, help="row count of the ZIP code benchmark"
    )
    options = parser.parse_args()
    directory = options.directory.resolve()
    with tempfile.TemporaryDirectory() as temporary, chdir(temporary):
        for part in (
            measure_first_audience(directory),
            measure_title_scoring(directory),
            measure_zip_code_scoring(directory, options.rows),
        ):
            for name, result in part:
                print(
                    f"{name:<45} {result.seconds:5.1f} s {result.peak_bytes / 1e9:5.2f} GB",
                    flush=True,
                )


if __name__ == "__main__":
    main()
