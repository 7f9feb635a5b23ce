import json
import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from regression.synthetic_survey import make_survey, train_model

from topeka.regression.model_json import from_json, to_json

TEST_FRAME, TEST_SALARY, _ = make_survey(40_000, seed=99)


def add_interaction(frame, salary):
    return salary * np.where((frame.age < 40) == (frame.job.cat.codes % 2), 1.3, 1)


@pytest.fixture(scope="module", params=["plane", "curves"])
def trained_model(request):
    frame, salary, _ = make_survey(12_000)
    result = train_model(frame, add_interaction(frame, salary), kind=request.param)
    assert bool(result.model.formula.tables) == (request.param == "curves")
    return result


@pytest.fixture(scope="module")
def model(trained_model):
    return trained_model.model


@settings(derandomize=True, deadline=None, max_examples=15)
@given(start=st.integers(0, 39_000), length=st.integers(0, 70))
def test_prediction_is_independent_of_batch(model, start, length):
    batch = TEST_FRAME[start : start + length].astype({"job": str, "education": object})
    assert (
        model.predict(batch).tolist() == model.predict(TEST_FRAME)[start : start + length].tolist()
    )


def test_model_round_trips_through_json_and_pickle(model):
    for copy in (from_json(to_json(model)), pickle.loads(pickle.dumps(model))):
        assert np.array_equal(copy.predict(TEST_FRAME), model.predict(TEST_FRAME))
        assert to_json(copy) == to_json(model)


def test_newer_model_format_is_rejected(model):
    with pytest.raises(ValueError, match="Upgrade Topeka"):
        from_json(json.dumps(json.loads(to_json(model)) | {"format": 99}))


def test_an_unseen_level_is_counted_and_gets_the_average_effect():
    frame, salary, _ = make_survey(500)
    model = train_model(frame[["job"]], salary, kind="plane").model
    test_frame = pd.DataFrame({"job": ["pilot", None, " JOB 3"]})
    assert +model.score_rows(test_frame).unseen_counts == {"job": 2}
    expected = [salary.mean(), salary.mean(), salary[frame.job == "job 3"].mean()]
    np.testing.assert_allclose(model.predict(test_frame), expected)


def test_contributions_sum_to_prediction(model):
    frame = TEST_FRAME[:500].assign(hours=TEST_FRAME.hours[:500].where(lambda hours: hours < 200))
    base, contributions = model.compute_contributions(frame)
    np.testing.assert_allclose(base + contributions.sum(axis=1), model.predict(frame), atol=1e-6)
    assert contributions.education[frame.education == "PhD"].min() > 0


def test_interval_coverage_is_80_percent_in_every_decile(model):
    predicted, salary = model.predict(TEST_FRAME), add_interaction(TEST_FRAME, TEST_SALARY)
    low, high = model.compute_interval(predicted)
    is_covered = ((low <= salary) & (salary <= high))[np.argsort(predicted)]
    assert is_covered.mean() == pytest.approx(0.8, abs=0.02)
    assert [decile.mean() for decile in np.array_split(is_covered, 10)] == pytest.approx(
        [0.8] * 10, abs=0.05
    )


@pytest.mark.parametrize("threshold", [1500, 4000, 8000])
def test_probability_is_calibrated_and_monotonic_in_prediction(model, threshold):
    predicted = model.predict(TEST_FRAME)
    errors = model.compute_probability(predicted, threshold) - (
        add_interaction(TEST_FRAME, TEST_SALARY) >= threshold
    )
    assert (
        np.mean([abs(decile.mean()) for decile in np.array_split(errors[predicted.argsort()], 10)])
        < 0.02
    )
    probabilities = model.compute_probability(np.linspace(-1e5, 1e5, 20_000), threshold)
    assert (np.diff(probabilities) >= 0).all() and (probabilities[0], probabilities[-1]) == (0, 1)


def test_probability_reflects_survey_weights():
    frame, _, _ = make_survey(4000)
    rng = np.random.default_rng(1)
    is_high_earner = rng.random(4000) < 0.5
    salary = np.where(is_high_earner, 6000, 2000) + rng.normal(0, 100, 4000)
    model = train_model(frame[["age"]], salary, np.where(is_high_earner, 1.0, 4.0)).model
    assert model.compute_probability(model.predict(frame), 4000).mean() == pytest.approx(
        0.2, abs=0.03
    )


def test_format_1_model_keeps_its_predictions():
    def encode_array(values):
        return {"@": "array", "values": values}

    def encode_spline(knots, values):
        return {
            "@": "Curve",
            "knots": encode_array(knots),
            "values": encode_array(values),
            "missing": 0.0,
        }

    job = {"@": "Levels", "keys": ["02138"], "values": encode_array([2.0])}
    formula = {
        "@": "Formula",
        "intercept": 1.0,
        "terms": {"age": encode_spline([20, 60], [0, 4]), "job": job},
        "products": [{"@": "Product", "first": "age", "second": "job", "theta": 0.5}],
        "grids": [
            {
                "@": "Grid",
                "features": ["job"],
                "edges": [encode_array([0, 1])],
                "values": encode_array([3, 0]),
            }
        ],
        "link": encode_spline([0, 10], [0, 1000]),
    }
    spread = {
        "@": "Spread",
        "predicted": encode_array([0]),
        "quantiles": encode_array([[0] * 105]),
        "floor": 0,
    }
    fields = {
        "kind": "curves",
        "formula": formula,
        "spread": spread,
        "profile": {"job": {"levels": {"02138": 5}}},
    }
    stored_model = {"format": 1, "model": {"@": "Model", "typical": 5, "top_tenth": 9, **fields}}

    model = from_json(json.dumps(stored_model))

    person = pd.DataFrame({"age": [30.0], "job": ["02138"]})
    assert model.predict(person) == pytest.approx([100 * (1 + 1 + 2 + 0.5 * 1 * 2 + 3)])
    assert model.profile["job"]["levels"] == {"2138": 5}
