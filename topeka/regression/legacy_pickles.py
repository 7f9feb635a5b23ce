"""Migrates the model in a `SalaryRegressor` pickle that was written before pickles held JSON.

Such a pickle refers to the model's classes and fields by the names that they had in its release.
"""

import sys
from dataclasses import fields, is_dataclass
from types import ModuleType
from typing import Any

from topeka.regression import formula, model
from topeka.regression.text.text_features import TextModel

_RENAMED_TERMS = {
    "Line": formula.LinearTerm,
    "Levels": formula.CategoryTerm,
    "Product": formula.ProductTerm,
}
# Release 0.2.0 defined these, and the terms above, in `topeka.regression.model`.
_MOVED_CLASSES = {
    "Formula": formula.Formula,
    "InteractionTable": formula.InteractionTable,
    "PiecewiseLinear": formula.PiecewiseLinear,
}
_CURRENT_FIELD_NAMES = {
    "missing": "missing_effect",
    "typical": "median_salary",
    "top_tenth": "top_decile_salary",
    "words": "text_models",
    "telling_gaps": "informative_missing_features",
    "unknown": "imputed_values",
    "grams": "ngrams",
}


def register_legacy_classes() -> None:
    """Make the model's classes importable by their earlier paths, which `pickle` looks up."""
    vars(formula).update(_RENAMED_TERMS)
    vars(model).update(_RENAMED_TERMS | _MOVED_CLASSES)
    text_module = ModuleType("topeka.regression.words")
    vars(text_module).update(Words=TextModel)
    sys.modules[text_module.__name__] = text_module


def migrate_fields(value: Any) -> Any:
    """Return a copy of the unpickled `value` in which every dataclass has its current fields.

    A field that the release did not have gets its default, and cached properties are dropped.
    """
    if isinstance(value, list):
        return [migrate_fields(item) for item in value]
    if isinstance(value, dict):
        return {key: migrate_fields(item) for key, item in value.items()}
    if not is_dataclass(value):
        return value
    state = {_CURRENT_FIELD_NAMES.get(name, name): item for name, item in vars(value).items()}
    field_names = state.keys() & {field.name for field in fields(value)}
    model_class: Any = type(value)
    return model_class(**{name: migrate_fields(state[name]) for name in field_names})
