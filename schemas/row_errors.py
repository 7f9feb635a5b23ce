"""Validation errors in source rows: finding them, summarizing them, and enforcing their limit."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
from pandera.pandas import DataFrameSchema

from topeka.errors import SourceError
from topeka.schemas.validation import find_failed_checks
from topeka.sources.reading import Batch, Column

# A file fails the run if its invalid rows exceed both of these limits.
MAX_INVALID_SHARE, MAX_INVALID_ROWS = 0.05, 20

# The columns of the quarantine table. `column_name` is "" for a malformed row.
EMPTY_VALIDATION_ERRORS = pa.schema(
    {"row_number": pa.int64(), "column_name": pa.string(), "reason": pa.string()}
).empty_table()


@dataclass(frozen=True)
class ValidationErrors:
    """The validation errors of one batch, in row order."""

    positions: np.ndarray  # the index of each error's row in the batch
    labels: np.ndarray  # of its column in the batch's frame, or "" for the whole row
    table: pa.Table

    def select_rows(self, row_mask: np.ndarray, span: slice) -> pa.Table:
        """Return the errors of the rows within `span` for which `row_mask` is true."""
        start, stop = np.searchsorted(self.positions, [span.start, span.stop])
        return self.table.slice(start, stop - start).filter(row_mask[self.positions[start:stop]])


def find_validation_errors(
    batch: Batch, columns: Sequence[Column], schema: DataFrameSchema
) -> ValidationErrors:
    """Return the parse errors in `batch`, together with its failed checks of `schema`.

    Each cell has at most one error, and a parse error takes precedence. `columns` gives the source
    header under which each error is reported.
    """
    errors = batch.validation_errors
    if len(failures := find_failed_checks(schema, batch.frame)):
        is_malformed = failures["position"].isin(errors["position"][errors["column"] == ""])
        errors = pd.concat([errors, failures[~is_malformed].astype({"position": "int64"})])
    if errors.empty:
        return ValidationErrors(np.empty(0, np.int64), np.empty(0, object), EMPTY_VALIDATION_ERRORS)
    errors = errors.drop_duplicates(["position", "column"]).sort_values("position", kind="stable")
    headers = {column.name: "+".join(column.headers) for column in columns} | {"": ""}
    positions = errors["position"].to_numpy(np.int64)
    arrays = [batch.row_numbers[positions], errors["column"].map(headers), errors["reason"]]
    table = pa.table(
        [pa.array(array) for array in arrays], names=EMPTY_VALIDATION_ERRORS.column_names
    )
    return ValidationErrors(
        positions, errors["column"].to_numpy(object), table.cast(EMPTY_VALIDATION_ERRORS.schema)
    )


def summarize_validation_errors(validation_errors: pa.Table) -> list[str]:
    """Return one line for each column and reason in `validation_errors`, most frequent first.

    An example is "age: not a number (12 rows: 3, 9, 40, …)".
    """
    groups = validation_errors.to_pandas().groupby(["column_name", "reason"])["row_number"]
    lines = []
    for (column, reason), rows in sorted(groups, key=lambda group: -len(group[1])):
        first_rows = ", ".join(map(str, rows[:5])) + (", …" if len(rows) > 5 else "")
        location = f"row {first_rows}" if len(rows) == 1 else f"{len(rows):,} rows: {first_rows}"
        lines.append(f"{column or 'whole row'}: {reason} ({location})")
    return lines


def has_too_many_invalid_rows(row_count: int, invalid_count: int) -> bool:
    """Return whether `invalid_count` is more than 20 rows and more than 5% of `row_count`."""
    return invalid_count > MAX_INVALID_ROWS and invalid_count > MAX_INVALID_SHARE * row_count


def validate_invalid_row_count(
    source: str, row_count: int, invalid_count: int, validation_errors: pa.Table
) -> None:
    """Raise SourceError if the file named `source` has too many invalid rows.

    The limit is that of `has_too_many_invalid_rows`. The message lists the three most frequent
    causes in `validation_errors`.
    """
    if has_too_many_invalid_rows(row_count, invalid_count):
        raise SourceError(
            f"{source} has {invalid_count:,} invalid rows of {row_count:,}, which exceeds the "
            f"limit of {MAX_INVALID_SHARE:.0%}. "
            f"{'; '.join(summarize_validation_errors(validation_errors)[:3])}. Correct the file, "
            "or allow such values with `optional`, `min`, `max` or `missing`. `topeka check` lists "
            "every cause."
        )
