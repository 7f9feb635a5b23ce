"""Topeka's model as a scikit-learn estimator, which needs no project, Prefect or MLflow."""

import re
from collections.abc import Sequence
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils import Tags, check_array, check_consistent_length, column_or_1d
from sklearn.utils.validation import check_is_fitted, validate_data
from threadpoolctl import threadpool_limits

from topeka.config.model import Feature, ModelSettings
from topeka.errors import TrainingError
from topeka.regression.columns import (
    Matrix,
    Vector,
    factorize_column,
    normalise_category,
    to_float_array,
)
from topeka.regression.disclosure_control.disclosure import MIN_GROUP_SIZE
from topeka.regression.fit import fit_model
from topeka.regression.legacy_pickles import migrate_fields, register_legacy_classes
from topeka.regression.linear.coefficients import compute_coefficients
from topeka.regression.model import Scores
from topeka.regression.model_json import from_json, to_json
from topeka.regression.training_data.encoding import encode_batch
from topeka.regression.training_data.rows import make_in_memory_passes
from topeka.scaffolding.features.category_maps import MAX_MAPPED_VALUES
from topeka.sources.columns.conversions import clean_free_text

# Results of `pandas.api.types.infer_dtype`.
_NUMERIC_DTYPES = ("integer", "floating", "mixed-integer-float", "decimal", "boolean")
_MAX_NON_NUMERIC_SHARE = 0.2  # of a column's distinct values; a smaller share is data errors

# `pickle` imports this module for the estimator before it looks up the classes of the model.
register_legacy_classes()


class SalaryRegressor(RegressorMixin, BaseEstimator):  # type: ignore[misc]
    """Predicts salary from numbers, categories and text, as `topeka train` does.

    Parameters
    ----------
    kind : "auto", "plane" or "curves", as in `[model] kind`.
    text : the columns of free text. By default, those of strings with over 40 distinct words.
        Any other column that is not numeric is a category.
    unknown : the columns whose missing values mean "unknown", as with `empty = "unknown"`.

    Attributes
    ----------
    theta_ : the linear model's coefficients by name, as in `topeka train --json`.
    kind_ : the kind of model that predicts.
    """

    def __init__(
        self,
        kind: Literal["auto", "plane", "curves"] = "auto",
        *,
        text: Sequence[str] | None = None,
        unknown: Sequence[str] = (),
    ) -> None:
        self.kind, self.text, self.unknown = kind, text, unknown

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the model to the features `X` and the salaries `y`, and return the estimator."""
        frame = self._to_frame(X, reset=True)
        settings = ModelSettings(kind=self.kind)
        validate_data(self, X, y, skip_check_array=True)  # rejects a y of None
        salary, weight = _to_vector(y, "y"), None
        if sample_weight is not None:
            weight = _to_vector(sample_weight, "sample_weight")
            if weight.min() < 0 or not weight.any():
                raise ValueError("sample_weight must have no negative value, and not be all zero.")
        check_consistent_length(frame, salary, weight)
        if not frame.shape[1]:
            raise ValueError("X has no columns.")
        if len(frame) < MIN_GROUP_SIZE:
            raise ValueError(
                f"Got {len(frame)} sample(s), and a model needs at least {MIN_GROUP_SIZE}."
            )
        for name in {*_to_name_list(self.text), *_to_name_list(self.unknown)} - set(frame):
            raise ValueError(f"X has no column {name!r}.")
        features = {name: self._infer_feature(name, frame[name]) for name in map(str, frame)}
        types = {name: feature.type for name, feature in features.items()}
        try:
            rows, summary = encode_batch(_convert_columns(frame, types), salary, weight, features)
            with threadpool_limits(1):  # as in the flow, or the sums would round differently
                fit = fit_model(make_in_memory_passes([rows]), summary, features, settings)
        except TrainingError as error:
            raise ValueError(str(error)) from None
        self.model_ = fit.model
        self.kind_ = fit.model.kind
        self.theta_ = compute_coefficients(fit).theta
        return self

    def predict(self, X: Any) -> Vector:
        """Return the predicted salary for each row of `X`."""
        return self._score_rows(X).salary

    def predict_interval(self, X: Any) -> Matrix:
        """Return the bounds of the 80% prediction interval of each row of `X`, as two columns."""
        scores = self._score_rows(X)
        return np.column_stack(
            self.model_.compute_interval(scores.salary, scores.distribution_indices)
        )

    def predict_chance(self, X: Any, min_salary: float) -> Vector:
        """Return each row's probability that the true salary is at least `min_salary`."""
        scores = self._score_rows(X)
        return self.model_.compute_probability(
            scores.salary, min_salary, scores.distribution_indices
        )

    def explain(self, X: Any) -> pd.DataFrame:
        """Return a DataFrame that breaks down the predicted salary of each row of `X`.

        It has a `base` column and one column with each feature's contribution. Each row sums to the
        prediction.
        """
        frame = self._prepare_features(X)
        base, contributions = self.model_.compute_contributions(frame)
        contributions.insert(0, "base", base, allow_duplicates=True)
        return contributions

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags

    def __getstate__(self) -> dict[str, Any]:
        """Return the state to pickle, with the model as JSON that every later release reads."""
        state = dict(super().__getstate__())
        if "model_" in state:
            state["model_json"] = to_json(state.pop("model_"))
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = dict(state)
        if "model_json" in state:
            state["model_"] = from_json(state.pop("model_json"))
        elif "model_" in state:
            state["model_"] = migrate_fields(state["model_"])
        super().__setstate__(state)

    def _score_rows(self, X: Any) -> Scores:
        frame = self._prepare_features(X)
        return self.model_.score_rows(frame)

    def _prepare_features(self, X: Any) -> pd.DataFrame:
        """Return the fitted features of `X`, converted to their types.

        A data frame may have extra columns, and any column order.
        """
        check_is_fitted(self, "model_")
        names = list(getattr(self, "feature_names_in_", ()))
        if names and isinstance(X, pd.DataFrame) and set(names) <= set(X):
            X = X[names]
        return _convert_columns(self._to_frame(X, reset=False), self.model_.features)

    def _to_frame(self, X: Any, reset: bool) -> pd.DataFrame:
        """Validate `X` and return it as a DataFrame whose columns are the feature names.

        If `reset` is true, store the names and the number of its columns. Otherwise check them
        against the stored ones.
        """
        if not isinstance(X, pd.DataFrame):
            array = check_array(X, dtype=None, ensure_all_finite=False, estimator=self)
        validate_data(self, X, reset=reset, skip_check_array=True)
        frame = X if isinstance(X, pd.DataFrame) else pd.DataFrame(array)
        names = getattr(self, "feature_names_in_", [f"x{index}" for index in range(frame.shape[1])])
        return frame.set_axis(list(names), axis=1).infer_objects()

    def _infer_feature(self, name: str, raw_values: pd.Series[Any]) -> Feature:
        """Return the feature settings of the column `name`: a number, a category or text.

        Raises ValueError if a mostly numeric column has a few non-numeric values.
        """
        kind: Literal["number", "category", "text"] = "category"
        if name in _to_name_list(self.text):
            kind = "text"
        elif pd.api.types.infer_dtype(raw_values) in _NUMERIC_DTYPES:
            kind = "number"
        elif not isinstance(raw_values.dtype, pd.CategoricalDtype):
            values = pd.Series(
                [*set(map(normalise_category, factorize_column(raw_values)[1])) - {""}], dtype="str"
            )
            non_numeric_values = values[pd.to_numeric(values, errors="coerce").isna()]
            if 0 < len(non_numeric_values) < _MAX_NON_NUMERIC_SHARE * len(values):
                raise ValueError(
                    f"{name} contains numbers, but also {non_numeric_values.min()!r}. "
                    "Convert it with pandas.to_numeric, or give it the dtype category."
                )
            if self.text is None and len(non_numeric_values) > MAX_MAPPED_VALUES:
                kind = "text"
        return Feature(type=kind, empty="unknown" if name in _to_name_list(self.unknown) else None)


def _to_name_list(names: Sequence[str] | None) -> list[str]:
    if names is None:
        return []
    return [names] if isinstance(names, str) else list(names)


def _to_vector(values: Any, name: str) -> Vector:
    array = check_array(values, ensure_2d=False, dtype=np.float64, input_name=name)
    return np.asarray(column_or_1d(array, warn=True))


def _convert_columns(frame: pd.DataFrame, types: dict[str, Any]) -> pd.DataFrame:
    """Return `frame` with the dtypes that a source reader produces for the feature `types`."""

    def convert_column(name: str) -> Any:
        if re.match("date|time|period", pd.api.types.infer_dtype(frame[name])):
            raise ValueError(f"{name} contains dates. Convert it to an age or a number of years.")
        if types[name] == "number":
            if np.isinf(values := to_float_array(frame[name])).any():
                raise ValueError(f"{name} has an infinite value.")
            return values
        raw_values: Any = frame[name].array
        if not isinstance(raw_values, pd.Categorical) or raw_values.categories.dtype != "str":
            raw_values = pd.Categorical(frame[name].astype("str"))
        return clean_free_text(raw_values) if types[name] == "text" else raw_values

    return pd.DataFrame({name: convert_column(name) for name in types}, index=frame.index)
