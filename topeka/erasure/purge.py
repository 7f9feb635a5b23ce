"""Applying the tombstones to all stored data."""

from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import sqlalchemy as sa

from topeka.config.project import Project
from topeka.erasure.redaction import clear_contacts, redact_erased_records
from topeka.erasure.tombstones import Tombstones
from topeka.identity.identifiers import flatten_contact_keys, group_keys_by_row
from topeka.identity.keys import get_id_keys, hash_strings, to_string_array
from topeka.parallel import map_in_threads
from topeka.schemas.score_file import CONTACT_KEYS, CONTACTS
from topeka.storage.campaigns import read_campaign_members, read_campaigns, write_campaign
from topeka.storage.database import tables
from topeka.storage.database.connection import compact_database, list_stores, open_transaction
from topeka.storage.files import sync_to_disk
from topeka.storage.manifest import ConsumerFile, Manifest, read_manifest, save_manifest
from topeka.storage.scores.compaction import replace_score_files, rewrite_score_files
from topeka.storage.scores.parquet import (
    ScoreFile,
    delete_unreferenced_score_files,
    get_score_directory,
    is_readable,
    list_score_files,
    read_parquet,
)

COMPACTION_MARKER = "compaction-pending"  # a file in the state directory


def purge_erased_data(project: Project, tombstones: Tombstones) -> bool:
    """Remove erased ids and contacts from the score files, the campaigns and the tables.

    Returns False if another program's open read prevented removing the deleted rows from a
    database's files.
    """
    manifest = read_manifest(project)
    (project.state_directory / COMPACTION_MARKER).touch()
    files = _purge_score_files(project, manifest, tombstones)
    _purge_campaigns(project, tombstones)
    # The project's own store comes last, because its tombstones mark the work as done.
    for store in reversed(list_stores(project)):
        with open_transaction(store, write=True) as connection:
            if store.settings.store == project.settings.store:
                save_manifest(
                    connection, manifest.model_copy(update={"files": files, "snapshots": {}})
                )
            _purge_tables(connection, tombstones, project.consumers.phone_region)
    delete_unreferenced_score_files(project)
    return compact_stores(project)


def compact_stores(project: Project) -> bool:
    """Vacuum each of the project's databases, and return whether all of them succeeded.

    That removes deleted rows from the database files. The marker file `compaction-pending` is
    deleted only on success, so that a later command retries.
    """
    outcomes = [compact_database(store) for store in list_stores(project)]
    if is_compacted := all(outcomes):
        (project.state_directory / COMPACTION_MARKER).unlink(missing_ok=True)
    return is_compacted


def _purge_score_files(
    project: Project, manifest: Manifest, tombstones: Tombstones
) -> tuple[ConsumerFile, ...]:
    """Remove erased persons' values from the score files, and delete the unreadable files.

    Each file that matches a tombstone is replaced by a redacted copy. Returns the consumer files of
    `manifest`, with the names of those copies.
    """
    directory = get_score_directory(project)
    region = project.consumers.phone_region

    def rewrite_if_matched(file: ScoreFile) -> dict[str, str]:
        redact = partial(redact_erased_records, tombstones=tombstones, region=region)
        records = read_parquet(file.path)
        if redact(records) is records:
            return {}
        return rewrite_score_files(directory, [file], redact)

    for path in (directory / name for name in manifest.score_files):
        if not is_readable(path):  # a damaged file may still contain erased data
            path.unlink(missing_ok=True)
    replacements: dict[str, str] = {}
    for replacement in map_in_threads(
        rewrite_if_matched, list_score_files(directory, manifest.files)
    ):
        replacements |= replacement
    sync_to_disk(directory)
    return replace_score_files(manifest.files, replacements)


def _purge_campaigns(project: Project, tombstones: Tombstones) -> None:
    """Remove erased members and erased contact keys from every readable campaign file."""
    for campaign in read_campaigns(project, skip_damaged=True):
        members = read_campaign_members(project, campaign)
        is_erased = tombstones.contains_keys(get_id_keys(members))
        rows, keys = flatten_contact_keys(members)
        is_kept = ~tombstones.contains_contacts(keys)
        if is_erased.any() or not is_kept.all():
            contact_keys = group_keys_by_row(rows[is_kept], keys[is_kept], len(members))
            index = members.column_names.index(CONTACT_KEYS)
            members = members.set_column(index, CONTACT_KEYS, contact_keys)
            write_campaign(project, campaign, members.filter(~is_erased))


def _purge_tables(connection: sa.Connection, tombstones: Tombstones, region: str) -> None:
    """Delete erased ids and contacts from the SQL tables, and insert the tombstones."""
    ids = to_string_array(tables.read_ids(connection))
    tables.delete_ids(connection, ids.filter(tombstones.match_ids(ids, hash_strings(ids))))
    former_contacts = tables.read_former_contacts(connection)
    cleared_contacts = clear_contacts(
        former_contacts, np.ones(len(former_contacts), bool), tombstones.contains_contacts, region
    )
    for name in CONTACTS:
        is_cleared = cleared_contacts[name].is_null()
        values = pc.unique(former_contacts[name].filter(is_cleared)).drop_null()
        tables.clear_former_contacts(connection, name, values)
    rows = [tombstone._asdict() for tombstone in tombstones.hashes]
    tables.insert_tombstones(connection, pa.Table.from_pylist(rows))
