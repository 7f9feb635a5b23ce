"""The entries of a list of people, such as the suppression list.

An entry is one row of a list, and may have an id, emails and phones. An entry table has one row for
each identifier, with the columns `entry_key`, `kind` and `key`.
"""

from collections.abc import Sequence
from enum import IntEnum
from typing import Any

import numpy as np
import pyarrow as pa

from topeka.identity.contacts import compute_email_keys, compute_phone_keys
from topeka.identity.identifiers import (
    compute_loose_keys,
    compute_salesforce_variant_keys,
    find_email_ids,
)
from topeka.identity.keys import (
    EMPTY_ID_KEY,
    NO_KEYS,
    Indices,
    Keys,
    concatenate_keys,
    hash_strings,
    mix_bits,
    to_string_array,
)

EMPTY_ENTRIES = pa.schema(
    {"entry_key": pa.uint64(), "kind": pa.uint8(), "key": pa.uint64()}
).empty_table()


class Kind(IntEnum):
    """The type of an identifier. Each value is a bit flag, and is stored in the opt-out ledger."""

    ID = 1
    LOOSE_ID = 2
    EMAIL = 4
    PHONE = 8
    AS_ID = 32  # combined with EMAIL for an email in the id column
    # These come from the records that the entry has matched, and not from the entry itself.
    RECORD_ID = 64
    RECORD_CONTACT = 128


CONTACT = Kind.EMAIL | Kind.PHONE
ANY_CONTACT = CONTACT | Kind.RECORD_CONTACT
EXACT_ID = Kind.ID | Kind.RECORD_ID


def build_entries(
    ids: Sequence[Any], emails: Sequence[Any], phones: Sequence[Any], region: str
) -> pa.Table:
    """Return a table with one row for each id, email and phone in the columns of a list.

    `ids`, `emails` and `phones` are each a sequence of columns. In the result, `entry_key` is the
    row index in the list, `kind` is a Kind, and `key` is the identifier's hash. An id also gets
    rows for its variants, such as its lowercase form.
    """
    parts: list[tuple[int, Indices, Keys]] = [(Kind.ID, np.empty(0, np.intp), NO_KEYS)]
    parts += [(Kind.EMAIL, *compute_email_keys(column)) for column in emails]
    parts += [(Kind.PHONE, *compute_phone_keys(column, region)) for column in phones]
    for column in map(to_string_array, ids):
        id_keys = hash_strings(column)
        rows = np.flatnonzero(id_keys != EMPTY_ID_KEY)
        parts += [
            (Kind.ID, rows, id_keys[rows]),
            (Kind.ID, *compute_salesforce_variant_keys(column)),
            (Kind.LOOSE_ID, rows, compute_loose_keys(column)[rows]),
            (Kind.EMAIL | Kind.AS_ID, *find_email_ids(column)),
        ]
    columns = [
        np.concatenate([rows for _, rows, _ in parts]).astype(np.uint64),
        np.concatenate([np.full(len(keys), kind, np.uint8) for kind, _, keys in parts]),
        concatenate_keys(keys for _, _, keys in parts),
    ]
    return pa.table(columns, schema=EMPTY_ENTRIES.schema)


def hash_entry_keys(entries: pa.Table) -> pa.Table:
    """Return `entries` with each `entry_key` replaced by a hash of that entry's identifiers.

    The input's `entry_key` is a row index, as from `build_entries`. The hash identifies an entry
    regardless of its position in the list.
    """
    rows = entries["entry_key"].to_numpy().astype(np.intp)
    digests = np.zeros(rows.max(initial=-1) + 1, np.uint64)
    np.add.at(digests, rows, mix_bits(entries["key"].to_numpy()))
    return entries.set_column(0, "entry_key", [digests[rows]])
