"""Fits the quantiles of the true salary given the prediction, for intervals and probabilities.

Cross-validated predictions are sorted into groups, and each group gives the quantiles of its
salaries. Isotonic regression then makes every quantile non-decreasing in the prediction.
"""

import numpy as np
from scipy.optimize import isotonic_regression

from topeka.regression import weighted
from topeka.regression.columns import Index, Vector
from topeka.regression.disclosure_control import disclosure
from topeka.regression.disclosure_control.disclosure import round_values
from topeka.regression.model import QUANTILE_LEVELS, ConditionalQuantiles
from topeka.regression.target.outliers import compute_clip_bounds
from topeka.regression.training_data.rows import TrainingRows

MIN_GROUP_ROWS = 30  # on average. Otherwise there are ∛rows groups, as in a histogram.
WIDE_GROUP_RATIO = 0.25  # of the standard deviations of a group's predictions and residuals
# Rarer losses, as in the Census's incomes, count as zero. Otherwise they would remove the floor,
# and with it the proportional growth of the highest predictions' quantiles.
MAX_IGNORED_LOSS_SHARE = 0.01
MIN_INDEX_GROWTH = 4  # replaces MIN_GROWTH if an income index may far exceed the sample's
MIN_GROWTH = 1.5  # quantiles are proportional up to this multiple of the last group


def fit_quantiles(predicted: Vector, rows: TrainingRows) -> ConditionalQuantiles:
    """Fit the salary quantiles of `rows`, conditional on their out-of-fold `predicted` values."""
    low, high = compute_clip_bounds(rows.target, predicted)
    if weighted.compute_mean(rows.target < 0, rows.weights) < MAX_IGNORED_LOSS_SHARE:
        low = max(low, 0.0)
    salary = np.clip(rows.target, low, high)
    weight = rows.weights
    person_counts = rows.person_counts
    floor = 0.0 if low >= 0 else float(round_values([low - (high - low)])[0])

    def summarise_group(x: Vector, y: Vector, weight: Vector, person_counts: Vector) -> Vector:
        """Return the median of a group's predictions `x`, then the quantiles of its
        salaries `y`.
        """
        centre = disclosure.compute_safe_quantiles(x, weight, person_counts, [0.5])
        # Shifting salaries to the group's centre blurs the point masses at round amounts, where
        # thresholds are set. So it is done only if the group's width would inflate the intervals.
        if x.std() > WIDE_GROUP_RATIO * (y - x).std():
            y = np.where(y > floor, np.maximum(y + centre - x, floor), floor)
        return np.append(
            centre, disclosure.compute_safe_quantiles(y, weight, person_counts, QUANTILE_LEVELS)
        )

    groups = _group_by_prediction(predicted, person_counts)
    table = np.array(
        [
            summarise_group(predicted[group], salary[group], weight[group], person_counts[group])
            for group in groups
        ]
    )
    centres = table[:, 0]
    first_quantiles = table[0, 1:]
    group_sizes = [len(group) for group in groups]
    increments = [
        isotonic_regression(column, weights=group_sizes).x
        for column in (table[:, 1:] - first_quantiles).T
    ]
    # With increments, a quantile that never changes stays exact.
    quantiles = first_quantiles + np.transpose(increments)
    if floor == 0 and centres[-1] > 0:  # the highest predictions are the least certain
        min_growth = MIN_INDEX_GROWTH if rows.income_indices else MIN_GROWTH
        growth = max(round(predicted.max() / centres[-1], 1), min_growth)
        centres = np.append(centres, centres[-1] * growth)
        quantiles = np.vstack([quantiles, quantiles[-1] * growth])
    quantiles = np.array([round_values(row) if np.ptp(row) else row for row in quantiles])
    return ConditionalQuantiles(centres, np.maximum.accumulate(quantiles), floor)


def _group_by_prediction(predicted: Vector, person_counts: Vector) -> list[Index]:
    """Split the rows into groups of similar `predicted` values, and return each group's indices.

    The groups are in ascending order of prediction, and have at least five persons each. Equal
    predictions share a group.
    """
    order = np.argsort(predicted)
    row_count = len(predicted)
    group_count = max(min(row_count // MIN_GROUP_ROWS, round(row_count ** (1 / 3))), 1)
    sorted_predictions = predicted[order]
    shares = weighted.make_tail_dense_levels(group_count + 1, 0.5)[:-1]
    starts = np.unique(
        np.searchsorted(sorted_predictions, sorted_predictions[(shares * row_count).astype(int)])
    )
    group_person_counts = np.add.reduceat(person_counts[order], starts)
    # Ties can leave a tiny group.
    merged_groups = disclosure.assign_microaggregation_groups(group_person_counts)
    return np.split(order, starts[1:][np.diff(merged_groups) > 0])
