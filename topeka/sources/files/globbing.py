"""Matching a glob pattern one directory at a time.

`glob` and fsspec both silently skip a directory that they cannot list, which would lose its records
and opt-outs.
"""

import glob
import re
from collections.abc import Callable, Iterator, Sequence
from fnmatch import fnmatchcase

from topeka.errors import SourceError, log

# Returns whether each entry of a directory is a directory, by name. A missing directory has none.
DirectoryLister = Callable[[str], dict[str, bool]]

# Names that identify a Spark or Hive directory. In any other, `_manual/` may hold opt-outs.
_SPARK_NAME = re.compile(r"_SUCCESS$|_temporary$|_(common_)?metadata$|part-\d{5}|\d{6}_0")


def find_matching_files(
    base_directory: str, pattern: str, list_entries: DirectoryLister
) -> set[str]:
    """Return the full paths of the files that match `pattern`.

    The pattern is relative to `base_directory`, which is empty or ends with a slash.
    """
    segments = pattern.split("/")
    if segments[-1] == "**":
        segments.append("*")
    return set(_walk_directory(base_directory, segments, list_entries))


def _walk_directory(
    directory: str, segments: Sequence[str], list_entries: DirectoryLister
) -> Iterator[str]:
    """Yield the files below `directory` that match the glob `segments`, except hidden files and
    Spark's metadata.
    """
    segment, *remaining_segments = segments
    if remaining_segments and not glob.has_magic(segment):
        yield from _walk_directory(f"{directory}{segment}/", remaining_segments, list_entries)
        return
    if segment == "**":
        yield from _walk_directory(directory, remaining_segments, list_entries)
    entries = list_entries(directory)
    if "_delta_log" in entries:
        raise SourceError(
            f"{directory} is a Delta table, whose files also contain deleted rows. "
            "Export it as plain Parquet."
        )
    is_spark_directory = any(map(_SPARK_NAME.match, entries))
    for name, is_directory in entries.items():
        if name.startswith((".", "~$")) or not fnmatchcase(name, segment):  # hidden, or a lock file
            continue
        # Spark and Hive name metadata and temporary output this way. `_extra.csv` is neither.
        is_metadata = (
            is_spark_directory and name.startswith("_") and (is_directory or "." not in name)
        )
        if is_metadata and not segment.startswith("_"):
            log.info("Skipped %s%s: its name starts with _.", directory, name)
            continue
        if is_directory and remaining_segments:
            yield from _walk_directory(
                f"{directory}{name}/",
                segments if segment == "**" else remaining_segments,
                list_entries,
            )
        elif not is_directory and not remaining_segments:
            yield directory + name
