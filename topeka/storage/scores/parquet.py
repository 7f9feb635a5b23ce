"""Score files: Parquet files in `.topeka/scores` that are written once and never changed."""

import json
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from uuid import uuid4

import pyarrow as pa
import pyarrow.parquet as pq

from topeka.config.project import Project
from topeka.errors import StoreError, log
from topeka.relations import decode_names, encode_names
from topeka.schemas.score_file import (
    CONSUMER_ID,
    CONTACT_KEYS,
    CONTACTS,
    FIXED_COLUMNS,
    IS_LINKED_TO_ERASED,
    IS_MALFORMED,
    KEY,
    LOOSE_KEY,
    RESEMBLES_ERASED,
    ROW_NUMBER,
    SALARY,
    STATUS,
    UPDATED,
    UPDATED_DAY_FIRST,
)
from topeka.storage.files import delete_unreferenced_files, write_atomically
from topeka.storage.manifest import ConsumerFile, Manifest, read_manifest

_SOURCES = b"sources"  # in a file's metadata: the names of the consumer files that it holds
_TEXT_COLUMNS = (CONSUMER_ID, *CONTACTS)
# Nearly all values of these are distinct, so a dictionary would only cost time.
_PLAIN_COLUMNS = {KEY, LOOSE_KEY, CONTACT_KEYS, ROW_NUMBER, SALARY, UPDATED, UPDATED_DAY_FIRST}
_PLAIN_COLUMNS.add("predicted_salary")
_FILTERED_COLUMNS = [KEY, STATUS, IS_MALFORMED, IS_LINKED_TO_ERASED, RESEMBLES_ERASED]


@dataclass(frozen=True)
class ScoreFile:
    """A readable score file, and the consumer files that use it."""

    path: Path
    row_count: int
    sources: list[str]
    has_stale_rows: bool  # rows of a consumer file that was changed or removed


def get_score_directory(project: Project) -> Path:
    return project.ensure_directory("scores")


@contextmanager
def create_scratch_directory(project: Project) -> Iterator[Path]:
    """Yield a temporary directory inside the score directory.

    If the process is killed, `delete_unreferenced_score_files` removes it later.
    """
    with TemporaryDirectory(dir=get_score_directory(project)) as directory:
        yield Path(directory)


def add_fixed_columns(columns: Mapping[str, Any]) -> pa.Table:
    """Return `columns` as a table that starts with the columns that every score file has.

    Those are cast to their stored types, and filled with null if `columns` lacks them.
    """
    table = pa.table(dict(columns))
    fixed_columns = {
        field.name: table[field.name].cast(field.type)
        if field.name in columns
        else pa.nulls(len(table), field.type)
        for field in FIXED_COLUMNS
    }
    return pa.table(
        fixed_columns | {name: table[name] for name in columns if name not in fixed_columns}
    )


def write_parquet(directory: Path, rows: pa.Table, sources: Sequence[str] = ()) -> str:
    """Write `rows` to a new, randomly named Parquet file in `directory`, and return its name.

    `sources` are the names of the consumer files that the rows come from, and are stored in its
    metadata.
    """
    name, rows = f"{uuid4().hex}.parquet", encode_names(rows)
    dictionary_columns = set(rows.column_names) - _PLAIN_COLUMNS - set(_TEXT_COLUMNS)
    with (
        write_atomically(directory / name) as temporary_path,
        pa.OSFile(str(temporary_path), "wb") as sink,
        pq.ParquetWriter(
            sink,
            rows.schema,
            use_dictionary=list(dictionary_columns),
            compression=dict.fromkeys({*_TEXT_COLUMNS, *dictionary_columns}, "lz4"),
            column_encoding={ROW_NUMBER: "DELTA_BINARY_PACKED"},
            write_statistics=_FILTERED_COLUMNS,
            store_schema=False,
        ) as writer,
    ):
        writer.write_table(rows)
        writer.add_key_value_metadata({_SOURCES: json.dumps(list(sources))})
    return name


def read_parquet(path: Path) -> pa.Table:
    """Read the Parquet file at `path`, with text as plain strings.

    A dictionary-encoded column would retain the text of rows that are later filtered out.
    """
    with pq.ParquetFile(path, binary_type=pa.large_binary()) as file:
        return decode_names(file.read(use_threads=False))


def is_readable(path: Path) -> bool:
    return read_metadata(path) is not None


def read_metadata(path: Path) -> pq.FileMetaData | None:
    """Return the Parquet metadata of `path`, or None if the file is missing or truncated."""
    try:
        return pq.read_metadata(path)
    except OSError, pa.ArrowInvalid:
        log.info("%s is missing or damaged.", path)
        return None


def list_score_files(directory: Path, files: Iterable[ConsumerFile]) -> list[ScoreFile]:
    """Return the readable score files of `files`."""
    sources_by_name = defaultdict[str, list[str]](list)
    for file in files:
        for name in file.score_files:
            sources_by_name[name].append(file.name)
    score_files = []
    for name, sources in sources_by_name.items():
        if metadata := read_metadata(directory / name):
            has_stale_rows = len(json.loads(metadata.metadata[_SOURCES])) > len(sources)
            score_files.append(
                ScoreFile(directory / name, metadata.num_rows, sources, has_stale_rows)
            )
    return score_files


def select_cached_files(directory: Path, files: Collection[ConsumerFile]) -> list[ConsumerFile]:
    """Return the `files` whose score files are all readable."""
    readable_paths = {score_file.path for score_file in list_score_files(directory, files)}
    return [
        file
        for file in files
        if all(directory / name in readable_paths for name in file.score_files)
    ]


def has_all_scores(project: Project, manifest: Manifest) -> bool:
    """Return whether every score file in `manifest` is readable."""
    return all(is_readable(get_score_directory(project) / name) for name in manifest.score_files)


def require_scores(project: Project, manifest: Manifest) -> None:
    """Raise StoreError if a score file in `manifest` is missing or damaged."""
    if not has_all_scores(project, manifest):
        raise StoreError("Some score files are missing. Run `topeka score` to rebuild them.")


def delete_unreferenced_score_files(project: Project) -> None:
    """Delete everything in the score directory that the manifest does not reference.

    The caller holds the scoring lock.
    """
    manifest = read_manifest(project)
    referenced_names = {*manifest.score_files, *manifest.snapshots.values(), manifest.blocklist}
    delete_unreferenced_files(get_score_directory(project), retained_names=referenced_names)
