"""`topeka explain`: explain one person's predicted salary and audience memberships."""

from dataclasses import asdict
from operator import itemgetter

from topeka import clock
from topeka.audience.explanation import Explanation, SalaryBreakdown, explain_person
from topeka.cli.output import format_table, print_json, print_lines
from topeka.config.project import Project
from topeka.numerals import format_amount
from topeka.regression.lookups.areas import AREA_LABELS


def run_explain_command(project: Project, person: str, json: bool) -> None:
    """Print the salary breakdown, memberships and history of the id or email `person`."""
    explanation = explain_person(project, person.strip(), clock.get_current_time())
    if json:
        print_json(asdict(explanation))
        return
    if explanation.salary:
        print_lines(*_format_salary_breakdown(explanation, explanation.salary))
    else:
        print_lines(f"{explanation.consumer_id} is not scored: {explanation.not_scored}.")
    if explanation.other_ids:
        print_lines(f"The same email belongs to {', '.join(explanation.other_ids)}.")
    if explanation.audiences:
        print_lines(
            "",
            "Audiences",
            *(f"  {name}: {membership}" for name, membership in explanation.audiences.items()),
        )
    if explanation.history:
        line_template = "  {changed_at:%Y-%m-%d %H:%M} UTC  {change} {audience}: {reason}"
        print_lines(
            "", "History", *(line_template.format(**event) for event in explanation.history)
        )


def _format_salary_breakdown(explanation: Explanation, salary: SalaryBreakdown) -> list[str]:
    rows = [("base: an average person", format_amount(salary.base))]
    for name, contribution in sorted(salary.amounts.items(), key=lambda item: -abs(item[1])):
        value = salary.values[name]
        if value is None:
            value_text = "(unknown)" if name in salary.unknown else "(empty)"
        else:
            value_text = value if isinstance(value, str) else f"{value:.12g}"
        if match := salary.matches.get(name):
            origin = f"by {match}" if match in AREA_LABELS else match
            value_text = f"{value:.2f} × typical income ({origin})"
        rows.append((f"{name} = {value_text}", format_amount(contribution, signed=True)))
    rows.append(("predicted salary", format_amount(salary.predicted)))
    lines = [
        f"{explanation.consumer_id}, from {explanation.source}, by model version "
        f"{explanation.model_version}",
        *format_table(rows),
        f"  The 80% prediction interval is {format_amount(salary.low)} to "
        f"{format_amount(salary.high)}.",
    ]
    if not salary.low <= salary.predicted <= salary.high:
        lines.append(
            "  The prediction is a mean, and outliers have moved it outside that interval."
        )
    for name, words_by_direction in salary.words.items():
        for direction, words in filter(itemgetter(1), words_by_direction.items()):
            lines.append(f"  Words in {name} that {direction} pay: {', '.join(words)}")
    return lines
