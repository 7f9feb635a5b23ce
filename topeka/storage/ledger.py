"""Storage of the opt-out ledger: two Parquet files, kept in the database and copied to disk.

The table `topeka_opt_out_ledger` holds their bytes, so the ledger commits with the audiences, and
millions of rows load in a fraction of a second. The copies in `.topeka/opt_outs/` are read only
if they are newer, as when the database was lost or restored.
"""

import shutil
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import sqlalchemy as sa

from topeka.config.project import Project
from topeka.errors import StoreError
from topeka.relations import Relations, quote_literal, scan_parquet
from topeka.storage.database.connection import execute_sql, has_database, open_transaction
from topeka.storage.files import sync_to_disk, write_atomically
from topeka.storage.scores.parquet import read_metadata

# The origin of an opt-out is the label of a consent or opt-out column, or else one of these.
LIST_ORIGIN, HISTORY_ORIGIN = "suppression list", "audience history"

# Column names are stored in the files, so they cannot change within a format. In them, a refusal is
# an opt-out, and a lifted one has been reversed.
SCHEMAS = {
    # The ids, emails and phones of each opt-out, in the form that `match_entries` takes.
    "identifiers": {"entry_key": "UBIGINT", "kind": "UTINYINT", "key": "UBIGINT"},
    "opt_outs": {
        "origin": "VARCHAR",
        "entry_key": "UBIGINT",  # the id's key, or a hash of the list's entry
        "loose_key": "UBIGINT",
        # The opt-out's record, used to decide whether a yes is later. Null for list entries.
        "source": "VARCHAR",
        "row_number": "BIGINT",
        "refused_at": "DOUBLE",  # the Unix time in its `updated` column
        "follows_yes": "BOOLEAN",  # whether that file also had a yes from the id
        "recorded_at": "DOUBLE",  # Unix time
        "is_lifted": "BOOLEAN",  # reversed by `resubscribe`
    },
}
# The name of each relation in the table and in `.topeka/opt_outs/`.
_STORED_NAMES = {"identifiers": "identifiers", "opt_outs": "refusals"}
_DIRECTORY = "opt_outs"
_CHUNK_BYTES = 8 << 20


@dataclass
class StoredLedger:
    """The state of the ledger's two copies, in the database and on disk, when they were loaded.

    It has their revision numbers, whether the files on disk match the database, and the damaged
    files that the database cannot replace.
    """

    scratch_directory: Path
    database_revision: int = 0  # increases with each write; 0 before the first
    latest_revision: int = 0  # of the database and the copies
    is_copy_current: bool = True
    unrecoverable_paths: list[Path] = field(default_factory=list)

    @property
    def problem(self) -> StoreError | None:
        if not self.unrecoverable_paths:
            return None
        return StoreError(
            f"{self.unrecoverable_paths[0].parent} has a damaged file, and the database has lost "
            "its copy of the recorded opt-outs. Restore that directory from a backup, or delete "
            "it to keep only the opt-outs that are still in the sources."
        )


def load_ledger(relations: Relations, project: Project, scratch_directory: Path) -> StoredLedger:
    """Load the opt-out ledger as the relations `stored_opt_outs` and `stored_identifiers`.

    The database's Parquet files are extracted to `scratch_directory`, and merged with the copies on
    disk if those are newer. Returns their revisions, which `save_ledger` needs.
    """
    ledger = StoredLedger(scratch_directory)
    if has_database(project):
        with open_transaction(project) as connection:
            ledger.database_revision = _extract_files(connection, scratch_directory)
    ledger.latest_revision = ledger.database_revision
    directory = project.state_directory / _DIRECTORY
    ledger.unrecoverable_paths += directory.glob("*.damaged")
    for name, stored_name in _STORED_NAMES.items():
        extracted_path = scratch_directory / f"stored_{stored_name}.parquet"
        paths = [extracted_path] if ledger.database_revision else []
        copy_path = directory / f"{stored_name}.parquet"
        metadata = read_metadata(copy_path) if copy_path.exists() else None
        revision = int(metadata.metadata[b"revision"]) if metadata else 0
        if revision > ledger.database_revision:
            paths.append(copy_path)
        elif copy_path.exists() and not paths:
            ledger.unrecoverable_paths.append(copy_path)
        ledger.is_copy_current &= revision == ledger.database_revision
        ledger.latest_revision = max(ledger.latest_revision, revision)
        _define_stored_relation(relations, name, paths)
    return ledger


def save_ledger(
    connection: sa.Connection, relations: Relations, project: Project, ledger: StoredLedger
) -> None:
    """Store the relations `ledger_opt_outs` and `ledger_identifiers`, if they have changed.

    The file copies are written before `connection` commits. If the commit fails, the next run takes
    the union of both versions, which loses no opt-out.
    """
    if ledger.is_copy_current and not any(_has_changed(relations, name) for name in SCHEMAS):
        return
    directory = project.ensure_directory(_DIRECTORY)
    revision = ledger.latest_revision + 1
    for path in ledger.unrecoverable_paths:
        path.replace(path.with_suffix(".damaged"))
    # If another copy of the project has written since, its rows stay and the inserts fail.
    sql = "DELETE FROM topeka_opt_out_ledger WHERE revision = :revision"
    execute_sql(connection, sql, revision=ledger.database_revision)
    for name in SCHEMAS:
        path = write_relation(connection, relations, name, revision, ledger.scratch_directory)
        with write_atomically(directory / path.name) as temporary_path:
            shutil.move(path, temporary_path)
    sync_to_disk(directory)


def write_relation(
    connection: sa.Connection, relations: Relations, name: str, revision: int, directory: Path
) -> Path:
    """Store the ledger relation `name`, "opt_outs" or "identifiers", under `revision`.

    `ledger_{name}` is written to a Parquet file in `directory`, whose bytes are inserted into
    `topeka_opt_out_ledger`. Returns the file's path.
    """
    stored_name = _STORED_NAMES[name]
    path = directory / f"{stored_name}.parquet"
    relations.execute(f"""
        COPY (SELECT {_cast_columns(name)} FROM ledger_{name}) TO {quote_literal(path)}
        (FORMAT parquet, COMPRESSION lz4, KV_METADATA {{revision: '{revision}'}})""")
    sql = "INSERT INTO topeka_opt_out_ledger VALUES (:name, :index, :revision, :data)"
    with path.open("rb") as file:
        for index, data in enumerate(iter(partial(file.read, _CHUNK_BYTES), b"")):
            execute_sql(
                connection, sql, name=stored_name, index=index, revision=revision, data=data
            )
    return path


def create_empty_relation(relations: Relations, prefix: str, name: str) -> None:
    """Create the empty table `{prefix}_{name}` with the columns of `SCHEMAS[name]`."""
    columns = ", ".join(f"{column} {type}" for column, type in SCHEMAS[name].items())
    relations.execute(f"CREATE TABLE {prefix}_{name} ({columns})")


def _extract_files(connection: sa.Connection, directory: Path) -> int:
    """Write the Parquet files stored in `topeka_opt_out_ledger` to `directory`.

    Returns their revision, or 0 if the table is empty.
    """
    revision = 0
    sql = "SELECT relation, chunk_index, revision FROM topeka_opt_out_ledger ORDER BY 1, 2"
    for name, index, revision in execute_sql(connection, sql).all():  # noqa: B007
        sql = "SELECT data FROM topeka_opt_out_ledger WHERE relation = :name AND chunk_index = :i"
        with (directory / f"stored_{name}.parquet").open("ab" if index else "wb") as file:
            file.write(execute_sql(connection, sql, name=name, i=index).scalar_one())
    return revision


def _define_stored_relation(relations: Relations, name: str, paths: list[Path]) -> None:
    """Define `stored_{name}` as the deduplicated union of the Parquet files in `paths`."""
    if not paths:
        create_empty_relation(relations, "stored", name)
    elif len(paths) == 1:
        relations.create_view(f"stored_{name}", f"FROM {scan_parquet(paths)}")
    else:
        union = f"SELECT DISTINCT * FROM {scan_parquet(paths)}"
        if name == "opt_outs":
            union += """ QUALIFY row_number() OVER (
                PARTITION BY origin, entry_key ORDER BY is_lifted, refused_at DESC) = 1"""
        relations.create_table(f"stored_{name}", union)


def _has_changed(relations: Relations, name: str) -> bool:
    """Return whether `ledger_{name}` differs from `stored_{name}` in row count or content hash."""
    if relations.fetch_value(
        f"SELECT (SELECT count(*) FROM stored_{name}) != (SELECT count(*) FROM ledger_{name})"
    ):
        return True
    stored_hash, current_hash = (
        relations.fetch_value(
            f"SELECT sum(hash(row)) FROM (SELECT {_cast_columns(name)} FROM {prefix}_{name}) row"
        )
        for prefix in ("stored", "ledger")
    )
    return bool(stored_hash != current_hash)


def _cast_columns(name: str) -> str:
    """Return a SELECT list that casts each column of the relation `name` to its stored type.

    A union may widen a key to HUGEINT, which Parquet would store as a rounded DOUBLE.
    """
    return ", ".join(f"{column}::{type} AS {column}" for column, type in SCHEMAS[name].items())
