"""Simulate a year of daily scoring and weekly retraining, and print how time and disk use grow.

Each day adds a file of changed records and a few opt-outs. Every fourth week, a full export
replaces the daily files, and new consumers replace the oldest ones.
"""

import argparse
import os
import statistics
import time
from datetime import timedelta
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pyarrow as pa

from benchmarks.commands import run_command, run_prefect_server
from benchmarks.measure import measure_disk_usage
from benchmarks.synthetic_data import SETTINGS, make_persons, write_csv
from topeka import clock

STATE_DIRECTORY = Path(".topeka")
HISTORY_PATHS = ("audience.db", "mlflow.db", "mlartifacts")  # these keep every move, run and model
MEASURED_PATHS = ("scores", "prefect", "reports", "opt_outs", *HISTORY_PATHS)


def write_daily_sources(population: pa.Table, day_index: int, row_count: int) -> None:
    """Write one day's consumer file and suppression list, and a new training file every week."""
    first_index, rng = day_index // 28 * row_count // 50, np.random.default_rng(day_index)
    if day_index % 28 == 0:
        for path in Path("consumers").glob("*"):
            path.unlink()
    current_records = population[first_index : first_index + row_count]
    changed_records = current_records.take(rng.choice(row_count, row_count // 100, replace=False))
    hours = changed_records["hours"].to_numpy() * rng.uniform(0.9, 1.1, len(changed_records))
    changed_records = changed_records.set_column(2, "hours", pa.array(hours.round(1)))
    write_csv(
        Path(f"consumers/night{day_index}.csv"),
        [changed_records if day_index % 28 else current_records],
    )
    write_csv(Path("out.csv"), [population.select(["consumer_id"])[: 5 * day_index + 5]])
    if day_index % 7 == 0:
        write_csv(Path("training.csv"), [make_persons(row_count // 5, seed=100 + day_index)])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nights", type=int, default=365)
    parser.add_argument("--rows", type=int, default=200_000)
    options = parser.parse_args()
    start, seconds = clock.get_current_time(), []
    print(
        "| Nights | Median night s |", *(f"{path} MB |" for path in (*MEASURED_PATHS, "the rest"))
    )
    # Prefect keeps a week's events by the real clock. Here a week passes in a few seconds.
    os.environ["PREFECT_SERVER_EVENTS_RETENTION_PERIOD"] = "PT7S"
    os.environ["PREFECT_SERVER_SERVICES_DB_VACUUM_LOOP_SECONDS"] = "3"
    with run_prefect_server():
        from topeka.services.schedules import delete_old_flow_runs

        Path("topeka.toml").write_text(f'{SETTINGS}[suppression]\nsource = "out.csv"\n')
        population = make_persons(options.rows * 2, seed=2).drop("salary")
        for day_index in range(options.nights):
            write_daily_sources(population, day_index, options.rows)
            with patch.object(
                clock,
                "get_current_time",
                lambda day_index=day_index: start + timedelta(days=day_index),
            ):
                if day_index % 7 == 0:
                    run_command("train")
                start_counter = time.perf_counter()
                delete_old_flow_runs()  # as a command does on a server of its own
                run_command("score")
                seconds.append(time.perf_counter() - start_counter)
            if len(seconds) % 28 == 1 and day_index:  # at the same point of each cycle
                sizes = [measure_disk_usage(STATE_DIRECTORY / path) for path in MEASURED_PATHS]
                formatted_sizes = (
                    f"{size / 1e6:.1f} |"
                    for size in (*sizes, measure_disk_usage(STATE_DIRECTORY) - sum(sizes))
                )
                print(
                    f"| {len(seconds)} | {statistics.median(seconds[-28:]):.2f} |",
                    *formatted_sizes,
                    flush=True,
                )


if __name__ == "__main__":
    main()
