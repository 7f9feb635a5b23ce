"""The data about the champion with which the gate compares a challenger.

`Incumbent` is the champion, loaded for that comparison. `Baseline` holds the reference values that
are stored with each model, some of which are inherited from earlier champions.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Annotated

import numpy as np
import pandas as pd
from pydantic import Field, TypeAdapter

from topeka.regression import weighted
from topeka.regression.columns import Vector
from topeka.regression.fit_result import Fit
from topeka.regression.model import Model
from topeka.regression.training_data.rows import TrainingRows

# A change is significant if it exceeds its limit and this many standard errors, added in
# quadrature. `make bench-guards` measures the resulting false negatives and false positives.
STANDARD_ERROR_MULTIPLE = 3.0
MAX_CORRELATION_DROP = 0.02
# The share of importance in removed features, from which the champion cannot score.
MAX_LOST_IMPORTANCE = 0.1
MAX_COMPARED_ROWS = 20_000


@dataclass(frozen=True)
class RankCorrelation:
    """Spearman's correlation of predictions with salaries.

    It is insensitive to outliers and to uniform pay rises.
    """

    value: float
    effective_size: Annotated[float, Field(alias="rows")]

    @classmethod
    def from_predictions(cls, predicted: Vector, rows: TrainingRows) -> RankCorrelation:
        """Return the weighted rank correlation of `predicted` with the salaries of `rows`, which is
        0 if either is constant.
        """
        weight = compute_deduplicated_weights(rows)
        ranks = pd.DataFrame({"predicted": predicted, "true": rows.target}).rank()
        (predicted_variance, covariance), (_, salary_variance) = np.cov(
            ranks, rowvar=False, bias=True, aweights=weight
        )
        correlation = 0.0
        if np.ptp(predicted) and np.ptp(rows.target):
            correlation = float(covariance / math.sqrt(predicted_variance * salary_variance))
        return cls(correlation, weighted.compute_effective_size(weight))

    @property
    def standard_error(self) -> float:
        return (1 - self.value**2) / math.sqrt(max(self.effective_size, 1))

    def is_clearly_below(self, other: RankCorrelation) -> bool:
        """Return whether this correlation is significantly below `other`.

        The difference must exceed MAX_CORRELATION_DROP and three standard errors, added in
        quadrature.
        """
        noise = STANDARD_ERROR_MULTIPLE * math.hypot(self.standard_error, other.standard_error)
        return other.value - self.value > math.hypot(MAX_CORRELATION_DROP, noise)


@dataclass(frozen=True)
class Baseline:
    """The values that are stored with a model, for the gate to compare later challengers with.

    The best rank correlation and the salary shifts are inherited from earlier champions, so that
    many small changes are detected as one large change is. The model's card stores each field under
    its pydantic alias.
    """

    fitted_at: Annotated[datetime, Field(alias="at")]
    correlation: Annotated[RankCorrelation, Field(alias="skill")]  # cross-validated
    # Both are since the last forced champion. The shifts are in the order of SHIFT_LIMITS.
    best_correlation: Annotated[RankCorrelation, Field(alias="best")]
    cumulative_shifts: Annotated[tuple[float, ...], Field(alias="moved")] = (0.0, 0.0, 0.0)


BASELINE_ADAPTER = TypeAdapter(Baseline)


def build_initial_baseline(fit: Fit, now: datetime) -> Baseline:
    """Return a baseline with the cross-validated rank correlation of `fit`, dated `now`.

    It inherits nothing from earlier champions, so its salary shifts are zero.
    """
    correlation = RankCorrelation.from_predictions(fit.predicted, fit.sample)
    return Baseline(now, correlation, correlation)


def inherit_baseline(baseline: Baseline, previous: Baseline, cumulative_shifts: Vector) -> Baseline:
    """Return the challenger's `baseline`, with the values that carry over from the champion's.

    It gets the salary shifts `cumulative_shifts`. Its best correlation is its own or the best of
    `previous`, whichever has the higher lower confidence bound.
    """
    # Inherited values are rounded, because they outlive a champion that an erasure deletes.
    previous_best = RankCorrelation(
        round(previous.best_correlation.value, 3), round(previous.best_correlation.effective_size)
    )
    best_correlation = max(
        previous_best,
        baseline.correlation,
        key=lambda candidate: candidate.value - 2 * candidate.standard_error,
    )
    rounded_shifts = tuple(cumulative_shifts.round(4).tolist())
    return replace(baseline, best_correlation=best_correlation, cumulative_shifts=rounded_shifts)


@dataclass(frozen=True)
class Incumbent:
    """The current champion, prepared for comparison with a challenger."""

    model: Model  # its hold-out model, trained on none of the current held-out rows
    baseline: Baseline
    has_same_settings: bool
    current_feature_names: Mapping[str, str]  # for each of its features that is still read
    lost_importance: float = 0.0  # the share of importance in its other features

    @property
    def can_score(self) -> bool:
        return self.lost_importance < MAX_LOST_IMPORTANCE

    def build_frame(self, rows: TrainingRows) -> pd.DataFrame:
        """Return `rows` as a frame with the champion's feature names.

        A feature that is no longer read is NaN.
        """
        current_frame = rows.to_frame()
        available_columns = {
            name: current_frame[column] for name, column in self.current_feature_names.items()
        }
        return pd.DataFrame(
            dict.fromkeys(self.model.features, np.nan) | available_columns,
            index=current_frame.index,
        )

    def predict(self, rows: TrainingRows) -> Vector:
        return self.model.predict(self.build_frame(rows))


def compute_deduplicated_weights(rows: TrainingRows) -> Vector:
    """Return weights under which each distinct row counts once, however many copies it has.

    Each weight is the mean weight of the row's copies. Otherwise many persons with identical
    features and salary would dominate a comparison of models.
    """
    return rows.weights / rows.person_counts
