"""Converting a column's raw values to a feature's values.

A conversion can substitute a fixed value, apply a map or a lookup, turn a date into elapsed time,
parse a range such as `25-34`, and multiply by a scale.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from topeka.config.conversion import Conversion, MapEntries
from topeka.config.headers import normalize_header
from topeka.regression.columns import NOT_IN_MAP, Vector, normalise_category
from topeka.regression.target.midpoints import compute_midpoints
from topeka.sources.columns.selection import Column, LookupStep
from topeka.sources.parsing import bands, numbers
from topeka.sources.parsing.dates import DAY_FIRST, MONTH_FIRST, SECONDS_PER_DAY, parse_timestamps
from topeka.sources.parsing.units import find_inconsistent_units
from topeka.sources.parsing.values import (
    extract_text,
    to_categorical,
    to_numbers,
    to_strings,
    trim_strings,
)
from topeka.sources.raw_rows import Array, Mask, match_pattern, set_nulls

# Each prefix, followed by the converted column's label, names an additional frame column.
LOWER_BOUND_PREFIX, UPPER_BOUND_PREFIX = "@lowest ", "@highest "  # a band's bounds
UNMAPPED_PREFIX = "@unmapped "  # the values that a map or lookup did not match
MATCHED_PREFIX = "@matched "  # the name of what a lookup matched
LOOKUP_INPUT_PREFIX = "@looked up "  # the values passed to the lookup

DAYS_PER_YEAR = 365.25
_ZIP_HEADER = re.compile(r"zip|postal|postcode")
# What people type in a form field that they have no answer for.
_EMPTY_FREE_TEXT = r"(?i)^[^\pL\pN]*(n/?a|unknown|none|null|nan|tbd)?[^\pL\pN]*$"
_NO_CONVERSION = Conversion()
_MAX_TYPO_SHARE = 0.05  # a share of values small enough to be typing errors

ErrorMasks = dict[str, Mask]  # the invalid rows, by reason


@dataclass(frozen=True)
class Notation:
    """Callbacks that return a column's decimal mark and date order, given its normalized header.

    They are called only when needed, because detection may have to read the input again.
    """

    get_decimal_mark: Callable[[str], str]
    get_date_order: Callable[[str], str]


def convert_column(
    column: Column,
    arrays: Sequence[Array],
    row_count: int,
    missing: Sequence[str],
    notation: Notation,
) -> tuple[dict[str, Any], ErrorMasks]:
    """Convert the raw values of a numeric or categorical `column`.

    `arrays` has `row_count` values for each of the column's headers, and `missing` has additional
    missing-value markers. Returns the resulting data frame columns by name, and a mask of the
    invalid rows for each reason.
    """
    conversion = column.conversion or _NO_CONVERSION
    keys = [normalize_header(header) for header in column.headers]
    frame: dict[str, Any] = {}
    # Maps and dates compare text, and pandas writes the code 99 as 99.0 in a column with missing
    # values.
    missing = (*missing, *conversion.missing, *(f"{code}.0" for code in conversion.missing))
    if conversion.value is not None:
        arrays, keys = [pa.repeat(conversion.value, row_count), *arrays], ["", *keys]
    if column.lookup_step:
        return _apply_lookup(column, column.lookup_step, arrays, missing), {}
    raw_values = arrays[0]
    get_decimal_mark: Callable[[], str] = partial(notation.get_decimal_mark, keys[0])
    if (conversion.map or column.kind == "category") and _ZIP_HEADER.search(keys[0]):
        raw_values = _strip_zip_extension(raw_values)
    if isinstance(conversion.map, tuple):
        default = NOT_IN_MAP if column.kind == "category" else None
        raw_values, frame[UNMAPPED_PREFIX + column.name] = _apply_map(
            raw_values, conversion.map, default, missing
        )
        # Mapped numbers are normalized, and none is a missing code.
        get_decimal_mark, missing = (lambda: "."), ()
    if column.is_free_text:
        return frame | {column.name: clean_free_text(to_categorical(raw_values, missing))}, {}
    if column.kind == "category":
        return frame | {column.name: to_categorical(raw_values, missing)}, {}
    if conversion.date:
        values, error_masks = _compute_elapsed_time(
            column, [raw_values, *arrays[1:]], keys, missing, notation
        )
        bounds = [values, values]
    else:
        values, bounds, error_masks = _parse_numbers_or_bands(raw_values, missing, get_decimal_mark)
    if column.with_ends:
        frame |= {
            LOWER_BOUND_PREFIX + column.name: bounds[0],
            UPPER_BOUND_PREFIX + column.name: bounds[1],
        }
    if column.with_ends and not conversion.date:
        error_masks["in another currency or period than the rest"] = find_inconsistent_units(
            extract_text(raw_values)
        )
    frame[column.name] = values
    if conversion.scale:
        frame |= {
            name: array * conversion.scale
            for name, array in frame.items()
            if array.dtype == np.float64
        }
    return frame, error_masks


def _apply_lookup(
    column: Column, step: LookupStep, arrays: Sequence[Array], missing: Sequence[str]
) -> dict[str, Any]:
    """Convert the addresses or job titles in `arrays` with the lookup of `step`.

    Returns four data frame columns by name: the income index (or the match's label, if
    `step.returns_label`), the match's label, the input value, and the input value only where
    nothing matched. Any map of `column` is applied first.
    """
    if column.conversion and isinstance(overrides := column.conversion.map, tuple):
        # Titles that the map lacks are matched as they are.
        arrays = [
            pc.coalesce(_apply_map(arrays[0], overrides, None, missing)[0], to_strings(arrays[0]))
        ]
    raw_values = [pd.Series(to_categorical(array, missing), copy=False) for array in arrays]
    lookup_matches = step.lookup.match_rows(dict(zip(step.parts, raw_values, strict=True)))
    return {
        column.name: lookup_matches.labels if step.returns_label else lookup_matches.indices,
        MATCHED_PREFIX + column.name: lookup_matches.labels,
        LOOKUP_INPUT_PREFIX + column.name: raw_values[0].array,
        UNMAPPED_PREFIX + column.name: raw_values[0].where(lookup_matches.is_unmatched).array,
    }


def _strip_zip_extension(raw_values: Array) -> Array:
    """Remove the last four digits of each ZIP+4 code, even one that lost a leading zero."""
    text = to_strings(raw_values)
    if (pc.max(pc.binary_length(text)).as_py() or 0) < 8:
        return raw_values
    return pc.replace_substring_regex(text, r"^\s*(\d{4,5})\d{4}\s*$", r"\1")


def clean_free_text(values: pd.Categorical) -> pd.Categorical:
    """Return `values` with uninformative texts, such as `-` or `n/a`, set to missing."""
    empty_categories = values.categories[
        match_pattern(pa.array(values.categories.tolist(), pa.string()), _EMPTY_FREE_TEXT)
    ]
    return values.remove_categories(empty_categories) if len(empty_categories) else values


@lru_cache(maxsize=32)
def _index_map_entries(entries: MapEntries) -> dict[str, str]:
    return {normalise_category(value): target for value, target in entries if target}


def _apply_map(
    raw_values: Array, entries: MapEntries, default: str | None, missing: Sequence[str]
) -> tuple[Array, pd.Categorical]:
    """Translate `raw_values` through the map `entries`, with `default` for an unmapped value.

    Returns the translated array, and a categorical that has only the unmapped values.
    """
    categorical = to_categorical(raw_values, missing)
    targets_by_key = _index_map_entries(entries)
    targets = [targets_by_key.get(normalise_category(value)) for value in categorical.categories]
    mapped_values = pa.array(
        [*(target or default for target in targets), targets_by_key.get("")], pa.string()
    )
    is_unmapped = np.array([*(target is None for target in targets), False])[categorical.codes]
    unmapped_values = pd.Categorical.from_codes(
        np.where(is_unmapped, categorical.codes, -1), dtype=categorical.dtype
    )
    indices = np.where(categorical.codes < 0, len(targets), categorical.codes.astype(np.intp))
    return mapped_values.take(indices), unmapped_values


def _parse_numbers_or_bands(
    raw_values: Array, missing: Sequence[str], get_decimal_mark: Callable[[], str]
) -> tuple[Vector, list[Vector], ErrorMasks]:
    """Parse each of `raw_values` as a number, or as a range (band) such as `25-34`.

    Returns the numbers, with the midpoint for a range; a list of the lower bounds and the upper
    bounds; and a mask of the invalid rows, keyed by reason.
    """
    values, is_non_numeric = to_numbers(raw_values, missing, get_decimal_mark)
    if not is_non_numeric.any():
        return values, [values, values], {}
    non_numeric_values = extract_text(raw_values).filter(is_non_numeric).dictionary_encode()
    parsed_bands = [bands.parse_band(text) for text in non_numeric_values.dictionary.to_pylist()]
    lower_bounds, upper_bounds = np.array([band or bands.NO_ANSWER for band in parsed_bands]).T
    estimates = np.tile(values, (3, 1))
    band_estimates = [compute_midpoints(lower_bounds, upper_bounds), lower_bounds, upper_bounds]
    estimates[:, is_non_numeric] = np.array(band_estimates)[:, non_numeric_values.indices]
    is_invalid = np.zeros_like(is_non_numeric)
    is_not_band = np.array([band is None for band in parsed_bands])
    is_invalid[is_non_numeric] = is_not_band[non_numeric_values.indices]
    return estimates[0], [estimates[1], estimates[2]], {"not a number": is_invalid}


def _compute_elapsed_time(
    column: Column,
    arrays: Sequence[Array],
    keys: Sequence[str],
    missing: Sequence[str],
    notation: Notation,
) -> tuple[Vector, ErrorMasks]:
    """Return the time from each date in `arrays[0]` to its reference date, and the invalid rows.

    The unit is the `date` setting of the column's conversion: age in whole years, years or days.
    The reference date is the same row's date in `arrays[1]` if there is such an array, or else
    `column.as_of`. `keys` are the arrays' normalized headers. The invalid rows are a mask, keyed by
    reason.
    """
    unit = (column.conversion or _NO_CONVERSION).date
    get_date_order = notation.get_date_order
    max_birth_year = column.as_of.year if column.as_of and unit == "age" else None
    start, is_invalid = _parse_dates(
        arrays[0], missing, partial(get_date_order, keys[0]), max_birth_year
    )
    end: Any = np.datetime64(column.as_of, "D")
    if len(arrays) > 1:
        end, is_invalid_end = _parse_dates(
            arrays[1], missing, partial(get_date_order, keys[1]), None
        )
        is_invalid |= is_invalid_end
    days = (end - start) / np.timedelta64(1, "D")
    if unit == "age":
        months = (end.astype("M8[M]") - start.astype("M8[M]")) / np.timedelta64(1, "M")
        is_earlier_in_month = end - end.astype("M8[M]") < start - start.astype("M8[M]")
        return (months - is_earlier_in_month) // 12, {"not a date": is_invalid}
    return days / DAYS_PER_YEAR if unit == "years" else days, {"not a date": is_invalid}


def _parse_dates(
    raw_values: Array,
    missing: Sequence[str],
    get_date_order: Callable[[], str],
    max_birth_year: int | None,
) -> tuple[Any, Mask]:
    """Return `raw_values` as dates, and a mask of those that are neither a date nor missing.

    `get_date_order` is called only if the order of day and month matters. Pass `max_birth_year` for
    dates of birth: a two-digit year is then no later than it, and a year alone means 31 December
    instead of 1 July.
    """
    categorical = to_categorical(raw_values, (*missing, *numbers.MISSING_MARKERS, "0000-00-00"))
    text = trim_strings(pa.array(categorical.categories.tolist(), pa.string()))
    # A bare year would be parsed as an Excel serial date. For births, use the last day so that no
    # age is overstated.
    default_month_day = "12-31" if max_birth_year else "07-01"
    text = pc.replace_substring_regex(
        text, r"^((?:19|20)\d\d)(?:\.0)?$", rf"\1-{default_month_day}"
    )
    text = set_nulls(text, match_pattern(text, r"^\d{1,3}(\.\d*)?$"))  # an age, perhaps
    # 012115 may be any of three dates. Among such values, 12115 is not an Excel serial date either.
    has_six_digits, has_five_digits = (
        match_pattern(text, rf"^\d{{{digits}}}(\.0)?$") for digits in (6, 5)
    )
    uses_six_digit_dates = has_six_digits.sum() > _MAX_TYPO_SHARE * has_five_digits.sum()
    text = set_nulls(text, has_six_digits | (has_five_digits & uses_six_digit_dates))
    times, day_first_times = parse_timestamps(text, (MONTH_FIRST, DAY_FIRST), max_birth_year)
    if not np.array_equal(times, day_first_times, equal_nan=True):
        times = parse_timestamps(text, (get_date_order(),), max_birth_year)[0]
    days = np.append(times // SECONDS_PER_DAY, np.nan).astype("M8[D]")
    return days[categorical.codes], np.append(np.isnan(times), False)[categorical.codes]
