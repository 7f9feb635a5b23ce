"""Inferring a feature's `empty` setting: whether an empty consumer value means "unknown" or the
same as in training.
"""

from collections.abc import Sequence
from functools import partial
from typing import Literal

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from topeka.regression.columns import Vector, normalise_category
from topeka.regression.missing_values.informative_missingness import is_missingness_informative
from topeka.scaffolding.features.candidates import FeatureCandidate, FeatureSide
from topeka.scaffolding.features.category_maps import apply_category_map
from topeka.sources.columns.conversions import clean_free_text

EmptyMeaning = Literal["unknown", "same", "undecided"]

_MAX_IGNORED_SHARE = 0.01  # of the consumer rows
_MAX_SIMILAR_RATIO = 1.5  # between the larger and the smaller of two similar shares
# Training applies the same test to different rows: all but the quarantined ones. A difference of
# this fraction of the test's limit therefore already gets a setting.
_BORDERLINE_FACTOR = 0.5
_BIN_COUNT = 20
_PRIOR_ROWS = 10  # pseudo-count that shrinks a group's empty share to the overall one
_NOISE_DEVIATIONS = 2.5  # standard errors
_SLOPE_THRESHOLD = 0.5  # halfway between no relation (0) and training's (1)


def infer_empty_meaning(
    candidate: FeatureCandidate, all_candidates: Sequence[FeatureCandidate], salary: Vector
) -> EmptyMeaning | None:
    """Return the `empty` setting for the proposed feature `candidate`, or None if it needs none.

    The result is "same" if `salary` differs where the feature is empty in training, and the
    consumers' empty values depend on another of `all_candidates` as they do in training. It is
    "undecided" if that evidence is inconclusive, and otherwise "unknown".
    """
    training_empty_mask, consumer_empty_mask = (
        _find_empty_rows(side, candidate.type) for side in candidate.sides
    )
    has_salary = np.isfinite(salary)
    has_salary_difference = partial(
        is_missingness_informative,
        training_empty_mask[has_salary],
        salary[has_salary],
        np.ones(has_salary.sum()),
    )
    if not has_salary_difference():
        if consumer_empty_mask.any() and has_salary_difference(_BORDERLINE_FACTOR):
            return "unknown"
        has_similar_shares = _are_shares_similar(
            training_empty_mask.mean(), consumer_empty_mask.mean()
        )
        is_often_empty = consumer_empty_mask.mean() > _MAX_IGNORED_SHARE
        return "unknown" if is_often_empty and not has_similar_shares else None
    if not consumer_empty_mask.any() or not candidate.pair.has_same_name:
        return "unknown"
    regressions = [
        _regress_empty_shares(
            training_empty_mask, consumer_empty_mask, *_assign_groups(other_candidate)
        )
        for other_candidate in all_candidates
        if other_candidate is not candidate
    ]
    standard_error, slope, has_expected_share = min(regressions, default=(np.inf, 0.0, True))
    margin = _NOISE_DEVIATIONS * standard_error
    if slope + margin < _SLOPE_THRESHOLD:
        return "unknown"
    return "same" if slope - margin > _SLOPE_THRESHOLD and has_expected_share else "undecided"


def _find_empty_rows(side: FeatureSide, feature_type: str) -> NDArray[np.bool_]:
    """Return a mask of the rows that training treats as empty, including `-` and `n/a` in text."""
    if feature_type != "text":
        return side.empty_mask
    variants = clean_free_text(pd.Categorical(side.column.variants.astype(object)))
    return np.asarray(variants.isna()[side.column.codes])


def _are_shares_similar(first_share: float, second_share: float) -> bool:
    return bool(
        max(first_share, second_share) <= _MAX_SIMILAR_RATIO * min(first_share, second_share)
    )


def _regress_empty_shares(
    training_empty_mask: NDArray[np.bool_],
    consumer_empty_mask: NDArray[np.bool_],
    training_groups: NDArray[np.intp],
    consumer_groups: NDArray[np.intp],
) -> tuple[float, float, bool]:
    """Measure whether the same groups of rows have empty values in the consumers as in training.

    The group arrays have each row's group index, such as its age bin, or −1 for none. Each
    consumer's entry in `consumer_empty_mask` is regressed on the share of their group that is empty
    in training.

    Returns the slope's standard error, the slope, and whether the consumers' overall empty share is
    similar to the expected one. The slope is 1 if empty values are distributed as in training, and
    0 if they are random. Rows without a group are excluded, because the fields of any form tend to
    be empty together.
    """
    training_empty_mask = training_empty_mask[training_groups >= 0]
    training_groups = training_groups[training_groups >= 0]
    consumer_empty_mask = consumer_empty_mask[consumer_groups >= 0]
    consumer_groups = consumer_groups[consumer_groups >= 0]
    if not (training_empty_mask.any() and len(consumer_empty_mask)):
        return np.inf, 0.0, True
    group_count = max(training_groups.max(), consumer_groups.max()) + 1
    empty_counts = np.bincount(training_groups, training_empty_mask, group_count)
    row_counts = np.bincount(training_groups, minlength=group_count)
    shares = (empty_counts + _PRIOR_ROWS * training_empty_mask.mean()) / (row_counts + _PRIOR_ROWS)
    expected_shares = shares[consumer_groups]
    x = expected_shares - expected_shares.mean()
    # Shares that differ only by sampling noise predict nothing, even if empty values have the same
    # meaning.
    sampling_variance = np.mean(
        (shares * (1 - shares) * row_counts / (row_counts + _PRIOR_ROWS) ** 2)[consumer_groups]
    )
    signal = float(x @ x - len(x) * sampling_variance)
    if signal <= _SLOPE_THRESHOLD * (x @ x):
        return np.inf, 0.0, True
    variance = max(consumer_empty_mask.var(), training_empty_mask.var())
    standard_error = float(np.sqrt(variance * (x @ x))) / signal
    return (
        standard_error,
        float(x @ consumer_empty_mask) / signal,
        _are_shares_similar(expected_shares.mean(), consumer_empty_mask.mean()),
    )


def _assign_groups(candidate: FeatureCandidate) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Group the rows by their value of the feature `candidate`, and return each row's group index.

    The first array is for training, and the second for the consumers. A group is a quantile bin of
    a number, or a level of a category. The index is −1 for an empty value, or a level that training
    lacks.
    """
    training_numbers, consumer_numbers = (side.numbers for side in candidate.sides)
    if training_numbers is not None and consumer_numbers is not None:
        edges = np.nanquantile(training_numbers, np.arange(1, _BIN_COUNT) / _BIN_COUNT)
        groups = [np.searchsorted(edges, values) for values in (training_numbers, consumer_numbers)]
    else:
        columns = [apply_category_map(side.column, side.category_map) for side in candidate.sides]
        keys = pd.Index(list(columns[0].counts_by_key))
        groups = [
            keys.get_indexer(column.variants.map(normalise_category))[column.codes]
            for column in columns
        ]
    return (
        np.where(candidate.training.empty_mask, -1, groups[0]),
        np.where(candidate.consumers.empty_mask, -1, groups[1]),
    )
