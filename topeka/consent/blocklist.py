"""The blocklist: every id that must not be advertised to, with the reason."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from topeka.consent.opt_out_ledger import IS_FROM_LIST
from topeka.consent.statuses import IS_OPT_OUT
from topeka.identity.entries import ANY_CONTACT
from topeka.identity.keys import Keys, Mask
from topeka.identity.persons import build_shared_contact_condition
from topeka.relations import Relations
from topeka.schemas.score_file import AgeGroup, RecordStatus, Statuses

_IS_LATEST = """(id_key NOT IN (SELECT id_key FROM latest_positions)
    OR (id_key, source_key, row_number) IN (FROM latest_positions))"""


def build_blocklist(relations: Relations, admits_unknown_age: bool) -> None:
    """Define the relations `blocklist(id_key, reason)` and `blocked_contacts(key)`.

    An opt-out, an erasure or a malformed row blocks every id of the person, and a lack of consent
    blocks only one id. If `admits_unknown_age` is true, an id of unknown age is blocked if another
    record of the person is a minor's.

    `reason` is a RecordStatus, in which INVALID stands for a malformed row. A blocked contact is
    never exported, even if too many ids share it for it to block any of them. Nothing is written to
    the project's database.
    """
    _define_malformed_rows(relations)
    _define_erased_records(relations)
    relations.create_table(
        "blocked_seeds",
        f"""
        SELECT entry_key AS id_key, {RecordStatus.OPTED_OUT} AS reason
        FROM active_opt_outs WHERE NOT {IS_FROM_LIST}
        UNION ALL SELECT id_key, {RecordStatus.OPTED_OUT} FROM ledger_matches
        UNION ALL SELECT id_key, {RecordStatus.ERASED} FROM erased_records
        UNION ALL SELECT id_key, {RecordStatus.INVALID} FROM malformed_rows WHERE is_latest
        UNION ALL
        SELECT id_key, reason FROM contacts JOIN (
            FROM (
                SELECT key, {RecordStatus.INVALID} AS reason FROM malformed_contacts
                UNION ALL
                SELECT unnest(contact_keys), {RecordStatus.ERASED} FROM erased_records
                WHERE id_key = 0
            ) WHERE NOT {build_shared_contact_condition("key")}
        ) USING (key)""",
    )
    minors_query = f"""
        UNION ALL
        SELECT id_key, {RecordStatus.MINOR}
        FROM (FROM records WHERE age_group = {AgeGroup.UNKNOWN} AND {_IS_LATEST})
        LEFT JOIN persons USING (id_key)
        WHERE coalesce(person_key, id_key) IN (
            SELECT coalesce(person_key, id_key) FROM records LEFT JOIN persons USING (id_key)
            WHERE age_group = {AgeGroup.MINOR})"""
    # A seed blocks every id of its person. A lack of consent blocks only the id itself.
    relations.create_table(
        "blocklist",
        f"""
        SELECT id_key, max(reason)::TINYINT AS reason FROM (
            FROM blocked_seeds
            UNION ALL
            SELECT id_key, reason FROM persons JOIN (
                SELECT DISTINCT person_key, reason FROM blocked_seeds JOIN persons USING (id_key)
            ) USING (person_key)
            UNION ALL
            SELECT id_key, {RecordStatus.NO_CONSENT} FROM suppressing_statuses
            WHERE NOT {IS_OPT_OUT} AND file_order = 0
            {minors_query if admits_unknown_age else ""}
        ) WHERE id_key != 0 GROUP BY id_key""",
    )
    # A published id whose variant is now in the source, such as 7 for 007, gets its reason.
    relations.create_table(
        "variant_ids",
        """
        SELECT DISTINCT former_record.id_key, reason
        FROM (FROM linked_records WHERE snapshot > 0 AND loose_key != 0) AS former_record
        JOIN (FROM records JOIN blocklist USING (id_key)) AS current_record
        USING (loose_key)
        WHERE former_record.id_key != current_record.id_key
            AND former_record.id_key NOT IN (SELECT id_key FROM blocklist)""",
    )
    relations.execute("""
        INSERT INTO blocklist SELECT id_key, max(reason) FROM variant_ids
        WHERE id_key NOT IN (SELECT id_key FROM records SEMI JOIN variant_ids USING (id_key))
        GROUP BY id_key""")
    relations.execute("DROP TABLE blocked_seeds")
    relations.create_view(
        "blocked_contacts",
        f"""
        SELECT key FROM ledger_identifiers WHERE kind & {ANY_CONTACT} > 0
        UNION ALL SELECT key FROM malformed_contacts
        UNION ALL SELECT unnest(contact_keys) FROM erased_records WHERE is_erased""",
    )


def fetch_block_reasons(relations: Relations, id_keys: Keys, table: str = "blocklist") -> Statuses:
    """Return each id's reason in the blocklist `table`, or VALID if it is not blocked."""
    ids = pa.table({"id_key": id_keys})
    rows = relations.fetch_table(f"FROM {table} SEMI JOIN ids USING (id_key)", ids=ids)
    reasons = rows["reason"].take(pc.index_in(ids["id_key"], rows["id_key"].combine_chunks()))
    return np.asarray(reasons.fill_null(RecordStatus.VALID), np.int8)


def is_consent_reason(reasons: Statuses) -> Mask:
    """Return a mask of the `reasons` that are a lack of consent, an opt-out or an erasure.

    The other reasons for blocking an id are its age and a malformed row.
    """
    return reasons >= RecordStatus.NO_CONSENT.value


def _define_malformed_rows(relations: Relations) -> None:
    """Define `malformed_rows`, the malformed records, and `malformed_contacts`, their contacts.

    A malformed row may contain an opt-out, so it blocks its contacts until one of its ids has a
    later, well-formed record.
    """
    relations.create_table(
        "malformed_rows",
        f"""SELECT id_key, source_key, row_number, suspect_contact_keys, {_IS_LATEST} AS is_latest
        FROM records WHERE is_malformed""",
    )
    relations.create_view(
        "malformed_contacts",
        """
        SELECT unnest(suspect_contact_keys) AS key FROM malformed_rows ANTI JOIN (
            FROM malformed_rows WHERE NOT is_latest
                AND id_key NOT IN (SELECT id_key FROM malformed_rows WHERE is_latest)
        ) USING (source_key, row_number)""",
    )


def _define_erased_records(relations: Relations) -> None:
    """Create `erased_records`, which has the records that a tombstone erases or suppresses."""
    relations.create_table(
        "erased_records",
        f"""
        WITH matched AS MATERIALIZED (
            SELECT id_key, loose_key, contact_keys, erased_contact_keys, is_linked_to_erased,
                resembles_erased, status = {RecordStatus.ERASED} AS is_erased
            -- These flags are null in a file that no tombstone matches.
            FROM linked_records WHERE is_linked_to_erased IS NOT NULL)
        SELECT id_key, contact_keys, is_erased FROM matched
        WHERE is_erased OR is_linked_to_erased
            OR (resembles_erased
                AND loose_key NOT IN (SELECT loose_key FROM matched WHERE is_erased))
        UNION ALL
        SELECT id_key, contact_keys, false
        FROM (SELECT *, unnest(erased_contact_keys) AS key FROM matched)
        WHERE NOT {build_shared_contact_condition("key")}""",
    )
