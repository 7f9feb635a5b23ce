"""Reservoir sampling: a bounded uniform sample of a stream of data frames."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from pandas.api.types import union_categoricals

MAX_ROWS, MAX_CELLS = 50_000, 4_000_000


class Reservoir:
    """A bounded uniform random sample of the rows that are passed to `add_rows`.

    Each row gets a random priority, and the rows with the lowest priorities are retained.
    """

    def __init__(self) -> None:
        self._frames = list[pd.DataFrame]()
        self._priorities = list[np.ndarray]()
        self._cut_off = 1.0
        self._rng = np.random.default_rng(0)

    def add_rows(self, frame: pd.DataFrame) -> None:
        """Give each row of `frame` a random priority, and retain it if that is below
        the cut-off.
        """
        priorities = self._rng.random(len(frame))
        rows = np.flatnonzero(priorities < self._cut_off)
        self._frames.append(frame.take(rows))
        self._priorities.append(priorities[rows])
        if sum(map(len, self._frames)) > 2 * _get_capacity(frame):
            self._trim_to_capacity()

    def get_sample(self) -> pd.DataFrame:
        """Return the sampled rows, or an empty frame if nothing was added."""
        if not self._frames:
            return pd.DataFrame()
        self._trim_to_capacity()
        return self._frames[0]

    def _trim_to_capacity(self) -> None:
        """Merge the frames, and lower the priority cut-off until the rows fit the capacity."""
        frame = _concatenate_frames(self._frames)
        priorities = np.concatenate(self._priorities)
        if len(frame) > (capacity := _get_capacity(frame)):
            self._cut_off = np.partition(priorities, capacity)[capacity]
        is_retained = priorities < self._cut_off
        self._frames = [_concatenate_frames([frame[is_retained]])]
        self._priorities = [priorities[is_retained]]


def _get_capacity(frame: pd.DataFrame) -> int:
    """Return the maximum number of sampled rows for a frame of this width."""
    return min(MAX_ROWS, MAX_CELLS // max(frame.shape[1], 1))


def _concatenate_frames(frames: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """Concatenate the columns that all `frames` share.

    Unlike `pd.concat`, it preserves categorical dtypes.
    """

    def concatenate_column(name: str) -> pd.Categorical | np.ndarray:
        parts = [frame[name] for frame in frames]
        if isinstance(parts[0].dtype, pd.CategoricalDtype):
            return union_categoricals(parts).remove_unused_categories()
        return np.concatenate(parts)

    shared_names = [str(name) for name in frames[-1] if all(name in frame for frame in frames)]
    return pd.DataFrame({name: concatenate_column(name) for name in shared_names})
