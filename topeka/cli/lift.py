"""`topeka lift`: compare a campaign's conversion rate with its control group's."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from topeka import clock
from topeka.campaigns.effects import GroupCounts
from topeka.campaigns.lift import LiftOptions, measure_lift
from topeka.cli.output import format_table, print_json, print_lines
from topeka.config.project import Project
from topeka.formatting import format_added_revenue, format_count, format_lift


def run_lift_command(project: Project, conversions: str, json: bool, **options: Any) -> None:
    """Measure a campaign's lift from the file or URL `conversions`, and print it."""
    location = conversions if "://" in conversions else str(Path(conversions).absolute())
    result = measure_lift(
        project, LiftOptions(conversions=location, **options), clock.get_current_time()
    )
    if json:
        print_json(result)
    else:
        print_lines(*_format_lift_result(result))


def _format_lift_result(result: dict[str, Any]) -> Iterator[str]:
    row_counts = result["rows"]
    groups = {name: GroupCounts(**result[name]) for name in ("advertised", "control")}
    yield (
        f"Campaign {result['campaign']}"
        if result["campaign"]
        else "The audience as first published"
    )
    has_uncounted_conversions = row_counts["counted"] < row_counts["in_campaign"]
    window_note = (
        f", and {row_counts['counted']:,} of those within the time window"
        if has_uncounted_conversions
        else ""
    )
    yield (
        f"Of {format_count(row_counts['total'], 'conversion')}, {row_counts['matched']:,} matched "
        f"a consumer, and {row_counts['in_campaign']:,} are in the groups below{window_note}."
    )
    table = [
        (name, f"{group.people:,}", f"{group.conversions:,}", f"{group.rate:.2%}")
        for name, group in groups.items()
    ]
    yield from format_table([("group", "people", "converted", "rate"), *table])
    yield from (format_lift(result), result["verdict"])
    if result["revenue"]:
        yield format_added_revenue(result["revenue"])
    if reached_count := result["control_reached"]:
        yield (
            f"Later campaigns reached {reached_count:,} of the control group, which may "
            "lower the lift."
        )
