"""Detecting a spreadsheet's final row of totals, which would otherwise be read as a record with
very large values.
"""

import re
from collections.abc import Callable
from functools import partial

import numpy as np

from topeka.sources.columns.selection import ReadOptions
from topeka.sources.parsing.values import to_numbers
from topeka.sources.raw_rows import RawRows

TOTALS_REASON = "a row of totals"  # the reason in its validation error

_TOTALS_LABEL = re.compile(r"(?i)((grand |sub)?totals?|gesamt|average):?|summe:|sum:")
_TOTALS_OR_SURNAME = ("sum", "summe")
_MIN_SUMMED_ROWS = 10  # no record's value exceeds the sum of this many others


def is_totals_label(label: str) -> bool:
    return bool(_TOTALS_LABEL.fullmatch(label.strip()))


def may_be_totals_label(label: str) -> bool:
    """Return whether `label` is a word such as `Total`, or is `Sum` or `Summe`, which may be
    surnames.
    """
    return label.strip().casefold() in _TOTALS_OR_SURNAME or is_totals_label(label)


def has_totals_row(
    raw_rows: RawRows, options: ReadOptions, get_decimal_mark: Callable[[str], str]
) -> bool:
    """Return whether the last of `raw_rows` is a row of totals, judging by its first value.

    If that value is `Sum` or `Summe`, which may be surnames, one of the row's numbers must also
    equal or exceed the sum of the positive values above it.
    """
    label = raw_rows.last_label.strip().casefold()
    if label not in _TOTALS_OR_SURNAME:
        return len(raw_rows.headers) > 1 and may_be_totals_label(label)
    for key in (key for key in raw_rows.arrays if "number" in options.get_kinds(key)):
        values, _ = to_numbers(
            raw_rows.arrays[key], options.missing, partial(get_decimal_mark, key)
        )
        preceding_values = values[:-1][values[:-1] > 0]
        # The total may exceed these rows' sum, since it also includes those of earlier splits.
        exceeds_sum = (
            len(preceding_values) >= _MIN_SUMMED_ROWS and values[-1] > preceding_values.sum()
        )
        if exceeds_sum or (
            len(preceding_values) > 1 and np.isclose(values[-1], preceding_values.sum(), rtol=1e-3)
        ):
            return True
    return False
