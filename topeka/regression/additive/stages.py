"""Fits salary = calibration(intercept + Σ effects + Σ products + Σ tables), stage by stage.

Each stage is a penalised least-squares fit that is linear in its own θ. It is fitted to the
out-of-fold scores of the earlier stages (stacking), so that it does not inherit their overfitting.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import combinations_with_replacement
from typing import cast

import numpy as np

from topeka.regression import weighted
from topeka.regression.additive.calibration import (
    WorkingResiduals,
    fit_calibration,
    fit_working_residuals,
)
from topeka.regression.additive.effects import (
    POWERS,
    EffectsDesign,
    PowerTransform,
    build_effects_design,
    fit_effects,
    limit_residuals,
    tune_penalties,
)
from topeka.regression.additive.ridge import fit_cross_validated_ridge
from topeka.regression.additive.tables import TableSearch, generate_axes, sum_by_cell
from topeka.regression.columns import Matrix, Vector
from topeka.regression.disclosure_control.disclosure import (
    MIN_GROUP_SIZE,
    assess_disclosure_risks,
    suppress_small_groups,
)
from topeka.regression.formula import CategoryTerm, Formula, PiecewiseLinear, ProductTerm, Term
from topeka.regression.least_squares.moments import Moments, compute_fold_moments, sum_folds
from topeka.regression.target.outliers import compute_clip_bounds
from topeka.regression.training_data.rows import Passes, TrainingRows, sum_elementwise
from topeka.regression.training_data.sampling import select_sample_rows

TRIAL_CELLS, MIN_TRIAL_ROWS = 200_000, 5000  # the rows × features on which powers are tried
ROBUST_ROWS = 100_000  # with more rows, outliers average out and need no pilot fit
MAX_PRODUCT_FEATURES, MAX_TABLE_FEATURES = 12, 16  # the number of pairs is quadratic in these
MIN_FACTOR = 0.1  # by which an effect is rescaled, so that a weak effect keeps its sign
TABLE_SAMPLES = 10  # selected tables are refitted on this many times the sample's rows


@dataclass(frozen=True, eq=False)
class CrossFit:
    """A formula, with the out-of-fold effects and score of each sampled row."""

    formula: Formula
    effects: dict[str, Vector]
    score: Vector

    def list_strongest_features(self, count: int) -> list[str]:
        """Return the `count` features whose effects have the largest standard deviation."""
        return sorted(self.effects, key=lambda name: -float(self.effects[name].std()))[:count]


def build_additive_design(
    sample: TrainingRows, nullable_features: frozenset[str], row_count: int
) -> EffectsDesign:
    """Choose the additive model's knots, power transform and ridge penalties from `sample`.

    `nullable_features` are the numeric features that may be empty. `row_count` is the number of
    rows that will be fitted. Below 100,000, the design also clips outlying targets.
    """
    design = tune_penalties(build_effects_design(sample, nullable_features), sample)
    trial_rows = sample.subsample_rows(max(TRIAL_CELLS // len(sample.columns), MIN_TRIAL_ROWS))
    design = replace(design, transform=_select_transform(design, trial_rows))
    return tune_penalties(
        limit_residuals(design, sample) if row_count < ROBUST_ROWS else design, sample
    )


def _select_transform(design: EffectsDesign, rows: TrainingRows) -> PowerTransform:
    """Return the power transform with the lowest cross-validated error. Another power must beat the
    default by one standard error.
    """

    def predict_with_transform(transform: PowerTransform) -> Vector:
        trial_design = replace(design, transform=transform)
        effects = _cross_fit_effects(
            trial_design, compute_fold_moments([trial_design], rows.keys, rows), rows
        )
        score = _add_product_terms(effects, rows, transform).score
        return fit_calibration(score, rows, transform).compute_effect(score)

    transform = design.transform
    default_predicted = predict_with_transform(design.transform)
    if not np.array_equal(transform.winsorise_salaries(rows.target), rows.target):
        # Apparent outliers are genuine if the features predict them, and are otherwise data errors.
        high = max(transform.high, compute_clip_bounds(rows.target, default_predicted)[1])
        transform = replace(transform, high=high, outlier_replacement=float(np.median(rows.target)))
        default_predicted = predict_with_transform(transform)
    salary = transform.winsorise_salaries(rows.target)
    margins = [0.0]
    for power in POWERS[1:]:
        predicted = predict_with_transform(replace(transform, power=power))
        gain = (default_predicted - salary) ** 2 - (predicted - salary) ** 2
        error = weighted.compute_standard_error(gain, rows.weights)
        margins.append(weighted.compute_mean(gain, rows.weights) - error)
    return replace(transform, power=POWERS[np.argmax(margins)])


def fit_additive_model(
    design: EffectsDesign,
    fold_moments: Sequence[Moments],
    sample: TrainingRows,
    passes: Passes | None,
) -> tuple[Formula, Vector]:
    """Fit the additive model, and return its formula and out-of-fold predictions for `sample`.

    `fold_moments` has each fold's cross-products for `design`. `passes` iterates over all training
    batches, and is None if `sample` has every row. If it is given, the interaction tables are
    refitted on up to ten times as many rows.
    """
    fit = _add_product_terms(
        _cross_fit_effects(design, fold_moments, sample), sample, design.transform
    )
    residuals = fit_working_residuals(fit.score, sample, design.transform)
    residual, weight = residuals.compute_residuals(sample, fit.score)
    mean_weight = float(weight.mean())
    terms = fit.formula.terms
    search = TableSearch(sample, residual, weight / mean_weight)
    names = [
        name
        for name in fit.list_strongest_features(MAX_TABLE_FEATURES)
        if name not in sample.income_indices
    ]
    search.select_tables(
        [
            axis
            for name in names
            for axis in generate_axes(name, terms[name], sample.columns[name], fit.effects[name])
        ]
    )
    score = fit.score + search.score_changes
    formula = replace(fit.formula, tables=search.tables)
    if search.tables:  # which may have widened the range of the scores
        residuals = fit_working_residuals(score, sample, design.transform)
    if passes and search.tables:
        max_rank = int(sample.ranks.max()) * TABLE_SAMPLES
        select_rows = partial(select_sample_rows, sample.keys, max_rank, range(len(fold_moments)))
        sums = sum_elementwise(
            passes(partial(_sum_table_cells, formula, residuals, mean_weight, select_rows))
        )
        table_fits = zip(search.tables, search.smoothers, sums, strict=True)
        tables = [
            replace(table, values=smoother.compute_values(totals))
            for table, smoother, totals in table_fits
        ]
        formula = replace(formula, tables=tables)
    calibration = residuals.calibration
    return replace(formula, calibration=calibration), calibration.compute_effect(score)


def _cross_fit_effects(
    design: EffectsDesign, fold_moments: Sequence[Moments], rows: TrainingRows
) -> CrossFit:
    """Fit the main effects to all folds, and compute each row's out-of-fold effects and score."""
    effects = {name: np.empty(len(rows)) for name in rows.columns}
    score = np.empty(len(rows))
    risks = assess_disclosure_risks(rows)
    for fold, span in enumerate(rows.get_fold_slices()[: len(fold_moments)]):
        formula = suppress_small_groups(
            fit_effects(design, sum_folds(fold_moments, excluded_fold=fold)), risks
        )
        score[span] = formula.intercept
        for name, effect in formula.compute_effects(rows.take_rows(span).columns).items():
            effects[name][span] = effect
            score[span] += effect
    return CrossFit(
        suppress_small_groups(fit_effects(design, sum_folds(fold_moments)), risks), effects, score
    )


def _add_product_terms(fit: CrossFit, rows: TrainingRows, transform: PowerTransform) -> CrossFit:
    """Rescale each effect and add pairwise products of the strongest, by ridge regression."""
    # A suppressed effect is zero. If only a few persons have one, a product could identify them.
    weight = rows.weights.copy()
    for is_suppressed in (effect == 0 for effect in fit.effects.values()):
        weight[is_suppressed] *= rows.person_counts[is_suppressed].sum() >= MIN_GROUP_SIZE
    rows = replace(rows, weight=weight) if weight.any() else rows
    free_names = list(fit.effects)
    while free_names:
        candidate, factors = _fit_factors_and_products(fit, free_names, rows, transform)
        # The noise in an out-of-fold effect is negatively correlated with the fold's own salaries.
        # A negative factor would fit that noise, and would reverse the ranking of new rows.
        if not (noisy_names := [name for name in free_names if factors[name] < MIN_FACTOR]):
            return candidate
        fit = _scale_effects(fit, dict.fromkeys(noisy_names, MIN_FACTOR))
        free_names = [name for name in free_names if name not in noisy_names]
    return fit


def _fit_factors_and_products(
    fit: CrossFit, names: list[str], rows: TrainingRows, transform: PowerTransform
) -> tuple[CrossFit, dict[str, float]]:
    """Fit a scale factor for the effect of each of `names`, and products of pairs of those effects.

    One ridge regression on the residuals of `fit` estimates both. Returns the updated fit, and each
    feature's scale factor.
    """
    effects = fit.effects
    score_scale = float(fit.score.std()) or 1.0
    product_features = [
        name for name in fit.list_strongest_features(MAX_PRODUCT_FEATURES) if name in names
    ]
    # The square of an income index's effect could reverse it beyond the range of the sample.
    pairs = [
        (a, b)
        for a, b in combinations_with_replacement(product_features, 2)
        if a != b or a not in rows.income_indices
    ]

    def build_columns(span: slice) -> Matrix:
        products = (effects[a][span] * effects[b][span] / score_scale for a, b in pairs)
        return np.array([*(effects[name][span] for name in names), *products]).T

    residual = transform.transform_salaries(rows.target) - fit.score
    shift, theta, score_changes = fit_cross_validated_ridge(build_columns, residual, rows)
    factors = dict(zip(names, (1 + theta).tolist(), strict=False))
    products = [
        ProductTerm(a, b, value / score_scale / (factors[a] * factors[b]))
        for (a, b), value in zip(pairs, theta[len(names) :].tolist(), strict=True)
        if value
    ]
    scaled_fit = _scale_effects(fit, factors)
    formula = Formula(fit.formula.intercept + shift, scaled_fit.formula.terms, products)
    return CrossFit(formula, scaled_fit.effects, fit.score + score_changes), factors


def _scale_effects(fit: CrossFit, factors: dict[str, float]) -> CrossFit:
    """Return `fit` with each named feature's term and effects multiplied by its factor."""
    terms = {name: _scale_term(fit.formula.terms[name], factor) for name, factor in factors.items()}
    effects = {name: fit.effects[name] * factor for name, factor in factors.items()}
    score = fit.score + sum(effects[name] - fit.effects[name] for name in factors)
    formula = replace(fit.formula, terms=fit.formula.terms | terms)
    return CrossFit(formula, fit.effects | effects, score)


def _scale_term(term: Term, factor: float) -> Term:
    if isinstance(term, CategoryTerm):
        return CategoryTerm(term.keys, term.values * factor)
    spline = cast(PiecewiseLinear, term)
    return PiecewiseLinear(spline.knots, spline.values * factor, spline.missing_effect * factor)


def _sum_table_cells(
    formula: Formula,
    residuals: WorkingResiduals,
    mean_weight: float,
    select_rows: Callable[[TrainingRows], TrainingRows],
    batch: TrainingRows,
) -> list[Matrix]:
    """Return the cell totals over `select_rows(batch)`, for each interaction table of `formula`.

    Each table gets three arrays: the weights relative to `mean_weight`, the weighted residuals
    without that table's own effect, and the person counts.
    """
    rows = select_rows(batch)
    score = formula.predict(rows.columns)  # `formula` has no calibration yet
    residual, weight = residuals.compute_residuals(rows, score)
    amounts = weight / mean_weight, weight / mean_weight * residual, rows.person_counts
    table_totals = [
        sum_by_cell(table.compute_cell_indices(rows.columns), table.values.shape, *amounts)
        for table in formula.tables
    ]
    for totals, table in zip(table_totals, formula.tables, strict=True):
        totals[1] += totals[0] * table.values
    return table_totals


def compute_cross_validated_scores(rows: TrainingRows) -> Vector:
    """Return each row's out-of-fold score from a fast fit of the main effects alone."""
    design = tune_penalties(build_effects_design(rows), rows)
    return _cross_fit_effects(design, compute_fold_moments([design], rows.keys, rows), rows).score
