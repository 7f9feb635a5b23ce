"""Fits salary = θ·⟨1, numeric features, level indicators⟩ by weighted least squares.

The cost is ‖Xθ − y‖² / 2n. Convergence is verified independently of the optimizer's stopping rule.
"""

from dataclasses import dataclass

import numpy as np

from topeka.config.model import ModelSettings
from topeka.errors import TrainingError
from topeka.regression.columns import Matrix, Vector
from topeka.regression.disclosure_control.disclosure import MIN_GROUP_SIZE
from topeka.regression.formula import CategoryTerm, Formula, LinearTerm, Term
from topeka.regression.least_squares import descent
from topeka.regression.least_squares.descent import Cost
from topeka.regression.least_squares.moments import Moments, build_normal_equations
from topeka.regression.training_data.rows import RARE, TrainingRows, Vocabulary

DESIGN_ROWS = 20_000  # enough to find centres and axes, which need not be exact
MIN_SINGULAR_VALUE_RATIO = 1e-3  # a ratio of singular values below which XᵀX would lose six digits
# A combination of standardised features that varies less than this is constant.
COLLINEARITY_TOLERANCE = 1e-11
GRADIENT_TOLERANCE = 1e-7  # of the salary's standard deviation
NEWTON_TOLERANCE = 1e-6  # of θ
# The steps that are recorded for the charts: the first hundred, and then geometrically spaced ones.
RECORDED_STEPS = {
    *range(100),
    *np.geomspace(100, descent.MAX_FIXED_RATE_STEPS, 99).astype(int).tolist(),
}


@dataclass(frozen=True, eq=False)
class LinearDesign:
    """The dense columns of the linear model: each centred numeric feature, a missing-value
    indicator for each nullable one, and the target.
    """

    features: list[str]
    vocabulary: Vocabulary
    centres: dict[str, float]
    nullable_features: list[str]
    target_centre: float
    rotation: Matrix | None  # to the principal axes, if features are nearly collinear

    @property
    def column_count(self) -> int:
        return len(self.centres) + len(self.nullable_features) + 1

    def fill_columns(self, rows: TrainingRows, table: Matrix, start: int) -> None:
        indicator_start = start + len(self.centres)
        for index, (name, centre) in enumerate(self.centres.items(), start):
            np.subtract(rows.columns[name], centre, out=table[:, index])
            if name in self.nullable_features:
                is_empty = np.isnan(rows.columns[name])
                table[is_empty, index] = 0
                table[:, indicator_start + self.nullable_features.index(name)] = is_empty
        if self.rotation is not None:
            table[:, start:indicator_start] = table[:, start:indicator_start] @ self.rotation
        np.subtract(rows.target, self.target_centre, out=table[:, start + self.column_count - 1])


@dataclass(frozen=True, eq=False)
class DescentPath:
    """The cost and the formula at the recorded descent steps. The last formula is the solution."""

    steps: list[int]
    costs: list[float]
    formulas: list[Formula]


def build_linear_design(
    sample: TrainingRows, nullable_features: frozenset[str], optimizer: str
) -> LinearDesign:
    """Choose the linear model's dense columns from `sample`.

    Each numeric feature is centred, and each of `nullable_features` gets a missing-value indicator.
    If `optimizer` is "accelerated" and the features are nearly collinear, they are rotated to their
    principal axes.
    """
    rows = sample.subsample_rows(DESIGN_ROWS)
    rotation = None
    centres = {name: _compute_median(x) for name, x in rows.numeric_columns.items()}
    if len(centres) > 1 and optimizer == "accelerated":
        table = np.column_stack([x - centres[name] for name, x in rows.numeric_columns.items()])
        table[np.isnan(table)] = 0
        if (rotation := _compute_principal_axes(table)) is not None:
            # The medians can be far from the data along the low-variance axes, but the mean is not.
            for name, mean in zip(rows.numeric_columns, table.mean(axis=0).tolist(), strict=True):
                centres[name] += mean
    nullable_names = [name for name in centres if name in nullable_features]
    return LinearDesign(
        [*rows.columns], rows.keys, centres, nullable_names, _compute_median(rows.target), rotation
    )


def _compute_median(x: Vector) -> float:
    known_values = x[~np.isnan(x)]
    return float(np.quantile(known_values, 0.5, method="lower")) if len(known_values) else 0.0


def _compute_principal_axes(table: Matrix) -> Matrix | None:
    """Return the rotation to the principal axes of `table`, or None if it is well-conditioned."""
    magnitudes = np.abs(table).max(axis=0)
    varying_columns = np.flatnonzero(magnitudes)
    scaled_table = table[:, varying_columns] / magnitudes[varying_columns]
    _, singular_values, axes = np.linalg.svd(
        np.linalg.qr(scaled_table - scaled_table.mean(axis=0), mode="r")
    )
    if (
        len(varying_columns) < 2
        or singular_values[-1] > MIN_SINGULAR_VALUE_RATIO * singular_values[0]
    ):
        return None
    rotation = np.eye(len(magnitudes))
    rotation[np.ix_(varying_columns, varying_columns)] = axes.T / magnitudes[varying_columns, None]
    return rotation


def fit_approximate_linear_model(design: LinearDesign, moments: Moments) -> Formula:
    """Fit the linear model to a loose tolerance, which is sufficient for cross-validation."""
    cost = _build_cost(design, moments)
    return _build_formula(design, moments, cost, descent.minimise_cost(cost, 1e-6))


def fit_linear_model(
    design: LinearDesign, moments: Moments, settings: ModelSettings
) -> DescentPath:
    """Minimise the least-squares cost with `settings.optimizer`, and return the descent path.

    Raises TrainingError if the descent diverges or stalls.
    """
    cost = _build_cost(design, moments)
    path = {}
    if settings.optimizer == "plain":
        steps = descent.iterate_gradient_descent(cost, settings.learning_rate, settings.seed)
    else:  # rounding error limits the precision of a large system
        steps = descent.iterate_conjugate_gradient(cost, 1e-15 if len(cost.xy) < 50 else 1e-12)
    with np.errstate(over="ignore", invalid="ignore"):  # divergence is reported below
        for step, (theta, value) in enumerate(steps):
            if step in RECORDED_STEPS:
                path[step] = theta, value
        path[step] = theta, value
        if not np.isfinite(theta).all() or value > path[0][1] * (1 + 1e-9):
            raise TrainingError(
                f"Gradient descent diverged: the cost was rising at step {step}. "
                f"Lower model.learning_rate (now {settings.learning_rate}) or remove that setting."
            )
        if not _has_converged(cost, theta, design.column_count - 1):
            raise _build_stall_error(step, settings)
    formulas = [_build_formula(design, moments, cost, theta) for theta, _ in path.values()]
    return DescentPath(list(path), [value for _, value in path.values()], formulas)


def _build_cost(design: LinearDesign, moments: Moments) -> Cost:
    """Return the least-squares cost of `moments`.

    Raises TrainingError if a sum of squares overflowed.
    """
    squares = np.diag(moments.dense)
    if not np.isfinite(squares).all():
        names = [
            name for index, name in enumerate(design.centres, 1) if not np.isfinite(squares[index])
        ]
        raise TrainingError(
            f"Some training values of {', '.join(names) or 'the target or the weight'} are so "
            "large that their squares overflow. Correct them, or set a min and a max so that "
            "their rows are quarantined."
        )
    equations = build_normal_equations(moments)
    if design.rotation is not None:  # variance along a collinear axis is rounding error
        rotated_variances = equations.variances[: len(design.centres)]
        is_mixed_axis = np.count_nonzero(design.rotation, axis=0) > 1
        min_variance = COLLINEARITY_TOLERANCE**2 * rotated_variances[is_mixed_axis].max(initial=0)
        rotated_variances[is_mixed_axis & (rotated_variances < min_variance)] = 0
    return Cost(equations)


def _has_converged(cost: Cost, theta: Vector, dense_count: int) -> bool:
    """Return whether both the gradient and a Newton step on the dense columns are small at `theta`.

    For an ill-conditioned cost, a small gradient alone does not imply convergence.
    """
    is_stationary = cost.is_stationary(theta, GRADIENT_TOLERANCE)
    if not is_stationary or not dense_count:
        return is_stationary
    hessian = [
        cost.multiply_hessian(np.eye(1, len(theta), index)[0])[:dense_count]
        for index in range(dense_count)
    ]
    newton_step = np.linalg.lstsq(
        np.array(hessian), cost.compute_gradient(theta)[:dense_count], rcond=1e-13
    )[0]
    theta_scale = max(np.linalg.norm(theta), np.sqrt(cost.equations.yy))
    return bool(np.linalg.norm(newton_step) <= NEWTON_TOLERANCE * theta_scale)


def _build_stall_error(step_count: int, settings: ModelSettings) -> TrainingError:
    if settings.optimizer == "plain":
        return TrainingError(
            f"Gradient descent stalled: after {step_count:,} steps θ has not reached the minimum. "
            "The learning rate does not suit the data, or the features are too ill-conditioned for "
            'plain descent. Set model.optimizer = "accelerated" and remove model.learning_rate.'
        )
    return TrainingError(
        f"The features are too ill-conditioned for θ to converge in {step_count:,} steps: some are "
        "almost exact linear combinations of others. Remove the redundant ones from [features]."
    )


def _build_formula(
    design: LinearDesign, moments: Moments, cost: Cost, standardised_theta: Vector
) -> Formula:
    """Convert `standardised_theta` to a formula in data units, undoing scaling and rotation."""
    theta = cost.scale * standardised_theta
    means = cost.equations.means
    numeric_count = len(design.centres)
    slopes, offsets = theta[:numeric_count], means[:numeric_count]
    if design.rotation is not None:
        slopes = design.rotation @ slopes
        offsets = np.asarray(np.linalg.solve(design.rotation.T, offsets), np.float64)
    terms, shift = build_category_terms(design.vocabulary, moments, theta, means)
    intercept = design.target_centre + cost.equations.target_mean
    for index, (name, centre) in enumerate(design.centres.items()):
        slope = float(slopes[index])
        offset = float(offsets[index])
        missing_effect = 0.0
        if (
            name in design.nullable_features
            and means[indicator_index := numeric_count + design.nullable_features.index(name)]
        ):
            intercept -= float(theta[indicator_index] * means[indicator_index])
            missing_effect = float(theta[indicator_index]) - slope * offset
        terms[name] = LinearTerm(slope, centre + offset, missing_effect)
    return Formula(intercept + shift, {name: terms[name] for name in design.features})


def build_category_terms(
    vocabulary: Vocabulary, moments: Moments, theta: Vector, means: Vector
) -> tuple[dict[str, Term], float]:
    """Return each categorical feature's term from `theta`, centred on zero, and the resulting shift
    of the intercept.

    A level with fewer than five persons gets an effect of zero, as an unseen level does.
    """
    terms: dict[str, Term] = {}
    shift, spans = 0.0, moments.coefficient_slices[1:]
    for (name, keys), span, person_counts in zip(
        vocabulary.items(), spans, moments.person_counts, strict=True
    ):
        named_count = len(keys) - (keys[-1] == RARE)
        is_disclosable = (person_counts >= MIN_GROUP_SIZE) & (np.arange(len(keys)) < named_count)
        effects, shares = theta[span] - theta[span] @ means[span], means[span] * is_disclosable
        average = float(effects @ shares / (shares.sum() or 1))
        terms[name] = CategoryTerm(
            keys[:named_count], ((effects - average) * is_disclosable)[:named_count]
        )
        shift += average
    return terms, shift
