from pathlib import Path
from tempfile import TemporaryDirectory

import phonenumbers
import pytest
from harness import open_records

from topeka.identity.entries import build_entries
from topeka.identity.identifiers import compute_identifiers
from topeka.identity.keys import hash_strings, to_string_array
from topeka.identity.matching import match_entries
from topeka.identity.phones import extract_phone_numbers


def find_matching_ids(ids, entry_id=None, entry_email=None, emails=None):
    """Return the `ids` that a suppression list entry with `entry_id` and `entry_email` matches.

    `emails` optionally has the email of each of `ids`.
    """
    columns = compute_identifiers(ids, [emails] if emails else [], [], "US") | {
        "consumer_id": to_string_array(ids)
    }
    with (
        TemporaryDirectory() as directory,
        open_records(Path(directory), [columns], [2]) as relations,
    ):
        relations.load_table("entries", build_entries([[entry_id]], [[entry_email]], [], "US"))
        match_entries(relations, "entries", "matches")
        matched_keys = relations.fetch_array("SELECT id_key FROM matches").tolist()
    return [
        id for id, key in zip(ids, hash_strings(ids).tolist(), strict=True) if key in matched_keys
    ]


SALESFORCE_IDS = ["0035g00000Ab00x", "0035g00000AB00x"]


@pytest.mark.parametrize(
    ("entry", "ids", "expected"),
    [
        ("57", ["00057", "570", "157"], ["00057"]),
        ("00057", ["57", "5"], ["57"]),
        ("7", ["007", "7"], ["7"]),
        ("007", ["007", "7"], ["007"]),
        ("07", ["007", "7"], ["007", "7"]),
        ("c-9", ["C-9", "C-10", "C-09"], ["C-9"]),
        ("jose\u0301", ["José", "Jose"], ["José"]),
        ("jose\u0301@example.com", ["josé@example.com", "Jose\u0301@example.com"], None),
        ("7001", ["'7001", "70010"], ["'7001"]),
        ('="0042"', ["0042"], ["0042"]),
        ("1,234,567", ["1234567"], ["1234567"]),
        ("19_1", ["019_01", "19_10"], ["019_01"]),
        ("0035g00000Ab00xAAB", SALESFORCE_IDS, SALESFORCE_IDS[:1]),
        ("0035g00000ab00xaab", SALESFORCE_IDS[:1], SALESFORCE_IDS[:1]),
        (SALESFORCE_IDS[1], ["0035g00000Ab00xAAB", "0035g00000AB00xAAD"], ["0035g00000AB00xAAD"]),
        ("003123456789012345", ["003123456789012", "003123456789012340"], []),
        ("ann@example.com", ["Ann@Example.com", "ann@example.com"], None),
    ],
)
def test_id_matches_loosely_only_without_an_exact_match(entry, ids, expected):
    assert find_matching_ids(ids, entry) == (ids if expected is None else expected)


def test_an_email_in_the_id_column_matches_the_email_column():
    assert find_matching_ids(
        ["1", "2"], " A@example.com", emails=["a@example.com", "b@example.com"]
    ) == ["1"]


@pytest.mark.parametrize(("id_count", "is_shared"), [(10, False), (11, True)])
def test_shared_contact_matches_only_if_entry_has_no_other_identifier(id_count, is_shared):
    ids = [str(number) for number in range(id_count)] * 2
    emails = ["shop@example.com"] * len(ids)
    assert set(find_matching_ids(ids, "3", emails[0], emails=emails)) == (
        {"3"} if is_shared else set(ids)
    )
    assert find_matching_ids(ids, "stale", emails[0], emails=emails) == ([] if is_shared else ids)
    assert (
        find_matching_ids(ids, None, emails[0], emails=emails)
        == find_matching_ids(ids, emails[0], emails=emails)
        == ids
    )


def extract_sorted_numbers(raw_values, region="US"):
    row_indices, numbers = extract_phone_numbers(to_string_array(raw_values), region)
    return sorted(zip(row_indices.tolist(), numbers.to_pylist(), strict=True))


def test_phone_parsing_matches_phonenumbers_in_every_region():
    for region in sorted(phonenumbers.SUPPORTED_REGIONS):
        number_types = phonenumbers.PhoneNumberType.MOBILE, phonenumbers.PhoneNumberType.FIXED_LINE
        for number in filter(
            None,
            (
                phonenumbers.example_number_for_type(region, number_type)
                for number_type in number_types
            ),
        ):
            raw_values = [
                phonenumbers.format_number(number, number_format) for number_format in range(4)
            ]  # E.164 first
            assert extract_sorted_numbers(raw_values, region) == [
                (index, raw_values[0]) for index in range(4)
            ], region
            assert extract_sorted_numbers(raw_values[:2]) == [
                (0, raw_values[0]),
                (1, raw_values[0]),
            ], region


@pytest.mark.parametrize(
    ("raw_value", "expected"),
    [
        *(
            (raw_value, ["+17855550123"])
            for raw_value in ("17855550123", "7855550123.0", "'+1 785.555.0123")
        ),
        ("(785) 555-0123 ext. 12", ["+17855550123"]),
        ("home 785-555-0123; cell 785-555-0124", ["+17855550123", "+17855550124"]),
        ("442079460018", ["+442079460018"]),
        ("+44 (0)20 7946 0018", ["+442079460018"]),
        *((raw_value, []) for raw_value in (None, "n/a", "555", "000-000-0000", "7.85555E+09")),
    ],
)
def test_typed_and_spreadsheet_phone_formats_are_parsed(raw_value, expected):
    assert [number for _, number in extract_sorted_numbers([raw_value])] == expected
