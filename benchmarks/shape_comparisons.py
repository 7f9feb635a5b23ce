"""Benchmark Topeka on demanding sources, such as 3,000 files, 100 features or free text.

Each is compared with a script that uses another library, or with the same rows in one CSV file.
"""

import argparse
import shutil
import tempfile
from pathlib import Path

from benchmarks.measure import Measurement, build_peer_command, measure_command
from benchmarks.shapes import write_shape_project
from benchmarks.workloads import can_run_shape, train_and_score

STARTUP_ROW_COUNT = 1000
JOBS = ("train", "score", "score again")
SHAPES_COMPARED_WITH_CSV = ("files_3000", "sqlite_source", "postgresql_source")
# The peer library, and the share of --rows to use. With 100 features, the files take 11 GB.
PEERS_BY_SHAPE = {
    "features_100": ("lightgbm", 1),
    "categories_30000": ("lightgbm", 1),
    "two_texts": ("skrub", 0.1),
}
COMPARED_SHAPES = (*SHAPES_COMPARED_WITH_CSV, *PEERS_BY_SHAPE, "crm_export")


def measure_shape(
    root: Path, name: str, row_count: int, training_row_count: int | None = None
) -> dict[str, Measurement]:
    """Generate the project `name` of `shapes.py`, and measure training and scoring on it.

    If PEERS_BY_SHAPE names another library for it, that library is measured too. The measurements
    are printed and returned by job name, and the project is deleted from `root`.
    """
    write_shape_project(directory := root / name, name, row_count, training_row_count)
    results = dict(zip(JOBS, train_and_score(directory), strict=True))
    if name in PEERS_BY_SHAPE:
        peer = PEERS_BY_SHAPE[name][0]
        for job in JOBS[: 2 if peer == "skrub" else 1]:
            results[f"{job} {peer}"] = measure_command(directory, *build_peer_command(peer, job))
    shutil.rmtree(directory)
    descriptions = (
        f"{job} {measurement.seconds:.1f} s, {measurement.peak_bytes / 1e9:.2f} GB"
        for job, measurement in results.items()
    )
    print(f"{name}, {row_count:,} rows:", "; ".join(descriptions), flush=True)
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "shapes", nargs="*", default=COMPARED_SHAPES, help=", ".join(COMPARED_SHAPES)
    )
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument(
        "--growth", action="store_true", help="also run with half and five times as many consumers"
    )
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary_directory:
        root, row_count = Path(temporary_directory), options.rows
        startup_results = measure_shape(root, "plain", STARTUP_ROW_COUNT)

        def get_net_seconds(results: dict[str, Measurement], job: str) -> float:
            return results[job].seconds - startup_results[job].seconds

        for name in filter(can_run_shape, options.shapes):
            if name in SHAPES_COMPARED_WITH_CSV:
                csv_results, our_results = (
                    measure_shape(root, "plain", row_count),
                    measure_shape(root, name, row_count),
                )
                ratios = (
                    f"{job} "
                    f"{get_net_seconds(our_results, job) / get_net_seconds(csv_results, job):.2f}×"
                    for job in JOBS[:2]
                )
                added_seconds = (
                    our_results["score again"].seconds - csv_results["score again"].seconds
                )
                print(
                    "  Time relative to one CSV file:",
                    *ratios,
                    f"; a scoring of unchanged files adds {added_seconds:.1f} s",
                )
            elif name == "two_texts":
                results = measure_shape(root, name, round(row_count * PEERS_BY_SHAPE[name][1]))
                seconds = [
                    sum(results[job + suffix].seconds for job in JOBS[:2])
                    for suffix in ("", " skrub")
                ]
                print(f"  Faster than skrub, whole process: {seconds[1] / seconds[0]:.2f}×")
            elif name in PEERS_BY_SHAPE:
                peer_startup_seconds = measure_shape(root, name, STARTUP_ROW_COUNT)[
                    "train lightgbm"
                ].seconds
                results = measure_shape(root, name, round(row_count * PEERS_BY_SHAPE[name][1]))
                ratio = (
                    results["train lightgbm"].seconds - peer_startup_seconds
                ) / get_net_seconds(results, "train")
                print(f"  Trains faster than LightGBM, excluding start-up: {ratio:.2f}×")
            else:
                for count in (
                    (row_count, row_count // 2, row_count * 5) if options.growth else (row_count,)
                ):
                    measure_shape(root, name, count, training_row_count=row_count // 10)


if __name__ == "__main__":
    main()
