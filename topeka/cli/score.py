"""`topeka score`: run the scoring flow, or a dry run of it."""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from topeka import clock
from topeka.cli.output import print_json, print_lines, print_warning
from topeka.cli.runner import prepare_flow_run
from topeka.config.project import load_project
from topeka.errors import TopekaError
from topeka.progress import show_progress
from topeka.report.summaries import format_scoring_summary
from topeka.storage.files import SCORING

MAX_LISTED_IDS = 8


def run_score_command(
    config: Path, json: bool, force: bool, dry_run: bool, model: int | None
) -> None:
    """Run the scoring flow, or with `dry_run` simulate it, and print its summary.

    `force` overrides the guards against sudden changes. `model` is a version to use instead of the
    champion, and requires `dry_run`.
    """
    if dry_run:
        from topeka.checking.dry_run import run_dry_scoring

        with show_progress("Dry run"):
            project = load_project(config)
            summary = run_dry_scoring(project, clock.get_current_time(), model, force)
        if json:
            print_json(summary)
        else:
            print_lines(*format_scoring_summary(project, summary), *_format_dry_run(summary))
        return
    if model is not None:
        raise TopekaError(
            f"--model requires --dry-run. To publish with it, first run `topeka promote {model}`."
        )
    with prepare_flow_run(config, SCORING) as project:
        from topeka.flows import scoring

        summary = scoring.score(project.config, force)
    if json:
        print_json(summary)
    else:
        print_lines(*format_scoring_summary(project, summary))
    if json or not sys.stdout.isatty():  # a cron job discards standard output
        for warning in summary["warnings"]:
            print_warning(f"topeka: {warning['message']}")


def _format_dry_run(summary: dict[str, Any]) -> Iterator[str]:
    """Yield the ids that would enter and leave each audience, and the guards' verdict."""
    for name, changes in summary["moves"].items():
        for label, ids in (("Entering", changes["enter"]), ("Leaving", changes["leave"])):
            if ids:
                overflow_note = (
                    f" and {len(ids) - MAX_LISTED_IDS:,} more" if len(ids) > MAX_LISTED_IDS else ""
                )
                yield f"{label:<9} {name}: {', '.join(ids[:MAX_LISTED_IDS])}{overflow_note}"
    failure_message = summary["would_stop"]
    verdict = f"A guard would fail: {failure_message}" if failure_message else "All guards pass."
    yield f"Dry run   Nothing was changed. {verdict}"
