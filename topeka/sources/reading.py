"""Reading the rows of any source, whatever its format.

Call `find_inputs` to list a source's inputs, `split_input` to divide each into splits, and
`InputSplit.read_batch` to convert a split into a data frame.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial
from importlib import import_module
from pathlib import PurePosixPath
from uuid import uuid4

import numpy as np
import pyarrow as pa

from topeka.config.headers import normalize_header
from topeka.config.source import Source
from topeka.errors import SourceError, TransientError
from topeka.sources.batch import Batch, ParsedSplit, build_batch
from topeka.sources.columns.conversions import Notation
from topeka.sources.columns.selection import Column, ColumnMatcher, ReadOptions
from topeka.sources.files.archives import have_related_headers
from topeka.sources.files.decompression import get_table_name
from topeka.sources.files.inputs import Input, find_inputs
from topeka.sources.formats.encoding import read_encoded_chunks
from topeka.sources.formats.statistical.signatures import detect_statistical_format
from topeka.sources.parsing.dates import DAY_FIRST, MONTH_FIRST, parse_timestamps
from topeka.sources.parsing.numbers import DecimalEvidence, count_decimal_evidence
from topeka.sources.parsing.values import extract_text, to_strings, trim_strings
from topeka.sources.raw_rows import RawRows, UnparsedRows

__all__ = ["Batch", "Column", "ColumnMatcher", "Input", "InputSplit", "find_inputs", "split_input"]

# The module that reads each format. It is imported, with its library, only when it is needed.
_READER_MODULES = {
    "csv": "delimited.reader",
    "jsonl": "json_lines",
    "parquet": "parquet",
    "xlsx": "excel.reader",
    **dict.fromkeys(("sav", "dta", "sas7bdat", "xpt"), "statistical.reader"),
}
_FORMATS_BY_SUFFIX = {
    **dict.fromkeys(("json", "ndjson"), "jsonl"),
    **dict.fromkeys(("xlsm", "xls"), "xlsx"),
    "pq": "parquet",
    "zsav": "sav",
}
_MAX_CONFLICTING_DATE_SHARE = 0.05  # a smaller share in the other order counts as typing errors


@dataclass(frozen=True)
class InputSplit:
    """Consecutive rows of one input, which can be read on any thread or in any process."""

    options: ReadOptions
    stored_rows: RawRows | UnparsedRows
    is_first: bool

    @property
    def headers(self) -> tuple[str, ...]:
        """The input's headers with aliases resolved, followed by those derived from its path."""
        return (*map(self.options.resolve_alias, self.stored_rows.headers), *self._derived_columns)

    def read_batch(self) -> Batch:
        """Parse the split, and convert it into a batch."""
        return build_batch([self.parse_rows()])

    def parse_rows(self) -> ParsedSplit:
        """Parse the split's raw rows, and add the constant columns derived from the path."""
        stored_rows = self.stored_rows.parse_rows()
        derived_arrays = {
            normalize_header(name): pa.repeat(value, len(stored_rows.row_numbers))
            for name, value in self._derived_columns.items()
        }
        raw_rows = replace(
            stored_rows, headers=self.headers, arrays={**stored_rows.arrays, **derived_arrays}
        )
        notation = Notation(
            partial(self._resolve_decimal_mark, stored_rows),
            partial(self._resolve_date_order, stored_rows),
        )
        return ParsedSplit(raw_rows, self.options, notation)

    @cached_property
    def _derived_columns(self) -> dict[str, str]:
        return self.options.derive_columns(self.stored_rows.headers)

    def _resolve_decimal_mark(self, stored_rows: RawRows, key: str) -> str:
        """Return the decimal mark of the column whose normalized header is `key`.

        It is the source's `decimal` setting, or else is detected from the values. It is always "."
        for a column that is not in `stored_rows`, such as one derived from the path.
        """
        if key not in stored_rows.arrays:  # a partition, which a program wrote, or a fixed value
            return "."
        if self.options.source.decimal:
            return self.options.source.decimal
        # `_find_decimal_mark` starts with the same test, so a small file need not be read twice.
        detected_mark = (
            self.is_first
            and count_decimal_evidence(extract_text(stored_rows.arrays[key])).decimal_mark
        )
        return detected_mark or _find_decimal_mark(self.options, key)

    def _resolve_date_order(self, stored_rows: RawRows, key: str) -> str:
        """Return the date order, such as "mdy", of the column whose normalized header is `key`.

        It comes from the source's `date_format` setting, or else is detected from the values.
        Raises SourceError if it is ambiguous.
        """
        if configured_order := self.options.source.date_order:
            return configured_order
        if key in stored_rows.arrays and (detected_order := _find_date_order(self.options, key)):
            return detected_order
        name = next(
            (header.strip() for header in self.headers if normalize_header(header) == key), "value"
        )
        raise self.options.build_error(
            f"has dates in '{name}' whose order of day and month is ambiguous, as in 01/02/2003. "
            'To that source\'s section, add date_format = "%m/%d/%Y" if the month comes first, or '
            'date_format = "%d/%m/%Y" if the day does.'
        )


def split_input(
    input: Input,
    source: Source,
    columns: Sequence[Column],
    missing: Sequence[str] = (),
    matchers: Sequence[ColumnMatcher] = (),
    reads_all_columns: bool = False,
    reads_file_status: bool = False,
) -> Iterator[InputSplit]:
    """Read `input` with the settings in `source`, and yield its rows in order, in bounded splits.

    The splits have `columns`, and any columns that `matchers` select. `missing` has additional
    missing-value markers. With `reads_all_columns`, the other columns are read too, unconverted.
    With `reads_file_status`, a status in the file's name, such as `unsubscribed`, becomes a column.
    """
    options = replace(
        _build_read_options(input, source, columns),
        missing=tuple(missing),
        matchers=tuple(matchers),
        reads_all_columns=reads_all_columns,
        reads_file_status=reads_file_status,
    )
    for index, stored_rows in enumerate(_read_stored_rows(options)):
        if not index and input.member != input.largest_member:
            _validate_archive_part(options, stored_rows.headers)
        yield InputSplit(options, stored_rows, is_first=not index)


def _validate_archive_part(options: ReadOptions, headers: Sequence[str]) -> None:
    """Raise a SourceError if `headers` are unrelated to those of the archive's largest table."""
    largest_input = options.input.select_member(options.input.largest_member)
    stored_rows = next(_read_stored_rows(replace(options, input=largest_input)), None)
    if stored_rows and not have_related_headers(headers, stored_rows.headers):
        raise options.build_error(
            f"shares too few columns with {largest_input.name} to be a part of the same table. "
            "Extract the archive, and specify the files to read."
        )


def detect_encoding(input: Input, source: Source) -> str | None:
    """Return the encoding in which a CSV or JSON file is read, or None for any other format."""
    options = _build_read_options(input, source, ())
    if options.format not in ("csv", "jsonl"):
        return None
    encoding = next((name for _, name in read_encoded_chunks(options) if name), "utf-8")
    return encoding.lower().removesuffix("-sig")


def list_matching_sheets(input: Input, source: Source, columns: Sequence[Column]) -> list[str]:
    """Return the names of the sheets that have `columns`, or [] if `input` is not a workbook."""
    options = _build_read_options(input, source, columns)
    if options.format != "xlsx":
        return []
    from topeka.sources.formats.excel.reader import list_sheet_names

    return list_sheet_names(options)


def _build_read_options(input: Input, source: Source, columns: Sequence[Column]) -> ReadOptions:
    """Return the options for reading `columns` from `input`, with the file's current fingerprint.

    A file's format is that in `source`, or else the SPSS, Stata or SAS format that its first bytes
    identify, or else that of its extension. The default is CSV.
    """
    version = input.get_fingerprint() or uuid4().hex
    suffix = PurePosixPath(get_table_name(input)).suffix[1:]
    suffix_format = suffix if suffix in _READER_MODULES else _FORMATS_BY_SUFFIX.get(suffix, "csv")
    format = "sql"
    if input.path:
        format = source.format or detect_statistical_format(input) or suffix_format
    return ReadOptions(input, version, source, format, tuple(columns))


def _read_stored_rows(options: ReadOptions) -> Iterator[RawRows | UnparsedRows]:
    """Yield the input's rows from the reader of its format. Raises TransientError if the input
    changes meanwhile.
    """
    reader = import_module(
        f"topeka.sources.formats.{_READER_MODULES.get(options.format, 'sql.reader')}"
    )
    try:
        for stored_rows in reader.read_rows(options):
            _validate_input_unchanged(options)
            yield stored_rows
    except SourceError:
        _validate_input_unchanged(options)  # a partly written file can look corrupt
        raise
    _validate_input_unchanged(options)


def _validate_input_unchanged(options: ReadOptions) -> None:
    """Raise TransientError if the input's fingerprint differs from `options.version`."""
    if options.input.get_fingerprint() not in (None, options.version):
        raise TransientError(
            f"{options.input.name} changed while it was being read. "
            "Write it under another name, and rename it when it is complete."
        ) from None


@lru_cache(maxsize=1)
def _parse_first_split(options: ReadOptions) -> RawRows:
    """Return the raw rows of the input's first split.

    The result is cached, because the decimal mark of each numeric column is detected from these
    rows.
    """
    return next(_read_stored_rows(options)).parse_rows()


@lru_cache(maxsize=1024)
def _find_decimal_mark(options: ReadOptions, key: str) -> str:
    """Detect the decimal mark, "." or ",", of the column whose normalized header is `key`.

    The input is read from its start until the column's values determine the mark. If they are all
    ambiguous, the other numeric columns may determine it. The result depends only on the input, so
    it is the same for every split in every process. Raises SourceError if the mark remains
    ambiguous.
    """
    first_values = extract_text(_parse_first_split(options).arrays[key])
    if mark := count_decimal_evidence(first_values).decimal_mark:
        return mark
    column_evidence = other_evidence = DecimalEvidence()
    defaults_to_decimal_point = True
    for stored_rows in _read_stored_rows(options):
        raw_rows = stored_rows.parse_rows()
        defaults_to_decimal_point = raw_rows.defaults_to_decimal_point
        column_evidence += count_decimal_evidence(extract_text(raw_rows.arrays[key]))
        if column_evidence.decimal_mark:
            return column_evidence.decimal_mark
        for other_key, array in raw_rows.arrays.items():
            if other_key != key and "number" in options.get_kinds(other_key):
                other_evidence += count_decimal_evidence(extract_text(array))
        if (
            column_evidence != DecimalEvidence()
            and other_evidence.decimal_mark
            and not (column_evidence.point_count or column_evidence.comma_count)
        ):
            return other_evidence.decimal_mark
    # If the two marks tie and no value is ambiguous, neither mark gives a wrong number.
    if not column_evidence.ambiguous_comma_count and (
        not column_evidence.ambiguous_point_count
        or (defaults_to_decimal_point and not column_evidence.comma_count)
    ):
        return "."
    name = next(
        header
        for header in raw_rows.headers
        if normalize_header(options.resolve_alias(header)) == key
    ).strip()
    raise options.build_error(
        f"has ambiguous numbers in '{name}': the separator in 1,234 or 1.234 may be a thousands "
        'separator or a decimal mark. Set decimal = "." if 1,234 means 1234, or decimal = "," if '
        "1.234 means 1234."
    )


@lru_cache(maxsize=1024)
def _find_date_order(options: ReadOptions, key: str) -> str | None:
    """Detect the order of day and month in the column `key`, from the first split with an
    unambiguous date.

    Returns None if there is no such date, or if that split's dates conflict.
    """
    for stored_rows in _read_stored_rows(options):
        text = trim_strings(to_strings(stored_rows.parse_rows().arrays[key]).unique())
        fits_month_first, fits_day_first = ~np.isnan(
            np.stack(parse_timestamps(text, (MONTH_FIRST, DAY_FIRST)))
        )
        counts_by_order = {
            MONTH_FIRST: (fits_month_first & ~fits_day_first).sum(),
            DAY_FIRST: (fits_day_first & ~fits_month_first).sum(),
        }
        if max_count := max(counts_by_order.values()):
            is_consistent = min(counts_by_order.values()) <= _MAX_CONFLICTING_DATE_SHARE * max_count
            return max(counts_by_order, key=counts_by_order.__getitem__) if is_consistent else None
    return None
