"""`topeka status`: report the project's health, with an exit status for monitoring."""

from datetime import datetime
from typing import Any

from topeka import clock
from topeka.cli.output import print_json, print_lines, print_warning
from topeka.config.project import Project
from topeka.errors import TopekaError
from topeka.formatting import format_local_time
from topeka.report import health
from topeka.services.orchestrator import configure_client, find_profile_server, find_running_server
from topeka.storage.campaigns import read_campaigns
from topeka.storage.database.runs import RunRecord
from topeka.storage.files import FLOWS, SCORING
from topeka.storage.tracking.champion import get_champion_version

MAX_LISTED_CAMPAIGNS = 10  # the latest ones; the JSON output has all


def run_status_command(project: Project, json: bool) -> int:
    """Print the champion, runs, audiences and campaigns. Return 1 if there is a problem, else 0."""
    state = health.read_project_state(project)
    problems = list(map(str, health.find_problems(project, state, clock.get_current_time())))
    if not state.list_successful_runs(SCORING):
        problems.append("No scoring has succeeded yet. Run `topeka score`.")
    version, _ = get_champion_version(project) or (None, None)
    try:
        next_run_times = _fetch_next_run_times(project)
    except TopekaError as error:
        next_run_times, problems = {}, [*problems, str(error)]
    result: dict[str, Any] = {
        "healthy": not problems,
        "problems": problems,
        "champion": version,
        "published_model_version": state.manifest.model_version,
        "last_runs": {
            flow: {"started_at": runs[0].started_at, "outcome": runs[0].outcome}
            for flow, runs in state.runs.items()
            if runs
        },
        "audiences": state.sizes,
        "campaigns": [
            campaign.model_dump(exclude={"file", "order"})
            for campaign in read_campaigns(project, skip_damaged=True)
        ],
        "next_runs": next_run_times,
    }
    if json:
        print_json(result)
    else:
        print_lines(*_format_status(result, state))
    for problem in problems:
        print_warning(f"topeka: {problem}")
    return 1 if problems else 0


def _fetch_next_run_times(project: Project) -> dict[str, datetime]:
    """Return each flow's next scheduled time, or an empty dict if there is no Prefect server.

    If the server comes from the user's Prefect profile and does not respond, it prints a warning
    and returns an empty dict. Any other server's failure raises TopekaError.
    """
    if url := find_running_server(project):
        configure_client(project, url)
    elif not find_profile_server():
        return {}
    from topeka.services.schedules import fetch_next_run_times

    try:
        return fetch_next_run_times(project.name)
    except TopekaError:
        if url:
            raise
        print_warning(
            "The server of your Prefect profile does not respond, so its schedules are not shown."
        )
        return {}


def _format_status(result: dict[str, Any], state: health.ProjectState) -> list[str]:
    champion = f"version {result['champion']}" if result["champion"] else "none yet"
    published_version = state.manifest.model_version
    if result["champion"] and published_version and published_version != result["champion"]:
        champion += f"; the audiences are from version {published_version} until the next scoring"
    lines = [f"Champion    {champion}"]
    for flow in FLOWS:
        last_run_text = _format_last_run(state.runs[flow])
        next_run_time = result["next_runs"].get(flow)
        schedule_text = (
            f"next {format_local_time(next_run_time)}"
            if next_run_time
            else "not scheduled (run `topeka up`)"
        )
        lines.append(f"{flow.capitalize():<11} {last_run_text}; {schedule_text}")
    lines += [f"Audience    {name}: {size:,}" for name, size in result["audiences"].items()]
    line_template = (
        "Campaign    {name}: {sent:,} of {audience} exported and {held_back:,} in the control "
        "group, from {0}"
    )
    latest_campaigns = result["campaigns"][-MAX_LISTED_CAMPAIGNS:]
    return lines + [
        line_template.format(format_local_time(campaign["started_at"]), **campaign)
        for campaign in latest_campaigns
    ]


def _format_last_run(runs: list[RunRecord]) -> str:
    if not runs:
        return "never run"
    outcome = "rejected as broken" if runs[0].summary.get("broken") else runs[0].outcome
    return f"{outcome}, {format_local_time(runs[0].started_at)}"
