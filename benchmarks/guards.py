"""Measure how often the gate and the guards reject corruptions and harmless changes.

Usage: python -m benchmarks.guards DIRECTORY [--seeds N …] [--sets NAME …] [--processes N]

DIRECTORY is the same as for benchmarks/accuracy.py. Each data set provides the training rows and
the consumers of a project with two audiences, a `min_salary` and a `top`, each of about 10% of the
consumers. The set `store` runs the scenarios of benchmarks/store_scenarios.py.
"""

import argparse
import json
import os
import shutil
import sqlite3
import tempfile
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from typing import Any
from uuid import uuid4

import numpy as np
import pandas as pd

from benchmarks import data_changes
from benchmarks.commands import run_prefect_server
from benchmarks.data_changes import TrialData
from benchmarks.store_scenarios import print_store_results, run_store_trials
from topeka import clock
from topeka.config.project import Project, load_project
from topeka.config.toml import format_toml_value
from topeka.errors import GuardError, SourceError, TrainingError
from topeka.regression.model import Model
from topeka.storage.tracking.champion import require_version

STORE_SET = "store"
MAX_ROWS = 10_000  # in each source
MIN_HARMFUL_TURNOVER = 0.25  # the share of an audience that enters or leaves

Audiences = list[set[Any]]


@dataclass(frozen=True)
class Trial:
    source: str
    change: str
    corrupt: bool
    outcome: str  # published, stopped, or not promoted as no better
    moved: float  # the share of an audience that enters or leaves if it is published


def compute_turnover(before: Audiences, after: Audiences) -> float:
    """Return the largest share of any audience that enters or leaves it.

    `before` and `after` have one set of members per audience. The share is the larger of the entry
    count and the exit count, divided by the audience's size in `before`.
    """
    return max(
        max(len(old_members - new_members), len(new_members - old_members)) / len(old_members)
        for old_members, new_members in zip(before, after, strict=True)
    )


def write_files(directory: Path, files: list[pd.DataFrame]) -> None:
    shutil.rmtree(directory, ignore_errors=True)
    directory.mkdir()
    for number, rows in enumerate(files):
        rows.to_csv(directory / f"part{number}.csv", index=False)


def build_settings(columns: dict[str, Any], age: str) -> str:
    features = [f'{name} = {{ type = "number", empty = "same" }}' for name in columns["numbers"]]
    features += [
        f'{name} = {{ type = "category", empty = "same" }}' for name in columns["categories"]
    ]
    training = {"source": "training/*", "target": columns["target"]}
    consumers = {"source": "consumers/*", "id": "consumer_id", "age": age}
    lines = [
        f"training = {format_toml_value(training)}",
        f"consumers = {format_toml_value(consumers)}",
        "[features]",
    ]
    return "\n".join([*lines, *features, ""])


def run_training_trials(
    project: Project, data: TrialData, consumers: pd.DataFrame, threshold: float
) -> Iterator[Trial]:
    """Retrain on each corrupted or harmlessly changed training source, and yield a Trial.

    The project's training files are overwritten with each change of `data`. A Trial has the gate's
    decision, and the share of an audience of `consumers` that the new model would replace.
    `threshold` is the minimum salary of one audience. No model is promoted, so the champion is the
    same in all trials.
    """
    from topeka.evaluation.profile import attach_profile
    from topeka.parallel import map_in_threads
    from topeka.regression.fit import fit_model
    from topeka.training.ingest import ingest_training_source
    from topeka.training.promotion import evaluate_promotion
    from topeka.training.public_data import PublicData

    def select_audiences(model: Model) -> Audiences:
        salary = pd.Series(model.predict(consumers))
        return [
            set(salary.index[salary >= threshold]),
            set(salary.nlargest(len(salary) // 10).index),
        ]

    settings, before = project.settings, select_audiences(require_version(project).model)
    for is_corruption, changes_by_name in (
        (True, data_changes.TRAINING_CORRUPTIONS),
        (False, data_changes.HARMLESS_TRAINING_CHANGES),
    ):
        for name, change in changes_by_name.items():
            write_files(project.root / "training", change(data))
            try:
                ingested = ingest_training_source(
                    project,
                    PublicData(),
                    project.ensure_directory("work"),
                    map_in_threads,
                    clock.get_current_time(),
                )
                passes = partial(ingested.map_batches, map_in_threads)
                fit = fit_model(passes, ingested.summary, settings.features, settings.model)
            except TrainingError:  # without a model, the turnover is undefined
                yield Trial("training", name, is_corruption, "stopped", np.nan)
                continue
            now = datetime.now(UTC)
            fit = attach_profile(fit, settings.get_adult_bounds(now.year))
            decision = evaluate_promotion(project, fit, False, now).decision
            outcome = (
                "published" if decision.promoted else "stopped" if decision.broken else "no better"
            )
            yield Trial(
                "training",
                name,
                is_corruption,
                outcome,
                compute_turnover(before, select_audiences(fit.model)),
            )


def run_consumer_trials(project: Project, data: TrialData) -> Iterator[Trial]:
    """Score each corrupted or harmlessly changed consumer source, and yield a Trial.

    Each change of `data` is written to its own copy of `project`. If the scoring fails, it is
    repeated with `force` to measure how much the audiences would have changed.
    """
    from topeka.flows.scoring import score

    def read_audiences(root: Path) -> Audiences:
        with closing(sqlite3.connect(root / ".topeka/audience.db")) as database:
            sql = "SELECT consumer_id FROM target_audience WHERE audience = ?"
            return [set(database.execute(sql, [name])) for name in project.settings.audiences]

    before = read_audiences(project.root)
    for is_corruption, changes_by_name in (
        (True, data_changes.CONSUMER_CORRUPTIONS),
        (False, data_changes.HARMLESS_CONSUMER_CHANGES),
    ):
        for name, change in changes_by_name.items():
            copy = project.root.with_name(uuid4().hex)  # MLflow keeps each store open
            shutil.copytree(project.root, copy)
            write_files(copy / "consumers", change(data))
            try:
                score(copy)
                yield Trial(
                    "consumers",
                    name,
                    is_corruption,
                    "published",
                    compute_turnover(before, read_audiences(copy)),
                )
            except GuardError, SourceError:
                score(copy, force=True)
                yield Trial(
                    "consumers",
                    name,
                    is_corruption,
                    "stopped",
                    compute_turnover(before, read_audiences(copy)),
                )


def run_data_set_trials(file: Path, columns: dict[str, Any], seed: int) -> pd.DataFrame:
    """Create a project from the CSV `file`, and return one row per change to its sources.

    A row says whether the gate or a guard rejected the change, and how much it would alter the
    audiences. `columns` is the data set's item in columns.json.
    """
    from topeka.flows.retraining import retrain
    from topeka.flows.scoring import score

    types = dict.fromkeys(columns["numbers"], "float64") | dict.fromkeys(
        columns["categories"], "str"
    )
    table, rng = pd.read_csv(file, dtype=types), np.random.default_rng(seed)
    age = next(name for name in columns["numbers"] if name.lower().startswith("age"))
    row_count = min(len(table) // 2, MAX_ROWS)
    sample, consumers = (table.sample(frac=1, random_state=rng) for _ in range(2))
    with tempfile.TemporaryDirectory() as temporary_directory:
        (root := Path(temporary_directory, "project")).mkdir()
        write_files(root / "training", [sample[:row_count]])
        write_files(root / "consumers", [consumers[:row_count]])
        (root / "topeka.toml").write_text(settings := build_settings(columns, age))
        retrain(root)
        champion = require_version(load_project(root))
        threshold = float(np.quantile(champion.model.predict(consumers[:row_count]), 0.9))
        rules = f'[audiences]\nluxury.min_salary = {threshold}\nshortlist.top = "10%"\n'
        (root / "topeka.toml").write_text(settings + rules)
        score(root)
        ranked_features = [effect["feature"] for effect in champion.card.charts["effects"]]
        number, category = (
            next(name for name in ranked_features if name in columns[kind])
            for kind in ("numbers", "categories")
        )
        data = TrialData(
            sample[:row_count],
            sample[row_count:],
            columns["target"],
            age,
            ranked_features[0],
            number,
            category,
            rng,
        )
        project = load_project(root)
        trials = [
            *run_consumer_trials(
                project, replace(data, rows=consumers[:row_count], spare_rows=consumers[row_count:])
            ),
            *run_training_trials(project, data, consumers[:row_count], threshold),
        ]
    return pd.DataFrame(trials).assign(set=file.stem, seed=seed)


def print_results(trials: pd.DataFrame) -> None:
    trials = trials.assign(
        stopped=trials.outcome == "stopped", no_better=trials.outcome == "no better"
    )
    harmful = trials[trials.corrupt & ~(trials.moved < MIN_HARMFUL_TURNOVER)]
    for title, subset in (
        ("Corruptions that would change a quarter of an audience", harmful),
        ("Harmless changes", trials[~trials.corrupt]),
    ):
        for group_columns in (["source", "change"], ["set"]):
            counts = subset.groupby(group_columns, sort=False).agg(
                trials=("stopped", "size"),
                stopped=("stopped", "sum"),
                no_better=("no_better", "sum"),
            )
            print(f"\n{title}\n{counts.to_string()}")
        print(
            f"In all: {len(subset)} trials, {subset.stopped.sum()} stopped, "
            f"{subset.no_better.sum()} no better"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument(
        "directory", type=Path, help="directory with columns.json or income/columns.json"
    )
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    parser.add_argument("--sets", nargs="+", help=f"names in columns.json, or {STORE_SET}")
    parser.add_argument("--processes", type=int, help="by default, one for each core")
    parser.add_argument("--output", type=Path, help="also write the income sets' trials as CSV")
    options = parser.parse_args()
    directory = (
        options.directory / "income"
        if (options.directory / "income").is_dir()
        else options.directory
    )
    directory = directory.resolve()
    sets = json.loads((directory / "columns.json").read_text())
    names = options.sets or [*sets, STORE_SET]
    if unknown_names := set(names) - {*sets, STORE_SET}:
        parser.error(f"--sets has unknown names: {', '.join(sorted(unknown_names))}")
    if (mirror := options.directory / "mirror").is_dir():
        os.environ.setdefault("TOPEKA_MIRROR", str(mirror.resolve()))
    os.environ.update(OPENBLAS_NUM_THREADS="1")
    with run_prefect_server(), ProcessPoolExecutor(options.processes, get_context("spawn")) as pool:
        jobs = [
            pool.submit(run_data_set_trials, directory / f"{name}.csv", columns, seed)
            for seed in options.seeds
            for name, columns in sets.items()
            if name in names
        ]
        store_trials = list(pool.map(run_store_trials, options.seeds if STORE_SET in names else ()))
        results = [job.result() for job in jobs]
    if results:
        trials = pd.concat(results)
        if options.output:
            trials.to_csv(options.output, index=False)
        print_results(trials)
    if store_trials:
        print_store_results(pd.concat(store_trials))


if __name__ == "__main__":
    main()
