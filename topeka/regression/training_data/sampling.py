"""Draws bounded samples by bottom-k hashing, which is independent of row order and batching."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial

import numpy as np
from pandas.api.types import union_categoricals

from topeka.regression.training_data.encoding import SAMPLE_ROWS, TrainingSummary
from topeka.regression.training_data.rows import Passes, TrainingRows, Vocabulary

SAMPLE_CELLS = 4_000_000  # rows × features, which bounds the sample's memory
MAX_RANK = 2**32 - 1


def get_max_sample_size(feature_count: int) -> int:
    """Return the maximum number of rows in a sample with `feature_count` features."""
    return min(SAMPLE_ROWS, SAMPLE_CELLS // feature_count)


def find_rank_cutoff(summary: TrainingSummary, feature_count: int) -> int:
    """Return the sampling rank up to which rows are included, so that the sample has its maximum
    size.

    A row's rank is the low 32 bits of its hash. Returns MAX_RANK if all rows fit in the sample.
    """
    size = get_max_sample_size(feature_count)
    ranks = summary.lowest_ranks
    return MAX_RANK if len(ranks) < size else int(ranks[size - 1])


def select_sample_rows(
    vocabulary: Vocabulary, max_rank: int, folds: range, batch: TrainingRows
) -> TrainingRows:
    """Return the rows of `batch` that are in `folds` and have a sampling rank of at most
    `max_rank`.

    Their categories are recoded to `vocabulary`.
    """
    rows = batch.select_folds(folds)
    rows = rows.filter_rows(rows.ranks <= min(max_rank, MAX_RANK)).recode_categories(vocabulary)
    return replace(
        rows,
        texts={
            name: raw_values.remove_unused_categories() for name, raw_values in rows.texts.items()
        },
    )


def collect_sample(
    passes: Passes, vocabulary: Vocabulary, max_rank: int, folds: range
) -> TrainingRows:
    """Return the distinct rows that are in `folds` and have a sampling rank of at most `max_rank`.

    `passes` iterates over the training batches once. Categories are recoded to `vocabulary`. The
    copies of a row are merged, and their weights are summed.
    """
    return merge_batches(passes(partial(select_sample_rows, vocabulary, max_rank, folds)))


def merge_batches(batches: Iterable[TrainingRows]) -> TrainingRows:
    """Concatenate `batches`, merging identical rows by summing their weights and copy counts.

    The caller must have recoded the categories of all `batches` to the same vocabulary.
    """
    parts: list[TrainingRows] = []
    for part in batches:
        parts.append(part)
        if sum(map(len, parts[1:])) > 2 * SAMPLE_ROWS:  # a source with many duplicates
            parts = [_merge_duplicate_rows(parts)]
    return _merge_duplicate_rows(parts)


def _merge_duplicate_rows(parts: list[TrainingRows]) -> TrainingRows:
    """Concatenate `parts`, merging rows of equal hash by summing weights and copy counts."""
    columns = {
        name: np.concatenate([part.columns[name] for part in parts]) for name in parts[0].columns
    }
    target, weight, hashes, person_counts = (
        np.concatenate([getattr(part, name) for part in parts])
        for name in ("target", "weights", "hashes", "person_counts")
    )
    distinct_hashes, group_indices = np.unique(hashes, return_inverse=True)
    representative_indices = np.empty(len(distinct_hashes), np.intp)
    representative_indices[group_indices] = np.arange(len(group_indices))
    texts = {
        name: union_categoricals([part.texts[name] for part in parts]) for name in parts[0].texts
    }
    rows = replace(
        parts[0],
        columns=columns,
        target=target,
        weight=None,
        hashes=hashes,
        copy_counts=None,
        texts=texts,
    )
    if any(part.upper_bounds is not None for part in parts):
        upper_bounds = [
            part.target if part.upper_bounds is None else part.upper_bounds for part in parts
        ]
        rows = replace(rows, upper_bounds=np.concatenate(upper_bounds))
    rows = rows.take_rows(representative_indices)
    weight, copy_counts = (
        np.bincount(group_indices, x).astype(np.float64) for x in (weight, person_counts)
    )
    return replace(rows, weight=weight, copy_counts=copy_counts)
