"""The table of runs, which `topeka status` and the report read."""

import json
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from topeka.config.project import Project
from topeka.errors import TopekaError
from topeka.storage.database.connection import execute_sql, open_transaction
from topeka.storage.files import write_atomically


@dataclass(frozen=True)
class RunRecord:
    """One row of the table `topeka_runs`."""

    number: int
    started_at: datetime
    outcome: str  # running, succeeded, failed or killed
    summary: dict[str, Any]


def format_timestamp(time: datetime) -> str:
    """Format `time` as the tables store it: ISO 8601 in UTC, to the second."""
    return time.astimezone(UTC).isoformat(timespec="seconds")


def parse_timestamp(value: str | datetime) -> datetime:
    """Convert a timestamp from a table, which is text in SQLite, to a UTC datetime."""
    return datetime.fromisoformat(str(value)).astimezone(UTC)


def start_run(project: Project, flow: str, now: datetime) -> int:
    """Record the start of a run of `flow`, and return its number.

    The caller holds the flow's lock, so any earlier unfinished run is marked as killed. If the
    database is unreachable, the error is raised, and is also kept in a file until a later run
    starts.
    """
    failure_path = _get_failure_path(project, flow)
    try:
        run_number = _insert_run(project, flow, now)
    except TopekaError as error:
        with write_atomically(failure_path) as temporary_path:
            temporary_path.write_text(
                json.dumps({"started_at": format_timestamp(now), "error": str(error)})
            )
        raise
    failure_path.unlink(missing_ok=True)
    return run_number


def read_unrecorded_runs(project: Project, flow: str) -> list[RunRecord]:
    """Return the last run of `flow` if it failed to reach the database, in a one-item list.

    `start_run` stores such a failure in a file. The list is empty if there is none.
    """
    try:
        summary = json.loads(_get_failure_path(project, flow).read_text())
    except FileNotFoundError, ValueError:  # the next run replaces a damaged file
        return []
    return [RunRecord(0, parse_timestamp(summary.pop("started_at")), "failed", summary)]


def _get_failure_path(project: Project, flow: str) -> Path:
    return project.ensure_directory() / f"unrecorded-{flow}.json"


def _insert_run(project: Project, flow: str, now: datetime) -> int:
    with open_transaction(project, write=True) as connection:
        execute_sql(
            connection,
            "UPDATE topeka_runs SET outcome = 'killed' WHERE flow = :flow AND outcome = 'running'",
            flow=flow,
        )
        execute_sql(
            connection,
            "INSERT INTO topeka_runs (flow, started_at, outcome) VALUES (:flow, :at, 'running')",
            flow=flow,
            at=format_timestamp(now),
        )
        result = execute_sql(
            connection, "SELECT max(id) FROM topeka_runs WHERE flow = :flow", flow=flow
        )
        return int(result.scalar_one())


def finish_run(project: Project, run_number: int, outcome: str, summary: dict[str, Any]) -> None:
    """Store the `outcome` and `summary` of the run `run_number`."""
    with open_transaction(project, write=True) as connection:
        execute_sql(
            connection,
            "UPDATE topeka_runs SET outcome = :outcome, summary = :summary WHERE id = :run",
            outcome=outcome,
            summary=json.dumps(summary),
            run=run_number,
        )


def read_runs(connection: sa.Connection, flow: str) -> list[RunRecord]:
    """Return the 400 most recent runs of `flow`, latest first."""
    sql = (
        "SELECT id, started_at, outcome, summary FROM topeka_runs WHERE flow = :flow "
        "ORDER BY id DESC LIMIT 400"
    )
    rows = execute_sql(connection, sql, flow=flow)
    return [
        RunRecord(number, parse_timestamp(started_at), outcome, json.loads(summary_json or "{}"))
        for number, started_at, outcome, summary_json in rows
    ]
