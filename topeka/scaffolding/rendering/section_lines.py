"""Formatting the lines of topeka.toml that the [training] and [consumers] sections share."""

import textwrap
from collections.abc import Iterator, Sequence

import numpy as np

from topeka.config.toml import format_toml_setting, format_toml_value
from topeka.scaffolding.features.candidates import FeatureSide
from topeka.scaffolding.preview import ColumnValues, Preview, find_best_date_orders
from topeka.sources.parsing.dates import DAY_FIRST, MONTH_FIRST

_DATE_FORMATS = {MONTH_FIRST: "%m/%d/%Y", DAY_FIRST: "%d/%m/%Y"}
AS_OF_COMMENT = "the reference date for ages and durations"


def format_source_settings(location: str, preview: Preview) -> Iterator[str]:
    """Yield the `source` line, `sheet` if several sheets are usable, and a `decimal` hint."""
    yield f"source = {format_toml_value(location)}"
    if len(preview.sheets) > 1:
        yield (
            f"sheet = {format_toml_value(preview.sheets[0])}  # or one of "
            f"{format_toml_value(preview.sheets[1:])}"
        )
    yield '# decimal = "."  # or ","; needed only if the numbers are ambiguous, such as 1,234'


def format_exclusion_reasons(reasons: dict[str, str]) -> Iterator[str]:
    """Yield comment lines that list the excluded columns, grouped by reason."""
    columns_by_reason: dict[str, list[str]] = {}
    for name, reason in reasons.items():
        columns_by_reason.setdefault(reason, []).append(name)
    for reason, columns in columns_by_reason.items():
        yield from format_comment_list(f"Left out ({reason}): ", columns)


def format_comment_list(prefix: str, items: Sequence[str], suffix: str = "") -> list[str]:
    """Return `items` as wrapped TOML comment lines, between `prefix` and `suffix`.

    Lines break only between items, so that they are valid TOML once uncommented.
    """
    # Quoted text contains no NUL, so NUL can substitute for the spaces that must not break.
    text = ", ".join(format_toml_value(item).replace(" ", "\0") for item in items)
    full_text = prefix + text + suffix
    lines = textwrap.wrap(full_text, 96, break_long_words=False, break_on_hyphens=False)
    return [
        "# " + ("  " if index else "") + line.replace("\0", " ") for index, line in enumerate(lines)
    ]


def list_date_columns(sides: Sequence[FeatureSide]) -> list[ColumnValues]:
    return [side.column for side in sides if "date" in side.steps]


def format_date_order(columns: Sequence[ColumnValues]) -> Iterator[str]:
    """Yield a `date_format` line if the order of day and month matters in `columns`.

    If the values do not determine the order, both options are yielded as comments.
    """
    if all(
        np.array_equal(column.timestamps[MONTH_FIRST], column.timestamps[DAY_FIRST], True)
        for column in columns
    ):
        return
    lines = [
        format_toml_setting("date_format", _DATE_FORMATS[order])
        for order in find_best_date_orders(columns)
    ]
    if len(lines) > 1:
        yield "# The dates do not show whether the month or the day comes first. Uncomment one:"
    yield from (f"# {line}" if len(lines) > 1 else line for line in lines)
