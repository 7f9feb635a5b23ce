"""Recognising a second header row inside a table, which results from concatenating two exports."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from topeka.config.headers import normalize_header
from topeka.errors import SourceError
from topeka.sources.columns.selection import ReadOptions
from topeka.sources.parsing.dates import find_dates
from topeka.sources.raw_rows import Array, IntegerArray, Mask, match_pattern, to_mask

_PROBE_COUNT = 2  # with two, one of them may hold the name of a column that is new
_DATA_PATTERN = r"[\d@]"


@dataclass(frozen=True)
class HeaderMatcher:
    """Tests whether a row in a table's body is a header row, by comparing it with the first one."""

    options: ReadOptions
    header_keys: tuple[str, ...]
    names: frozenset[str]  # each header and alias, as a key and as written
    id_indexes: tuple[int, ...]
    probe_indexes: Mapping[str, int]  # the columns that are searched for a name, by header key

    def is_identical_header(self, row: Sequence[str], row_number: int) -> bool:
        """Return whether `row` repeats the table's header row.

        Raises SourceError, which names `row_number`, if `row` is a header row with different
        columns.
        """
        keys = _normalize_row(row, self.options)
        if keys == self.header_keys:
            return True
        if len(keys) == 1:  # as a header with another delimiter is parsed
            keys = _normalize_row(re.split(r"[,;|\t]", row[0]), self.options)
        known_keys, row_keys = set(self.header_keys) - {""}, set(keys) - {""}
        # A record can hold column names, as in a survey's multiple choice, but also has an id.
        tested_keys = [keys[index] for index in self.id_indexes if index < len(keys)] or keys
        has_data = any(
            key not in known_keys and re.search(_DATA_PATTERN, key) for key in tested_keys
        )
        min_known_count = max(min(2, len(known_keys)), len(row_keys) / 2)
        if not has_data and len(row_keys & known_keys) >= min_known_count:
            raise _build_error(row_number, self.options)
        return False

    def find_candidate_rows(self, arrays: Mapping[str, Array]) -> IntegerArray:
        """Return the indexes of the rows in `arrays` that may be header rows.

        This is a fast prefilter for `is_identical_header`, which tests only the columns in
        `probe_indexes`. One of them must hold a header's name, and no other value in them may
        contain a digit or `@`.
        """
        # A concatenated file keeps its byte-order mark, which hides the quotes from the parser.
        forms = ("{}", " {}", "{} ", "\ufeff{}", '\ufeff"{}"')
        names = pc.ascii_lower([form.format(name) for name in self.names for form in forms])
        probes = [arrays[key] for key in self.probe_indexes]
        name_masks = [_find_header_names(array, names) for array in probes]
        indexes = np.flatnonzero(np.logical_or.reduce(name_masks))
        for array, is_name in zip(probes, name_masks, strict=True):
            has_data = match_pattern(array.take(indexes).cast(pa.string()), _DATA_PATTERN)
            indexes = indexes[is_name[indexes] | ~has_data]
        return indexes

    def is_candidate_row(self, row: Sequence[object]) -> bool:
        """Return whether `row` has a header's name in one of the columns in `probe_indexes`.

        This is a fast prefilter for `is_identical_header`.
        """
        values = (row[index] for index in self.probe_indexes.values())
        return any(type(value) is str and value.strip().lower() in self.names for value in values)


def build_header_matcher(
    headers: Sequence[str], positions: Mapping[str, int], options: ReadOptions
) -> HeaderMatcher:
    """Return a HeaderMatcher that detects repetitions of the header row `headers`.

    `positions` has the index of each requested column, by normalized header. The matcher's
    prefilter tests two of those columns, preferably ids or numbers.
    """
    keys = _normalize_row(headers, options)
    stripped_headers = [header.strip() for header in headers]
    names = {
        *keys,
        *options.aliases,
        *stripped_headers,
        *map(str.lower, stripped_headers),
        *map(str.upper, stripped_headers),
    }
    id_column_keys = [key for key in positions if "id" in options.kinds_by_key.get(key, ())]
    number_column_keys = [key for key in positions if "number" in options.kinds_by_key.get(key, ())]
    ranked_keys = list(dict.fromkeys([*id_column_keys, *number_column_keys, *positions]))
    probe_keys = ranked_keys[:_PROBE_COUNT]
    return HeaderMatcher(
        options,
        keys,
        frozenset(names - {""}),
        tuple(positions[key] for key in id_column_keys),
        {key: positions[key] for key in probe_keys},
    )


def validate_title_rows(
    title_rows: Sequence[Sequence[str]],
    headers: Sequence[str],
    line_number: int,
    options: ReadOptions,
) -> None:
    """Raise SourceError if `title_rows`, the rows above `headers`, contain the start of another
    table.

    They do if a row of mostly known headers is followed by a row with an email, a number or an id.
    The error names `line_number`, which is the line of `headers`.
    """
    header_keys = set(_normalize_row(headers, options))
    for row, next_row in pairwise(title_rows):
        keys = _normalize_row(row, options)
        known_count = sum(
            bool(key) and (key in header_keys or options.uses_header(key)) for key in keys
        )
        if 2 * known_count > len(keys) and any(map(_is_record_value, next_row)):
            raise _build_error(line_number, options)


def _is_record_value(value: str) -> bool:
    """Return whether `value` is an email, a number or an id, but not a date as in a title."""
    if not re.fullmatch(rf"\S*{_DATA_PATTERN}\S*", value.strip()):
        return False
    return "@" in value or not find_dates.__wrapped__(value)


def _build_error(line_number: int, options: ReadOptions) -> SourceError:
    return options.build_error(
        f"has a second header in line {line_number:,}, whose columns differ from the first "
        "header's. Save the rows from that line on as a separate file."
    )


def _normalize_row(row: Sequence[str], options: ReadOptions) -> tuple[str, ...]:
    """Return the values of `row` as normalized headers, with aliases resolved.

    Trailing empty values are omitted.
    """
    # Bypass the cache, so that it stores no personal data.
    normalize = normalize_header.__wrapped__
    keys = [normalize(options.resolve_alias(normalize(value).strip('"'))) for value in row]
    while keys and not keys[-1]:
        keys.pop()
    return tuple(keys)


def _find_header_names(array: Array, names: Array) -> Mask:
    """Return a mask of the values in `array` that, in ASCII lower case, are in `names`."""
    if pa.types.is_dictionary(array.type):
        return to_mask(pa.array(_find_header_names(array.dictionary, names)).take(array.indices))
    # Testing each value's last byte first is several times as fast as hashing every value.
    is_last_byte = np.zeros(256, bool)
    is_last_byte[_get_last_bytes(names)] = True
    is_last_byte[_get_last_bytes(pc.ascii_upper(names))] = True
    is_name: Mask = is_last_byte.take(_get_last_bytes(array))
    is_name[is_name] = to_mask(pc.is_in(pc.ascii_lower(array.filter(is_name)), names))
    return is_name


def _get_last_bytes(array: Array) -> NDArray[np.uint8]:
    """Return the last byte of each string in `array`. That of an empty or null one is arbitrary."""
    _, offsets, data = array.buffers()
    if not data:
        return np.zeros(len(array), np.uint8)
    ends = np.frombuffer(offsets, np.int32)[array.offset + 1 :][: len(array)]
    return np.asarray(np.frombuffer(data, np.uint8).take(ends - 1))
