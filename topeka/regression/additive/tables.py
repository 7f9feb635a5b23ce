"""Interaction tables over one to three features, by forward stagewise fitting of residuals.

A cell's value is its kernel-smoothed mean residual, shrunk towards zero by a ridge penalty. The
smoothing, the penalty and the choice of tables minimise the cross-validated squared error.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Any

import numpy as np

from topeka.regression import weighted
from topeka.regression.additive.effects import choose_knots
from topeka.regression.columns import Index, Matrix, Vector
from topeka.regression.disclosure_control.disclosure import MIN_GROUP_SIZE
from topeka.regression.formula import CategoryTerm, InteractionTable, Term, assign_bins
from topeka.regression.training_data.rows import FOLD_COUNT, TrainingRows

# These five limits bound the search time and the model size.
SHORTLIST_SIZE = 20  # candidates that are tried in each of the two rounds
MAX_EXTENDED_TABLES = 5  # first-round tables that are tried with one more feature
MAX_CELLS = 12_000
MAX_LEVELS = 600  # above which a categorical feature is tried only in bins
MIN_GAIN = 5e-5  # of the squared error

NUMERIC_BIN_COUNT = 16
CATEGORY_BIN_COUNT = 12  # levels are binned by effect, which pools the rows of rare levels
BANDWIDTHS = (1.0, 2.5)  # of the Gaussian kernel, in cells
PENALTIES = np.array([3.0, 15.0, 75.0, 400.0, 2000.0])  # in rows

# The gain of the best of many candidates is biased upwards, so a table is scaled by a learning
# rate. The rate is 0.5, lower in a small sample, and rises with the z-score of the table's gain, up
# to 1. With a rate of 1, R² on 300 census rows is 0.007 lower. With a fixed rate of 0.5, only half
# of a clear interaction is fitted.
BASE_RATE = 0.5
SMALL_SAMPLE_SIZE = 400  # the rate is lowered by this divided by the effective sample size
RATE_PER_Z = 1 / 8


@dataclass(frozen=True, eq=False)
class Axis:
    """One binning of a feature's values, which is a candidate axis of an interaction table."""

    name: str
    edges: Vector
    bins: Index  # of the sample's rows
    size: int
    kernels: list[Matrix]  # for each of BANDWIDTHS, if the bins are ordered


Axes = tuple[Axis, ...]


@dataclass(frozen=True, eq=False)
class Smoother:
    """The kernels, penalty and learning rate that convert a table's cell totals to its values."""

    kernels: list[Matrix | None]  # for each axis
    penalty: float = 0.0
    rate: float = 1.0

    def smooth_table(self, table: Matrix) -> Matrix:
        """Apply each kernel along its axis of `table`. The kernels belong to the last axes."""
        for axis, kernel in enumerate(self.kernels, -len(self.kernels)):
            if kernel is not None:
                table = (table.swapaxes(axis, -1) @ kernel).swapaxes(axis, -1)
        return table

    def compute_values(self, totals: Matrix) -> Matrix:
        """Return the table's values from its cells' weights, residual sums and person counts.

        A cell with a smoothed count of fewer than five persons is zero.
        """
        weights, sums, person_counts = self.smooth_table(totals)
        return np.asarray(
            self.rate * sums / (weights + self.penalty) * (person_counts >= MIN_GROUP_SIZE)
        )


class TableSearch:
    """Adds interaction tables one at a time, each fitted to the residuals of the earlier ones."""

    def __init__(self, rows: TrainingRows, residual: Vector, weight: Vector) -> None:
        self.tables: list[InteractionTable] = []
        self.smoothers: list[Smoother] = []
        self.score_changes = np.zeros(len(rows))  # from tables fitted without each row's fold
        self._folds = rows.folds
        self._weight = weight
        self._weighted_residual = weight * residual
        self._person_counts = rows.person_counts
        self._rate = BASE_RATE - SMALL_SAMPLE_SIZE / weighted.compute_effective_person_count(
            weight, rows.person_counts
        )
        self._min_gain = MIN_GAIN * float(self._weighted_residual @ residual)

    def select_tables(self, axes: list[Axis]) -> None:
        """Add the best tables over one or two of `axes`, and then the best extensions of those by
        one more axis.
        """
        accepted_axes = self._add_best_tables([*combinations(axes, 1), *combinations(axes, 2)])
        self._add_best_tables(
            [
                (*table_axes, axis)
                for table_axes in accepted_axes[:MAX_EXTENDED_TABLES]
                for axis in axes
            ]
        )

    def _add_best_tables(self, candidates: list[Axes]) -> list[Axes]:
        """Add interaction tables from `candidates`, and return the axes of those that were added.

        Each item of `candidates` is the axes of one table. The 20 that most reduce the
        cross-validated error are tried in that order, each on the residuals of the earlier ones.
        """
        candidates = list(filter(_can_form_table, candidates))
        gains = np.array(
            [_select_smoother(axes, self._compute_totals(axes))[0] for axes in candidates]
        )
        shortlist = [
            candidates[index] for index in np.argsort(-gains)[:SHORTLIST_SIZE] if gains[index] > 0
        ]
        return [axes for axes in shortlist if self._try_add_table(axes)]

    def _try_add_table(self, axes: Axes) -> bool:
        """Add the table over `axes` if it reduces the cross-validated error enough.

        Returns whether it was added. If so, the residuals and `score_changes` are updated.
        """
        totals = self._compute_totals(axes, self._person_counts)
        gain, smoother, fold_values = _select_smoother(axes, totals[:2])
        totals = totals.sum(axis=1)
        row_effects = (fold_values * (smoother.smooth_table(totals[2]) >= MIN_GROUP_SIZE)).take(
            self._compute_cell_indices(axes)
        )
        error = 2 * float(np.linalg.norm(row_effects * self._weighted_residual))  # of the gain
        rate = min(self._rate + RATE_PER_Z * gain / error, 1.0) if error else 0.0
        if gain <= self._min_gain or rate <= 0:
            return False
        smoother = replace(smoother, rate=rate)
        names, edges = [axis.name for axis in axes], [axis.edges for axis in axes]
        self.tables.append(InteractionTable(names, edges, smoother.compute_values(totals)))
        self.smoothers.append(smoother)
        self.score_changes += rate * row_effects
        self._weighted_residual -= rate * row_effects * self._weight
        return True

    def _compute_cell_indices(self, axes: Axes) -> Index:
        """Return each row's index in the flattened array of folds × bins of `axes`."""
        cell_indices = self._folds.copy()
        for axis in axes:
            cell_indices *= axis.size
            cell_indices += axis.bins
        return cell_indices

    def _compute_totals(self, axes: Axes, *extra_values: Vector) -> Matrix:
        """Sum the weights, weighted residuals and each of `extra_values` by fold and cell."""
        shape = FOLD_COUNT, *(axis.size for axis in axes)
        return sum_by_cell(
            self._compute_cell_indices(axes),
            shape,
            self._weight,
            self._weighted_residual,
            *extra_values,
        )


def sum_by_cell(cell_indices: Index, shape: tuple[int, ...], *row_values: Vector) -> Matrix:
    """Return an array of `shape` for each of `row_values`, with its sum in each cell."""
    size = math.prod(shape)
    return np.array([np.bincount(cell_indices, x, size).reshape(shape) for x in row_values], float)


def generate_axes(name: str, term: Term, x: Any, effect: Vector) -> Iterator[Axis]:
    """Yield the binnings of the feature `name` that an interaction table may use as an axis.

    `x` is the feature's column, `term` its fitted main effect, and `effect` each row's out-of-fold
    effect. A numeric feature has one axis of quantile bins. A categorical feature has an axis of
    its levels, an axis of levels binned by effect, or both.
    """
    if not isinstance(term, CategoryTerm):
        knots = choose_knots(x, NUMERIC_BIN_COUNT)
        yield _build_ordered_axis(name, np.append(knots[0], knots[:-1] + np.diff(knots) / 2), x)
        return
    if (level_count := len(term.keys)) <= MAX_LEVELS:
        yield Axis(name, np.arange(level_count + 1.0), x, level_count + 1, [])
    if level_count > CATEGORY_BIN_COUNT // 2:
        edges = np.unique(np.quantile(effect, np.arange(CATEGORY_BIN_COUNT) / CATEGORY_BIN_COUNT))
        bin_by_level = assign_bins(edges, np.append(term.values, 0)).astype(np.float64)
        yield replace(_build_ordered_axis(name, edges, effect), edges=bin_by_level)


def _build_ordered_axis(name: str, edges: Vector, x: Vector) -> Axis:
    """Return an axis that bins `x` at `edges`, with Gaussian kernels over neighbouring bins."""
    positions = np.append(np.arange(len(edges)), 1e6)  # the cell for empty values has no neighbour
    kernels = [
        np.exp(-(((positions[:, None] - positions) / width) ** 2) / 2) for width in BANDWIDTHS
    ]
    return Axis(name, edges, assign_bins(edges, x).astype(np.uint8), len(positions), kernels)


def _can_form_table(axes: Axes) -> bool:
    has_distinct_features = len({axis.name for axis in axes}) == len(axes)
    return has_distinct_features and math.prod(axis.size for axis in axes) <= MAX_CELLS


def _select_smoother(axes: Axes, totals: Matrix) -> tuple[float, Smoother, Matrix]:
    """Choose the bandwidth and the penalty with the lowest cross-validated squared error.

    Returns the reduction in that error, the smoother, and the table's out-of-fold values for each
    fold.
    """
    (weights, sums) = totals
    other_folds = totals.sum(axis=1, keepdims=True) - totals
    trials = []
    for bandwidth_index in range(len(BANDWIDTHS) if any(axis.kernels for axis in axes) else 1):
        kernels = [axis.kernels[bandwidth_index] if axis.kernels else None for axis in axes]
        other_weights, other_sums = Smoother(kernels).smooth_table(other_folds)
        values = other_sums / np.add.outer(PENALTIES, other_weights)
        flat_values = values.reshape(len(PENALTIES), -1)
        gains = 2 * flat_values @ sums.ravel() - flat_values**2 @ weights.ravel()
        best_index = int(gains.argmax())
        trials.append(
            (float(gains[best_index]), Smoother(kernels, PENALTIES[best_index]), values[best_index])
        )
    return max(trials, key=lambda trial: trial[0])
