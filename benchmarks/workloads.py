"""Measure the time and memory of Topeka's commands on the synthetic projects of `shapes.py`."""

import argparse
import os
import shutil
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

from benchmarks.measure import TOPEKA_COMMAND, Measurement, measure_command
from benchmarks.shapes import SHAPES, write_shape_project
from benchmarks.synthetic_data import make_project

CAMPAIGN_COUNT = 20


def add_year_of_history(directory: Path) -> None:
    """Simulate a year of daily runs in the database of the project in `directory`.

    It inserts 365 copies of the recorded runs, and 11 copies of the audience history, which equals
    a daily change of 3% of the audience.
    """
    counter_sql = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < ?)"
    with closing(sqlite3.connect(directory / ".topeka/audience.db")) as database, database:
        for table, columns, copy_count in (
            ("topeka_runs", "flow, started_at, outcome, summary", 365),
            ("audience_history", "audience, consumer_id, change, reason, changed_at", 11),
        ):
            sql = f"{counter_sql} INSERT INTO {table} ({columns}) SELECT {columns} FROM n, {table}"
            database.execute(sql, [copy_count])


def list_other_commands(directory: Path) -> dict[str, list[str]]:
    files = sorted((directory / "consumers").iterdir())
    init_arguments = [
        "--training",
        "../training.csv",
        "--consumers",
        str(files[0]),
        "--target",
        "salary",
    ]
    return {
        "check": ["check"],
        "predict": ["predict", "consumers/*"],
        "evaluate": ["evaluate", "training.csv"],
        "dry run": ["score", "--dry-run"],
        "plan": ["plan", "luxury", "--cost", "0.8", "--margin", "120", "--response", "2%"],
        "explain": ["explain", "C000000000"],
        "status": ["status"],
        "export": ["export", "luxury", "--output", "out.csv"],
        "export google": ["export", "luxury", "--output", "out.csv", "--format", "google"],
        "export since": ["export", "luxury", "--output", "out.csv", "--since", "2020-01-01"],
        **(
            {"lift": ["lift", "luxury", "--conversions", "out.txt"]}
            if (directory / "out.txt").exists()
            else {}
        ),
        "forget": ["forget", "C000000000"],
        "init": ["init", *init_arguments, "--id", "consumer_id"],
    }


def train_and_score(directory: Path) -> list[Measurement]:
    """Measure training, a first scoring and a repeated scoring of the project in `directory`.

    The servers' databases are copied from a template, because only a first run pays to create them.
    """
    if not (template_directory := directory.parent / "warm").exists():
        make_project(template_directory, 1000)
        measure_command(template_directory, *TOPEKA_COMMAND, "train", "--no-promote")
    shutil.copytree(template_directory / ".topeka/prefect", directory / ".topeka/prefect")
    shutil.copytree(template_directory / ".topeka/mlartifacts", directory / ".topeka/mlartifacts")
    shutil.copy(template_directory / ".topeka/mlflow.db", directory / ".topeka")
    results = [
        measure_command(directory, *TOPEKA_COMMAND, command) for command in ("train", "score")
    ]
    if directory.name == "year_of_history":
        add_year_of_history(directory)
    return [*results, measure_command(directory, *TOPEKA_COMMAND, "score")]


def can_run_shape(name: str) -> bool:
    if name.startswith("postgresql") and "TOPEKA_TEST_POSTGRES" not in os.environ:
        print(f"| {name} | skipped: TOPEKA_TEST_POSTGRES is not set |")
        return False
    return True


def time_other_commands(directory: Path) -> None:
    (directory / "new").mkdir()
    for number in range(CAMPAIGN_COUNT if (directory / "out.txt").exists() else 0):
        measure_command(
            directory,
            *TOPEKA_COMMAND,
            "export",
            "luxury",
            "--output",
            "out.csv",
            "--campaign",
            f"c{number}",
        )
    for label, arguments in list_other_commands(directory).items():
        result = measure_command(
            directory / "new" if label == "init" else directory, *TOPEKA_COMMAND, *arguments
        )
        print(f"    {label}: {result.seconds:.1f} s, {result.peak_bytes / 1e9:.2f} GB", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shapes", nargs="*", default=list(SHAPES), help=", ".join(SHAPES))
    parser.add_argument("--rows", type=int, default=2_000_000)
    options = parser.parse_args()
    print("| Shape | Rows | Train s | Score s | Repeat s | Peak GB |\n" + "| --- " * 6 + "|")
    with tempfile.TemporaryDirectory() as temporary_directory:
        for name in filter(can_run_shape, options.shapes):
            directory, row_count = Path(temporary_directory, name), options.rows // SHAPES[name][1]
            write_shape_project(directory, name, row_count)
            results = train_and_score(directory)
            times = " | ".join(f"{result.seconds:.1f}" for result in results)
            peak = max(result.peak_bytes for result in results) / 1e9
            print(f"| {name} | {row_count:,} | {times} | {peak:.2f} |", flush=True)
            if name in ("crm_export", "year_of_history"):
                time_other_commands(directory)
            shutil.rmtree(directory)


if __name__ == "__main__":
    main()
