"""The promotion gate, which decides whether a challenger replaces the champion.

A model fits a corrupt training file as well as a correct one, so held-out error cannot detect
corruption. The challenger is therefore also compared with what earlier champions recorded: their
rank correlation, their training profile, and the salaries that they predict for the same rows.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime

import numpy as np

from topeka.config.model import Bounds
from topeka.evaluation import drift
from topeka.evaluation.baseline import (
    MAX_COMPARED_ROWS,
    Baseline,
    Incumbent,
    RankCorrelation,
    build_initial_baseline,
    compute_deduplicated_weights,
    inherit_baseline,
)
from topeka.evaluation.feature_statistics import compute_feature_statistics
from topeka.evaluation.profile import filter_by_bounds
from topeka.evaluation.salary_shift import check_salary_shift
from topeka.numerals import format_exact, round_to_significant_digits
from topeka.regression import weighted
from topeka.regression.columns import Vector
from topeka.regression.fit_result import Fit
from topeka.regression.selection import MIN_HELD_OUT_ROWS
from topeka.regression.target.outliers import (
    compute_clip_bounds,
    is_extreme_outlier,
    winsorise_salaries,
)
from topeka.regression.training_data.rows import FOLD_COUNT, HELD_OUT_FOLD

MIN_HELD_OUT_PERSONS = 40
MIN_DISTINCT_HELD_OUT_ROWS = 8
# A model of pure noise narrowly beats the mean half of the time, so its rank correlation must also
# be significant.
MIN_CORRELATION_Z_SCORE = 4.5  # over all folds; high, because the additive model was tuned on them
# The held-out fold is too small to confirm a weak signal, but it can contradict one.
MAX_HELD_OUT_LOSS_Z_SCORE = 2  # standard errors
WEAK_CORRELATION = 0.3  # a rank correlation, below which the decision calls the model weak
WEAK_GAIN = 0.005  # of the mean's squared error, below which it does so too
# The standard error of the difference alone would reject one in six equally good models. So the
# champion's own standard error is also tolerated, up to this share of its squared error.
MAX_TOLERATED_ERROR_SHARE = 0.05

_FORCE_HINT = "If the change is real, run `topeka train --force`."
_NO_SIGNAL_REASON = (
    "On held-out rows, the model does no better than predicting the mean salary. Check that "
    "each salary is in the correct row, and that the features are related to salary."
)


@dataclass(frozen=True)
class Decision:
    """The gate's result, with the baseline to store in the challenger's card."""

    promoted: bool
    reason: str
    baseline: Baseline
    broken: bool = False  # rejected because the training data appears to be corrupt


def decide_promotion(
    fit: Fit, champion: Incumbent | None, adult_bounds: Mapping[str, Bounds], now: datetime
) -> Decision:
    """Decide whether the challenger `fit` replaces `champion`, which is None for the first model.

    The first rule that applies decides, in the order that docs/model.md also lists. (1) With too
    few held-out rows, only a first model is promoted. (2) A salary shift, a drop in rank
    correlation, or a feature with a changed unit or coding rejects the challenger. (3) So does a
    failure to predict better than the mean salary. (4) A challenger that is less accurate than the
    champion is rejected. (5) Any other is promoted.

    Rules 2 and 3 set `Decision.broken`, which means that the training data appears to be corrupt.
    So does rule 1 if the data has shrunk to under half of the champion's. `adult_bounds` restricts
    the comparison of features to the rows of adults.
    """
    baseline = build_initial_baseline(fit, now)
    correlation = baseline.correlation
    if shortage_text := _describe_row_shortage(fit):
        if champion is None:
            return Decision(True, f"{shortage_text}, so it is promoted untested.", baseline)
        has_shrunk = correlation.effective_size < champion.baseline.correlation.effective_size / 2
        reason = f"{shortage_text}, so the champion is unchanged. {_FORCE_HINT}"
        return Decision(False, reason, baseline, broken=has_shrunk)

    gain, gain_error = _compute_gain_over_mean(fit)
    min_gain = -MAX_HELD_OUT_LOSS_Z_SCORE * gain_error
    has_signal = gain > min_gain and _has_significant_correlation(fit, correlation)
    if champion:
        cumulative_shifts, failure_reason = check_salary_shift(fit, champion, now)
        if not failure_reason and (
            drop_text := _describe_correlation_drop(fit, champion, correlation)
        ):
            failure_reason = drop_text if has_signal else _NO_SIGNAL_REASON
        drifts = _find_drifted_features(fit, champion, adult_bounds)
        if failure_reason or any(feature_drift.verdict == "broken" for feature_drift in drifts):
            drift_messages = [feature_drift.message for feature_drift in drifts]
            reason = " ".join(filter(None, [failure_reason, *drift_messages, _FORCE_HINT]))
            return Decision(False, reason, baseline, broken=True)
    if not has_signal:
        return Decision(False, _NO_SIGNAL_REASON, baseline, broken=True)

    sample_text = f"On {int(fit.held_out.person_counts.sum()):,} held-out rows"
    gain_text = f"{sample_text}, the model's squared error is {gain:.0%} below the mean's"
    if correlation.value < WEAK_CORRELATION or gain < WEAK_GAIN:
        gain_text = (
            "The model is weak, but statistically significant: its cross-validated rank "
            f"correlation with salary is {correlation.value:.2f}"
        )
    if champion is None:
        return Decision(True, f"{gain_text}.", baseline)
    if loss_text := _describe_accuracy_loss(champion, fit, correlation):
        reason = (
            f"{sample_text}, the model is worse than the champion{loss_text}. "
            "To promote it anyway, run `topeka train --force`."
        )
        return Decision(False, reason, baseline)
    # Only this branch inherits values, so a rejected model that is forced later starts a new
    # baseline.
    baseline = inherit_baseline(baseline, champion.baseline, cumulative_shifts)
    return Decision(True, f"{gain_text}, and it is no worse than the champion.", baseline)


def _describe_row_shortage(fit: Fit) -> str | None:
    """Return a message if `fit` has too few held-out or training rows to be tested, or None.

    The message has the actual and the required count, and no final full stop.
    """
    person_count = int(fit.held_out.person_counts.sum())
    if person_count < MIN_HELD_OUT_PERSONS:
        counts_text = f"{person_count} held out, {MIN_HELD_OUT_PERSONS} needed"
    elif not fit.hold_out_model:
        held_out_count = len(fit.sample.select_folds(range(HELD_OUT_FOLD, FOLD_COUNT)))
        counts_text = (
            f"distinct rows: {held_out_count:,} held out and {len(fit.sample) - held_out_count:,} "
            f"for training, {MIN_HELD_OUT_ROWS} of each needed"
        )
    elif len(fit.held_out) < MIN_DISTINCT_HELD_OUT_ROWS:
        counts_text = (
            f"distinct rows: {len(fit.held_out)} held out, {MIN_DISTINCT_HELD_OUT_ROWS} needed"
        )
    else:
        return None
    return f"There are too few rows to test the model ({counts_text})"


def _compute_squared_errors(fit: Fit, reference_predicted: Vector) -> tuple[Vector, Vector, Vector]:
    """Return the held-out squared errors of `fit` and `reference_predicted`, and their weights.

    Salaries and predictions are clipped, and extreme outliers get zero weight, so that no outlier
    decides the comparison.
    """
    rows, predicted = fit.held_out, fit.held_out_predicted
    low, high = compute_clip_bounds(rows.target, predicted)
    salary = np.clip(rows.target, low, high)
    salary_range = high - low
    challenger_errors, reference_errors = (
        (np.clip(x, low - salary_range, high + salary_range) - salary) ** 2
        for x in (predicted, reference_predicted)
    )
    return (
        challenger_errors,
        reference_errors,
        compute_deduplicated_weights(rows) * ~is_extreme_outlier(rows.target, low, high),
    )


def _compute_gain_over_mean(fit: Fit) -> tuple[float, float]:
    """Return how much better `fit` predicts the held-out salaries than their training mean does.

    The result is the relative reduction in squared error, and the standard error of that reduction.
    """
    training_fold_rows = fit.sample.select_folds(range(HELD_OUT_FOLD))
    mean = weighted.compute_mean(
        winsorise_salaries(training_fold_rows.target, fit.predicted[: len(training_fold_rows)]),
        training_fold_rows.weights,
    )
    challenger_errors, reference_errors, weight = _compute_squared_errors(
        fit, np.full(len(fit.held_out), mean)
    )
    if not reference_errors @ weight:
        return 0.0, 0.0
    gains = (reference_errors - challenger_errors) / weighted.compute_mean(reference_errors, weight)
    return weighted.compute_mean(gains, weight), weighted.compute_standard_error(gains, weight)


def _has_significant_correlation(fit: Fit, correlation: RankCorrelation) -> bool:
    """Return whether `correlation` is significant and the held-out correlation is positive."""
    held_out_correlation = RankCorrelation.from_predictions(fit.held_out_predicted, fit.held_out)
    return (
        correlation.value > MIN_CORRELATION_Z_SCORE * correlation.standard_error
        and held_out_correlation.value > 0
    )


def _describe_correlation_drop(
    fit: Fit, champion: Incumbent, correlation: RankCorrelation
) -> str | None:
    """Return a message if the challenger or the champion has a clearly lower rank correlation on
    the current data than was recorded earlier, and otherwise None.
    """
    comparisons = []
    if champion.has_same_settings:
        comparisons.append(("the model", correlation, champion.baseline.best_correlation))
    if champion.can_score:
        rows = fit.sample.subsample_rows(MAX_COMPARED_ROWS)
        champion_correlation = RankCorrelation.from_predictions(champion.predict(rows), rows)
        comparisons.append(("the champion", champion_correlation, champion.baseline.correlation))
    for model_label, current, previous in comparisons:
        if current.is_clearly_below(previous):
            return (
                f"On this data {model_label} has a rank correlation with salary of "
                f"{current.value:.2f}, against {previous.value:.2f} on earlier data. "
                "The training data may be corrupt."
            )
    return None


def _find_drifted_features(
    fit: Fit, champion: Incumbent, adult_bounds: Mapping[str, Bounds]
) -> list[drift.Drift]:
    """Return the drift of each feature that differs from the champion's training profile.

    A feature differs if its distribution has shifted, or its unit or coding appears to have
    changed. Only the rows of `fit` within `adult_bounds` are compared.
    """
    frame = champion.build_frame(filter_by_bounds(fit.sample, adult_bounds))
    statistics = compute_feature_statistics(
        champion.model, frame[list(champion.current_feature_names)]
    )
    drifts = drift.detect_drift(champion.model.profile, statistics)
    return [
        feature_drift for feature_drift in drifts if feature_drift.verdict in ("shifted", "broken")
    ]


def _describe_accuracy_loss(
    champion: Incumbent, fit: Fit, correlation: RankCorrelation
) -> str | None:
    """Return a clause that states how the challenger is worse than `champion`, or None."""
    baseline = champion.baseline
    has_dropped = (
        baseline.correlation.value - correlation.value > baseline.correlation.standard_error
    )
    correlation_text = f": its rank correlation with salary is {correlation.value:.2f}, against"
    if not champion.can_score:
        return f"{correlation_text} {baseline.correlation.value:.2f}" if has_dropped else None
    if champion.has_same_settings and not has_dropped:
        # Changed salaries move the same persons to other folds, so the champion may have been
        # trained on the held-out rows.
        return None
    challenger_errors, reference_errors, weight = _compute_squared_errors(
        fit, champion.predict(fit.held_out)
    )
    challenger_mse = weighted.compute_mean(challenger_errors, weight)
    champion_mse = weighted.compute_mean(reference_errors, weight)
    champion_tolerance = min(
        weighted.compute_standard_error(reference_errors, weight),
        MAX_TOLERATED_ERROR_SHARE * champion_mse,
    )
    rounding_tolerance = 1e-9 * fit.model.median_salary**2  # so that two exact fits tie
    difference_error = weighted.compute_standard_error(challenger_errors - reference_errors, weight)
    tolerance = max(difference_error, champion_tolerance) + rounding_tolerance
    if challenger_mse - champion_mse > tolerance:
        rmse_text = " against ".join(
            format_exact(round_to_significant_digits(x**0.5))
            for x in (challenger_mse, champion_mse)
        )
        return f" beyond sampling error: its root mean squared error is {rmse_text}"
    if correlation.is_clearly_below(baseline.best_correlation):
        return f"{correlation_text} {baseline.best_correlation.value:.2f}"
    return None
