"""Opening the table in a file, which may be compressed or inside a ZIP archive."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

from topeka.sources.files.inputs import Input

# Detected by magic bytes, because a browser may decompress a download and keep its name.
_COMPRESSIONS = {"gzip": rb"\x1f\x8b", "bz2": rb"BZh\d1AY", "xz": rb"\xfd7zXZ"}


def get_table_name(input: Input) -> str:
    """Return the lower-case file name whose extension gives the table's format.

    That is the member's name for an archive, and has no compression suffix such as `.gz`.
    """
    name = input.path
    if input.is_archive:
        with input.open_member() as member:
            name = member.name
    return re.sub(r"\.(gz|bz2|xz)$", "", name.lower())


@contextmanager
def open_table(input: Input) -> Iterator[IO[bytes]]:
    """Open the table of `input` as a binary stream, which is decompressed as it is read."""
    with input.open_member() if input.is_archive else input.open_file() as file:
        prefix = file.read(8)
        file.seek(0)
        compressions = [name for name, magic in _COMPRESSIONS.items() if re.match(magic, prefix)]
        if compressions:
            from fsspec.compression import compr

            yield compr[compressions[0]](file, mode="rb")
        else:
            yield file
