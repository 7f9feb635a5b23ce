"""Merging small score files, and dropping the rows of changed or deleted consumer files."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from topeka.identity.keys import hash_strings
from topeka.schemas.score_file import SOURCE_KEY
from topeka.storage.manifest import ConsumerFile
from topeka.storage.scores.parquet import ScoreFile, list_score_files, read_parquet, write_parquet

MAX_MERGED_ROWS = 200_000
MIN_MERGED_FILES = 8  # so that small files are not rewritten in every run


def compact_score_files(directory: Path, files: Sequence[ConsumerFile]) -> tuple[ConsumerFile, ...]:
    """Drop the rows of changed or deleted consumer files, and merge small score files.

    Returns `files` with the names of the new score files.
    """
    replacements: dict[str, str] = {}
    for group in _group_small_files(list_score_files(directory, files)):
        if len(group) >= MIN_MERGED_FILES or any(file.has_stale_rows for file in group):
            replacements |= rewrite_score_files(directory, group)
    return replace_score_files(files, replacements)


def rewrite_score_files(
    directory: Path,
    group: Sequence[ScoreFile],
    transform: Callable[[pa.Table], pa.Table] = lambda records: records,
) -> dict[str, str]:
    """Merge the score files in `group` into one new file in `directory`.

    Rows of changed or deleted consumer files are dropped, and `transform` is applied to the rest.
    Returns a mapping from each old file name to the new one.
    """
    records = pa.concat_tables(
        read_parquet(file.path).filter(pc.field(SOURCE_KEY).isin(hash_strings(file.sources)))
        for file in group
    )
    sources = dict.fromkeys(source for file in group for source in file.sources)
    name = write_parquet(directory, transform(records), list(sources))
    return {file.path.name: name for file in group}


def replace_score_files(
    files: Sequence[ConsumerFile], replacements: dict[str, str]
) -> tuple[ConsumerFile, ...]:
    """Return `files` with their score file names mapped through `replacements`."""
    return tuple(
        file.replace_fields(
            score_files=tuple(
                dict.fromkeys(replacements.get(name, name) for name in file.score_files)
            )
        )
        for file in files
    )


def _group_small_files(score_files: Sequence[ScoreFile]) -> Iterator[list[ScoreFile]]:
    """Yield groups of at most MAX_MERGED_ROWS rows, or of one larger file."""
    group: list[ScoreFile] = []
    row_count = 0
    for file in sorted(score_files, key=lambda file: file.row_count):
        if group and row_count + file.row_count > MAX_MERGED_ROWS:
            yield group
            group, row_count = [], 0
        group.append(file)
        row_count += file.row_count
    if group:
        yield group
