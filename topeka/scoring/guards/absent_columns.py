"""Distinguishing a consumer file that lacks a feature's column from one that has renamed it.

The column of a feature with `empty = "unknown"` may be absent, and is then read as empty.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from topeka.config.headers import normalize_header
from topeka.config.toml import format_toml_setting
from topeka.errors import GuardError, SourceError, log
from topeka.regression.columns import Mask, get_blank_mask
from topeka.regression.model import Model
from topeka.schemas.score_file import FEATURE
from topeka.scoring.columns import ScoringColumns
from topeka.sources.reading import Column, Input

MIN_RECOGNISED_SHARE = 0.5  # of a candidate column's non-empty values, for it to be a renaming
MAX_CANDIDATES = 100  # per absent header and file layout; each costs one read of the first rows

type HeadersByInput = Mapping[Input, tuple[str, ...]]


def find_absent_headers(columns: ScoringColumns, headers: Iterable[str]) -> dict[str, Column]:
    """Return the optional feature headers that `headers` lacks, each mapped to its column."""
    keys = set(map(normalize_header, headers))
    return {
        header: column
        for column in columns.columns
        if column.may_be_absent and column.name.startswith(FEATURE)
        for header in column.headers
        if normalize_header(header) not in keys
    }


def count_absent_headers(columns: ScoringColumns, headers_by_input: HeadersByInput) -> Counter[str]:
    """Return, for each header of an optional feature, the number of inputs that lack it.

    A header that every input has is omitted.
    """
    return Counter(
        header
        for headers in headers_by_input.values()
        for header in find_absent_headers(columns, headers)
    )


def collect_known_headers(
    columns: ScoringColumns, headers_by_input: HeadersByInput, known_keys: Iterable[str]
) -> tuple[str, ...]:
    """Return the sorted union of `known_keys` and the normalized headers of this run.

    Those are the headers in `headers_by_input`, and the optional feature headers that an input
    lacks.
    """
    headers = set(count_absent_headers(columns, headers_by_input)).union(*headers_by_input.values())
    return tuple(sorted({*known_keys, *map(normalize_header, headers)}))


def validate_absent_headers(
    columns: ScoringColumns,
    model: Model,
    headers_by_input: HeadersByInput,
    known_keys: Collection[str],
) -> None:
    """Raise GuardError if a feature's column seems renamed, or has never been in any input.

    Only optional feature columns that an input lacks are checked. One counts as renamed if a new
    column has values that are typical of the feature. `known_keys` are the normalized headers of
    the published runs, which never count as new.
    """
    inputs_by_layout = {headers: input for input, headers in headers_by_input.items()}
    key_sets = [set(map(normalize_header, headers)) for headers in inputs_by_layout]
    used_keys = {
        normalize_header(header) for column in columns.columns for header in column.headers
    }
    for headers, input in inputs_by_layout.items():
        for header, column in find_absent_headers(columns, headers).items():
            complete_sets = [keys for keys in key_sets if normalize_header(header) in keys]
            excluded_keys = used_keys.union(known_keys, *complete_sets, [""])
            candidates = [name for name in headers if normalize_header(name) not in excluded_keys]
            shares = {
                name: _measure_recognised_share(columns, model, input, column, header, name)
                for name in candidates[:MAX_CANDIDATES]
            }
            if max(shares.values(), default=0) >= MIN_RECOGNISED_SHARE:
                renamed_header = max(shares, key=shares.__getitem__).strip()
                aliases = dict(columns.identity.consumers.aliases) | {renamed_header: header}
                raise GuardError(
                    f"{input.name} has no column '{header}', but its new column '{renamed_header}' "
                    "has similar values. Nothing was published. If the two are unrelated, run "
                    "`topeka score --force`. Otherwise, under [consumers], write:\n"
                    f"  {format_toml_setting('aliases', aliases)}"
                )
            if not complete_sets and normalize_header(header) not in known_keys:
                raise GuardError(
                    f"{input.name} has no column '{header}', and no consumer file has had it. "
                    f"{column.remedy} To score everybody without it, run `topeka score --force`."
                )


def _measure_recognised_share(
    columns: ScoringColumns, model: Model, input: Input, column: Column, header: str, candidate: str
) -> float:
    """Measure how well the column named `candidate` replaces the absent column `header`.

    The feature `column` is read from the first rows of `input`, with `candidate` in place of
    `header`. Returns the share of the non-empty values of `candidate` that change the feature to a
    value that is typical of the training data, or 0 if it cannot be read.
    """
    if (feature := column.name.removeprefix(FEATURE)) not in model.features:
        return 0.0
    headers = tuple(candidate if name == header else name for name in column.headers)
    requested_columns = [
        *columns.identity.columns,
        column,
        replace(column, name="@substituted", headers=headers),
        Column("@candidate", (candidate,), "category"),
    ]
    try:
        splits = columns.identity.split_input(input, requested_columns, columns.missing)
        frame = next(splits).read_batch().frame
    except SourceError as error:
        log.info("Column '%s' cannot be read as %s. %s", candidate, feature, error)
        return 0.0
    values = frame["@substituted"]
    is_filled = ~get_blank_mask(frame["@candidate"])
    is_changed = values.to_numpy(object) != frame[column.name].to_numpy(object)
    is_recognised = is_filled & is_changed & _find_typical_values(model, feature, values)
    return float(is_recognised.sum() / max(is_filled.sum(), 1))


def _find_typical_values(model: Model, feature: str, values: pd.Series) -> Mask:
    """Return a mask of the `values` of `feature` that are typical of the training data.

    A typical value is not empty. A category must also have been seen in training, and a number
    without a lookup must be between the 5th and 95th percentiles.
    """
    is_typical = ~get_blank_mask(values)
    if model.features[feature] != "number":
        is_unseen = model.encode_feature(feature, values)[1]
        return is_typical if is_unseen is None else is_typical & ~is_unseen
    percentiles = model.profile.get(feature, {}).get("percentiles")
    if percentiles and feature not in model.lookups:
        is_typical &= values.between(*np.quantile(percentiles, [0.05, 0.95])).to_numpy()
    return is_typical
