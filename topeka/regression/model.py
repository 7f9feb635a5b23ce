"""The fitted model: predictions, prediction intervals and threshold probabilities.

This module is embedded in the logged MLflow model (see `storage/tracking/logged_model.py`), so its
only Topeka imports are other embedded modules. It uses no matrix products, because their rounding
depends on the batch size and a row's prediction must not.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from topeka.regression.columns import (
    NOT_IN_MAP,
    Columns,
    Index,
    Mask,
    Matrix,
    Vector,
    factorize_column,
    get_blank_mask,
    normalise_category,
    to_float_array,
)
from topeka.regression.formula import CategoryTerm, Formula
from topeka.regression.lookups.areas import AreaLookup
from topeka.regression.lookups.occupations import OccupationLookup
from topeka.regression.text.text_features import TextModel

# Evenly spaced, and including 10% and 90%.
QUANTILE_LEVELS = (np.arange(105) + 0.5) / 105

Lookup = AreaLookup | OccupationLookup


@dataclass(frozen=True, eq=False)
class ConditionalQuantiles:
    """The distribution of the true salary, given the predicted salary.

    `quantiles` has a row for each ascending value of `predicted`, and a column for each of the
    evenly spaced QUANTILE_LEVELS.
    """

    predicted: Vector
    quantiles: Matrix
    floor: float  # the lower bound of every quantile

    def compute_quantile(self, predicted: Vector, share: float) -> Vector:
        """Return the salary quantile at the level nearest to `share`, for each prediction."""
        column = self.quantiles[:, np.abs(QUANTILE_LEVELS - share).argmin()]
        excess = predicted - np.clip(predicted, self.predicted[0], self.predicted[-1])
        quantile: Vector = np.interp(predicted, self.predicted, column) + excess
        return np.maximum(quantile, self.floor)

    def compute_probability(self, predicted: Vector, threshold: float) -> Vector:
        """Return the probability that the salary is at least `threshold`, for each prediction.

        It is the interpolated share of the quantiles that are at or above `threshold`.
        """
        if threshold <= self.floor:
            return np.ones(len(predicted))
        crossing_points = np.sort(
            [self._find_crossing_point(column, threshold) for column in self.quantiles.T]
        )
        return np.asarray(
            np.interp(predicted, crossing_points, QUANTILE_LEVELS, left=0, right=1), np.float64
        )

    def _find_crossing_point(self, column: Vector, threshold: float) -> float:
        """Return the prediction at which the quantile in `column` reaches `threshold`."""
        upper_index = int(np.searchsorted(column, threshold))
        if upper_index in (0, len(column)):
            end_index = min(upper_index, len(column) - 1)
            return float(self.predicted[end_index] + threshold - column[end_index])
        neighbours = slice(upper_index - 1, upper_index + 1)
        return float(np.interp(threshold, column[neighbours], self.predicted[neighbours]))


@dataclass(frozen=True, eq=False)
class ErrorVariance:
    """A model's mean squared error, and its increase when feature values are imputed.

    Each imputed value changes the prediction. The second moments of those changes are stored as a
    few factor loadings and a residual for each feature, so their size is linear in the feature
    count.
    """

    base: float
    loadings: dict[str, Vector]
    residuals: dict[str, float]

    def estimate_variance(self, is_unknown: Mapping[str, Mask], row_count: int) -> Vector:
        """Return each row's expected squared error, given which of its features are unknown."""
        variance = np.full(row_count, self.base)
        factors = np.zeros((row_count, 1))
        for name, loadings in self.loadings.items():
            factors = factors + is_unknown[name][:, None] * loadings
            variance += is_unknown[name] * self.residuals[name]
        for factor in factors.T:
            variance += factor**2
        return variance


@dataclass(frozen=True, eq=False)
class Scores:
    """The result of scoring a batch of rows."""

    salary: Vector
    distribution_indices: Index  # each row's index in `Model.distributions`
    unseen_counts: Counter[str]  # by feature, the rows with a category or words unseen in training


@dataclass(frozen=True, eq=False)
class Model:
    """A fitted salary model, with its formula, salary distributions, fallbacks and lookups."""

    kind: str
    formula: Formula
    distribution: ConditionalQuantiles
    median_salary: float  # the median of the training salaries that are not zero
    top_decile_salary: float  # the 90th percentile of the training salaries
    profile: dict[str, Any] = field(default_factory=dict)  # see evaluation/profile.py
    text_models: dict[str, TextModel] = field(default_factory=dict)  # each scores a text
    # See missing_values/informative_missingness.py.
    informative_missing_features: list[str] = field(default_factory=list)
    # The features whose empty value means "unknown", each with the value to impute if it is
    # numeric, and the models that omit some of them. See missing_values/fallbacks.py.
    imputed_values: dict[str, float] = field(default_factory=dict)
    fallbacks: list[Model] = field(default_factory=list)
    # For rows with imputed values: salary distributions at ascending error variances, and the
    # variance at which each starts. See missing_values/unknown_values.py.
    error_variance: ErrorVariance | None = None
    wider_distributions: list[ConditionalQuantiles] = field(default_factory=list)
    wider_variances: list[float] = field(default_factory=list)
    # The formula takes these features as numbers, which a reader gets by applying the lookup.
    lookups: dict[str, Lookup] = field(default_factory=dict)
    credits: list[str] = field(default_factory=list)  # for the public data behind the model

    @property
    def submodels(self) -> list[Model]:
        return [self, *self.fallbacks]

    @property
    def distributions(self) -> list[ConditionalQuantiles]:
        """All salary distributions: one for this model and each fallback, then those for imputed
        rows.
        """
        wider_distributions = (
            distribution for model in self.submodels for distribution in model.wider_distributions
        )
        return [*(model.distribution for model in self.submodels), *wider_distributions]

    @property
    def features(self) -> dict[str, str]:
        """The type of each feature by name: "number", "category" or "text"."""
        terms = self.formula.terms.items()
        types = {
            name: "category" if isinstance(term, CategoryTerm) else "number" for name, term in terms
        }
        return types | dict.fromkeys(self.text_models, "text")

    def encode_columns(self, frame: pd.DataFrame) -> Columns:
        """Return the features of `frame` as the columns that the formula takes."""
        return {name: self.encode_feature(name, frame[name])[0] for name in self.formula.terms}

    def encode_feature(self, name: str, raw_values: pd.Series[Any]) -> tuple[Any, Mask | None]:
        """Encode the feature `name` as the column that the formula takes.

        Returns that column, and a mask of the rows whose category or words were unseen in training.
        The mask is None if there are no such rows.
        """
        term = self.formula.terms[name]
        if name not in self.text_models and not isinstance(term, CategoryTerm):
            x = to_float_array(raw_values)
            if name in self.imputed_values:
                x = np.where(np.isnan(x), self.imputed_values[name], x)
            return x, None
        codes, texts = factorize_column(raw_values)
        keys = [*map(normalise_category, texts)]
        may_be_unknown = name in self.imputed_values
        encoded_values: Any
        if isinstance(term, CategoryTerm):
            encoded_values = term.find_level_indices(
                [NOT_IN_MAP if may_be_unknown and not key else key for key in keys]
            )
            is_unseen = (encoded_values == len(term.keys)) & [key != NOT_IN_MAP for key in keys]
            is_unseen &= [bool(key) or not may_be_unknown for key in keys]
        else:
            encoded_values = np.zeros(len(keys))
            is_unseen = np.zeros(len(keys), bool)
            for index in np.flatnonzero(np.bincount(codes.astype(np.intp) % len(keys))).tolist():
                if keys[index] != NOT_IN_MAP and (keys[index] or not may_be_unknown):
                    encoded_values[index], has_known_word = self.text_models[name].score_text(
                        keys[index]
                    )
                    is_unseen[index] = bool(keys[index]) and not has_known_word
        return encoded_values.take(codes), is_unseen.take(codes) if is_unseen.any() else None

    def find_unknown_values(self, frame: pd.DataFrame) -> dict[str, Mask]:
        """Return a mask of the blank rows of `frame`, for each feature that may be unknown."""
        return {name: get_blank_mask(frame[name]) for name in self.imputed_values}

    def select_submodels(self, is_unknown: Mapping[str, Mask], row_count: int) -> Index:
        """Return the index in `submodels` of the model that predicts each of `row_count` rows.

        `is_unknown` has a mask for each feature that may be unknown. A row gets the last fallback
        whose omitted features are all unknown in it, or else 0, the main model.
        """
        submodel_indices = np.zeros(row_count, np.int8)
        for index, fallback_model in enumerate(self.fallbacks, 1):  # later ones omit more
            omitted_masks = (
                is_unknown[name] for name in self.features if name not in fallback_model.features
            )
            submodel_indices[np.logical_and.reduce(list(omitted_masks))] = index
        return submodel_indices

    def select_distributions(self, is_unknown: Mapping[str, Mask], submodels: Index) -> Index:
        """Return the index in `distributions` of each row's salary distribution.

        `submodels` has the index of each row's model, and `is_unknown` has a mask for each feature
        that may be unknown. A row gets its model's distribution, or a wider one if imputed values
        raise its expected error.
        """
        # Score files store this type, and all the files of one model must have the same.
        dtype = np.min_scalar_type(-len(self.distributions))
        distribution_indices = submodels.astype(dtype)
        offset = len(self.submodels)
        for index, model in enumerate(self.submodels):
            error_variance = model.error_variance
            if error_variance and len(rows := np.flatnonzero(submodels == index)):
                masks = {name: is_unknown[name][rows] for name in error_variance.loadings}
                level = np.searchsorted(
                    model.wider_variances, error_variance.estimate_variance(masks, len(rows))
                )
                distribution_indices[rows] = np.where(level > 0, offset + level - 1, index)
            offset += len(model.wider_distributions)
        return distribution_indices

    def score_rows(self, frame: pd.DataFrame) -> Scores:
        """Predict the salary of each row of `frame`, using a fallback where features are unknown.

        The result also has the index of each row's salary distribution, and each feature's count of
        rows with a value that was unseen in training.
        """
        is_unknown = self.find_unknown_values(frame)
        submodels = self.select_submodels(is_unknown, len(frame))
        distributions = self.select_distributions(is_unknown, submodels)
        scores = Scores(np.empty(len(frame)), distributions, Counter())
        for model, rows in _group_rows(self.submodels, submodels):
            columns = {}
            for name in model.formula.terms:
                columns[name], is_unseen = model.encode_feature(name, frame[name][rows])
                scores.unseen_counts[name] += (
                    0 if is_unseen is None else int(np.count_nonzero(is_unseen))
                )
            scores.salary[rows] = (
                model.formula.predict(columns) if columns else model.formula.intercept
            )
        return scores

    def predict(self, frame: pd.DataFrame) -> Vector:
        """Return the predicted salary for each row of `frame`."""
        return self.score_rows(frame).salary

    def compute_interval(
        self, predicted: Vector, distribution_indices: Index | None = None
    ) -> tuple[Vector, Vector]:
        """Return the lower and upper bounds of the 80% prediction interval for each prediction.

        `distribution_indices` has each row's index in `distributions`. None selects the main
        distribution for all rows.
        """
        low = self._apply_to_distributions(
            lambda distribution, x: distribution.compute_quantile(x, 0.1),
            predicted,
            distribution_indices,
        )
        high = self._apply_to_distributions(
            lambda distribution, x: distribution.compute_quantile(x, 0.9),
            predicted,
            distribution_indices,
        )
        return low, np.maximum(low, high)

    def compute_probability(
        self, predicted: Vector, threshold: float, distribution_indices: Index | None = None
    ) -> Vector:
        """Return each prediction's probability of a true salary of at least `threshold`.

        `distribution_indices` has each row's index in `distributions`. None selects the main
        distribution for all rows.
        """
        return self._apply_to_distributions(
            lambda distribution, x: distribution.compute_probability(x, threshold),
            predicted,
            distribution_indices,
        )

    def _apply_to_distributions(
        self,
        function: Callable[[ConditionalQuantiles, Vector], Vector],
        predicted: Vector,
        distribution_indices: Index | None,
    ) -> Vector:
        """Call `function(distribution, predictions)` for each group of rows with the same
        distribution.

        Returns the results in row order. If `distribution_indices` is None, all rows have the main
        distribution.
        """
        if distribution_indices is None or not distribution_indices.any():
            return function(self.distribution, predicted)
        results = np.empty(len(predicted))
        for distribution, rows in _group_rows(self.distributions, distribution_indices):
            results[rows] = function(distribution, predicted[rows])
        return results

    def compute_contributions(self, frame: pd.DataFrame) -> tuple[float, pd.DataFrame]:
        """Return a base salary and each row's feature contributions, which sum to its prediction.

        A fallback has a different base, and the difference is divided among the features that it
        omits.
        """
        base = float(self.formula.calibrate_score(np.array([self.formula.intercept]))[0])
        contributions = {name: np.empty(len(frame)) for name in self.features}
        submodels = self.select_submodels(self.find_unknown_values(frame), len(frame))
        for model, rows in _group_rows(self.submodels, submodels):
            submodel_base, submodel_contributions = model.formula.compute_contributions(
                model.encode_columns(frame[rows])
            )
            omitted_count = max(len(contributions) - len(submodel_contributions), 1)
            omitted_contribution = (submodel_base - base) / omitted_count
            for name, contribution in contributions.items():
                contribution[rows] = submodel_contributions.get(name, omitted_contribution)
        return base, pd.DataFrame(contributions, index=frame.index)


def _group_rows[T](items: list[T], indices: Index) -> Iterator[tuple[T, Any]]:
    """Yield each item that `indices` refers to, and a selector of the rows that refer to it."""
    if not indices.any():
        yield items[0], slice(None)
        return
    for index in np.flatnonzero(np.bincount(indices)).tolist():
        yield items[index], indices == index
