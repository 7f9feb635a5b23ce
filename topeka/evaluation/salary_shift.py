"""Detects a change in salaries since earlier champions beyond pay rises and sampling error.

Both models forecast the salaries of the same rows through their conditional quantiles. Unlike point
predictions, that forecast depends neither on a model's kind and accuracy nor on the composition of
the sample.
"""

import math
from datetime import datetime, timedelta

import numpy as np

from topeka.evaluation.baseline import (
    MAX_COMPARED_ROWS,
    STANDARD_ERROR_MULTIPLE,
    Incumbent,
    compute_deduplicated_weights,
)
from topeka.numerals import format_exact, round_to_significant_digits
from topeka.regression import weighted
from topeka.regression.columns import Vector
from topeka.regression.fit_result import Fit
from topeka.regression.model import QUANTILE_LEVELS, Model
from topeka.regression.training_data.rows import TrainingRows

# The typical salary and the top salary are the means between these quantiles.
QUANTILE_RANGES = ((0.1, 0.9), (0.9, 0.97))
# The maximum shift of each statistic, as a log ratio.
SHIFT_LIMITS = {"typical salary": 0.11, "salary near the top": 0.11, "gap between the two": 0.04}
YEARLY_RISE = 0.05  # allowed in addition to those limits
FORECAST_ROWS = 2000


def check_salary_shift(fit: Fit, champion: Incumbent, now: datetime) -> tuple[Vector, str | None]:
    """Measure how far salaries have moved, and return the shifts and a failure message or None.

    The three shifts are log ratios: of the typical salary, of the salary near the top, and of the
    gap between the two. They accumulate since the first or the last forced champion, net of an
    allowance for pay rises. The message describes the first shift that exceeds its limit and the
    sampling error.
    """
    rows = fit.sample.subsample_rows(MAX_COMPARED_ROWS)
    baseline = champion.baseline
    if champion.can_score:
        forecast_rows = rows.subsample_rows(FORECAST_ROWS)
        champion_salaries = _forecast_salaries(
            champion.model, champion.predict(forecast_rows), forecast_rows.weights
        )
        challenger_salaries = _forecast_salaries(
            fit.model, fit.model.formula.predict(forecast_rows.columns), forecast_rows.weights
        )
    else:
        champion_salaries, challenger_salaries = (
            np.abs([model.median_salary, model.top_decile_salary])
            for model in (champion.model, fit.model)
        )
    with np.errstate(divide="ignore", invalid="ignore"):  # all salaries may be zero
        typical_shift, top_shift = np.nan_to_num(
            np.log(challenger_salaries / champion_salaries), posinf=99, neginf=-99
        )
    shifts = np.array([typical_shift, top_shift, top_shift - typical_shift])
    pay_rises = YEARLY_RISE * max((now - baseline.fitted_at) / timedelta(days=365), 0)
    cumulative_shifts = shifts + baseline.cumulative_shifts
    cumulative_shifts -= np.clip(cumulative_shifts, -pay_rises, pay_rises)
    effective_size = weighted.compute_effective_size(compute_deduplicated_weights(fit.sample))
    noise = (
        STANDARD_ERROR_MULTIPLE
        * _compute_shift_deviations(rows)
        * math.sqrt(1 / effective_size + 1 / baseline.correlation.effective_size)
    )
    exceeds_limit = np.abs(cumulative_shifts) > np.hypot(list(SHIFT_LIMITS.values()), noise)
    if not exceeds_limit.any():
        return cumulative_shifts, None
    limit_index = int(exceeds_limit.argmax())
    range_index = min(limit_index, 1)  # a shift of the gap is reported as one of the top salary
    previous_text, current_text = (
        format_exact(round_to_significant_digits(salaries[range_index]))
        for salaries in (champion_salaries, challenger_salaries)
    )
    message = (
        f"The {list(SHIFT_LIMITS)[range_index]} moved from about {previous_text} to "
        f"about {current_text}"
    )
    if limit_index != range_index:
        message += f", though the typical salary changed by {math.expm1(typical_shift):+.0%}"
    if abs(baseline.cumulative_shifts[limit_index]) > abs(shifts[limit_index]) / 4:
        message += (
            ". Including earlier retrainings, the change is "
            f"{math.expm1(cumulative_shifts[limit_index]):+.0%}"
        )
    return cumulative_shifts, f"{message}, which is more than pay rises and sampling error explain."


def _forecast_salaries(model: Model, predicted: Vector, weight: Vector) -> Vector:
    """Return the typical and the top salary that `model` expects for rows with `predicted`.

    The typical salary is the mean between the 10th and the 90th percentile of the rows' combined
    salary distribution. The top salary is the mean between the 90th and the 97th.
    """
    salaries = np.abs(
        [model.distribution.compute_quantile(predicted, share) for share in QUANTILE_LEVELS]
    ).ravel()
    shares = np.concatenate(
        [np.linspace(*quantile_range, 20) for quantile_range in QUANTILE_RANGES]
    )
    quantile_values = weighted.compute_quantiles(
        salaries, np.tile(weight, len(QUANTILE_LEVELS)), shares
    )
    return np.asarray(quantile_values.reshape(len(QUANTILE_RANGES), -1).mean(axis=1))


def _compute_shift_deviations(rows: TrainingRows) -> Vector:
    """Return the per-row standard deviations of the log typical salary, top salary and their gap.

    They come from the influence function of a trimmed mean. Dividing by the square root of the
    sample size gives standard errors.
    """
    salary, influences = np.abs(rows.target), []
    for low, high in QUANTILE_RANGES:
        edges = weighted.compute_quantiles(salary, rows.weights, [low, high])
        influences.append(np.clip(salary, *edges) / (high - low) / (edges.mean() or 1))
    typical_influence, top_influence = influences
    return np.sqrt(
        [
            weighted.compute_variance(x, rows.weights)
            for x in (typical_influence, top_influence, top_influence - typical_influence)
        ]
    )
