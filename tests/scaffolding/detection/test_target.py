import numpy as np
import pandas as pd
from scaffolding.init_harness import ROW_COUNT, read_features


def test_salary_column_may_mix_bands_amounts_and_non_responses(init_project, respondents, rng):
    bands = pd.cut(
        respondents["salary"], [-np.inf, 3e3, 5e3, np.inf], labels=["<$3k", "3-5k", "5,000+"]
    )
    answers = bands.astype(str).mask(
        respondents["id"] % 4 == 0, rng.choice(["?", "Refused"], ROW_COUNT)
    )
    for salary in (
        answers,
        answers.where(respondents["id"] % 2 == 0, respondents["salary"].astype(str)),
    ):
        settings, text = init_project(respondents.assign(salary=salary))
        assert (list(settings.features), settings.training.missing) == (["age", "hours"], ())
        assert "top_code" not in text


def test_top_code_and_band_codes_are_suggested(init_project, respondents):
    assert "top_code" not in init_project(respondents)[1]
    assert (
        "# top_code = 6000 "
        in init_project(respondents.assign(salary=respondents["salary"].clip(0, 6000)))[1]
    )
    coded_text = init_project(respondents.assign(salary=respondents["id"] % 2 + 1))[1]
    assert "# bands = { 1 = [0, 25000], 2 = [25000] }" in coded_text


def test_mixed_periods_and_currencies_are_filtered(init_project, respondents):
    is_hourly, is_euro = respondents["id"] % 5 == 0, respondents["id"] % 7 == 0
    mixed_rows = respondents.assign(
        salary=respondents["salary"].where(~is_hourly, respondents["salary"] / 2000),
        Q9=np.where(is_hourly, "per hour", "per year"),
        Q10=np.where(is_euro, "EUR", "USD"),
        paid=np.where(
            respondents["id"] % 3, "Monthly", "Weekly"
        ),  # the payment frequency of an annual salary
    )
    settings, _ = init_project(mixed_rows)
    assert {name: condition.test for name, condition in settings.training.where.items()} == {
        "Q9": ("per year",),
        "Q10": ("USD",),
    }
    assert list(settings.features) == ["age", "hours", "paid"]


def test_consumers_are_scored_at_latest_survey_year(init_project, respondents):
    settings, _ = init_project(
        respondents.assign(survey_year=2012 + respondents["id"] % 15), respondents
    )
    year = settings.features["survey_year"]
    assert (year.type, year.consumers.value) == ("number", "2026")


def test_training_as_of_is_set_to_survey_year(init_project, respondents):
    birth_dates = (2012 - respondents["age"]).astype(str) + "-01-31"
    settings, _ = init_project(
        respondents.drop(columns="age").assign(DOB=birth_dates, survey_year=2012), respondents
    )
    assert settings.training.as_of == "survey_year"


def test_consumers_are_scored_at_latest_survey_date(init_project, respondents, tmp_path):
    survey_dates = [f"{2012 + row % 15}-06-30" for row in range(ROW_COUNT)]
    init_project(respondents.assign(**{"Survey Date": survey_dates}), respondents)
    training_values, consumer_values = (
        read_features(tmp_path, side)["Survey Date"] for side in ("training", "consumers")
    )
    assert set(consumer_values) == {training_values.min()}
