"""Summarises new records' features in bounded memory, for `drift.py` to compare with training."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from topeka.evaluation.profile import KNOWN_WORDS
from topeka.regression import weighted
from topeka.regression.columns import (
    NOT_IN_MAP,
    Index,
    Vector,
    factorize_column,
    normalise_category,
    to_float_array,
)
from topeka.regression.model import Model
from topeka.spans import compute_spans

MAX_SAMPLED_ROWS = 4096  # in each batch, and in each of its files
SKETCH_POINTS = 4096  # a sketch is reduced to this size when it exceeds twice this size
FILE_POINTS = 500  # the sketch size for each file of a batch, as there may be thousands
UNSEEN = "UNSEEN"  # represents every level that the profile lacks; real keys are lower case


@dataclass(frozen=True, eq=False)
class QuantileSketch:
    """A bounded summary of a numeric feature: representative values, each with a row count."""

    values: Vector
    row_counts: Vector

    def __add__(self, other: QuantileSketch) -> QuantileSketch:
        values = np.append(self.values, other.values)
        row_counts = np.append(self.row_counts, other.row_counts)
        if len(values) <= 2 * SKETCH_POINTS:
            return QuantileSketch(values, row_counts)
        reduced_values = weighted.compute_quantiles(
            values, row_counts, (np.arange(SKETCH_POINTS) + 0.5) / SKETCH_POINTS
        )
        return QuantileSketch(
            reduced_values, np.full(SKETCH_POINTS, row_counts.sum() / SKETCH_POINTS)
        )


@dataclass(frozen=True, eq=False)
class FeatureStatistics:
    """The distribution of each feature in a set of new records.

    Instances can be added across batches.
    """

    row_count: int
    sketches: dict[str, QuantileSketch] = field(default_factory=dict)
    level_counts: dict[str, Counter[str]] = field(default_factory=dict)
    # For features whose empty value means "unknown": the number of such rows, which are not
    # compared.
    unknown_counts: dict[str, float] = field(default_factory=dict)

    def __add__(self, other: FeatureStatistics) -> FeatureStatistics:
        return FeatureStatistics(
            self.row_count + other.row_count,
            {name: sketch + other.sketches[name] for name, sketch in self.sketches.items()},
            {name: counts + other.level_counts[name] for name, counts in self.level_counts.items()},
            {
                name: count + other.unknown_counts[name]
                for name, count in self.unknown_counts.items()
            },
        )

    def count_compared_rows(self, feature: str) -> int:
        """Return the number of rows that a drift check of `feature` uses.

        These are all rows, except the empty ones if the feature has `empty = "unknown"`.
        """
        return round(self.row_count - self.unknown_counts.get(feature, 0))

    def compute_empty_share(self, feature: str) -> float:
        """Return the numeric `feature`'s share of empty rows, or 0 if empty means "unknown"."""
        known_count = float(self.sketches[feature].row_counts.sum())
        return 0.0 if feature in self.unknown_counts else max(1 - known_count / self.row_count, 0.0)

    def select_comparable_profile(self, profile: Mapping[str, Any]) -> dict[str, Any]:
        """Return the entries of the training `profile` for the features that these statistics
        cover.

        For a feature with `empty = "unknown"`, the empty values are removed from its entry, because
        these statistics omit them too.
        """
        selected_profile = {
            name: feature_profile
            for name, feature_profile in profile.items()
            if name in self.sketches or name in self.level_counts
        }
        for name in self.unknown_counts.keys() & selected_profile.keys():
            levels = {
                key: row_count
                for key, row_count in selected_profile[name].get("levels", {}).items()
                if key
            }
            selected_profile[name] = {**selected_profile[name], "empty": 0.0, "levels": levels}
        return selected_profile


@dataclass
class SourceStatistics:
    """The feature statistics of each consumer file, and of all files combined."""

    by_file: dict[str, FeatureStatistics] = field(default_factory=dict)
    combined: FeatureStatistics | None = None

    def merge_statistics(self, other: SourceStatistics) -> None:
        """Add the statistics of `other` to these, in place."""
        for name, statistics in other.by_file.items():
            self.by_file[name] = (
                self.by_file[name] + statistics if name in self.by_file else statistics
            )
        if len(self.by_file) == 1:
            [self.combined] = self.by_file.values()
        elif other.combined:
            self.combined = self.combined + other.combined if self.combined else other.combined

    def iterate_file_groups(self) -> Iterator[tuple[list[str], FeatureStatistics]]:
        """Yield the file names and the statistics of each file, and then of all files combined.

        Files that are too small for a drift check individually may be large enough in combination.
        """
        yield from (([name], statistics) for name, statistics in self.by_file.items())
        if self.combined and len(self.by_file) > 1:
            yield list(self.by_file), self.combined


def compute_feature_statistics(model: Model, frame: pd.DataFrame) -> FeatureStatistics:
    """Return the statistics of the features that are in both `frame` and the model's profile."""
    return _compute_slice_statistics(model, frame, [len(frame)], MAX_SAMPLED_ROWS)[0]


def compute_source_statistics(
    model: Model, frame: pd.DataFrame, row_counts: Mapping[str, int]
) -> SourceStatistics:
    """Return the feature statistics of each file and of the whole `frame`, which holds the files'
    rows in the order of `row_counts`.
    """
    combined = compute_feature_statistics(model, frame)
    if len(row_counts) == 1:
        return SourceStatistics(dict.fromkeys(row_counts, combined), combined)
    file_statistics = _compute_slice_statistics(
        model, frame, list(row_counts.values()), FILE_POINTS
    )
    return SourceStatistics(dict(zip(row_counts, file_statistics, strict=True)), combined)


def _compute_slice_statistics(
    model: Model, frame: pd.DataFrame, lengths: list[int], max_points: int
) -> list[FeatureStatistics]:
    """Split `frame` into consecutive slices of `lengths` rows, and return the statistics of each.

    They are estimated from a sample of each slice. A numeric feature's sketch has at most
    `max_points` points.
    """
    sampled_indices = [
        span.start + _sample_row_indices(span.stop - span.start) for span in compute_spans(lengths)
    ]
    sampled_rows = frame.take(np.concatenate(sampled_indices))
    parts = [
        (FeatureStatistics(row_count), span, row_count / max(span.stop - span.start, 1))
        for row_count, span in zip(lengths, compute_spans(map(len, sampled_indices)), strict=True)
    ]
    for name in (name for name in map(str, frame) if name in model.profile):
        raw_values = sampled_rows[name]
        is_number = model.profile[name]["type"] == "number"
        values, levels = (
            (to_float_array(raw_values), [])
            if is_number
            else _encode_profile_levels(model, name, raw_values)
        )
        is_counted = raw_values.notna().to_numpy() | (
            not is_number and name not in model.imputed_values
        )
        for statistics, span, weight in parts:
            slice_values = values[span][is_counted[span]]
            if name in model.imputed_values:
                statistics.unknown_counts[name] = statistics.row_count - weight * len(slice_values)
            if is_number:
                statistics.sketches[name] = _build_sketch(slice_values, weight, max_points)
            else:
                level_row_counts = (
                    np.rint(weight * np.bincount(np.asarray(slice_values, np.intp)))
                    .astype(int)
                    .tolist()
                )
                statistics.level_counts[name] = Counter(
                    {
                        level: count
                        for level, count in zip(levels, level_row_counts, strict=False)
                        if count
                    }
                )
    return [statistics for statistics, _, _ in parts]


def _sample_row_indices(row_count: int) -> Index:
    """Return at most MAX_SAMPLED_ROWS indices below `row_count`.

    They follow a golden-ratio sequence, which does not alias with any periodic pattern in a file.
    """
    indices = np.arange(min(row_count, MAX_SAMPLED_ROWS))
    return (
        (indices * (5**0.5 - 1) / 2 % 1 * row_count).astype(np.intp)
        if row_count > MAX_SAMPLED_ROWS
        else indices
    )


def _build_sketch(values: Vector, weight: float, max_points: int) -> QuantileSketch:
    """Return a sketch of `values` with at most `max_points` points.

    Each value represents `weight` rows.
    """
    if (count := len(values)) <= max_points:
        return QuantileSketch(values, np.full(count, weight))
    reduced_values = np.sort(values)[
        ((np.arange(max_points) + 0.5) * count / max_points).astype(np.intp)
    ]
    return QuantileSketch(reduced_values, np.full(max_points, weight * count / max_points))


def _encode_profile_levels(
    model: Model, name: str, raw_values: pd.Series[Any]
) -> tuple[Any, list[str]]:
    """Encode `raw_values` of the feature `name` with the levels of the model's training profile.

    Returns each row's index in a list of levels, and that list. A value that the profile lacks gets
    the level UNSEEN. All texts with a word from training share one level.
    """
    codes, texts = factorize_column(raw_values.astype("category").cat.remove_unused_categories())
    keys = list(map(normalise_category, texts))
    if name in model.text_models:
        is_unseen = model.encode_feature(name, pd.Series(texts))[1]
        keys = [key if key in ("", NOT_IN_MAP) else KNOWN_WORDS for key in keys]
        keys = keys if is_unseen is None else np.where(is_unseen, NOT_IN_MAP, keys).tolist()
    training_levels = model.profile[name]["levels"]
    positions, levels = pd.factorize(
        np.array([key if key in training_levels else UNSEEN for key in keys], object)
    )
    return positions[codes], levels.tolist()
