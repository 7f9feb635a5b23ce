"""Accuracy metrics of a model on rows that it was not trained on, with standard errors."""

import numpy as np

from topeka.regression import weighted
from topeka.regression.columns import Index, Vector
from topeka.regression.fit_result import Fit
from topeka.regression.model import Model

METRICS = (
    *("r2", "r2_se", "mae", "mae_se", "precision_at_10", "precision_at_10_se"),
    *("interval_coverage", "interval_coverage_se", "interval_coverage_top_tenth"),
    "calibration_error",
)


def compute_fit_metrics(fit: Fit) -> dict[str, float | None]:
    """Return the hold-out model's metrics on the held-out rows, and `r2_cv`, the R² over all folds.

    The metrics are those of `compute_metrics`. A value is None if it is undefined, and all are None
    if `fit` has no hold-out model. Different features give different held-out rows, so `r2_cv` is
    the better metric for comparing feature sets.
    """
    if not (model := fit.hold_out_model):
        return dict.fromkeys([*METRICS, "r2_cv"])
    held_out = fit.held_out
    cross_validated_r2 = _compute_r2(fit.sample.target, fit.predicted, fit.sample.weights)[0]
    metrics = compute_metrics(model, held_out.target, fit.held_out_predicted, held_out.weights)
    return metrics | {"r2_cv": cross_validated_r2 if np.isfinite(cross_validated_r2) else None}


def compute_metrics(
    model: Model,
    salary: Vector,
    predicted: Vector,
    weight: Vector,
    distribution_indices: Index | None = None,
) -> dict[str, float | None]:
    """Return the weighted accuracy metrics of `predicted` against `salary`, by name.

    They are R², mean absolute error, precision@10% and the coverage of the 80% interval, each with
    its standard error, then the coverage in the top decile and the calibration error. A value that
    is not finite is None. `distribution_indices` has each row's index in `model.distributions`, and
    None selects the main distribution.
    """
    low, high = model.compute_interval(predicted, distribution_indices)
    is_covered = (low <= salary) & (salary <= high)
    top_decile_weights = _compute_top_decile_weights(predicted, weight)
    precision = compute_precision(salary, predicted, weight)
    error = np.abs(salary - predicted)
    probability = model.compute_probability(
        predicted, model.top_decile_salary, distribution_indices
    )
    calibration_gaps = np.bincount(
        assign_deciles(probability, weight),
        weight * (probability - (salary >= model.top_decile_salary)),
    )
    values = (
        *_compute_r2(salary, predicted, weight),
        weighted.compute_mean(error, weight),
        weighted.compute_standard_error(error, weight),
        precision,
        _compute_share_standard_error(
            precision, weighted.compute_effective_size(top_decile_weights)
        ),
        coverage := weighted.compute_mean(is_covered, weight),
        _compute_share_standard_error(coverage, weighted.compute_effective_size(weight)),
        weighted.compute_mean(is_covered, top_decile_weights),
        float(np.abs(calibration_gaps).sum() / weight.sum()),  # the expected calibration error
    )
    return {
        name: value if np.isfinite(value) else None
        for name, value in zip(METRICS, values, strict=True)
    }


def compute_precision(salary: Vector, predicted: Vector, weight: Vector) -> float:
    """Return precision@10%: the share of the top decile by `predicted` in the top decile by
    `salary`.
    """
    is_high = salary >= weighted.compute_quantiles(salary, weight, 0.9)
    return weighted.compute_mean(is_high, _compute_top_decile_weights(predicted, weight))


def assign_deciles(values: Vector, weight: Vector) -> Index:
    """Return each row's weighted decile, from 0 for the lowest `values`.

    Equal values share a decile.
    """
    return np.searchsorted(
        weighted.compute_quantiles(values, weight, np.arange(1, 10) / 10), values
    )


def _compute_top_decile_weights(predicted: Vector, weight: Vector) -> Vector:
    """Return each row's weight within the top predicted decile.

    Rows tied at the cutoff share the remaining weight.
    """
    cutoff = weighted.compute_quantiles(predicted, weight, 0.9)
    weights_above, tied_weights = weight * (predicted > cutoff), weight * (predicted == cutoff)
    return np.asarray(
        weights_above
        + tied_weights * max(weight.sum() / 10 - weights_above.sum(), 0) / tied_weights.sum()
    )


def _compute_r2(salary: Vector, predicted: Vector, weight: Vector) -> tuple[float, float]:
    """Return the weighted R², and its standard error by the delta method.

    Both are NaN if `salary` is constant.
    """
    if not np.ptp(salary):
        return np.nan, np.nan
    with np.errstate(over="ignore", invalid="ignore"):  # what overflows is reported as None
        squares = (salary - weighted.compute_mean(salary, weight)) ** 2
        errors = (salary - predicted) ** 2
        variance = weighted.compute_mean(squares, weight)
        unexplained_share = weighted.compute_mean(errors, weight) / variance
        influences = (errors - unexplained_share * squares) / variance
        return 1 - unexplained_share, weighted.compute_standard_error(influences, weight)


def _compute_share_standard_error(share: float, sample_size: float) -> float:
    """Return the standard error of the proportion `share`.

    One success and one failure are added, so that a small sample never has a standard error of
    zero.
    """
    share = (share * sample_size + 1) / (sample_size + 2)
    return float(np.sqrt(share * (1 - share) / sample_size))
