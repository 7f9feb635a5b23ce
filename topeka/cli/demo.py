"""`topeka demo`: create a project with synthetic data, then train and score it."""

import shlex
from pathlib import Path

from topeka.cli.output import format_table, print_lines
from topeka.cli.runner import prepare_flow_run
from topeka.config.project import Project
from topeka.numerals import format_amount
from topeka.report.summaries import format_scoring_summary, format_training_summary
from topeka.scaffolding.demo import create_demo_project
from topeka.storage.files import RETRAINING


def run_demo_command(directory: Path) -> None:
    """Create or reuse the demo project in `directory`, run both flows, and print top members."""
    status_prefix = "Made a" if create_demo_project(directory) else "Found the"
    print_lines(
        f"{status_prefix} demo project in {directory}. Its people are synthetic: "
        "nobody in it is real.",
        "",
    )
    with prepare_flow_run(directory, RETRAINING) as project:
        from topeka.flows.retraining import retrain
        from topeka.flows.scoring import score

        training_summary = retrain(project.config)
        scoring_summary = score(project.config)
    print_lines(
        *format_training_summary(training_summary),
        *format_scoring_summary(project, scoring_summary),
    )
    audience = next(iter(project.settings.audiences))
    top_members = _read_top_members(project, audience)
    heading = ("consumer_id", "predicted", "80% interval")
    print_lines(
        "",
        f"The top of {audience}, in the table target_audience:",
        *format_table([heading, *top_members]),
    )
    example_id = top_members[0][0] if top_members else "ID"
    print_lines(
        "",
        "Next:",
        f"  cd {shlex.quote(str(directory))}",
        "  topeka report                   # the page for marketers",
        f"  topeka explain {example_id:<16} # why this person is a member",
        "  topeka dashboard                # θ and the cost curve in MLflow",
        "  topeka up                       # retrain weekly and score nightly",
        "Or start from your own files with `topeka init` in another directory.",
    )


def _read_top_members(project: Project, audience: str) -> list[tuple[str, str, str]]:
    """Return the id, predicted salary and interval of the five top members, as text."""
    from topeka.storage.database import tables
    from topeka.storage.database.connection import TARGET, open_transaction

    with open_transaction(project) as connection:
        members = tables.read_members(connection, TARGET, audience, tables.SCORE_COLUMNS[:3])
    top_rows = members.sort_by([("predicted_salary", "descending")])[:5].to_pylist()
    return [
        (consumer_id, format_amount(salary), f"{format_amount(low)} to {format_amount(high)}")
        for consumer_id, salary, low, high in map(dict.values, top_rows)
    ]
