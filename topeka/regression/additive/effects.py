"""Fits the main effects: a penalised linear spline for each numeric feature, and shrunken level
effects for each categorical one.

The cost is the squared error on a power of the salary, plus ridge penalties for each feature. The
penalties maximise the marginal likelihood (empirical Bayes), and conjugate gradient finds θ.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from scipy.linalg import block_diag

from topeka.errors import TrainingError
from topeka.regression import weighted
from topeka.regression.columns import Index, Matrix, Vector
from topeka.regression.disclosure_control.disclosure import prune_knots, round_values
from topeka.regression.formula import Formula, PiecewiseLinear, find_segments
from topeka.regression.least_squares.descent import Cost, minimise_cost
from topeka.regression.least_squares.moments import (
    Moments,
    build_normal_equations,
    compute_covariance,
    compute_moments,
)
from topeka.regression.linear.fit import build_category_terms
from topeka.regression.target.outliers import compute_clip_bounds, is_extreme_outlier
from topeka.regression.training_data.rows import TrainingRows, Vocabulary

POWERS = (0.5, 1.0, 0.1)  # of the salary. The first is kept unless another is clearly better.
UNIT_RATIO = 0.25  # of the median salary, so that nearly all salaries are transformed
MIN_KNOTS, MAX_KNOTS = 4, 20  # for each numeric feature
INDEX_KNOTS = np.linspace(0, 3, 19) ** 2  # for an income index, which is about 1 on average
ROWS_PER_KNOT = 3  # at least, in a small sample
MAX_TOTAL_KNOTS = 600  # for all numeric features, which bounds the size of XᵀX
TUNING_LEVELS = 600  # the most frequent of all features, because tuning inverts XᵀX
TUNING_ROUNDS = 6
SMOOTHNESS = 1.5  # the prior size of a spline's k-th cosine is 1 / k to this power
DEFAULT_PENALTY = 20  # in rows; the initial value, and the result if the data is uninformative
PRIOR_WEIGHT = 0.1  # of the default penalty, as a number of coefficients
RESIDUAL_LIMIT = 3  # standard deviations from a pilot fit, to limit the effect of data errors


@dataclass(frozen=True)
class PowerTransform:
    """A Yeo–Johnson-style power transform of the winsorised salary, mirrored about zero to support
    negative salaries.
    """

    low: float
    high: float
    unit: float  # salaries well under it are hardly transformed
    power: float
    outlier_replacement: float | None = None  # replaces an extreme outlier

    def winsorise_salaries(self, salary: Vector) -> Vector:
        """Return `salary` clipped to the bounds, with extreme outliers set to `outlier_replacement`
        if there is one.
        """
        clipped_salaries = np.clip(salary, self.low, self.high)
        if self.outlier_replacement is not None:
            clipped_salaries[is_extreme_outlier(salary, self.low, self.high)] = (
                self.outlier_replacement
            )
        return clipped_salaries

    def transform_salaries(self, salary: Vector) -> Vector:
        x = self.winsorise_salaries(salary) / self.unit
        return np.asarray(np.copysign((1 + np.abs(x)) ** self.power - 1, x))

    def invert_scores(self, score: Vector) -> Vector:
        """Convert `score` back to a salary within the bounds."""
        score = np.clip(score, *self.transform_salaries(np.array([self.low, self.high])))
        x = np.copysign((1 + np.abs(score)) ** (1 / self.power) - 1, score)
        return np.asarray(x * self.unit)

    def compute_slope(self, score: Vector) -> Vector:
        """Return the derivative of the salary with respect to the score, at `score`."""
        return np.asarray(self.unit / self.power * (1 + np.abs(score)) ** (1 / self.power - 1))


def build_default_transform(salary: Vector) -> PowerTransform:
    """Return the square-root transform, with its bounds and unit taken from `salary`."""
    nonzero_salaries = np.abs(salary[salary != 0])
    unit = UNIT_RATIO * float(np.median(nonzero_salaries)) if len(nonzero_salaries) else 1.0
    return PowerTransform(*compute_clip_bounds(salary), unit, POWERS[0])


@dataclass(frozen=True, eq=False)
class EffectsDesign:
    """The dense columns of the additive model: a hat function at each knot of each numeric feature,
    a missing-value indicator for each nullable one, and the target.
    """

    features: list[str]
    vocabulary: Vocabulary
    knots: dict[str, Vector]
    bases: dict[str, Matrix]  # map θ to the effects at the knots and of an empty value
    nullable_features: frozenset[str]
    transform: PowerTransform
    pilot: Formula | None = None  # if given, the target is kept within `limit` of its score
    limit: float = np.inf
    penalties: Vector = field(default_factory=lambda: np.empty(0))  # by penalty group

    @property
    def column_count(self) -> int:
        return (
            sum(len(knots) + (name in self.nullable_features) for name, knots in self.knots.items())
            + 1
        )

    def fill_columns(self, rows: TrainingRows, table: Matrix, start: int) -> None:
        flat_table = table.reshape(-1)
        offsets = np.arange(start, table.size, table.shape[1])
        for name, knots in self.knots.items():
            x = rows.columns[name]
            indices = find_segments(knots, x)
            fractions = np.clip(x, knots[0], knots[-1]) - knots.take(indices)
            fractions /= np.append(np.diff(knots), 1).take(indices)
            if name in self.nullable_features:
                empty_rows = np.flatnonzero(np.isnan(x))
                indices[empty_rows] = len(knots) - 1  # the indicator follows the last knot
                fractions[empty_rows] = 1
            indices += offsets
            flat_table[indices] = 1 - fractions
            flat_table[indices + 1] = fractions  # zero past the last knot
            offsets += len(knots) + (name in self.nullable_features)
        target = self.transform.transform_salaries(rows.target)
        if self.pilot:
            score = self.pilot.compute_score(rows.columns)
            target = np.clip(target, score - self.limit, score + self.limit)
        table[:, start + self.column_count - 1] = target

    @cached_property
    def basis(self) -> Matrix:
        """The block-diagonal matrix that converts the dense columns to the features' spline bases.

        Its first and last blocks are 1, so the column of ones and the target are unchanged.
        """
        used_bases = (
            basis if name in self.nullable_features else basis[:-1]
            for name, basis in self.bases.items()
        )
        return np.asarray(block_diag(1.0, *used_bases, 1.0))


def build_effects_design(
    sample: TrainingRows, nullable_features: frozenset[str] = frozenset()
) -> EffectsDesign:
    """Choose the knots and the basis of each numeric feature from `sample`.

    `nullable_features` are the numeric features that may be empty in rows outside the sample.
    """
    nullable_features |= {
        name for name in sample.numeric_columns if sample.get_empty_mask(name).any()
    }
    total_knots = min(MAX_TOTAL_KNOTS, len(sample) // ROWS_PER_KNOT)
    knots_per_feature = total_knots // max(len(sample.numeric_columns), 1)
    knots, bases = {}, {}
    for name, x in sample.numeric_columns.items():
        if name in sample.income_indices:
            knots[name] = INDEX_KNOTS
            bases[name] = _make_index_basis()
            continue
        knots[name] = choose_knots(x, min(max(knots_per_feature, MIN_KNOTS), MAX_KNOTS))
        bases[name] = _make_cosine_basis(
            knots[name], prune_knots(knots[name], x, sample.person_counts)
        )
    return EffectsDesign(
        list(sample.columns),
        sample.keys,
        knots,
        bases,
        nullable_features,
        build_default_transform(sample.target),
    )


def choose_knots(x: Vector, max_count: int) -> Vector:
    """Return up to `max_count` rounded quantiles of `x` as knots.

    Each distinct value is weighted by the square root of its frequency, so that a very frequent
    value such as 40 hours does not dominate.
    """
    values, row_counts = np.unique(x[~np.isnan(x)], return_counts=True)
    cumulative_counts = np.cumsum(row_counts)
    # The two rows at each end, and one more in 2,000, may be data errors, and get no knot. That
    # adds 0.002 to the accuracy benchmark's mean R².
    trim_count = 2 + row_counts.sum() // 2000
    is_inner = cumulative_counts > trim_count
    is_inner &= cumulative_counts - row_counts < row_counts.sum() - trim_count
    if is_inner.sum() > 1:
        values, row_counts = values[is_inner], row_counts[is_inner]
    if len(values) > max_count:
        shares = weighted.make_tail_dense_levels(max_count, 0.5)
        values = weighted.compute_quantiles(values, np.sqrt(row_counts), shares)
    return np.unique(round_values(values)) if len(values) else np.zeros(1)


def _make_cosine_basis(knots: Vector, breakpoints: Vector) -> Matrix:
    """Return a spline basis of a linear column, cosines of increasing frequency and decreasing
    amplitude, and a missing-value column.

    The cosines change slope only at `breakpoints`. A ridge penalty on this basis favours smooth
    splines.
    """
    knot_count = len(knots)
    basis = np.zeros((knot_count + 1, knot_count + 1))
    basis[:-1, 0] = 2 * (knots - knots[knot_count // 2]) / (np.ptp(knots) or 1)
    for frequency in range(1, len(breakpoints)):
        heights = np.cos((np.arange(len(breakpoints)) + 0.5) * frequency * np.pi / len(breakpoints))
        basis[:-1, frequency] = np.interp(knots, breakpoints, heights) / frequency**SMOOTHNESS
    basis[-1, -1] = 1
    return basis


def _make_index_basis() -> Matrix:
    """Return a basis with two non-zero columns: the square root of the income index, and the
    missing-value indicator.

    Consumers' indices exceed the sample's range, because ZIP codes vary more than PUMAs do. An
    unconstrained spline would be constant there, and would tie the highest-ranked consumers.
    """
    basis = np.zeros((len(INDEX_KNOTS) + 1,) * 2)
    basis[:-1, 0] = np.sqrt(INDEX_KNOTS) - 1
    basis[-1, -1] = 1
    return basis


def _assign_penalty_groups(design: EffectsDesign, moments: Moments) -> Index:
    """Return the index of each coefficient's penalty.

    A numeric feature has three penalties, for its linear, cosine and missing-value columns. A
    categorical feature has one.
    """
    sizes = [size for knots in design.knots.values() for size in (1, len(knots) - 1, 1)]
    sizes += map(len, moments.mixed)
    return np.repeat(np.arange(len(sizes)), sizes)


def tune_penalties(design: EffectsDesign, sample: TrainingRows) -> EffectsDesign:
    """Return `design` with the penalties that maximise the marginal likelihood of `sample`, by
    MacKay's fixed-point iteration.
    """
    moments = _select_frequent_levels(compute_moments([design], sample).change_basis(design.basis))
    groups = _assign_penalty_groups(design, moments)
    effective_size = weighted.compute_effective_person_count(sample.weights, sample.person_counts)
    equations = build_normal_equations(moments)
    xx = compute_covariance(moments)
    penalties = np.full(groups[-1] + 1, DEFAULT_PENALTY / effective_size)
    for _ in range(TUNING_ROUNDS):
        inverse = np.linalg.inv(xx + np.diag(penalties[groups]))
        theta = inverse @ equations.xy
        degrees_of_freedom = np.bincount(groups, 1 - penalties[groups] * np.diag(inverse))
        error = equations.yy - theta @ equations.xy - theta @ (penalties[groups] * theta)
        residual_degrees = max(effective_size - degrees_of_freedom.sum(), 1)
        noise = max(float(error), 1e-8 * equations.yy, 1e-300) / residual_degrees
        signal = np.bincount(groups, theta**2) / noise
        penalties = (degrees_of_freedom + PRIOR_WEIGHT) / (
            signal + PRIOR_WEIGHT * effective_size / DEFAULT_PENALTY
        )
        # The floor keeps the matrix well-conditioned.
        penalties = np.maximum(penalties, 1e-3 / effective_size)
    return replace(design, penalties=penalties * moments.weight)


def _select_frequent_levels(moments: Moments) -> Moments:
    """Return `moments` restricted to the most frequent levels of each categorical feature."""
    max_levels = max(TUNING_LEVELS // max(len(moments.mixed), 1), 8)
    level_indices = [
        np.argsort(-table[:, 0], kind="stable")[:max_levels] for table in moments.mixed
    ]
    mixed = [table[indices] for table, indices in zip(moments.mixed, level_indices, strict=True)]
    contingency_tables = {
        (a, b): table[level_indices[a]][:, level_indices[b]]
        for (a, b), table in moments.contingency_tables.items()
    }
    return Moments(moments.dense, mixed, contingency_tables, [])


def fit_effects(design: EffectsDesign, moments: Moments) -> Formula:
    """Fit the main effects to `moments` by ridge regression, and return their formula.

    Raises TrainingError if the solver does not converge.
    """
    moments = moments.change_basis(design.basis)
    penalties = design.penalties[_assign_penalty_groups(design, moments)]
    cost = Cost(build_normal_equations(moments), penalties / moments.weight)
    standardised_theta = minimise_cost(cost, 1e-6)
    if not cost.is_stationary(standardised_theta, 1e-4):
        raise TrainingError(
            "Gradient descent stalled while fitting the additive model. Remove redundant features "
            'from [features], or set model.kind = "plane".'
        )
    theta = cost.scale * standardised_theta
    means = cost.equations.means
    terms, shift = build_category_terms(design.vocabulary, moments, theta, means)
    start = 0
    for name, basis in design.bases.items():
        span = slice(start, start := start + len(basis))
        values = basis @ theta[span] - theta[span] @ means[span]
        missing_effect = float(values[-1]) if means[span][-1] else 0.0
        terms[name] = PiecewiseLinear(design.knots[name], values[:-1], missing_effect)
    intercept = cost.equations.target_mean + shift
    return Formula(intercept, {name: terms[name] for name in design.features})


def limit_residuals(design: EffectsDesign, sample: TrainingRows) -> EffectsDesign:
    """Return `design` with each target clipped to within three standard deviations of a first fit.

    That fit is of the main effects to `sample`. This is one step of Huber's robust regression.
    """
    pilot = fit_effects(design, compute_moments([design], sample))
    target = design.transform.transform_salaries(sample.target)
    residual = target - pilot.compute_score(sample.columns)
    deviation = weighted.compute_variance(residual, sample.weights) ** 0.5
    return replace(design, pilot=pilot, limit=RESIDUAL_LIMIT * deviation)
