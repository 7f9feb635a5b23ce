"""Splits rows that occur many times, so that their copies fall into different folds.

A row's hash selects its fold, and the hash covers the salary. With few features, everybody in one
category who earns zero has the same hash. In a single fold, they would make that fold unlike the
others, and each out-of-fold prediction would move against the salaries that it is compared with.

Rows with a few copies stay together, because they may be duplicate records of one person.
"""

import math
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from topeka.regression.columns import Index, Mask
from topeka.regression.training_data.encoding import TrainingSummary, hash_copies
from topeka.regression.training_data.rows import (
    FOLD_COUNT,
    Hashes,
    Passes,
    TrainingRows,
    Vocabulary,
    append_batch,
    exclude_rows,
    make_in_memory_passes,
)
from topeka.regression.training_data.sampling import (
    MAX_RANK,
    collect_sample,
    find_rank_cutoff,
    get_max_sample_size,
    merge_batches,
)

MIN_PARTS = 5  # a row is split if it has enough copies for this many parts
MIN_DISTINCT_PERSONS = 500  # fewer distinct rows that all repeat are coincidences, not duplicates
BUCKET_BITS = 22  # of the table in which the ranks of a large source are counted


@dataclass(frozen=True, eq=False)
class DrawnSample:
    """A sample of the training rows, an iterator over all batches, and the sample's rank cut-off.

    The sample has the rows whose hash-based sampling rank is at most `max_rank`.
    """

    rows: TrainingRows
    passes: Passes  # over all rows, with the frequent ones split
    max_rank: int  # of the sample


def draw_sample(passes: Passes, summary: TrainingSummary, feature_count: int) -> DrawnSample:
    """Draw a bounded sample of the distinct training rows, by their hashes.

    `passes` iterates over all training batches, and `feature_count` determines the maximum size. A
    row with many copies is first split into several rows with different hashes, so that its copies
    fall into different folds.
    """
    max_rank = find_rank_cutoff(summary, feature_count)
    sample = collect_sample(passes, summary.vocabulary, max_rank, range(FOLD_COUNT))
    is_complete = max_rank == MAX_RANK
    frequent_rows = _find_frequent_rows(sample, None if is_complete else passes, summary.row_count)
    if frequent_rows is None:
        return DrawnSample(sample, passes, max_rank)
    hashes, parts = frequent_rows
    passes = append_batch(
        exclude_rows(make_in_memory_passes([sample]) if is_complete else passes, hashes), parts
    )
    max_rank = find_rank_cutoff(summary.add_ranks(parts.ranks), feature_count)
    return DrawnSample(
        collect_sample(passes, summary.vocabulary, max_rank, range(FOLD_COUNT)), passes, max_rank
    )


def _find_frequent_rows(
    sample: TrainingRows, passes: Passes | None, row_count: int
) -> tuple[Hashes, TrainingRows] | None:
    """Find the rows that have many copies, and split each into several rows with fewer.

    Returns the hashes of the original rows and the rows that replace them, or None if there are
    none. `passes` iterates over all `row_count` training rows, and is None if `sample` holds every
    distinct row. The result does not depend on the order or the batching of the rows, and has at
    most about twice as many rows as a full sample.
    """
    # If even the rarer rows have 12 copies, the source lists each person 12 times.
    records_per_person = min(
        np.quantile(sample.person_counts, 0.25, method="lower"), row_count / MIN_DISTINCT_PERSONS
    )
    max_size = get_max_sample_size(len(sample.columns) + len(sample.texts))
    part_size = math.ceil(max(records_per_person, row_count / max_size))
    min_copies = max(MIN_PARTS * math.ceil(records_per_person), 2 * part_size)
    candidates = (
        sample if passes is None else _read_possibly_frequent_rows(passes, sample.keys, min_copies)
    )
    if candidates is None:
        return None
    rows = candidates.filter_rows(candidates.person_counts >= min_copies)
    return (rows.hashes, _split_rows(rows, part_size)) if len(rows) else None


def _read_possibly_frequent_rows(
    passes: Passes, vocabulary: Vocabulary, min_copies: int
) -> TrainingRows | None:
    """Return the distinct rows that may have at least `min_copies` copies, or None if none can.

    `passes` iterates over the training batches twice: to count the rows by hash bucket, and to
    collect those in buckets with at least `min_copies`. The result may therefore include rarer
    rows. Its categories are recoded to `vocabulary`.
    """
    counts = np.zeros(1 << BUCKET_BITS, np.uint32)
    for buckets in passes(_get_buckets):
        np.add.at(counts, buckets, np.uint32(1))
    if not (is_frequent := counts >= min_copies).any():
        return None
    return merge_batches(passes(partial(_select_rows_in_buckets, is_frequent, vocabulary)))


def _get_buckets(batch: TrainingRows) -> Index:
    """Return each row's hash bucket for counting copies: the top 22 bits of its sampling rank."""
    return batch.ranks >> (32 - BUCKET_BITS)


def _select_rows_in_buckets(
    is_selected: Mask, vocabulary: Vocabulary, batch: TrainingRows
) -> TrainingRows:
    return batch.filter_rows(is_selected[_get_buckets(batch)]).recode_categories(vocabulary)


def _split_rows(rows: TrainingRows, part_size: int) -> TrainingRows:
    """Divide each row's copies into parts of about `part_size`, each with a hash of its own."""
    copy_counts = rows.person_counts.astype(np.int64)
    part_counts = copy_counts // part_size
    row_index = np.repeat(np.arange(len(rows)), part_counts)
    part_number = np.arange(len(row_index)) - (np.cumsum(part_counts) - part_counts)[row_index]
    quotient, remainder = np.divmod(copy_counts[row_index], part_counts[row_index])
    part_copy_counts = (quotient + (part_number < remainder)).astype(np.float64)
    parts = rows.take_rows(row_index)
    # The first part keeps the row's hash, which the training summary's ranks already include.
    new_hashes = hash_copies(parts.hashes, part_number.astype(np.uint64))
    hashes = np.where(part_number == 0, parts.hashes, new_hashes)
    weight = parts.weights * part_copy_counts / parts.person_counts
    parts = replace(parts, hashes=hashes, weight=weight, copy_counts=part_copy_counts)
    return parts.take_rows(np.argsort(hashes))
