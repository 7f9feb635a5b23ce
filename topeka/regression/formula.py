"""The prediction formula, and the terms that it sums.

This module is embedded in the logged MLflow model (see `storage/tracking/logged_model.py`), so its
only Topeka imports are other embedded modules. It uses no matrix products, because their rounding
depends on the batch size and a row's prediction must not.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from topeka.regression.columns import Columns, Index, Matrix, Vector

CHUNK_ROWS = 32_768  # so that intermediate arrays stay in the CPU cache
MAX_EFFECT = 1e300  # effects are clipped here, so that their sum cannot overflow


def find_segments(knots: Vector, x: Vector) -> Index:
    """Return the index of the last knot at or below each value of `x`, or 0 if there is none.

    For a few knots, counting comparisons is faster than a binary search.
    """
    is_at_or_above = (x >= knots[1:, None]).view(np.uint8)
    return np.asarray(is_at_or_above.sum(axis=0, dtype=np.uint8), np.intp)


@dataclass(frozen=True, eq=False)
class LinearTerm:
    """A numeric feature's effect in the linear model."""

    slope: float
    centre: float
    missing_effect: float

    def compute_effect(self, x: Vector) -> Vector:
        with np.errstate(over="ignore"):
            effect = np.clip(self.slope * (x - self.centre), -MAX_EFFECT, MAX_EFFECT)
        effect[np.isnan(x)] = self.missing_effect
        return effect


@dataclass(frozen=True, eq=False)
class PiecewiseLinear:
    """A linear spline, constant beyond its knots: a numeric effect, or the calibration."""

    knots: Vector
    values: Vector
    missing_effect: float = 0.0

    def compute_effect(self, x: Vector) -> Vector:
        segments = find_segments(self.knots, x)
        slopes = np.append(np.diff(self.values) / np.diff(self.knots), 0.0)
        effect: Vector = np.clip(x, self.knots[0], self.knots[-1]) - self.knots.take(segments)
        effect *= slopes.take(segments)
        effect += self.values.take(segments)
        effect[np.isnan(x)] = self.missing_effect
        return effect


@dataclass(frozen=True, eq=False)
class CategoryTerm:
    """The effects of a categorical feature's levels.

    They average zero, which is the effect of an unseen level.
    """

    keys: list[str]
    values: Vector

    @cached_property
    def _index_by_key(self) -> dict[str, int]:
        """The index of each key in `keys`.

        A model that was stored in format 1 of `model.json` can have duplicate keys, of which the
        first is used.
        """
        return {key: index for index, key in reversed(list(enumerate(self.keys)))}

    @cached_property
    def _padded_values(self) -> Vector:
        return np.append(self.values, 0.0)

    def find_level_indices(self, keys: list[str]) -> Index:
        """Return each key's level index, or the number of levels if the key is unseen."""
        return np.array([self._index_by_key.get(key, len(self.keys)) for key in keys], np.int32)

    def compute_effect(self, x: Index) -> Vector:
        return self._padded_values.take(x)


@dataclass(frozen=True, eq=False)
class ProductTerm:
    """An interaction in which one feature's effect scales another's."""

    first: str
    second: str
    theta: float

    def compute_effect(self, effects: Mapping[str, Vector]) -> Vector:
        return self.theta * effects[self.first] * effects[self.second]


@dataclass(frozen=True, eq=False)
class InteractionTable:
    """An interaction with one value for each combination of its features' bins.

    A numeric feature's bins start at its `edges`, with a last bin for empty values. For a
    categorical feature, `edges` lists the bin of each level, followed by that of an unseen level.
    """

    features: list[str]
    edges: list[Vector]
    values: Matrix

    def compute_cell_indices(self, columns: Columns) -> Index:
        """Return each row's index in the flattened table."""
        cell_indices = assign_bins(self.edges[0], columns[self.features[0]])
        for axis in range(1, len(self.features)):
            cell_indices *= self.values.shape[axis]
            cell_indices += assign_bins(self.edges[axis], columns[self.features[axis]])
        return cell_indices

    def compute_effect(self, columns: Columns) -> Vector:
        return self.values.take(self.compute_cell_indices(columns))


def assign_bins(edges: Vector, x: Any) -> Index:
    """Return the bin of each value of `x` along one axis of an interaction table.

    If `x` has floats, `edges` has the start of each bin, and NaN gets an extra last bin. Otherwise
    `x` has level indices, and `edges` has the bin of each level.
    """
    if x.dtype.kind != "f":
        return np.asarray(edges.astype(np.intp).take(x))
    bins = find_segments(edges, x)
    bins[np.isnan(x)] = len(edges)
    return bins


Term = LinearTerm | PiecewiseLinear | CategoryTerm


@dataclass(frozen=True, eq=False)
class Formula:
    """salary = calibration(intercept + each feature's effect + the interactions)."""

    intercept: float
    terms: dict[str, Term]
    products: list[ProductTerm] = field(default_factory=list)
    tables: list[InteractionTable] = field(default_factory=list)
    calibration: PiecewiseLinear | None = None

    def compute_effects(self, columns: Columns) -> dict[str, Vector]:
        """Return each feature's main effect for the rows of `columns`."""
        return {name: term.compute_effect(columns[name]) for name, term in self.terms.items()}

    def compute_score(self, columns: Columns) -> Vector:
        """Return each row's uncalibrated score: intercept + main effects + interactions."""
        effects = self.compute_effects(columns)
        score = np.full(len(next(iter(effects.values()))), self.intercept)
        for effect in effects.values():
            score += effect
        for product in self.products:
            score += product.compute_effect(effects)
        for table in self.tables:
            score += table.compute_effect(columns)
        return score

    def calibrate_score(self, score: Vector) -> Vector:
        """Convert `score` to a salary. Without a calibration, the score is the salary."""
        return score if self.calibration is None else self.calibration.compute_effect(score)

    def predict(self, columns: Columns) -> Vector:
        """Return the predicted salary for each row of `columns`."""
        predicted = np.empty(len(next(iter(columns.values()))))
        for start in range(0, len(predicted), CHUNK_ROWS):
            chunk = {name: column[start : start + CHUNK_ROWS] for name, column in columns.items()}
            predicted[start : start + CHUNK_ROWS] = self.calibrate_score(self.compute_score(chunk))
        return predicted

    def compute_contributions(self, columns: Columns) -> tuple[float, dict[str, Vector]]:
        """Return a base salary and each feature's contribution, which sum to the prediction.

        A contribution is the feature's main effect plus an equal share of each of its interactions.
        One rate for each row converts the contributions from score units to salary units.
        """
        effects = self.compute_effects(columns)
        contributions = dict(effects)
        interactions = [
            *(
                ([product.first, product.second], product.compute_effect(effects))
                for product in self.products
            ),
            *((table.features, table.compute_effect(columns)) for table in self.tables),
        ]
        for names, amount in interactions:
            for name in names:
                contributions[name] = contributions[name] + amount / len(names)
        if self.calibration is None:
            return self.intercept, contributions
        base = float(self.calibrate_score(np.array([self.intercept]))[0])
        total_contribution = np.sum(list(contributions.values()), axis=0)
        # If the effects cancel, the rate is the slope at the base.
        total_contribution[np.abs(total_contribution) < 1e-12] = 1e-12
        predicted = self.calibrate_score(self.intercept + total_contribution)
        rate = (predicted - base) / total_contribution
        return base, {name: contribution * rate for name, contribution in contributions.items()}
