"""The consumer records as relations over their score files, and each id's latest record."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from topeka.identity.keys import Keys, Mask, hash_strings
from topeka.identity.persons import find_duplicate_keys
from topeka.relations import Relations, quote_literal, quote_name, scan_parquet
from topeka.schemas.score_file import (
    FIXED_COLUMNS,
    KEY,
    SOURCE_COLUMNS,
    SOURCE_KEY,
    STATUS,
    RecordStatus,
)
from topeka.storage.manifest import ConsumerFile
from topeka.storage.scores.parquet import list_score_files

SOURCE = "source"  # an extra fetchable column: the name of the record's consumer file

# Expressions over a record joined with `source_files`.
RECORD_TIME = "nullif(if(day_first, updated_day_first, updated), 'nan'::DOUBLE)"
RECORD_POSITION = "((file_index << 40) + row_number)"


def load_records(relations: Relations, directory: Path, files: Sequence[ConsumerFile]) -> None:
    """Define the view `records` over the score files in `directory` of the consumer `files`.

    Also defines `located_records`, which adds each record's score file as `filename`, and
    `source_files`, with one row per consumer file. `files` are in order, the oldest first. A
    missing score file is left out. Only columns that all the files have may be queried.
    """
    relations.load_table("source_files", build_file_table(files))
    score_files = list_score_files(directory, files)
    scans = [
        f"SELECT *, filename FROM {scan_parquet([file.path])} "
        f"WHERE source_key IN ({', '.join(map(str, hash_strings(file.sources)))})"
        for file in score_files
        if file.has_stale_rows
    ]
    if paths := [file.path for file in score_files if not file.has_stale_rows]:
        scans.append(f"SELECT *, filename FROM {scan_parquet(paths)}")
    if not scans:
        relations.load_table("no_records", FIXED_COLUMNS.empty_table())
        scans.append("SELECT *, '' AS filename FROM no_records")
    relations.create_view("located_records", " UNION ALL BY NAME ".join(scans))
    relations.create_view("records", "SELECT * EXCLUDE (filename) FROM located_records")


def build_file_table(files: Sequence[ConsumerFile]) -> pa.Table:
    """Return a table with the key, name, index and date order of each consumer file."""
    names = pa.array([file.name for file in files], pa.string())
    return pa.table(
        {
            SOURCE_KEY: hash_strings(names),
            SOURCE: names,
            "file_index": np.arange(len(files), dtype=np.int64),
            "day_first": np.array([file.day_first for file in files], bool),
        }
    )


def build_linked_records_query(namespaces: Sequence[str]) -> str:
    """Return a query for the union of the `records` views in `namespaces`, for linking ids.

    It has the columns that every score file has, and `snapshot`, which is the index of the record's
    namespace.
    """
    return " UNION ALL ".join(
        f"SELECT {', '.join(FIXED_COLUMNS.names)}, {index} AS snapshot FROM {namespace}.records"
        for index, namespace in enumerate(namespaces)
    )


def list_columns(relations: Relations, relation: str = "records") -> list[str]:
    """Return the column names of `relation`."""
    return list(relations.fetch_table(f"FROM {relation} LIMIT 0").column_names)


def build_latest_positions_query(query: str, groups: str) -> str:
    """Return a query for the `position` of the latest row in each group of `query`.

    `groups` is the SQL list of columns to group by. `query` also has the columns `time` and
    `position`, which encodes the file and row number. Rows are ordered by time, and then by
    position. A row without a time counts as later than all rows at lower positions.
    """
    return f"""
        SELECT {groups}, greatest(
            max(position) FILTER (time IS NULL),
            arg_max(position, (time, position)) FILTER (time IS NOT NULL)) AS position
        FROM ({query}) GROUP BY {groups}"""


def build_latest_records_query(ids: str, source_files: str = "source_files") -> str:
    """Return a query for the `source_key` and `row_number` of each id's latest record.

    `ids` names a relation with the column `id_key`. `source_files` names the relation that gives
    the order of the files.
    """
    latest_query = build_latest_positions_query(
        f"""SELECT id_key, {RECORD_TIME} AS time, {RECORD_POSITION} AS position
        FROM records SEMI JOIN {ids} USING (id_key) JOIN {source_files} USING (source_key)""",
        KEY,
    )
    return f"""
        SELECT id_key, source_key, position - (file_index << 40) AS row_number
        FROM ({latest_query}) JOIN {source_files} ON file_index = position >> 40"""


def resolve_latest_records(relations: Relations) -> None:
    """Find the latest record of each id that has several records.

    Creates the tables `repeated_ids(id_key)` and `latest_positions(id_key, source_key,
    row_number)`.
    """
    relations.create_table(
        "repeated_ids",
        "SELECT key AS id_key FROM duplicates WHERE key != 0",
        duplicates=find_duplicate_keys(relations, "SELECT id_key AS key FROM records"),
    )
    relations.create_table("latest_positions", build_latest_records_query("repeated_ids"))


def fetch_latest_records(relations: Relations, id_keys: Keys, columns: Iterable[str]) -> pa.Table:
    """Return `id_key` and `columns` from the latest record of each of `id_keys`, in that order.

    An item of `columns` that is a prefix, such as "@feature ", selects every column that starts
    with it. This is a left join: where an id has no record, the whole row is null, including its
    key.
    """
    columns = {KEY, *columns}
    prefixes = tuple(columns.intersection(SOURCE_COLUMNS))
    names = [
        name
        for name in (*list_columns(relations), SOURCE)
        if name in columns or name.startswith(prefixes)
    ]
    select_list = ", ".join(map(quote_name, names))
    if not len(id_keys):
        return relations.fetch_table(f"SELECT {select_list} FROM records, source_files LIMIT 0")
    ids = pa.table({KEY: id_keys})
    # One run's changes are mostly in a few files, so read the other columns only from those.
    query = "SELECT DISTINCT filename FROM located_records SEMI JOIN ids USING (id_key)"
    paths = [quote_literal(path) for (path,) in relations.fetch_rows(query, ids=ids)]
    relations.create_table(
        "matched_records",
        f"""SELECT {select_list}, {RECORD_TIME} AS time, {RECORD_POSITION} AS position
        FROM (FROM located_records WHERE filename IN ({", ".join(paths) or "NULL"}))
        SEMI JOIN ids USING (id_key) JOIN source_files USING (source_key)""",
        ids=ids,
    )
    latest_query = build_latest_positions_query("FROM matched_records", KEY)
    records = relations.fetch_table(
        f"SELECT {select_list} FROM matched_records SEMI JOIN ({latest_query}) USING "
        "(id_key, position)"
    )
    relations.execute("DROP TABLE matched_records")
    return records.take(pc.index_in(id_keys, records[KEY].combine_chunks()))


def is_absent(records: pa.Table) -> Mask:
    """Return a mask of the rows from `fetch_latest_records` whose id has no record."""
    return np.asarray(records[KEY].is_null(), bool)


def has_status(records: pa.Table, *statuses: RecordStatus) -> Mask:
    """Return a mask of the `records` whose status is one of `statuses`."""
    return np.isin(records[STATUS].fill_null(-1).to_numpy(), statuses)
