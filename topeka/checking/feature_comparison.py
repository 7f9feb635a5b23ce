"""Summarises a feature's values in the training or the consumer source, for `topeka check`."""

from collections import Counter
from dataclasses import dataclass

import numpy as np
import pandas as pd

from topeka.checking.training import ProvisionalFit
from topeka.numerals import format_exact, round_to_significant_digits
from topeka.regression.columns import (
    Mask,
    factorize_column,
    get_blank_mask,
    normalise_category,
    to_float_array,
)
from topeka.regression.lookups.occupations import OccupationLookup
from topeka.sources.columns.conversions import LOOKUP_INPUT_PREFIX, MATCHED_PREFIX, UNMAPPED_PREFIX

MAX_LISTED_VALUES, MAX_VALUE_LENGTH = 3, 30
MAX_LISTED_TITLES = 15


@dataclass(frozen=True)
class FeatureSummary:
    """A summary of one feature in a sample of one source."""

    empty_share: float
    typical_values: str
    matched_share: float | None  # of the non-empty values, if there are any
    unmatched_values: list[str]  # the most frequent


def summarise_feature(
    name: str, rows: pd.DataFrame, training: pd.DataFrame, provisional_fit: ProvisionalFit
) -> FeatureSummary:
    """Return the empty share and the typical and unmatched values of feature `name` in `rows`.

    A value is unmatched if the feature's value map or lookup does not contain it, or if it is
    unlike the values in `training`: a number outside their range, a rare or unseen category, or a
    text without known words.
    """
    values = rows[name]
    unmapped_values = rows.get(UNMAPPED_PREFIX + name)
    is_unmapped = (
        np.zeros(len(rows), bool) if unmapped_values is None else unmapped_values.notna().to_numpy()
    )
    is_filled = ~get_blank_mask(values) & ~is_unmapped
    # A lookup reports its own unmatched values, and its indices may exceed the training range.
    has_lookup = name in provisional_fit.model.lookups
    is_unseen = is_filled & (
        False if has_lookup else _get_unseen_mask(name, values, training[name], provisional_fit)
    )
    if isinstance(provisional_fit.model.lookups.get(name), OccupationLookup):
        occupation_names = provisional_fit.occupation_names[name]
        values = (
            rows[MATCHED_PREFIX + name]
            if unmapped_values is not None
            else values.map(
                lambda code: occupation_names.get(normalise_category(code), code),
                na_action="ignore",
            )
        )
    unmatched_counts = _count_values(values[is_unseen]) + (
        Counter() if unmapped_values is None else _count_values(unmapped_values[is_unmapped])
    )
    non_empty_count = int((is_filled | is_unmapped).sum())
    return FeatureSummary(
        empty_share=1 - non_empty_count / len(rows),
        typical_values=_format_typical_values(values[is_filled]),
        matched_share=1 - unmatched_counts.total() / non_empty_count if non_empty_count else None,
        unmatched_values=_format_top_values(unmatched_counts, non_empty_count),
    )


def list_common_titles(name: str, consumers: pd.DataFrame) -> list[tuple[str, ...]]:
    """Return table rows for the most frequent job titles in the feature `name` of `consumers`.

    Each row has four strings: the title, its share of the consumers, the matched occupation and its
    income index.
    """
    titles = consumers[LOOKUP_INPUT_PREFIX + name]
    keys = titles.map(normalise_category, na_action="ignore")
    title_rows = []
    for key, count in keys.value_counts().head(MAX_LISTED_TITLES).items():
        rows = consumers[keys == key]
        title = " ".join(str(rows[LOOKUP_INPUT_PREFIX + name].mode().iloc[0]).split())
        occupation, index = rows[MATCHED_PREFIX + name].iloc[0], rows[name].iloc[0]
        match = ("(unknown)", "") if pd.isna(occupation) else (occupation, f"{index:.2f}")
        title_rows.append((_truncate_text(title), format_share(count / len(consumers)), *match))
    return title_rows


def _get_unseen_mask(
    name: str, values: pd.Series, training: pd.Series, provisional_fit: ProvisionalFit
) -> Mask:
    """Return a mask of the `values` that training does not cover: numbers outside its range, rare
    or unseen categories, and texts without known words.
    """
    kind = provisional_fit.model.features[name]
    if kind == "number":
        return ~values.between(training.min(), training.max()).to_numpy()
    if kind == "category":
        codes, texts = factorize_column(values)
        return np.array(
            [normalise_category(text) not in provisional_fit.summary.levels[name] for text in texts]
        )[codes]
    is_unseen = provisional_fit.model.encode_feature(name, values)[1]
    return np.zeros(len(values), bool) if is_unseen is None else is_unseen


def _format_typical_values(values: pd.Series) -> str:
    """Return the median and the 5th to 95th percentile range of numeric `values`, or else the most
    frequent values.
    """
    if not len(values) or not pd.api.types.is_float_dtype(values):
        return ", ".join(_format_top_values(_count_values(values), len(values)))
    low, median, high = map(
        _format_number, np.quantile(to_float_array(values), [0.05, 0.5, 0.95], method="lower")
    )
    return median if low == high else f"median {median}, mostly {low} to {high}"


def _count_values(values: pd.Series) -> Counter[str]:
    """Count the rows with each of `values`, ignoring differences in case and spacing.

    Each count is keyed by the value's most frequent spelling.
    """
    counts = Counter[str]()
    variant_by_key = dict[str, str]()
    for value, row_count in values.value_counts().items():
        text = _format_number(value) if isinstance(value, float) else " ".join(str(value).split())
        counts[variant_by_key.setdefault(normalise_category(text), text)] += row_count
    return +counts


def _format_top_values(counts: Counter[str], row_count: int) -> list[str]:
    """Return the most frequent values in `counts`, each with its percentage of `row_count`."""
    return [
        f"{_truncate_text(text)} ({format_share(count / row_count)})"
        for text, count in counts.most_common(MAX_LISTED_VALUES)
    ]


def _truncate_text(text: str) -> str:
    return text if len(text) <= MAX_VALUE_LENGTH else f"{text[: MAX_VALUE_LENGTH - 1]}…"


def _format_number(number: float) -> str:
    text = format_exact(round_to_significant_digits(number, 4))
    return text.replace(",", "") if abs(number) < 10_000 else text  # it may be a year


def format_share(share: float) -> str:
    """Format `share` as a percentage that is 0% or 100% only if it is exactly 0 or 1."""
    if 0 < share < 0.01:
        return "<1%"
    return ">99%" if 0.99 < share < 1 else f"{share:.0%}"
