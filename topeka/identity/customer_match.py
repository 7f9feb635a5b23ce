"""Hashing of emails and phone numbers in the SHA-256 format that Google Customer Match requires."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from topeka.identity.contacts import (
    SHA256_EXPRESSION,
    WHITESPACE_PATTERN,
    normalize_gmail_addresses,
)
from topeka.identity.keys import Indices, Mask, to_string_array
from topeka.identity.phones import SHA256_PATTERN, extract_valid_phone_numbers, split_contact_values
from topeka.relations import evaluate_expression
from topeka.schemas.score_file import CONSUMER_ID, EMAIL, PHONE
from topeka.sources.raw_rows import match_pattern

HASH_COLUMNS = "Email", "Phone"
RANK = "rank"
_ADDRESS_SEPARATOR = r"(@[\w.-]+\.\w+)[ /]+"  # between two addresses
_EMAIL = r"^[^@<>,;]+@(?:[^@<>,;.]+\.)+[^@<>,;.]+$"


def build_google_hashes(members: pa.Table, region: str) -> pa.Table:
    """Return the SHA-256 hashes of the emails and phones of `members`, for Customer Match.

    The columns are `consumer_id`, `Email`, `Phone` and `rank`, and each member has at least one
    row. The row of rank n, counted from 0, has the member's nth valid email and nth valid phone, or
    null. `region` applies to phones without a country code.
    """
    contacts = {
        "Email": hash_emails(members[EMAIL]),
        "Phone": hash_phones(members[PHONE], region),
    }
    counts = [np.bincount(rows, minlength=len(members)) for rows, _ in contacts.values()]
    row_counts = np.maximum(np.maximum(*counts), 1)
    member_indices = np.repeat(np.arange(len(members)), row_counts)
    ranks = np.arange(len(member_indices)) - (row_counts.cumsum() - row_counts)[member_indices]
    table = {CONSUMER_ID: members[CONSUMER_ID].take(member_indices)}
    for (name, (_, hashes)), count in zip(contacts.items(), counts, strict=True):
        indices = (count.cumsum() - count)[member_indices] + ranks
        table[name] = hashes.take(pa.array(indices, mask=ranks >= count[member_indices]))
    return pa.table(table | {RANK: ranks})


def select_reachable_members(members: pa.Table, hashes: pa.Table) -> pa.Table:
    """Return the `members` who have a valid contact in `hashes`, from `build_google_hashes`."""
    return members.filter(has_contact_hash(hashes).filter(pc.equal(hashes[RANK], 0)))


def has_contact_hash(hashes: pa.Table) -> pa.ChunkedArray:
    """Return a mask of the rows of `hashes` that have an email hash or a phone hash."""
    return pc.or_(hashes["Email"].is_valid(), hashes["Phone"].is_valid())


def deduplicate_hashes(hashes: pa.Table) -> pa.Table:
    """Return the `Email` and `Phone` columns of `hashes`, with each hash only once.

    Later occurrences become null, and rows that are left without a hash are dropped.
    """
    rows = pa.table(
        {name: pc.if_else(is_duplicate(hashes[name]), None, hashes[name]) for name in HASH_COLUMNS}
    )
    return rows.filter(has_contact_hash(rows))


def is_duplicate(values: pa.ChunkedArray) -> Mask:
    """Return a mask of the non-null values that also occur earlier in the column."""
    return np.asarray(values.to_pandas().duplicated() & np.asarray(values.is_valid()))


def hash_emails(emails: Any) -> tuple[Indices, pa.Array]:
    """Return the row index and the hash of every valid address in `emails`, in input order."""
    raw_values = pc.replace_substring_regex(
        to_string_array(emails).fill_null(""), _ADDRESS_SEPARATOR, r"\1;"
    )
    rows, parts = split_contact_values(raw_values)
    parts = pc.replace_substring_regex(pc.utf8_trim_whitespace(parts), "^[^<@]*<(.*)>$", r"\1")
    normalized = pc.utf8_lower(parts)
    mailboxes = normalize_gmail_addresses(normalized)
    is_valid = (
        match_pattern(mailboxes, _EMAIL) & ~match_pattern(normalized, WHITESPACE_PATTERN)
    ) | match_pattern(normalized, SHA256_PATTERN)
    return rows[is_valid], _compute_sha256(mailboxes.filter(is_valid))


def hash_phones(phones: Any, region: str) -> tuple[Indices, pa.Array]:
    """Return the row index and the hash of every valid number in `phones`, in input order."""
    rows, numbers = extract_valid_phone_numbers(to_string_array(phones), region)
    return rows, _compute_sha256(numbers)


def _compute_sha256(contacts: pa.Array) -> pa.Array:
    """Return the hexadecimal SHA-256 of each contact that is not already such a hash."""
    return to_string_array(evaluate_expression(SHA256_EXPRESSION, contacts))
