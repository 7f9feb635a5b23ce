"""Normalization of phone numbers to E.164, the format with a plus sign and a country code.

The phonenumbers library takes minutes for millions of values. The common formats are therefore
matched in bulk against its patterns, and it parses only the remaining values.
"""

import re
from collections.abc import Callable
from contextlib import suppress
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from topeka.identity.keys import Indices, to_string_array
from topeka.sources.raw_rows import match_pattern, strip_zero_fraction

SHA256_PATTERN = "^[0-9a-f]{64}$"

_SEPARATOR = r"[,;|\n]"
_PUNCTUATION = " -().'"


def split_contact_values(raw_values: pa.Array) -> tuple[Indices, pa.Array]:
    """Split values that hold several contacts, and return each part's row index and text."""
    if not match_pattern(raw_values, _SEPARATOR).any():
        return np.arange(len(raw_values)), raw_values
    parts = pc.split_pattern_regex(raw_values, _SEPARATOR)
    return pc.list_parent_indices(parts).to_numpy(), to_string_array(pc.list_flatten(parts))


def extract_phone_numbers(raw_values: pa.Array, region: str) -> tuple[Indices, pa.Array]:
    """Return the row index and the E.164 form of every possible phone number in `raw_values`.

    SHA-256 hashes are returned unchanged. `region` applies to numbers without a country code.
    """
    rows, parts = split_contact_values(raw_values)
    text = strip_zero_fraction(pc.utf8_lower(parts.fill_null("")))
    stripped_values = _strip_punctuation(text)
    common_rows, numbers = _match_common_formats(stripped_values, region)
    needs_parsing = pc.binary_length(stripped_values).to_numpy() >= 4
    needs_parsing[common_rows] = False
    uncommon_rows = np.flatnonzero(needs_parsing)
    parsed_rows, parsed_numbers = _parse_rows(
        text, uncommon_rows, partial(_parse_numbers, region=region)
    )
    return rows[np.append(common_rows, parsed_rows)], pa.concat_arrays([numbers, parsed_numbers])


def extract_valid_phone_numbers(raw_values: pa.Array, region: str) -> tuple[Indices, pa.Array]:
    """Return the row index and the E.164 form of every valid phone number, in input order.

    A number is valid if it fits its country's numbering plan. SHA-256 hashes are returned
    unchanged.
    """
    import phonenumbers as library

    def parse_valid_numbers(raw_value: str) -> list[str]:
        """Return the valid numbers in one value, split at "/", "or" and "and" if necessary."""
        with suppress(library.NumberParseException):
            if library.is_valid_number(number := library.parse(raw_value, region)):
                return [library.format_number(number, library.PhoneNumberFormat.E164)]
        alternatives = re.split(r"/|\b(?:or|and)\b", raw_value[:250])
        if len(alternatives) == 1:
            return []
        return [number for part in alternatives for number in parse_valid_numbers(part)]

    rows, parts = split_contact_values(raw_values)
    text = strip_zero_fraction(pc.utf8_lower(pc.utf8_trim_whitespace(parts.fill_null(""))))
    common_rows, numbers = _match_common_formats(_strip_punctuation(text), region)
    country = library.PhoneMetadata.metadata_for_region(region)
    assert country
    patterns = (
        number_type.national_number_pattern
        for number_type in (country.fixed_line, country.mobile)
        if number_type
    )
    is_known_valid = match_pattern(
        numbers,
        rf"^\+{country.country_code}(?:{'|'.join(filter(None, patterns))})$|{SHA256_PATTERN}",
    )
    unchecked_rows = np.delete(np.arange(len(text)), common_rows[is_known_valid])
    parsed_rows, parsed_numbers = _parse_rows(text, unchecked_rows, parse_valid_numbers)
    indices = np.append(common_rows[is_known_valid], parsed_rows)
    order = np.argsort(indices, kind="stable")
    valid_numbers = pa.concat_arrays([numbers.filter(is_known_valid), parsed_numbers])
    return rows[indices[order]], valid_numbers.take(order)


def _parse_rows(
    text: pa.Array, rows: Indices, parse: Callable[[str], list[str]]
) -> tuple[Indices, pa.Array]:
    """Parse the phone numbers in `text` at the indices `rows`.

    `parse` is called once per distinct value. Returns two parallel arrays: the row index of each
    number, and the number.
    """
    encoded_values = text.take(rows).dictionary_encode()
    distinct_lists = list(map(parse, encoded_values.dictionary.to_pylist()))
    number_lists = pa.array(distinct_lists, pa.list_(pa.large_string())).take(
        encoded_values.indices
    )
    parent_indices = pc.list_parent_indices(number_lists).to_numpy()
    return rows[parent_indices], to_string_array(number_lists.flatten())


def _strip_punctuation(text: pa.Array) -> pa.Array:
    for character in _PUNCTUATION:
        text = pc.replace_substring(text, character, "")
    return text


def _match_common_formats(stripped_values: pa.Array, region: str) -> tuple[Indices, pa.Array]:
    """Return the index and E.164 form of each value that regular expressions alone can convert."""
    from phonenumbers import COUNTRY_CODE_TO_REGION_CODE, PhoneMetadata

    country = PhoneMetadata.metadata_for_region(region)
    assert country and country.general_desc
    country_code = str(country.country_code)
    trunk_prefix = country.national_prefix or ""
    number_pattern = f"(?:{country.general_desc.national_number_pattern})$"
    has_prefix = match_pattern(
        stripped_values,
        f"^(?:{country_code}|{country.national_prefix_for_parsing or country_code})",
    )
    country_codes = "|".join(map(str, COUNTRY_CODE_TO_REGION_CODE))
    is_international = match_pattern(stripped_values, rf"^\+\d{{8,15}}$|{SHA256_PATTERN}")
    has_leading_zero = match_pattern(stripped_values, rf"^\+(?:{country_codes})0")
    is_national = match_pattern(stripped_values, f"^{number_pattern}")
    # For each format: a mask of the values, the new prefix, and how many characters it replaces.
    formats = [
        (is_international & ~has_leading_zero, "", 0),
        (is_national & ~has_prefix, f"+{country_code}", 0),
    ]
    if trunk_prefix and country.national_prefix_for_parsing == trunk_prefix:
        has_trunk_prefix = match_pattern(stripped_values, f"^{trunk_prefix}{number_pattern}")
        formats.append((has_trunk_prefix & ~is_national, f"+{country_code}", len(trunk_prefix)))
    indices = [np.flatnonzero(row_mask) for row_mask, _, _ in formats]
    numbers = [
        pc.binary_replace_slice(stripped_values.filter(row_mask), 0, removed_length, prefix)
        for row_mask, prefix, removed_length in formats
    ]
    return np.concatenate(indices), pa.concat_arrays(numbers)


def _parse_numbers(raw_value: str, region: str) -> list[str]:
    """Parse one value with phonenumbers, and return every possible number in it in E.164."""
    import phonenumbers as library

    numbers = []
    with suppress(library.NumberParseException):
        numbers = list(filter(library.is_possible_number, [library.parse(raw_value, region)]))
    if raw_value.isdigit() and not any(map(library.is_valid_number, numbers)):
        with suppress(library.NumberParseException):  # a spreadsheet drops the plus sign
            numbers += filter(library.is_valid_number, [library.parse(f"+{raw_value}")])
    if not numbers:
        for part in raw_value[:250].split("/"):
            matcher = library.PhoneNumberMatcher(part, region, library.Leniency.POSSIBLE)
            numbers += [match.number for match in matcher]
    e164 = library.PhoneNumberFormat.E164
    return [library.format_number(number, e164) for number in numbers if number.national_number]
