"""Selecting the features that can be trained on the Census, before anything is downloaded."""

from collections.abc import Sequence
from datetime import date

import pandas as pd

from topeka.config.consumers import MIN_ADULT_AGE
from topeka.config.headers import normalize_header
from topeka.config.model import Feature
from topeka.config.training import ACS_TARGET
from topeka.scaffolding.census import pums
from topeka.scaffolding.detection import exclusions
from topeka.scaffolding.detection.address import count_rows_by_state, find_address_columns
from topeka.scaffolding.features.candidates import FeatureCandidate, infer_feature_candidate
from topeka.scaffolding.features.pairing import pair_columns
from topeka.scaffolding.features.selection import FeatureSelection
from topeka.scaffolding.preview import ColumnValues, Preview, encode_column

_CODED_COLUMNS = "OCCP", "INDP", "SCHL", "COW", "MAR"
_NUMBER_RANGES = {"AGEP": range(MIN_ADULT_AGE, 91), "WKHP": range(20, 61)}  # typical values


def select_census_features(consumers: Preview, ids: Sequence[str], today: date) -> FeatureSelection:
    """Propose the features that the `consumers` columns and the Census person files have in common.

    The columns named in `ids` are skipped, and a US address becomes an area feature. `today` is the
    reference date for ages.
    """
    id_keys = set(map(normalize_header, ids))
    exclusion_reasons: dict[str, str] = {}
    usable_columns = [
        column
        for key, column in consumers.columns.items()
        if key not in id_keys and not exclusions.find_prohibition_reason(column, ACS_TARGET)
    ]
    candidates = {}
    for pair in pair_columns(_make_census_columns(), usable_columns):
        if isinstance(candidate := infer_feature_candidate(pair, today), FeatureCandidate):
            candidates[pair.topic or pair.training.name] = candidate
        else:
            exclusion_reasons[pair.consumers.name] = candidate
    area = None
    if address := find_address_columns(consumers):
        if address.zip or len(count_rows_by_state(consumers, address)) > 1:
            area = Feature(type="area", consumers=address)
        else:
            exclusion_reasons[str(address.state)] = "the same state in every row"
    return FeatureSelection(
        candidates, dict.fromkeys(candidates, "unknown"), {}, None, exclusion_reasons, area
    )


def _make_census_columns() -> list[ColumnValues]:
    """Return synthetic Census columns with each valid value once, in place of real rows."""
    values = {name: list(map(str, numbers)) for name, numbers in _NUMBER_RANGES.items()}
    for name in _CODED_COLUMNS:
        rows = pums.load_code_list(name.lower())
        edition = max(row["edition"] for row in rows)
        values[name] = [row["code"] for row in rows if row["edition"] == edition]
    return [encode_column(name, pd.Series(texts, dtype="str")) for name, texts in values.items()]
