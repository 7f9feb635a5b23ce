"""Detecting default dates of birth, which a form or database assigns to implausibly many ids."""

import numpy as np
import pandas as pd

from topeka.config.headers import normalize_header
from topeka.identity.keys import Keys, Mask
from topeka.sources.parsing.values import to_strings
from topeka.sources.reading import Batch

# A date is a default if more than MIN_EXCESS + MAX_RATIO * the expected number of ids have it.
MIN_EXCESS = 4
MAX_RATIO = 5
MIN_SPREAD_DAYS = 10_000  # over which dates of birth are expected to be spread


def find_default_dates(batch: Batch, header: str, id_keys: Keys) -> Mask:
    """Return a mask of the rows whose date of birth in the column `header` is a placeholder.

    A date is a placeholder if far more of the file's `id_keys` in `batch` have it than expected.
    """
    is_default = np.zeros(len(id_keys), bool)
    columns = {normalize_header(name): values for name, values in batch.raw_columns.items()}
    if normalize_header(header) not in columns:
        return is_default
    encoded_values = to_strings(columns[normalize_header(header)]).dictionary_encode()
    codes = np.asarray(encoded_values.indices.fill_null(-1))
    texts = encoded_values.dictionary.to_pandas()
    for _, rows in batch.spans:
        is_default[rows] = np.isin(
            codes[rows], _find_default_codes(codes[rows], id_keys[rows], texts)
        )
    return is_default


def _find_default_codes(codes: np.ndarray, id_keys: Keys, texts: pd.Series) -> list[int]:
    """Return the indices in `texts` of the dates that far more ids have than expected.

    `texts` has the distinct dates. `codes` has each row's index in `texts`, or -1 if it is empty,
    and `id_keys` has each row's id.
    """
    row_counts = np.bincount(codes[codes >= 0], minlength=1)
    uniform_count = row_counts.sum() / MIN_SPREAD_DAYS
    if row_counts.max() <= MIN_EXCESS + MAX_RATIO * uniform_count:
        return []
    pairs = pd.DataFrame({"code": codes, "id_key": id_keys})[codes >= 0].drop_duplicates()
    counts = pairs["code"].value_counts()
    # If only years are known, all dates have the same day and month. Those dates are not defaults.
    days = texts[counts.index].str.replace(r"\d{4}|(?<=[-/.])\d\d$", "", n=1, regex=True)
    expected_counts = (
        counts.groupby(days).transform(lambda group: group.iloc[1:].median()).fillna(0)
    )
    typical_repeats = counts.iloc[1:].median() - 1  # every date here occurs at least once
    expected_counts = expected_counts.clip(lower=np.nanmax([uniform_count, typical_repeats]))
    return counts.index[counts > MIN_EXCESS + MAX_RATIO * expected_counts].tolist()
