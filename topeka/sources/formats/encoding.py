"""Transcoding a text file to UTF-8, from its configured or detected encoding."""

import codecs
from collections.abc import Iterator
from itertools import batched

lazy import chardet

from topeka.errors import SourceError
from topeka.sources.columns.selection import ReadOptions
from topeka.sources.files.decompression import open_table

CHUNK_BYTES = 8 << 20
MAX_LINE_BYTES = 1 << 20

_READ_BYTES = 256 << 10
# With more legacy candidates, a file with few non-ASCII bytes is often given the wrong one.
_CANDIDATE_ENCODINGS = (
    *("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"),
    *("utf-32", "utf-32-le", "utf-32-be", "cp1252"),
)


def read_encoded_chunks(options: ReadOptions) -> Iterator[tuple[bytes, str | None]]:
    """Yield the file as (bytes, encoding name) pairs, without decoding it.

    The encoding is the configured one, or else is detected in the first chunk that is not plain
    ASCII, and is None before that chunk. Raises SourceError if detection fails.
    """
    encoding, read_bytes = options.source.encoding, min(_READ_BYTES, CHUNK_BYTES)
    with open_table(options.input) as file:
        # A chunk that ends with a whole line shows the detector no partial UTF-8 sequence.
        while chunk := file.read(read_bytes) + file.readline(MAX_LINE_BYTES):
            if not encoding and (not chunk.isascii() or b"\0" in chunk[:4]):  # NUL: UTF-16 or 32
                encoding = chardet.detect(
                    chunk,
                    max_bytes=len(chunk),
                    include_encodings=_CANDIDATE_ENCODINGS,
                    no_match_encoding=None,
                )["encoding"]
                if not encoding:
                    raise build_encoding_error(options)
            yield chunk, encoding


def read_utf8_chunks(options: ReadOptions) -> Iterator[bytes]:
    """Yield the file's text in UTF-8, in chunks that each come from about CHUNK_BYTES of it."""
    reads_per_chunk = max(1, CHUNK_BYTES // _READ_BYTES)
    return map(b"".join, batched(_transcode_chunks(options), reads_per_chunk, strict=False))


def _transcode_chunks(options: ReadOptions) -> Iterator[bytes]:
    """Yield each chunk in UTF-8. Text that is already UTF-8 is validated later, by the parser."""
    decoder = None
    try:
        for chunk, encoding in read_encoded_chunks(options):
            name = codecs.lookup(encoding or "utf-8").name
            if name.startswith("utf-8"):
                yield chunk
                continue
            decoder = decoder or codecs.getincrementaldecoder(name)()
            yield decoder.decode(chunk).encode()
        if decoder:
            decoder.decode(b"", final=True)  # fails on a truncated character
    except UnicodeError:
        raise build_encoding_error(options) from None


def build_encoding_error(options: ReadOptions) -> SourceError:
    """Return the error for a file with an unknown or mixed encoding, which names the first line
    that is not UTF-8.
    """
    with open_table(options.input) as file:
        lines = enumerate(iter(lambda: file.readline(MAX_LINE_BYTES), b""), 1)
        invalid_line_number = next(
            (line_number for line_number, line in lines if not is_utf8(line)), 1
        )
    return options.build_error(
        f"is not text in one known encoding: line {invalid_line_number:,} is the first that is "
        "not UTF-8. "
        'Save it as UTF-8, or set its encoding (such as "windows-1252") or its format.'
    )


def is_utf8(data: bytes) -> bool:
    return data.isascii() or data.decode(errors="ignore").encode() == data
