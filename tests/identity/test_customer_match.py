import random
from contextlib import suppress
from itertools import product

import phonenumbers
import pyarrow as pa
import pytest
from harness import hash_sha256

from topeka.identity.customer_match import build_google_hashes


def hash_contacts(emails=(), phones=(), region="US"):
    row_count = max(len(emails), len(phones))
    columns = {"consumer_id": map(str, range(row_count)), "email": emails, "phone": phones}
    arrays = {
        name: pa.array(values or [None] * row_count, pa.string())
        for name, values in columns.items()
    }
    return build_google_hashes(pa.table(arrays), region)


def build_email_hashes(emails):
    return hash_contacts(emails=emails)["Email"]


def build_phone_hashes(phones, region):
    return hash_contacts(phones=phones, region=region)["Phone"]


@pytest.mark.parametrize("separator", [";", "; ", ",", ", ", "|", "\n", " / "])
def test_all_contacts_in_a_multivalued_field_are_hashed(separator):
    emails = [separator.join(["a@x.com", "B@x.com", "c@x.com"]), "", "Test <d@x.com>"]
    phones = [separator.join(["7855550123", "(785) 555-0124"]), "", ""]
    rows = [tuple(row.values()) for row in hash_contacts(emails, phones).to_pylist()]
    assert rows == [
        ("0", hash_sha256("a@x.com"), hash_sha256("+17855550123"), 0),
        ("0", hash_sha256("b@x.com"), hash_sha256("+17855550124"), 1),
        ("0", hash_sha256("c@x.com"), None, 2),
        ("1", None, None, 0),
        ("2", hash_sha256("d@x.com"), None, 0),
    ]


@pytest.mark.parametrize(
    ("email", "expected"),
    [
        ("  First.Last@Example.COM ", hash_sha256("first.last@example.com")),
        ("a.b+tag@example.com", hash_sha256("a.b+tag@example.com")),
        ("A.B+tag@gmail.com", hash_sha256("ab@gmail.com")),
        ("a.b@googlemail.com", hash_sha256("ab@googlemail.com")),
        (hash_sha256("x").upper(), hash_sha256("x")),
        *(
            (invalid, None)
            for invalid in (None, " ", "n/a", "a@b", "a b@example.com", "+@gmail.com")
        ),
    ],
)
def test_emails_are_normalized_before_hashing(email, expected):
    assert build_email_hashes([email]).to_pylist() == [expected]


def test_phones_are_normalized_before_hashing():
    digest = "409483139e442a5779f262ef73d3872fde883e902c78497cd9eb874cd308651b"
    phones = ["(202) 555-0142", "+1 202 555 0142", digest, None, "", "555", "call me"]
    assert build_phone_hashes(phones, "US").to_pylist() == [digest] * 3 + [None] * 4
    assert build_phone_hashes(["020 7946 0018"], "GB").to_pylist() == [hash_sha256("+442079460018")]


def test_phone_stored_as_float_has_the_same_hash():
    hashes = build_phone_hashes(["7855550123.0", "+17855550123.0"], "US")
    assert hashes.to_pylist() == [hash_sha256("+17855550123")] * 2


@pytest.mark.parametrize(
    "region", [*sorted(phonenumbers.SUPPORTED_REGIONS)[::4], "US", "GB", "DE", "CA"]
)
def test_bulk_phone_validation_matches_phonenumbers(region):
    def compute_expected_hash(raw_value):
        with suppress(phonenumbers.NumberParseException):
            if phonenumbers.is_valid_number(number := phonenumbers.parse(raw_value, region)):
                return hash_sha256(phonenumbers.format_number(number, 0))
        return None

    rng, raw_values = random.Random(region), []
    for number_type, number_format in product(
        (0, 1, 3), range(3)
    ):  # fixed, mobile and toll-free; three formats
        if example := phonenumbers.example_number_for_type(region, number_type):
            formatted = phonenumbers.format_number(example, number_format)
            for index in rng.choices(range(1, len(formatted) + 1), k=20):
                raw_values += [
                    formatted,
                    formatted[:index]
                    + rng.choice(["", "0", "1", "7", "42"])
                    + formatted[index + 1 :],
                ]
    assert build_phone_hashes(raw_values, region).to_pylist() == list(
        map(compute_expected_hash, raw_values)
    )
