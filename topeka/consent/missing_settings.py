"""Finding the consent, opt-out and deletion columns that the [consumers] settings omit."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from topeka.classification.classifier import Classification, ClassifiedColumn, Role
from topeka.config.consumers import Consumers
from topeka.config.headers import normalize_header
from topeka.config.toml import format_toml_setting
from topeka.consent.columns import list_consent_columns
from topeka.storage.manifest import DetectedColumns
from topeka.vendors.layouts import load_layouts, matches_any_pattern


@dataclass(frozen=True)
class MissingSettings:
    headers: list[str]  # of the columns that the settings do not list
    lines: list[str]  # TOML lines that list them; each replaces its key's current line


def collect_detected_columns(
    classification: Classification, rows: slice | None = None
) -> DetectedColumns:
    """Return the consent, opt-out and deletion columns that `classification` has detected.

    If `rows` is given, a column is included only if it would suppress a row in that slice.
    Otherwise, every column whose meaning is unambiguous is included.
    """

    def is_relevant(column: ClassifiedColumn) -> bool:
        if rows is None:
            return not column.is_ambiguous
        return column.excluded_rows is not None and bool(column.excluded_rows[rows].any())

    relevant_columns = {
        header: column for header, column in classification.columns.items() if is_relevant(column)
    }
    list_headers = Classification(None, relevant_columns).list_headers
    return DetectedColumns(
        vendors={classification.vendor.name} if classification.vendor else set(),
        opt_outs=set(list_headers(Role.OPT_OUT)),
        consents=set(list_headers(Role.CONSENT)),
        deleted=set(list_headers(Role.DELETION)),
        opt_out_values={
            (header, value)
            for header, column in relevant_columns.items()
            for value in column.opt_out_values
        },
        deletion_values={
            (header, value)
            for header, column in relevant_columns.items()
            for value in column.deletion_values
        },
        ambiguous={header for header, column in relevant_columns.items() if column.is_ambiguous},
        flags=set(classification.list_headers(Role.FLAG)),
    )


def find_missing_settings(
    consumers: Consumers, detected_columns: DetectedColumns
) -> MissingSettings:
    """Return the detected headers that `consumers` does not list, and the TOML lines to add."""
    missing = MissingSettings([], [])
    if consumers.opt_out is False:
        return missing
    configured_headers = [
        *(column.header for column in list_consent_columns(consumers)),
        *consumers.not_opt_out,
    ]
    known_keys = set(map(normalize_header, configured_headers))

    def register_header(header: str) -> bool:
        """Record `header` as missing unless it is already known, and return whether it was new."""
        if is_new := normalize_header(header) not in known_keys:
            known_keys.add(normalize_header(header))
            missing.headers.append(header)
        return is_new

    consent_candidates = [] if consumers.consent else _rank_consent_columns(detected_columns)
    for header, yes_values in consent_candidates:
        if register_header(header):
            missing.lines.append(
                format_toml_setting("consent", _build_column_setting(header, yes_values))
            )
            break
    current_settings = consumers.model_dump(exclude_defaults=True)
    for key, flags, pairs in (
        ("opt_out", detected_columns.opt_outs, detected_columns.opt_out_values),
        ("deleted", detected_columns.deleted, detected_columns.deletion_values),
    ):
        values_by_header = defaultdict(list, {header: list[str]() for header in sorted(flags)})
        for header, value in sorted(pair for pair in pairs if pair[0] not in flags):
            values_by_header[header].append(value)
        added_columns = [
            _build_column_setting(header, values)
            for header, values in values_by_header.items()
            if register_header(header)
        ]
        if added_columns:
            missing.lines.append(
                format_toml_setting(key, [*current_settings.get(key, ()), *added_columns])
            )
    return missing


def _rank_consent_columns(detected_columns: DetectedColumns) -> list[tuple[str, Iterable[str]]]:
    """Return each detected consent header with the values that mean yes, best choice first.

    Columns of a known vendor's export come first, and only they have yes values. Then unambiguous
    headers precede ambiguous ones, and headers that mention mail precede the rest.
    """
    vendors = [layout for layout in load_layouts() if layout.name in detected_columns.vendors]
    headers = sorted(
        detected_columns.consents,
        key=lambda header: (
            header in detected_columns.ambiguous,
            "mail" not in header.lower(),
            header,
        ),
    )
    vendor_columns = [
        (header, vendor.get_yes_values(header))
        for vendor in vendors
        for header in headers
        if matches_any_pattern(header, vendor.consent)
    ]
    return [*vendor_columns, *((header, ()) for header in headers)]


def _build_column_setting(header: str, yes_values: Iterable[str]) -> Any:
    return {"column": header, "yes": list(yes_values)} if yes_values else header
