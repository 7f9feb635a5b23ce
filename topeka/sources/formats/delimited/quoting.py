"""Finding the row boundaries of delimited text, in which a quoted value may contain line breaks.

CSV libraries do not report the line on which a row starts, and lose the rows after an unmatched
quote. So the rows are found here, and PyArrow splits them into values.
"""

import re

import numpy as np

from topeka.sources.formats import encoding, text
from topeka.sources.raw_rows import IntegerArray, Mask, match_pattern

QUOTED_VALUE = r'"(?:[^"]++|"")*+"'


def split_row(row: str, delimiter: str) -> list[str]:
    """Split `row` into its unquoted values. This is for rows that PyArrow does not parse, such as a
    header or a malformed row.
    """
    escaped_delimiter = re.escape(delimiter)
    values = re.findall(
        rf"(?: *({QUOTED_VALUE}) *|([^{escaped_delimiter}]*)){escaped_delimiter}",
        row.rstrip("\r\n") + delimiter,
    )
    return unquote_values(values)


def unquote_values(matches: list[tuple[str, str]]) -> list[str]:
    """Return the text of each CSV value in `matches`, without its enclosing and doubled quotes.

    Each match is a pair of regular expression groups, (quoted value, unquoted value), of which at
    most one is non-empty.
    """
    return [quoted[1:-1].replace('""', '"') or unquoted for quoted, unquoted in matches]


def strip_spaces_before_quotes(data: bytes, delimiter: str) -> bytes:
    """Remove the spaces before each opening quote in `data`, which hide it from PyArrow."""
    return re.sub(rf"(?m)(^|{re.escape(delimiter)}) *({QUOTED_VALUE})".encode(), rb"\1\2", data)


def find_rows(data: bytes, delimiter: str, width: int) -> tuple[IntegerArray, IntegerArray, Mask]:
    """Find the rows of the delimited text `data`, in which a quoted value may span lines.

    `width` is the number of values in a well-formed row. Returns three arrays: each row's start
    offset, followed by the end of the last row; the index of each row's first line; and a mask of
    the rows that are a single line with an unclosed quote or a stray carriage return.
    """
    bounds = text.find_line_bounds(data)
    escaped_delimiter = rf"\x{ord(delimiter):02x}"
    is_row_start = np.ones(len(bounds), bool)
    is_broken = np.zeros(len(bounds) - 1, bool)
    if b'"' in data or b"\r" in data:
        # A value, as PyArrow parses it.
        value_pattern = (
            rf'(?:"(?:[^"]|"")*")?(?:[^"{escaped_delimiter}\r\n][^{escaped_delimiter}\r\n]*)?'
        )
        is_broken = ~match_pattern(
            text.slice_bytes(data, bounds),
            rf"^{value_pattern}(?:{escaped_delimiter}{value_pattern})*\r*\n$",
        )
    value_pattern = rf'(?:{QUOTED_VALUE} *+|(?!")[^{escaped_delimiter}\r\n]*+)'
    row_pattern = re.compile(
        rf"{value_pattern}(?:{escaped_delimiter}{value_pattern}){{{width - 1}}}\r*\n".encode()
    )
    broken_lines = np.flatnonzero(is_broken)
    last_line = -1
    for first_line, start in zip(broken_lines.tolist(), bounds[broken_lines].tolist(), strict=True):
        if first_line > last_line and (
            match := row_pattern.match(data, start, start + encoding.MAX_LINE_BYTES)
        ):
            opening_line, *inner_lines, _, _ = match[0].split(b"\n")
            # Two stray quotes can pair up around lines that are whole rows on their own.
            is_full_width = inner_lines and opening_line.count(delimiter.encode()) >= width - 1
            if not (is_full_width and all(row_pattern.match(line + b"\n") for line in inner_lines)):
                last_line = first_line + len(inner_lines) + 1
                is_broken[first_line] = is_row_start[first_line + 1 : last_line + 1] = False
    lines = np.flatnonzero(is_row_start[:-1])
    return bounds[is_row_start], lines, is_broken[lines]


def find_last_row_end(data: bytes, delimiter: str, width: int) -> int:
    """Return the offset in `data` just after the last row that is certainly complete."""
    end = text.find_last_line_end(data)
    search_start = data.rfind(b"\n", 0, max(0, end - encoding.MAX_LINE_BYTES)) + 1
    # Inside a quoted value, the last unpaired quote is the opening one, which starts the value. So
    # the tail usually shows that no value is open, or none before that quote's line.
    tail = data[search_start:end].replace(b'""', b"__")
    for _ in range(2):
        quote_offset = tail.rfind(b'"')
        if (
            quote_offset < 0
            or tail[quote_offset - 1 : quote_offset] not in f"{delimiter} \n".encode()
        ):
            return search_start + len(tail)
        tail = tail[: tail.rfind(b"\n", 0, quote_offset) + 1]
    _, lines, is_broken = find_rows(
        strip_spaces_before_quotes(data[:end], delimiter), delimiter, width
    )
    broken_offsets = text.find_line_bounds(data)[lines[is_broken]]
    return int(min(broken_offsets[broken_offsets >= search_start], default=end))
