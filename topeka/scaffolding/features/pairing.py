"""Pairing each training column with the consumer column that holds the same attribute."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from topeka.config.headers import normalize_header
from topeka.scaffolding.detection import roles
from topeka.scaffolding.detection.topics import extract_header_stem, infer_topic
from topeka.scaffolding.preview import ColumnValues

_MIN_OVERLAP = 0.6
# These values occur in unrelated columns, so sharing them is no evidence of a pair.
_GENERIC_ANSWER = re.compile(
    r".|yes|no|true|false|other|none|unknown|n/a|(very )?(high|medium|low|good|poor)"
    r"|.*(agree|satisfied|likely|neutral)"
)


@dataclass(frozen=True, eq=False)
class ColumnPair:
    """A training column and the consumer column that holds the same attribute."""

    training: ColumnValues
    consumers: ColumnValues
    topic: str | None

    @property
    def columns(self) -> tuple[ColumnValues, ColumnValues]:
        return self.training, self.consumers

    @property
    def has_same_name(self) -> bool:
        return _strip_header_separators(self.training) == _strip_header_separators(self.consumers)


def pair_columns(
    training: Sequence[ColumnValues], consumers: Sequence[ColumnValues]
) -> list[ColumnPair]:
    """Pair the `training` and `consumers` columns that hold the same attribute, each at most once.

    The criteria, in order, are: equal normalized headers; equal headers without separators; the
    same topic, such as education; equal headers without time periods and stop words; and shared
    values.
    """
    topics = {column: infer_topic(column) for column in (*training, *consumers)}
    partners: dict[ColumnValues, ColumnValues] = {}

    def list_unpaired_columns() -> tuple[list[ColumnValues], list[ColumnValues]]:
        paired_columns = set(partners.values())
        unpaired_training = [column for column in training if column not in partners]
        unpaired_consumers = [column for column in consumers if column not in paired_columns]
        return unpaired_training, unpaired_consumers

    key_functions: list[Callable[[ColumnValues], str | None]] = [
        lambda column: normalize_header(column.name),
        _strip_header_separators,
        lambda column: topics[column],
        lambda column: extract_header_stem(column.name),
    ]
    for key_function in key_functions:
        training_by_key, consumers_by_key = (
            _index_best_columns(key_function, columns) for columns in list_unpaired_columns()
        )
        partners |= {
            column: consumers_by_key[key]
            for key, column in training_by_key.items()
            if key in consumers_by_key
        }
    for training_column, consumer_column in _pair_by_values(*list_unpaired_columns()):
        # Different topics can share values: New York is a city and a state.
        if not (topics[training_column] and topics[consumer_column]):
            partners[training_column] = consumer_column
    return [
        ColumnPair(column, partners[column], topics[column] or topics[partners[column]])
        for column in training
        if column in partners
    ]


def compute_value_overlap(column: ColumnValues, other_column: ColumnValues) -> float:
    """Return the share of the non-empty rows of `column` whose value occurs in `other_column`."""
    shared_count = sum(
        count for key, count in column.counts_by_key.items() if key in other_column.counts_by_key
    )
    return shared_count / max(1, column.filled_count)


def _strip_header_separators(column: ColumnValues) -> str:
    return re.sub("[-_ ]", "", normalize_header(column.name))


def _index_best_columns(
    key_function: Callable[[ColumnValues], str | None], columns: Iterable[ColumnValues]
) -> dict[str, ColumnValues]:
    """Return a dict of `columns` by the result of `key_function`, omitting those without a key.

    Of several columns with one key, the one with the most non-empty rows is kept, and then the one
    with the most distinct values.
    """
    ranked_columns = sorted(
        columns, key=lambda column: (column.filled_count, column.distinct_count)
    )
    return {key: column for column in ranked_columns if (key := key_function(column))}


def _have_similar_values(first: ColumnValues, second: ColumnValues) -> bool:
    """Return whether most values of each column occur in the other.

    At least two shared values must be more specific than answers such as "yes", "other" or "high".
    """
    shared_keys = first.counts_by_key.keys() & second.counts_by_key.keys()
    if sum(not _GENERIC_ANSWER.fullmatch(key) for key in shared_keys) < 2:
        return False
    overlap = min(compute_value_overlap(first, second), compute_value_overlap(second, first))
    return overlap >= _MIN_OVERLAP


def _pair_by_values(
    training: Sequence[ColumnValues], consumers: Sequence[ColumnValues]
) -> list[tuple[ColumnValues, ColumnValues]]:
    """Return the pairs of text columns that share most values and match no other column."""
    training_text_columns, consumer_text_columns = (
        [column for column in side if roles.is_text_column(column)]
        for side in (training, consumers)
    )
    matching_pairs = [
        (training_column, consumer_column)
        for training_column in training_text_columns
        for consumer_column in consumer_text_columns
        if _have_similar_values(training_column, consumer_column)
    ]
    match_counts = Counter(column for pair in matching_pairs for column in pair)
    return [
        (training_column, consumer_column)
        for training_column, consumer_column in matching_pairs
        if match_counts[training_column] == match_counts[consumer_column] == 1
    ]
