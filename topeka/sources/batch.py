"""Converting raw rows into a data frame of typed columns, with their validation errors."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from topeka.config.headers import normalize_header
from topeka.sources.columns.conversions import Notation, convert_column
from topeka.sources.columns.selection import Column, ReadOptions
from topeka.sources.parsing.ids import parse_ids
from topeka.sources.parsing.values import TEXT_DTYPE, to_pandas_strings, to_strings, trim_strings
from topeka.sources.raw_rows import CATEGORY, Array, IntegerArray, Mask, RawRows, set_nulls
from topeka.sources.table_layout.totals import TOTALS_REASON, has_totals_row
from topeka.spans import compute_spans

_NO_VALIDATION_ERRORS = pd.DataFrame({"position": [], "column": [], "reason": []}).astype(
    {"position": np.int64, "column": TEXT_DTYPE, "reason": TEXT_DTYPE}
)
_EMPTY_TEXT_SERIES = pd.Series([], dtype=TEXT_DTYPE)

_ErrorList = list[tuple[IntegerArray, str, str]]  # row positions, column and reason
_SplitArrays = list[list[Array]]  # for each split, an array for each of a column's headers


@dataclass(frozen=True)
class Batch:
    """The converted rows of one or more input splits, and their validation errors."""

    frame: pd.DataFrame
    row_numbers: IntegerArray
    validation_errors: pd.DataFrame  # position in the frame, column ("" for the whole row), reason
    candidate_ids: pd.Series  # the possible ids of each malformed row, by position
    malformed_values: pd.Series  # every value in a malformed row, by its position
    spans: list[tuple[str, slice]]  # each input's name, and the positions of its rows
    raw_rows: Sequence[RawRows] = field(repr=False)  # one for each split

    @cached_property
    def is_malformed(self) -> Mask:
        """A mask of the rows that have a validation error for the whole row."""
        is_malformed = np.zeros(len(self.row_numbers), bool)
        errors = self.validation_errors
        is_malformed[errors["position"][errors["column"] == ""].to_numpy(np.int64)] = True
        return is_malformed

    @cached_property
    def raw_columns(self) -> dict[str, Array]:
        """The unconverted values of each column that was read, by header, with null in malformed
        rows.
        """
        headers = {normalize_header(header): header.strip() for header in self.raw_rows[0].headers}
        return {
            headers.get(key, key): set_nulls(
                _concatenate_categories([raw_rows.arrays[key] for raw_rows in self.raw_rows]),
                self.is_malformed,
            )
            for key in self.raw_rows[0].arrays
        }

    def add_validation_errors(self, row_mask: Mask, column: str, reason: str) -> Batch:
        """Return a copy with a validation error in `column` for each row in `row_mask`."""
        if not row_mask.any():
            return self
        new_errors = _build_error_table([(np.flatnonzero(row_mask), column, reason)])
        return replace(
            self,
            validation_errors=pd.concat([self.validation_errors, new_errors], ignore_index=True),
        )


@dataclass(frozen=True)
class ParsedSplit:
    """An input split's unconverted rows, with what is needed to convert them.

    `options` names the requested columns, and `notation` gives each one's decimal mark and date
    order.
    """

    raw_rows: RawRows
    options: ReadOptions
    notation: Notation


def build_batch(splits: Sequence[ParsedSplit]) -> Batch:
    """Convert the requested columns of `splits`, which have the same headers, into one batch."""
    options, first_rows = splits[0].options, splits[0].raw_rows
    reader = _ColumnReader(splits)
    frame: dict[str, Any] = {}
    for column in (*options.columns, *_list_matched_columns(first_rows, options)):
        if column.may_be_absent or all(
            normalize_header(header) in first_rows.arrays for header in column.headers
        ):
            frame |= reader.read_column(column)
    spans_by_input: dict[str, slice] = {}
    for split, span in zip(splits, reader.spans, strict=True):
        name = split.options.input.name
        spans_by_input[name] = slice(spans_by_input.get(name, span).start, span.stop)
    return Batch(
        pd.DataFrame(frame, pd.RangeIndex(len(reader.is_malformed)), copy=False),
        _concatenate_arrays([split.raw_rows.row_numbers for split in splits]),
        _build_error_table(reader.validation_errors),
        reader.candidate_ids,
        _collect_malformed_values(splits, reader.spans),
        list(spans_by_input.items()),
        [split.raw_rows for split in splits],
    )


class _ColumnReader:
    """Converts one column at a time across all the splits, and collects the validation errors.

    Ids and numbers are converted split by split, since each input has its own types and notation.
    """

    def __init__(self, splits: Sequence[ParsedSplit]) -> None:
        self.splits = splits
        self.spans = compute_spans(len(split.raw_rows.row_numbers) for split in splits)
        self.is_malformed = np.zeros(self.spans[-1].stop, bool)
        self.validation_errors: _ErrorList = []
        self.candidate_ids = _EMPTY_TEXT_SERIES
        for split, span in zip(splits, self.spans, strict=True):
            for reason, row_mask in _find_malformed_rows(split).items():
                self.is_malformed[span] |= row_mask
                self.validation_errors.append((span.start + np.flatnonzero(row_mask), "", reason))

    def read_column(self, column: Column) -> dict[str, Any]:
        """Convert `column` in all the splits, and return the resulting data frame columns by name.

        Invalid values are recorded in `validation_errors`.
        """
        keys = [normalize_header(header) for header in column.headers]
        split_arrays = [[_get_array(split.raw_rows, key) for key in keys] for split in self.splits]
        readers_by_kind = {
            "id": self._read_ids,
            "text": self._read_text,
            "category": self._read_categories,
        }
        return readers_by_kind.get(column.kind, self._read_numbers)(column, split_arrays)

    def _read_ids(self, column: Column, split_arrays: _SplitArrays) -> dict[str, Any]:
        ids, is_rounded = map(_concatenate_arrays, zip(*map(parse_ids, split_arrays), strict=True))
        reason = "an id rounded to a number's precision"
        self.validation_errors.append(
            (np.flatnonzero(is_rounded & ~self.is_malformed), column.name, reason)
        )
        splits_with_spans = zip(self.splits, self.spans, strict=True)
        if candidates := [
            candidate
            for split, span in splits_with_spans
            for candidate in _iterate_candidate_ids(split, span, column)
        ]:
            self.candidate_ids = pd.concat(candidates).dropna()
        return {column.name: to_pandas_strings(ids)}

    def _read_text(self, column: Column, split_arrays: _SplitArrays) -> dict[str, Any]:
        text = _concatenate_arrays([to_strings(arrays[0]) for arrays in split_arrays])
        return {column.name: to_pandas_strings(trim_strings(set_nulls(text, self.is_malformed)))}

    def _read_categories(self, column: Column, split_arrays: _SplitArrays) -> dict[str, Any]:
        concatenated_arrays = map(_concatenate_categories, zip(*split_arrays, strict=True))
        arrays = [set_nulls(array, self.is_malformed) for array in concatenated_arrays]
        first_split = self.splits[0]
        row_count, missing = len(self.is_malformed), first_split.options.missing
        values, _ = convert_column(column, arrays, row_count, missing, first_split.notation)
        return values

    def _read_numbers(self, column: Column, split_arrays: _SplitArrays) -> dict[str, Any]:
        split_frames = []
        for split, span, arrays in zip(self.splits, self.spans, split_arrays, strict=True):
            is_malformed = self.is_malformed[span]
            arrays = [set_nulls(array, is_malformed) for array in arrays]
            values, error_masks = convert_column(
                column, arrays, len(is_malformed), split.options.missing, split.notation
            )
            split_frames.append(values)
            for reason, row_mask in error_masks.items():
                self.validation_errors.append(
                    (span.start + np.flatnonzero(row_mask), column.name, reason)
                )
        return {
            name: _concatenate_arrays([split_frame[name] for split_frame in split_frames])
            for name in split_frames[0]
        }


def _get_array(raw_rows: RawRows, key: str) -> Array:
    """Return the array for the header `key`, or nulls if the input lacks that header."""
    if key in raw_rows.arrays:
        return raw_rows.arrays[key]
    return pa.nulls(len(raw_rows.row_numbers), "string")


def _find_malformed_rows(split: ParsedSplit) -> dict[str, Mask]:
    """Return a mask of the split's malformed rows by reason, including a final row of totals."""
    masks_by_reason = dict(split.raw_rows.malformed_masks)
    if has_totals_row(split.raw_rows, split.options, split.notation.get_decimal_mark):
        is_last = split.raw_rows.row_numbers == split.raw_rows.row_numbers[-1]
        masks_by_reason = {reason: mask & ~is_last for reason, mask in masks_by_reason.items()}
        masks_by_reason[TOTALS_REASON] = is_last
    return masks_by_reason


def _collect_malformed_values(splits: Sequence[ParsedSplit], spans: Sequence[slice]) -> pd.Series:
    """Return every value in the malformed rows of `splits`, indexed by position in the batch."""
    pairs = [
        (span.start + index, value.strip().strip('"'))
        for split, span in zip(splits, spans, strict=True)
        for index, values in split.raw_rows.malformed_values.items()
        for value in values
    ]
    if not pairs:
        return _EMPTY_TEXT_SERIES
    positions, texts = zip(*pairs, strict=True)
    return pd.Series(texts, positions, dtype=TEXT_DTYPE)


def _iterate_candidate_ids(split: ParsedSplit, span: slice, column: Column) -> Iterator[pd.Series]:
    """Yield the possible values of the id `column` in the malformed rows of `split`.

    A row with too many or too few values has no certain id, so there is one Series for each
    position at which it may be. Each is indexed by row position in the batch, in which `split`
    occupies `span`.
    """
    for candidate_arrays in split.raw_rows.candidate_ids:
        row_indices = np.flatnonzero(reduce(np.logical_or, split.raw_rows.malformed_masks.values()))
        ids, _ = parse_ids(
            [candidate_arrays[normalize_header(header)] for header in column.headers]
        )
        yield pd.Series(to_pandas_strings(ids), span.start + row_indices)


def _concatenate_arrays(parts: Sequence[Any]) -> Any:
    """Concatenate `parts`, which are all NumPy arrays, all Arrow arrays or all categoricals."""
    if len(parts) == 1:
        return parts[0]
    if isinstance(parts[0], pd.Categorical):
        return pd.api.types.union_categoricals(list(parts))
    return np.concatenate(parts) if isinstance(parts[0], np.ndarray) else pa.concat_arrays(parts)


def _concatenate_categories(arrays: Sequence[Array]) -> Array:
    """Concatenate `arrays`, as text unless there is only one or all are dictionary-encoded."""
    is_uniform = len(arrays) == 1 or all(array.type == CATEGORY for array in arrays)
    return _concatenate_arrays(arrays if is_uniform else list(map(to_strings, arrays)))


def _list_matched_columns(raw_rows: RawRows, options: ReadOptions) -> list[Column]:
    """Return a text column for each header that one of `options.matchers` accepts."""
    headers = {normalize_header(header): header.strip() for header in raw_rows.headers}
    return [
        Column(matcher.prefix + headers.get(key, key), (key,), "text")
        for matcher in options.matchers
        for key in raw_rows.arrays
        if matcher.matches_key(key)
    ]


def _build_error_table(errors: _ErrorList) -> pd.DataFrame:
    """Return a data frame with one row for each validation error, sorted by position."""
    tables = [
        pd.DataFrame({"position": positions, "column": column, "reason": reason})
        for positions, column, reason in errors
        if len(positions)
    ]
    if not tables:
        return _NO_VALIDATION_ERRORS.copy(deep=False)
    return pd.concat(tables).sort_values("position", kind="stable", ignore_index=True)
