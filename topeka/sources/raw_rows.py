"""The rows of unconverted values that every reader yields, and operations on their arrays."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime, time
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from topeka.errors import log

type Array = Any  # PyArrow ships no types
Mask = NDArray[np.bool_]
IntegerArray = NDArray[np.int64]

CATEGORY = pa.dictionary(pa.int32(), pa.string())
MAX_SPLIT_ROWS = 250_000
# For formats that store a string once for many rows, where a small file can exhaust memory.
MAX_CELL_BYTES = 64 << 10
LONG_CELL_MESSAGE = f"has a cell of over {MAX_CELL_BYTES >> 10} KB"

_MAX_PYTHON_VALUES_PER_SPLIT = 500_000  # a Python value takes ten times the memory of an Arrow one


@dataclass(frozen=True)
class RawRows:
    """Consecutive rows of an input, with their values as the format stored them."""

    headers: tuple[str, ...]  # every header of the input
    arrays: Mapping[str, Array] = field(repr=False)  # the requested columns, by header key
    row_numbers: IntegerArray
    malformed_masks: Mapping[str, Mask] = field(default_factory=dict)  # by reason
    # Each set of candidate id values for the malformed rows, in row order.
    candidate_ids: Sequence[Mapping[str, Array]] = field(default=(), repr=False)
    # Every value in each malformed row, by the row's index.
    malformed_values: Mapping[int, Sequence[str]] = field(default_factory=dict, repr=False)
    defaults_to_decimal_point: bool = True  # whether 1.234 is a fraction, absent other evidence
    last_label: str = field(default="", repr=False)  # the first value of the table's last row

    @property
    def byte_count(self) -> int:
        return sum(array.nbytes for array in self.arrays.values())

    def parse_rows(self) -> RawRows:
        """Return `self`, as the rows are already parsed. `UnparsedRows` has the same interface."""
        return self


@dataclass(frozen=True)
class UnparsedRows:
    """Rows that are still text. Parsing is deferred so that a worker can do it."""

    headers: tuple[str, ...]
    byte_count: int
    parse_rows: Callable[[], RawRows] = field(repr=False)


def compute_rows_per_split(column_count: int) -> int:
    """Return the maximum row count of a split with `column_count` columns of Python values."""
    return min(MAX_SPLIT_ROWS, 1 + _MAX_PYTHON_VALUES_PER_SPLIT // column_count)


def build_array(values: Sequence[object]) -> Array:
    """Convert Python `values` of any mix of types to an Arrow array.

    If floats and text are mixed, the result is a struct with a field for each, because the float
    1.234 is unambiguous and the text "1.234" may mean 1,234.
    """
    types = set(map(type, values)) - {type(None)}
    if Decimal in types:
        return build_array(
            [_convert_decimal(value) if type(value) is Decimal else value for value in values]
        )
    if types <= {str}:
        return _build_string_array(values)
    if types in ({float}, {int}):
        with suppress(OverflowError):  # an integer past 64 bits is kept as text
            return pa.array(values)
    text = _build_string_array(
        [None if type(value) is float else format_raw_value(value) for value in values]
    )
    if float not in types:
        return text
    floats = pa.array([value if type(value) is float else None for value in values], pa.float64())
    return pa.StructArray.from_arrays([floats, text], ["float", "text"])


def _convert_decimal(value: Decimal) -> int | float:
    return int(value) if value.is_finite() and value == int(value) else float(value)


def _build_string_array(values: Sequence[Any]) -> Array:
    try:
        return pa.array(values, pa.string())
    except UnicodeEncodeError:  # JSON can encode an unpaired surrogate
        log.warning("Replaced unpaired Unicode surrogates with question marks.")
        return pa.array([value and value.encode(errors="replace") for value in values], pa.string())


def format_raw_value(value: object) -> str | None:
    """Format a Python value as it would appear in a CSV file. None stays None."""
    if value is None or isinstance(value, str):
        return value
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    if isinstance(value, datetime) and value.time() == time():
        return str(value.date())
    if value in (b"\0", b"\1"):  # MySQL's BIT(1)
        return "1" if value == b"\1" else "0"
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    return str(value)


def get_text_bytes(text: Array) -> bytes:
    """Return the concatenated bytes of all the values in the string array `text`.

    Searching them once is a fast way to tell that a per-value step can be skipped.
    """
    _, offsets, data = text.buffers()
    if not len(text) or data is None:
        return b""
    value_offsets = np.frombuffer(offsets, np.int32)
    return bytes(data[value_offsets[text.offset] : value_offsets[text.offset + len(text)]])


def iterate_value_bytes(array: Array) -> Iterator[bytes]:
    """Yield the type and values of `array` as bytes, so that equal arrays have equal hashes.

    `array` must have a type that `build_array` returns. Arrow's buffers cannot be hashed directly,
    because they hold arbitrary bytes under nulls and in padding.
    """
    if pa.types.is_struct(array.type):
        for part in array.flatten():
            yield from iterate_value_bytes(part)
        return
    yield f"{array.type} {len(array)}".encode() + np.packbits(to_mask(array.is_valid())).tobytes()
    values = array.drop_null()
    if pa.types.is_string(array.type):
        yield get_text_bytes(values)
        values = pc.binary_length(values)
    yield np.asarray(values).tobytes()


def try_cast_array(text: Array, data_type: pa.DataType) -> Array | None:
    """Cast `text` to `data_type`, or return None if Arrow cannot parse one of its values."""
    try:
        if len(text) > 1000:
            text[:100].cast(data_type)  # fail early, since a cast that fails on every value is slow
        return text.cast(data_type)
    except pa.ArrowInvalid:
        return None


def strip_zero_fraction(text: Array) -> Array:
    """Replace `123.0`, as pandas writes an integer in a column with nulls, with `123`."""
    if not pc.any(pc.match_substring(text, ".0")).as_py():  # far quicker than the pattern
        return text
    return pc.replace_substring_regex(text, r"^(\+?\d+)\.0$", r"\1")


def to_mask(flags: Array) -> Mask:
    """Convert the Arrow booleans `flags` to a NumPy mask, with False for null."""
    return np.asarray((flags.fill_null(False) if flags.null_count else flags), dtype=bool)


def match_pattern(text: Array, pattern: str) -> Mask:
    """Return a mask of the values in `text` that contain a match of the regex `pattern`."""
    return to_mask(pc.match_substring_regex(text, pattern))


def set_nulls(array: Array, null_mask: Mask) -> Array:
    """Return `array` with null wherever `null_mask` is true. The argument is not modified."""
    return pc.if_else(null_mask, pa.scalar(None, array.type), array) if null_mask.any() else array


def join_lists(lists: Array) -> Array:
    """Join the items of each list in `lists` with commas, and return the resulting string array."""
    lists = lists.cast(pa.list_(pa.string()))
    joined_text = pc.binary_join(
        pa.ListArray.from_arrays(lists.offsets, lists.values.fill_null("")), ","
    )
    return set_nulls(joined_text, to_mask(lists.is_null()))
