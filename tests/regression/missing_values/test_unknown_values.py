import numpy as np
import pandas as pd
import pytest
from regression.synthetic_survey import clear_columns, train_model

from topeka.regression.model_json import from_json, to_json


def make_equally_predictive_features(row_count, feature_count, correlation, is_log_normal, seed):
    """Return a frame of `feature_count` equally predictive features, and the salaries.

    The features have the pairwise `correlation`, and the last two are rounded into categories. The
    salary is exponential in their sum if `is_log_normal`, and otherwise linear.
    """
    rng = np.random.default_rng(seed)
    common_factor = rng.normal(size=(row_count, 1)) * correlation**0.5
    x = common_factor + rng.normal(size=(row_count, feature_count)) * (1 - correlation) ** 0.5
    x[:, -2:] = x[:, -2:].round()
    total = x.sum(axis=1) + rng.normal(0, 1.5, row_count)
    salary = 50_000 * np.exp(0.12 * total) if is_log_normal else 90_000 + 3000 * total
    frame = pd.DataFrame(x).add_prefix("x")
    return frame.astype(dict.fromkeys(frame.columns[-2:], "category")), salary


@pytest.mark.parametrize(
    ("feature_count", "correlation", "is_log_normal"),
    [(8, 0, False), (8, 0.4, True), (14, 0.2, False)],
)
@pytest.mark.slow
def test_intervals_and_probabilities_are_calibrated_for_any_unknown_features(
    feature_count, correlation, is_log_normal
):
    survey = feature_count, correlation, is_log_normal
    frame, salary = make_equally_predictive_features(5000, *survey, seed=0)
    new_frame, new_salary = make_equally_predictive_features(6000, *survey, seed=1)
    model = from_json(to_json(train_model(frame, salary, unknown=list(frame)).model))
    rng, threshold = np.random.default_rng(0), np.quantile(salary, 0.8)
    for size in [*range(feature_count + 1)] * 5:
        names = rng.choice(frame.columns, size, replace=False)
        scores = model.score_rows(clear_columns(new_frame, names))
        low, high = model.compute_interval(scores.salary, scores.distribution_indices)
        assert 0.75 < np.mean((low <= new_salary) & (new_salary <= high)) < 0.85, names
        probability = model.compute_probability(
            scores.salary, threshold, scores.distribution_indices
        )
        assert probability.mean() == pytest.approx(np.mean(new_salary >= threshold), abs=0.04), (
            names
        )


def test_an_interval_does_not_depend_on_the_other_rows_of_the_batch():
    frame, salary = make_equally_predictive_features(1000, 6, 0.2, False, seed=0)
    model = train_model(frame, salary, unknown=list(frame), kind="plane").model
    masked_frame = frame[:40].mask(np.random.default_rng(0).random((40, 6)) < 0.5)
    batch_indices = model.score_rows(masked_frame).distribution_indices
    assert batch_indices.max() >= len(model.submodels)
    assert batch_indices.tolist() == [
        model.score_rows(masked_frame[i : i + 1]).distribution_indices[0] for i in range(40)
    ]
