import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from topeka.datasets.area_incomes import read_area_lookup
from topeka.datasets.public_files import AREA_INCOMES
from topeka.regression.lookups.areas import INVALID_CODE, parse_zip

KANSAS, CAMBRIDGE = 72 / 80, 120 / 80


@pytest.fixture(scope="module")
def lookup(mirror_directory):
    return read_area_lookup(mirror_directory / AREA_INCOMES.location)


@settings(derandomize=True, database=None)
@given(code=st.integers(1001, 99_950), plus_four=st.integers(0, 9999))
def test_zip_code_is_parsed_in_every_export_format(code, plus_four):
    zip_text, plus_four_text = f"{code:05}", f"{plus_four:04}"
    forms = [
        zip_text,
        f" {zip_text} ",
        f"'{zip_text}",
        f'="{zip_text}"',
        f"{code}",
        f"{code}.0",
        f"{code:,}",
    ]
    forms += [
        f"{zip_text}-{plus_four_text}",
        f"{zip_text} {plus_four_text}",
        f"{zip_text} - {plus_four_text}",
        f"{code}-{plus_four_text}",
        f"{zip_text}-",
    ]
    forms += [
        zip_text + plus_four_text,
        f"{code}{plus_four_text}",
        f"{code}{plus_four_text}.0",
        f"'{zip_text}-{plus_four_text}",
        f"MA {zip_text}",
    ]
    assert set(map(parse_zip, forms)) == {code}


@pytest.mark.parametrize("text", ["SW1A 1AA", "K1A 0B1", "560001", "100-0001", "12", "1234 AB"])
def test_foreign_postcodes_are_invalid_zip_codes(text):
    assert parse_zip(text) == INVALID_CODE


@pytest.mark.parametrize(
    ("zip_code", "state", "country", "index", "label"),
    [
        ("2138", "KS", "US", CAMBRIDGE, "ZIP code"),
        ("02138", None, None, CAMBRIDGE, "ZIP code"),
        ("02138", "n/a", "United States of America", CAMBRIDGE, "ZIP code"),
        ("02138", "Mass", "U.S.A.", CAMBRIDGE, "ZIP code"),
        ("02138", "Mass.", None, CAMBRIDGE, "ZIP code"),
        ("02138", "Other", "United States of America (the)", CAMBRIDGE, "ZIP code"),
        ("601", "PR", "PR", 0.2, "ZIP code"),
        *((None, state, None, KANSAS, "state") for state in ("ks", "Kansas", "US-KS", "20")),
        *((code, "Kansas (KS)", "US", KANSAS, "state") for code in ("66999", "66998", "none")),
        (None, "Washington, D.C.", None, 104 / 80, "state"),
        ("10115", None, "DE", np.nan, None),
        ("10115", "MO", "Italy", np.nan, None),
        ("10115", "Berlin", None, np.nan, None),
        ("10115", None, "NA", np.nan, None),
        (None, "CA-ON", None, np.nan, None),
        ("99999", None, "US", np.nan, None),
        (None, None, None, np.nan, None),
    ],
)
def test_an_address_is_matched_by_zip_and_then_state(
    lookup, zip_code, state, country, index, label
):
    parts = {"zip": zip_code, "state": state, "country": country}
    matches = lookup.match_rows(
        {part: pd.Series([value], dtype="str") for part, value in parts.items()}
    )
    np.testing.assert_equal(matches.indices, [index])
    assert matches.labels.tolist() == [label or np.nan]


def test_a_puma_is_matched_within_its_state(lookup):
    columns = {"puma": ["00400", "400", "00999"], "state": ["20", "11", "20"]}
    matches = lookup.match_rows({part: pd.Series(values) for part, values in columns.items()})
    np.testing.assert_allclose(matches.indices, [1.5 * KANSAS, 1.5 * 104 / 80, KANSAS])


def test_only_a_domestic_address_counts_as_unmatched(lookup):
    columns = {"zip": ["99999", "99999", None], "country": ["US", "FR", "US"]}
    matches = lookup.match_rows({part: pd.Series(values) for part, values in columns.items()})
    assert matches.is_unmatched.tolist() == [True, False, False]
