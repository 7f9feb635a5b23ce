"""Fits the calibration: an increasing linear spline from the additive score to the mean salary.

Inverting the power transform would estimate a value nearer the median. So salary is fitted to the
score by ridge regression on the inverse-transformed score, the score itself, and a hinge at each
knot.
"""

from dataclasses import dataclass, replace

import numpy as np

from topeka.numerals import round_to_significant_digits
from topeka.regression import weighted
from topeka.regression.additive.effects import PowerTransform
from topeka.regression.additive.ridge import fit_cross_validated_ridge
from topeka.regression.columns import Matrix, Vector
from topeka.regression.disclosure_control.disclosure import prune_knots, round_values
from topeka.regression.formula import PiecewiseLinear
from topeka.regression.training_data.rows import TrainingRows

KNOT_COUNT = 14
MIN_HINGE_PENALTY = 100  # without it, R² on 300 census rows is 0.02 lower
MARGIN = 0.1  # by which the spline extends beyond the training scores and salaries
INDEX_MARGINS = np.array([-5, 5, 10])  # further knots, in multiples of that margin
MIN_SLOPE_RATIO = 0.01  # of the mean slope; a constant segment would tie different scores
RESIDUAL_LIMIT = 4  # standard deviations, so that a data error cannot create an interaction


def fit_calibration(
    score: Vector, rows: TrainingRows, transform: PowerTransform
) -> PiecewiseLinear:
    """Fit the increasing spline that maps the out-of-fold `score` to the mean salary of `rows`."""
    inner_knots = np.unique(
        round_values(np.quantile(score, weighted.make_tail_dense_levels(KNOT_COUNT)))
    )
    hinges = [
        knot
        for knot in prune_knots(inner_knots, score, rows.person_counts)
        if inner_knots[0] < knot < inner_knots[-1]
    ]
    margin = max(MARGIN * float(np.ptp(inner_knots)), 1e-6)
    knots = np.union1d(
        inner_knots, round_values([inner_knots[0] - margin, inner_knots[-1] + margin])
    )
    if rows.income_indices:  # consumers' scores can then far exceed the sample's
        knots = np.union1d(knots, round_values(inner_knots[[0, -1, -1]] + margin * INDEX_MARGINS))
    score_scale = (float(score.std()) or 1.0) / (transform.invert_scores(score).std() or 1.0)
    inverse_transform = PiecewiseLinear(knots, transform.invert_scores(knots) * score_scale)

    def build_columns(x: Vector) -> Matrix:
        return np.array(
            [x, inverse_transform.compute_effect(x), *(np.maximum(x - knot, 0) for knot in hinges)]
        ).T

    salary = transform.winsorise_salaries(rows.target)
    shift, theta, _ = fit_cross_validated_ridge(
        lambda span: build_columns(score[span]), salary, rows, 2, MIN_HINGE_PENALTY
    )
    values = shift + build_columns(knots) @ theta
    mean_slope = np.ptp(np.interp(inner_knots, knots, values)) / np.ptp(knots)
    min_slope = max(MIN_SLOPE_RATIO * mean_slope, transform.unit * 1e-6)
    heights = np.append(0, np.cumsum(np.maximum(np.diff(values), min_slope * np.diff(knots))))
    heights += weighted.compute_mean(np.interp(score, knots, values - heights), rows.weights)
    # The bounds may be one person's salary, so they keep only two digits.
    low = round_to_significant_digits(transform.low / 2, 2) if transform.low >= 0 else -np.inf
    high = round_to_significant_digits(transform.high + MARGIN * abs(transform.high), 2)
    return PiecewiseLinear(knots, np.clip(heights, low, high))


@dataclass(frozen=True, eq=False)
class WorkingResiduals:
    """Converts salary residuals to units of the additive model's uncalibrated score.

    These are the working residuals of iteratively reweighted least squares. They are clipped to
    ±`limit`, and `centre` is subtracted.
    """

    transform: PowerTransform
    calibration: PiecewiseLinear
    limit: float = np.inf
    centre: float = 0.0

    def compute_residuals(self, rows: TrainingRows, score: Vector) -> tuple[Vector, Vector]:
        """Return the clipped and centred working residuals of `rows`, and their working weights."""
        slope = self.transform.compute_slope(score)
        residual = (
            self.transform.winsorise_salaries(rows.target) - self.calibration.compute_effect(score)
        ) / slope
        return np.clip(residual, -self.limit, self.limit) - self.centre, rows.weights * slope


def fit_working_residuals(
    score: Vector, rows: TrainingRows, transform: PowerTransform
) -> WorkingResiduals:
    """Fit the converter from the salary residuals of `rows` to units of the out-of-fold `score`.

    This fits the spline from score to salary. The residuals are then clipped at four standard
    deviations, and centred on zero.
    """
    residuals = WorkingResiduals(transform, fit_calibration(score, rows, transform))
    residual, weight = residuals.compute_residuals(rows, score)
    limit = RESIDUAL_LIMIT * weighted.compute_variance(residual, weight) ** 0.5
    centre = weighted.compute_mean(np.clip(residual, -limit, limit), weight)
    return replace(residuals, limit=limit, centre=centre)
