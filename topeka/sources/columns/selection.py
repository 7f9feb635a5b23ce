"""Specifying the columns to read from an input, and locating them among its headers."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from datetime import date
from difflib import get_close_matches
from functools import cached_property
from typing import Literal

from topeka.config.conversion import Conversion
from topeka.config.headers import normalize_header
from topeka.config.source import Source
from topeka.errors import SourceError
from topeka.regression.model import Lookup
from topeka.sources.files.inputs import Input
from topeka.vendors.layouts import derive_status_column

MAX_COLUMNS = 10_000
MAX_TITLE_ROWS = 100
RAW = "raw"  # the kind of a column that only `reads_all_columns` selects

_MIN_HEADER_VALUES = 3  # a title may contain a column's name, but rarely this many values
_MAX_FULL_WIDTH_TITLE_ROWS = 3  # more such rows above the header are records
_MIN_HEADER_SIMILARITY = 0.8  # difflib's ratio: about one wrong letter in five
_DATA_VALUE = re.compile(r"@|^[\d\W]*\d\W*$")  # an email, a number, a phone or a date


@dataclass(frozen=True)
class LookupStep:
    """The lookup that converts a column's values to an income index."""

    lookup: Lookup
    parts: tuple[str, ...]  # the lookup's name for each of the column's headers
    returns_label: bool = False  # the name of the match, in place of its index


@dataclass(frozen=True)
class Column:
    """A column to read, and the type and conversion of its values.

    Stored digests hash this class's repr, so renaming it or a field in the repr makes every file be
    scored again.
    """

    name: str  # its label in the frame
    # Its headers in the source. A composite id has several, and a fixed value has none. A date's
    # header may be followed by that of its reference date.
    headers: tuple[str, ...]
    kind: Literal["id", "number", "category", "text"]
    remedy: str = field(default="", repr=False, compare=False)  # ends the missing-column error
    required: bool = True
    may_be_absent: bool = False  # whether a header that the input lacks is read as empty values
    conversion: Conversion | None = None  # with the entries of its map, and not a path
    as_of: date | None = None  # the reference date of a date conversion
    with_ends: bool = False  # whether to return a band's lower and upper bounds too
    is_free_text: bool = False  # if so, a value such as "-" or "n/a" is empty
    # A lookup changes only with the model, so it is no part of the columns' digest.
    lookup_step: LookupStep | None = field(default=None, repr=False)


@dataclass(frozen=True)
class ColumnMatcher:
    """Selects every column whose normalized header satisfies `predicate`, to be read as text.

    Each such column's name in the data frame is `prefix` followed by its header.
    """

    prefix: str
    predicate: Callable[[str], object]
    # If set, a matched column does not identify the header row, and its name may repeat.
    is_inspection_only: bool = False

    def matches_key(self, key: str) -> bool:
        """Return whether the header `key` satisfies the predicate and contains no `@`."""
        return "@" not in key and bool(self.predicate(key))


def split_words(name: str) -> list[str]:
    """Split `name` into lower-case words without accents. `YearBirth`, `year_birth` and `Year
    (birth)` give the same words.
    """
    spaced_name = re.sub(
        r"(?<=[a-z])(?=[A-Z])|(?<=\D)(?=\d)", " ", unicodedata.normalize("NFKD", name)
    )
    return re.findall(r"[^\W_]+", re.sub("[\u0300-\u036f]", "", spaced_name).casefold())


@dataclass(frozen=True)
class ReadOptions:
    """The input to read, its version, and the columns and settings to read it with."""

    input: Input
    version: str  # the input's fingerprint when reading began
    source: Source = field(hash=False)  # [training] holds dicts, which are unhashable
    format: str
    columns: tuple[Column, ...]
    missing: tuple[str, ...] = ()  # additional missing-value markers
    matchers: tuple[ColumnMatcher, ...] = ()
    reads_all_columns: bool = False  # so that a batch's `raw_columns` has the others too
    reads_file_status: bool = False  # as a column, where the file's name states one

    @cached_property
    def kinds_by_key(self) -> dict[str, set[str]]:
        """The types, such as "id" or "number", as which each column is read, by
        normalized header.
        """
        kinds: dict[str, set[str]] = {}
        for column in self.columns:
            conversion = column.conversion
            is_converted_as_text = conversion and (conversion.map or conversion.date)
            kind = "category" if is_converted_as_text else column.kind
            for header in column.headers:
                kinds.setdefault(normalize_header(header), set()).add(kind)
        return kinds

    @cached_property
    def aliases(self) -> dict[str, str]:
        """The header that each alias in the settings stands for, by normalized alias.

        An alias that is itself a requested column's header is omitted.
        """
        headers_by_alias = {
            normalize_header(alias): header for alias, header in self.source.aliases
        }
        return {
            key: header for key, header in headers_by_alias.items() if key not in self.kinds_by_key
        }

    def resolve_alias(self, header: str) -> str:
        """Return the canonical header if `header` is an alias, or else `header` itself."""
        if not self.aliases:
            return header
        # Bypass the cache, which personal data above the header row would fill.
        return self.aliases.get(normalize_header.__wrapped__(header), header)

    @cached_property
    def required_keys(self) -> set[str]:
        """The normalized headers of the required columns."""
        return {
            normalize_header(header)
            for column in self.columns
            if column.required
            for header in column.headers
        }

    def get_kinds(self, key: str) -> set[str]:
        """Return the types, such as "id" or "number", as which the normalized header `key` is read.

        The set is {RAW} if only `reads_all_columns` selects the column, and empty if it is not
        read.
        """
        is_matched = any(matcher.matches_key(key) for matcher in self.matchers)
        kinds = self.kinds_by_key.get(key, set()) | ({"text"} if is_matched else set())
        return kinds or ({RAW} if key and self.reads_all_columns else set())

    def derive_columns(self, headers: Sequence[str]) -> dict[str, str]:
        """Return the name and constant value of each column that is derived from the input's path.

        These are partition directories such as `state=KS` and, with `reads_file_status`, a status
        in the file's name such as `unsubscribed`. A name that is already in `headers` is omitted.
        """
        columns = self.input.partitions
        if self.reads_file_status and self.input.path:
            columns |= derive_status_column(self.input.name, headers)
        keys = set(map(normalize_header, headers)) if columns else ()
        return {
            name: value for name, value in columns.items() if normalize_header(name) not in keys
        }

    def uses_header(self, key: str) -> bool:
        """Return whether the normalized header `key` is requested by one of `columns` or
        `matchers`.

        Matchers with `is_inspection_only` are ignored.
        """
        return key in self.kinds_by_key or any(
            matcher.matches_key(key) for matcher in self.matchers if not matcher.is_inspection_only
        )

    def build_error(self, problem: str) -> SourceError:
        """Return a SourceError whose message is the input's name followed by `problem`."""
        return SourceError(f"{self.input.name} {problem}")


def find_header_row(
    rows: Iterable[Sequence[str]], options: ReadOptions
) -> tuple[int, Sequence[str]]:
    """Return the index and values of the header, which is the one of `rows` that names the most
    requested columns.

    Raises SourceError if the rows above it look like records.
    """
    scanned_rows, scores, widths = [], [], []
    for row in rows:
        # Bypass the cache, which personal data would fill.
        keys = [
            key for key in map(normalize_header.__wrapped__, map(options.resolve_alias, row)) if key
        ]
        requested_count = sum(map(options.uses_header, set(keys)))
        scanned_rows.append(row)
        widths.append(len(keys))
        scores.append((requested_count, min(len(keys), _MIN_HEADER_VALUES)))
        if requested_count > 1 and options.required_keys.issubset(keys):
            break
    index = scores.index(max(scores))
    # Sorting a sheet can move its header down. The records above it must not be skipped as a title.
    if scores[index][0] and widths[:index].count(widths[index]) > _MAX_FULL_WIDTH_TITLE_ROWS:
        raise options.build_error(
            f"has data above its header, which is in row {index + 1}. Move the header to row 1."
        )
    return index, scanned_rows[index]


def find_column_positions(headers: Sequence[str], options: ReadOptions) -> dict[str, int]:
    """Return the index in `headers` of each requested column that is present, by normalized header.

    Among columns with the same name, the `repeated_columns` setting chooses one, and the others get
    keys such as `name #2`. Raises SourceError if that setting is needed and missing.
    """
    repeat_policy = options.source.repeated_columns
    positions_by_key: dict[str, list[int]] = {}
    for position, header in enumerate(headers):
        key = normalize_header(options.resolve_alias(header))
        positions_by_key.setdefault(key, []).append(position)
    selected_positions: dict[str, int] = {}
    for key, positions in positions_by_key.items():
        if len(positions) > 1 and not repeat_policy and options.uses_header(key):
            name = options.resolve_alias(headers[positions[1]]).strip()
            raise options.build_error(
                f"has two columns named '{name}' (columns {positions[0] + 1} and "
                f"{positions[1] + 1}). Rename one, or set "
                'repeated_columns = "first" or "last".'
            )
        if repeat_policy == "last":
            positions.reverse()
        for index, position in enumerate(positions):
            if options.get_kinds(numbered_key := format_repeated_name(key, index)):
                selected_positions[numbered_key] = position
    return selected_positions


def format_repeated_name(name: str, index: int) -> str:
    """Return `name` for the first column of that name, `name #2` for the second, and so on."""
    return f"{name} #{index + 1}" if index else name


def locate_columns(headers: Sequence[str], options: ReadOptions) -> dict[str, int]:
    """Validate `headers`, and return the index of each requested column by normalized header.

    Raises SourceError if a required column is missing, or if there are more than MAX_COLUMNS
    headers.
    """
    if len(headers) > MAX_COLUMNS:
        raise options.build_error(f"has over {MAX_COLUMNS:,} columns. Export only those you need.")
    positions = find_column_positions(headers, options)
    # Require at least one requested column, or a suppression list without a header would read as
    # empty.
    has_no_requested_column = not any(map(options.uses_header, positions))
    if has_no_requested_column and options.reads_all_columns and not options.required_keys:
        # A column may still be detected by its values, unless the header row looks like a record.
        has_no_requested_column = any(map(_DATA_VALUE.search, positions))
    present_keys = set(positions)
    if has_no_requested_column:
        required_columns = list(options.columns)
    else:
        required_columns = [
            column for column in options.columns if column.required and not column.may_be_absent
        ]
        present_keys.update(map(normalize_header, options.derive_columns(headers)))
    for column in sorted(required_columns, key=lambda column: not column.required):
        for header in column.headers:
            if normalize_header(header) not in present_keys:
                advice = _suggest_remedy(header, headers, options)
                raise options.build_error(
                    f"has no column '{header}'. {advice} {column.remedy}".strip()
                )
    return positions


def _suggest_remedy(missing_header: str, headers: Sequence[str], options: ReadOptions) -> str:
    """Return advice for the error that reports that `headers` lacks `missing_header`.

    The advice names the most similar unused header, if there is one. It quotes nothing if `headers`
    might be a person's record and not a header row.
    """
    names = {normalize_header(name): name.strip() for name in headers}
    if not options.required_keys & names.keys() or any(map(_DATA_VALUE.search, names)):
        return "Check that it has a header row, and its delimiter, encoding or sheet setting."
    unused_keys = names.keys() - options.kinds_by_key.keys()
    if closest_keys := get_close_matches(
        normalize_header(missing_header), unused_keys, 1, _MIN_HEADER_SIMILARITY
    ):
        return f"The nearest is '{names[closest_keys[0]]}'."
    return "Add it, or correct its name in the settings."
