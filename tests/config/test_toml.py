import tomllib
from datetime import date

from hypothesis import given
from hypothesis import strategies as st

from topeka.config.toml import format_toml_setting

TEXTS = st.text() | st.text("\"'\\.#= \t\r\n\0\x1b\x7f\u2028é")
VALUES = st.recursive(
    TEXTS | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.dates(),
    lambda values: st.lists(values) | st.dictionaries(TEXTS, values),
    max_leaves=8,
)


@given(TEXTS, VALUES)
def test_setting_is_one_line_that_parses_to_the_same_value(key, value):
    line = format_toml_setting(key, value)
    assert "\n" not in line and "\r" not in line
    assert tomllib.loads(line) == {key: value}


def test_tables_are_inline_and_integral_floats_are_integers():
    value = [{"column": "OK?", "yes": ("Y", 1.0)}, {"a b": {"min": date(2026, 1, 2), "on": True}}]
    assert format_toml_setting("opt_out", value) == (
        'opt_out = [{ column = "OK?", yes = ["Y", 1] }, '
        '{ "a b" = { min = 2026-01-02, on = true } }]'
    )
