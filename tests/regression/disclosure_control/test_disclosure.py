import json
import re
from dataclasses import asdict

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from regression.synthetic_survey import make_survey, train_model

from topeka.errors import TrainingError
from topeka.regression.disclosure_control import disclosure
from topeka.regression.model_json import to_json

KINDS = ["plane", "curves"]


def serialise_logged_artifacts(trained_model):
    fit = trained_model.fit
    models = [json.loads(to_json(model)) for model in (fit.model, fit.hold_out_model)]
    return json.dumps([models, asdict(trained_model.coefficients), trained_model.charts])


@pytest.mark.parametrize("kind", KINDS)
def test_level_is_stored_only_with_at_least_five_persons(kind):
    frame, salary, _ = make_survey(1500)
    titles = ["only one", *["just four"] * 4, *["all five"] * 5]
    frame["job"] = pd.Categorical([*titles, *frame.job[10:]])
    trained_model = train_model(frame, salary, kind=kind)

    logged_text = serialise_logged_artifacts(trained_model)
    assert (
        "all five" in logged_text
        and "only one" not in logged_text
        and "just four" not in logged_text
    )
    unseen_predictions = trained_model.model.predict(frame[:5].assign(job="never seen"))
    assert trained_model.model.predict(frame[:5]).tolist() == unseen_predictions.tolist()


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("group_size", [1, 4])
@pytest.mark.parametrize("marker_type", ["level", "flag", "gap", "only known"])
def test_feature_identifying_small_group_does_not_disclose_salary(kind, group_size, marker_type):
    frame, salary, _ = make_survey(1000)
    is_in_group = np.arange(1000) < group_size
    frame["mark"] = {
        "level": pd.Categorical(np.where(is_in_group, "chief", "staff")),
        "flag": is_in_group.astype(float),
        "gap": np.where(is_in_group, np.nan, np.arange(1000.0) % 7),
        "only known": np.where(is_in_group, np.arange(1000.0), np.nan),
    }[marker_type]
    salary[is_in_group] = 9000 + frame.age[is_in_group]
    frame.loc[is_in_group, "hours"] = 80  # which predicts a salary of about 2,000

    trained_model = train_model(frame, salary, kind=kind)

    for model in (trained_model.model, trained_model.fit.hold_out_model):
        assert model.predict(frame[is_in_group]).max() < 4500
    assert (
        max(abs(value) for name, value in trained_model.theta.items() if name.startswith("mark"))
        < 500
    )


@pytest.mark.parametrize("kind", KINDS)
def test_levels_differing_by_one_person_do_not_disclose_salary(kind):
    frame, salary, _ = make_survey(1500)
    frame["job"] = pd.Categorical(["legal"] * 9 + list(frame.job[9:]))
    frame["education"] = pd.Categorical(["PhD"] + ["JD"] * 8 + list(frame.education[9:]))
    salary[:9] = [31_337, *range(4000, 4008)]
    trained_model, reference_model = (
        train_model(frame, salary, kind=kind),
        train_model(frame[1:], salary[1:], kind=kind),
    )
    assert trained_model.theta == pytest.approx(reference_model.theta)
    predicted = [
        model.fit.hold_out_model.predict(frame) for model in (trained_model, reference_model)
    ]
    np.testing.assert_allclose(*predicted, rtol=1e-4)


def test_the_exact_mean_salary_is_not_logged():
    """Check that no logged number equals the exact mean salary.

    With the row count and the coefficients, the mean would disclose the salary of a category that
    was omitted from the model for having too few persons.
    """
    frame, salary, _ = make_survey(1500)
    stored_numbers = re.findall(
        r"\d+\.\d+", serialise_logged_artifacts(train_model(frame, salary, kind="plane"))
    )
    assert np.abs(np.array(stored_numbers, float) - salary.mean()).min() > 0.01


def test_hold_out_model_suppresses_levels_by_its_own_training_rows():
    frame, salary, _ = make_survey(1500)
    frame["job"] = pd.Categorical((np.arange(1500) // 5).astype(str))
    trained_model = train_model(frame, salary, kind="plane")
    held_out = set(trained_model.fit.held_out.to_frame().job)
    levels = trained_model.fit.hold_out_model.formula.terms["job"]
    assert {
        key for key, value in zip(levels.keys, levels.values, strict=True) if not value
    } == held_out


@pytest.mark.parametrize("kind", KINDS)
def test_no_raw_salary_or_feature_value_is_stored(kind):
    frame, salary, _ = make_survey(1500)
    frame["savings"] = np.random.default_rng(1).lognormal(10, 0.5, 1500)
    stored_numbers = re.findall(
        r"\d+\.\d+", serialise_logged_artifacts(train_model(frame, salary, kind=kind))
    )
    assert len(stored_numbers) > 1000
    assert not set(map(float, stored_numbers)) & {*salary, *frame.savings, salary.min() / 2}


def test_interaction_of_fewer_than_five_persons_has_zero_effect():
    rng = np.random.default_rng(0)
    a, b = rng.integers(0, 6, 3000), rng.integers(0, 6, 3000)
    b[np.flatnonzero((a == 0) & (b == 0))[3:]] = 1
    frame = pd.DataFrame({"a": pd.Categorical(a.astype(str)), "b": pd.Categorical(b.astype(str))})
    salary = 5000 + 1000 * (-1.0) ** (a + b) + rng.normal(0, 100, 3000)
    tables = train_model(frame, salary, kind="curves").model.formula.tables
    [values] = [table.values for table in tables if len(table.features) == 2]
    assert values[0, 0] == 0 and np.count_nonzero(values) == 35


def test_training_with_fewer_than_five_rows_is_rejected():
    with pytest.raises(TrainingError, match="4 valid rows, and at least 5 are required"):
        train_model(*make_survey(4)[:2])


def test_rounding_preserves_precision_of_narrow_range():
    assert disclosure.round_values([31_337, 812.34, 250_499]).tolist() == [31_300, 812, 250_000]
    assert disclosure.round_values([2012, 2026]).tolist() == [2012, 2026]
    assert disclosure.round_values([39.0473, 39.9]).tolist() == [39.047, 39.9]


@settings(derandomize=True, deadline=None)
@given(st.lists(st.integers(1, 7), min_size=5))
def test_every_microaggregation_group_has_at_least_five_persons(counts):
    groups = disclosure.assign_microaggregation_groups(np.array(counts, float))
    assert set(np.diff(groups)) <= {0, 1}
    assert 5 <= np.bincount(groups, counts).min() <= np.bincount(groups, counts).max() <= 15


@pytest.mark.parametrize("group_salary", [15_000, 187_654])
@pytest.mark.parametrize("marker_type", ["level", "gap", "two levels"])
def test_suppressed_group_does_not_determine_prediction_for_unseen_value(marker_type, group_salary):
    rng, is_in_group = np.random.default_rng(0), np.arange(1500) < 4
    age, is_senior = rng.integers(20, 65, 1500).astype(float), rng.random(1500) < 0.25
    salary = 20_000 + 900 * age - 30 * (age - 45) ** 2 + 15_000 * is_senior
    salary = np.where(is_in_group, group_salary, salary + rng.normal(0, 5000, 1500))
    grade = np.where(is_in_group, np.nan, is_senior)
    if marker_type != "gap":
        grade = pd.Categorical(
            np.where(is_in_group, "chief", np.where(is_senior, "senior", "junior"))
        )
    frame = pd.DataFrame({"age": age, "grade": grade})
    frame = frame.assign(title=grade) if marker_type == "two levels" else frame

    predicted = train_model(frame, salary, kind="curves").model.predict(
        frame[is_in_group].assign(age=45.0)
    )

    assert 60_500 < predicted[0] < 75_500  # between a junior's and a senior's
