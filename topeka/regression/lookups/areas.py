"""Maps an address to an income index: its area's median household income over the nation's.

This module is embedded in the logged MLflow model (see `storage/tracking/logged_model.py`), so its
only Topeka imports are other embedded modules.
"""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import pandas as pd

from topeka.regression.columns import Vector, factorize_column, normalise_category
from topeka.regression.lookups.matches import NON_ANSWERS, Matches

BY_ZIP, BY_PUMA, BY_STATE = AREA_LABELS = "ZIP code", "PUMA", "state"
EMPTY_CODE, INVALID_CODE = -1, -2
ZIP_COUNT = PUMAS_PER_STATE = 100_000  # both have five digits

# A spreadsheet may have quoted the code, dropped its leading zeros, or formatted it as a number.
_ZIP_FORMS = re.compile(
    r"""(?:'|=")?(?:[a-z]{2},?\ )?
    (?: (\d{4,5})(?:\ ?[-‐‑–—+\ ]\ ?(?:\d{4})?|\d{4})? | (\d{3}|\d\d?[,\ ]\d{3}) )
    (?:[.,]0+)?"?""",
    re.VERBOSE | re.ASCII,
)
_US_NAMES = re.compile(
    r"us|usa|840|america|(the)?unitedstates(ofamerica)?(us|usa|the)?|usunitedstates|estadosunidos"
    r"|eeuu|[eé]tatsunis|vereinigtestaaten|pr|pri|puertorico"
)


@lru_cache(maxsize=1 << 17)
def parse_zip(text: str) -> int:
    """Return the five-digit ZIP code in `text` as a number.

    Returns EMPTY_CODE if `text` is blank or a non-answer such as "n/a", and INVALID_CODE if it is
    not a ZIP code.
    """
    if len(text) == 5 and text.isascii() and text.isdigit():
        return int(text)
    # The prefix prevents `normalise_category` from treating the text as a number and stripping its
    # leading zeros.
    key = normalise_category(f"z {text}")[2:]
    if key in NON_ANSWERS:
        return EMPTY_CODE
    match = _ZIP_FORMS.fullmatch(key)
    return int(re.sub(r"\D", "", match[1] or match[2])) if match else INVALID_CODE


def parse_state(text: str, state_codes: Mapping[str, int]) -> int:
    """Return the FIPS code of a state written as `KS`, `Kansas`, `US-KS`, `20` or `Kansas (KS)`, or
    else EMPTY_CODE or INVALID_CODE.
    """
    key = normalise_category(text)
    if key in NON_ANSWERS or key in ("na", "other"):
        return EMPTY_CODE
    parts = re.split(r"\s*(?:[/,()]| - )\s*", key.replace(".", "").removeprefix("us-"))
    codes = {state_codes.get(part, INVALID_CODE) for part in (key, *parts)} - {INVALID_CODE}
    return state_codes.get(" ".join(parts), codes.pop() if len(codes) == 1 else INVALID_CODE)


def parse_country(text: str) -> int:
    """Return 0 if `text` names the United States, and INVALID_CODE for any other answer.

    Returns EMPTY_CODE if `text` is blank or a non-answer such as "n/a".
    """
    if (key := normalise_category(text)) in NON_ANSWERS:
        return EMPTY_CODE
    return 0 if _US_NAMES.fullmatch(re.sub(r"\W", "", key)) else INVALID_CODE


def _parse_puma(text: str) -> int:
    key = normalise_category(text)
    return int(key) if key.isascii() and key.isdigit() and len(key) <= 5 else EMPTY_CODE


def parse_column(column: pd.Series[Any], parse: Callable[[str], int]) -> Any:
    """Apply `parse` once to each distinct value, and return its result for each row."""
    codes, texts = factorize_column(column)
    return np.fromiter(map(parse, texts), np.int32, len(texts)).take(codes)


@dataclass(frozen=True, eq=False)
class AreaLookup:
    """The income index of each US state, ZIP code and PUMA (a Census area).

    An index is the area's median household income divided by the nation's. Each kind of area has an
    array of codes, and a parallel array of their income indices.
    """

    state_codes: dict[str, int]  # the FIPS code of each lower-case name, abbreviation and code
    states: Vector
    state_indices: Vector
    zip_codes: Vector
    zip_indices: Vector
    # Only a Census file has PUMAs. Each is the state's code × PUMAS_PER_STATE + its own code.
    pumas: Vector
    puma_indices: Vector

    @cached_property
    def _indices_by_zip(self) -> Vector:
        return _make_dense_table(self.zip_codes, self.zip_indices, ZIP_COUNT)

    @cached_property
    def _indices_by_state(self) -> Vector:
        return _make_dense_table(self.states, self.state_indices, 100)

    def match_rows(self, columns: Mapping[str, pd.Series[Any]]) -> Matches:
        """Return each row's income index, from the first of "zip", "puma" and "state" that is in
        `columns` and has a listed value.

        An address is foreign, and matches nothing, if its "country" is not the United States, or if
        it has no country and its state is not a US state.
        """
        row_count = len(next(iter(columns.values())))

        def parse_part(part: str, parse: Callable[[str], int]) -> Any:
            if part not in columns:
                return np.full(row_count, EMPTY_CODE, np.int32)
            return parse_column(columns[part], parse)

        zip_code = parse_part("zip", parse_zip)
        country = parse_part("country", parse_country)
        state = parse_part("state", lambda text: parse_state(text, self.state_codes))
        indices = self._indices_by_zip.take(zip_code)
        label = np.zeros(row_count, np.int8)
        alternatives = {BY_STATE: self._indices_by_state.take(state)}
        if "puma" in columns:
            puma = parse_part("puma", _parse_puma)
            key = np.where((state < 0) | (puma < 0), EMPTY_CODE, state * PUMAS_PER_STATE + puma)
            by_puma = pd.Series(self.puma_indices, self.pumas).reindex(key.astype(np.float64))
            alternatives = {BY_PUMA: by_puma.to_numpy()} | alternatives
        for name, values in alternatives.items():
            is_missing = np.isnan(indices)
            indices = np.where(is_missing, values, indices)
            label[is_missing] = AREA_LABELS.index(name)
        is_foreign = (country == INVALID_CODE) | ((country == EMPTY_CODE) & (state == INVALID_CODE))
        indices[is_foreign] = np.nan
        label[is_unknown := np.isnan(indices)] = -1
        has_address = (zip_code != EMPTY_CODE) | (state != EMPTY_CODE)
        labels = pd.Categorical.from_codes(label, pd.Index(AREA_LABELS), validate=False)
        return Matches(indices, labels, is_unknown & has_address & (country != INVALID_CODE))


def _make_dense_table(codes: Vector, indices: Vector, size: int) -> Vector:
    """Return an array in which position `code` has the income index of each of `codes`.

    Every code is below `size`, and the other positions are NaN. Two extra NaN entries at the end
    make the negative EMPTY_CODE and INVALID_CODE valid positions.
    """
    table = np.full(size + 2, np.nan)
    table[codes.astype(np.intp)] = indices
    return table
