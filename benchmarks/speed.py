"""Compare Topeka's speed and memory with peer scripts, each measured as a whole process."""

import argparse
import shutil
import statistics
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

import pandas as pd

from benchmarks.measure import (
    TOPEKA_COMMAND,
    Measurement,
    build_peer_command,
    install_release,
    measure_command,
    measure_disk_usage,
)
from benchmarks.synthetic_data import SETTINGS, make_project

STARTUP_ROW_COUNT = 1000
PEERS = ("polars", "glum", "lightgbm", "estimator")  # the last is Topeka's, in the same script
FIRST_RELEASE = "09ee3e6"


class Measurements:
    """Repeated measurements, by workload and row count."""

    def __init__(self) -> None:
        self.runs: dict[tuple[str, int], list[Measurement]] = defaultdict(list)

    def add_measurement(self, workload: str, row_count: int, result: Measurement) -> None:
        self.runs[workload, row_count].append(result)
        print(f"  {workload}, {row_count:,} rows: {result.seconds:.2f} s", file=sys.stderr)

    def get_median_seconds(self, workload: str, row_count: int) -> float:
        return statistics.median(run.seconds for run in self.runs[workload, row_count])

    def get_peak_gigabytes(self, workload: str, row_count: int) -> float:
        return max(run.peak_bytes for run in self.runs[workload, row_count]) / 1e9


def measure_topeka(
    directory: Path, row_count: int, results: Measurements, include_linear_model: bool = True
) -> None:
    """Measure training, a first scoring and an incremental scoring, and add them to `results`.

    `directory` is a project of `row_count` rows. If `include_linear_model` is true, training with
    `kind = "plane"` is measured as well as with the defaults. Each training starts from a copy of
    the same `.topeka` directory, in which the servers' databases already exist.
    """
    settings_by_kind = {"plane": '[model]\nkind = "plane"\n'} if include_linear_model else {}
    for kind, model_settings in (settings_by_kind | {"defaults": ""}).items():
        shutil.rmtree(directory / ".topeka", ignore_errors=True)
        shutil.copytree(directory.parent / "warm/.topeka", directory / ".topeka")
        (directory / "topeka.toml").write_text(
            f'{SETTINGS}[project]\nname = "bench"\n{model_settings}'
        )
        results.add_measurement(
            f"train {kind}", row_count, measure_command(directory, *TOPEKA_COMMAND, "train")
        )
    daily_path = directory / "consumers/night.csv"
    daily_path.unlink(missing_ok=True)
    results.add_measurement(
        "score defaults", row_count, measure_command(directory, *TOPEKA_COMMAND, "score")
    )
    shutil.copy(directory / "night.csv", daily_path)
    results.add_measurement(
        "night", row_count, measure_command(directory, *TOPEKA_COMMAND, "score")
    )


def measure_peers(directory: Path, row_count: int, results: Measurements) -> None:
    for peer in PEERS:
        (directory / "audience.db").unlink(missing_ok=True)
        for job in ("train", "score"):
            results.add_measurement(
                f"{job} {peer}",
                row_count,
                measure_command(directory, *build_peer_command(peer, job)),
            )


def measure_startup(root: Path, results: Measurements) -> None:
    """Measure `train` and `score` on small projects that have run before, and add to `results`.

    Start-up dominates these times. The current code and release 0.1.0 each have a project in
    `root`.
    """
    for name, env in (("today", {}), ("0.1.0", {"PYTHONPATH": str(root / "release")})):
        directory = root / f"start {name}"
        if not directory.exists():
            make_project(directory, STARTUP_ROW_COUNT)
            for job in ("train", "score"):
                measure_command(directory, *TOPEKA_COMMAND, job, env=env)
        for job in ("train", "score"):
            results.add_measurement(
                f"{job} again, {name}",
                STARTUP_ROW_COUNT,
                measure_command(directory, *TOPEKA_COMMAND, job, env=env),
            )


def compute_held_out_r2(directory: Path) -> dict[str, float]:
    true_salaries = pd.read_csv(directory / "night.csv")["salary"]
    measure_command(directory, *TOPEKA_COMMAND, "predict", "night.csv")
    scores = {"topeka": pd.read_csv(directory / "output.txt")}
    for peer in PEERS:
        measure_command(directory, *build_peer_command(peer, "score", "night.csv"))
        scores[peer] = pd.read_parquet(directory / "scores.parquet")
    squared_errors = {
        name: (predictions["predicted_salary"] - true_salaries) ** 2
        for name, predictions in scores.items()
    }
    return {
        name: 1 - error.mean() / true_salaries.var(ddof=0) for name, error in squared_errors.items()
    }


def print_results(results: Measurements, row_count: int, growth_sizes: list[int]) -> None:
    def get_net_seconds(workload: str) -> float:
        return results.get_median_seconds(workload, row_count) - results.get_median_seconds(
            workload, STARTUP_ROW_COUNT
        )

    def sum_job_seconds(program: str) -> float:
        return sum(
            results.get_median_seconds(f"{job} {program}", row_count) for job in ("train", "score")
        )

    print(
        "| Work | Rows | Median s | Range s | Without start-up s | Peak GB |\n" + "| --- " * 6 + "|"
    )
    for (workload, size), runs in results.runs.items():
        low, high = (aggregate(run.seconds for run in runs) for aggregate in (min, max))
        net_seconds = f"{get_net_seconds(workload):.2f}" if size == row_count else ""
        print(
            f"| {workload} | {size:,} | {results.get_median_seconds(workload, size):.2f} "
            f"| {low:.2f}–{high:.2f} "
            f"| {net_seconds} | {results.get_peak_gigabytes(workload, size):.2f} |"
        )
    print("\nSpeed-up over each peer, excluding start-up:")
    for topeka_workload, job in (
        ("train plane", "train"),
        ("train defaults", "train"),
        ("score defaults", "score"),
        ("night", "score"),
    ):
        print(
            f"  {topeka_workload}:",
            *(
                f"{peer} {get_net_seconds(f'{job} {peer}') / get_net_seconds(topeka_workload):.2f}×"
                for peer in PEERS
            ),
        )
    print(
        "Train and score, whole process:",
        *(f"{peer} {sum_job_seconds(peer) / sum_job_seconds('defaults'):.1f}×" for peer in PEERS),
    )
    for job in ("train", "score"):
        current_seconds, release_seconds = (
            results.get_median_seconds(f"{job} again, {name}", STARTUP_ROW_COUNT)
            for name in ("today", "0.1.0")
        )
        print(f"Start-up of {job}: {current_seconds / release_seconds:.2f}× that of release 0.1.0")
    for workload in ("train defaults", "score defaults") if growth_sizes else ():
        ratio = results.get_median_seconds(workload, growth_sizes[1]) / results.get_median_seconds(
            workload, growth_sizes[0]
        )
        print(
            f"Growth of {workload}, {growth_sizes[0]:,} to {growth_sizes[1]:,} rows: {ratio:.1f}×"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument(
        "--growth", action="store_true", help="also run with half and five times as many rows"
    )
    parser.add_argument(
        "--folder",
        dest="directory",
        type=Path,
        help="directory in which to keep the generated data",
    )
    options = parser.parse_args()
    growth_sizes = [options.rows // 2, options.rows * 5] if options.growth else []
    with tempfile.TemporaryDirectory() as temporary_directory:
        root, results = (options.directory or Path(temporary_directory)).resolve(), Measurements()
        make_project(root / "warm", STARTUP_ROW_COUNT)
        shutil.rmtree(root / "warm/.topeka", ignore_errors=True)
        measure_command(root / "warm", *TOPEKA_COMMAND, "train")
        for row_count in (STARTUP_ROW_COUNT, options.rows, *growth_sizes):
            make_project(root / str(row_count), row_count)
        install_release(root, FIRST_RELEASE)
        for _ in range(options.rounds):
            for row_count in (STARTUP_ROW_COUNT, options.rows):
                measure_topeka(root / str(row_count), row_count, results)
                measure_peers(root / str(row_count), row_count, results)
            for _ in range(2):  # these runs are short and differ little, so they need more samples
                measure_startup(root, results)
        for row_count in growth_sizes:
            measure_topeka(root / str(row_count), row_count, results, include_linear_model=False)
        print_results(results, options.rows, growth_sizes)
        directory = root / str(options.rows)
        score_bytes, source_bytes = (
            measure_disk_usage(directory / name) for name in (".topeka/scores", "consumers")
        )
        print(f"Score files: {score_bytes / source_bytes:.2f}× the size of the CSV")
        r2 = compute_held_out_r2(directory)
        print("R² on new people:", *(f"{name} {value:.4f}" for name, value in r2.items()))


if __name__ == "__main__":
    main()
