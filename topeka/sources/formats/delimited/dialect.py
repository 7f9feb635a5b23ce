"""Detecting a delimited file's delimiter, its header and the offset of its first record."""

import re
from collections import Counter
from dataclasses import dataclass
from itertools import islice

from topeka.config.headers import normalize_header
from topeka.sources.columns.selection import (
    MAX_TITLE_ROWS,
    ReadOptions,
    find_header_row,
    locate_columns,
)
from topeka.sources.formats import encoding, text
from topeka.sources.formats.delimited.quoting import (
    QUOTED_VALUE,
    split_row,
    strip_spaces_before_quotes,
    unquote_values,
)
from topeka.sources.table_layout.repeated_header import validate_title_rows

DELIMITERS = ",;\t|"

_SAMPLE_ROWS = 20


@dataclass(frozen=True)
class Dialect:
    """The delimiter and column layout of one delimited file."""

    delimiter: str
    headers: tuple[str, ...]
    positions: dict[str, int]  # of the requested columns, by header key
    # Values in a well-formed row; a trailing delimiter can make it differ from the header's.
    width: int
    has_spaced_quotes: bool  # whether spaces stand between delimiters and opening quotes


def detect_dialect(data: bytes, options: ReadOptions) -> tuple[Dialect, int]:
    """Detect a delimited file's delimiter and header row from `data`, its first chunk.

    Returns the dialect, and the offset of the first byte after the header row. Raises SourceError
    if the file is empty or lacks a required column.
    """
    declaration = re.match(rb'"?sep=([\t -~])"?[,;\t]*\r*\n', data, re.IGNORECASE)  # Excel's hint
    default_candidates = declaration[1].decode() if declaration else DELIMITERS
    candidates = options.source.delimiter or default_candidates
    # Until the delimiter is known, any of the candidates may end a value.
    delimiter_class = re.escape(candidates)
    row_pattern = re.compile(
        rf'(?:[^"\n]++|(?<![^{delimiter_class}\n]){QUOTED_VALUE}(?![^{delimiter_class}\r\n])|")*+\n'.encode()
    )
    row_matches = list(
        islice(row_pattern.finditer(data, 0, text.find_last_line_end(data)), MAX_TITLE_ROWS + 1)
    )
    rows = [match[0].decode(errors="replace") for match in row_matches]
    if not "".join(rows).strip():
        options.input.wait_for_writer()
        raise options.build_error("is empty. It needs at least a header row.")
    value_pattern = re.compile(rf" *({QUOTED_VALUE})|([^{delimiter_class}]+)")
    header_index, _ = find_header_row(
        (unquote_values(value_pattern.findall(row)) for row in rows), options
    )
    if not encoding.is_utf8(row_matches[header_index][0]):
        raise encoding.build_encoding_error(options)
    sample = rows[header_index : header_index + _SAMPLE_ROWS]
    header_delimiters = [candidate for candidate in candidates if candidate in sample[0]]
    tables = {
        candidate: [split_row(row, candidate) for row in sample]
        for candidate in header_delimiters or candidates[0]
    }
    delimiter = max(tables, key=lambda candidate: _score_delimiter(tables[candidate], options))
    headers, *body = tables[delimiter]
    title_rows = [split_row(row, delimiter) for row in rows[:header_index]]
    header_line_number = data.count(b"\n", 0, row_matches[header_index].start()) + 1
    validate_title_rows(title_rows, headers, header_line_number, options)
    positions = locate_columns(headers, options)
    sample_bytes = "".join(sample).encode()
    has_spaced_quotes = (
        b' "' in sample_bytes
        and strip_spaces_before_quotes(sample_bytes, delimiter) != sample_bytes
    )
    dialect = Dialect(
        delimiter, tuple(headers), positions, _detect_row_width(headers, body), has_spaced_quotes
    )
    return dialect, row_matches[header_index].end()


def _score_delimiter(table: list[list[str]], options: ReadOptions) -> tuple[int, int, int]:
    """Return a sort key that is higher the more plausibly a delimiter split the rows of `table`.

    The key is a tuple: the number of requested headers in the first row, the number of rows with as
    many values as the first, and that number of values.
    """
    requested_count = sum(
        options.uses_header(normalize_header.__wrapped__(options.resolve_alias(header)))
        for header in table[0]
    )
    return requested_count, sum(len(row) == len(table[0]) for row in table), len(table[0])


def _detect_row_width(headers: list[str], body: list[list[str]]) -> int:
    """Return the number of values that a well-formed row has.

    It is that of most rows in `body`, if they differ from `headers` only by trailing empty values.
    Otherwise it is the number of `headers`.
    """
    named_width = 1 + max(position for position, header in enumerate(headers) if header.strip())
    # A row with a single value may be a footer.
    rows = [row for row in body if "".join(row).strip() and len(row) >= min(2, named_width)]
    width_counts = Counter(
        len(row)
        for row in rows
        if len(row) >= named_width and not "".join(row[len(headers) :]).strip()
    )
    return next(
        (width for width, row_count in width_counts.items() if 2 * row_count > len(rows)),
        len(headers),
    )
