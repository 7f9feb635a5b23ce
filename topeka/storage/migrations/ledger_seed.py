"""Creating the first opt-out ledger from the opt-outs that formats 1 to 3 stored."""

from pathlib import Path

import pyarrow as pa
import sqlalchemy as sa

from topeka import clock
from topeka.config.project import Project
from topeka.identity.entries import EMPTY_ENTRIES, Kind, hash_entry_keys
from topeka.identity.identifiers import append_identifiers
from topeka.identity.keys import to_string_array
from topeka.relations import Relations, open_relations, quote_literal, quote_name
from topeka.schemas.score_file import CONSENT_STATUS, CONSUMER_ID, CONTACTS, ConsentStatus
from topeka.storage.database.connection import execute_sql
from topeka.storage.ledger import (
    HISTORY_ORIGIN,
    LIST_ORIGIN,
    SCHEMAS,
    create_empty_relation,
    write_relation,
)
from topeka.storage.manifest import Manifest
from topeka.storage.migrations.arrow_scores import ManifestJson, read_old_file
from topeka.storage.migrations.cleanup import LIST_CACHE_DIRECTORY
from topeka.storage.scores.parquet import get_score_directory
from topeka.storage.scores.records import (
    RECORD_POSITION,
    RECORD_TIME,
    build_latest_positions_query,
    list_columns,
    load_records,
)

# The ids whose latest history row is an opt-out, with their former contacts.
_OPTED_OUT_MEMBERS = """
    SELECT history.consumer_id, email, phone FROM audience_history AS history
    LEFT JOIN topeka_former_contacts AS former ON former.consumer_id = history.consumer_id
    WHERE reason = 'opted out' AND id IN (SELECT max(id) FROM audience_history GROUP BY consumer_id)
"""


def seed_ledger(
    connection: sa.Connection,
    project: Project,
    old_manifest: ManifestJson,
    new_manifest: ManifestJson,
    directory: Path,
) -> None:
    """Write the first ledger from the old suppression list cache, the score files and the history.

    `old_manifest` and `new_manifest` are from before and after the conversion of the score files.
    """
    with open_relations(directory) as relations:
        load_records(
            relations, get_score_directory(project), Manifest.model_validate(new_manifest).files
        )
        for name in SCHEMAS:
            create_empty_relation(relations, "ledger", name)
        _seed_ledger_from_list(relations, _read_list_entries(project, old_manifest))
        for column in list_columns(relations):
            if column.startswith(CONSENT_STATUS):
                _seed_ledger_from_column(relations, column)
        _seed_ledger_from_history(connection, relations, project)
        relations.execute(f"""
            INSERT INTO ledger_identifiers
            SELECT DISTINCT entry_key, {Kind.RECORD_CONTACT}, unnest(contact_keys)
            FROM records JOIN (
                SELECT entry_key, entry_key AS id_key FROM ledger_opt_outs
                UNION SELECT entry_key, key FROM ledger_identifiers WHERE kind = {Kind.ID}
            ) USING (id_key)""")
        relations.execute(f"""
            UPDATE ledger_opt_outs SET recorded_at = {clock.get_current_time().timestamp()},
                is_lifted = false, loose_key = coalesce(loose_key, 0),
                follows_yes = coalesce(follows_yes, false)""")
        for name in SCHEMAS:
            write_relation(connection, relations, name, 1, directory)


def _read_list_entries(project: Project, old_manifest: ManifestJson) -> pa.Table:
    """Return the suppression list entries that an older format stored."""
    paths = (project.state_directory / LIST_CACHE_DIRECTORY).glob("*.arrow")
    tables = [table for table in map(read_old_file, paths) if table is not None]
    # Format 1 kept the keys of the ids that the list matched, and not the entries.
    if not tables and "reading" not in old_manifest and old_manifest.get("opted_out"):
        ids = read_old_file(get_score_directory(project) / old_manifest["opted_out"])
        if ids is not None:
            tables = [
                pa.table({"entry": range(len(ids)), "kind": [Kind.ID] * len(ids), "key": ids[0]})
            ]
    entries = (
        table.rename_columns(EMPTY_ENTRIES.column_names).cast(EMPTY_ENTRIES.schema)
        for table in tables
    )
    return pa.concat_tables([EMPTY_ENTRIES, *map(hash_entry_keys, entries)])


def _seed_ledger_from_list(relations: Relations, entries: pa.Table) -> None:
    """Add the suppression list `entries` to the ledger."""
    relations.execute("INSERT INTO ledger_identifiers SELECT DISTINCT * FROM rows", rows=entries)
    relations.execute(f"""
        INSERT INTO ledger_opt_outs (origin, entry_key)
        SELECT DISTINCT '{LIST_ORIGIN}', entry_key FROM ledger_identifiers""")


def _seed_ledger_from_column(relations: Relations, column: str) -> None:
    """Add each id whose latest explicit status in `column` is an opt-out to the ledger."""
    is_opt_out = f"{quote_name(column)} & {ConsentStatus.OPT_OUT:d} > 0"
    relations.create_table(
        "explicit_statuses",
        f"""
        SELECT id_key, loose_key, source, row_number, {RECORD_TIME} AS time,
            {RECORD_POSITION} AS position, {is_opt_out} AS is_opt_out
        FROM records JOIN source_files USING (source_key)
        WHERE ({is_opt_out} OR {quote_name(column)} = {ConsentStatus.YES:d})
            AND id_key IN (SELECT id_key FROM records WHERE {is_opt_out} AND id_key != 0)""",
    )
    relations.execute(f"""
        INSERT INTO ledger_opt_outs (
            origin, entry_key, loose_key, source, row_number, refused_at, follows_yes)
        SELECT {quote_literal(column)}, id_key, loose_key, source, row_number, time,
            (id_key, source) IN (SELECT id_key, source FROM explicit_statuses WHERE NOT is_opt_out)
        FROM explicit_statuses
        SEMI JOIN ({build_latest_positions_query("FROM explicit_statuses", "id_key")})
        USING (id_key, position) WHERE is_opt_out""")


def _seed_ledger_from_history(
    connection: sa.Connection, relations: Relations, project: Project
) -> None:
    """Add to the ledger the former members who opted out and are no longer in the source."""
    if not (rows := execute_sql(connection, _OPTED_OUT_MEMBERS).all()):
        return
    columns = [to_string_array(list(values)) for values in zip(*rows, strict=True)]
    region = project.consumers.phone_region if project.settings.consumers else "US"
    members = append_identifiers(pa.table(columns, [CONSUMER_ID, *CONTACTS]), region)
    relations.create_table("departed", "FROM rows ANTI JOIN records USING (id_key)", rows=members)
    relations.execute(f"""
        INSERT INTO ledger_opt_outs (origin, entry_key, loose_key)
        SELECT DISTINCT '{HISTORY_ORIGIN}', id_key, loose_key FROM departed""")
    relations.execute(f"""
        INSERT INTO ledger_identifiers
        SELECT DISTINCT id_key, {Kind.RECORD_CONTACT}, unnest(contact_keys) FROM departed""")
