"""`topeka evaluate`: measure a model on records whose salary is known."""

from collections.abc import Callable, Iterator
from typing import Any

from topeka import clock
from topeka.campaigns.effects import Z_95
from topeka.checking.known_salaries import evaluate_file
from topeka.cli.output import print_json, print_lines
from topeka.config.project import Project
from topeka.formatting import format_person_count, format_row_counts
from topeka.numerals import format_amount
from topeka.progress import show_progress


def run_evaluate_command(project: Project, file: str, model: int | None, json: bool) -> None:
    """Evaluate version `model`, or the champion, on `file`, and print the metrics."""
    with show_progress("Evaluate"):
        evaluation = evaluate_file(project, file, model, clock.get_current_time())
    if json:
        print_json(evaluation)
    else:
        print_lines(*_format_evaluation(evaluation))


def _format_evaluation(evaluation: dict[str, Any]) -> Iterator[str]:
    metrics = evaluation["metrics"]

    def format_metric(name: str, formatter: Callable[[float], str] = "{:.0%}".format) -> str:
        if metrics[name] is None or metrics[f"{name}_se"] is None:
            return "unknown"
        return f"{formatter(metrics[name])} ± {formatter(Z_95 * metrics[f'{name}_se'])}"

    yield f"Source    {format_row_counts(evaluation['rows'])}"
    yield from (f"          {line}" for line in evaluation["notes"])
    yield f"Model     version {evaluation['model_version']}. Each ± is a 95% margin."
    yield (
        f"Accuracy  R² {format_metric('r2', '{:.3f}'.format)}, mean absolute error "
        f"{format_metric('mae', format_amount)}"
    )
    yield (
        f"Ranking   {format_metric('precision_at_10')} of the predicted top 10% are in "
        "the actual top 10%"
    )
    yield (
        f"Interval  the 80% interval contains {format_metric('interval_coverage')} of the salaries"
    )
    yield from (
        f"Earners   {_format_high_earner_counts(group)}" for group in evaluation["high_earners"]
    )


def _format_high_earner_counts(group: dict[str, Any]) -> str:
    subject = format_person_count(group["people"])
    expected = group["expected"]
    margin = Z_95 * group["expected_se"]
    if group["audience"]:
        subject += f" who qualify for {group['audience']}"
    line = f"Of the {subject}, {expected:,.0f} ± {margin:,.0f} are expected to earn "
    line += f"{format_amount(group['min_salary'])} or more, and {group['true']:,} do"
    if abs(group["true"] - expected) > max(margin, 1):
        direction = "few" if group["true"] > expected else "many"
        line += f", so the model expects too {direction}"
    return f"{line}."
