"""Reading all columns of a source's first rows, for `topeka init` to analyse."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import date
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from topeka.classification.classifier import Classification, classify_columns
from topeka.classification.contacts import find_contact_kind, sample_values
from topeka.config.consumers import DEFAULT_PHONE_REGION
from topeka.config.conversion import Conversion
from topeka.config.headers import normalize_header
from topeka.config.source import Source
from topeka.errors import SettingsError, SourceError
from topeka.identity.keys import to_string_array
from topeka.regression.columns import Vector, normalise_category
from topeka.sources.columns.conversions import (
    LOWER_BOUND_PREFIX,
    UPPER_BOUND_PREFIX,
    Notation,
    convert_column,
)
from topeka.sources.columns.selection import format_repeated_name
from topeka.sources.files.inputs import select_sample_files
from topeka.sources.parsing import numbers
from topeka.sources.parsing.dates import DAY_FIRST, MONTH_FIRST, parse_timestamps
from topeka.sources.parsing.values import trim_strings
from topeka.sources.raw_rows import Array, Mask
from topeka.sources.reading import Column, Input, find_inputs, list_matching_sheets, split_input

MAX_VALUES = 10_000_000
MAX_ROWS = 200_000
MAX_REPEATED_ID_SHARE = 0.2  # a larger share suggests a household id

_MAX_BAND_VARIANTS = 2000  # with more non-numeric variants, bands are not parsed
_ID_COLUMN = " id"  # no header's key starts with a space


@dataclass(frozen=True, eq=False)
class ColumnValues:
    """A dictionary-encoded column: its distinct raw values (variants), and each row's index."""

    name: str
    variants: pd.Index[str]  # the last one is empty
    codes: NDArray[np.intp]

    @cached_property
    def counts(self) -> NDArray[np.intp]:
        """The number of rows that have each distinct value in `variants`."""
        return np.bincount(self.codes, minlength=len(self.variants))

    @cached_property
    def counts_by_key(self) -> dict[str, int]:
        """The number of rows that have each non-empty value, keyed by
        `normalise_category` of it.
        """
        key_counts: Counter[str] = Counter()
        for text, count in zip(self.variants[:-1].tolist(), self.counts.tolist(), strict=False):
            key_counts[normalise_category(text)] += count
        return key_counts

    @cached_property
    def _variant_array(self) -> Array:
        return pa.array([*self.variants[:-1], None], pa.string())

    @cached_property
    def is_contact(self) -> bool:
        """Whether the column holds emails or phones, the customer's or anyone else's."""
        sample = sample_values(self._variant_array)
        return bool(find_contact_kind(self.name, self._variant_array, sample, DEFAULT_PHONE_REGION))

    @cached_property
    def _parsed_bands(self) -> tuple[Vector, Mask, Vector, Vector]:
        """Four arrays with an item for each distinct value, parsed as a number or a range.

        They are the number or the range's midpoint, whether parsing failed, the lower bound, and
        the upper bound.
        """
        values, is_invalid = numbers.parse_numbers(
            self._variant_array, (), self._detect_decimal_mark
        )
        if not 0 < is_invalid.sum() <= _MAX_BAND_VARIANTS:
            return values, is_invalid, values, values
        frame, error_masks = self._convert_variants(
            Column("", (self.name,), "number", with_ends=True)
        )
        return (
            frame[""],
            error_masks["not a number"],
            frame[LOWER_BOUND_PREFIX],
            frame[UPPER_BOUND_PREFIX],
        )

    @property
    def parsed_variants(self) -> tuple[Vector, Mask]:
        """Each distinct value as a number, and a mask of those that cannot be parsed.

        The number for a range, such as `25-34`, is its midpoint.
        """
        return self._parsed_bands[:2]

    @property
    def lower_bounds(self) -> Vector:
        """Each distinct value as a number, or its lower bound if it is a range such as `25-34`."""
        return self._parsed_bands[2]

    @property
    def is_band(self) -> Mask:
        return self.lower_bounds < self._parsed_bands[3]

    @cached_property
    def timestamps(self) -> dict[str, Vector]:
        """The Unix time of each distinct value, or NaN, under each date order ("mdy" and "dmy")."""
        orders = MONTH_FIRST, DAY_FIRST
        return dict(zip(orders, parse_timestamps(self._variant_array, orders), strict=True))

    def compute_elapsed_years(
        self, day: date, unit: Literal["age", "years"]
    ) -> tuple[Vector, Mask]:
        """Return the years from each distinct value's date to `day`, and a mask of the invalid
        dates.

        The years are whole if `unit` is "age", and fractional otherwise.
        """
        date_column = Column(
            "", (self.name,), "number", conversion=Conversion(date=unit), as_of=day
        )
        frame, error_masks = self._convert_variants(date_column)
        return frame[""], error_masks["not a date"]

    def _convert_variants(self, column: Column) -> tuple[dict[str, Any], dict[str, Mask]]:
        notation = Notation(
            lambda _: self._detect_decimal_mark(), lambda _: find_best_date_orders([self])[0]
        )
        return convert_column(column, [self._variant_array], len(self._variant_array), (), notation)

    def _detect_decimal_mark(self) -> str:
        return numbers.count_decimal_evidence(self._variant_array).decimal_mark or "."

    @property
    def parsed_numbers(self) -> NDArray[np.float64]:
        return self.parsed_variants[0][self.codes]

    @property
    def filled_count(self) -> int:
        return int(self.counts[:-1].sum())

    @property
    def distinct_count(self) -> int:
        return len(self.variants) - 1

    def list_categories(self) -> list[str]:
        """Return the most frequent spelling of each category, in descending order of frequency.

        Values that are equal after `normalise_category` are one category.
        """
        order = np.argsort(-self.counts[:-1], kind="stable")
        variants_by_key: dict[str, str] = {}
        for text in self.variants[order].tolist():
            variants_by_key.setdefault(normalise_category(text), text)
        return list(variants_by_key.values())

    def replace_variants(self, variants: list[str]) -> ColumnValues:
        """Return a copy in which each distinct value is replaced by the same index of
        `variants`.
        """
        return encode_column(self.name, pd.Series(pd.Index(variants, dtype="str")[self.codes]))

    def compute_match_share(self, pattern: str) -> float:
        """Return the share of the non-empty rows that fully match `pattern`, ignoring case."""
        is_match = np.asarray(self.variants[:-1].str.fullmatch(pattern, case=False), bool)
        return float(self.counts[:-1][is_match].sum() / max(1, self.filled_count))


@dataclass(frozen=True)
class Preview:
    """The first rows of a sample of a source's files."""

    columns: dict[str, ColumnValues]  # those in every file, by header key
    repeated_headers: tuple[str, ...]  # names that two columns share
    sheets: tuple[str, ...]  # a workbook's usable sheets; the first was read
    is_fully_read: bool
    rows: pd.DataFrame  # the columns of all files, by header, and the id if requested

    @cached_property
    def classification(self) -> Classification:
        columns = {
            str(header): to_string_array(values).cast(pa.string())
            for header, values in self.rows.items()
        }
        ids = columns.pop(_ID_COLUMN, None)
        columns = {header: trim_strings(values) for header, values in columns.items()}
        return classify_columns(columns, DEFAULT_PHONE_REGION, ids)

    def drop_columns(self, names: Iterable[str]) -> Self:
        dropped_keys = set(map(normalize_header, names))
        return replace(
            self,
            columns={
                key: column for key, column in self.columns.items() if key not in dropped_keys
            },
        )

    def filter_rows(self, row_mask: Mask) -> Self:
        columns = {
            key: encode_column(column.name, pd.Series(column.variants[column.codes[row_mask]]))
            for key, column in self.columns.items()
        }
        return replace(self, columns=columns)


def find_best_date_orders(columns: Sequence[ColumnValues]) -> list[str]:
    """Return the date order, "mdy" or "dmy", that parses more values in `columns`, or
    both if tied.
    """
    parsed_counts = {
        order: sum(column.counts[~np.isnan(column.timestamps[order])].sum() for column in columns)
        for order in (MONTH_FIRST, DAY_FIRST)
    }
    return [order for order, count in parsed_counts.items() if count == max(parsed_counts.values())]


def read_preview(root: Path, location: str, required_columns: Sequence[Column]) -> Preview:
    """Read the first rows of a sample of the files that match `location`, relative to `root`.

    All columns are read. Raises SourceError if there is no file or no row, or one of
    `required_columns` is missing. Raises SettingsError if an id among them repeats too often to
    identify a person.
    """
    inputs = find_inputs(Source(source=location), root)
    if not inputs:
        raise SourceError(f"No file matches {location}. Correct the pattern.")
    sample_inputs = select_sample_files(inputs)
    sheets = list_matching_sheets(inputs[0], Source(source=location), required_columns)
    source = Source(source=location, sheet=sheets[0] if len(sheets) > 1 else None)
    all_columns_source = source.model_copy(update={"repeated_columns": "first"})
    frames = []
    is_fully_read = len(sample_inputs) == len(inputs)
    names: dict[str, str] = {}
    repeated_headers: dict[str, str] = {}
    for input in sample_inputs:
        first_split = next(
            split_input(input, source, required_columns, reads_file_status=True), None
        )
        if first_split is None:
            continue
        key_counts = Counter(map(normalize_header, first_split.headers))
        headers = {
            normalize_header(header): " ".join(header.split())
            for header in first_split.headers
            if normalize_header(header)
        }
        repeated_headers |= {key: name for key, name in headers.items() if key_counts[key] > 1}
        numbered_headers = {
            format_repeated_name(key, index): format_repeated_name(name, index)
            for key, name in headers.items()
            for index in range(key_counts[key])
        }
        names |= numbered_headers
        repeated_headers |= {
            key: numbered_headers[key] for key in numbered_headers if key not in headers
        }
        columns = [Column(key, (key,), "category") for key in numbered_headers]
        columns += [
            Column(_ID_COLUMN, column.headers, "id")
            for column in required_columns
            if column.kind == "id"
        ]
        row_limit = min(MAX_ROWS, MAX_VALUES // len(columns)) // len(sample_inputs)
        frame, has_reached_end = _read_first_rows(input, all_columns_source, columns, row_limit)
        if _ID_COLUMN in frame:
            _validate_id_uniqueness(frame[_ID_COLUMN], input)
        frames.append(frame)
        is_fully_read &= has_reached_end
    if not sum(map(len, frames)):
        raise SourceError(f"{location} has no rows below its header. Use a file that has rows.")
    rows = pd.concat(frames, ignore_index=True)
    shared_keys = [
        key
        for key in names
        if key not in repeated_headers and all(key in frame for frame in frames)
    ]
    values = {key: encode_column(names[key], rows[key]) for key in shared_keys}
    rows = rows.rename(columns=names)
    return Preview(values, tuple(repeated_headers.values()), tuple(sheets), is_fully_read, rows)


def _read_first_rows(
    input: Input, source: Source, columns: Sequence[Column], row_limit: int
) -> tuple[pd.DataFrame, bool]:
    """Read well-formed rows until there are more than `row_limit`, or until `input` ends.

    Returns the rows, and whether the whole input was read.
    """
    frames: list[pd.DataFrame] = []
    for input_split in split_input(input, source, columns, reads_file_status=True):
        if sum(map(len, frames)) > row_limit:
            return pd.concat(frames), False
        batch = input_split.read_batch()
        frames.append(batch.frame[~batch.is_malformed])
    return pd.concat(frames), True


def _validate_id_uniqueness(ids: pd.Series[str], input: Input) -> None:
    repeat_count = ids.dropna().duplicated().sum()
    if repeat_count > MAX_REPEATED_ID_SHARE * len(ids):
        raise SettingsError(
            f"The id repeats in {repeat_count / len(ids):.0%} of the rows of {input.name}, as a "
            f"household number would (limit: {MAX_REPEATED_ID_SHARE:.0%}). Set --id to a column "
            "that identifies one person, or to several columns that do so together."
        )


def encode_column(name: str, column: pd.Series[str]) -> ColumnValues:
    """Dictionary-encode `column`, merging values that differ only in surrounding whitespace."""
    codes, raw_values = pd.factorize(column)
    merged_codes, variants = pd.factorize(
        pd.Index([text.strip() or None for text in raw_values], dtype="str")
    )
    merged_codes[merged_codes < 0] = len(variants)
    codes = np.append(merged_codes, len(variants))[codes]
    return ColumnValues(name, pd.Index([*variants, ""], dtype="str"), codes)
