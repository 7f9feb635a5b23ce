"""Detecting the columns of a source that hold a home address in the United States."""

from collections import Counter
from collections.abc import Callable, Iterable

import numpy as np

from topeka.classification import names
from topeka.classification.headers import split_header
from topeka.config.area import AreaColumns
from topeka.config.headers import normalize_header
from topeka.config.states import get_state_codes, load_states
from topeka.regression.columns import Index, Mask
from topeka.regression.lookups.areas import (
    EMPTY_CODE,
    INVALID_CODE,
    parse_country,
    parse_state,
    parse_zip,
)
from topeka.scaffolding.preview import ColumnValues, Preview

_ZIP_NAMES = frozenset({"zip", "zipcode", "zcta"})
_ZIP_WORDS = _ZIP_NAMES | {"postal", "postalcode", "postcode"}
_STATE_WORDS = frozenset({"state", "province", "region", "st", "stateorprovince", "statefip"})
_COUNTRY_WORDS = frozenset({"country", "countrycode", "land", "pays", "pais", "cc"})
_STOP_WORDS = frozenset({"code", "name", "or", "abbr", "abbreviation", "iso", "5"})
# A header with one of these describes somewhere other than the person's home.
_NOT_HOME_WORDS = frozenset(
    {"company", "business", "work", "office", "employer", "account", "store", "owner", "ip"}
    | {"birth", "origin", "citizenship", "phone", "dialing", "calling"}
)
MIN_PARSED_SHARE = 0.5  # of the non-empty values of domestic addresses
MIN_STATE_SHARE = 0.05  # for a column named as a state, whose other values mark foreign addresses
MIN_REGION_SHARE = 0.9  # for a column named as a region, which may be a sales territory


def find_address_columns(preview: Preview) -> AreaColumns | None:
    """Return the columns of `preview` that hold a US home address, or None if there are none.

    The ZIP column with the most non-empty values is chosen, or else such a state column. The state
    and country columns of the same address are included.
    """
    countries = [
        column
        for column in _find_columns_by_header(preview, _COUNTRY_WORDS)
        if _has_country_values(column)
    ]

    def has_valid_share(column: ColumnValues, parsed_codes: Index, min_share: float) -> bool:
        is_domestic = _find_domestic_rows(
            _find_country_column(column, countries), len(parsed_codes)
        )
        domestic_codes = parsed_codes[is_domestic]
        return bool((domestic_codes >= 0).sum() > min_share * (domestic_codes != EMPTY_CODE).sum())

    states = [
        column
        for column in _find_columns_by_header(preview, _STATE_WORDS)
        if has_valid_share(column, _parse_states(column), _get_min_state_share(column))
    ]
    zip_columns = [
        column
        for column in _find_columns_by_header(preview, _ZIP_WORDS)
        if has_valid_share(column, _parse_rows(column, parse_zip), MIN_PARSED_SHARE)
    ]
    if not (candidates := zip_columns or states):
        return None
    primary_column = max(candidates, key=lambda column: column.filled_count)
    state = _find_sibling_column(primary_column, states)
    country = _find_country_column(primary_column, countries)
    return AreaColumns(
        zip=primary_column.name if zip_columns else None,
        state=state.name if state else None,
        country=country.name if country else None,
    )


def has_us_evidence(address: AreaColumns) -> bool:
    """Return whether `address` has a state or country column, or a header that names a ZIP code.

    Five digits alone are no evidence, because other countries have five-digit postcodes too.
    """
    return bool(
        address.state or address.country or names.contains_keyword(address.zip or "", _ZIP_NAMES)
    )


def count_rows_by_state(preview: Preview, address: AreaColumns) -> Counter[str]:
    """Count the rows of `preview` that have a US address, by state abbreviation.

    A row's state comes from the state column of `address` or, if that is empty, from its ZIP code.
    """
    columns = {
        part: preview.columns[normalize_header(header)]
        for part, header in address.headers_by_part.items()
    }
    fips = np.full(len(next(iter(columns.values())).codes), EMPTY_CODE)
    if "state" in columns:
        fips = _parse_states(columns["state"])
    if "zip" in columns:
        fips_by_prefix = np.full(1001, EMPTY_CODE)  # the last entry is for negative codes
        for state in load_states().values():
            fips_by_prefix[list(state.zip_prefixes)] = state.fips
        fips_from_zip = fips_by_prefix[_parse_rows(columns["zip"], parse_zip) // 100]
        fips = np.where(fips == EMPTY_CODE, fips_from_zip, fips)
    counts = Counter(fips[_find_domestic_rows(columns.get("country"), len(fips))].tolist())
    return +Counter({name: counts[state.fips] for name, state in load_states().items()})


def _find_columns_by_header(preview: Preview, part_words: frozenset[str]) -> list[ColumnValues]:
    return [
        column
        for column in preview.columns.values()
        if names.contains_keyword(column.name, part_words)
        and not names.contains_keyword(column.name, _NOT_HOME_WORDS)
    ]


def _find_sibling_column(
    column: ColumnValues, other_columns: Iterable[ColumnValues]
) -> ColumnValues | None:
    """Return the one of `other_columns` that belongs to the same address as `column`, if any.

    For example, `Billing State` belongs with `Billing ZIP`.
    """
    qualifier, candidates = _get_qualifier(column), list(other_columns)
    matches = [candidate for candidate in candidates if _get_qualifier(candidate) == qualifier]
    if not matches and len(candidates) == 1:
        matches = candidates
    return max(matches, key=lambda candidate: candidate.filled_count, default=None)


def _get_qualifier(column: ColumnValues) -> set[str]:
    """Return the header words that distinguish one address from another, such as `billing`."""
    ignored_words = _ZIP_WORDS | _STATE_WORDS | _COUNTRY_WORDS | _STOP_WORDS | {"post"}
    return set(split_header(column.name)) - ignored_words


def _find_country_column(
    column: ColumnValues, countries: list[ColumnValues]
) -> ColumnValues | None:
    """Return the country column of the same address as `column`, or else the most complete one."""
    most_complete_column = max(countries, key=lambda country: country.filled_count, default=None)
    return _find_sibling_column(column, countries) or most_complete_column


def _has_country_values(column: ColumnValues) -> bool:
    """Return whether `column` is empty, or most of its values look like countries.

    The header is not sufficient: `CC` may hold emails, and `Land` may hold acres.
    """
    return (
        not column.filled_count or column.compute_match_share(r"[^\d@]{2,}|840") > MIN_PARSED_SHARE
    )


def _get_min_state_share(column: ColumnValues) -> float:
    is_region = not names.contains_keyword(column.name, _STATE_WORDS - {"region"})
    return MIN_REGION_SHARE if is_region else MIN_STATE_SHARE


def _find_domestic_rows(country: ColumnValues | None, row_count: int) -> Mask:
    if country is None:
        return np.ones(row_count, bool)
    return np.not_equal(_parse_rows(country, parse_country), INVALID_CODE)


def _parse_states(column: ColumnValues) -> Index:
    return _parse_rows(column, lambda text: parse_state(text, get_state_codes()))


def _parse_rows(column: ColumnValues, parse: Callable[[str], int]) -> Index:
    return np.array(list(map(parse, column.variants.tolist()))).take(column.codes)
