from datetime import date

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from topeka.config.model import Feature
from topeka.config.source import Source
from topeka.errors import SettingsError
from topeka.sources.columns.features import FeatureColumns
from topeka.sources.reading import find_inputs, split_input

REFERENCE_DATE = date(2027, 3, 1)


def convert_values(root, raw_values, reference_dates=None, **conversion):
    """Write `raw_values` to a CSV file in `root`, and read them back as a numeric feature.

    `conversion` has the feature's conversion settings, such as `date` or `scale`. `reference_dates`
    optionally has each row's date from which elapsed time is measured.
    """
    pd.DataFrame({"id": range(len(raw_values)), "x": raw_values, "on": reference_dates}).to_csv(
        root / "a.csv", index=False
    )
    features = {"x": Feature(type="number", training=conversion)}
    column = FeatureColumns(
        "training", features, root, REFERENCE_DATE, reference_dates and "on"
    ).build_feature_column("x", "x")
    source = Source(source="a.csv")
    (split,) = split_input(find_inputs(source, root)[0], source, [column])
    return split.read_batch().frame["x"].tolist()


@settings(
    max_examples=60,
    derandomize=True,
    deadline=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@given(
    st.lists(st.dates(date(1930, 1, 1), date(2026, 12, 31)), max_size=5),
    st.sampled_from(
        ["%Y-%m-%d", "%m/%d/%Y", "%d.%m.%y", "%B %d, %Y", "%d %b %Y", "%Y%m%d", "%Y-%m-%dT00:00:00"]
    ),
)
def test_age_is_completed_years_in_any_date_format(tmp_path, birth_dates, date_format):
    birth_dates = [date(1980, 6, 25), *birth_dates]  # which shows the order of day and month
    expected = [
        REFERENCE_DATE.year
        - day.year
        - ((day.month, day.day) > (REFERENCE_DATE.month, REFERENCE_DATE.day))
        for day in birth_dates
    ]
    assert (
        convert_values(tmp_path, [day.strftime(date_format) for day in birth_dates], date="age")
        == expected
    )


def test_elapsed_time_uses_per_row_reference_date(tmp_path):
    hire_dates, reference_dates = ["2016-01-01", "2000-03-01"], ["2016-01-31", "2001-03-01"]
    assert convert_values(tmp_path, hire_dates, reference_dates, date="days") == [30, 365]
    assert convert_values(tmp_path, hire_dates, reference_dates, date="years", scale=12)[
        1
    ] == pytest.approx(12, 0.01)


def test_map_is_applied_before_scale(tmp_path):
    (tmp_path / "incomes.csv").write_text('zip;income\n02138;"$90,000"\n66603;41000\n')
    values = convert_values(
        tmp_path, ["2138", "66603-0001", "99999"], map="incomes.csv", scale=0.001
    )
    np.testing.assert_array_equal(values, [90, 41, np.nan])


def test_band_midpoints_preserve_order_among_numbers(tmp_path):
    assert convert_values(tmp_path, ["Under 18", "25-34", "40", "65+"]) == [9, 29.5, 40, 74.75]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1,10\n2,20\n", "needs a header row"),
        ("from,to\nBA,21\nba,22\n", "row 2 of m.csv and row 3"),
        ("from,to\nBA,many\n", "non-numeric value in row 2"),
        ("from\nBA\n", "two columns"),
    ],
)
def test_invalid_map_is_rejected_with_row_number(tmp_path, text, message):
    (tmp_path / "m.csv").write_text(text)
    with pytest.raises(SettingsError, match=message):
        convert_values(tmp_path, ["BA"], map="m.csv")


def test_compact_birth_date_is_not_parsed_as_serial_date(tmp_path):
    assert convert_values(tmp_path, ["4202013", "12251980"], date="age") == [13, 46]
    assert np.isnan(convert_values(tmp_path, ["12115", "122580", "012115"], date="age")).all()
    assert convert_values(tmp_path, ["29387", "6/25/65"], date="years") == pytest.approx(
        [46.7, 61.7], abs=0.1
    )
