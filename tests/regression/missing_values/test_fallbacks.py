import numpy as np
import pytest
from regression.synthetic_survey import clear_columns, compute_r2, make_survey, train_model

from topeka.regression.missing_values.informative_missingness import is_missingness_informative

FRAME, SALARY, _ = make_survey(4000)
TEST_FRAME, TEST_SALARY, _ = make_survey(10_000, seed=1)


@pytest.fixture(scope="module")
def model():
    return train_model(FRAME, SALARY, unknown=list(FRAME)).model


@pytest.mark.parametrize("names", [["age"], ["job"], ["hours", "education"]])
def test_fallback_is_as_accurate_as_model_trained_without_feature(model, names):
    scores = model.score_rows(clear_columns(TEST_FRAME, names))
    low, high = model.compute_interval(scores.salary, scores.distribution_indices)
    reference_predicted = train_model(FRAME.drop(columns=names), SALARY).model.predict(TEST_FRAME)
    assert (
        compute_r2(TEST_SALARY, scores.salary) > compute_r2(TEST_SALARY, reference_predicted) - 0.01
    )
    assert 0.76 < np.mean((low <= TEST_SALARY) & (high >= TEST_SALARY)) < 0.85
    probability = model.compute_probability(scores.salary, 6000, scores.distribution_indices)
    assert probability.sum() == pytest.approx((TEST_SALARY >= 6000).sum(), rel=0.1)


def test_row_with_all_features_unknown_is_predicted_as_mean(model):
    assert model.predict(clear_columns(TEST_FRAME[:1], TEST_FRAME)) == pytest.approx(
        SALARY.mean(), rel=0.005
    )


def test_contributions_sum_to_prediction_with_unknown_values(model):
    frame = TEST_FRAME[:500].mask(np.random.default_rng(0).random((500, 4)) < 0.4)
    base, contributions = model.compute_contributions(frame)
    np.testing.assert_allclose(base + contributions.sum(axis=1), model.predict(frame))


def test_random_missingness_is_not_informative():
    rng, person_counts = np.random.default_rng(0), np.ones(len(SALARY))
    masks = (rng.random(len(SALARY)) < share for share in np.resize([0.002, 0.02, 0.4], 300))
    assert not any(
        is_missingness_informative(is_empty, SALARY, person_counts) for is_empty in masks
    )
    assert is_missingness_informative(FRAME.age.to_numpy() > 75, SALARY, person_counts)
