"""Encodes a validated batch as training rows, and as a summary that can be added across batches."""

import hashlib
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from itertools import repeat
from operator import add
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from topeka.config.model import LOOKUP_TYPES, Feature
from topeka.errors import TrainingError
from topeka.regression.columns import (
    NOT_IN_MAP,
    Columns,
    Index,
    Vector,
    factorize_column,
    normalise_category,
    to_float_array,
)
from topeka.regression.disclosure_control.disclosure import MIN_GROUP_SIZE
from topeka.regression.formula import CHUNK_ROWS
from topeka.regression.training_data.rows import FOLD_EDGES, RARE, Hashes, TrainingRows, Vocabulary

MAX_LEVELS = 100_000
SAMPLE_ROWS = 200_000


class LevelSummary(NamedTuple):
    """One level of a categorical feature."""

    label: str  # its most frequent variant
    person_count: int


@dataclass(frozen=True, eq=False)
class TrainingSummary:
    """The statistics of all training rows that must be known before a sample is drawn.

    Instances can be added across batches. Construction raises TrainingError if a categorical
    feature has over 100,000 distinct values.
    """

    row_count: int = 0
    checksum: int = 0
    variant_counts: dict[str, Counter[str]] = field(default_factory=dict)  # by feature
    nullable_features: frozenset[str] = frozenset()  # numeric features with empty values
    lowest_ranks: Index = field(default_factory=lambda: np.empty(0, np.uint32))  # of the sample

    def __post_init__(self) -> None:
        for name, counts in self.variant_counts.items():
            if len(counts) > MAX_LEVELS:
                raise TrainingError(
                    f"The category {name!r} has more than {MAX_LEVELS:,} distinct values, so it "
                    "is probably an id or free text. Remove it from [features], or set "
                    'type = "text".'
                )

    def __add__(self, other: TrainingSummary) -> TrainingSummary:
        ranks, other_ranks = self.lowest_ranks, other.lowest_ranks
        other_ranks = (
            other_ranks[other_ranks <= ranks[-1]] if len(ranks) == SAMPLE_ROWS else other_ranks
        )
        return TrainingSummary(
            self.row_count + other.row_count,
            (self.checksum + other.checksum) % 2**64,
            {
                name: _add_counters(self.variant_counts.get(name, Counter()), counts)
                for name, counts in other.variant_counts.items()
            },
            self.nullable_features | other.nullable_features,
            _select_lowest_ranks(np.concatenate([ranks, other_ranks])),
        )

    def add_ranks(self, ranks: Index) -> TrainingSummary:
        """Return a copy with `ranks`, the sampling priorities of new rows, merged into
        `lowest_ranks`.
        """
        return replace(self, lowest_ranks=_select_lowest_ranks(np.append(self.lowest_ranks, ranks)))

    @property
    def fingerprint(self) -> str:
        """A digest of the rows that does not depend on their order or batching."""
        return f"{self.row_count}-{self.checksum:016x}"

    @cached_property
    def levels(self) -> dict[str, dict[str, LevelSummary]]:
        """Each categorical feature's levels that have MIN_GROUP_SIZE persons or more, by key."""
        return {name: _find_common_levels(counts) for name, counts in self.variant_counts.items()}

    @property
    def vocabulary(self) -> Vocabulary:
        """Each categorical feature's level keys, then the key RARE if it has values too rare to be
        levels.
        """

        def list_level_keys(name: str, levels: dict[str, LevelSummary]) -> list[str]:
            named_count = sum(level.person_count for level in levels.values())
            return (
                [*levels, RARE] if named_count < self.variant_counts[name].total() else list(levels)
            )

        return {name: list_level_keys(name, levels) for name, levels in self.levels.items()}


def encode_batch(
    frame: pd.DataFrame,
    target: Vector,
    weight: Vector | None,
    features: Mapping[str, Feature],
    upper_bounds: Vector | None = None,
) -> tuple[TrainingRows, TrainingSummary]:
    """Encode one validated batch, and return its rows in fold order and its summary.

    Rows of zero weight are counted, and otherwise ignored. A salary band ranges from `target` to
    `upper_bounds`.
    """
    row_count = len(frame)
    target = np.asarray(target, np.float64)
    upper_bounds = target if upper_bounds is None else upper_bounds
    if weight is not None and not (has_weight := weight > 0).all():
        frame = frame[has_weight]
        target = target[has_weight]
        weight = weight[has_weight]
        upper_bounds = upper_bounds[has_weight]
    columns: dict[str, NDArray[Any]] = {}
    keys, variant_counts = {}, {}
    for name, feature in features.items():
        if feature.type in ("number", "area"):  # an area has been looked up already
            columns[name] = to_float_array(frame[name])
        else:
            columns[name], keys[name], variant_counts[name] = _encode_category(frame[name])
    nullable_features = frozenset(
        name for name in features if name not in keys and np.isnan(columns[name]).any()
    )
    hashes = _hash_rows(columns, keys, nullable_features, target)
    if (is_banded := upper_bounds > target).any():
        hashes[is_banded] = _make_hashes_distinct(
            _mix_bits(hashes[is_banded] ^ _get_float_bits(upper_bounds[is_banded]))
        )
    texts = {}
    for name in (name for name, feature in features.items() if feature.type == "text"):
        raw_values = pd.Categorical.from_codes(
            columns.pop(name), pd.Index(keys.pop(name), dtype="str")
        )
        texts[name] = raw_values.remove_categories([""] if "" in raw_values.categories else [])
        del variant_counts[name]
    band_ends = upper_bounds if is_banded.any() else None
    index_features = frozenset(
        name for name, feature in features.items() if feature.type in LOOKUP_TYPES
    )
    rows = TrainingRows(
        columns, keys, target, weight, hashes, None, texts, band_ends, index_features
    )
    content_hashes = (
        rows.hashes if weight is None else _mix_bits(rows.hashes ^ _get_float_bits(weight))
    )
    summary = TrainingSummary(
        row_count,
        int(content_hashes.sum()),
        variant_counts,
        nullable_features,
        _select_lowest_ranks(rows.ranks),
    )
    folds = sum((rows.hashes >= edge).view(np.uint8) for edge in FOLD_EDGES)
    return rows.take_rows(np.argsort(folds, kind="stable")), summary


def _add_counters(left: Counter[str], right: Counter[str]) -> Counter[str]:
    """Return `left + right`, several times faster than `Counter.__add__` for many levels."""
    sums = map(add, right.values(), map(left.get, right, repeat(0)), strict=True)
    return Counter({**left, **dict(zip(right, sums, strict=True))})


def _make_hashes_distinct(hashes: Hashes) -> Hashes:
    """Rehash `hashes` with each one's occurrence number, so that equal hashes become different.

    Rows with the same features and the same salary band are not duplicates, because their salaries
    differ.
    """
    copy_numbers = pd.Series(hashes).groupby(hashes).cumcount().to_numpy(np.uint64)
    return hash_copies(hashes, copy_numbers)


def hash_copies(hashes: Hashes, copy_numbers: Index) -> Hashes:
    """Return an independent hash for each pair of a row hash and a copy number."""
    return _mix_bits(_mix_bits(_mix_bits(np.add(hashes, copy_numbers, dtype=np.uint64))))


def _find_common_levels(variant_counts: Counter[str]) -> dict[str, LevelSummary]:
    """Return the category levels that at least five persons have, sorted by normalised key.

    `variant_counts` has the row count of each spelling. The spellings of one level are merged, and
    the most frequent is its label.
    """
    levels: dict[str, LevelSummary] = {}
    trimmed_counts = Counter[str]()
    for text, row_count in variant_counts.items():
        trimmed_counts[text.strip()] += row_count
    for text, row_count in sorted(trimmed_counts.items(), key=lambda item: (-item[1], item[0])):
        label, previous_count = levels.get(key := normalise_category(text), (text or "(empty)", 0))
        levels[key] = LevelSummary(label, previous_count + row_count)
    levels.pop(NOT_IN_MAP, None)
    return {
        key: level for key, level in sorted(levels.items()) if level.person_count >= MIN_GROUP_SIZE
    }


def _select_lowest_ranks(ranks: Index) -> Index:
    """Return the lowest SAMPLE_ROWS distinct values of `ranks`, in ascending order."""
    sorted_ranks = np.sort(ranks)  # many times faster than np.unique, which hashes integers
    return np.append(
        sorted_ranks[:1], sorted_ranks[1:][sorted_ranks[1:] != sorted_ranks[:-1]][: SAMPLE_ROWS - 1]
    )


def _encode_category(column: pd.Series[Any]) -> tuple[Index, list[str], Counter[str]]:
    """Encode the categorical `column`, merging the spellings that have the same normalised key.

    Returns each row's index in the sorted keys, those keys, and the row count of each original
    spelling.
    """
    codes, texts = factorize_column(column)
    codes = np.add(codes, 1, dtype=np.intp)  # bincount rejects −1
    used_codes = np.flatnonzero(row_counts := np.bincount(codes))
    variants = np.array(texts, object)[used_codes - 1].tolist()
    keys = pa.array(list(map(normalise_category, variants)), pa.large_string())
    sorted_keys = keys.unique().sort()
    lookup = np.zeros(len(texts), np.min_scalar_type(len(sorted_keys)))
    lookup[used_codes] = pc.index_in(keys, sorted_keys).to_numpy()
    variant_counts = Counter[str]()
    for text, row_count in zip(variants, row_counts[used_codes].tolist(), strict=True):
        variant_counts[text] = variant_counts.get(text, 0) + row_count
    return lookup.take(codes), sorted_keys.to_pylist(), variant_counts


def _hash_rows(
    columns: Columns, keys: Vocabulary, nullable_features: frozenset[str], target: Vector
) -> Hashes:
    """Return a 64-bit hash of each row's features and target.

    The hash must never change. It assigns the folds, so a change would put rows that a stored
    champion was trained on into the held-out fold.
    """
    tables = {name: np.array([*map(_hash_key, keys[name])], np.uint64) for name in keys}
    hashes = np.empty(len(target), np.uint64)
    for start in range(0, len(target), CHUNK_ROWS):
        span = slice(start, start + CHUNK_ROWS)
        state = _mix_bits(_get_float_bits(target[span]) ^ np.uint64(0x243F6A8885A308D3))
        for name in sorted(columns):
            x = columns[name][span]
            if name in nullable_features:
                x = np.where(np.isnan(x), np.inf, x)  # NaN has many bit patterns
            state ^= tables[name].take(x) if name in tables else _get_float_bits(x)
            _mix_bits(state)
        hashes[span] = _mix_bits(_mix_bits(state))
    return hashes


def _get_float_bits(x: Vector) -> Hashes:
    return (x + 0.0).view(np.uint64)  # adding zero turns −0.0 into 0.0


def _mix_bits(state: Hashes) -> Hashes:
    """Apply one xorshift-multiply round to `state` in place, and return it."""
    state ^= state >> np.uint64(32)
    state *= np.uint64(0x9E3779B97F4A7C15)
    return state


@lru_cache(maxsize=1 << 17)
def _hash_key(key: str) -> int:
    digest = hashlib.blake2b(key.encode(errors="surrogatepass"), digest_size=8).digest()
    return int.from_bytes(digest, "little")
