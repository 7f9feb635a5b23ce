"""Computing the index ranges of consecutive parts of a sequence."""

from collections.abc import Iterable
from itertools import accumulate, pairwise


def compute_spans(lengths: Iterable[int], start: int = 0) -> list[slice]:
    """Return consecutive slices with the given `lengths`, the first of which begins at `start`."""
    return [slice(*bounds) for bounds in pairwise(accumulate(lengths, initial=start))]
