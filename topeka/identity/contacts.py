"""Normalization of emails and phone numbers, and their conversion to 64-bit keys.

A contact's key is the first 64 bits of the SHA-256 of its normalized form, so a contact and its
SHA-256 hash have the same key.
"""

import re
import unicodedata
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from topeka.identity.keys import NO_KEYS, Indices, Keys, Mask, to_string_array
from topeka.identity.phones import SHA256_PATTERN, extract_phone_numbers
from topeka.relations import evaluate_expression
from topeka.sources.raw_rows import match_pattern

WHITESPACE_PATTERN = r"[\s\p{Z}\p{Cf}]"
PHONE_PATTERN = r"(?i)^(?:tel:)?[^\w,]*(?:\d[^\w,]*){7,}(?:(?:x|ext\.?) ?\d+)?$"
# SQL for the SHA-256 of `value`, unless it is already a hash. It is three times as fast as hashlib.
SHA256_EXPRESSION = (
    f"if(strlen(value) = 64 AND regexp_matches(value, '{SHA256_PATTERN}'), value, sha256(value))"
)
_PLAIN_ADDRESS = r"^[a-z0-9][\w.+-]*@[\w.-]*[a-z0-9]$"
_ANY_ADDRESS = re.compile(r"[\w+.-][\w.+'&=%!#$*^~?-]{0,127}@[\w.-]*\w|\b[0-9a-f]{64}\b")
_DUMMY_CONTACT_PATTERN = (
    r"^(?:none|null|unknown|placeholder|n\.?a|no[._-]?(?:e?mail|reply)|not[._-]?provided)@"
    rf"|^\+\d*(?:1234567890|{'|'.join(f'{digit}{{9}}' for digit in range(10))})$"
)
_DUMMY_KEY_BITS = np.uint64(0xFFFF_FFFF)  # all zero in the key of a dummy contact


def compute_email_keys(raw_values: Any) -> tuple[Indices, Keys]:
    """Return the row index and the key of every email address or SHA-256 hash in `raw_values`.

    A Gmail address also gets the key of Google's normalized form, because exported hashes use that
    form.
    """
    row_indices, addresses = _extract_addresses(to_string_array(raw_values))
    mailboxes = normalize_gmail_addresses(addresses)
    gmail_indices = np.flatnonzero(pc.not_equal(addresses, mailboxes))
    keys = np.append(_hash_contacts(addresses), _hash_contacts(mailboxes.take(gmail_indices)))
    return np.append(row_indices, row_indices[gmail_indices]), keys


def compute_phone_keys(raw_values: Any, region: str) -> tuple[Indices, Keys]:
    """Return the row index and the key of every phone number or SHA-256 hash in `raw_values`."""
    row_indices, numbers = extract_phone_numbers(to_string_array(raw_values), region)
    return row_indices, _hash_contacts(numbers)


def find_contact_keys(values: pa.Array, region: str) -> tuple[Indices, Keys]:
    """Return the row index and the key of every email and phone in a column of arbitrary values."""
    phone_rows = np.flatnonzero(match_pattern(values, PHONE_PATTERN))
    email_indices, emails = compute_email_keys(values)
    phone_indices, phones = compute_phone_keys(values.take(phone_rows), region)
    return np.append(email_indices, phone_rows[phone_indices]), np.append(emails, phones)


def is_dummy_contact(keys: Keys) -> Mask:
    """Return a mask of the `keys` that belong to dummy contacts, such as none@example.com.

    Only keys are stored, so a dummy contact is marked by clearing the low 32 bits of its key.
    """
    return ~(keys & _DUMMY_KEY_BITS).astype(bool)


def _extract_addresses(raw_values: pa.Array) -> tuple[Indices, pa.Array]:
    """Return the row index and lowercase text of every email address or hash in `raw_values`."""
    lowercase = pc.utf8_lower(pc.utf8_trim_whitespace(raw_values.fill_null("")))
    is_plain = np.asarray(pc.match_substring_regex(lowercase, f"{_PLAIN_ADDRESS}|{SHA256_PATTERN}"))
    irregular_rows = np.flatnonzero(~is_plain & match_pattern(lowercase, "[@＠]|[0-9a-f]{64}"))
    # Whitespace may separate an address from other text or be a typo inside it, so try both.
    irregular_values = lowercase.take(irregular_rows)
    variants = (
        irregular_values,
        pc.replace_substring_regex(irregular_values, WHITESPACE_PATTERN, ""),
    )
    extracted = [
        (row, address)
        for variant in variants
        for row, text in zip(irregular_rows.tolist(), variant.to_pylist(), strict=True)
        for address in _ANY_ADDRESS.findall(unicodedata.normalize("NFKC", text))
    ]
    row_indices = np.append(
        np.flatnonzero(is_plain), np.array([row for row, _ in extracted], np.intp)
    )
    return row_indices, pa.concat_arrays(
        [lowercase.filter(is_plain), to_string_array([text for _, text in extracted])]
    )


def normalize_gmail_addresses(emails: pa.Array) -> pa.Array:
    """Remove the dots and any +tag before the @ of each Gmail address, since Gmail ignores them."""
    is_gmail = pc.or_(pc.ends_with(emails, "@gmail.com"), pc.ends_with(emails, "@googlemail.com"))
    normalized = pc.replace_substring_regex(emails.filter(is_gmail), r"\+[^@]*|\.|(@.*)", r"\1")
    return pc.replace_with_mask(emails, is_gmail, normalized) if len(normalized) else emails


def _hash_contacts(contacts: pa.Array) -> Keys:
    """Return the key of each normalized contact, with the low bits cleared for dummy contacts."""
    if not len(contacts):
        return NO_KEYS
    keys: Keys = (
        evaluate_expression(f"('0x' || left({SHA256_EXPRESSION}, 16))::UBIGINT", contacts)
        .to_numpy()
        .copy()
    )
    keys[match_pattern(contacts, _DUMMY_CONTACT_PATTERN)] &= ~_DUMMY_KEY_BITS
    return keys
