"""The training profile: aggregates that are stored with a model, for `drift.py` to compare with.

Survey weights are left out, since consumer files have none.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Literal, NotRequired, TypedDict

import numpy as np
import pandas as pd

from topeka.config.model import Bounds
from topeka.regression.columns import Vector
from topeka.regression.disclosure_control.disclosure import (
    MIN_GROUP_SIZE,
    compute_safe_quantiles,
    round_values,
)
from topeka.regression.model import Model
from topeka.regression.training_data.rows import RARE, TrainingRows

if TYPE_CHECKING:  # scoring imports this module, and need not load SciPy
    from topeka.regression.fit_result import Fit

PERCENTILES = (np.arange(100) + 0.5) / 100
PROFILE_ROWS = 50_000
KNOWN_WORDS = "KNOWN"


class NumberProfile(TypedDict):
    """A numeric feature's row count, share of empty values and percentiles in training."""

    type: Literal["number"]
    rows: int
    empty: float
    percentiles: list[float]


class CategoryProfile(TypedDict):
    """A categorical or text feature's rounded row count at each level in training."""

    type: Literal["category"]
    levels: dict[str, int]
    rare: NotRequired[int]  # the rows at levels that are too rare to be named


def attach_profile(fit: Fit, adult_bounds: Mapping[str, Bounds]) -> Fit:
    """Return `fit` with the training profile in both its model and its hold-out model.

    The profile covers only the rows within `adult_bounds`, because minors are never scored.
    """
    rows = filter_by_bounds(fit.sample, adult_bounds)
    subsample = rows.subsample_rows(PROFILE_ROWS)
    profile: dict[str, NumberProfile | CategoryProfile] = {}
    for name, kind in fit.model.features.items():
        # Customers live in richer areas than the nation does, which is no drift.
        if name in fit.model.lookups:
            continue
        if kind == "number":
            profile[name] = _profile_numeric_feature(
                subsample.columns[name], subsample.person_counts
            )
        elif kind == "category":
            profile[name] = _profile_categorical_feature(rows, name)
        else:
            profile[name] = _profile_text_feature(fit.model, subsample, name)
    hold_out_model = fit.hold_out_model and replace(fit.hold_out_model, profile=profile)
    return replace(fit, model=replace(fit.model, profile=profile), hold_out_model=hold_out_model)


def filter_by_bounds(rows: TrainingRows, bounds: Mapping[str, Bounds]) -> TrainingRows:
    """Return the rows whose features are within `bounds`.

    A bound that would leave fewer than five rows is ignored.
    """
    for name, feature_bounds in bounds.items():
        is_within = feature_bounds.contains_values(rows.columns[name])
        if is_within.sum() >= MIN_GROUP_SIZE:
            rows = rows.filter_rows(is_within)
    return rows


def _profile_numeric_feature(x: Vector, person_counts: Vector) -> NumberProfile:
    is_known = ~np.isnan(x)
    empty_share = 1.0
    values = x[:0]
    if person_counts[is_known].sum() >= MIN_GROUP_SIZE:
        empty_share = min(
            _round_person_count(person_counts[~is_known].sum()) / float(person_counts.sum()), 1.0
        )
        values = compute_safe_quantiles(
            x[is_known], person_counts[is_known], person_counts[is_known], PERCENTILES
        )
        values = round_values(values) if np.ptp(values) else values
    return {"type": "number", "rows": len(x), "empty": empty_share, "percentiles": values.tolist()}


def _profile_categorical_feature(rows: TrainingRows, name: str) -> CategoryProfile:
    person_counts = np.bincount(rows.columns[name], rows.person_counts, len(rows.keys[name]))
    levels = dict(
        zip(rows.keys[name], map(_round_person_count, person_counts.tolist()), strict=True)
    )
    return {"type": "category", "rare": levels.pop(RARE, 0), "levels": levels}


def _profile_text_feature(model: Model, rows: TrainingRows, name: str) -> CategoryProfile:
    """Profile a text feature as three levels: empty, with known words, and without any."""
    is_unseen = model.encode_feature(name, pd.Series(rows.texts[name]))[1]
    is_empty = rows.get_empty_mask(name)
    unseen_count = 0 if is_unseen is None else rows.person_counts[is_unseen].sum()
    empty_count = rows.person_counts[is_empty].sum()
    levels = {
        "": _round_person_count(empty_count),
        KNOWN_WORDS: _round_person_count(rows.person_counts.sum() - unseen_count - empty_count),
    }
    return {"type": "category", "rare": _round_person_count(unseen_count), "levels": levels}


def _round_person_count(person_count: float) -> int:
    """Round `person_count` to a multiple of five.

    With exact counts and the mean salary of each level, subtraction would disclose the mean salary
    of the few persons at the unnamed levels.
    """
    return round(person_count / MIN_GROUP_SIZE) * MIN_GROUP_SIZE
