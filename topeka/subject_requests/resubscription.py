"""Reversing recorded opt-outs that are no longer in any source."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime

import numpy as np
import pyarrow as pa

from topeka.config.project import Project
from topeka.consent.blocklist import fetch_block_reasons
from topeka.consent.opt_outs import open_workspace, resolve_current_opt_outs
from topeka.erasure.recovery import acquire_write_lock
from topeka.identity.contacts import compute_email_keys
from topeka.identity.entries import EMPTY_ENTRIES, Kind
from topeka.identity.keys import hash_strings
from topeka.identity.persons import build_shared_contact_condition, resolve_persons
from topeka.relations import Relations
from topeka.schemas.score_file import EMAIL, RecordStatus
from topeka.storage.database.connection import open_transaction
from topeka.storage.scores.records import fetch_latest_records
from topeka.subject_requests.lookup import Argument, parse_arguments


@dataclass
class Resubscription:
    """The number of opt-outs that were reversed, and the arguments that failed, by reason."""

    resubscribed_count: int = 0  # ids and entries of the suppression list
    # The arguments that remain suppressed or match no opt-out, by reason.
    still_in_source: list[Argument] = field(default_factory=list)
    linked: list[Argument] = field(default_factory=list)  # suppressed by another id
    erased: list[Argument] = field(default_factory=list)
    unmatched: list[Argument] = field(default_factory=list)


def resubscribe_persons(project: Project, texts: Sequence[str], now: datetime) -> Resubscription:
    """Reverse the recorded opt-outs that match the ids, emails and phones in `texts`.

    Only an opt-out that is in the ledger but no longer in any source is reversed. If `texts` is
    empty, all such opt-outs are reversed.
    """
    arguments, entries = parse_arguments(texts, project.consumers.phone_region)
    id_keys = hash_strings([argument.text for argument in arguments])
    result = Resubscription()
    with acquire_write_lock(project), open_workspace(project) as workspace:
        relations = workspace.relations

        def mark_resubscribed() -> None:
            _match_opt_outs(relations, entries, id_keys)
            condition = "NOT is_current AND NOT is_lifted"
            if texts:
                condition += " AND entry_key IN (SELECT entry_key FROM named_opt_outs)"
            result.resubscribed_count = relations.fetch_value(
                f"SELECT count(DISTINCT entry_key) FROM ledger_opt_outs WHERE {condition}"
            )
            relations.execute(f"UPDATE ledger_opt_outs SET is_lifted = true WHERE {condition}")

        opt_outs = resolve_current_opt_outs(workspace, now, mark_resubscribed)
        # An opt-out in an unreadable file would be mistaken for a missing one.
        opt_outs.require_complete()
        with open_transaction(project, write=True) as connection:
            opt_outs.store_ledger(connection)
        is_in_source = dict(
            relations.fetch_rows(
                "SELECT argument_index, bool_or(is_current) FROM named_opt_outs GROUP BY ALL"
            )
        )
        reasons = fetch_block_reasons(relations, id_keys)
    for index, argument in enumerate(arguments):
        keys = np.array([id_keys[index], *argument.contact_keys], np.uint64)
        if reasons[index] == RecordStatus.ERASED or workspace.tombstones.contains_keys(keys).any():
            result.erased.append(argument)
        elif is_in_source.get(index):
            result.still_in_source.append(argument)
        elif reasons[index] == RecordStatus.OPTED_OUT:
            result.linked.append(argument)
        elif index not in is_in_source:
            result.unmatched.append(argument)
    return result


def _match_opt_outs(relations: Relations, entries: pa.Table, id_keys: np.ndarray) -> None:
    """Create `named_opt_outs(argument_index, entry_key, is_current)`: each argument's opt-outs.

    `entries` has the arguments' id and contact keys, and `id_keys` has each argument's key as an
    id. An id also matches through its record's email, under which a merged duplicate may have opted
    out.
    """
    resolve_persons(relations)
    indices, keys = compute_email_keys(fetch_latest_records(relations, id_keys, [EMAIL])[EMAIL])
    kinds = np.full(len(keys), Kind.RECORD_CONTACT, np.uint8)
    emails = pa.table([indices.astype(np.uint64), kinds, keys], schema=EMPTY_ENTRIES.schema)
    relations.create_table(
        "named_opt_outs",
        f"""
        WITH identifiers AS MATERIALIZED (
            SELECT entry_key, key FROM stored_identifiers
            UNION ALL SELECT entry_key, key FROM list_entries
            UNION ALL SELECT entry_key, entry_key FROM ledger_opt_outs),
        arguments_that_are_ids AS (
            SELECT entry_key FROM entries WHERE kind = {Kind.ID} AND (
                key IN (SELECT id_key FROM records) OR key IN (SELECT key FROM identifiers))),
        named_keys AS (
            SELECT entry_key AS argument_index, key FROM entries
            WHERE kind != {Kind.LOOSE_ID}
                AND NOT (kind = {Kind.PHONE} AND entry_key IN (FROM arguments_that_are_ids))
            UNION SELECT entry_key, key FROM emails
                WHERE NOT {build_shared_contact_condition("key")})
        SELECT DISTINCT argument_index, entry_key, is_current
        FROM named_keys JOIN identifiers USING (key) JOIN active_opt_outs USING (entry_key)""",
        entries=entries,
        emails=emails,
    )
