"""Fits all text features' n-gram weights, with the other features, in one sparse ridge regression.

The cost is the squared error on the square root of the salary, plus a penalty for each feature.
Conjugate gradient minimises it without forming XᵀX. Each text is then replaced by its out-of-fold
score (stacking), so that later stages do not overfit to it.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from topeka.regression import weighted
from topeka.regression.additive.effects import build_default_transform, choose_knots
from topeka.regression.columns import Index, Vector
from topeka.regression.disclosure_control.disclosure import MIN_GROUP_SIZE
from topeka.regression.least_squares.descent import Cost, minimise_cost
from topeka.regression.least_squares.moments import NormalEquations
from topeka.regression.text.ngrams import NgramDesign, build_ngram_design
from topeka.regression.text.text_features import TextModel
from topeka.regression.training_data.rows import FOLD_COUNT, HELD_OUT_FOLD, TrainingRows

KNOT_COUNT = 8
INITIAL_PENALTY = 2.0  # in rows
MIN_PENALTY = 0.1  # with less, common words could jointly disclose a rare title's salary
PRIOR_WEIGHT = 2.0  # of the initial penalty, as a number of coefficients
TUNING_ROUNDS, TUNING_ROWS = 6, 20_000
TOLERANCE = 2e-3  # of the initial gradient. A tenth of it changes R² by under 0.001.
WEIGHT_DIGITS = 4  # of the largest weight


@dataclass(frozen=True, eq=False)
class TextFit:
    """The fitted text models, and the training rows with their out-of-fold text scores."""

    rows: TrainingRows  # with each text's score as a column
    text_models: dict[str, TextModel]
    hold_out_text_models: dict[str, TextModel]  # fitted without the held-out rows


@dataclass(frozen=True, eq=False)
class _FactoredDesign:
    """A design matrix X = left · right, with its target and row weights."""

    left: Any
    right: Any
    target: Vector
    weight: Vector

    def take_rows(self, indices: Index) -> _FactoredDesign:
        return _FactoredDesign(
            self.left[indices], self.right, self.target[indices], self.weight[indices]
        )

    def multiply_vector(self, theta: Vector) -> Vector:
        """Return X · `theta`."""
        return np.asarray(self.left @ (self.right @ theta))

    def multiply_transpose_by_vector(self, values: Vector) -> Vector:
        """Return Xᵀ · `values`."""
        left, right = self._transposed_factors
        return np.asarray(right @ (left @ values))

    @cached_property
    def _transposed_factors(self) -> tuple[Any, Any]:
        return self.left.T, self.right.T

    def solve_ridge(
        self, penalties: Vector, is_free: Any = True, target: Vector | None = None
    ) -> Vector:
        """Return the ridge coefficients θ, with one of `penalties` for each column, in units of
        rows.

        θ is fixed at zero where the mask `is_free` is false. `target`, if given, replaces the
        design's own.
        """
        if not len(self.target):
            return np.zeros(len(penalties))
        weight_shares = self.weight / self.weight.sum()
        y = self.target if target is None else target
        means = self.multiply_transpose_by_vector(weight_shares)
        y = y - weight_shares @ y

        def multiply_xx(theta: Vector) -> Vector:
            return self.multiply_transpose_by_vector(
                weight_shares * self.multiply_vector(theta)
            ) - means * float(means @ theta)

        # An approximate diagonal of XᵀX, which is used only for preconditioning.
        squares = self.right.power(2).T @ (self.left.power(2).T @ weight_shares)
        xy = self.multiply_transpose_by_vector(weight_shares * y)
        equations = NormalEquations(
            multiply_xx, xy, weight_shares @ y**2, squares * is_free, means, 0.0
        )
        cost = Cost(equations, penalties / self.weight.sum())
        return cost.scale * minimise_cost(cost, TOLERANCE)


def fit_text_models(rows: TrainingRows) -> TextFit:
    """Fit a model for each text feature, and add its out-of-fold score to `rows` as a column."""
    if not rows.texts:
        return TextFit(rows, {}, {})
    ngram_designs = {name: build_ngram_design(rows, name) for name in rows.texts}
    design, column_counts = _build_design(rows, list(ngram_designs.values()))
    feature_indices = np.repeat(np.arange(len(column_counts)), column_counts)
    folds = rows.folds
    training_indices = np.flatnonzero(folds != HELD_OUT_FOLD)
    penalties = _tune_penalties(
        design.take_rows(training_indices[:: len(training_indices) // TUNING_ROWS + 1]),
        feature_indices,
    )[feature_indices]
    person_counts = np.vstack(
        [ngram_design.person_counts for ngram_design in ngram_designs.values()]
    )

    def fit_without_fold(
        excluded_fold: int | None,
    ) -> tuple[dict[str, TextModel], dict[str, Vector]]:
        """Return text models fitted without `excluded_fold`, and their scores for all rows."""
        is_free = np.ones(len(feature_indices), bool)
        is_free[: len(person_counts)] = (
            person_counts[:, np.arange(FOLD_COUNT) != excluded_fold].sum(axis=1) >= MIN_GROUP_SIZE
        )
        theta = design.take_rows(np.flatnonzero(folds != excluded_fold)).solve_ridge(
            penalties, is_free
        )
        theta = np.round(theta, WEIGHT_DIGITS - int(np.log10(np.abs(theta).max(initial=0) or 1)))
        text_models, scores = {}, {}
        for name, feature_theta in zip(
            ngram_designs, np.split(theta, np.cumsum(column_counts)), strict=False
        ):
            raw_scores = ngram_designs[name].compute_scores(feature_theta)
            bias = -weighted.compute_mean(raw_scores, rows.weights)
            text_models[name] = TextModel(
                ngram_designs[name].ngrams, ngram_designs[name].idf, feature_theta, bias
            )
            scores[name] = raw_scores + bias
        return text_models, scores

    fold_models, scores_by_fold = zip(*map(fit_without_fold, range(FOLD_COUNT)), strict=True)
    scores = {
        name: np.choose(folds, [fold_scores[name] for fold_scores in scores_by_fold])
        for name in ngram_designs
    }
    return TextFit(
        replace(rows, columns=rows.columns | scores),
        fit_without_fold(None)[0],
        fold_models[HELD_OUT_FOLD],
    )


def _build_design(
    rows: TrainingRows, ngram_designs: list[NgramDesign]
) -> tuple[_FactoredDesign, list[int]]:
    """Return the sparse design matrix of all features of `rows`, and each feature's column count.

    The text features, from `ngram_designs`, come first. The target is the square root of the
    salary, rescaled to salary units.
    """
    blocks = [(ngram_design.tokens, ngram_design.expansion) for ngram_design in ngram_designs]
    other_blocks = (_build_feature_block(rows, name) for name in rows.columns)
    blocks += [(block, sparse.eye_array(block.shape[1])) for block in other_blocks]
    transform = build_default_transform(rows.target)
    root_salary = transform.transform_salaries(rows.target)
    slope = transform.compute_slope(np.array([root_salary.mean()]))
    design = _FactoredDesign(
        sparse.hstack([left for left, _ in blocks], "csr"),
        sparse.block_diag([right for _, right in blocks], "csr"),
        root_salary * slope,  # so that scores are in salary units
        rows.weights * rows.person_counts.sum() / rows.weights.sum(),
    )
    return design, [right.shape[1] for _, right in blocks]


def _build_feature_block(rows: TrainingRows, name: str) -> Any:
    """Return a sparse column for each level of a categorical feature, or for each knot of a numeric
    feature and for its empty values.
    """
    x = rows.columns[name]
    row_indices = np.arange(len(rows))
    if name in rows.keys:
        return sparse.csr_array((np.ones(len(x)), (row_indices, x)), (len(x), len(rows.keys[name])))
    knots = choose_knots(x, KNOT_COUNT)
    fractions, knot_indices = np.modf(
        np.nan_to_num(np.interp(x, knots, range(len(knots))), nan=len(knots))
    )
    coordinates = np.tile(row_indices, 2), np.append(knot_indices, knot_indices + 1).astype(np.intp)
    return sparse.csr_array(
        (np.append(1 - fractions, fractions), coordinates), (len(x), len(knots) + 2)
    )


def _tune_penalties(design: _FactoredDesign, feature_indices: Index) -> Vector:
    """Return each feature's penalty, by MacKay's fixed-point iteration on the marginal likelihood.

    A feature's degrees of freedom are estimated by fitting random noise (Hutchinson's trace
    estimator).
    """
    penalties = np.full(feature_indices.max(initial=0) + 1, INITIAL_PENALTY)
    row_count = len(design.target)
    if row_count < MIN_GROUP_SIZE or not len(feature_indices):
        return penalties
    root_weights = np.sqrt(design.weight)
    for noise in np.random.default_rng(0).choice([-1.0, 1.0], (TUNING_ROUNDS, row_count)):
        theta, noise_theta = (
            design.solve_ridge(penalties[feature_indices], target=y)
            for y in (None, noise / root_weights)
        )
        degrees_of_freedom = np.bincount(
            feature_indices, noise_theta * design.multiply_transpose_by_vector(noise * root_weights)
        ).clip(0)
        residual = design.target - design.multiply_vector(theta)
        error = weighted.compute_variance(residual, design.weight) * design.weight.sum()
        signal = np.bincount(feature_indices, theta**2) / (
            error / max(row_count - degrees_of_freedom.sum(), 1) or 1
        )
        penalties = (degrees_of_freedom + PRIOR_WEIGHT) / (signal + PRIOR_WEIGHT / INITIAL_PENALTY)
        penalties = np.maximum(penalties, MIN_PENALTY)
    return penalties
