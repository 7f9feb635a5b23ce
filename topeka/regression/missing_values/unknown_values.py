"""Simulates unknown values on the training sample, to measure the error that they add.

A *pattern* is a set of features that are unknown together, and a *fallback* is a model fitted
without some features. Most patterns have no fallback that omits exactly their features. Such a row
uses another model, with imputed values for the unknown features that it needs, which adds error.

Random patterns are grouped here by fallback and expected squared error, and each group gets a
salary distribution from simulated predictions.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from topeka.regression import weighted
from topeka.regression.columns import Index, Mask, Vector
from topeka.regression.disclosure_control.disclosure import round_values
from topeka.regression.formula import CategoryTerm
from topeka.regression.intervals import fit_quantiles
from topeka.regression.model import ErrorVariance, Model
from topeka.regression.target.outliers import winsorise_salaries
from topeka.regression.training_data.rows import TrainingRows

PATTERN_COUNT = 20_000  # random sets of unknown features
MIN_LOG_STEP = 0.14  # between the error variances of two distributions: 7% of interval width
MAX_DISTRIBUTIONS = 400  # which bounds the size of the model
MAX_FACTORS = 8
MOMENT_ROWS, QUANTILE_ROWS = 2000, 10_000

Patterns = Mapping[str, Mask]  # for each feature, the patterns in which it is unknown


@dataclass(frozen=True, eq=False)
class CrossValidatedModel:
    """A model, some of its training rows, and their out-of-fold predictions."""

    model: Model
    rows: TrainingRows
    predicted: Vector

    def update_model(self, **changes: Any) -> Self:
        """Return a copy whose model has the field values in `changes`."""
        return replace(self, model=replace(self.model, **changes))

    def predict_with_imputation(self, index: Index, is_unknown: Patterns) -> Vector:
        """Return the out-of-fold predictions of the rows at `index`, with values imputed where
        `is_unknown` is true.
        """
        formula, columns = self.model.formula, self.rows.take_rows(index).columns
        imputed_columns = dict(columns)
        for name in self.model.imputed_values.keys() & is_unknown.keys():
            term = formula.terms[name]
            imputed_value = (
                len(term.keys)
                if isinstance(term, CategoryTerm)
                else self.model.imputed_values[name]
            )
            imputed_columns[name] = np.where(
                is_unknown[name], np.asarray(imputed_value), columns[name]
            )
        change = formula.predict(imputed_columns) - formula.predict(columns) if columns else 0.0
        return self.predicted[index] + change


@dataclass(frozen=True, eq=False)
class Simulation:
    """Training rows with some features made unknown, and the resulting predictions.

    `pattern_index` identifies the set of unknown features that was applied to each row.
    """

    rows: TrainingRows  # without features
    predicted: Vector
    pattern_index: Index


def link_submodels(submodels: Sequence[CrossValidatedModel]) -> list[CrossValidatedModel]:
    """Return a copy of `submodels` in which the first model has the others as its `fallbacks`."""
    main, *fallbacks = submodels
    return [main.update_model(fallbacks=[fallback.model for fallback in fallbacks]), *fallbacks]


def simulate_unknown_values(
    submodels: Sequence[CrossValidatedModel], patterns: Patterns, pattern_count: int
) -> Simulation:
    """Make features of each training row unknown, and predict the row as a scoring run would.

    `patterns` describes `pattern_count` sets of unknown features, as one mask for each feature. A
    row's hash selects its set. `submodels` has the main model, and then its fallbacks.
    """
    submodel_indices = submodels[0].model.select_submodels(patterns, pattern_count)
    parts = []
    for submodel_index in np.unique(submodel_indices).tolist():
        rows = submodels[submodel_index].rows
        # A row has the same hash in every submodel, so it is used only once.
        pattern_index = (rows.hashes % np.uint64(pattern_count)).astype(np.intp)
        index = np.flatnonzero(submodel_indices[pattern_index] == submodel_index)
        is_unknown = {name: mask[pattern_index[index]] for name, mask in patterns.items()}
        predicted = submodels[submodel_index].predict_with_imputation(index, is_unknown)
        row_values = rows.target, rows.weights, rows.hashes, rows.person_counts, pattern_index
        parts.append((predicted, *(values[index] for values in row_values)))
    predicted, target, weight, hashes, copies, pattern_index = map(
        np.concatenate, zip(*parts, strict=True)
    )
    rows = TrainingRows({}, {}, target, weight, hashes, copies)
    return Simulation(rows, predicted, pattern_index)


def add_wider_distributions(submodels: Sequence[CrossValidatedModel]) -> list[CrossValidatedModel]:
    """Return `submodels` with salary distributions for the rows that have imputed values.

    Imputation adds error, so these rows need wider intervals. Each submodel gets
    `wider_distributions`, fitted to predictions with random features imputed, and the
    `error_variance` and `wider_variances` that select one for a row.
    """
    main = link_submodels(submodels)[0].model
    patterns = _draw_patterns(list(main.imputed_values))
    submodel_indices = main.select_submodels(patterns, PATTERN_COUNT)
    error_variances = list(map(_estimate_error_variance, submodels))
    # How far each pattern raises the logarithm of its submodel's error variance.
    variance_ratios = np.array(
        [
            error_variance.estimate_variance(patterns, PATTERN_COUNT) / error_variance.base
            for error_variance in error_variances
        ]
    )
    growth = np.log(variance_ratios[submodel_indices, np.arange(PATTERN_COUNT)])
    max_growths = [
        growth[submodel_indices == submodel_index].max(initial=0)
        for submodel_index in range(len(submodels))
    ]
    step = max(MIN_LOG_STEP, sum(max_growths) / MAX_DISTRIBUTIONS)
    levels = np.rint(growth / step).astype(int)

    def add_distributions_to_submodel(submodel_index: int) -> CrossValidatedModel:
        """Return the submodel at `submodel_index`, with its wider salary distributions.

        The random sets of unknown features that it predicts are grouped by error variance, and each
        group above its own variance gets one distribution.
        """
        submodel = submodels[submodel_index]
        distributions = []
        variances = []
        index = _select_evenly_spaced_indices(submodel.rows, QUANTILE_ROWS)
        previous_level = 0
        rows = submodel.rows.take_rows(index)
        for level in np.unique(
            levels[(submodel_indices == submodel_index) & (levels > 0)]
        ).tolist():
            pattern_index = np.flatnonzero((submodel_indices == submodel_index) & (levels == level))
            is_unknown = {
                name: np.resize(mask[pattern_index], len(rows)) for name, mask in patterns.items()
            }
            predicted = submodel.predict_with_imputation(index, is_unknown)
            distributions.append(fit_quantiles(predicted, rows))
            variances.append(
                error_variances[submodel_index].base * math.exp(step * (previous_level + level) / 2)
            )
            previous_level = level
        return submodel.update_model(
            error_variance=error_variances[submodel_index] if distributions else None,
            wider_distributions=distributions,
            wider_variances=variances,
        )

    return list(map(add_distributions_to_submodel, range(len(submodels))))


def _select_evenly_spaced_indices(rows: TrainingRows, max_count: int) -> Index:
    return np.arange(0, len(rows), math.ceil(len(rows) / max_count))


def _draw_patterns(names: Sequence[str]) -> Patterns:
    """Draw PATTERN_COUNT random subsets of `names`, as one mask for each name.

    The subsets have every size, and a cubic mapping favours the smallest and the largest.
    """
    rng = np.random.default_rng(0)
    uniform = rng.random(PATTERN_COUNT)
    rates = uniform**2 * (3 - 2 * uniform)
    return {name: rng.random(PATTERN_COUNT) < rates for name in sorted(names)}


def _estimate_error_variance(submodel: CrossValidatedModel) -> ErrorVariance:
    """Return the submodel's mean squared error, and a low-rank model of what imputation adds."""
    rows = submodel.rows
    names = list(submodel.model.imputed_values)
    errors = winsorise_salaries(rows.target, submodel.predicted) - submodel.predicted
    # The floor keeps the logarithm finite for a model that fits exactly.
    floor = 1e-6 * weighted.compute_variance(rows.target, rows.weights) or 1.0
    base = float(round_values([max(weighted.compute_mean(errors**2, rows.weights), floor)])[0])
    if not names:
        return ErrorVariance(base, {}, {})
    index = _select_evenly_spaced_indices(rows, MOMENT_ROWS)
    all_rows_mask = np.ones(len(index), bool)
    weights = rows.weights[index]
    changes = np.array(
        [submodel.predict_with_imputation(index, {name: all_rows_mask}) for name in names]
    )
    changes = (changes - submodel.predicted[index]) * np.sqrt(weights / weights.sum())
    vectors, singular_values, _ = np.linalg.svd(changes, full_matrices=False)
    loadings = vectors * singular_values
    residuals = (loadings[:, MAX_FACTORS:] ** 2).sum(axis=1)
    return ErrorVariance(
        base,
        {name: round_values(row[:MAX_FACTORS]) for name, row in zip(names, loadings, strict=True)},
        dict(zip(names, round_values(residuals).tolist(), strict=True)),
    )
