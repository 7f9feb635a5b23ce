import numpy as np
import pandas as pd
import pytest
from scaffolding.init_harness import ROW_COUNT


def make_census_rows(seed, row_count=2000):
    """Return Census-like rows in which most persons over 62 have empty hours and zero wages."""
    rng = np.random.default_rng(seed)
    age = rng.integers(18, 85, row_count)
    is_employed = rng.random(row_count) < np.where(age > 62, 0.1, 0.85)
    hours = np.where(is_employed, rng.integers(10, 60, row_count), np.nan)
    salary = np.nan_to_num(hours) * rng.integers(300, 2000, row_count)
    return pd.DataFrame({"id": range(row_count), "AGEP": age, "WKHP": hours, "salary": salary})


def make_rows_with_random_gaps(seed):
    """Return rows with the same share of empty hours as `make_census_rows`, but placed
    at random.
    """
    crm = make_census_rows(seed)
    has_hours = np.random.default_rng(seed + 1).permutation(crm["WKHP"].notna())
    return crm.assign(WKHP=crm["WKHP"].fillna(40).where(has_hours))


@pytest.mark.parametrize("seed", range(8))
def test_init_treats_empty_values_as_unknown_unless_pattern_matches_training(init_project, seed):
    assert (
        init_project(make_census_rows(seed), make_census_rows(seed + 100))[0].features["WKHP"].empty
        == "same"
    )
    assert (
        init_project(make_census_rows(seed), make_rows_with_random_gaps(seed + 100))[0]
        .features["WKHP"]
        .empty
        == "unknown"
    )


def test_random_empty_values_are_detected_using_birth_date(init_project):
    crm = make_rows_with_random_gaps(1)
    crm["DOB"] = [f"{2026 - age}-06-01" for age in crm.pop("AGEP")]
    assert init_project(make_census_rows(0), crm)[0].features["WKHP"].empty == "unknown"


def test_init_treats_empty_values_as_unknown_for_renamed_or_complete_column(init_project):
    renamed_rows = make_census_rows(1).rename(columns={"WKHP": "Weekly hours"})
    assert init_project(make_census_rows(0), renamed_rows)[0].features["hours"].empty == "unknown"
    assert (
        init_project(make_census_rows(0), make_census_rows(1).fillna(40))[0].features["WKHP"].empty
        == "unknown"
    )


def test_init_leaves_meaning_of_empty_values_unset_without_evidence(init_project):
    settings, text = init_project(make_census_rows(0), make_census_rows(1).drop(columns="AGEP"))
    assert (settings.features["WKHP"].empty, settings.features["WKHP"].optional) == (None, True)
    assert '# empty = "unknown"' in text
    assert '# empty = "same"' in text


@pytest.mark.parametrize(
    ("training_share", "consumer_share", "expected"),
    [(0, 0.3, "unknown"), (0.3, 0.3, None), (0.05, 0.4, "unknown")],
)
def test_init_treats_random_empty_values_as_unknown_only_if_shares_differ(
    init_project, respondents, rng, training_share, consumer_share, expected
):
    hours = (
        respondents["hours"].mask(rng.random(ROW_COUNT) < share)
        for share in (training_share, consumer_share)
    )
    settings, _ = init_project(*(respondents.assign(hours=column) for column in hours))
    assert settings.features["hours"].empty == expected
