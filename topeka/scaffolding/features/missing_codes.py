"""Detecting missing-value codes, such as 99 or -1, in a pair of numeric columns."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from topeka.config.headers import normalize_header
from topeka.regression.target.missing_codes import find_missing_codes
from topeka.scaffolding.detection import roles
from topeka.scaffolding.features.pairing import ColumnPair
from topeka.scaffolding.preview import ColumnValues

MIN_AGE_CODE = 98  # 77 and 88 are always real ages
_TOP_CODED_COLUMNS = "agep", "wkhp", "uhrswork"  # the Census's, in which 98 and 99 are real

CodesBySide = tuple[list[str], list[str]]  # for training and for the consumers


def find_pair_codes(pair: ColumnPair) -> CodesBySide:
    """Return the missing-value codes, such as 99, of the training column and the consumer column.

    The consumer column's list is empty unless it appears to use the training column's codes.
    """
    training_codes = _find_column_codes(pair.training, pair.topic)
    if not training_codes:
        return [], []
    consumer_codes = _find_column_codes(pair.consumers, pair.topic)
    if set(training_codes) & set(consumer_codes):
        return training_codes, sorted({*training_codes, *consumer_codes}, key=float)
    # The consumers may have too few codes to detect. Only a negative one cannot be a real value.
    negative_codes = [code for code in training_codes if float(code) < 0]
    negative_values = pair.consumers.parsed_variants[0][pair.consumers.parsed_variants[0] < 0]
    is_coded = (
        len(negative_values) and np.isin(negative_values, np.array(negative_codes, float)).all()
    )
    return training_codes, negative_codes if is_coded else []


def remove_pair_codes(pair: ColumnPair, codes: CodesBySide) -> ColumnPair:
    """Return `pair` with each missing-value code replaced by an empty value."""
    training, consumers = map(_remove_codes, pair.columns, codes, strict=True)
    return replace(pair, training=training, consumers=consumers)


def _find_column_codes(column: ColumnValues, topic: str | None) -> list[str]:
    if not roles.is_numeric_column(column):
        return []
    min_code = MIN_AGE_CODE if topic == "age" else 0
    if normalize_header(column.name) in _TOP_CODED_COLUMNS:
        min_code = 100
    # Every known topic is a count, a duration or a category.
    return find_missing_codes(
        column.parsed_variants[0], column.counts.astype(np.float64), topic is None, min_code
    )


def _remove_codes(column: ColumnValues, codes: Sequence[str]) -> ColumnValues:
    if not codes:
        return column
    is_code = np.isin(column.parsed_variants[0], np.array(codes, float))
    return column.replace_variants(column.variants.where(~is_code, "").tolist())
