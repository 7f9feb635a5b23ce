"""Write synthetic benchmark projects in several shapes.

A shape is a named variant of the data or settings, such as Parquet sources or 100 features.
"""

import gzip
import os
from collections.abc import Callable, Iterator
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from benchmarks.synthetic_data import SETTINGS, generate_batches, write_csv

Tables = tuple[pd.DataFrame, ...]
ShapeWriter = Callable[
    [Path, pd.DataFrame, pd.DataFrame], str
]  # writes the sources, returns settings

SHAPES: dict[str, tuple[ShapeWriter, int]] = {}
rng = np.random.default_rng(0)


def register_shape(name: str, row_divisor: int = 1) -> Callable[[ShapeWriter], ShapeWriter]:
    """Return a decorator that adds a function to SHAPES under `name`.

    The function writes a project's sources and returns the text of its topeka.toml. `workloads.py`
    divides its row count by `row_divisor` for this project.
    """

    def register_writer(function: ShapeWriter) -> ShapeWriter:
        SHAPES[name] = function, row_divisor
        return function

    return register_writer


def build_settings_with_features(*lines: str) -> str:
    return SETTINGS.replace("[features]", "\n".join(["[features]", *lines]))


def save_sources(
    directory: Path, tables: Tables, extension: str, save: Callable[[pd.DataFrame, Path], object]
) -> str:
    """Write the training and consumer `tables` into `directory` by calling `save` on each.

    The file names end in `extension`. Returns the text of a topeka.toml that reads them.
    """
    for table, name in zip(tables, ("training", "consumers/all"), strict=True):
        save(table, directory / f"{name}.{extension}")
    return SETTINGS.replace("training.csv", f"training.{extension}")


def write_frame_as_csv(table: pd.DataFrame, path: Path) -> None:
    write_csv(path, [pa.Table.from_pandas(table, preserve_index=False)])


@register_shape("plain")
def write_plain_csv(directory: Path, *tables: pd.DataFrame) -> str:
    return save_sources(directory, tables, "csv", write_frame_as_csv)


@register_shape("parquet")
def write_parquet(directory: Path, *tables: pd.DataFrame) -> str:
    return save_sources(directory, tables, "parquet", pd.DataFrame.to_parquet)


@register_shape("gzipped")
def write_gzipped_csv(directory: Path, *tables: pd.DataFrame) -> str:
    def save_compressed(table: pd.DataFrame, path: Path) -> None:
        write_frame_as_csv(table, path)
        path.write_bytes(gzip.compress(path.read_bytes(), 1))

    return save_sources(directory, tables, "csv.gz", save_compressed)


@register_shape("json_lines")
def write_json_lines(directory: Path, *tables: pd.DataFrame) -> str:
    return save_sources(
        directory,
        tables,
        "jsonl",
        lambda table, path: table.to_json(path, orient="records", lines=True),
    )


@register_shape("excel", row_divisor=20)
def write_excel(directory: Path, *tables: pd.DataFrame) -> str:
    return save_sources(
        directory, tables, "xlsx", lambda table, path: table.to_excel(path, index=False)
    )


@register_shape("european")
def write_european_csv(directory: Path, *tables: pd.DataFrame) -> str:
    return save_sources(
        directory,
        tables,
        "csv",
        lambda table, path: table.to_csv(path, sep=";", decimal=",", index=False),
    )


def load_into_database(tables: Tables, connection: Any, url: str) -> str:
    """Load the training and consumer `tables` through the ADBC `connection`, and close it.

    Sets the environment variable WAREHOUSE to `url`, and returns the text of a topeka.toml that
    reads the tables from there.
    """
    settings, os.environ["WAREHOUSE"] = SETTINGS, url
    with connection, connection.cursor() as cursor:
        for table, source in zip(tables, ("training.csv", "consumers/*"), strict=True):
            rows = pa.Table.from_pandas(table, preserve_index=False)
            cursor.adbc_ingest(source[:8], rows, mode="replace")
            table_settings = f'url_env = "WAREHOUSE"\ntable = "{source[:8]}"'
            settings = settings.replace(f'source = "{source}"', table_settings)
        connection.commit()
    return settings


@register_shape("sqlite_source")
def write_sqlite_source(directory: Path, *tables: pd.DataFrame) -> str:
    from adbc_driver_sqlite.dbapi import connect

    return load_into_database(
        tables, connect(str(directory / "warehouse.db")), "sqlite:///warehouse.db"
    )


@register_shape("postgresql_source")
def write_postgresql_source(directory: Path, *tables: pd.DataFrame) -> str:
    from adbc_driver_postgresql.dbapi import connect

    return load_into_database(tables, connect(url := os.environ["TOPEKA_TEST_POSTGRES"]), url)


@register_shape("features_100", row_divisor=10)
def write_100_features(directory: Path, *tables: pd.DataFrame) -> str:
    slopes = rng.normal(0, 60, 95)
    names = [f"x{number}" for number in range(len(slopes))]

    def generate_wide_batches(table: pd.DataFrame) -> Iterator[pa.Table]:
        """Yield `table` in batches with 95 extra features, because 10 million rows take 8 GB."""
        for start in range(0, len(table), 250_000):
            batch = table[start : start + 250_000]
            extra_features = rng.normal(size=(len(batch), len(slopes))).round(2)
            if "salary" in batch:
                batch = batch.assign(salary=batch["salary"] + extra_features @ slopes)
            batch = batch.join(pd.DataFrame(extra_features, batch.index, names))
            yield pa.Table.from_pandas(batch, preserve_index=False)

    save_sources(
        directory, tables, "csv", lambda table, path: write_csv(path, generate_wide_batches(table))
    )
    return build_settings_with_features(*(f'{name} = {{ type = "number" }}' for name in names))


@register_shape("categories_30000")
def write_30000_categories(directory: Path, training: pd.DataFrame, consumers: pd.DataFrame) -> str:
    for table in (training, consumers):
        table["zip"] = rng.integers(10_000, 40_000, len(table))
    training["salary"] *= rng.lognormal(0, 0.1, 40_000)[training["zip"]]
    write_plain_csv(directory, training, consumers)
    return build_settings_with_features('zip = { type = "category" }')


@register_shape("two_texts", row_divisor=2)
def write_two_text_features(
    directory: Path, training: pd.DataFrame, consumers: pd.DataFrame
) -> str:
    """Write both sources with two added text features, and return the text of topeka.toml.

    They are a three-word title and a two-word employer, drawn from 5,000 words with Zipf
    frequencies. Each word scales the training salary.
    """
    letters = rng.choice(list("abcdefghijklmnopqrstuvwxyz"), (5000, 7))
    words, word_effects = pd.array(list(map("".join, letters)), "str"), rng.lognormal(0, 0.1, 5000)
    for table, (name, length) in product((training, consumers), (("title", 3), ("employer", 2))):
        first_words, *other_words = word_indices = rng.zipf(1.3, (length, len(table))) % len(words)
        table[name] = pd.Series(words[first_words]).str.cat(
            [pd.Series(words[indices]) for indices in other_words], " "
        )
        if table is training:
            table["salary"] *= word_effects[word_indices].prod(axis=0)
    write_plain_csv(directory, training, consumers)
    return build_settings_with_features('title = { type = "text" }', 'employer = { type = "text" }')


@register_shape("survey_and_crm")
def write_survey_and_crm(directory: Path, training: pd.DataFrame, consumers: pd.DataFrame) -> str:
    """Write sources whose columns need conversion, and return the text of topeka.toml.

    The training salaries are ranges such as "$2000 - $3999". The consumers have birth dates instead
    of ages, state codes that map.csv translates, and 40% empty hours.
    """
    bands = ["Under $2k", "$2000 - $3999", "$4000 - $5999", "$6000+"]
    training["salary"] = pd.cut(
        training["salary"], [0, 2e3, 4e3, 6e3, np.inf], labels=bands
    ).astype(str)
    days = pd.to_timedelta(consumers.pop("age") * 365 + rng.integers(0, 365, len(consumers)), "D")
    codes, birth_dates = pd.factorize(pd.Timestamp.now().normalize() - days)
    consumers["born"] = birth_dates.strftime("%m/%d/%Y")[codes]
    consumers["hours"] = consumers["hours"].mask(rng.random(len(consumers)) < 0.4)
    write_frame_as_csv(
        pd.DataFrame({"from": (states := training["state"].unique()) + "!", "to": states}),
        directory / "map.csv",
    )
    settings = write_plain_csv(
        directory, training, consumers.assign(state=consumers["state"] + "!")
    )
    settings = settings.replace(
        "max = 120", 'max = 120, consumers = { column = "born", date = "age" }'
    )
    settings = settings.replace("max = 744", 'max = 744, empty = "unknown"')
    return settings.replace(
        'state = { type = "category"', 'state = { type = "category", consumers.map = "map.csv"'
    )


@register_shape("files_3000")
def write_3000_files(directory: Path, *tables: pd.DataFrame) -> str:
    for table, name in zip(tables, ("training", "consumers"), strict=True):
        for number, rows in enumerate(np.array_split(np.arange(len(table)), 3000)):
            write_frame_as_csv(table.iloc[rows], directory / f"{name}/{number}.csv")
    return SETTINGS.replace("training.csv", "training/*")


@register_shape("bad_rows_4_percent")
def write_4_percent_invalid_rows(directory: Path, *tables: pd.DataFrame) -> str:
    for table in tables:
        table["age"] = table["age"].astype(str)
        table.loc[::50, "age"], table.loc[1::50, "age"] = "old", "300"
    return write_plain_csv(directory, *tables)


@register_shape("repeated_ids")
def write_repeated_ids(directory: Path, training: pd.DataFrame, consumers: pd.DataFrame) -> str:
    id_indices = rng.integers(0, len(consumers) // 4, len(consumers))
    return write_plain_csv(
        directory,
        training,
        consumers.assign(consumer_id=consumers["consumer_id"].array[id_indices]),
    )


@register_shape("half_opted_out")
def write_half_opted_out(directory: Path, training: pd.DataFrame, consumers: pd.DataFrame) -> str:
    consumers["email"] = consumers["consumer_id"] + "@example.com"
    consumers["phone"] = [f"(785) 555-01{number % 100:02d}" for number in range(len(consumers))]
    write_frame_as_csv(consumers[["consumer_id"]][::4], directory / "out/ids.csv")
    write_frame_as_csv(consumers[["email"]][1::4], directory / "out/emails.csv")
    return write_plain_csv(directory, training, consumers) + '[suppression]\nsource = "out/*"\n'


@register_shape("crm_export")
def write_crm_export(directory: Path, training: pd.DataFrame, consumers: pd.DataFrame) -> str:
    """Write the sources and a suppression list, and return the text of topeka.toml.

    The consumers have emails, phones, consent and update times, and 3% of the records are a second
    id of another record's person. The audience has a 10% control group.
    """
    row_count = len(consumers)
    person = np.where(
        rng.random(row_count) < 0.03, rng.integers(0, row_count, row_count), np.arange(row_count)
    )
    digits = pa.array(7_852_000_000 + person).cast(pa.string()).to_pandas()
    times = pd.Timestamp("2025-01-01") + pd.to_timedelta(np.arange(10**6), "min")
    consumers["email"] = digits + "@example.com"
    consumers["phone"] = "(" + digits.str[:3] + ") " + digits.str[3:6] + "-" + digits.str[6:]
    consumers["ok"] = pd.Index(["yes", "no"])[(rng.random(row_count) < 0.1).astype(int)]
    consumers["modified"] = times.strftime("%m/%d/%Y %I:%M %p")[rng.integers(0, 10**6, row_count)]
    write_frame_as_csv(consumers[["consumer_id", "email"]][::50], directory / "out.txt")
    lines = '[consumers]\nconsent = "ok"\nupdated = "modified"'
    settings = write_plain_csv(directory, training, consumers).replace("[consumers]", lines)
    return settings + 'control = "10%"\n[suppression]\nsource = "out.txt"\n'


@register_shape("audiences_10")
def write_10_audiences(directory: Path, *tables: pd.DataFrame) -> str:
    rule = '[audiences.a{0}]\ntop = "10%"\ncontrol = "10%"\nwhere.age.min = {0}\n'
    return write_plain_csv(directory, *tables) + "".join(
        rule.format(age) for age in range(20, 65, 5)
    )


@register_shape("postgresql_store")
def write_postgresql_store(directory: Path, *tables: pd.DataFrame) -> str:
    name = f'[project]\nname = "bench-{os.getpid()}"\n'
    return (
        write_plain_csv(directory, *tables) + f'[store]\nurl_env = "TOPEKA_TEST_POSTGRES"\n{name}'
    )


@register_shape("local_dask")
def write_local_dask(directory: Path, *tables: pd.DataFrame) -> str:
    return write_plain_csv(directory, *tables) + '[compute]\ndask = "local"\n'


@register_shape("year_of_history")
def write_year_of_history(directory: Path, *tables: pd.DataFrame) -> str:
    """Write the training file and 365 daily consumer files, and return the text of topeka.toml.

    `workloads.py` later adds a year of run and audience history to the project's database.
    """
    tables[1]["email"] = tables[1]["consumer_id"] + "@example.com"
    for day_index, rows in enumerate(np.array_split(np.arange(len(tables[1])), 365)):
        write_frame_as_csv(tables[1].iloc[rows], directory / f"consumers/day{day_index}.csv")
    write_frame_as_csv(tables[0], directory / "training.csv")
    return SETTINGS


def write_shape_project(
    directory: Path, name: str, row_count: int, training_row_count: int | None = None
) -> None:
    """Write the synthetic project that `name` selects from SHAPES into `directory`.

    It has `row_count` consumers, and `training_row_count` training rows, by default as many.
    """
    (directory / "consumers").mkdir(parents=True)
    training = pa.concat_tables(
        generate_batches(training_row_count or row_count, seed=1)
    ).to_pandas()
    consumers = pa.concat_tables(generate_batches(row_count, seed=2)).drop("salary").to_pandas()
    (directory / "topeka.toml").write_text(SHAPES[name][0](directory, training, consumers))
