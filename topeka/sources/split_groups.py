"""Grouping small input splits into one batch, since validating a batch has a fixed cost."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from topeka.sources.batch import Batch, build_batch
from topeka.sources.formats import encoding
from topeka.sources.reading import InputSplit

MAX_SPLITS_PER_GROUP = 200


@dataclass(frozen=True)
class SplitGroup:
    """Input splits with the same headers, which are read as one batch."""

    splits: list[InputSplit]

    @property
    def headers(self) -> tuple[str, ...]:
        return self.splits[0].headers

    def read_batch(self) -> Batch:
        """Parse all the splits, and convert them into one batch."""
        return build_batch([split.parse_rows() for split in self.splits])


def group_splits(splits: Iterable[InputSplit]) -> Iterator[SplitGroup]:
    """Yield groups of consecutive `splits` that have equal headers.

    A group is limited to CHUNK_BYTES, unless it is a single split, and to MAX_SPLITS_PER_GROUP
    splits. A group that starts in the middle of an input has no splits of another input.
    """
    group: list[InputSplit] = []
    group_bytes = 0
    for split in splits:
        group_bytes += split.stored_rows.byte_count
        is_full = group_bytes > encoding.CHUNK_BYTES or len(group) == MAX_SPLITS_PER_GROUP
        starts_group = bool(group) and (
            is_full
            or split.headers != group[0].headers
            or (split.is_first and not group[0].is_first)
        )
        if starts_group:
            yield SplitGroup(group)
            group, group_bytes = [], split.stored_rows.byte_count
        group.append(split)
    if group:
        yield SplitGroup(group)
