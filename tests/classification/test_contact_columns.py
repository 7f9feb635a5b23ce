"""Tests of the detection of columns that hold the customers' own emails and phones."""

import random

import pyarrow as pa
import pytest

from topeka.classification.classifier import Role, classify_columns

ROW_COUNT = 120
ROW_INDICES = range(ROW_COUNT)
IDS = [f"c{n}" for n in ROW_INDICES]
EMAILS = [f"p{n}@example.com" for n in ROW_INDICES]
PHONES = [f"(785) 555-{n:04}" for n in ROW_INDICES]
REP_EMAILS = [f"rep{n % 15}@example.org" for n in ROW_INDICES]


def classify_column_role(header, values, ids=IDS):
    return classify_columns({header: pa.array(values)}, "US", pa.array(ids)).columns[header].role


@pytest.mark.parametrize(
    ("header", "values", "expected"),
    [
        ("Person - Email - Home", EMAILS, Role.EMAIL),
        ("Preferred Email", EMAILS, Role.EMAIL),
        ("Q7", EMAILS, Role.EMAIL),
        ("Q7", [f"Test <{email}>; x{email}" for email in EMAILS], Role.EMAIL),
        ("Q7", ["n/a"] * 100 + EMAILS[:20], Role.EMAIL),
        ("Q7", [None] * 119 + EMAILS[:1], Role.EMAIL),
        ("Email 2", ["none@none.com"] * 119 + EMAILS[:1], Role.EMAIL),
        ("Q8", PHONES, Role.PHONE),
        ("Q8", [7855550000 + n for n in ROW_INDICES], Role.PHONE),
        ("Q8", [f"+44 20 7946 {n:04}" for n in ROW_INDICES], Role.PHONE),
        ("Home Phone", [PHONES[n // 3] for n in ROW_INDICES], Role.PHONE),  # households
        ("Account Exec", REP_EMAILS, Role.REPEATING_CONTACT),
        ("Contact Email", REP_EMAILS, Role.REPEATING_CONTACT),
        ("Phone 2", [PHONES[n % 2] for n in ROW_INDICES], Role.REPEATING_CONTACT),
        ("Owner.Email", EMAILS, Role.THIRD_PARTY_CONTACT),
        ("AssistantPhone", PHONES, Role.THIRD_PARTY_CONTACT),
        ("Notes", [f"Called about the order, see {email}" for email in EMAILS], Role.NONE),
        ("Has email", ["true", "false"] * 60, Role.FLAG),
        ("Mobile app last login", ["2026-01-02"] * ROW_COUNT, Role.NONE),
        ("Last SMS", [str(1_790_000_000 + n) for n in ROW_INDICES], Role.NONE),
        ("SMS Opt Out Date", ["20260102"] * ROW_COUNT, Role.OPT_OUT),
        ("Unsubscribed from all email", ["true"] * 119 + EMAILS[:1], Role.OPT_OUT),
        ("Created", [str(1_790_000_000 + n) for n in ROW_INDICES], Role.NONE),
        ("Zip", [f"66604-{n:04}" for n in ROW_INDICES], Role.NONE),
    ],
)
def test_contact_column_is_detected_by_values(header, values, expected):
    assert classify_column_role(header, values) is expected


def test_email_repeated_for_one_customer_is_not_third_party():
    assert classify_column_role("Q7", REP_EMAILS, [f"c{n % 15}" for n in ROW_INDICES]) is Role.EMAIL


def test_most_distinct_contact_column_substitutes_for_missing_ids():
    columns = {
        "Buyer Email": pa.array([EMAILS[n % 30] for n in ROW_INDICES]),
        "Desk": pa.array(REP_EMAILS[:2] * 60),
    }
    roles = [column.role for column in classify_columns(columns, "US").columns.values()]
    assert roles == [Role.EMAIL, Role.REPEATING_CONTACT]


@pytest.mark.parametrize("digit_count", range(5, 16))
def test_random_numbers_are_not_phones(digit_count):
    generator = random.Random(digit_count)
    values = [
        str(generator.randrange(10 ** (digit_count - 1), 10**digit_count)) for _ in ROW_INDICES
    ]
    assert classify_column_role("Reference", values) is Role.NONE


def test_sender_column_in_suppression_list_is_customer_phone():
    columns = {"From": pa.array(PHONES), "To": pa.array(PHONES[:1] * ROW_COUNT)}
    assert classify_columns(columns, "US", is_list=True).list_headers(Role.PHONE) == ["From"]
