"""Inferring a column's type and role, such as age or weight, from its header and values."""

from collections.abc import Callable

import numpy as np

from topeka.classification import names
from topeka.classification.headers import is_birth_header
from topeka.config.consumers import MIN_ADULT_AGE
from topeka.scaffolding.preview import ColumnValues, Preview

MISSING_MARKERS = frozenset(
    {"n", "x", "?", "*", "--", "..", "nil", "unk", "unknown", "missing", "refused", "not stated"}
)
MAX_BANDS = 30  # more are codes with a hyphen, such as the occupation 11-1011
MAX_CODE_COUNT = 10  # so few distinct integers below 100 are usually codes
MAJORITY_SHARE = 0.5  # of the non-empty values, to determine a column's type

_DATE = (
    r"(?:\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/. ](?:\d\d?|[a-z]{3,9})[-/. ]\d\d(?:\d\d)?"
    r"|[a-z]{3,9}\.? \d\d?,? \d{4})(?:[ T].*)?"
)
_WORDS = r"(?:.*[^0-9A-Za-z_])?[^\x00-@\[-`{-~]{2,}(?:[^0-9A-Za-z_].*)?"  # in any alphabet
_SERIAL = r"[a-z]*[-_#]?\d+|[0-9a-f-]{16,}"
_ZIP_WORDS = frozenset({"zip", "zipcode", "postcode", "postal"})
_MAX_TYPO_SHARE = 0.01  # a smaller share of the values is attributed to typos
_MIN_NUMBERS_PER_INVALID_VALUE = 4  # for a column to be numeric


def find_missing_markers(column: ColumnValues) -> list[str]:
    """Return the text values that mark a missing value in an otherwise numeric column."""
    values, is_invalid = column.parsed_variants
    distinct_number_count = np.isfinite(values).sum()
    text_indices = np.flatnonzero(
        is_invalid & ~np.asarray(column.variants.str.contains(r"\d"), bool)
    )
    if distinct_number_count < 2:
        return []
    # Among many distinct numbers, a frequently repeated word is a marker and not a typo.
    is_mostly_numeric = (
        distinct_number_count > MAX_CODE_COUNT and len(text_indices) <= MAX_CODE_COUNT
    )
    min_marker_count = max(5, _MAX_TYPO_SHARE * len(column.codes))
    return [
        column.variants[index]
        for index in text_indices.tolist()
        if column.variants[index].casefold() in MISSING_MARKERS
        or (is_mostly_numeric and column.counts[index] >= min_marker_count)
    ]


def count_unparseable_values(column: ColumnValues) -> int:
    """Count the rows of `column` that are not a number, a range, empty or a
    missing-value marker.
    """
    is_invalid = column.parsed_variants[1] & ~column.variants.isin(find_missing_markers(column))
    return int(column.counts[is_invalid].sum())


def is_numeric_column(column: ColumnValues) -> bool:
    return bool(
        np.isfinite(column.parsed_numbers).sum()
        > _MIN_NUMBERS_PER_INVALID_VALUE * count_unparseable_values(column)
    )


def is_quantity_column(column: ColumnValues) -> bool:
    """Return whether `column` holds measured quantities, as opposed to numeric codes or text."""
    if not is_numeric_column(column):
        return False
    if column.is_band.any() and not names.contains_keyword(column.name, _ZIP_WORDS):
        return bool(column.is_band.sum() <= MAX_BANDS)
    values = np.unique(column.parsed_variants[0][np.isfinite(column.parsed_variants[0])])
    if names.contains_keyword(column.name, _ZIP_WORDS) and names.is_code_header(column.name):
        return False
    if (values % 1).any() or is_age_column(column):
        return True
    if names.is_code_header(column.name):
        return False
    if names.contains_keyword(column.name, names.QUANTITY_WORDS):
        return True
    is_small_code_set = (
        len(values) <= min(MAX_CODE_COUNT, column.filled_count / 3)
        and 0 <= values[0] <= values[-1] < 100
    )
    return not is_small_code_set and column.compute_match_share(r"0\d+") < _MAX_TYPO_SHARE


def is_text_column(column: ColumnValues) -> bool:
    word_share = column.compute_match_share(_WORDS) - column.compute_match_share(_SERIAL)
    return word_share > MAJORITY_SHARE and not is_numeric_column(column)


def is_age_column(column: ColumnValues) -> bool:
    """Return whether `column` has an age header and numeric values.

    A column of age groups qualifies only if some group is adult, which excludes codes such as 1 to
    6.
    """
    if not (names.is_age_header(column.name) and is_numeric_column(column)):
        return False
    is_grouped = column.is_band.any() or column.distinct_count <= MAX_CODE_COUNT
    return not is_grouped or bool((column.lower_bounds >= MIN_ADULT_AGE).any())


def is_birth_year_column(column: ColumnValues) -> bool:
    return (
        names.is_birth_year_header(column.name)
        and column.compute_match_share(names.YEAR_PATTERN) > MAJORITY_SHARE
    )


def is_birth_date_column(column: ColumnValues) -> bool:
    is_named = names.is_birth_date_header(column.name) or is_birth_header(column.name)
    return is_named and is_date_column(column) and not is_birth_year_column(column)


def is_date_column(column: ColumnValues) -> bool:
    """Return whether most values of `column` are dates.

    Numeric dates, such as 19800615 or an Excel serial number, also require a date-like header.
    """
    has_date_header = (
        names.contains_keyword(column.name, names.DATE_WORDS)
        and column.compute_match_share(r"\d{1,3}(?:\.\d*)?") < MAJORITY_SHARE
    )
    may_be_date = has_date_header or column.compute_match_share(_DATE) > MAJORITY_SHARE
    return may_be_date and _compute_date_share(column) > MAJORITY_SHARE


def _compute_date_share(column: ColumnValues) -> float:
    is_time = ~np.isnan(np.stack(list(column.timestamps.values()))).all(axis=0)
    return float(column.counts[is_time].sum() / max(1, column.filled_count))


def is_update_timestamp(column: ColumnValues) -> bool:
    return names.is_update_time_header(column.name) and has_valid_timestamps(column)


def has_valid_timestamps(column: ColumnValues) -> bool:
    """Return whether over 99% of the non-empty values of `column` are dates or timestamps."""
    return _compute_date_share(column) > 1 - _MAX_TYPO_SHARE


def is_weight_column(column: ColumnValues) -> bool:
    return names.is_weight_header(column.name) and is_numeric_column(column)


def find_matching_headers(preview: Preview, predicate: Callable[[ColumnValues], bool]) -> list[str]:
    """Return the headers of the columns in `preview` that satisfy `predicate`."""
    return [column.name for column in preview.columns.values() if predicate(column)]
