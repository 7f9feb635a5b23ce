import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from topeka.sources.parsing.bands import NO_ANSWER, parse_band


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("$50,000 - $74,999", (50_000, 74_999)),
        ("50–75K", (50_000, 75_000)),
        ("€20.000 to under €30.000", (20_000, 30_000)),
        ("50 to under $75,000", (50_000, 75_000)),
        ("$1 to $2,499", (1, 2499)),
        ("No income", (0, 0)),
        ("Less than a year", (0, 1)),
        ("Under $25k", (0, 25_000)),
        ("$10,000 or less", (0, 10_000)),
        ("150,000+", (150_000, math.inf)),
        ("> 60", (60, math.inf)),
        ("11-20 years", (11, 20)),
        ("$1.5M or more", (1_500_000, math.inf)),
        ("52k", (52_000, 52_000)),
        ("Prefer not to say", NO_ANSWER),
        ("LT $40000", (0, 40_000)),
        ("GE 75000", (75_000, math.inf)),
        ("Not more than 5 thousand dollars", (0, 5000)),
        ("$15,000 to < $25,000", (15_000, 25_000)),
        ("At least $10,000 but less than $15,000", (10_000, 15_000)),
        ("More than £520 up to £1,040", (520, 1040)),
        ("$5,000 through $7,499.", (5000, 7499)),
        ("Less than $15,000 ($10,000 to less than $15,000)", (10_000, 15_000)),
        ("03. $5,000-$9,999", (5000, 9999)),
        ("(B) 5,000 - 9,999", (5000, 9999)),
        ("Refused/Don't know", NO_ANSWER),
        ("IAP", NO_ANSWER),
        ("2020-01-15", None),
        ("555-0100", None),
        ("6m", None),
    ],
)
def test_parse_band_returns_bounds(text, expected):
    assert parse_band(text) == expected


@settings(max_examples=200, derandomize=True)
@given(
    st.integers(1000, 10**7),
    st.integers(0, 10**6),
    st.sampled_from(["${:,} - ${:,}", "{}-{}", "between £{:,} and £{:,}", "{:,} to {:,} a year"]),
)
def test_formatted_bounds_round_trip(low, width, template):
    assert parse_band(template.format(low, low + width)) == (low, low + width)
