"""Statistics of weighted rows."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from topeka.regression.columns import Vector


def compute_mean(values: NDArray[Any], weight: Vector) -> float:
    return float(np.average(values, weights=weight))


def compute_variance(values: Vector, weight: Vector) -> float:
    return compute_mean((values - compute_mean(values, weight)) ** 2, weight)


def compute_standard_error(values: NDArray[Any], weight: Vector) -> float:
    """Return the standard error of the weighted mean of `values`."""
    return float(np.linalg.norm((values - compute_mean(values, weight)) * weight) / weight.sum())


def compute_effective_size(weight: Vector) -> float:
    """Return Kish's effective sample size: the unweighted row count of equal precision."""
    return float(weight.sum() ** 2 / (weight**2).sum())


def compute_effective_person_count(weight: Vector, copy_counts: Vector) -> float:
    """Return the effective sample size of distinct rows that occur `copy_counts` times each.

    `weight` has each row's total over its copies. The copies count as different persons, but the
    result is divided by the median copy count: if most rows have copies, they are duplicate
    records.
    """
    return float(weight.sum() ** 2 / (weight**2 / copy_counts).sum() / np.median(copy_counts))


def compute_quantiles(values: Vector, weight: Vector, shares: ArrayLike) -> Vector:
    """Return the weighted quantile of `values` at each of `shares`, without interpolation.

    It is the smallest value with at least that share of the total `weight` at or below it.
    """
    quantile_values = np.quantile(values, np.asarray(shares), weights=weight, method="inverted_cdf")
    return np.asarray(quantile_values)


def make_tail_dense_levels(count: int, strength: float = 1.0) -> Vector:
    """Return `count` quantile levels from 0 to 1, denser in the tails, where salaries vary most.

    They are evenly spaced at a `strength` of 0, and are Chebyshev nodes at a `strength` of 1.
    """
    even_levels = np.linspace(0, 1, count)
    return np.asarray(
        strength * (1 - np.cos(even_levels * np.pi)) / 2 + (1 - strength) * even_levels
    )
