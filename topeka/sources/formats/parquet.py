"""Reading Parquet as a stream, so that a large row group does not have to fit in memory."""

from collections.abc import Iterable, Iterator
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import parquet

from topeka.sources import raw_rows
from topeka.sources.columns.selection import RAW, ReadOptions, locate_columns
from topeka.sources.files.decompression import open_table
from topeka.sources.raw_rows import Array, RawRows

_MAX_SPLIT_BYTES = 64 << 20
_TEXT_TYPES = pa.string(), pa.large_string(), pa.binary(), pa.large_binary()
_STREAMING_OPTIONS = {"buffer_size": 1 << 20, "pre_buffer": False}
# PyArrow cannot read these as a dictionary.
_NON_DICTIONARY_ENCODINGS = {"DELTA_BYTE_ARRAY", "DELTA_LENGTH_BYTE_ARRAY"}


def read_rows(options: ReadOptions) -> Iterator[RawRows]:
    """Yield the file's raw rows in splits. Raises SourceError if it is not valid Parquet."""
    with open_table(options.input) as file:
        try:
            yield from _read_file(file, options)
        except (pa.ArrowException, OSError) as error:
            if getattr(error, "errno", None):  # the disk or the network, not the content
                raise
            raise options.input.build_corruption_error("Parquet") from None


def _read_file(file: IO[bytes], options: ReadOptions) -> Iterator[RawRows]:
    """Yield the requested columns of `file`, in splits that are shorter if the texts are long."""
    metadata = parquet.read_metadata(file)
    headers = tuple(_iterate_flat_names(metadata.schema.to_arrow_schema()))
    names = {key: headers[position] for key, position in locate_columns(headers, options).items()}
    selected_names = list(names.values())
    groups = [metadata.row_group(index) for index in range(metadata.num_row_groups)]
    # These are read as dictionaries, so that a long text is never copied to each of its rows.
    raw_names = {name for key, name in names.items() if options.get_kinds(key) == {RAW}}
    text_indexes = [
        index
        for index, column in enumerate(metadata.schema)
        if column.path in selected_names and column.physical_type == "BYTE_ARRAY"
    ]
    dictionary_names = [
        metadata.schema[index].path
        for index in text_indexes
        if not any(
            _NON_DICTIONARY_ENCODINGS.intersection(group.column(index).encodings)
            for group in groups
        )
    ]

    def iterate_batches(
        batch_size: int, dictionary_columns: list[str], **selection: Any
    ) -> Iterator[Any]:
        reader = parquet.ParquetFile(
            file, metadata=metadata, read_dictionary=dictionary_columns, **_STREAMING_OPTIONS
        )
        for batch in reader.iter_batches(
            batch_size, columns=selected_names, use_threads=False, **selection
        ):
            batch.validate(full=True)
            yield _flatten_structs(pa.table(batch))

    # A small file can hold one long text for a million rows. Reading a group's first row brings
    # its whole dictionary, which shows the longest text before anything is copied to each row.
    row_bytes = 1
    for group_index, group in enumerate(groups):
        if text_indexes and group.num_rows:
            first_row = next(iterate_batches(1, dictionary_names, row_groups=[group_index]))
            max_row_bytes = _compute_max_row_bytes(first_row, options, raw_names)
            del first_row  # or this generator would retain its dictionaries
            text_bytes = sum(group.column(index).total_uncompressed_size for index in text_indexes)
            row_bytes = max(row_bytes, max_row_bytes, text_bytes // group.num_rows)
    category_names = [names[key] for key in names if options.get_kinds(key) == {"category"}]
    category_names += raw_names
    rows_per_split = min(raw_rows.MAX_SPLIT_ROWS, 1 + _MAX_SPLIT_BYTES // row_bytes)
    duplicate_index = -1 if options.source.repeated_columns == "last" else 0
    first_row_number = 1
    for table in iterate_batches(
        rows_per_split, [name for name in category_names if name in dictionary_names]
    ):
        _compute_max_row_bytes(table, options, raw_names)  # raises for an oversized value
        arrays = {}
        for key, name in names.items():
            array = table.column(table.schema.get_all_field_indices(name)[duplicate_index]).chunk(0)
            convert = _convert_raw_column if name in raw_names else _normalize_array
            arrays[key] = convert(array)
        yield RawRows(headers, arrays, np.arange(first_row_number, first_row_number + len(table)))
        first_row_number += len(table)


def _iterate_flat_names(fields: Iterable[Any]) -> Iterator[str]:
    """Yield the name of each field, with each struct replaced by its nested fields."""
    for field in fields:
        if pa.types.is_struct(field.type):
            yield from _iterate_flat_names(field.flatten())
        else:
            yield field.name


def _flatten_structs(table: Any) -> Any:
    """Return `table` with each field of a struct as a separate column, named like `address.zip`."""
    while any(map(pa.types.is_struct, table.schema.types)):
        table = table.flatten()
    return table


def _compute_max_row_bytes(table: Any, options: ReadOptions, ignored_names: set[str]) -> int:
    """Return an upper bound on the bytes of text in one row of `table`.

    It is the sum, over the text columns not in `ignored_names`, of each one's longest value. Raises
    SourceError if a value exceeds MAX_CELL_BYTES.
    """
    total_bytes = 0
    for name, column in zip(table.column_names, table.columns, strict=True):
        values = column.chunk(0).dictionary if pa.types.is_dictionary(column.type) else column
        if name not in ignored_names and values.type in _TEXT_TYPES:
            max_value_bytes = pc.max(pc.binary_length(values)).as_py() or 0
            if max_value_bytes > raw_rows.MAX_CELL_BYTES:
                raise options.build_error(
                    f"{raw_rows.LONG_CELL_MESSAGE} in '{name}'. Shorten it, or omit the column."
                )
            total_bytes += max_value_bytes
    return total_bytes


def _convert_raw_column(array: Array) -> Array:
    """Convert `array` to strings or numbers, for a column that is read only to be classified.

    Dates, timestamps and lists of strings become text without creating Python objects, which is
    slow. Other nested values become null.
    """
    if pa.types.is_timestamp(array.type):  # whose time zone may be unknown here
        return array.cast(pa.timestamp(array.type.unit)).cast(pa.string())
    if pa.types.is_date(array.type):
        return array.cast(pa.string())
    is_list = pa.types.is_list(array.type) or pa.types.is_large_list(array.type)
    if is_list and array.type.value_type in _TEXT_TYPES[:2]:
        return raw_rows.join_lists(array)
    if pa.types.is_nested(array.type):
        return pa.nulls(len(array), pa.string())
    return _normalize_array(array)


def _normalize_array(array: Array) -> Array:
    """Convert `array` to strings, dictionary-encoded strings, integers or floats."""
    data_type = array.type
    if pa.types.is_dictionary(data_type):
        if pa.types.is_string(data_type.value_type) and not array.dictionary.null_count:
            return array.cast(raw_rows.CATEGORY)
        return _normalize_array(array.dictionary_decode())
    if pa.types.is_integer(data_type) or pa.types.is_floating(data_type):
        return array
    if pa.types.is_decimal(data_type):
        try:  # whole numbers keep every digit, since they may be ids
            return array.cast(pa.decimal256(76, 0)).cast(pa.string())
        except pa.ArrowInvalid:  # through text, as the direct cast is not exactly rounded
            return array.cast(pa.string()).cast(pa.float64())
    if data_type in (pa.string(), pa.large_string(), pa.string_view(), pa.bool_()):
        return array.cast(pa.string())
    return raw_rows.build_array(array.to_pylist())
