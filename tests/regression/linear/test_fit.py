import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from regression.synthetic_survey import (
    DATA_DIRECTORY,
    infer_features,
    make_survey,
    needs_data,
    train_model,
)

from topeka.errors import TrainingError
from topeka.regression.least_squares import descent, moments
from topeka.regression.linear.fit import build_linear_design
from topeka.regression.training_data.encoding import encode_batch


def predict_with_lstsq(frame, salary, weight=None):
    """Return the fitted values of a weighted least-squares regression, computed independently with
    NumPy.
    """
    root_weights = np.ones(len(frame)) if weight is None else np.sqrt(weight)
    design = pd.get_dummies(frame, dtype=float).assign(one=1.0).to_numpy()
    return (
        design
        @ np.linalg.lstsq(design * root_weights[:, None], salary * root_weights, rcond=1e-11)[0]
    )


def predict_from_theta(theta, frame):
    total = np.full(len(frame), theta["intercept"])
    for name in frame:
        if frame[name].dtype == float:
            total += (theta[name] * frame[name]).fillna(theta.get(f"{name}=(empty)", np.nan))
        else:
            total += [theta[f"{name}={level}"] for level in frame[name]]
    return total


@settings(derandomize=True, deadline=None, max_examples=20)
@given(
    seed=st.integers(0, 1000),
    batch_boundaries=st.lists(st.integers(0, 300), max_size=3).map(sorted),
    is_weighted=st.booleans(),
    unit=st.sampled_from([1e-6, 1.0, 1e7]),
    optimizer=st.sampled_from(["plain", "accelerated"]),
)
def test_theta_matches_least_squares_solution(seed, batch_boundaries, is_weighted, unit, optimizer):
    frame, salary, _ = make_survey(300, seed)
    weight = np.random.default_rng(seed).uniform(1, 9, 300) if is_weighted else None
    expected = predict_with_lstsq(frame, salary, weight)
    frame["hours"] *= unit
    trained_model = train_model(
        frame, salary, weight, batch_boundaries, kind="plane", optimizer=optimizer
    )
    np.testing.assert_allclose(predict_from_theta(trained_model.theta, frame), expected, atol=1e-5)
    np.testing.assert_allclose(trained_model.model.predict(frame), expected, atol=1e-5)
    effects = [trained_model.theta[f"job={job}"] for job in frame["job"]]
    assert np.average(effects, weights=weight) == pytest.approx(0, abs=1e-8)


def test_gradient_matches_finite_differences():
    frame, salary, _ = make_survey(200)
    frame = frame[["age", "hours"]]
    rows, _ = encode_batch(frame, salary, None, infer_features(frame))
    design = build_linear_design(rows, frozenset(), "accelerated")
    cost = descent.Cost(moments.build_normal_equations(moments.compute_moments([design], rows)))
    standardised_features = ((frame - frame.mean()) / frame.std(ddof=0)).to_numpy()

    def compute_cost_from_rows(theta):
        return np.mean((standardised_features @ theta - salary + salary.mean()) ** 2) / 2

    theta = np.array([300.0, -200.0])
    slopes = [
        (compute_cost_from_rows(theta + step) - compute_cost_from_rows(theta - step)) / 2
        for step in np.eye(2)
    ]
    np.testing.assert_allclose(cost.compute_gradient(theta), slopes, rtol=1e-7)
    assert cost.compute_value(theta, cost.compute_gradient(theta)) == pytest.approx(
        compute_cost_from_rows(theta)
    )


@pytest.mark.parametrize("optimizer", ["plain", "accelerated"])
def test_constant_and_collinear_columns_change_no_prediction(optimizer):
    frame, salary, _ = make_survey(400)
    redundant_frame = frame.assign(
        same=0.1, yearly=frame.hours * 12, both=frame.age + frame.hours / 3, again=frame.job
    )
    trained_model = train_model(redundant_frame, salary, kind="plane", optimizer=optimizer)
    assert trained_model.theta["same"] == 0
    np.testing.assert_allclose(
        trained_model.model.predict(redundant_frame), predict_with_lstsq(frame, salary), atol=1e-4
    )


def test_many_levels_are_solved_block_by_block():
    frame, salary, _ = make_survey(1500)
    rng = np.random.default_rng(1)
    frame = frame.assign(
        home=pd.Categorical((rng.permutation(1500) % 300).astype(str)),
        work=pd.Categorical((rng.permutation(1500) % 300).astype(str)),
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(moments, "MAX_DENSE_TABLE_CELLS", 1000)
        model = train_model(frame, salary, batch_boundaries=[700], kind="plane").model
    np.testing.assert_allclose(model.predict(frame), predict_with_lstsq(frame, salary), atol=1e-4)


def test_empty_numeric_value_has_separate_coefficient():
    frame, salary, _ = make_survey(400)
    frame.loc[::5, "hours"] = np.nan
    trained_model = train_model(frame, salary, kind="plane")
    expected = predict_with_lstsq(
        frame.fillna({"hours": 0}).assign(gap=frame.hours.isna() * 1.0), salary
    )
    np.testing.assert_allclose(trained_model.model.predict(frame), expected, atol=1e-6)
    np.testing.assert_allclose(predict_from_theta(trained_model.theta, frame), expected, atol=1e-6)


def test_zero_weight_rows_are_counted_but_not_fitted():
    frame, salary, _ = make_survey(300)
    weight = (np.arange(300) < 200).astype(float)
    trained_model = train_model(frame, salary + 1e9 * (1 - weight), weight, [250], kind="plane")
    assert trained_model.fit.summary.row_count == 300
    assert trained_model.theta == pytest.approx(train_model(frame[:200], salary[:200]).theta)
    with pytest.raises(TrainingError, match="weight above zero"):
        train_model(frame, salary, weight * 0)


def test_descent_path_has_decreasing_cost_and_ends_at_theta():
    frame, salary, _ = make_survey(300)
    trained_model = train_model(frame, salary, kind="plane", optimizer="plain", learning_rate=0.05)
    steps, costs = trained_model.fit.descent.steps, trained_model.fit.descent.costs
    assert len(costs) == len(steps) <= 200 < steps[-1]
    assert np.diff(costs).max() < 1e-9 * costs[-1]
    assert costs[-1] == pytest.approx(
        np.mean((salary - predict_with_lstsq(frame, salary)) ** 2) / 2
    )
    paths, theta = trained_model.coefficients.paths, trained_model.theta
    assert len(paths) == 20
    assert all(values[-1] == theta[name] for name, values in paths.items())


@pytest.mark.parametrize(
    ("rate", "expected_word"), [(5, "diverged"), (1e300, "diverged"), (1e-7, "stalled")]
)
def test_unsuitable_learning_rate_fails_fit(rate, expected_word, monkeypatch):
    monkeypatch.setattr(descent, "MAX_FIXED_RATE_STEPS", 2000)
    frame, salary, _ = make_survey(100)
    with pytest.raises(TrainingError, match=f"{expected_word}.*learning_rate"):
        train_model(frame, salary, kind="plane", optimizer="plain", learning_rate=rate)


def test_plain_descent_on_ill_conditioned_features_reports_stall(monkeypatch):
    monkeypatch.setattr(descent, "MAX_FIXED_RATE_STEPS", 2000)
    frame, _, _ = make_survey(100)
    collinear_frame = pd.DataFrame({"a": frame.age, "b": frame.age + frame.hours * 1e-5})
    salary = (collinear_frame.a + collinear_frame.b).to_numpy()
    with pytest.raises(TrainingError, match="stalled"):
        train_model(collinear_frame, salary, kind="plane", optimizer="plain")
    assert train_model(collinear_frame, salary, kind="plane").theta["b"] == pytest.approx(1)


def test_overflow_error_names_feature():
    frame, salary, _ = make_survey(100)
    frame.loc[3, "hours"] = 1e200
    with pytest.raises(TrainingError, match="hours"):
        train_model(frame, salary)


@needs_data
@pytest.mark.parametrize(
    ("name", "digits"),
    [("Norris", 9), ("Pontius", 9), ("Longley", 9), ("Filip", 5)]
    + [(f"Wampler{number}", 5) for number in range(1, 6)],
)
def test_coefficients_match_nist_certified_values(name, digits):
    frame = pd.read_csv(DATA_DIRECTORY / "nist" / f"{name}.csv", dtype=float)
    certified_theta = json.loads((DATA_DIRECTORY / "nist" / "certified.json").read_text())[name]
    theta = train_model(frame.drop(columns="y"), frame.y.to_numpy(), kind="plane").theta
    assert theta == pytest.approx(certified_theta, rel=10.0**-digits, abs=0)


@needs_data
@pytest.mark.parametrize("optimizer", ["plain", "accelerated"])
def test_census_theta_matches_reference_values(optimizer):
    table = pd.read_csv(DATA_DIRECTORY / "income" / "acs2011.csv")
    frame, salary = table[["AGEP", "WKHP"]].astype(float), table.WAGP.to_numpy(float)
    for weight, expected in [
        (None, [-34770.963, 531.3022, 1369.8212]),
        (table.PWGTP.to_numpy(float), [-36554.882, 635.2157, 1310.1525]),
    ]:
        theta = train_model(frame, salary, weight, kind="plane", optimizer=optimizer).theta
        assert list(theta.values()) == pytest.approx(expected, rel=1e-7)
