"""Detect a project's health problems, which both `topeka status` and the report show."""

from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from topeka.audience.monitoring.alerts import find_alerts
from topeka.config.project import Project
from topeka.formatting import format_local_time
from topeka.storage.database.connection import CONTROL, TARGET, open_transaction
from topeka.storage.database.history import MembershipChange, count_membership_changes, has_history
from topeka.storage.database.runs import RunRecord, read_runs, read_unrecorded_runs
from topeka.storage.files import FLOWS, RETRAINING, SCORING, is_locked
from topeka.storage.manifest import Manifest, count_members, fetch_manifest

_CLOCK_SKEW_TOLERANCE = timedelta(minutes=5)


@dataclass(frozen=True)
class HealthProblem:
    headline: str
    detail: str

    def __str__(self) -> str:
        return f"{self.headline} {self.detail}"


@dataclass(frozen=True)
class ProjectState:
    """The manifest, run history and audience sizes of a project, read in one transaction."""

    manifest: Manifest
    runs: dict[str, list[RunRecord]]  # by flow, latest first
    sizes: dict[str, int]
    control_sizes: dict[str, int]
    emptied_audiences: list[str]  # empty audiences that once had members
    moves: list[MembershipChange]  # on the last scoring's day; only with `include_moves`

    def list_successful_runs(self, flow: str) -> list[RunRecord]:
        return [run for run in self.runs[flow] if run.outcome == "succeeded"]


def read_project_state(project: Project, include_moves: bool = False) -> ProjectState:
    """Read the manifest, run history and audience sizes from the project's database.

    A flow's latest run is returned as "killed" if it is recorded as running but its lock is free.
    With `include_moves`, the membership changes since the start of the last scoring's day are
    counted too.
    """
    state = _read_tables(project, include_moves)
    # A live run holds its flow's lock. A run that is still recorded as running after the lock was
    # seen to be free has therefore been killed.
    unlocked_runs = {
        flow: runs[0]
        for flow, runs in state.runs.items()
        if runs and runs[0].outcome == "running" and not is_locked(project, flow)
    }
    state = _read_tables(project, include_moves) if unlocked_runs else state
    for flow, run in unlocked_runs.items():
        if state.runs[flow][0] == run:
            state.runs[flow][0] = replace(run, outcome="killed")
    return state


def _read_tables(project: Project, include_moves: bool) -> ProjectState:
    with open_transaction(project) as connection:
        manifest = fetch_manifest(connection)
        runs = {
            flow: read_unrecorded_runs(project, flow) + read_runs(connection, flow)
            for flow in FLOWS
        }
        sizes, control_sizes = (
            {name: count_members(connection, table, name) for name in manifest.rules}
            for table in (TARGET, CONTROL)
        )
        emptied_audiences = [
            name for name in sizes if not sizes[name] and has_history(connection, name)
        ]
        moves = []
        if include_moves and runs[SCORING]:
            midnight = runs[SCORING][0].started_at.astimezone().replace(hour=0, minute=0, second=0)
            moves = count_membership_changes(connection, midnight)
    return ProjectState(manifest, runs, sizes, control_sizes, emptied_audiences, moves)


def find_problems(project: Project, state: ProjectState, now: datetime) -> list[HealthProblem]:
    """Return the project's health problems.

    These are a last run that failed or was killed, a last retraining whose data appeared to be
    corrupt, audiences that have become empty, monitoring alerts, stale audiences, and a last
    scoring that is dated in the future.
    """
    problems = []
    for flow, runs in state.runs.items():
        last_run = next((run for run in runs if run.outcome != "running"), None)
        if last_run and last_run.outcome == "failed":
            problems.append(HealthProblem(f"The last {flow} failed.", last_run.summary["error"]))
        elif last_run and last_run.outcome == "killed":
            problems.append(
                HealthProblem(f"The last {flow} was killed before it ended.", "Run it again.")
            )
        elif last_run and flow == RETRAINING and last_run.summary.get("broken"):
            problems.append(
                HealthProblem(
                    "The last retraining was rejected as broken.", last_run.summary["reason"]
                )
            )
    for name in state.emptied_audiences:
        problems.append(
            HealthProblem(
                f"The audience {name} has become empty.", "Check its rule and the champion."
            )
        )
    for alert in find_alerts(state.manifest.trends, project.settings.monitor):
        problems.append(HealthProblem(alert.headline, alert.detail))
    for run in state.list_successful_runs(SCORING)[:1]:
        stale_after_hours = project.settings.monitor.stale_after_hours
        started_at = format_local_time(run.started_at)
        if now - run.started_at > timedelta(hours=stale_after_hours):
            detail = f"They were scored at {started_at}, over {stale_after_hours:g} hours ago"
            detail += " ([monitor] stale_after_hours)."
            detail += " Check that `topeka up` or your worker is running."
            problems.append(HealthProblem("The audiences are stale.", detail))
        elif run.started_at - now > _CLOCK_SKEW_TOLERANCE:
            detail = (
                f"The last scoring is dated {started_at}, in the future, so its age is unknown."
            )
            detail += " Correct the clock, and run `topeka score`."
            problems.append(HealthProblem("The system clock was set back.", detail))
    return problems
