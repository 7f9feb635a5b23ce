"""Updating the opt-out ledger with the opt-outs that are currently in the sources.

Defines `ledger_opt_outs` (the opt-outs), `ledger_identifiers` (their ids and contacts) and
`ledger_matches` (the ids that they match).

`ledger_opt_outs` has the stored columns that `storage/ledger.py` lists, and two more.
`is_in_source` is true if a source still has the opt-out. `is_current` also requires that the id has
no later value, such as an empty one, that is neither a yes nor an opt-out.
"""

from datetime import datetime

from topeka.consent.statuses import IS_OPT_OUT, IS_YES
from topeka.identity.entries import CONTACT, EXACT_ID, Kind
from topeka.identity.matching import match_entries
from topeka.identity.persons import build_shared_contact_condition
from topeka.relations import Relations
from topeka.storage.ledger import LIST_ORIGIN
from topeka.storage.scores.records import RECORD_TIME

IS_FROM_LIST = f"origin = '{LIST_ORIGIN}'"


def merge_opt_outs(relations: Relations, now: datetime) -> None:
    """Create `ledger_opt_outs` from the stored opt-outs, consent statuses and `list_entries`."""
    relations.create_view(
        "source_opt_outs",
        f"""
        SELECT origin, id_key AS entry_key, loose_key, source, row_number,
            {RECORD_TIME} AS refused_at, false AS follows_yes, true AS is_current
        FROM single_suppressing_statuses JOIN source_files USING (source_key)
        WHERE {IS_OPT_OUT} AND id_key != 0
        UNION ALL (
            SELECT DISTINCT ON (origin, id_key)
                origin, id_key, loose_key, source, row_number, {RECORD_TIME},
                (origin, id_key, source_key) IN (
                    SELECT origin, id_key, source_key FROM repeated_statuses WHERE {IS_YES}),
                is_latest
            FROM repeated_suppressing_statuses WHERE {IS_OPT_OUT}
            ORDER BY is_latest DESC, file_order, time_of_day)
        UNION ALL
        SELECT DISTINCT origin, key, 0::UBIGINT, NULL, NULL, NULL, false, true
        FROM anonymous_opt_outs
        UNION ALL
        SELECT DISTINCT '{LIST_ORIGIN}', entry_key, 0::UBIGINT, NULL, NULL, NULL, false, true
        FROM list_entries""",
    )
    # Most opt-outs are in the source, so join only the stored columns that it cannot supply.
    relations.create_table(
        "ledger_opt_outs",
        f"""
        SELECT origin, entry_key, loose_key, source, row_number,
            greatest(incoming.refused_at, stored.refused_at) AS refused_at, follows_yes,
            coalesce(recorded_at, {now.timestamp()}::DOUBLE) AS recorded_at,
            coalesce(is_lifted AND NOT is_current, false) AS is_lifted, is_current,
            true AS is_in_source
        FROM source_opt_outs AS incoming LEFT JOIN (
            SELECT origin, entry_key, refused_at, recorded_at, is_lifted FROM stored_opt_outs
        ) AS stored USING (origin, entry_key)""",
    )
    # A resubscribed opt-out is kept only while its record could be mistaken for a new opt-out.
    relations.execute("""
        INSERT INTO ledger_opt_outs BY NAME SELECT *, false AS is_current, false AS is_in_source
        FROM stored_opt_outs ANTI JOIN ledger_opt_outs USING (origin, entry_key)
        WHERE NOT is_lifted""")
    # An id that was published together with the opted-out id is not a variant of it (7 for 007).
    relations.execute("""
        UPDATE ledger_opt_outs SET loose_key = 0 WHERE NOT is_in_source AND entry_key IN (
            SELECT former.id_key FROM (
                FROM replaced_records SEMI JOIN (FROM ledger_opt_outs WHERE NOT is_in_source)
                ON id_key = entry_key
            ) AS former JOIN (
                SELECT id_key, loose_key FROM replaced_records
                UNION ALL SELECT id_key, loose_key FROM unchanged_records
            ) AS other ON former.loose_key = other.loose_key AND former.id_key != other.id_key)""")
    relations.create_view("active_opt_outs", "FROM ledger_opt_outs WHERE NOT is_lifted")


def define_anonymous_opt_outs(relations: Relations) -> None:
    """Create `anonymous_opt_outs`: the contacts of the opted-out records that have no id."""
    relations.create_table(
        "anonymous_opt_outs",
        f"""
        SELECT origin, unnest(contact_keys) AS key
        FROM (FROM consent_statuses WHERE id_key = 0 AND {IS_OPT_OUT})
        JOIN (FROM records WHERE id_key = 0) USING (source_key, row_number)""",
    )


def collect_identifiers(relations: Relations) -> None:
    """Create two tables with the ids and contacts of the opt-outs that are in effect.

    `current_contacts` has the contacts in the current records of the opted-out ids.
    `other_identifiers` has the rest: those of suppression list entries, of opt-outs that have left
    the source, and of changed or deleted records. Only `other_identifiers` needs matching, because
    `persons` already links the current contacts.
    """
    relations.create_table(
        "other_identifiers",
        f"""
        FROM stored_identifiers SEMI JOIN active_opt_outs USING (entry_key)
        WHERE kind != {Kind.RECORD_CONTACT}
        UNION SELECT entry_key, kind, key FROM list_entries
        UNION SELECT entry_key, unnest([{Kind.ID}, {Kind.LOOSE_ID}]::UTINYINT[]),
            unnest([entry_key, loose_key])
        FROM active_opt_outs WHERE NOT is_in_source AND NOT {IS_FROM_LIST}""",
    )
    relations.create_view(
        "opted_out_ids",
        f"""
        SELECT entry_key, key AS id_key FROM other_identifiers WHERE kind & {EXACT_ID} > 0
        UNION ALL
        SELECT entry_key, entry_key FROM active_opt_outs
        WHERE is_in_source AND NOT {IS_FROM_LIST}""",
    )
    relations.create_table("current_contacts", _build_contacts_query("records", "opted_out_ids"))
    # A record that was deleted or changed since the previous run still supplies its contacts.
    relations.create_table(
        "former_contacts",
        f"""FROM (
            FROM stored_identifiers WHERE kind = {Kind.RECORD_CONTACT}
            UNION ALL SELECT key, {Kind.RECORD_CONTACT}::UTINYINT, key FROM anonymous_opt_outs
            UNION ALL {_build_contacts_query("replaced_records", "opted_out_ids")}
        ) ANTI JOIN current_contacts USING (entry_key, key)""",
    )
    relations.execute("""
        INSERT INTO other_identifiers
        SELECT DISTINCT * FROM former_contacts SEMI JOIN active_opt_outs USING (entry_key)""")


def match_identifiers(relations: Relations) -> None:
    """Match the opt-outs' ids and contacts to the ids in the source.

    Creates `ledger_matches`, with the matches, and `ledger_identifiers`, with all identifiers to
    store. If a suppression list entry matches an id unambiguously, that id and its contacts are
    added to the entry's identifiers. Requires the relation `persons`.
    """
    match_entries(relations, "other_identifiers", "ledger_matches", "contact_holders")
    relations.create_table(
        "listed_ids",
        f"""
        WITH matches AS (
            FROM ledger_matches SEMI JOIN (FROM active_opt_outs WHERE {IS_FROM_LIST})
            USING (entry_key))
        FROM (
            SELECT entry_key, id_key FROM matches WHERE kind = {Kind.LOOSE_ID}
            UNION
            SELECT entry_key, id_key FROM matches
            WHERE kind & {CONTACT} > 0 AND NOT {build_shared_contact_condition("key")}
            -- A phone that several ids have may be a household's or a switchboard.
            QUALIFY kind != {Kind.PHONE} OR count(*) OVER (PARTITION BY entry_key, kind, key) = 1
        ) ANTI JOIN (FROM matches WHERE kind & {EXACT_ID} > 0) USING (entry_key, id_key)""",
    )
    relations.execute(
        f"INSERT INTO other_identifiers SELECT entry_key, {Kind.RECORD_ID}, id_key FROM listed_ids"
    )
    relations.execute(
        f"INSERT INTO current_contacts {_build_contacts_query('linked_records', 'listed_ids')}"
    )
    relations.create_view(
        "ledger_identifiers", "FROM current_contacts UNION ALL FROM other_identifiers"
    )


def _build_contacts_query(records: str, ids: str) -> str:
    """Return a query for the contact keys that the relation `records` has for some ids.

    `ids` names a relation with `entry_key` and `id_key`. The result has the columns `entry_key`,
    `kind` and `key`.
    """
    return f"""
        SELECT entry_key, {Kind.RECORD_CONTACT}::UTINYINT AS kind, unnest(contact_keys) AS key
        FROM {records} JOIN {ids} USING (id_key)"""


def count_list_matches(relations: Relations) -> tuple[int, int]:
    """Return the number of distinct suppression list entries, and how many match an id."""
    [(listed_count, matched_count)] = relations.fetch_rows(f"""
        SELECT count(*), count(*) FILTER (entry_key IN (SELECT entry_key FROM ledger_matches))
        FROM ledger_opt_outs WHERE {IS_FROM_LIST} AND is_current""")
    return listed_count, matched_count


def count_missing_opt_outs(relations: Relations) -> int:
    """Return the number of ids and list entries whose recorded opt-out is no longer in any source.

    An entry does not count if the list still has the same person under another identifier.
    """
    relations.create_table("missing_opt_outs", "FROM active_opt_outs WHERE NOT is_current")
    if not relations.fetch_value("SELECT count(*) FROM missing_opt_outs"):
        return 0
    return int(
        relations.fetch_value(f"""
            WITH unlisted AS (
                FROM other_identifiers SEMI JOIN missing_opt_outs USING (entry_key)
                WHERE kind & {Kind.ID | CONTACT} > 0 AND key NOT IN (
                    SELECT key FROM ledger_identifiers SEMI JOIN list_entries USING (entry_key)))
            SELECT count(DISTINCT entry_key) FROM missing_opt_outs
            WHERE NOT {IS_FROM_LIST} OR entry_key IN (SELECT entry_key FROM unlisted)""")
    )
