from io import BytesIO

import numpy as np
import pytest
from matplotlib.image import imread
from regression.synthetic_survey import make_survey, train_model

from topeka.report.figures.axes import compute_histogram
from topeka.report.training_charts import render_training_charts

BASE_CHARTS = {"cost.png", "effects.png"}
NUMERIC_CHARTS = {"plane.png", "theta_path.png"}
HELD_OUT_CHARTS = {"predicted_against_actual.png", "lift.png", "calibration.png"}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("row_count", "columns", "expected"),
    [
        (1000, ["age", "hours", "job"], BASE_CHARTS | NUMERIC_CHARTS | HELD_OUT_CHARTS),
        (5, ["age"], BASE_CHARTS | NUMERIC_CHARTS),
        (5, ["job"], BASE_CHARTS),
    ],
)
def test_charts_render_with_special_characters_in_feature_names(row_count, columns, expected):
    frame, salary, _ = make_survey(row_count)
    frame = frame[columns].rename(columns={"age": "年齡", "hours": r"$\frac{ (monthly, %)$"})
    training_result = train_model(frame, salary)
    png_files = render_training_charts(
        training_result.fit, training_result.coefficients, training_result.charts
    )
    assert set(png_files) == expected
    assert all(imread(BytesIO(png)).std() > 0.02 for png in png_files.values())


def test_histogram_hides_bins_with_fewer_than_five_persons():
    x = np.repeat([0.5, 10.5, 20.5, 30.5], [100, 4, 5, 100])
    counts, _, _ = compute_histogram(x, x, 10)
    assert counts[~np.isnan(counts)].tolist() == [100, 5, 100]
