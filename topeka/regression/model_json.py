"""Serialises a model to `model.json`, and reads the current format and all earlier ones.

This module is embedded in the logged MLflow model (see `storage/tracking/logged_model.py`), so its
only Topeka imports are other embedded modules.
"""

import json
from collections import Counter
from dataclasses import fields
from typing import Any

import numpy as np

from topeka.regression.columns import normalise_category
from topeka.regression.formula import (
    CategoryTerm,
    Formula,
    InteractionTable,
    LinearTerm,
    PiecewiseLinear,
    ProductTerm,
)
from topeka.regression.lookups.areas import AreaLookup
from topeka.regression.lookups.occupations import OccupationLookup
from topeka.regression.model import ConditionalQuantiles, ErrorVariance, Model
from topeka.regression.text.text_features import TextModel

FORMAT = 3


def to_json(model: Model) -> str:
    """Return `model` as JSON text in the current format."""
    return encode_json({"format": FORMAT, "model": model})


def encode_json(value: Any) -> str:
    """Return `value` as JSON text. It may contain arrays and the model's dataclasses."""
    return json.dumps(value, default=_encode_object, allow_nan=False)


def from_json(text: str) -> Model:
    """Parse a model in the current format or an earlier one.

    Raises ValueError for a newer format.
    """
    version = json.loads(text)["format"]
    if version > FORMAT:
        raise ValueError(
            f"The model is stored in format {version}, and this Topeka reads up to format "
            f"{FORMAT}. Upgrade Topeka, or train a new model."
        )
    model: Model = json.loads(text, object_hook=_decode_object)["model"]
    if version == 1:
        _drop_leading_zeros(model)
    return model


def _drop_leading_zeros(model: Model) -> None:
    """Normalise the category keys in the terms and the profile of a format 1 `model`, in place.

    That format distinguished 02138 from 2138, and later ones do not.
    """
    for name, term in model.formula.terms.items():
        if isinstance(term, CategoryTerm):
            term.keys[:] = map(normalise_category, term.keys)
            row_counts = Counter[str]()
            for key, row_count in model.profile[name]["levels"].items():
                row_counts[normalise_category(key)] += row_count
            model.profile[name]["levels"] = dict(row_counts)


# The stored names of the classes, and of the fields whose stored names differ. They must not
# change.
_CLASSES_BY_STORED_NAME: dict[str, Any] = {
    "Line": LinearTerm,
    "Levels": CategoryTerm,
    "Product": ProductTerm,
    "Formula": Formula,
    "Model": Model,
    "Words": TextModel,
    "ErrorVariance": ErrorVariance,
    "AreaLookup": AreaLookup,
    "OccupationLookup": OccupationLookup,
    "Curve": PiecewiseLinear,
    "Grid": InteractionTable,
    "Spread": ConditionalQuantiles,
}
_STORED_FIELD_NAMES = {
    "tables": "grids",
    "calibration": "link",
    "distribution": "spread",
    "missing_effect": "missing",
    "median_salary": "typical",
    "top_decile_salary": "top_tenth",
    "text_models": "words",
    "informative_missing_features": "telling_gaps",
    "imputed_values": "unknown",
    "ngrams": "grams",
}


def _encode_object(value: Any) -> dict[str, Any]:
    """Return the JSON object for an array or a model dataclass, with its type name under "@"."""
    if isinstance(value, np.ndarray):
        return {"@": "array", "values": value.tolist()}
    name = next(
        name
        for name, model_class in _CLASSES_BY_STORED_NAME.items()
        if isinstance(value, model_class)
    )
    stored_names = _map_field_names(value)
    return {"@": name} | {key: getattr(value, field) for field, key in stored_names.items()}


def _decode_object(value: dict[str, Any]) -> Any:
    """Return the array or dataclass that a JSON object encodes, or else the object itself."""
    if not isinstance(value.get("@"), str):  # a feature may be named "@" too
        return value
    if value["@"] == "array":
        return np.array(value["values"], np.float64)
    model_class = _CLASSES_BY_STORED_NAME[value["@"]]
    stored_names = _map_field_names(model_class)
    return model_class(**{field: value[key] for field, key in stored_names.items() if key in value})


def _map_field_names(model_class: Any) -> dict[str, str]:
    """Return the stored name of each field of a model dataclass or its instance."""
    names = (model_field.name for model_field in fields(model_class))
    return {name: _STORED_FIELD_NAMES.get(name, name) for name in names}
