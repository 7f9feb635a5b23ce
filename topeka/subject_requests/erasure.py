"""Erasing persons from all data that Topeka stores."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from uuid import uuid4

import pyarrow as pa
import pyarrow.compute as pc

from topeka.audience.opt_out_removal import remove_opted_out_members
from topeka.config.project import Project
from topeka.consent.opt_outs import open_workspace, resolve_current_opt_outs
from topeka.erasure.purge import purge_erased_data
from topeka.erasure.recovery import acquire_write_lock
from topeka.erasure.tombstones import Tombstones, create_tombstones, write_tombstones
from topeka.errors import StoreError, log
from topeka.identity.customer_match import build_google_hashes, deduplicate_hashes
from topeka.identity.entries import Kind
from topeka.relations import Relations
from topeka.schemas.score_file import CONSUMER_ID, EMAIL, PHONE
from topeka.storage.database.connection import get_project_id
from topeka.storage.outputs import REMOVALS_DIRECTORY, write_output
from topeka.subject_requests.erasure_scope import find_erasure_scope
from topeka.subject_requests.lookup import (
    EMPTY_CONTACTS,
    Argument,
    build_key_table,
    load_stored_records,
    match_arguments,
)


@dataclass(frozen=True)
class Erasure:
    """The ids that `erase_persons` erased or suppressed, and the paths of its removal files.

    It also lists the arguments that were already erased or matched no id.
    """

    erased_ids: list[str]
    linked_ids: list[str]  # suppressed, but not erased
    matched_count: int  # distinct arguments that matched an id
    already_erased: list[Argument]
    unmatched: list[Argument]
    hashes_path: Path  # for Google
    ids_path: Path


def erase_persons(
    project: Project, texts: Sequence[str], includes_linked: bool, now: datetime
) -> Erasure:
    """Erase the persons whom the ids, emails and phones in `texts` match.

    Also writes two CSV files, of Google hashes and of ids, for removing them from exported lists.
    If `includes_linked` is true, ids that share a contact with them or resemble one of `texts` are
    erased too. Raises StoreError if another program's open read keeps the deleted rows in the
    database files.
    """
    with acquire_write_lock(project):
        with open_workspace(project) as workspace:
            for problem in resolve_current_opt_outs(workspace, now).problems:
                log.warning("%s", problem)
            relations = load_stored_records(workspace)
            arguments = match_arguments(workspace, relations, texts, includes_linked)
            scope = find_erasure_scope(relations, arguments, includes_linked)
            contacts = _fetch_sent_contacts(relations, set(scope.erased_ids), arguments)
        removal_files = _write_removal_files(project, contacts, now)
        existing_tombstones = workspace.tombstones
        # Once the tombstones are on disk, any later command completes the erasure.
        tombstones = create_tombstones(get_project_id(project), scope.tombstone_keys)
        if new_tombstones := tombstones - existing_tombstones.hashes:
            write_tombstones(project, new_tombstones)
        is_compacted = purge_erased_data(
            project, Tombstones(existing_tombstones.hashes | new_tombstones)
        )
        remove_opted_out_members(project, now)
    if not is_compacted:
        raise StoreError(
            "The erased ids were deleted from every table, but another program is still reading "
            "an older state of the database, so the deleted rows remain in its files. Close that "
            "program and repeat the command to remove them. "
            f"To remove the people from your lists, use {' and '.join(map(str, removal_files))}."
        )
    remaining_arguments = [
        argument
        for argument in arguments
        if (argument.named_ids | argument.similar_ids).isdisjoint(scope.erased_ids)
    ]
    already_erased = [
        argument for argument in remaining_arguments if argument.has_tombstone(existing_tombstones)
    ]
    return Erasure(
        list(scope.erased_ids.values()),
        list(scope.linked_ids.values()),
        len({argument.text for argument in arguments if argument not in remaining_arguments}),
        already_erased,
        [argument for argument in remaining_arguments if argument not in already_erased],
        *removal_files,
    )


def _fetch_sent_contacts(
    relations: Relations, ids: set[int], arguments: Sequence[Argument]
) -> pa.Table:
    """Return every id and contact under which the erased persons may have been exported."""
    stored_contacts = relations.fetch_table(
        "SELECT DISTINCT consumer_id, email, phone FROM linked_records "
        "SEMI JOIN ids ON id_key = key ORDER BY ALL",
        ids=build_key_table(ids),
    )
    argument_rows = [{_get_column_name(argument): argument.text} for argument in arguments]
    return pa.concat_tables(
        [stored_contacts, pa.Table.from_pylist(argument_rows, EMPTY_CONTACTS.schema)]
    )


def _get_column_name(argument: Argument) -> str:
    """Return the column of a contact table in which the text of `argument` belongs."""
    if argument.is_email:
        return EMAIL
    return PHONE if argument.keys[Kind.PHONE] else CONSUMER_ID


def _write_removal_files(project: Project, contacts: pa.Table, now: datetime) -> tuple[Path, Path]:
    """Write one file of Google hashes and one of ids for `contacts`, and return their paths.

    The ids need a separate file because Google rejects additional columns.
    """
    name = f"removal-{now.astimezone():%Y%m%d-%H%M%S}-{uuid4().hex[:4]}"
    hashes_path, ids_path = (
        project.root / REMOVALS_DIRECTORY / f"{name}{suffix}.csv" for suffix in ("", "-ids")
    )
    hashes = build_google_hashes(contacts, project.consumers.phone_region)
    write_output(project, deduplicate_hashes(hashes), hashes_path)
    ids = pc.unique(contacts[CONSUMER_ID].drop_null()).sort()
    write_output(project, pa.table({CONSUMER_ID: ids}), ids_path)
    return hashes_path, ids_path
