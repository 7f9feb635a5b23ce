"""Describing the public files that a new project must download."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from operator import attrgetter

from topeka.datasets.download import MIRROR_VARIABLE, get_cache_directory, get_mirror, is_cached
from topeka.datasets.public_files import PublicFile


def describe_downloads(files: Sequence[PublicFile]) -> Iterator[str]:
    """Yield lines with the size and publisher of each of `files` that is not cached yet."""
    if not (uncached_files := [file for file in files if not is_cached(file)]):
        if files:
            yield f"The public training data is already in {get_cache_directory()}."
        return
    origin = f" from {MIRROR_VARIABLE}" if get_mirror() else ""
    yield (
        "The first `topeka check` or `topeka train` will download about "
        f"{_format_size(uncached_files)}{origin} into {get_cache_directory()}. "
        "Nothing about your customers is sent."
    )
    for description, group in groupby(uncached_files, attrgetter("description")):
        first_file, *other_files = group
        size = _format_size([first_file, *other_files])
        host = first_file.location.partition("/")[0]
        yield f"  {size:>7}  {description}, published by {first_file.publisher.name} ({host})"


def _format_size(files: Sequence[PublicFile]) -> str:
    megabytes = sum(file.estimated_bytes for file in files) / 1e6
    return f"{megabytes:.1f} MB" if megabytes < 1 else f"{megabytes:.0f} MB"
