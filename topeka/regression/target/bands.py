"""Imputes a salary for each row whose target is a band, by drawing from within the band.

The draws come from an interval regression: log salary is logistic around a quadratic function of a
score, which gives top earners a realistic Pareto tail. A first draw ignores the features, and is
used to fit the score for the second. Later stages then see salaries with their true variance, so
their intervals and probabilities describe the salary and not the band.
"""

from dataclasses import replace

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, logit

from topeka.errors import TrainingError
from topeka.regression import weighted
from topeka.regression.additive.stages import compute_cross_validated_scores
from topeka.regression.columns import Mask, Vector
from topeka.regression.text.fit import fit_text_models
from topeka.regression.training_data.rows import TrainingRows

# The offset, as a fraction of the median band edge. It is added before the logarithm is taken.
# Otherwise the variance of the lowest salaries would give the highest too long a tail.
LOG_OFFSET_RATIO = 0.5
MAX_SCALE = 0.4  # a Pareto index of 2.5; it applies if too few bands constrain the scale
TAIL_QUANTILE = 0.8  # salaries above it determine the distribution in the open band
MAX_Z_SCORE = 3  # of the score; the quadratic is constant beyond it
_GOLDEN_RATIO_CONJUGATE = (5**0.5 - 1) / 2
_MIN_PROBABILITY = 1e-9  # keeps logarithms finite


def get_exact_salary_mask(rows: TrainingRows) -> Mask:
    """Return a mask of the rows whose salary is a single value and not a band."""
    return (
        np.ones(len(rows), bool) if rows.upper_bounds is None else rows.upper_bounds == rows.target
    )


def apply_top_code(rows: TrainingRows, top_code: float | None) -> TrainingRows:
    """Return `rows` with each exact salary at or above `top_code` replaced by an open band that
    starts at `top_code`.
    """
    if top_code is None:
        return rows
    is_capped = get_exact_salary_mask(rows) & (rows.target >= top_code)
    if not is_capped.any():
        return rows
    upper_bounds = np.where(
        is_capped, np.inf, rows.target if rows.upper_bounds is None else rows.upper_bounds
    )
    return replace(
        rows, target=np.where(is_capped, top_code, rows.target), upper_bounds=upper_bounds
    )


def impute_banded_salaries(rows: TrainingRows) -> TrainingRows:
    """Return `rows` with each salary band replaced by a value drawn from within it.

    Raises TrainingError if all salaries are in the same band.
    """
    if rows.upper_bounds is None:
        return rows
    if not np.ptp(rows.target):
        raise TrainingError(
            "Every training salary is in the same band, so no model can be fitted. Check the "
            "target, and any `top_code` or `bands`, under [training]."
        )
    initial_rows = replace(
        rows, target=_draw_salaries(rows, rows.upper_bounds, np.zeros(len(rows))), upper_bounds=None
    )
    score = compute_cross_validated_scores(fit_text_models(initial_rows).rows)
    return replace(initial_rows, target=_draw_salaries(rows, rows.upper_bounds, score))


def _draw_salaries(rows: TrainingRows, upper_bounds: Vector, score: Vector) -> Vector:
    """Return a salary within each row's band, from an interval regression on `score`.

    A band ranges from `rows.target` to `upper_bounds`. A low-discrepancy sequence spreads similar
    rows evenly over their band, which adds less noise than random draws.
    """
    edges = np.abs(np.append(rows.target, upper_bounds))
    offset = LOG_OFFSET_RATIO * np.median(edges[np.isfinite(edges) & (edges > 0)])
    low, high = (np.log(np.maximum(x, 0) + offset) for x in (rows.target, upper_bounds))
    centre, scale = _fit_interval_regression(score, low, high, rows.weights)
    if (is_open := np.isinf(high)).any() and not is_open.all():
        # The highest salaries vary more than the others, so they are fitted separately.
        floor = np.quantile(low[~is_open], TAIL_QUANTILE, method="lower")
        tail_bounds = np.where(low < floor, floor - 1, low), np.maximum(high, floor)
        tail_parameters = _fit_interval_regression(score, *tail_bounds, rows.weights)
        centre, scale = np.where(is_open, tail_parameters, (centre, scale))
    positions = np.empty(len(rows))
    positions[np.lexsort((centre, high, low))] = (
        0.5 + np.arange(len(rows)) * _GOLDEN_RATIO_CONJUGATE
    ) % 1
    # The survival function, unlike the CDF, keeps its precision far out in the upper tail.
    survival_low, survival_high = (expit((centre - x) / scale) for x in (low, high))
    survival = np.clip(
        survival_high + positions * (survival_low - survival_high), 1e-300, 1 - _MIN_PROBABILITY
    )
    return np.asarray(
        np.clip(np.exp(centre - scale * logit(survival)) - offset, rows.target, upper_bounds)
    )


def _fit_interval_regression(
    score: Vector, low: Vector, high: Vector, weight: Vector
) -> tuple[Vector, Vector]:
    """Fit a logistic distribution to the intervals from `low` to `high`, by maximum likelihood.

    Returns each row's centre, which is a quadratic function of `score`, and its scale, which is the
    same for all rows.
    """
    z = np.clip((score - score.mean()) / (score.std() or 1), -MAX_Z_SCORE, MAX_Z_SCORE)
    design = np.array([np.ones(len(z)), z, z**2]).T
    # The lowest salaries are left-censored, because no density fits a point mass at zero.
    is_lowest = low == low.min()
    is_point = (low == high) & ~is_lowest
    start = float(np.median(low))

    def compute_negative_log_likelihood(theta: Vector) -> float:
        centre = start + design @ theta[:-1]
        scale = np.exp(theta[-1])
        cdf_low = expit((low - centre) / scale) * ~is_lowest
        cdf_high = expit((high - centre) / scale)
        likelihood = np.where(is_point, cdf_low * (1 - cdf_low) / scale, cdf_high - cdf_low)
        return -weighted.compute_mean(np.log(np.maximum(likelihood, _MIN_PROBABILITY)), weight)

    bounds = [(-10, 10)] * 3 + [(np.log(MAX_SCALE / 20), np.log(MAX_SCALE))]
    theta = minimize(
        compute_negative_log_likelihood,
        [0, 0, 0, np.log(MAX_SCALE / 2)],
        method="L-BFGS-B",
        bounds=bounds,
    ).x
    return start + design @ theta[:-1], np.full(len(z), np.exp(theta[-1]))
