import numpy as np
import pandas as pd
import pytest
from regression.synthetic_survey import infer_features

from topeka.regression.intervals import fit_quantiles
from topeka.regression.training_data.encoding import encode_batch


def fit_distribution(predicted, salary):
    frame = pd.DataFrame({"predicted": predicted})
    rows, _ = encode_batch(frame, salary, None, infer_features(frame))
    return fit_quantiles(rows.columns["predicted"], rows)


@pytest.mark.parametrize("width", [0.02, 0.5])
def test_quantiles_match_known_distribution(width):
    rng = np.random.default_rng(0)
    predicted = rng.uniform(1000, 9000, 30_000)
    distribution = fit_distribution(
        predicted, predicted * rng.uniform(1 - width, 1 + width, 30_000)
    )
    test_points = np.array([2000.0, 5000.0, 8000.0])
    for share in (0.1, 0.5, 0.9):
        expected = test_points * (1 + width * (2 * share - 1))
        np.testing.assert_allclose(
            distribution.compute_quantile(test_points, share), expected, rtol=width / 8
        )


def test_quantiles_are_pooled_if_higher_predictions_have_lower_salaries():
    predicted = np.repeat([1000.0, 2000.0], 100)
    distribution = fit_distribution(
        predicted, np.repeat([5000.0, 3000.0], 100) + np.arange(200) / 1000
    )
    assert distribution.compute_quantile(np.array([1000.0, 2000.0]), 0.5) == pytest.approx(
        [4000, 4000], abs=1
    )
