"""Collecting all stored data about one person, for an access request."""

from datetime import UTC, datetime
from itertools import product
from typing import Any

import numpy as np
import pyarrow as pa

from topeka.config.project import Project
from topeka.consent.blocklist import fetch_block_reasons
from topeka.consent.opt_outs import Workspace, open_workspace, resolve_current_opt_outs
from topeka.erasure.recovery import acquire_read_lock
from topeka.errors import TopekaError
from topeka.identity.entries import Kind
from topeka.identity.keys import get_id_keys
from topeka.identity.persons import find_linked_ids
from topeka.relations import Relations
from topeka.schemas import score_file as columns
from topeka.schemas.score_file import SUPPRESSION_REASONS, ConsentStatus, RecordStatus
from topeka.scoring.published_records import load_published_records
from topeka.storage.campaigns import IS_CONTROL, SENT_AT, read_campaign_members, read_campaigns
from topeka.storage.database import tables
from topeka.storage.database.connection import CONTROL, TARGET, list_stores, open_transaction
from topeka.subject_requests.lookup import (
    Argument,
    build_key_table,
    fetch_id_texts,
    load_stored_records,
    match_arguments,
)

Row = dict[str, Any]

_COLUMN_GROUPS = {
    "features": columns.FEATURE,
    "matches": columns.MATCH,
    "where": columns.WHERE,
    "carry": columns.CARRY,
    "audit": columns.AUDIT,
}


def collect_personal_data(project: Project, text: str, now: datetime) -> Row:
    """Return all stored data about the id, email or phone `text`, as `show --json` prints it.

    Raises TopekaError if nothing is stored.
    """
    with acquire_read_lock(project), open_workspace(project) as workspace:
        resolve_current_opt_outs(workspace, now)
        relations = load_stored_records(workspace)
        [argument] = match_arguments(workspace, relations, [text])
        ids = fetch_id_texts(relations, argument.named_ids)
        id_keys = np.array(list(ids), np.uint64)
        linked_keys = set(find_linked_ids(relations, id_keys).tolist()) | argument.similar_ids
        reasons = set(fetch_block_reasons(workspace.relations, id_keys).tolist())
        result: Row = {
            "ids": list(ids.values()),
            "linked_ids": list(fetch_id_texts(relations, linked_keys - ids.keys()).values()),
            "erased": argument.has_tombstone(workspace.tombstones),
            "suppressed_by": [
                name for name, status in SUPPRESSION_REASONS.items() if status in reasons
            ],
            "records": _fetch_records(workspace, argument),
            **_read_table_rows(project, list(workspace.manifest.rules), list(ids.values())),
            "campaigns": _read_campaign_rows(project, ids),
            "opt_outs": _fetch_opt_outs(relations, argument),
        }
    if not any(value for name, value in result.items() if name != "linked_ids"):
        similar_ids = ", ".join(result["linked_ids"][:5])
        hint = f" Ids of similar spelling: {similar_ids}." if similar_ids else ""
        raise TopekaError(f"Nothing is stored under that id, email or phone.{hint}")
    return result


def _fetch_records(workspace: Workspace, argument: Argument) -> list[Row]:
    """Return the published records that `argument` matches, formatted for `topeka show`.

    They are the records of its ids, and the records without an id that have its email or phone.
    Erased records are omitted.
    """
    records = load_published_records(workspace).fetch_table(
        f"""
        FROM records JOIN source_files USING (source_key)
        WHERE status NOT IN ({RecordStatus.SUSPECT}, {RecordStatus.ERASED}) AND (
            id_key IN (FROM ids)
            OR (id_key = 0 AND list_has_any(contact_keys, (SELECT list(key) FROM named_contacts))))
        ORDER BY file_index, row_number""",
        ids=build_key_table(argument.named_ids),
        named_contacts=build_key_table(argument.contact_keys),
    )
    return list(map(_format_record, records.to_pylist()))


def _format_record(stored_record: Row) -> Row:
    """Convert a row of a score file to its representation in the output of `show`."""
    # Only NaN differs from itself.
    record = {name: None if value != value else value for name, value in stored_record.items()}

    def select_columns_by_prefix(prefix: str) -> Row:
        return {
            name.removeprefix(prefix): value
            for name, value in record.items()
            if name.startswith(prefix)
        }

    updated = record[columns.UPDATED_DAY_FIRST if record["day_first"] else columns.UPDATED]
    statuses = select_columns_by_prefix(columns.CONSENT_STATUS).items()
    return {
        **{
            name: record[name]
            for name in (columns.CONSUMER_ID, *columns.CONTACTS, "source", "row_number")
        },
        "updated": None if record[columns.IS_MALFORMED] else _to_datetime(updated),
        "predicted_salary": record[columns.SALARY],
        "answers": {
            name: _format_consent_status(ConsentStatus(status))
            for name, status in statuses
            if status != ConsentStatus.UNREAD
        },
        **{group: select_columns_by_prefix(prefix) for group, prefix in _COLUMN_GROUPS.items()},
        "faults": [
            f"{error['column_name'] or 'whole row'}: {error['reason']}"
            for error in record["faults"] or ()
        ],
    }


def _format_consent_status(status: ConsentStatus) -> str:
    names = (
        (ConsentStatus.UNCLEAR, "unclear"),
        (ConsentStatus.OPT_OUT, "opted out"),
        (ConsentStatus.EMPTY, "empty"),
    )
    fallback = "no consent" if status & ConsentStatus.SUPPRESSED else "allowed"
    return next((name for flag, name in names if status & flag), fallback)


def _read_table_rows(
    project: Project, audiences: list[str], ids: list[str]
) -> dict[str, list[Row]]:
    """Return the audience memberships, history and former contacts of `ids` from every store."""
    memberships = list[Row]()
    history = list[Row]()
    former_contacts = list[Row]()
    for store, consumer_id in product(list_stores(project), ids):
        with open_transaction(store) as connection:
            for table, audience in product((TARGET, CONTROL), audiences):
                if row := tables.read_member(connection, table, audience, consumer_id):
                    memberships.append({"table": table, **row})
            events = tables.read_history(connection, consumer_id)
            history += [{columns.CONSUMER_ID: consumer_id, **event} for event in events]
            former_contacts += tables.read_former_contacts_by_id(connection, consumer_id)
    return {"audiences": memberships, "history": history, "former_contacts": former_contacts}


def _read_campaign_rows(project: Project, ids: dict[int, str]) -> list[Row]:
    """Return a row for each campaign membership of `ids`, which maps id keys to their texts."""
    rows = []
    for campaign in read_campaigns(project, skip_damaged=True):
        members: pa.Table = read_campaign_members(project, campaign)
        is_requested = np.isin(get_id_keys(members), np.array(list(ids), np.uint64))
        rows += [
            {
                "campaign": campaign.name,
                columns.CONSUMER_ID: ids[member[columns.KEY]],
                "group": "control" if member[IS_CONTROL] else "sent",
                "joined_at": _to_datetime(member[SENT_AT]),
            }
            for member in members.filter(is_requested).to_pylist()
        ]
    return rows


def _fetch_opt_outs(relations: Relations, argument: Argument) -> list[Row]:
    """Return the recorded opt-outs that match `argument`, its ids, or the contacts of those ids."""
    rows = relations.fetch_rows(
        """
        WITH own_keys AS MATERIALIZED (
            FROM named UNION SELECT key FROM contacts WHERE id_key IN (FROM named))
        SELECT origin, recorded_at, is_current FROM active_opt_outs
        SEMI JOIN stored_opt_outs USING (origin, entry_key)
        WHERE entry_key IN (FROM own_keys) OR entry_key IN (
            SELECT entry_key FROM stored_identifiers WHERE key IN (FROM own_keys))
        ORDER BY 2, 1""",
        named=build_key_table(argument.named_ids | argument.contact_keys | argument.keys[Kind.ID]),
    )
    return [
        {
            "origin": origin.replace(columns.CONSENT_STATUS, "column ", 1),
            "recorded_at": _to_datetime(recorded_at),
            "in_source": is_current,
        }
        for origin, recorded_at, is_current in rows
    ]


def _to_datetime(timestamp: float | None) -> datetime | None:
    return None if timestamp is None else datetime.fromtimestamp(round(timestamp), UTC)
