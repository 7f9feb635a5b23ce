from math import inf

import pytest
from sources.read_result import make_columns, read_source

from topeka.errors import SourceError


@pytest.fixture
def read_numbers(write_file):
    def read_column(raw_values, delimiter=";", **settings):
        lines = [f"id{delimiter}x", *(f'1{delimiter}"{raw_value}"' for raw_value in raw_values), ""]
        return read_source(write_file("\n".join(lines)), make_columns(x="number"), **settings)

    return read_column


@pytest.mark.parametrize(
    ("raw_value", "expected"),
    [
        ("$52,000", 52000),
        ("52 000", 52000),
        ("52\u202f000,5", 52000.5),
        ("52’000.5", 52000.5),
        ("1.234,5", 1234.5),
        ("52.000 €", 52000),
        ("1,234,567", 1234567),
        ("1,20,000", 120000),
        ("0,123", 0.123),
        ("USD 1,234.50", 1234.5),
        ("-$5", -5),
        ("($1,300.25)", -1300.25),
        ("−7", -7),
        ("+7", 7),
        ("7-", -7),
        (" 1,5e3 ", 1500),
        ("３７．５", 37.5),
        ("-Infinity", -inf),
        *((marker, None) for marker in ["NA", "N/A", "null", "#N/A", "NaN", " "]),
    ],
)
def test_formatted_number_is_parsed(read_numbers, raw_value, expected):
    result = read_numbers([raw_value])
    assert (result.get_column(0), result.validation_errors) == ([expected], [])


@pytest.mark.parametrize(
    "raw_value", ["ten", "52m", "12%", "1 2", "1.2.3", "20-10", "2020-01-15", "$"]
)
def test_non_numeric_value_is_validation_error(read_numbers, raw_value):
    result = read_numbers(["5", raw_value])
    assert (result.get_column(0), result.validation_errors) == (
        [5, None],
        [(3, "x", "not a number")],
    )


def test_ambiguous_number_requires_decimal_setting(read_numbers):
    for raw_value, delimiter in [("1,234", ","), ("1,234", ";"), ("1.234", ";")]:
        with pytest.raises(SourceError, match=r"'x'.*decimal = "):
            read_numbers([raw_value], delimiter)
    assert read_numbers(["1,234"], decimal=".").get_column(0) == [1234]
    assert read_numbers(["1,234"], decimal=",").get_column(0) == [1.234]
    assert read_numbers(["1.234"], decimal=",").get_column(0) == [1234]


def test_comma_delimited_file_defaults_to_decimal_point(read_numbers):
    assert read_numbers(["1.234"], ",").get_column(0) == [1.234]


def test_single_typo_does_not_determine_decimal_mark(read_numbers):
    with pytest.raises(SourceError, match="ambiguous"):
        read_numbers(["52,000"] * 200 + ["52,00"])


def test_equally_frequent_decimal_marks_need_no_setting_if_no_value_is_ambiguous(read_numbers):
    result = read_numbers(["1250.29", "0,00", "200"])
    assert (result.get_column(0), len(result.validation_errors)) == ([1250.29, None, 200], 1)


def test_decimal_mark_is_inferred_from_other_column(write_file):
    path = write_file("a;b\n52.000;37,5\n")
    assert read_source(path, make_columns(a="number", b="number")).rows == [(52000, 37.5)]


@pytest.mark.parametrize("delimiter", ",;")
@pytest.mark.parametrize("step", [1, -1], ids=["shown last", "shown first"])
def test_every_split_uses_same_decimal_mark(read_numbers, small_splits, delimiter, step):
    result = read_numbers((["7"] * 1500 + ["1.234"] * 1500 + ["2,5"])[::step], delimiter)
    assert result.split_count > 3
    assert result.get_column(0) == ([7] * 1500 + [1234] * 1500 + [2.5])[::step]


def test_value_with_other_decimal_mark_is_validation_error(read_numbers):
    assert read_numbers(["1.5", "2.5", "3,5"]).validation_errors == [(4, "x", "not a number")]
