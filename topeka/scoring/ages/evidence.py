"""Detecting minors from age columns that the settings do not name.

With unknown_age = "adult", a second age column, or one that was added later, must still suppress a
minor. Values that cannot be parsed are ignored.
"""

from datetime import date

import numpy as np

from topeka.classification.headers import is_age_or_birth_header, is_birth_header
from topeka.config.consumers import MIN_ADULT_AGE
from topeka.config.conversion import Conversion
from topeka.regression.columns import Mask
from topeka.sources.batch import Batch
from topeka.sources.columns.conversions import LOWER_BOUND_PREFIX, Notation, convert_column
from topeka.sources.columns.selection import Column
from topeka.sources.parsing.dates import DAY_FIRST, MONTH_FIRST
from topeka.sources.parsing.values import to_strings, trim_strings


def find_evident_minors(batch: Batch, today: date) -> Mask:
    """Return a mask of the rows in which any age or birth date column shows a possible minor."""
    is_minor = np.zeros(len(batch.row_numbers), bool)
    for header in filter(is_age_or_birth_header, batch.raw_columns):
        conversion = Conversion(date="age") if is_birth_header(header) else None
        column = Column("", (header,), "number", conversion=conversion, as_of=today, with_ends=True)
        values = trim_strings(to_strings(batch.raw_columns[header]))
        for order in (MONTH_FIRST, DAY_FIRST) if conversion else (MONTH_FIRST,):
            notation = _make_fixed_notation(order)
            converted_columns = convert_column(column, [values], len(is_minor), (), notation)[0]
            min_ages = converted_columns[LOWER_BOUND_PREFIX]
            is_minor |= min_ages < MIN_ADULT_AGE
    return is_minor


def _make_fixed_notation(date_order: str) -> Notation:
    return Notation(lambda _: ".", lambda _: date_order)
