"""Detecting columns of emails or phones, and whether they are the customers' or a third party's."""

import re
from typing import Literal

import numpy as np
import pandas as pd
import pyarrow as pa

from topeka.classification import headers
from topeka.classification.vocabulary import Meaning, interpret_value
from topeka.identity.contacts import compute_email_keys, compute_phone_keys, is_dummy_contact
from topeka.identity.keys import to_string_array
from topeka.identity.phones import extract_valid_phone_numbers
from topeka.sources.parsing.values import to_strings
from topeka.sources.raw_rows import Array, match_pattern

type ContactKind = Literal["email", "phone"]

SAMPLE_SIZE = 50  # of a column's non-empty values
MIN_VALID_PHONE_SHARE = 0.8  # about a third of random ten-digit numbers are valid in the US
# A column is a third party's if it is filled for at least this many customers,
MIN_REPEATING_CUSTOMERS = 20
MIN_MEDIAN_CUSTOMER_COUNT = 4  # and its median value belongs to this many of them

_ADDRESS = r"[^\s@<>,;]+[@＠][^\s@<>,;]+\.[^\s@<>,;]+"
_ADDRESSES = re.compile(rf"(?:[^@<>]{{0,60}}<{_ADDRESS}>|{_ADDRESS})(?:[\s,;|].*@.*|\W*)", re.S)
_HASH = re.compile("[0-9a-fA-F]{64}")
_PHONE = re.compile(r"(?i)(?:tel:)?[^\w,]*(?:\d[^\w,]*){7,}(?:[,;].*|(?:x|ext\.?) ?\d+)?", re.S)
# A date, a ZIP+4 code, a US Social Security number, a decimal or an IP address.
_NOT_A_PHONE = re.compile(
    r"(?:\d{4}([-/.])\d\d?\1\d\d?|\d\d?([-/.])\d\d?\2\d\d(?:\d\d)?)(?: .*)?|\d{5}-\d{4}"
    r"|\d{3}-\d\d-\d{4}|-?\d+\.\d*[1-9]\d*|\d{1,3}(?:\.\d{1,3}){3}"
)


def sample_values(values: Array) -> list[str]:
    """Return the distinct texts among up to SAMPLE_SIZE of the non-null `values`."""
    row_indices = np.flatnonzero(values.is_valid()) if values.null_count else np.arange(len(values))
    if len(row_indices) > SAMPLE_SIZE:
        row_indices = np.random.default_rng(0).choice(row_indices, SAMPLE_SIZE)
    texts = (text.strip() for text in to_strings(values.take(row_indices)).drop_null().to_pylist())
    return list(filter(None, dict.fromkeys(texts)))


def find_contact_kind(
    header: str, values: Array, sample: list[str], region: str
) -> ContactKind | None:
    """Return "email" or "phone" if the column `values` holds such contacts, or else None.

    `sample` has some of the column's distinct values, and `region` is the country code for phone
    numbers. If `header` mentions an email or a phone, less evidence is required from the values.
    """
    texts = [text[:300] for text in sample if any(c.isdigit() or c in "@＠" for c in text)]
    has_email_header, has_phone_header = (
        headers.is_possible_email_header(header),
        headers.is_possible_phone_header(header),
    )
    address_count = sum(bool(_ADDRESSES.fullmatch(text)) for text in texts)
    if 2 * address_count > _count_filled_values(sample, texts):
        return "email"
    if has_email_header and match_pattern(to_strings(values), _ADDRESS).any():
        return "email"
    if (has_email_header or has_phone_header) and any(map(_HASH.fullmatch, texts)):
        return "phone" if has_phone_header else "email"
    numbers = [
        text for text in texts if _PHONE.fullmatch(text) and not _NOT_A_PHONE.fullmatch(text)
    ]
    if numbers and (has_phone_header or _are_valid_phones(numbers, len(texts), region)):
        return "phone"
    # A flag such as `Has email` is not a contact column, but one that is still empty is.
    if headers.is_contact_header(header) and not any(map(_has_known_meaning, sample)):
        return "phone" if has_phone_header else "email"
    return None


def is_shared_by_many_customers(
    values: Array, customers: Array, kind: ContactKind, region: str
) -> bool:
    """Return whether the median contact in `values` is shared by many customers.

    That suggests a third party's contact, such as a sales representative's. `customers` has each
    row's customer id. Invalid and placeholder contacts are ignored.
    """
    encoded_values = to_string_array(to_strings(values)).dictionary_encode()
    if 2 * len(encoded_values.dictionary) > len(values) - encoded_values.null_count:
        return False
    distinct_values = encoded_values.dictionary
    indices, keys = (
        compute_email_keys(distinct_values)
        if kind == "email"
        else compute_phone_keys(distinct_values, region)
    )
    pairs = pd.DataFrame(
        {
            "value": np.asarray(encoded_values.indices.fill_null(-1)),
            "customer": np.asarray(to_strings(customers).dictionary_encode().indices.fill_null(-1)),
        }
    ).drop_duplicates()
    is_real_contact = pairs["value"].isin(indices[~is_dummy_contact(keys)])
    customer_counts = pairs["value"][is_real_contact].value_counts()
    return bool(
        customer_counts.sum() >= MIN_REPEATING_CUSTOMERS
        and customer_counts.quantile(0.5, interpolation="lower") >= MIN_MEDIAN_CUSTOMER_COUNT
    )


def _count_filled_values(sample: list[str], candidates: list[str]) -> int:
    """Count the distinct texts that are in `candidates`, or are in `sample` and over 7 characters.

    Shorter texts in `sample`, such as `n/a` and `unknown`, are treated as empty values.
    """
    return len({*candidates, *(text for text in sample if len(text) > len("unknown"))})


def _has_known_meaning(text: str) -> bool:
    return interpret_value(text) not in (Meaning.EMPTY, Meaning.OTHER)


def _are_valid_phones(numbers: list[str], value_count: int, region: str) -> bool:
    """Return whether enough of `numbers` are valid phone numbers in the country `region`.

    `value_count` is the size of the sample that `numbers` came from. The valid ones must be at
    least MIN_VALID_PHONE_SHARE of it.
    """
    numbers = [text for text in numbers if sum(map(str.isdigit, text)) >= 9]
    if len(numbers) < (min_count := MIN_VALID_PHONE_SHARE * value_count):
        return False
    indices, _ = extract_valid_phone_numbers(pa.array(numbers, pa.large_string()), region)
    return len(np.unique(indices)) >= min_count
