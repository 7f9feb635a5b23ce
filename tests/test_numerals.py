import pytest

from topeka.numerals import (
    format_amount,
    format_compact_number,
    format_exact,
    round_to_significant_digits,
)


@pytest.mark.parametrize(
    ("value", "expected"),
    [(52_340.4, "52,340"), (-812.54, "−813"), (0.041_66, "0.0417"), (0, "0"), (2e20, "2e+20")],
)
def test_format_amount_rounds_by_magnitude(value, expected):
    assert format_amount(value) == expected


def test_format_amount_supports_sign_and_digit_count():
    assert format_amount(1200, signed=True) == "+1,200"
    assert format_amount(-812.54, digits=4) == "−812.5"


def test_format_exact_omits_floating_point_error():
    assert [format_exact(100_000.0), format_exact(0.1 + 0.2), format_exact(1234.567)] == [
        "100,000",
        "0.3",
        "1,234.567",
    ]


def test_format_compact_uses_magnitude_suffixes():
    assert list(map(format_compact_number, (999, 2500, -4e7, 1e18))) == [
        "999",
        "2.5k",
        "-40M",
        "1e+18",
    ]


def test_round_significant_keeps_requested_digits():
    assert [
        round_to_significant_digits(52_340),
        round_to_significant_digits(-0.012_36),
        round_to_significant_digits(0),
    ] == [
        52_300,
        -0.0124,
        0,
    ]
    assert round_to_significant_digits(1987, 2) == 2000
