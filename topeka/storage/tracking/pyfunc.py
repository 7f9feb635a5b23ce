"""The entry point of the registered MLflow model.

It is logged as one file, appended to the modules that `logged_model.py` lists and with their Topeka
imports removed, so that the model loads where Topeka is not installed.
"""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from mlflow.exceptions import MlflowException
from mlflow.models import set_model
from mlflow.pyfunc.model import PythonModel, PythonModelContext

from topeka.regression.formula import CategoryTerm
from topeka.regression.lookups.areas import AreaLookup
from topeka.regression.model_json import from_json

_LOST_IN_CSV = {"na", "n/a", "#n/a", "<na>", "nan", "none", "null"}  # pandas reads them as missing


class SalaryModel(PythonModel):
    """An MLflow model that predicts a salary and its interval for each input row."""

    def load_context(self, context: PythonModelContext) -> None:
        self.model = from_json(Path(context.artifacts["model"]).read_text(encoding="utf-8"))

    def predict(self, context: Any, model_input: pd.DataFrame, params: Any = None) -> pd.DataFrame:
        predictions = self.model.score_rows(
            pd.DataFrame(
                {name: self._prepare_column(name, model_input) for name in self.model.features}
            )
        )
        salary = predictions.salary
        low, high = self.model.compute_interval(
            predictions.salary, predictions.distribution_indices
        )
        scores = {"predicted_salary": salary, "salary_low": low, "salary_high": high}
        return pd.DataFrame(scores, index=model_input.index)

    def _prepare_column(self, name: str, model_input: pd.DataFrame) -> pd.Series[Any]:
        """Validate the feature `name` in `model_input`, and convert it for the model."""
        if name not in model_input:
            raise MlflowException.invalid_parameter_value(f"The request has no column '{name}'.")
        raw_values, term = model_input[name], self.model.formula.terms[name]
        if lookup := self.model.lookups.get(name):
            columns = {"zip" if isinstance(lookup, AreaLookup) else "title": raw_values}
            for part in (part for part in ("state", "country") if f"{name}.{part}" in model_input):
                columns[part] = model_input[f"{name}.{part}"]
            return pd.Series(lookup.match_rows(columns).indices, model_input.index)
        if self.model.features[name] == "number":
            values = pd.to_numeric(raw_values, errors="coerce").astype(float)
            if (~np.isfinite(values) & raw_values.notna() & (raw_values != "")).any():
                raise MlflowException.invalid_parameter_value(f"'{name}' must hold numbers.")
            return values
        ambiguous_categories = _LOST_IN_CSV.intersection(
            term.keys if isinstance(term, CategoryTerm) else ()
        )
        if ambiguous_categories and raw_values.hasnans:
            raise MlflowException.invalid_parameter_value(
                f"A missing value of '{name}' may be its category "
                f"'{min(ambiguous_categories)}', which is read "
                'from CSV as missing. Send JSON or a data frame, with "" for an empty value.'
            )
        return raw_values


set_model(SalaryModel())
