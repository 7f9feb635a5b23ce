"""Computes the bounds for winsorising salaries, preserving a genuine tail of top earners."""

import numpy as np

from topeka.regression.columns import Mask, Vector
from topeka.regression.disclosure_control.disclosure import MIN_GROUP_SIZE

FENCE_FACTOR = 6  # beyond the 5th or 95th percentile, in that percentile's distance from the median
PREDICTED_TOP_SHARE = 0.05  # outliers are real if their median prediction is in this top share
GENUINE_OUTLIER_FACTOR = 10  # the upper bound is then this many times their median salary
EXTREME_OUTLIER_FACTOR = 2  # times the range of the bounds; a salary further out is ignored


def compute_clip_bounds(salary: Vector, predicted: Vector | None = None) -> tuple[float, float]:
    """Return the lower and upper bounds outside which a salary is an outlier.

    The upper bound is raised if `predicted` ranks the high outliers near the top, because they are
    then genuine.
    """
    nonzero_salaries = salary[salary != 0]
    if not len(nonzero_salaries):
        return 0.0, 0.0
    low, median, high = np.quantile(nonzero_salaries, [0.05, 0.5, 0.95], method="nearest")
    # It applies to a side on which nearly all salaries are equal.
    min_spread = (high - low) / 10 or abs(median)
    low = low - FENCE_FACTOR * max(median - low, min_spread)
    high = high + FENCE_FACTOR * max(high - median, min_spread)
    if predicted is not None and (is_above := salary > high).sum() >= MIN_GROUP_SIZE:
        is_predicted = np.mean(predicted > np.median(predicted[is_above])) < PREDICTED_TOP_SHARE
        high = (
            max(high, GENUINE_OUTLIER_FACTOR * np.median(salary[is_above]))
            if is_predicted
            else high
        )
    return float(max(min(low, 0), salary.min())), float(min(max(high, 0), salary.max()))


def is_extreme_outlier(salary: Vector, low: float, high: float) -> Mask:
    """Return a mask of the salaries that are outside `low` to `high` by over twice that range."""
    excess: Vector = np.abs(salary - np.clip(salary, low, high))
    return excess > EXTREME_OUTLIER_FACTOR * (high - low)


def winsorise_salaries(salary: Vector, predicted: Vector) -> Vector:
    """Return `salary` with its outliers clipped.

    The upper bound is raised if `predicted` ranks the high outliers near the top, because they are
    then genuine.
    """
    return np.clip(salary, *compute_clip_bounds(salary, predicted))
