"""Formatting the [training] section that `topeka init` writes for a user's own survey."""

from collections.abc import Iterator, Sequence
from datetime import date

from topeka.config.headers import normalize_header
from topeka.config.toml import format_toml_setting, format_toml_value
from topeka.regression.columns import Vector
from topeka.scaffolding.census import pums
from topeka.scaffolding.detection import roles
from topeka.scaffolding.detection.target import find_band_codes, find_top_code
from topeka.scaffolding.features.candidates import FeatureSide
from topeka.scaffolding.preview import ColumnValues, Preview
from topeka.scaffolding.rendering.section_lines import (
    AS_OF_COMMENT,
    format_source_settings,
    list_date_columns,
)


def format_training_section(
    location: str,
    preview: Preview,
    target: ColumnValues,
    salary: Vector,
    where: dict[str, list[str]],
) -> Iterator[str]:
    """Yield the lines of [training]: the source, the target, its unit, and commented hints."""
    yield "[training]"
    yield from format_source_settings(location, preview)
    yield f"target = {format_toml_value(target.name)}  # predictions are in this column's unit"
    if alias := pums.find_state_alias(preview):
        yield f"{format_toml_setting('aliases', alias)}  # the Census renamed ST to STATE in 2023"
    if where:
        units = {
            name: unit_values[0] if len(unit_values) == 1 else unit_values
            for name, unit_values in where.items()
        }
        yield f"{format_toml_setting('where', units)}  # pay is in several units: train on this one"
    if codes := find_band_codes(salary):
        yield "# If the target holds codes for bands, give each code's lowest and highest pay:"
        band_bounds = {
            str(code): [25_000 * index, 25_000 * (index + 1)] for index, code in enumerate(codes)
        }
        del band_bounds[str(codes[-1])][1:]  # the top band has no upper bound
        yield f"# {format_toml_setting('bands', band_bounds)}"
    # The Census replaces the highest incomes by their mean, which is not a lower bound.
    elif not pums.is_census_file(preview) and (top_code_value := find_top_code(target, salary)):
        setting = format_toml_setting("top_code", top_code_value)
        yield f'# {setting}  # if this frequent maximum means "at least"'
    if weights := roles.find_matching_headers(preview, roles.is_weight_column):
        person_weight = min(
            weights, key=lambda name: normalize_header(name) in ("wgtp", "hhwt", "asecwth")
        )
        setting = format_toml_setting("weight", person_weight)
        yield f"# {setting}  # fits the population that the survey represents"


def format_missing_setting(
    used_columns: Sequence[ColumnValues], codes: Sequence[str], consumer_preview: Preview
) -> Iterator[str]:
    """Yield the TOML line for the `missing` setting, if it needs any value.

    It lists the target's missing-value `codes`, and the markers, such as "refused", in the numeric
    `used_columns` and in the age columns of `consumer_preview`. If there are `codes`, a
    `codes_in_target_only` line follows.
    """
    columns = list(used_columns)
    columns += [
        column
        for column in consumer_preview.columns.values()
        if roles.is_age_column(column) or roles.is_birth_year_column(column)
    ]
    markers = {
        marker
        for column in columns
        if roles.is_numeric_column(column)
        for marker in roles.find_missing_markers(column)
    }
    if missing_values := sorted({*markers, *codes}):
        setting = format_toml_setting("missing", missing_values)
        yield f"{setting}  # additional markers of a missing value"
    if codes:
        yield "codes_in_target_only = true  # in any other column, those numbers are real values"


def format_training_as_of(
    sides: Sequence[FeatureSide], column: ColumnValues | None, today: date
) -> Iterator[str]:
    """Yield the `as_of` line of [training], if any of `sides` is converted from a date.

    The line names `column`, which says when each salary was observed. If `column` is None, the line
    is a comment that suggests `today`.
    """
    comment = f"{AS_OF_COMMENT}: when the salaries were observed"
    if list_date_columns(sides):
        yield (
            f"as_of = {format_toml_value(column.name)}  # {comment}"
            if column
            else f"# as_of = {today}  # {comment}"
        )
