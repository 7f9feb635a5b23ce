"""Formatting the [consumers] section that `topeka init` writes."""

from collections.abc import Iterable, Iterator, Sequence
from datetime import date

from topeka.config.consumers import Consumers
from topeka.config.toml import format_toml_setting, format_toml_value
from topeka.consent.missing_settings import collect_detected_columns, find_missing_settings
from topeka.scaffolding.detection import exclusions, roles
from topeka.scaffolding.detection.contacts import propose_contact_settings
from topeka.scaffolding.features.candidates import FeatureSide
from topeka.scaffolding.preview import ColumnValues, Preview
from topeka.scaffolding.rendering.section_lines import (
    AS_OF_COMMENT,
    format_comment_list,
    format_source_settings,
    list_date_columns,
)
from topeka.vendors.layouts import matches_any_pattern


def format_consumers_section(
    location: str, preview: Preview, ids: Sequence[str], age_lines: Iterable[str]
) -> Iterator[str]:
    """Yield the lines of [consumers]: source, id, age, contacts, consent and `updated`."""
    yield "# Together, the consumer files must list every customer: a person in none of them is"
    yield "# removed from the audience. Add nightly files to the old ones, with a source such as"
    yield '# "consumers/*.csv", or replace one full export.'
    yield "[consumers]"
    yield from format_source_settings(location, preview)
    yield f"id = {format_toml_value(ids[0] if len(ids) == 1 else ids)}"
    yield from age_lines
    for key, headers in propose_contact_settings(preview).items():
        yield format_toml_setting(
            key, headers[0] if len(headers) == 1 and key != "not_contact" else headers
        )
    detected_columns = collect_detected_columns(preview.classification)
    missing_settings = find_missing_settings(
        Consumers(source=location, id=tuple(ids)), detected_columns
    )
    if not set(missing_settings.headers).isdisjoint(preview.repeated_headers):
        yield 'repeated_columns = "first"  # a second column with the same name is "name #2"'
    if lines := missing_settings.lines:
        yield "# People need a clear yes in consent, and no yes in any opt_out or deleted column."
        yield from lines
    if updated_headers := _find_updated_columns(preview):
        yield (
            f"updated = {format_toml_value(updated_headers[0])}  # a person's latest record is used"
        )
    if sensitive_headers := roles.find_matching_headers(preview, exclusions.is_sensitive):
        yield "# The report can compare members with all consumers on these non-feature columns:"
        yield from format_comment_list("audit = [", sensitive_headers, "]")


def _find_updated_columns(preview: Preview) -> list[str]:
    """Return the headers of the record timestamp columns, preferring the vendor layout's."""
    vendor = preview.classification.vendor
    vendor_headers = [
        column.name
        for pattern in (vendor.updated if vendor else ())
        for column in preview.columns.values()
        if matches_any_pattern(column.name, [pattern]) and roles.has_valid_timestamps(column)
    ]
    return vendor_headers or roles.find_matching_headers(preview, roles.is_update_timestamp)


def find_age_column(
    preview: Preview, features: Sequence[ColumnValues]
) -> tuple[str, ColumnValues] | None:
    """Return the consumers' age setting (`age`, `birth_date` or `birth_year`) and its column.

    Exact ages are preferred to bands, and then columns in `features`. Returns None if there is no
    such column.
    """
    predicates = {
        "age": roles.is_age_column,
        "birth_date": roles.is_birth_date_column,
        "birth_year": roles.is_birth_year_column,
    }
    matches = [
        (key, column)
        for key, predicate in predicates.items()
        for column in preview.columns.values()
        if predicate(column)
    ]
    # A band cannot distinguish 17 from 18, so it has the lowest priority.
    return min(
        matches,
        key=lambda match: (match[0] == "age" and match[1].is_band.any(), match[1] not in features),
        default=None,
    )


def format_age_settings(age: tuple[str, ColumnValues] | None, assume_adults: bool) -> Iterator[str]:
    """Yield the TOML lines for the consumers' age column and for `unknown_age`.

    `age` is the setting's name and its column, or None if none was found. The `unknown_age =
    "adult"` line is commented out unless `assume_adults` is true.
    """
    if age:
        yield f"{format_toml_setting(age[0], age[1].name)}  # nobody under 18 enters an audience"
    elif not assume_adults:
        yield "# No age column was found. Scoring fails until you name one, or set unknown_age."
        yield '# age = "age"'
    line = 'unknown_age = "adult"  # include people whose age is unknown'
    yield line if assume_adults else f"# {line}"


def list_consumer_date_columns(
    preview: Preview, sides: Sequence[FeatureSide]
) -> list[ColumnValues]:
    """Return the consumer columns parsed as dates: features, birth dates and timestamps."""
    updated_headers = _find_updated_columns(preview)
    other_columns = (
        column
        for column in preview.columns.values()
        if roles.is_birth_date_column(column) or column.name in updated_headers
    )
    return [*list_date_columns(sides), *other_columns]


def format_consumer_as_of(sides: Sequence[FeatureSide], today: date) -> Iterator[str]:
    """Yield a commented `as_of` line if any consumer feature is computed from a date."""
    if list_date_columns(sides):
        yield f"# as_of = {today}  # {AS_OF_COMMENT}: by default, the first of each month"
