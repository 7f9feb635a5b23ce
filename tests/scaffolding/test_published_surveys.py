"""Tests of `init`, `check` and `train` on surveys in their publishers' original formats."""

import zipfile
from datetime import UTC, datetime

import numpy as np
import pandas as pd
import pytest
from public_data import make_census_persons
from scaffolding.init_harness import ROW_COUNT, read_features, write_proposed_project

from topeka.checking.training import check_training, fit_provisional_model
from topeka.classification.names import is_sensitive_header
from topeka.config.project import load_project
from topeka.training.public_data import PublicData

NOW = datetime(2027, 1, 1, tzinfo=UTC)
SENSITIVE_HEADERS = """
    RIAGENDR RIDRETH3 HISPALLP_A RACERPI2 _IMPRACE _RACEGR3 SEXVAR racecen1 PESEX PTDTRACE
    PEHSPNON R0536300 R1482600 ESEX EORIGIN RACECL4 HHSEX X8021 ER32000 gndr blgetmg
"""


def check_survey(root):
    project, public = load_project(root), PublicData()
    return check_training(project, public, public.find_training_inputs(project), NOW)


def fit_survey(root):
    return fit_provisional_model(load_project(root), PublicData(), check_survey(root), NOW).model


def test_target_missing_codes_do_not_apply_to_age(init_project, respondents, tmp_path):
    ages = np.resize(range(18, 100), ROW_COUNT)
    band_codes = np.resize([*range(1, 14), 77, 99], ROW_COUNT).astype(float)
    settings, text = init_project(respondents.assign(age=ages, salary=band_codes))
    assert settings.training.missing == ("77", "99")
    assert "13 = [300000] }" in text
    assert read_features(tmp_path, "consumers")["age"].tolist() == ages.tolist()
    for settings_text in (text, text.replace("# bands", "bands")):
        (tmp_path / "topeka.toml").write_text(settings_text)
        check_result = check_survey(tmp_path)
        assert sorted(check_result.sample["age"]) == sorted(ages[band_codes < 77])
        assert check_result.files["t.csv"][0]["unlabelled"] == 2 * ROW_COUNT // 15


@pytest.mark.parametrize("codes", [[-4], [-9, -1], [997, 998, 999], [9_999_998]])
def test_feature_missing_codes_apply_only_to_that_column(
    init_project, respondents, rng, tmp_path, codes
):
    is_coded = respondents["id"] % 5 == 0
    respondents["balance"] = np.resize([*codes, *range(-2000, 2_000_000, 5003)], ROW_COUNT) * 1.0
    respondents.loc[ROW_COUNT - 1, "balance"] = 12_000_000
    survey = respondents.assign(
        hours=respondents["hours"].mask(is_coded, rng.choice(codes, ROW_COUNT))
    )
    init_project(survey, respondents)
    training = read_features(tmp_path, "training")
    np.testing.assert_array_equal(training["hours"], respondents["hours"].mask(is_coded))
    np.testing.assert_array_equal(training["balance"], respondents["balance"])
    assert check_survey(tmp_path).files["t.csv"][0]["valid"] == ROW_COUNT


def test_missing_codes_are_also_removed_from_consumers(init_project, respondents, tmp_path):
    survey, consumers = (
        respondents["hours"].mask(respondents["id"] < count, -4) for count in (50, 2)
    )
    init_project(respondents.assign(hours=survey), respondents.assign(hours=consumers))
    assert np.flatnonzero(read_features(tmp_path, "consumers")["hours"].isna()).tolist() == [0, 1]


def test_consumer_age_equal_to_survey_missing_code_is_preserved(
    init_project, respondents, tmp_path
):
    survey, consumers = (
        respondents["age"].mask(respondents["id"] < count, 99) for count in (10, 1)
    )
    init_project(respondents.assign(age=survey), respondents.assign(age=consumers))
    assert read_features(tmp_path, "training")["age"].isna().sum() == 10
    assert read_features(tmp_path, "consumers")["age"][0] == 99


def test_frequent_age_77_is_not_a_missing_code(init_project, respondents, tmp_path):
    ages = respondents["age"].clip(upper=55).mask(respondents["id"] < 10, 77)
    init_project(respondents.assign(age=ages))
    assert read_features(tmp_path, "training")["age"].tolist() == ages.tolist()


def test_missing_code_in_education_years_is_not_mapped_to_degree(
    init_project, respondents, tmp_path
):
    years = np.resize([12, 12, 16, 16, 10, 14, 18, 20, 12, 99], ROW_COUNT)
    levels = np.resize(["High school", "Bachelor's degree", "Master's degree"], ROW_COUNT)
    init_project(respondents.assign(educ=years), respondents.assign(educ=levels))
    education = read_features(tmp_path, "training")["educ"]
    assert education.isna().tolist() == (years == 99).tolist()
    assert set(education[years == 12]) == {"High school"}


def test_currency_converted_pay_is_neither_filtered_nor_rejected(
    init_project, respondents, tmp_path
):
    currencies = np.resize(["EUR Euro", "USD", "INR\tRupee"], ROW_COUNT)
    settings, _ = init_project(respondents.assign(Currency=currencies), respondents)
    assert not settings.training.where
    assert set(fit_survey(tmp_path).features) == {"age", "hours"}


@pytest.mark.parametrize(("empty_count", "is_required"), [(35, False), (150, True)])
def test_init_sets_meaning_of_empty_values_whenever_training_could_require_it(
    init_project, respondents, tmp_path, empty_count, is_required
):
    top_count = 265 if empty_count == 35 else 170
    bands = np.where(
        respondents["id"] < top_count, "48k+", np.where(respondents["id"] % 2, "<42k", "42-48k")
    )
    survey = respondents.assign(
        salary=bands, hours=respondents["hours"].mask(respondents["id"] < empty_count)
    )
    settings, _ = init_project(survey, survey.rename(columns={"hours": "Hours worked"}))
    assert settings.features["hours"].empty == "unknown"
    assert fit_survey(tmp_path).informative_missing_features == ["hours"] * is_required


@pytest.mark.parametrize(
    "header",
    SENSITIVE_HEADERS.split(),
)
def test_survey_variable_for_sex_or_race_is_sensitive(header):
    assert is_sensitive_header(header)


@pytest.mark.parametrize("header", ["RIDAGEYR", "DMDEDUC2", "Essex", "terrace", "method", "X14"])
def test_header_that_only_resembles_sensitive_attribute_is_not_sensitive(header):
    assert not is_sensitive_header(header)


@pytest.mark.parametrize(("header", "other_header"), [("ST", "STATE"), ("STATE", "ST")])
def test_national_archive_is_fully_read_with_either_state_header(tmp_path, header, other_header):
    parts = {
        "psam_pusa.csv": make_census_persons(20, 300),
        "psam_pusb.csv": make_census_persons(29, 300),
    }

    def write_archive(state_header):
        with zipfile.ZipFile(tmp_path / "csv_pus.zip", "w") as archive:
            archive.writestr("ACS_PUMS_README.pdf", "%PDF-1.7")
            for name, part in parts.items():
                table = part.rename(columns={"STATE": state_header})
                archive.writestr(name, table.to_csv(index=False))

    write_archive(header)
    consumers = pd.DataFrame({"id": range(40), "age": range(20, 60), "state": ["KS", "MO"] * 20})
    consumers.to_csv(tmp_path / "c.csv", index=False)
    write_proposed_project(tmp_path, "csv_pus.zip", "c.csv", "PINCP", ["id"])
    expected = {f"csv_pus.zip/{name}": part["PINCP"].count() for name, part in parts.items()}
    for state_header in (header, other_header):
        write_archive(state_header)
        check_result = check_survey(tmp_path)
        assert {
            name: counts["valid"] for name, (counts, _) in check_result.files.items()
        } == expected
        assert set(check_result.sample.filter(regex="(?i)^state$").iloc[:, 0]) == {
            "Kansas",
            "Missouri",
        }
