import numpy as np
import pytest
from regression.synthetic_survey import compute_r2, infer_features, make_survey

from topeka.config.model import ModelSettings
from topeka.errors import TrainingError
from topeka.regression.fit import fit_model
from topeka.regression.training_data.encoding import encode_batch
from topeka.regression.training_data.rows import make_in_memory_passes

FRAME, SALARY, _ = make_survey(6000)
TEST_FRAME, TEST_SALARY, TEST_MEAN = make_survey(20_000, seed=1)


def fit_banded_model(lower_bounds, upper_bounds=None, top_code=None):
    rows, summary = encode_batch(
        FRAME, lower_bounds, None, features := infer_features(FRAME), upper_bounds
    )
    return fit_model(
        make_in_memory_passes([rows]), summary, features, ModelSettings(), top_code
    ).model


def test_banded_fit_gives_intervals_and_probabilities_for_true_salary():
    edges = np.array([0, 2000, 4000, 6000, np.inf])
    band = np.searchsorted(edges, SALARY) - 1
    model = fit_banded_model(edges[band], edges[band + 1])
    predicted = model.predict(TEST_FRAME)
    low, high = model.compute_interval(predicted)
    assert compute_r2(TEST_MEAN, predicted) > 0.95
    assert 0.76 < np.mean((low <= TEST_SALARY) & (high >= TEST_SALARY)) < 0.85
    assert model.compute_probability(predicted, 5000).sum() == pytest.approx(
        (TEST_SALARY >= 5000).sum(), rel=0.1
    )


def test_top_code_is_treated_as_lower_bound():
    cap, is_top_earner = np.quantile(SALARY, 0.85), np.quantile(TEST_MEAN, 0.95) < TEST_MEAN
    capped_salaries = np.minimum(SALARY, cap)
    assert (
        fit_banded_model(capped_salaries).predict(TEST_FRAME[is_top_earner]).mean()
        < 0.85 * TEST_MEAN[is_top_earner].mean()
    )
    predicted = fit_banded_model(capped_salaries, top_code=cap).predict(TEST_FRAME[is_top_earner])
    assert predicted.mean() == pytest.approx(TEST_MEAN[is_top_earner].mean(), rel=0.08)


def test_single_band_for_all_rows_is_rejected():
    with pytest.raises(TrainingError, match="same band"):
        fit_banded_model(np.full(6000, 100.0), np.full(6000, 200.0))
