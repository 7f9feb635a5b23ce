"""Training rows in compact form. A row's hash determines its fold and its sampling rank."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain, pairwise
from operator import add
from typing import Any, Protocol, Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from topeka.regression.columns import Index, Mask, Vector

Hashes = NDArray[np.uint64]
Vocabulary = Mapping[str, list[str]]  # the keys of each category's levels

FOLD_COUNT = 5
HELD_OUT_FOLD = FOLD_COUNT - 1  # the fold that the hold-out model never sees
FOLD_EDGES = np.array([2**64 * fold // FOLD_COUNT for fold in range(1, FOLD_COUNT)], np.uint64)
RARE = "RARE"  # the last level, which pools rare values; real keys are lower case


@dataclass(frozen=True, eq=False)
class TrainingRows:
    """Encoded training rows, sorted by fold.

    A categorical feature's column holds indices in its `keys`.
    """

    columns: dict[str, NDArray[Any]]
    keys: Vocabulary
    target: Vector
    weight: Vector | None
    hashes: Hashes
    copy_counts: Vector | None = None  # source rows per row; None means one each
    # Each text feature's raw values. After the text model is fitted, `columns` has their scores.
    texts: dict[str, pd.Categorical] = field(default_factory=dict)
    upper_bounds: Vector | None = None  # of salary bands, which start at `target`
    income_indices: frozenset[str] = frozenset()  # the features whose numbers come from a lookup

    def __len__(self) -> int:
        return len(self.target)

    @property
    def weights(self) -> Vector:
        return np.ones(len(self)) if self.weight is None else self.weight

    @property
    def person_counts(self) -> Vector:
        """The number of source rows that each row represents."""
        return np.ones(len(self)) if self.copy_counts is None else self.copy_counts

    @property
    def ranks(self) -> NDArray[np.uint32]:
        """Each row's sampling rank: a pseudorandom number, which is the low 32 bits of its hash.

        A sample consists of the rows of lowest rank. The high bits of the hash determine the fold.
        """
        return self.hashes.astype(np.uint32)

    @property
    def numeric_columns(self) -> dict[str, Vector]:
        return {name: x for name, x in self.columns.items() if name not in self.keys}

    def drop_features(self, features: Collection[str]) -> Self:
        return replace(
            self,
            columns={name: x for name, x in self.columns.items() if name not in features},
            keys={name: keys for name, keys in self.keys.items() if name not in features},
            texts={
                name: raw_values for name, raw_values in self.texts.items() if name not in features
            },
        )

    def get_empty_mask(self, feature: str) -> Mask:
        """Return a mask of the rows in which `feature` is empty."""
        if feature in self.texts:
            return np.asarray(self.texts[feature].isna())
        if feature in self.keys:
            return np.asarray(np.equal(self.keys[feature], "")[self.columns[feature]])
        return np.asarray(np.isnan(self.columns[feature]))

    def take_rows(self, indices: slice | Index) -> Self:
        return replace(
            self,
            columns={name: column[indices] for name, column in self.columns.items()},
            target=self.target[indices],
            weight=None if self.weight is None else self.weight[indices],
            hashes=self.hashes[indices],
            copy_counts=None if self.copy_counts is None else self.copy_counts[indices],
            texts={name: raw_values[indices] for name, raw_values in self.texts.items()},
            upper_bounds=None if self.upper_bounds is None else self.upper_bounds[indices],
        )

    def filter_rows(self, mask: Mask) -> Self:
        return self.take_rows(np.flatnonzero(mask))

    def subsample_rows(self, max_count: int) -> Self:
        """Return at most `max_count` evenly spaced rows."""
        return self.take_rows(slice(None, None, (len(self) - 1) // max_count + 1 or 1))

    def get_fold_slices(self) -> list[slice]:
        """Return the slice of the rows in each fold."""
        starts = [0, *np.searchsorted(self.hashes, FOLD_EDGES).tolist(), len(self)]
        return [slice(*bounds) for bounds in pairwise(starts)]

    @property
    def folds(self) -> Index:
        return np.repeat(
            range(FOLD_COUNT), [span.stop - span.start for span in self.get_fold_slices()]
        )

    def select_folds(self, folds: range) -> Self:
        """Return the rows in the consecutive `folds`."""
        spans = self.get_fold_slices()
        return self.take_rows(slice(spans[folds[0]].start, spans[folds[-1]].stop))

    def recode_categories(self, vocabulary: Vocabulary) -> Self:
        """Return the rows with each categorical column recoded to indices in `vocabulary`.

        A value that `vocabulary` lacks gets the feature's last level, which pools the rare values.
        """
        columns = dict(self.columns)
        for name, keys in self.keys.items():
            if keys != vocabulary[name]:
                known_keys = pa.array(vocabulary[name], pa.large_string())
                shared_indices = pc.index_in(pa.array(keys, known_keys.type), known_keys)
                shared_indices = shared_indices.fill_null(len(known_keys) - 1)  # that of RARE
                columns[name] = shared_indices.to_numpy().take(columns[name])
        return replace(self, columns=columns, keys=vocabulary)

    def to_frame(self) -> pd.DataFrame:
        categories = {
            name: pd.Categorical.from_codes(self.columns[name], pd.Index(keys))
            for name, keys in self.keys.items()
        }
        return pd.DataFrame({**self.columns, **categories, **self.texts}, copy=False)


class Passes(Protocol):
    """A repeatable iteration over all batches of training rows. Each call is one pass.

    A call applies a picklable function to every batch, and yields the results in order.
    """

    def __call__[T](self, function: Callable[[TrainingRows], T], /) -> Iterator[T]: ...


def make_in_memory_passes(batches: Sequence[TrainingRows]) -> Passes:
    """Return a callable that applies a given function to each of `batches`, and yields
    the results.
    """
    return lambda function: map(function, batches)


def exclude_rows(passes: Passes, hashes: Hashes) -> Passes:
    """Wrap the batch iterator `passes`, so that it omits the rows whose hash is in `hashes`."""
    return lambda function: passes(partial(_apply_to_other_rows, function, hashes))


def _apply_to_other_rows[T](
    function: Callable[[TrainingRows], T], hashes: Hashes, batch: TrainingRows
) -> T:
    return function(batch.filter_rows(~pd.Index(batch.hashes).isin(hashes)))


def append_batch(passes: Passes, batch: TrainingRows) -> Passes:
    """Wrap the batch iterator `passes`, so that it also processes `batch` after its own batches."""
    return lambda function: chain(passes(function), map(function, [batch]))


def sum_elementwise[T](batches: Iterator[list[T]]) -> list[T]:
    """Return the element-wise sum of the equally long lists that `batches` yields.

    To save memory, the first list is updated in place, and the others are emptied.
    """
    totals = next(batches)
    for batch in batches:
        for index in reversed(range(len(totals))):  # one at a time, as each may be large
            totals[index] = add(totals[index], batch.pop())
    return totals
