"""Measuring how much of the target a column explains, to detect leakage and to rank features."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from topeka.regression.columns import Vector
from topeka.scaffolding.features.candidates import FeatureCandidate, FeatureSide

MAX_FEATURES = 25
MIN_LEAKAGE_CORRELATION = 0.98  # rank correlation with the target

_MIN_ROWS = 30  # with fewer, a high correlation can be coincidental
_BIN_COUNT = 10  # quantile bins, which make a number comparable with a category
_MIN_GAIN = 0.005  # the share of the remaining variance that one more column must explain


def is_near_copy_of_target(side: FeatureSide, salary: Vector) -> bool:
    """Return whether the column of `side` predicts the rank of `salary` almost perfectly."""
    values = side.numbers
    is_known = np.isfinite(salary if values is None else salary + values)
    if is_known.sum() < _MIN_ROWS or not np.ptp(salary[is_known]):
        return False
    ranks = _compute_percentile_ranks(salary[is_known])
    if values is None:
        groups = side.column.codes[is_known]
        if len(groups) - len(np.unique(groups)) < _MIN_ROWS / 2:
            return False
        explained_variance, _ = _fit_group_means(groups, ranks)
        return explained_variance >= MIN_LEAKAGE_CORRELATION**2 * float(ranks.var(ddof=1))
    if not np.ptp(values[is_known]):
        return False
    correlation = np.corrcoef(_compute_percentile_ranks(values[is_known]), ranks)[0, 1]
    return bool(abs(correlation) >= MIN_LEAKAGE_CORRELATION)


def select_strongest_candidates(
    candidates: Sequence[FeatureCandidate], salary: Vector
) -> list[FeatureCandidate]:
    """Return at most MAX_FEATURES of the proposed features `candidates`, in their original order.

    If there are more, text features and those with a recognised topic, such as age, are selected
    first. The others are added by greedy forward selection on the residual variance of the ranks of
    `salary`.
    """
    if len(candidates) <= MAX_FEATURES:
        return list(candidates)
    is_known = np.isfinite(salary)
    residuals = _compute_percentile_ranks(salary[is_known])  # ranks limit the influence of outliers
    selected_candidates = [
        candidate for candidate in candidates if candidate.pair.topic or candidate.type == "text"
    ][:MAX_FEATURES]
    groups = {
        candidate: _assign_groups(candidate.training)[is_known]
        for candidate in candidates
        if candidate.type != "text"
    }
    for candidate in selected_candidates:
        if candidate in groups:
            _, residuals = _fit_group_means(groups.pop(candidate), residuals)
    # Numbers go first, since a code with many values can stand in for any of them.
    numeric_candidates = [candidate for candidate in groups if candidate.type == "number"]
    for pool, max_additions in (
        (numeric_candidates, MAX_FEATURES // 2),
        (list(groups), MAX_FEATURES),
    ):
        for _ in range(min(max_additions, MAX_FEATURES - len(selected_candidates))):
            gains = {
                candidate: _fit_group_means(groups[candidate], residuals)[0]
                for candidate in pool
                if candidate in groups
            }
            best_candidate = max(gains, key=gains.__getitem__, default=None)
            if best_candidate is None or (
                selected_candidates and gains[best_candidate] < _MIN_GAIN * residuals.var()
            ):
                break
            residuals = _fit_group_means(groups.pop(best_candidate), residuals)[1]
            selected_candidates.append(best_candidate)
    return [candidate for candidate in candidates if candidate in selected_candidates]


def _compute_percentile_ranks(values: Vector) -> Vector:
    return np.asarray(pd.Series(values).rank(pct=True), np.float64)


def _fit_group_means(groups: NDArray[np.intp], y: Vector) -> tuple[float, Vector]:
    """Return the variance of `y` that the group means explain, and the residuals.

    The explained variance is adjusted for the degrees of freedom.
    """
    sizes = np.bincount(groups)
    residuals = y - (np.bincount(groups, y) / np.maximum(sizes, 1))[groups]
    degrees_of_freedom = len(y) - np.count_nonzero(sizes)
    if not degrees_of_freedom:
        return 0.0, residuals
    return float(y.var(ddof=1) - residuals @ residuals / degrees_of_freedom), residuals


def _assign_groups(side: FeatureSide) -> NDArray[np.intp]:
    """Return each row's category code, or its quantile bin if the feature is a number."""
    if side.numbers is None:
        return side.column.codes
    bins = np.ceil(_BIN_COUNT * _compute_percentile_ranks(side.numbers))
    return np.nan_to_num(bins).astype(np.intp)
