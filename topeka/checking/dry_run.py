"""Checks whether a scoring run would fail, with the champion or before any model is trained."""

from collections.abc import Callable
from contextlib import nullcontext
from datetime import datetime
from typing import Any

import pyarrow as pa

from topeka.audience.pipeline import run_scoring_steps
from topeka.audience.summary import summarise_scoring
from topeka.checking.consumers import ConsumerCheck
from topeka.checking.training import ProvisionalFit
from topeka.config.project import Project
from topeka.consent.opt_outs import open_workspace
from topeka.erasure.recovery import acquire_read_lock
from topeka.errors import GuardError
from topeka.evaluation.drift import find_broken_numeric_features
from topeka.parallel import map_in_threads
from topeka.schemas.score_file import CONSUMER_ID
from topeka.scoring.context import ScoringContext, fetch_champion
from topeka.scoring.guards.absent_columns import validate_absent_headers
from topeka.scoring.guards.column_guards import build_column_error, measure_unknown_features
from topeka.scoring.prediction import validate_empty_settings
from topeka.storage.database.connection import TARGET
from topeka.storage.scores.parquet import delete_unreferenced_score_files


def run_dry_scoring(
    project: Project, now: datetime, version: int | None = None, force: bool = False
) -> dict[str, Any]:
    """Run the scoring steps without publishing, and return the run's summary.

    `version` is the model version, or None for the champion. `force` has the effect of `score
    --force`. The summary also has `moves`, the ids that would enter and leave each audience, and
    `would_stop`, the message of the first guard error or None.
    """
    with acquire_read_lock(project):
        try:
            with open_workspace(project) as workspace:
                return _run_without_publishing(fetch_champion(workspace, now, version), force)
        finally:
            delete_unreferenced_score_files(project)


def _run_without_publishing(context: ScoringContext, force: bool) -> dict[str, Any]:
    """Run the scoring steps and return the summary. A guard error is recorded, not raised."""
    guard_messages: list[str] = []

    def override_guard[**P, R](function: Callable[P, R]) -> Callable[P, R]:
        """Wrap `function` to record a GuardError and repeat the call with `force=True`."""

        def run_with_guard_override(*args: P.args, **kwargs: P.kwargs) -> R:
            try:
                return function(*args, **kwargs)
            except GuardError as error:
                guard_messages.append(str(error))
                kwargs["force"] = True
                return function(*args, **kwargs)

        return run_with_guard_override

    scoring = run_scoring_steps(
        context, force, override_guard, lambda _: nullcontext(map_in_threads)
    )

    def list_ids_by_salary(rows: pa.Table) -> list[str]:
        return list(rows.sort_by([("predicted_salary", "descending")])[CONSUMER_ID].to_pylist())

    moves = {
        diff.audience: {
            "enter": list_ids_by_salary(diff.entered),
            "leave": list_ids_by_salary(diff.left),
        }
        for diff in scoring.diffs
        if diff.table == TARGET
    }
    return summarise_scoring(scoring) | {
        "moves": moves,
        "would_stop": next(iter(guard_messages), None),
    }


def validate_first_scoring(
    project: Project, provisional_fit: ProvisionalFit, consumers: ConsumerCheck
) -> None:
    """Raise the error that the consumers' features would cause in the first scoring run, using the
    provisional model in place of a champion.
    """
    validate_absent_headers(consumers.columns, provisional_fit.model, consumers.headers, ())
    validate_empty_settings(
        provisional_fit.model, project.settings.features, consumers.features_with_empty_values
    )
    profile = provisional_fit.model.profile
    for file_names, statistics in consumers.statistics.iterate_file_groups():
        alarms = [drift.message for drift in find_broken_numeric_features(profile, statistics)]
        alarms += [
            unknown_feature.error_message
            for unknown_feature in measure_unknown_features(
                profile, provisional_fit.effects, statistics, {}
            )
            if unknown_feature.error_message
        ]
        if alarms:
            raise build_column_error(file_names, alarms)
