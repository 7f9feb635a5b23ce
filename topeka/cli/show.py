"""`topeka show`: print all stored data about one person."""

from collections.abc import Iterator
from datetime import datetime
from typing import Any

from topeka import clock
from topeka.cli.output import print_json, print_lines
from topeka.config.project import Project
from topeka.subject_requests.access import collect_personal_data

_TITLES = {
    "ids": "Ids",
    "linked_ids": "Linked ids (not shown here)",
    "erased": "Erased",
    "suppressed_by": "Suppressed by",
    "records": "Cached records",
    "audiences": "Audiences",
    "history": "History",
    "former_contacts": "Former contacts",
    "campaigns": "Campaigns",
    "opt_outs": "Recorded opt-outs",
}


def run_show_command(project: Project, person: str, json: bool) -> None:
    data = collect_personal_data(project, person, clock.get_current_time())
    if json:
        print_json(data)
    else:
        print_lines(
            *_format_fields({title: data[name] for name, title in _TITLES.items() if data[name]})
        )


def _format_fields(fields: dict[str, Any]) -> Iterator[str]:
    """Yield the lines of an indented outline of `fields`, omitting empty values."""
    for name, value in fields.items():
        if value in (None, [], {}):
            continue
        if isinstance(value, dict):
            yield f"{name}:"
            yield from (f"  {line}" for line in _format_fields(value))
        elif isinstance(value, list) and isinstance(value[0], dict):
            yield f"{name}:"
            for item in value:
                for index, line in enumerate(_format_fields(item)):
                    yield f"  {' ' if index else '-'} {line}"
        else:
            yield f"{name}: {_format_value(value)}"


def _format_value(value: Any) -> str:
    match value:
        case list():
            return ", ".join(value)
        case bool():
            return "yes" if value else "no"
        case float():
            return f"{value:.10g}"
        case datetime():
            return f"{value:%Y-%m-%d %H:%M} UTC"
    return str(value)
