"""The identifiers of a record: its exact id, its loose id, and its contacts.

Each is a 64-bit key. The loose id ignores letter case, leading zeros and spreadsheet formatting. A
contact is an email or a phone.
"""

import re
from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from topeka.identity.contacts import compute_email_keys, compute_phone_keys
from topeka.identity.keys import (
    Indices,
    Keys,
    Mask,
    concatenate_keys,
    hash_strings,
    mix_bits,
    to_string_array,
)
from topeka.schemas.score_file import CONSUMER_ID, CONTACT_KEYS, CONTACTS, KEY, LOOSE_KEY
from topeka.sources.raw_rows import match_pattern, to_mask

# Salesforce writes an id as 15 characters, or as those and 3 more that encode their letter case.
_SALESFORCE_ID = "(?:00[1-9A-Za-z]|[Aa][0-9][0-9A-Za-z])[0-9A-Za-z]{12}"
_SUFFIX_LETTERS = "ABCDEFGHIJKLMNOPQRSTUVWXYZ012345"
# Patterns of the formatting that a spreadsheet adds to an id, each with its replacement.
_SPREADSHEET_REPAIRS = [
    (r"""^'+|^="(.*)"$""", r"\1"),
    (r"^(\d{1,3}),(\d{3})(?:,(\d{3}))?(?:,(\d{3}))?$", r"\1\2\3\4"),
    (r"^(\d+)\.0+$", r"\1"),
]


def compute_identifiers(
    ids: Any, emails: Iterable[Any], phones: Iterable[Any], region: str
) -> dict[str, Any]:
    """Return the columns `id_key`, `loose_key` and `contact_keys` for a score file, by name.

    A loose key is a hash of the id that ignores its formatting. `emails` and `phones` are each a
    sequence of columns, and `region` applies to phones without a country code. An id that is an
    email also counts as a contact.
    """
    ids = to_string_array(ids)
    contact_parts = [find_email_ids(ids), *map(compute_email_keys, emails)]
    contact_parts += [compute_phone_keys(column, region) for column in phones]
    row_indices = np.concatenate([indices for indices, _ in contact_parts])
    contacts = group_keys_by_row(
        row_indices, concatenate_keys(keys for _, keys in contact_parts), len(ids)
    )
    return {KEY: hash_strings(ids), LOOSE_KEY: compute_loose_keys(ids), CONTACT_KEYS: contacts}


def append_identifiers(records: pa.Table, region: str) -> pa.Table:
    """Return `records` with the columns `id_key`, `loose_key` and `contact_keys` appended.

    They are computed from the text columns `consumer_id`, `email` and `phone`.
    """
    emails, phones = ([records[name]] for name in CONTACTS)
    for name, column in compute_identifiers(records[CONSUMER_ID], emails, phones, region).items():
        records = records.append_column(name, [column])
    return records


def group_keys_by_row(row_indices: Indices, keys: Keys, row_count: int) -> pa.ListArray:
    """Return `row_count` lists, where list i has the `keys` whose value in `row_indices` is i."""
    offsets = np.append(0, np.bincount(row_indices, minlength=row_count).cumsum()).astype(np.int32)
    return pa.ListArray.from_arrays(offsets, keys[np.argsort(row_indices, kind="stable")])


def find_email_ids(ids: pa.Array) -> tuple[Indices, Keys]:
    """Return the row index and email key of each id that is an email address or its hash."""
    rows = np.flatnonzero(match_pattern(ids, "@|^.{64}$"))
    indices, keys = compute_email_keys(ids.take(rows))
    return rows[indices], keys


def find_non_ascii_rows(columns: Iterable[pa.Array], row_count: int) -> Mask:
    """Return a mask of the rows that have a non-ASCII character in any of the text `columns`."""
    is_non_ascii = np.zeros(row_count, bool)
    for values in columns:
        is_non_ascii |= to_mask(pc.invert(pc.string_is_ascii(values)))
    return is_non_ascii


def compute_loose_keys(ids: Any) -> Keys:
    """Return a key for each id that ignores letter case, leading zeros and spreadsheet formatting.

    The result is mixed once more, so that a loose key differs from the exact key of the same text.
    """
    text = pc.utf8_lower(to_string_array(ids).fill_null(""))
    needs_repair = match_pattern(text, r"^['=0]|^a\d|[,.]\d|_0|[^ -~]")
    repaired = pc.utf8_normalize(text.filter(needs_repair), "NFKD")
    for pattern, replacement in _SPREADSHEET_REPAIRS:
        repaired = pc.replace_substring_regex(repaired, pattern, replacement)
    has_case_suffix = match_pattern(repaired, f"^{_SALESFORCE_ID}[a-z0-5]{{3}}$")
    has_case_suffix = has_case_suffix & match_pattern(repaired, "[a-z]")
    repaired = pc.if_else(has_case_suffix, pc.utf8_slice_codeunits(repaired, 0, 15), repaired)
    repaired = pc.replace_substring_regex(repaired, r"(^|_)0+(\d)", r"\1\2")
    keys = hash_strings(text)
    keys[needs_repair] = hash_strings(repaired)
    return mix_bits(keys)


def compute_salesforce_variant_keys(ids: pa.Array) -> tuple[Indices, Keys]:
    """Return the row index of each Salesforce id, and the exact key of its other form.

    The two forms have 15 and 18 characters. Both distinguish letter case.
    """
    rows = np.flatnonzero(
        match_pattern(ids, f"^{_SALESFORCE_ID}([A-Z0-5]{{3}})?$") & match_pattern(ids, r"\D")
    )

    def convert_salesforce_id(id: str) -> str:
        """Convert an 18-character Salesforce id to 15 characters, or the reverse."""
        if len(id) == 18:
            return id[:15]
        chunks = re.findall(".....", id)
        case_bits = (
            sum(character.isupper() << index for index, character in enumerate(chunk))
            for chunk in chunks
        )
        return id + "".join(_SUFFIX_LETTERS[bits] for bits in case_bits)

    return rows, hash_strings(list(map(convert_salesforce_id, ids.take(rows).to_pylist())))


def flatten_contact_keys(records: pa.Table) -> tuple[Indices, Keys]:
    """Return two parallel arrays: the row index in `records` of each contact key, and the key."""
    column = records[CONTACT_KEYS]
    return pc.list_parent_indices(column).to_numpy(), pc.list_flatten(column).to_numpy()
