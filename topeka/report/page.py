"""Render and store the report: a self-contained HTML page about the audiences, model and data."""

import operator
from datetime import datetime
from functools import cache
from pathlib import Path

import jinja2

from topeka.config.project import Project
from topeka.errors import TopekaError, log, sanitize_error
from topeka.formatting import (
    format_added_revenue,
    format_filled_shares,
    format_lift,
    format_missing_opt_outs,
    format_rule,
    format_suppressed,
    format_suppression_matches,
    format_unclear_consent,
    format_unseen_values,
)
from topeka.numerals import format_amount, format_exact
from topeka.report import plots
from topeka.report.health import find_problems, read_project_state
from topeka.storage.campaigns import read_campaigns, read_results
from topeka.storage.files import (
    RETRAINING,
    SCORING,
    create_lock,
    delete_unreferenced_files,
    write_atomically,
)
from topeka.storage.tracking.champion import get_champion_version, read_card

MAX_STORED_PAGES = 30
MAX_LISTED_CAMPAIGNS = 20


def write_report(project: Project, name: str, now: datetime) -> None:
    """Render the report to `name`.html, and delete all but the latest MAX_STORED_PAGES pages."""
    page = render_report(project, now)
    with create_lock(project, "reports"):
        with write_atomically(
            project.ensure_directory("reports") / f"{name}.html"
        ) as temporary_path:
            temporary_path.write_text(page, encoding="utf-8")
        delete_unreferenced_files(
            project.ensure_directory("reports"),
            retained_names=[path.name for path in _list_pages(project)[-MAX_STORED_PAGES:]],
        )


def delete_reports(project: Project) -> None:
    """Delete all stored report pages."""
    with create_lock(project, "reports"):
        delete_unreferenced_files(project.ensure_directory("reports"))


def refresh_report(project: Project, now: datetime) -> Path | None:
    """Render the latest page again and return its path, or None if there is no page.

    The stored page may be stale, because a killed run, an erasure or a rollback writes none. If
    rendering fails, a warning is logged and the stale page's path is returned.
    """
    if not (pages := _list_pages(project)):
        return None
    try:
        write_report(project, pages[-1].stem, now)
    except Exception as error:
        log.warning("The report could not be updated. %s", sanitize_error(error))
    return pages[-1]


def _list_pages(project: Project) -> list[Path]:
    """Return the paths of the stored report pages, oldest first."""
    pages = (project.state_directory / "reports").glob("*.html")
    return sorted(pages, key=lambda page: (page.stat().st_mtime_ns, page.name))


def render_report(project: Project, now: datetime) -> str:
    """Return the HTML of the report for the project's current state."""
    state = read_project_state(project, include_moves=True)
    try:
        version, run_id = get_champion_version(project) or (None, None)
        card = read_card(project, run_id) if run_id else None
    except TopekaError as error:  # the page must still render when MLflow made the run fail
        log.warning("The report omits the champion model. %s", error)
        version = card = None
    campaigns = read_campaigns(project, skip_damaged=True)[::-1]
    retraining_summaries = [run.summary for run in state.list_successful_runs(RETRAINING)]
    promotion = next((summary for summary in retraining_summaries if summary["promoted"]), None)
    # A retraining that finds the champion unchanged measures it on the latest consumers.
    accuracies = (
        summary.get("consumer_accuracy")
        for summary in retraining_summaries
        if summary["model_version"] == version
    )
    accuracy = next(filter(None, accuracies), card and card.consumer_accuracy)
    return _load_template().render(
        accuracy=accuracy,
        project=project.name,
        rendered_at=now,
        problems=find_problems(project, state, now),
        state=state,
        manifest=state.manifest,
        sizes=state.sizes,
        scorings=state.list_successful_runs(SCORING)[::-1],
        campaigns=campaigns,
        max_listed_campaigns=MAX_LISTED_CAMPAIGNS,
        lifts=read_results(project, "lift"),
        plans=read_results(project, "plan"),
        version=version,
        card=card,
        promotion=promotion if promotion and promotion["model_version"] == version else None,
        last_retraining=retraining_summaries[0] if retraining_summaries else None,
    )


@cache
def _load_template() -> jinja2.Template:
    """Load the page's Jinja template, with the filters and functions that it uses."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("topeka.report", "."),
        autoescape=True,
        extensions=["jinja2.ext.do"],
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        format_amount=format_amount,
        format_count="{:,.0f}".format,
        format_percent="{:.0%}".format,
        format_rule=format_rule,
    )
    environment.filters.update(format_day=lambda time: f"{time.astimezone():%-d %B}")
    environment.filters.update(
        parse_time=datetime.fromisoformat,
        format_exact=format_exact,
        format_filled=format_filled_shares,
    )
    environment.filters.update(format_lift=format_lift, format_revenue=format_added_revenue)
    environment.tests.update(contains=operator.contains)
    environment.globals.update(
        plots=plots, format_unseen=format_unseen_values, format_percent="{:.0%}".format
    )
    environment.globals.update(
        format_opt_outs=format_suppression_matches,
        format_missing=format_missing_opt_outs,
        format_suppressed=format_suppressed,
        format_unclear=format_unclear_consent,
    )
    return environment.get_template("page.jinja")
