"""Reading SPSS, Stata and SAS files through pyreadstat.

A category's value is read as its label, because its code has no meaning outside the file: 0 may
stand for yes. A quantity keeps its numbers.
"""

from collections.abc import Iterator, Mapping
from itertools import count
from os import SEEK_END
from typing import Any

import numpy as np

from topeka.sources import raw_rows
from topeka.sources.columns.selection import ReadOptions, locate_columns
from topeka.sources.files.decompression import open_table
from topeka.sources.formats.statistical.value_labels import resolve_labels
from topeka.sources.raw_rows import Array, RawRows, build_array

_TRANSPORT_RECORD_BYTES = 80  # the size of a complete .xpt file is a multiple of this
_LABEL_SAMPLE_ROWS = 10_000  # the first rows, which show whether a column is a quantity


def read_rows(options: ReadOptions) -> Iterator[RawRows]:
    """Yield the file's raw rows in splits, with value labels applied."""
    metadata = _read_file(options, metadataonly=True)[1]
    headers = tuple(metadata.column_names)
    names = {key: headers[position] for key, position in locate_columns(headers, options).items()}
    replacements = _resolve_replacements(options, names, metadata)
    rows_per_split = raw_rows.compute_rows_per_split(len(names))
    for start in count(0, rows_per_split):
        columns, _ = _read_file(
            options, usecols=list(names.values()), row_offset=start, row_limit=rows_per_split
        )
        arrays = {
            key: _convert_column(columns[name], name, metadata, replacements.get(name, {}))
            for key, name in names.items()
        }
        if row_count := max(map(len, arrays.values())):
            yield RawRows(headers, arrays, start + 1 + np.arange(row_count))
        if row_count < rows_per_split:
            return


def _resolve_replacements(
    options: ReadOptions, names: Mapping[str, str], metadata: Any
) -> dict[str, Mapping[object, str | None]]:
    """Return a map from stored values to their replacements, for each column with value labels.

    The replacement is normally the value's label. In a column of quantities, only non-response
    codes are replaced, by None. `names` has the requested columns' names, by normalized header.
    """
    replacements = dict(metadata.variable_value_labels)
    # An id or a consent column always keeps its labels.
    candidates = [
        name
        for key, name in names.items()
        if name in replacements and options.get_kinds(key) & {"number", "category"}
    ]
    if candidates:
        sample, _ = _read_file(options, usecols=candidates, row_limit=_LABEL_SAMPLE_ROWS)
        replacements |= {
            name: resolve_labels(replacements[name], sample[name]) for name in candidates
        }
    return replacements


def _convert_column(
    values: list[Any], name: str, metadata: Any, replacements: Mapping[object, str | None]
) -> Array:
    """Convert `values` to an Arrow array, after applying `replacements`."""
    array = build_array(
        [replacements.get(value, value) for value in values] if replacements else values
    )
    # Keep float32, so that an id too long for its precision is detected as rounded.
    is_float32 = metadata.readstat_variable_types[name] == "float" and array.type == "float64"
    return array.cast("float32") if is_float32 else array


def _read_file(options: ReadOptions, **reader_arguments: Any) -> Any:
    """Call pyreadstat's reader for the input's format, and return the columns and the metadata."""
    try:
        import pyreadstat
    except ImportError:
        raise options.build_error("needs the extra `stats`. Install it.") from None
    read_file = getattr(pyreadstat, f"read_{options.format.replace('xpt', 'xport')}")
    with open_table(options.input) as file:
        if options.format == "xpt" and file.seek(0, SEEK_END) % _TRANSPORT_RECORD_BYTES:
            # pyreadstat would read a truncated file without an error.
            raise options.input.build_corruption_error("a SAS transport file")
        file.seek(0)
        try:
            return read_file(
                file, output_format="dict", encoding=options.source.encoding, **reader_arguments
            )
        except pyreadstat.ReadstatError, pyreadstat.PyreadstatError, UnicodeError:
            raise options.input.build_corruption_error(
                f"a .{options.format} file in a known encoding"
            ) from None
