"""Measures a model's accuracy when it has only the features that the consumers have filled in.

Each training row is predicted with the unknown features of a randomly chosen consumer.
"""

from typing import TypedDict

import numpy as np

from topeka.evaluation.metrics import compute_metrics
from topeka.regression.fit_result import Fit
from topeka.regression.missing_values.unknown_values import Patterns, simulate_unknown_values


class ConsumerAccuracy(TypedDict):
    """A model's metrics with features unknown as among the consumers, and with all of them known.

    The keys are stored in the model's card, so they must not be renamed.
    """

    filled: dict[str, float]  # for each feature that may be unknown, the share who have it
    metrics: dict[str, float | None]
    metrics_if_filled: dict[str, float | None]  # on the same rows, so that the two are comparable


def measure_consumer_accuracy(fit: Fit, patterns: Patterns, pattern_count: int) -> ConsumerAccuracy:
    """Measure the out-of-fold predictions of `fit` with and without unknown values.

    `patterns` has a mask for each feature, of the `pattern_count` consumers for whom it is unknown.
    """
    return ConsumerAccuracy(
        filled={name: 1 - float(np.mean(mask)) for name, mask in patterns.items()},
        metrics=_measure_simulation(fit, patterns, pattern_count),
        metrics_if_filled=_measure_simulation(fit, dict.fromkeys(patterns, np.zeros(1, bool)), 1),
    )


def _measure_simulation(
    fit: Fit, patterns: Patterns, pattern_count: int
) -> dict[str, float | None]:
    model = fit.model
    simulation = simulate_unknown_values(fit.submodels, patterns, pattern_count)
    submodels = model.select_submodels(patterns, pattern_count)
    distributions = model.select_distributions(patterns, submodels)[simulation.pattern_index]
    rows = simulation.rows
    return compute_metrics(model, rows.target, simulation.predicted, rows.weights, distributions)
