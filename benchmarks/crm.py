"""Compare the time, memory and disk use of scoring in the current code and in an earlier commit.

Both run a first scoring of a synthetic project, and then incremental scorings of daily files.
"""

import argparse
import shutil
import statistics
import tempfile
from collections import defaultdict
from pathlib import Path

import pandas as pd

from benchmarks.measure import (
    TOPEKA_COMMAND,
    Measurement,
    install_release,
    measure_command,
    measure_disk_usage,
)
from benchmarks.shapes import SHAPES, write_shape_project

AREA_CODES = (913, 316, 620, 816, 417, 573, 660, 314, 636, 402)


def write_daily_file(source: Path, output: Path, row_count: int, day_index: int) -> None:
    """Write new consumers, made from the first rows of `source` with other ids and contacts."""
    rows = pd.read_csv(source, nrows=row_count, dtype=str)
    for column in rows.columns.intersection(["consumer_id", "email"]):
        rows[column] = f"n{day_index}" + rows[column]
    if "phone" in rows:
        rows["phone"] = rows["phone"].str.replace("(785)", f"({AREA_CODES[day_index]})")
    rows.to_csv(output, index=False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--rounds", type=int, default=1)
    parser.add_argument(
        "--nights", type=int, default=3, help="incremental scorings after each first scoring"
    )
    parser.add_argument("--commit", default="0ed4743")
    parser.add_argument("--shape", default="crm_export", choices=SHAPES)
    options = parser.parse_args()
    results, cache_sizes = defaultdict[tuple[str, str], list[Measurement]](list), {}
    with tempfile.TemporaryDirectory() as temporary_directory:
        root, project = Path(temporary_directory), Path(temporary_directory, "project")
        install_release(root, options.commit)
        write_shape_project(project, options.shape, options.rows, min(options.rows, 100_000))
        daily_paths = [root / f"night{index}.csv" for index in range(options.nights)]
        for index, daily_path in enumerate(daily_paths):
            write_daily_file(project / "consumers/all.csv", daily_path, options.rows // 100, index)
        programs = {options.commit: {"PYTHONPATH": str(root / "release")}, "today": {}}
        for name, env in programs.items():
            measure_command(project, *TOPEKA_COMMAND, "train", env=env)
            (project / ".topeka").rename(root / name)
        for _ in range(options.rounds):
            states = {
                name: shutil.copytree(root / name, root / f"{name}-state") for name in programs
            }
            for daily_path in (None, *daily_paths):
                if daily_path:
                    shutil.copy(daily_path, project / "consumers")
                for name, env in programs.items():  # alternate, so that noise affects both equally
                    state = states[name].rename(project / ".topeka")
                    run = measure_command(project, *TOPEKA_COMMAND, "score", env=env)
                    results["A night" if daily_path else "A first scoring", name].append(run)
                    cache_sizes[name] = measure_disk_usage(state / "scores")
                    state.rename(states[name])
            for daily_path in daily_paths:
                (project / "consumers" / daily_path.name).unlink()
            for state in states.values():
                shutil.rmtree(state)
    print("| Work | Program | Median s | Each s | Peak GB | Cache GB |\n" + "| --- " * 6 + "|")
    for (workload, name), runs in sorted(results.items()):
        seconds, peak = [run.seconds for run in runs], max(run.peak_bytes for run in runs) / 1e9
        timings = ", ".join(f"{value:.1f}" for value in seconds)
        print(
            f"| {workload} | {name} | {statistics.median(seconds):.1f} | {timings} | {peak:.2f} "
            f"| {cache_sizes[name] / 1e9:.2f} |"
        )


if __name__ == "__main__":
    main()
