"""Detecting the id and target columns when `--id` or `--target` is not given."""

import re

from topeka.classification import names
from topeka.classification.classifier import Role
from topeka.classification.headers import split_header
from topeka.config.training import ACS_TARGET
from topeka.errors import SettingsError
from topeka.scaffolding.census import pums
from topeka.scaffolding.detection import roles
from topeka.scaffolding.preview import MAX_REPEATED_ID_SHARE, ColumnValues, Preview
from topeka.vendors.layouts import matches_any_pattern

MIN_FILLED_SHARE = 0.95  # rows without an id are quarantined, and more would fail a run
MAX_ID_SHARE = 0.02  # of the rows that one id may have
_PERSON_NOUNS = "customer|contact|consumer|person|client|user|member|subscriber|profile|lead|record"
_PERSON_ID = re.compile(rf"({_PERSON_NOUNS})(id|uuid|guid|number|num|no|key)|id|uuid|guid")
_NON_PERSON_WORDS = frozenset(
    {"order", "company", "account", "owner", "household", "session", "invoice", "transaction"}
    | {"address", "tax", "campaign", "product", "row", "parent"}
)
_SALARY_WORDS = frozenset({"salary", "income", "wage", "wages", "earnings", "pay"})


def find_id_column(preview: Preview, source: str) -> str:
    """Return the header of the column that identifies a person.

    The order of preference is the vendor's id, a column named like a person's id, another unique
    id, and a unique email. Raises SettingsError if there is none, or if the rows look like orders.
    """
    filled_columns = [
        column
        for column in preview.columns.values()
        if column.filled_count >= MIN_FILLED_SHARE * len(column.codes)
    ]
    unique_columns = list(filter(_is_unique, filled_columns))
    # Several files may repeat a person, but guests who all have the id 0 are not one person.
    high_cardinality_columns = [
        column
        for column in filled_columns
        if column in unique_columns
        or column.counts[:-1].max() <= MAX_ID_SHARE * column.filled_count
    ]
    email_headers = preview.classification.list_headers(Role.EMAIL)
    email_columns = [column for column in filled_columns if column.name in email_headers]
    vendor = preview.classification.vendor
    vendor_columns = [
        column
        for name in (vendor.id if vendor else ())
        for column in high_cardinality_columns
        if matches_any_pattern(column.name, [name])
    ]
    candidates = (
        vendor_columns[:1]
        or [
            column
            for column in high_cardinality_columns
            if _PERSON_ID.fullmatch("".join(split_header(column.name)))
        ]
        or [column for column in unique_columns if _is_named_as_id(column)]
        or [column for column in unique_columns if column in email_columns]
    )
    if not candidates:
        raise SettingsError(
            f"No column of {source} looks like a person's id or email that at least "
            f"{MIN_FILLED_SHARE:.0%} of the rows have. Name one with --id."
        )
    # An export with a row for each order has an `id` of its own beside the customer's.
    id_column = min(candidates, key=lambda column: len(split_header(column.name)) == 1)
    if id_column in unique_columns and email_columns and not any(map(_is_unique, email_columns)):
        raise SettingsError(
            f"In {source}, '{email_columns[0].name}' has duplicates but '{id_column.name}' is "
            "unique, so the rows may be orders. Use an export with one row for each customer, or "
            "name the id with --id."
        )
    return id_column.name


def _is_unique(column: ColumnValues) -> bool:
    return column.distinct_count >= (1 - MAX_REPEATED_ID_SHARE) * column.filled_count


def _is_named_as_id(column: ColumnValues) -> bool:
    ends_as_id = split_header(column.name)[-1:] in (["id"], ["uuid"], ["guid"])
    return ends_as_id and not names.contains_keyword(column.name, _NON_PERSON_WORDS)


def find_target_column(preview: Preview, source: str) -> str:
    """Return the header of the salary column of `preview`.

    In a Census file, it is personal income or else wages. Otherwise it is the only numeric column
    that is named like a salary. If there is not exactly one, raises SettingsError, which names
    `source`.
    """
    for header in (ACS_TARGET, "WAGP") if pums.is_census_file(preview) else ():
        if column := preview.columns.get(header.lower()):
            return column.name
    candidates = roles.find_matching_headers(
        preview,
        lambda column: (
            names.contains_keyword(column.name, _SALARY_WORDS) and roles.is_numeric_column(column)
        ),
    )
    if len(candidates) != 1:
        candidate_list = f": {', '.join(candidates)}" if candidates else ""
        raise SettingsError(
            f"{source} has {len(candidates)} numeric columns that are named like a "
            f"salary{candidate_list}. Name the salary column with --target."
        )
    return candidates[0]
