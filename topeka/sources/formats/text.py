"""Splitting a text file into blocks of complete lines, which can be parsed independently."""

import codecs
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import chain, pairwise

import numpy as np
import pyarrow as pa

from topeka.sources.columns.selection import ReadOptions
from topeka.sources.formats import encoding
from topeka.sources.raw_rows import Array, IntegerArray

_CACHE_BYTES = 1 << 18  # counting is quicker in steps that fit the processor's cache
_SHORT_CHUNK_RATIO = 8  # UTF-32 shrinks only to a quarter in UTF-8


@dataclass(frozen=True)
class Block:
    """Consecutive complete lines of a text file."""

    data: bytes = field(repr=False)  # UTF-8, ending with a line feed
    first_line: int  # counted from 1
    line_count: int
    is_last: bool


def read_text(options: ReadOptions) -> Iterator[bytes]:
    """Yield the file as UTF-8 chunks, without a byte-order mark or NULs. Lines end with a line
    feed, including the last one.
    """
    line_end = b""
    chunks = chain(filter(None, encoding.read_utf8_chunks(options)), [b""])
    for index, (chunk, next_chunk) in enumerate(pairwise(chunks)):
        if not index:
            chunk = chunk.removeprefix(codecs.BOM_UTF8)
            if re.match(rb"[^\n\0]*\0", chunk):  # binary data, since no header holds a NUL
                raise encoding.build_encoding_error(options)
        chunk = chunk.replace(b"\0", b"")  # padding, after which PyArrow can miss a delimiter
        if not line_end and (match := re.search(rb"\r*\n|\r(?=[^\r])", chunk)):
            line_end = match[0]
        if line_end == b"\r":  # Excel for Mac
            chunk = chunk.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        if not next_chunk and not chunk.endswith(b"\n"):
            options.input.wait_for_writer()
            chunk += b"\n"
        yield chunk


def find_last_line_end(data: bytes) -> int:
    """Return the offset just after the last line feed in `data`, or 0 if there is none."""
    return data.rfind(b"\n") + 1


def iterate_blocks(
    chunks: Iterator[bytes],
    options: ReadOptions,
    find_row_end: Callable[[bytes], int] = find_last_line_end,
    first_line: int = 1,
) -> Iterator[Block]:
    """Regroup `chunks` into blocks, so that no row is split between two blocks.

    `find_row_end` returns the offset just after the last complete row in its argument. `first_line`
    is the line number at which `chunks` starts. Raises SourceError if a line is too long.
    """
    remainder = b""
    for chunk, next_chunk in pairwise(chain(filter(None, chunks), [b""])):
        data = remainder + chunk
        validate_line_lengths(data, first_line, options)
        if 0 < len(next_chunk) < len(chunk) // _SHORT_CHUNK_RATIO:
            # A short last chunk joins this one, so that one block holds a whole footer.
            remainder = data
            continue
        end = find_row_end(data) if next_chunk else len(data)
        data, remainder = data[:end], data[end:]
        byte_values = np.frombuffer(data, np.uint8)
        segments = (
            byte_values[offset : offset + _CACHE_BYTES] for offset in range(0, end, _CACHE_BYTES)
        )
        if line_count := sum(int(np.count_nonzero(segment == ord("\n"))) for segment in segments):
            yield Block(data, first_line, line_count, is_last=not next_chunk)
            first_line += line_count


def validate_line_lengths(data: bytes, first_line: int, options: ReadOptions) -> None:
    """Raise SourceError if a line exceeds MAX_LINE_BYTES. `data` starts on line `first_line`."""
    start, limit = 0, encoding.MAX_LINE_BYTES
    while len(data) - start > limit:
        end = data.rfind(b"\n", start, start + limit + 1)
        if end < 0:
            line_number = first_line + data.count(b"\n", 0, start)
            raise options.build_error(
                f"has over {limit >> 20} MB on line {line_number:,}. Save it with one "
                "row on each line."
            )
        start = end + 1


def find_line_bounds(data: bytes) -> IntegerArray:
    """Return the start offset of each line of `data`, followed by the end of the last line."""
    return np.append(0, np.flatnonzero(np.frombuffer(data, np.uint8) == ord("\n")) + 1)


def slice_bytes(data: bytes, bounds: IntegerArray) -> Array:
    """Return the slices of `data` between consecutive `bounds`, as a zero-copy Arrow array."""
    buffers = [None, pa.py_buffer(bounds.astype(np.int32)), pa.py_buffer(data)]
    return pa.Array.from_buffers(pa.binary(), len(bounds) - 1, buffers)
