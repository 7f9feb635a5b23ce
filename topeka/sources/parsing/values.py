"""Converting a column's raw values, of any stored type, to numbers, categories or text."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from topeka.config.headers import INVISIBLE_CHARACTERS
from topeka.sources.parsing import numbers
from topeka.sources.raw_rows import Array, Mask, get_text_bytes, set_nulls, to_mask

TEXT_DTYPE = pd.StringDtype("pyarrow", na_value=np.nan)
_BLANKS = "\0 \t\r\n\v\f\u00a0\u2007\u2009\u202f\u3000" + INVISIBLE_CHARACTERS


def extract_text(array: Array) -> Array:
    """Return the values of `array` that are stored as text, with null for the numbers."""
    if pa.types.is_struct(array.type):
        return array.flatten()[1]
    if pa.types.is_floating(array.type) or pa.types.is_integer(array.type):
        return pa.nulls(len(array), pa.string())
    return array.cast(pa.string())


def extract_floats(array: Array) -> Array | None:
    """Return the values of `array` that are stored as floats, or None if its type has none."""
    if pa.types.is_struct(array.type):
        return array.flatten()[0]
    return array if pa.types.is_floating(array.type) else None


def to_numbers(
    array: Array, missing: Sequence[str], get_decimal_mark: Callable[[], str]
) -> tuple[Any, Mask]:
    """Return `array` as floats, and a mask of the values that are neither a number nor missing."""
    if pa.types.is_floating(array.type) or pa.types.is_integer(array.type):
        values = np.asarray(array.cast(pa.float64(), safe=False))
        is_invalid = np.zeros(len(array), bool)
    else:
        values, is_invalid = numbers.parse_numbers(extract_text(array), missing, get_decimal_mark)
        if (floats := extract_floats(array)) is not None:
            values = np.where(to_mask(floats.is_valid()), np.asarray(floats), values)
    for marker in missing:
        with suppress(ValueError):  # a code such as -1, however it is stored
            values = np.where(values == float(marker), np.nan, values)
    return np.require(values, requirements="W"), is_invalid


def to_strings(array: Array) -> Array:
    """Convert each value of `array` to text. An integral float is written in full, without `.0`."""
    floats = extract_floats(array)
    if floats is None:
        return array.cast(pa.string())
    values = np.asarray(floats)
    is_integer = (values == np.trunc(values)) & (np.abs(values) < 2.0**63)
    integers = pa.array(np.where(is_integer, values, 0).astype(np.int64), mask=~is_integer)
    text = integers.cast(pa.string())
    fractions = set_nulls(floats, is_integer | np.isnan(values)).cast(pa.string())
    return pc.coalesce(text, fractions, extract_text(array))


def trim_strings(text: Array) -> Array:
    """Strip whitespace, invisible characters and NULs from each value of `text`, and replace empty
    values with null.
    """
    text_bytes = np.frombuffer(get_text_bytes(text), np.int8)
    if len(text_bytes) and text_bytes.min() <= ord(" "):  # bytes past ASCII are negative
        if not text_bytes.all():  # PostgreSQL cannot store a NUL
            text = pc.replace_substring(text, "\0", "")
        text = pc.utf8_trim(text, _BLANKS)
    return set_nulls(text, to_mask(pc.equal(pc.binary_length(text), 0)))


def to_categorical(array: Array, missing: Sequence[str]) -> Any:
    """Convert `array` to a pandas Categorical, with NaN for blanks and for values in `missing`."""
    if not pa.types.is_dictionary(array.type):
        array = to_strings(array).dictionary_encode()
    if b"\0" in get_text_bytes(array.dictionary):  # the padding of a fixed-width export
        array = pc.replace_substring(array.dictionary_decode(), "\0", "").dictionary_encode()
    missing_markers = pc.utf8_lower(pa.array(["", *map(str.strip, missing)], array.dictionary.type))
    is_present = ~to_mask(
        pc.is_in(pc.utf8_lower(pc.utf8_trim(array.dictionary, _BLANKS)), missing_markers)
    )
    codes = np.asarray(array.indices.fill_null(-1) if array.null_count else array.indices)
    levels = array.dictionary
    if not is_present.all():
        codes = np.append(np.where(is_present, np.cumsum(is_present) - 1, -1), -1)[codes]
        levels = levels.filter(is_present)
    dtype: Any = pd.CategoricalDtype(pd.Index(to_pandas_strings(levels)))
    return pd.Categorical.from_codes(codes, dtype=dtype, validate=False)


def to_pandas_strings(text: Array) -> Any:
    """Wrap the Arrow string array `text` as a pandas string array."""
    return TEXT_DTYPE.__from_arrow__(text)  # type: ignore[attr-defined]
