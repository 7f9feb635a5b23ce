"""Record each run's outcome, so that `topeka status`, the report and the webhook all agree."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import Any

import httpx

from topeka.audience.opt_out_removal import apply_opt_outs_after_failure, remove_opted_out_members
from topeka.clock import Clock
from topeka.config.credentials import read_secret
from topeka.config.fallback import load_fallback_project
from topeka.config.project import Project, load_project
from topeka.errors import SettingsError, TopekaError, log, sanitize_error, sanitize_errors
from topeka.report.page import write_report
from topeka.report.summaries import format_run_name
from topeka.storage.database.runs import finish_run, start_run
from topeka.storage.files import SCORING, create_lock
from topeka.storage.tracking.mlflow_store import has_store


def record_outcome(
    project: Project,
    flow: str,
    run_number: int,
    outcome: str,
    summary: dict[str, Any],
    now: datetime,
) -> None:
    """Store the outcome and summary of a run, and write its report page."""
    finish_run(project, run_number, outcome, summary)
    write_report(project, f"{run_number:06d}-{flow}", now)


def record_startup_failure(
    config_path: Path, flow: str, cause: Exception, clock: Clock
) -> TopekaError:
    """Record a run that could not start because of invalid settings or no Prefect server.

    The failure is stored in the database, posted to the webhook, and logged to MLflow if a store
    exists. Nothing is recorded if the settings cannot be read even in part. A scoring whose
    settings are valid still removes opted-out members. Returns the sanitised error to raise.
    """

    def apply_opt_outs_with_lock() -> int:
        with sanitize_errors(), create_lock(project, SCORING):
            return remove_opted_out_members(project, clock())

    error = sanitize_error(cause)
    try:
        project = load_project(config_path)
        if flow == SCORING:
            error = apply_opt_outs_after_failure(error, apply_opt_outs_with_lock)
    except SettingsError:
        if not (fallback := load_fallback_project(config_path)):
            return error
        project = fallback
    with log_recording_errors(), create_lock(project, flow):
        run = start_run(project, flow, clock())
        record_outcome(project, flow, run, "failed", {"error": str(error)}, clock())
    notify_webhook(project, flow, "failed", str(error))
    with log_recording_errors(), create_lock(project, flow):
        if has_store(project):
            from topeka.storage.tracking.run_logging import (  # MLflow is slow to import
                close_run,
                open_run,
            )

            close_run(
                project,
                open_run(project, flow),
                format_run_name(flow, {"error": str(error)}),
                str(error),
            )
    return error


@contextmanager
def log_recording_errors() -> Iterator[None]:
    """Log and suppress any exception in the block, so that it cannot mask the run's own error."""
    try:
        yield
    except Exception as error:
        log.error("The failure could not be recorded. %s", sanitize_error(error))


def notify_webhook(project: Project, flow: str, outcome: str, message: str) -> None:
    """Post a run's outcome to the webhook in `[monitor] webhook_env`, if that is set.

    A failure to post is logged and not raised.
    """
    if not (variable_name := project.settings.monitor.webhook_env):
        return
    text = f"Topeka: the {flow} of {project.name} {outcome}. {message}"
    try:
        payload = {"text": text, "project": project.name, "flow": flow}
        httpx.post(read_secret(variable_name), json=payload, timeout=10).raise_for_status()
    except Exception as error:  # log only the type: the message contains the secret URL
        log.error("The webhook in [monitor] webhook_env failed: %s", type(error).__name__)
