"""Determining which ids an erasure deletes, and which ids and contacts get tombstones."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from topeka.erasure.tombstones import weaken_keys
from topeka.identity.contacts import is_dummy_contact
from topeka.identity.entries import Kind
from topeka.identity.identifiers import compute_salesforce_variant_keys, find_email_ids
from topeka.identity.keys import Keys, concatenate_keys, to_string_array
from topeka.identity.persons import find_linked_ids
from topeka.relations import Relations
from topeka.subject_requests.lookup import Argument, build_key_table, fetch_id_texts


@dataclass(frozen=True)
class ErasureScope:
    """The ids that an erasure deletes or only suppresses, and the keys that get tombstones."""

    erased_ids: dict[int, str]  # by key
    linked_ids: dict[int, str]  # that share a contact with those, or resemble an argument
    tombstone_keys: Keys


def find_erasure_scope(
    relations: Relations, arguments: Sequence[Argument], includes_linked: bool
) -> ErasureScope:
    """Return the ids to erase for `arguments`, the ids linked to them, and the tombstone keys.

    A linked id shares a contact with an erased id, or differs from an argument only in formatting.
    If `includes_linked` is true, the linked ids are erased too. `relations` is the namespace from
    `load_stored_records`.
    """
    ids = set[int]().union(*(argument.named_ids for argument in arguments))
    scope = _build_scope(relations, arguments, ids)
    if includes_linked and scope.linked_ids:
        return _build_scope(relations, arguments, ids | scope.linked_ids.keys())
    return scope


def _build_scope(
    relations: Relations, arguments: Sequence[Argument], ids: set[int]
) -> ErasureScope:
    """Return the scope of erasing `ids`, extended to any id that is itself an erased email."""
    id_arguments = [
        argument for argument in arguments if argument.is_email or not argument.holder_ids
    ]
    argument_ids = set[int]().union(*(argument.keys[Kind.ID] for argument in id_arguments))
    strong_keys, weak_keys = _fetch_contact_keys(relations, ids | argument_ids)
    strong_keys = strong_keys.union(*(argument.contact_keys for argument in arguments))
    holder_keys = relations.fetch_array(
        """SELECT id_key FROM contacts WHERE snapshot <= 1 AND key IN (
            FROM strong UNION (FROM weak EXCEPT FROM main.shared_contacts))""",
        strong=build_key_table(strong_keys),
        weak=build_key_table(weak_keys),
    )
    similar_ids = set[int]().union(*(argument.similar_ids for argument in arguments))
    linked_keys = find_linked_ids(relations, concatenate_keys([_to_array(ids), holder_keys]))
    texts = fetch_id_texts(relations, ids | similar_ids | set(linked_keys.tolist()))
    # An id that is one of the erased emails would keep that email in the tables.
    rows, contact_keys = find_email_ids(to_string_array(list(texts.values())))
    email_rows = rows[np.isin(contact_keys, _to_array(strong_keys))]
    if email_ids := set(_to_array(list(texts))[email_rows].tolist()) - ids:
        return _build_scope(relations, arguments, ids | email_ids)

    erased_texts = {key: text for key, text in texts.items() if key in ids}
    strong_loose_keys, weak_loose_keys = _fetch_loose_keys(relations, ids)
    for argument in id_arguments:
        if not (argument.named_ids or argument.is_erased_id):
            strong_loose_keys |= argument.keys[Kind.LOOSE_ID]
    keys = [
        _to_array(ids | argument_ids | strong_keys | strong_loose_keys),
        compute_salesforce_variant_keys(to_string_array(list(erased_texts.values())))[1],
        weaken_keys(_to_array(weak_keys | weak_loose_keys)),
    ]
    linked_texts = {key: text for key, text in texts.items() if key not in ids}
    return ErasureScope(erased_texts, linked_texts, concatenate_keys(keys))


def _fetch_contact_keys(relations: Relations, ids: set[int]) -> tuple[set[int], set[int]]:
    """Return the keys of the past and present contacts of `ids`, as two sets.

    The second set has the contacts that more than ten ids share, and the first has the rest. Dummy
    contacts, such as none@example.com, are omitted.
    """
    rows = relations.fetch_table(
        f"""
        SELECT key, key IN (FROM shared_contacts) AS is_shared FROM (
            SELECT key FROM contacts WHERE id_key IN (FROM ids) UNION
            SELECT key FROM main.ledger_identifiers
            WHERE kind = {Kind.RECORD_CONTACT} AND entry_key IN (FROM ids))""",
        ids=build_key_table(ids),
    )
    rows = rows.filter(~is_dummy_contact(rows["key"].to_numpy()))
    keys = rows["key"].to_numpy()
    is_shared = np.asarray(rows["is_shared"], bool)
    return set(keys[~is_shared].tolist()), set(keys[is_shared].tolist())


def _fetch_loose_keys(relations: Relations, ids: set[int]) -> tuple[set[int], set[int]]:
    """Return the loose keys of `ids`, which are hashes that ignore an id's formatting.

    The first set is for the ids without a contact, and the second for those with one. A key that an
    id outside `ids` also has is omitted, because erasing 007 must not suppress 7.
    """
    rows = relations.fetch_rows(
        """
        SELECT loose_key, bool_or(len(contact_keys) > 0) FROM linked_records
        WHERE loose_key IN (SELECT loose_key FROM linked_records WHERE id_key IN (FROM ids))
        GROUP BY loose_key HAVING bool_and(id_key IN (FROM ids))""",
        ids=build_key_table(ids),
    )
    with_contacts = {key for key, has_contacts in rows if has_contacts}
    return {key for key, _ in rows} - with_contacts, with_contacts


def _to_array(keys: set[int] | list[int]) -> Keys:
    return np.array(list(keys), np.uint64)
