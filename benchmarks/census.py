"""Measure how well a project that `init` creates from a CRM alone ranks known incomes.

Usage: python -m benchmarks.census DIRECTORY

DIRECTORY contains `text/`, `raw/` and `mirror/`. Topeka never sees the incomes: it trains on the
Census files in the mirror, through `init`, `train` and `predict` with default settings.
"""

import argparse
import json
import os
import tempfile
from collections.abc import Iterator
from contextlib import chdir
from io import BytesIO
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.commands import run_command, run_prefect_server
from topeka.evaluation.metrics import compute_precision


def configure_mirror(directory: Path) -> None:
    """Set the environment so that Topeka reads Census and O*NET files from `directory`/mirror.

    The files are cached in `cache/` in the working directory.
    """
    os.environ.update(
        TOPEKA_MIRROR=str(directory / "mirror"), TOPEKA_CACHE_DIR=f"{Path.cwd()}/cache"
    )


def load_benchmark_cases(
    directory: Path,
) -> Iterator[tuple[tuple[str, str], pd.DataFrame, pd.Series]]:
    """Yield a tuple for each benchmark case: its label, consumer rows and true incomes.

    The label is a pair of the data set's name and a description of the consumer columns.
    """
    managers = pd.read_csv(directory / "text/managers.csv")
    yield ("managers", "title"), managers[["title"]], managers["salary"]
    columns = ["title", "age_band", "state"]
    yield ("managers", "title, age, state"), managers[columns], managers["salary"]
    montgomery = pd.read_csv(directory / "text/montgomery.csv")
    yield ("montgomery", "title"), montgomery[["title"]], montgomery["salary"]
    midwest = pd.read_csv(directory / "raw/midwest_survey.csv", dtype=str)
    band_minimums = (
        midwest["Household_Income"].str.extract(r"\$([\d,]+)")[0].str.replace(",", "").dropna()
    )
    zip_codes = midwest.loc[band_minimums.index, ["In_what_ZIP_code_is_your_home_located"]]
    yield ("midwest", "ZIP"), zip_codes, band_minimums.astype(float)


def measure_ranking_accuracy(consumers: pd.DataFrame, income: pd.Series) -> dict[str, float]:
    """Create and train a project for `consumers`, and compare its predictions with `income`."""
    with chdir(tempfile.mkdtemp(dir=Path.cwd())):
        consumers.to_csv("crm.csv", index_label="id")
        run_command("init", "--consumers", "crm.csv", "--assume-adults")
        summary = json.loads(run_command("train", "--json"))
        scores = pd.read_csv(BytesIO(run_command("predict", "crm.csv")), index_col="consumer_id")
    predicted = scores["predicted_salary"].loc[income.index]
    # With incomes in bands, more than a tenth of the people are in the top one.
    return {
        "rank correlation": income.corr(predicted, method="spearman"),
        "precision@10%": compute_precision(
            income.to_numpy(float), predicted.to_numpy(), np.ones(len(income))
        ),
        "at random": float(np.mean(income >= income.quantile(0.9))),
        "reported by train": summary["consumer_accuracy"]["metrics"]["precision_at_10"],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("directory", type=Path, help="directory with text/, raw/ and mirror/")
    directory = parser.parse_args().directory.resolve()
    with run_prefect_server():
        configure_mirror(directory)
        results = {
            name: measure_ranking_accuracy(*case) for name, *case in load_benchmark_cases(directory)
        }
    print(pd.DataFrame(results).T.to_string(float_format="{:.3f}".format))


if __name__ == "__main__":
    main()
