"""Matching the entries of a list to ids: by exact id, by a variant of it, and by contact."""

from topeka.identity.entries import ANY_CONTACT, EXACT_ID, Kind
from topeka.identity.persons import build_shared_contact_condition
from topeka.relations import Relations


def match_entries(
    relations: Relations, entries: str, result: str, contacts: str = "contacts"
) -> None:
    """Create the table `result`, which pairs each row of `entries` with the ids that it matches.

    `entries` names a table of identifiers with the columns `entry_key`, `kind` and `key`, and
    `result` adds `id_key`. An entry matches by exact id and by contact. If it has no exact match,
    it also matches ids that differ only in formatting.

    Requires the relations of `resolve_persons`. `contacts` may name a subset of the `contacts`
    view, provided that it has all the contacts of `entries`.
    """
    relations.create_table(
        result,
        f"""
        SELECT DISTINCT entry_key, kind, key, id_key
        FROM linked_records JOIN (FROM {entries} WHERE kind & {EXACT_ID} > 0) ON id_key = key""",
    )
    # An id matches loosely only if it has no exact match. Once a record has supplied the entry's
    # contacts, they decide whether a variant of the id is the same person.
    relations.execute(f"""
        INSERT INTO {result}
        SELECT DISTINCT entry_key, kind, key, id_key
        FROM linked_records JOIN (
            FROM {entries} ANTI JOIN {result} USING (entry_key) WHERE kind = {Kind.LOOSE_ID}
        ) ON loose_key = key
        WHERE key != 0 AND id_key != 0 AND (len(contact_keys) = 0 OR entry_key NOT IN (
            SELECT entry_key FROM {entries} WHERE kind = {Kind.RECORD_CONTACT}))""")
    # A shared contact counts only if the entry itself has it, and has no other kind of identifier.
    relations.execute(f"""
        INSERT INTO {result}
        WITH flagged AS (
            SELECT *, {build_shared_contact_condition("key")} AS is_shared FROM {entries}),
        other_kinds AS (
            SELECT entry_key, bit_or(kind) AS kinds FROM flagged
            WHERE NOT is_shared AND kind < {Kind.RECORD_ID}
                AND entry_key IN (SELECT entry_key FROM flagged WHERE is_shared)
            GROUP BY entry_key),
        usable AS (
            FROM flagged LEFT JOIN other_kinds USING (entry_key)
            WHERE kind & {ANY_CONTACT} > 0 AND (
                NOT is_shared OR kind & {Kind.AS_ID} > 0
                OR (kind != {Kind.RECORD_CONTACT} AND coalesce(kinds, 0) & ~kind = 0)))
        SELECT DISTINCT entry_key, kind, key, id_key FROM {contacts} JOIN usable USING (key)""")
