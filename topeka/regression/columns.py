"""Converts a column to numbers, or to category keys that ignore differences in spelling.

This module is embedded in the logged MLflow model (see `storage/tracking/logged_model.py`), so its
only Topeka imports are other embedded modules.
"""

import re
import unicodedata
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

Vector = NDArray[np.float64]
Matrix = NDArray[np.float64]
Index = NDArray[np.integer[Any]]
Mask = NDArray[np.bool_]
Columns = Mapping[str, Any]  # a Vector per numeric feature, an Index per categorical one

NOT_IN_MAP = "(not in the map)"  # replaces an unmapped value, and is never a level
# A whole number, perhaps with leading zeros, a spreadsheet's quoting, or the +4 of a ZIP code.
_CODE = re.compile(r"""(?:'|=")?(-?)0*([0-9]+)(?:\.0+|(?<=[0-9]{5})(?<![0-9]{6})[- ][0-9]{4})?"?""")


@lru_cache(maxsize=1 << 17)
def normalise_category(text: str) -> str:
    """Return the key that all variants of one category value share, or '' for an empty value.

    The key ignores case, whitespace, Unicode normalisation form, and the leading zeros and
    spreadsheet quoting of an integer code.
    """
    if not text.isascii():
        text = unicodedata.normalize("NFKC", unicodedata.normalize("NFKC", text).casefold())
        text = text.replace("’", "'")
    key = " ".join((text.lower() if text.isascii() else text).split())
    code = _CODE.fullmatch(key)
    return code[1] + code[2] if code else key


def factorize_column(column: pd.Series[Any]) -> tuple[Index, list[str]]:
    """Return each row's code and the distinct texts that the codes index.

    A missing value has the code −1, which indexes the last text, an empty string.
    """
    values = column.array
    if not isinstance(values, pd.Categorical):
        codes, uniques = pd.factorize(column)
        return codes, [*map(str, uniques.tolist()), ""]
    return values.codes, [*map(str, values.categories.tolist()), ""]


def to_float_array(column: pd.Series[Any]) -> Vector:
    """Return `column` as a float64 array, with NaN for missing values."""
    return column.to_numpy(dtype=np.float64, na_value=np.nan)


def get_blank_mask(column: pd.Series[Any]) -> Mask:
    """Return a mask of the values that are empty, or that a value map did not contain."""
    if pd.api.types.is_float_dtype(column):
        return np.isnan(to_float_array(column))
    codes, texts = factorize_column(column)
    return np.array([text.strip() in ("", NOT_IN_MAP) for text in texts])[codes]
