"""Removing opted-out members without scoring, after a failed scoring run or an erasure."""

from collections.abc import Callable
from datetime import datetime
from itertools import product

import numpy as np
import pyarrow as pa
import sqlalchemy as sa

from topeka.audience.diff import read_published_members
from topeka.audience.history import CHANGED_RECORD, OPTED_OUT
from topeka.audience.member_contacts import append_contacts, drop_members_without_contacts
from topeka.config.project import Project
from topeka.consent.blocklist import fetch_block_reasons, is_consent_reason
from topeka.consent.opt_outs import open_workspace, resolve_current_opt_outs
from topeka.erasure.recovery import recover_state
from topeka.errors import TopekaError, log
from topeka.formatting import format_person_count
from topeka.identity.keys import concatenate_keys, get_id_keys
from topeka.scoring.published_records import MERGED_BLOCKLIST_QUERY, load_published_records
from topeka.storage.database import tables
from topeka.storage.database.connection import CONTROL, TARGET, open_transaction
from topeka.storage.database.runs import format_timestamp
from topeka.storage.files import sync_to_disk
from topeka.storage.manifest import save_manifest
from topeka.storage.scores.parquet import delete_unreferenced_score_files, write_parquet


def remove_opted_out_members(project: Project, now: datetime) -> int:
    """Remove the blocklisted ids from the published audiences, and return their count.

    The opt-outs in the current sources are first added to the ledger. An unreadable file is logged
    and skipped. Removals from `target_audience` are written to the history. The caller must hold
    the scoring lock.
    """
    recover_state(project)
    if not project.settings.consumers:
        return 0
    with open_workspace(project) as workspace:
        opt_outs = resolve_current_opt_outs(workspace, now)
        manifest = workspace.manifest
        for problem in opt_outs.problems:
            log.info("Opt-outs may be missing. %s", problem)
        relations = load_published_records(workspace)
        blocked_members = {}
        with open_transaction(project) as connection:
            for table, audience in product((TARGET, CONTROL), manifest.rules):
                members = read_published_members(connection, table, audience)
                reasons = fetch_block_reasons(workspace.relations, get_id_keys(members))
                members = members.append_column("reason", [reasons])
                blocked_members[table, audience] = members.filter(reasons > 0)
        removed_count = len(np.unique(concatenate_keys(map(get_id_keys, blocked_members.values()))))
        with open_transaction(project, write=True) as connection:
            opt_outs.store_ledger(connection)
            if removed_count:
                blocklist_name = write_parquet(
                    workspace.score_directory, relations.fetch_table(MERGED_BLOCKLIST_QUERY)
                )
                sync_to_disk(workspace.score_directory)
                save_manifest(
                    connection,
                    manifest.model_copy(update={"snapshots": {}, "blocklist": blocklist_name}),
                )
            for (table, audience), members in blocked_members.items():
                tables.remove_members(connection, table, audience, members)
                if table == TARGET:
                    _record_departures(
                        connection, audience, append_contacts(members, relations), now
                    )
    delete_unreferenced_score_files(project)
    return removed_count


def _record_departures(
    connection: sa.Connection, audience: str, members: pa.Table, now: datetime
) -> None:
    """Write the history rows and former contacts of the removed `members`."""
    has_opted_out = is_consent_reason(members["reason"].to_numpy())
    timestamp = format_timestamp(now)
    for reason, row_mask in ((OPTED_OUT, has_opted_out), (CHANGED_RECORD, ~has_opted_out)):
        tables.write_history(
            connection, audience, tables.LEFT, reason, members.filter(row_mask), timestamp
        )
    tables.write_former_contacts(
        connection, audience, drop_members_without_contacts(members), timestamp
    )


def apply_opt_outs_after_failure(
    error: TopekaError, remove_members: Callable[[], int]
) -> TopekaError:
    """Call `remove_members` after a failed run, and return `error` with the outcome appended.

    `remove_members` returns how many opted-out members it removed. If it removes none, or raises
    the same error again, `error` is returned unchanged.
    """
    note = ""
    try:
        if removed_count := remove_members():
            note = f"Opt-outs still took effect: {format_person_count(removed_count)} removed."
    except TopekaError as removal_error:
        if str(removal_error) != str(error):
            note = f"Opt-outs could not be applied: {removal_error}"
    separator = "\n" if "\n" in str(error) else " "  # keeps a suggested settings line copyable
    return type(error)(f"{error}{separator}{note}") if note else error
