"""Reading CSV and other delimited text, which PyArrow parses one block at a time."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from topeka.sources.columns.selection import ReadOptions
from topeka.sources.formats import encoding, text
from topeka.sources.formats.delimited import quoting
from topeka.sources.formats.delimited.dialect import Dialect, detect_dialect
from topeka.sources.raw_rows import (
    CATEGORY,
    Array,
    Mask,
    RawRows,
    UnparsedRows,
    get_text_bytes,
    match_pattern,
    to_mask,
)
from topeka.sources.table_layout.footer import TAIL_ROWS, find_footer_start, log_footer
from topeka.sources.table_layout.repeated_header import build_header_matcher

_MALFORMED_REASONS = _UNCLOSED_QUOTE, _TOO_MANY_VALUES, _TOO_FEW_VALUES = (
    "an unclosed quote",
    "too many cells",
    "too few cells",
)
_TAIL_BYTES = 1 << 16


def read_rows(options: ReadOptions) -> Iterator[UnparsedRows]:
    """Detect the file's dialect, and yield the rows below its header in unparsed blocks."""
    chunks = text.read_text(options)
    first_chunk = next(chunks, b"")
    if not first_chunk and re.search(r"/part-\d{5}[^/]*$", options.input.path):
        return  # Spark writes no header for an empty partition
    text.validate_line_lengths(first_chunk, 1, options)
    dialect, body_offset = detect_dialect(first_chunk, options)
    find_row_end = partial(
        quoting.find_last_row_end, delimiter=dialect.delimiter, width=dialect.width
    )
    first_line = first_chunk.count(b"\n", 0, body_offset) + 1
    for block in text.iterate_blocks(
        chain([first_chunk[body_offset:]], chunks), options, find_row_end, first_line
    ):
        if block.is_last:
            block = _remove_footer(block, dialect, options)
        if re.search(rb"[^\s,;|]", block.data):
            byte_count = len(block.data)
            yield UnparsedRows(
                dialect.headers, byte_count, partial(_parse_block, block, dialect, options)
            )


def _remove_footer(block: text.Block, dialect: Dialect, options: ReadOptions) -> text.Block:
    """Return the file's last block without the footer, if it has one."""
    delimiter = dialect.delimiter
    tail_start = block.data.rfind(b"\n", 0, -_TAIL_BYTES) + 1
    tail = block.data[tail_start:].rstrip(f"{delimiter} \r\n\x1a".encode())
    lines = tail.split(b"\n")[-TAIL_ROWS:]
    rows = [quoting.split_row(line.decode(errors="replace"), delimiter) for line in lines]
    if (footer_start := find_footer_start(rows, dialect.headers, options)) is None:
        return block
    data = block.data[: tail_start + len(tail) - len(b"\n".join(lines[footer_start:]))]
    line_count = data.count(b"\n")
    normalized_data = (
        quoting.strip_spaces_before_quotes(block.data, delimiter)
        if dialect.has_spaced_quotes
        else block.data
    )
    if line_count not in quoting.find_rows(normalized_data, delimiter, dialect.width)[1]:
        return block  # the lines are inside a quoted value of the last record
    log_footer(options.input.name, options.version, block.first_line + line_count)
    return replace(block, data=data, line_count=line_count)


def _parse_block(block: text.Block, dialect: Dialect, options: ReadOptions) -> RawRows:
    """Parse the lines of `block` into raw rows, omitting any that repeat the header.

    Each row's number is its line number in the file.
    """
    data, delimiter = block.data, dialect.delimiter
    if dialect.has_spaced_quotes:
        data = quoting.strip_spaces_before_quotes(data, delimiter)
    parsed_rows = _try_parse_clean_block(data, block.line_count, dialect, options)
    parsed_rows = parsed_rows or _parse_irregular_block(data, dialect, options)
    if repeated_header_lines := _find_repeated_headers(
        data, parsed_rows, block.first_line, dialect, options
    ):
        parsed_rows = _parse_irregular_block(data, dialect, options, repeated_header_lines)
    last_line = data[-_TAIL_BYTES:].rstrip(f"{delimiter} \r\n".encode()).rpartition(b"\n")[2]
    label = quoting.split_row(last_line.decode(errors="replace"), delimiter)[0]
    return replace(
        parsed_rows,
        row_numbers=parsed_rows.row_numbers + block.first_line,
        defaults_to_decimal_point=delimiter == ",",
        last_label=label if block.is_last else "",
    )


def _find_repeated_headers(
    data: bytes, parsed_rows: RawRows, first_line: int, dialect: Dialect, options: ReadOptions
) -> list[int]:
    """Return the indexes of the lines in `data` that repeat the header. Raises SourceError at a
    different header.
    """
    matcher = build_header_matcher(dialect.headers, dialect.positions, options)
    candidates = matcher.find_candidate_rows(parsed_rows.arrays).tolist()
    rows = {
        int(parsed_rows.row_numbers[index]): row
        for index, row in parsed_rows.malformed_values.items()
    }
    if candidates:
        bounds, lines, _ = quoting.find_rows(data, dialect.delimiter, dialect.width)
        for index in np.searchsorted(lines, parsed_rows.row_numbers[candidates]):
            row = data[bounds[index] : bounds[index + 1]].decode(errors="replace")
            rows[int(lines[index])] = quoting.split_row(row, dialect.delimiter)
    return [
        line_index
        for line_index in sorted(rows)
        if matcher.is_identical_header(rows[line_index], first_line + line_index)
    ]


def _try_parse_clean_block(
    data: bytes, line_count: int, dialect: Dialect, options: ReadOptions
) -> RawRows | None:
    """Parse `data` in one pass, or return None unless each line is a well-formed, non-blank row."""
    try:
        arrays, is_shifted = _parse_columns(data, dialect, options)
    except pa.ArrowInvalid:
        return None
    last_line = data[data.rfind(b"\n", 0, -1) + 1 :]  # PyArrow accepts an unclosed final quote
    has_unclosed_quote = (
        b'"' in last_line and quoting.find_rows(last_line, dialect.delimiter, 1)[2].any()
    )
    if len(is_shifted) != line_count or is_shifted.any() or has_unclosed_quote:
        return None
    maybe_empty = np.ones(line_count, bool)
    for array in arrays.values():
        maybe_empty &= _find_blank_values(array)
        if not maybe_empty.any():
            return RawRows(dialect.headers, arrays, np.arange(line_count))
    return None


def _parse_irregular_block(
    data: bytes, dialect: Dialect, options: ReadOptions, skipped_lines: Sequence[int] = ()
) -> RawRows:
    """Parse `data`, which may have multi-line, blank or malformed rows.

    Blank rows and those at `skipped_lines` are omitted. A malformed row gets a reason and null
    values.
    """
    if not encoding.is_utf8(data):
        raise encoding.build_encoding_error(options)
    bounds, lines, is_broken = quoting.find_rows(data, dialect.delimiter, dialect.width)
    rows = text.slice_bytes(data, bounds)
    is_non_blank = ~match_pattern(rows, rf'^(?:[\s\x1a\x{ord(dialect.delimiter):02x}]|"")*$')
    is_non_blank &= ~np.isin(lines, skipped_lines)
    rows, lines, is_broken = rows.filter(is_non_blank), lines[is_non_blank], is_broken[is_non_blank]
    malformed_masks = {reason: np.zeros(len(rows), bool) for reason in _MALFORMED_REASONS}
    malformed_masks[_UNCLOSED_QUOTE][is_broken] = match_pattern(rows.filter(is_broken), '"')
    malformed_masks[_TOO_FEW_VALUES] = is_broken & ~malformed_masks[_UNCLOSED_QUOTE]
    submitted_indexes, is_parsed = np.flatnonzero(~is_broken), ~is_broken

    def skip_invalid_row(row: Any) -> str:
        """Record the row that PyArrow could not parse as malformed, and tell PyArrow to skip it."""
        position = submitted_indexes[row.number - 1]
        reason = _TOO_MANY_VALUES if row.actual_columns > dialect.width else _TOO_FEW_VALUES
        malformed_masks[reason][position] = True
        is_parsed[position] = False
        return "skip"

    arrays, is_shifted = _parse_columns(
        get_text_bytes(rows.filter(~is_broken)) + b"\n", dialect, options, skip_invalid_row
    )
    malformed_masks[_TOO_MANY_VALUES][is_parsed] = is_shifted
    is_malformed = ~is_parsed | malformed_masks[_TOO_MANY_VALUES]
    parsed_indexes = pa.array(np.cumsum(is_parsed) - 1, mask=is_malformed)
    arrays = {key: array.take(parsed_indexes) for key, array in arrays.items()}
    parsed_rows = RawRows(dialect.headers, arrays, lines, malformed_masks)
    return _recover_malformed_ids(parsed_rows, rows, is_malformed, dialect, options)


def _recover_malformed_ids(
    parsed_rows: RawRows, rows: Array, is_malformed: Mask, dialect: Dialect, options: ReadOptions
) -> RawRows:
    """Return `parsed_rows` with the values and the possible ids of its malformed rows added.

    `rows` has each row's text, and `is_malformed` marks the malformed ones. An id in the first
    column is reliable whatever follows it. An id in another column has two possible values: one at
    its position from the row's start, and one at its position from the end.
    """
    malformed_texts = rows.filter(is_malformed).cast(pa.string()).to_pylist()
    split_rows = [quoting.split_row(row, dialect.delimiter) for row in malformed_texts]
    values = dict(zip(np.flatnonzero(is_malformed).tolist(), split_rows, strict=True))
    parsed_rows = replace(parsed_rows, malformed_values=values)
    id_positions = {
        key: position
        for key, position in dialect.positions.items()
        if "id" in options.get_kinds(key)
    }
    if not id_positions or not is_malformed.any() or dialect.width == 1:
        return parsed_rows

    def extract_column(position: int) -> Array:
        column_values = [
            row[position].strip('"') if -len(row) <= position < len(row) else None
            for row in split_rows
        ]
        return pa.array(column_values, pa.string())

    first_values = pa.array(
        [None if row[0][:1] == '"' else row[0] for row in split_rows], pa.string()
    )
    arrays = {
        key: pc.replace_with_mask(array, is_malformed, first_values)
        if id_positions.get(key) == 0
        else array
        for key, array in parsed_rows.arrays.items()
    }
    shifts = (0, dialect.width) if any(id_positions.values()) else ()
    candidate_ids = [
        {key: extract_column(position - shift) for key, position in id_positions.items()}
        for shift in shifts
    ]
    return replace(parsed_rows, arrays=arrays, candidate_ids=candidate_ids)


def _parse_columns(
    data: bytes,
    dialect: Dialect,
    options: ReadOptions,
    invalid_row_handler: Callable[[Any], str] | None = None,
) -> tuple[dict[str, Array], Mask]:
    """Parse `data` with PyArrow, which calls `invalid_row_handler` for a row of the wrong length.

    Returns the requested columns by normalized header, and a mask of the rows that have a value
    beyond the last header.
    """
    surplus_names = [str(position) for position in range(len(dialect.headers), dialect.width)]
    types = dict.fromkeys(surplus_names, pa.string())
    for key, position in dialect.positions.items():
        is_category = options.get_kinds(key) == {"category"}
        types[str(position)] = CATEGORY if is_category else pa.string()
    names = [str(position) for position in range(dialect.width)]
    table = csv.read_csv(
        pa.BufferReader(data),
        csv.ReadOptions(use_threads=False, block_size=len(data) + 1, column_names=names),
        csv.ParseOptions(
            delimiter=dialect.delimiter,
            newlines_in_values=True,
            invalid_row_handler=invalid_row_handler,
        ),
        csv.ConvertOptions(
            column_types=types,
            include_columns=list(types),
            null_values=[""],
            strings_can_be_null=True,
        ),
    )
    is_shifted = np.zeros(len(table), bool)
    for name in surplus_names:
        is_shifted |= ~_find_blank_values(table[name])
    arrays = {
        key: _combine_chunks(table[str(position)]) for key, position in dialect.positions.items()
    }
    return arrays, is_shifted


def _combine_chunks(column: Any) -> Array:
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()  # which copies


def _find_blank_values(array: Array) -> Mask:
    """Return a mask of the values in `array` that are null or only whitespace."""
    if pa.types.is_dictionary(array.type):
        return ~to_mask(pa.array(~_find_blank_values(array.dictionary)).take(array.indices))
    return ~to_mask(pc.invert(pc.ascii_is_space(array)))
