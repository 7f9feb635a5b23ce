"""Removing the values of erased persons, and blocked contacts, from records."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from topeka.erasure.tombstones import Tombstones
from topeka.identity.contacts import compute_email_keys, compute_phone_keys, find_contact_keys
from topeka.identity.keys import Keys, Mask, to_string_array
from topeka.schemas.score_file import (
    CARRY,
    CONTACT_KEYS,
    CONTACTS,
    ERASED_CONTACT_KEYS,
    IS_LINKED_TO_ERASED,
    IS_MALFORMED,
    KEY,
    LOOSE_KEY,
    PHONE,
    RESEMBLES_ERASED,
    ROW_NUMBER,
    SOURCE_COLUMNS,
    SOURCE_KEY,
    STATUS,
    SUSPECT_CONTACT_KEYS,
    RecordStatus,
)

# An erased record keeps these, so that it still counts as a row and links the ids that share its
# contacts, for as long as it is in the source.
_RETAINED_COLUMNS = {SOURCE_KEY, ROW_NUMBER, KEY, LOOSE_KEY, CONTACT_KEYS, STATUS}
_RETAINED_COLUMNS |= {IS_MALFORMED, SUSPECT_CONTACT_KEYS}


def redact_erased_records(records: pa.Table, tombstones: Tombstones, region: str) -> pa.Table:
    """Return a score file's `records` without the values that `tombstones` erase.

    An erased record keeps only its keys and position, and gets the status ERASED. An erased email
    or phone is set to null in every record. Columns that record each row's matches are set for the
    blocklist. Returns `records` itself if nothing matches.
    """
    if not tombstones:
        return records
    matches = tombstones.match_records(records)
    status = records[STATUS].to_numpy()
    has_erased_contact = pc.list_value_length(matches.contact_keys).to_numpy() > 0
    # A carried column may hold somebody else's email, such as a referrer's.
    for name in (name for name in records.column_names if name.startswith(CARRY)):
        rows, keys = compute_email_keys(records[name])
        has_erased_contact[rows[tombstones.contains_contacts(keys)]] = True
    if not (matches.may_be_erased_person | has_erased_contact).any():
        return records
    records = clear_contacts(records, has_erased_contact, tombstones.contains_contacts, region)
    is_erased = matches.is_erased & (status != RecordStatus.SUSPECT)
    updates = {
        name: _clear_rows(records[name], is_erased)
        for name in records.column_names
        if name not in _RETAINED_COLUMNS
    }
    updates |= {
        STATUS: np.where(is_erased, np.int8(RecordStatus.ERASED), status),
        IS_LINKED_TO_ERASED: matches.is_linked,
        RESEMBLES_ERASED: matches.resembles_erased,
        ERASED_CONTACT_KEYS: matches.contact_keys,
    }
    return pa.table({name: updates.get(name, records[name]) for name in records.column_names})


def clear_contacts(
    records: pa.Table, candidate_mask: Mask, is_blocked: Callable[[Keys], Mask], region: str
) -> pa.Table:
    """Return `records` with null in place of each text that contains a blocked contact.

    Only the rows in `candidate_mask` are searched. `is_blocked` takes contact keys, and returns a
    mask of those to remove. `region` applies to phones without a country code.
    """
    rows = np.flatnonzero(candidate_mask)
    if not len(rows):
        return records
    for index, name in enumerate(records.column_names):
        may_hold_contacts = name.startswith((*CONTACTS, *SOURCE_COLUMNS))
        if not may_hold_contacts or pa.types.is_floating(records[name].type):
            continue
        find_keys = compute_phone_keys if name == PHONE else find_contact_keys
        indices, keys = find_keys(to_string_array(records[name].take(rows)), region)
        is_cleared = np.zeros(len(records), bool)
        is_cleared[rows[indices[is_blocked(keys)]]] = True
        records = records.set_column(index, name, _clear_rows(records[name], is_cleared))
    return records


def _clear_rows(column: pa.ChunkedArray, is_cleared: Mask) -> pa.ChunkedArray:
    """Return `column` with null in the rows where `is_cleared` is true."""
    if pa.types.is_dictionary(column.type):  # its dictionary would retain the cleared values
        column = column.cast(column.type.value_type)
    return column.take(pa.array(np.arange(len(column)), mask=is_cleared))
