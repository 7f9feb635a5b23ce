"""Synthetic survey data with a known true mean salary, and in-memory training without files or
flows.
"""

import os
import pickle
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import reduce
from operator import add
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from topeka.config.model import Feature, ModelSettings
from topeka.evaluation.baseline import Incumbent, build_initial_baseline
from topeka.evaluation.charts import build_charts
from topeka.evaluation.gate import decide_promotion
from topeka.evaluation.metrics import compute_fit_metrics
from topeka.evaluation.profile import attach_profile
from topeka.regression.fit import fit_model
from topeka.regression.fit_result import Fit
from topeka.regression.linear.coefficients import compute_coefficients
from topeka.regression.training_data.encoding import encode_batch

NOW = datetime(2027, 1, 1, tzinfo=UTC)
DATA_DIRECTORY = Path(os.environ.get("TOPEKA_DATA", Path(__file__).parents[3] / "shared" / "data"))
needs_data = pytest.mark.skipif(not DATA_DIRECTORY.is_dir(), reason="no real data: set TOPEKA_DATA")


def make_survey(row_count, seed=0):
    """Return a frame of features, the salaries, and each row's true mean salary given
    its features.
    """
    rng = np.random.default_rng(seed)
    age, hours = rng.integers(18, 80, row_count), rng.normal(160, 40, row_count).clip(10).round()
    school, job = rng.integers(0, 4, row_count), rng.integers(0, 20, row_count)
    frame = pd.DataFrame(
        {
            "age": age.astype(float),
            "hours": hours,
            "education": pd.Categorical.from_codes(school, ["None", "School", "Masters", "PhD"]),
            "job": pd.Categorical.from_codes(job, [f"job {index}" for index in range(20)]),
        }
    )
    mean = 20 * hours * np.exp(0.2 * school + 0.3 * np.sin(job) - ((age - 50) / 30) ** 2)
    return frame, mean * rng.lognormal(-0.045, 0.3, row_count), mean


@dataclass
class TrainedModel:
    """A fit, with shortcuts to its coefficients, metrics, charts and gate decision."""

    fit: Fit

    @property
    def model(self):
        return self.fit.model

    @property
    def coefficients(self):
        return compute_coefficients(self.fit)

    @property
    def theta(self):
        return self.coefficients.theta

    @property
    def metrics(self):
        return compute_fit_metrics(self.fit)

    @property
    def charts(self):
        return build_charts(self.fit)

    def run_gate(self, champion=None, years=0, baseline=None, has_same_settings=True):
        """Return the gate's decision on this model as a challenger to `champion`.

        The decision is made `years` years after the champion was fitted. `baseline` has the
        statistics that the gate carries over from earlier promotions, and by default comes from the
        champion's fit. `has_same_settings` says whether both models have the same settings.
        """
        if champion:
            model, baseline = (
                champion.fit.hold_out_model or champion.model,
                baseline or build_initial_baseline(champion.fit, NOW),
            )
            feature_names = {name: name for name in model.features if name in self.model.features}
            champion = Incumbent(
                model,
                baseline,
                has_same_settings,
                feature_names,
                1 - len(feature_names) / len(model.features),
            )
        return decide_promotion(self.fit, champion, {}, NOW + timedelta(365 * years))


def infer_features(frame, unknown=()):
    """Return the feature settings for the columns of `frame`, by their dtypes.

    The features named in `unknown` get `empty = "unknown"`.
    """
    types = {"float64": "number", "str": "text"}
    return {
        name: Feature(
            type=types.get(str(dtype), "category"), empty="unknown" if name in unknown else None
        )
        for name, dtype in frame.dtypes.items()
    }


def train_model(frame, salary, weight=None, batch_boundaries=(), unknown=(), **settings):
    """Fit a model in memory, with the rows split into batches at the indices `batch_boundaries`.

    The features named in `unknown` get `empty = "unknown"`, and `settings` are the fields of
    ModelSettings.
    """
    features, boundaries = infer_features(frame, unknown), [0, *batch_boundaries, len(frame)]
    batches = [
        encode_batch(frame[span], salary[span], None if weight is None else weight[span], features)
        for span in map(slice, boundaries, boundaries[1:], strict=False)
    ]
    summary = reduce(add, (summary for _, summary in batches))

    def map_batches(function):
        unpickled_function = pickle.loads(pickle.dumps(function))
        return (unpickled_function(rows) for rows, _ in batches)

    return TrainedModel(
        attach_profile(fit_model(map_batches, summary, features, ModelSettings(**settings)), {})
    )


def compute_r2(actual, predicted):
    return 1 - np.mean((actual - predicted) ** 2) / np.var(actual)


def clear_columns(frame, names):
    return frame.assign(**{name: frame[name].where(frame.index < 0) for name in names})
