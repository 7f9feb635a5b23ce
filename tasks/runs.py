"""The lifecycle of a flow run: its lock, its records, its report and its failure notifications."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from prefect.artifacts import create_markdown_artifact

from topeka import clock
from topeka.config.fallback import save_fallback_settings
from topeka.config.project import Project, load_project
from topeka.errors import SettingsError, TopekaError, sanitize_errors
from topeka.report.outcomes import (
    log_recording_errors,
    notify_webhook,
    record_outcome,
    record_startup_failure,
)
from topeka.report.summaries import (
    format_as_markdown,
    format_run_name,
    format_scoring_summary,
    format_training_outcome,
)
from topeka.services.artifacts import TRIAL, make_artifact_key
from topeka.storage.database.runs import start_run
from topeka.storage.files import SCORING, create_lock
from topeka.storage.tracking.run_logging import close_run, mark_champion_run, open_run
from topeka.tasks.wrapper import wrap_as_task


@dataclass
class Run:
    """The state of one flow run: its project, flow name, number, MLflow run id and summary.

    `number` identifies the run in the project's database. It is None for a trial, which is a
    retraining with `--no-promote`.
    """

    project: Project
    flow: str
    number: int | None  # None for a trial, which `status` and webhooks ignore
    summary: dict[str, Any] = field(default_factory=dict)  # for the flow to fill in
    mlflow_id: str | None = None

    @property
    def is_trial(self) -> bool:
        return self.number is None

    def start_tracking(self) -> str:
        """Open an MLflow run that ends with this run, and return its id."""
        self.mlflow_id = open_mlflow_run(self)
        return self.mlflow_id


@contextmanager
def record_run(config: Path, flow: str, is_trial: bool = False) -> Iterator[Run]:
    """Load the project at `config`, and yield a Run while holding the lock of `flow`.

    The block's success or failure is recorded in the database, MLflow and Prefect. The webhook is
    notified of a failure, of warnings, and of a model that the gate marks as `broken`. If
    `is_trial`, as for `train --no-promote`, the database and the webhook are skipped.

    The lock is a file lock, which is released when its process ends. A Prefect concurrency slot can
    persist after a reboot, and cancelling a run that finds it taken could drop a rescoring.
    """
    try:
        project = load_project(config)
    except SettingsError as error:
        if is_trial:
            raise error from None
        raise record_startup_failure(config, flow, error, clock.get_current_time) from None
    try:
        with sanitize_errors(), create_lock(project, flow):
            run = record_start(project, flow, is_trial)
            try:
                with sanitize_errors():
                    yield run
                    record_success(run)
            except TopekaError as error:
                for record in _build_outcome_recorders(run, "failed", {"error": str(error)}):
                    with log_recording_errors():
                        record()
                raise
    except TopekaError as error:
        if not is_trial:
            notify_webhook(project, flow, "failed", str(error))
        raise
    if run.summary.get("broken") and not is_trial:
        notify_webhook(project, flow, "was refused as broken", run.summary["reason"])
    if messages := [warning["message"] for warning in run.summary.get("warnings", ())]:
        notify_webhook(project, flow, "published with a warning", " ".join(messages))


@wrap_as_task
def record_start(project: Project, flow: str, is_trial: bool) -> Run:
    """Return a new Run of `flow`, and record its start in the database.

    It also saves the settings needed to report a later run whose topeka.toml is invalid. If
    `is_trial`, nothing is recorded or saved.
    """
    if is_trial:
        return Run(project, flow, None)
    number = start_run(project, flow, clock.get_current_time())
    save_fallback_settings(project)
    return Run(project, flow, number)


@wrap_as_task
def open_mlflow_run(run: Run) -> str:
    """Create an MLflow run for `run`, and return its id.

    It first updates the tag that shows which MLflow run trained the current champion.
    """
    mark_champion_run(run.project)
    return open_run(run.project, run.flow)


@wrap_as_task
def record_success(run: Run) -> None:
    """Record that `run` succeeded, with its summary, in the database, MLflow and Prefect.

    The report is written too. A trial is recorded only in MLflow and Prefect.
    """
    # "theta" can be very large.
    short_summary = {name: value for name, value in run.summary.items() if name != "theta"}
    for record in _build_outcome_recorders(run, "succeeded", short_summary):
        record()


def _build_outcome_recorders(
    run: Run, outcome: str, summary: dict[str, Any]
) -> Iterator[Callable[[], object]]:
    """Yield callables that each record `outcome` and `summary` in one destination.

    The destinations are the database, unless `run` is a trial; the MLflow run, if one was opened;
    and a Prefect artifact. They are separate so that the caller can continue if one fails.
    """
    project, flow, error = run.project, run.flow, summary.get("error")
    if run.number is not None:
        yield partial(
            record_outcome, project, flow, run.number, outcome, summary, clock.get_current_time()
        )
    if run.mlflow_id:
        name = format_run_name(flow, summary) + (f", {project.config.name}" if run.is_trial else "")
        yield partial(close_run, project, run.mlflow_id, name, error)
    if error:
        lines = error.splitlines()
    elif flow == SCORING:
        lines = format_scoring_summary(project, summary)
    else:  # Prefect copies an artifact into events, which an erasure cannot delete from a server
        lines = format_training_outcome(summary)
    key = make_artifact_key(project, TRIAL if run.is_trial else flow)
    yield partial(
        create_markdown_artifact, format_as_markdown(outcome, lines), key, f"The {flow} {outcome}"
    )
