"""Assigning each record of a batch to an age group: adult, possible minor or unknown."""

from dataclasses import replace

import numpy as np

from topeka.config.consumers import MAX_AGE, MIN_ADULT_AGE
from topeka.identity.keys import Keys
from topeka.schemas.score_file import FEATURE, AgeGroup, Statuses
from topeka.scoring.ages.default_dates import find_default_dates
from topeka.scoring.ages.evidence import find_evident_minors
from topeka.scoring.columns import ScoringColumns
from topeka.sources.columns.conversions import (
    LOWER_BOUND_PREFIX,
    UNMAPPED_PREFIX,
    UPPER_BOUND_PREFIX,
)
from topeka.sources.reading import Batch


def classify_ages(batch: Batch, columns: ScoringColumns, id_keys: Keys) -> tuple[Batch, Statuses]:
    """Return `batch` with placeholder dates of birth cleared, and each record's AgeGroup.

    A placeholder is a date such as 1 January 1900 that is implausibly old or that too many of
    `id_keys` have. It counts as an unknown age. A record whose age cannot be parsed counts as an
    adult's here, because it is quarantined.
    """
    batch, age_groups = _classify_by_age_column(batch, columns, id_keys)
    if columns.age_evidence_date:
        is_minor = find_evident_minors(batch, columns.age_evidence_date)
        age_groups[is_minor & (age_groups == AgeGroup.UNKNOWN.value)] = AgeGroup.MINOR
    return batch, age_groups


def _classify_by_age_column(
    batch: Batch, columns: ScoringColumns, id_keys: Keys
) -> tuple[Batch, Statuses]:
    """Return `batch` with placeholder dates of birth cleared, and each record's AgeGroup.

    Only the configured age column is used. If none is configured, every record is an adult's. If
    `batch` lacks the column, every age is unknown.
    """
    frame, column = batch.frame, columns.age
    age_groups = np.full(len(frame), AgeGroup.ADULT, np.int8)
    if column is None:
        return batch, age_groups
    if column.name not in frame:
        return batch, np.full_like(age_groups, AgeGroup.UNKNOWN)
    if columns.year:  # this year's birthday may be still to come
        min_ages = columns.year - frame[UPPER_BOUND_PREFIX + column.name].to_numpy() - 1
    else:
        min_ages = frame[LOWER_BOUND_PREFIX + column.name].to_numpy()
    age_groups[min_ages < MIN_ADULT_AGE] = AgeGroup.MINOR
    age_groups[np.isnan(min_ages)] = AgeGroup.UNKNOWN
    if UNMAPPED_PREFIX + column.name in frame:  # a value that the map lacks could be "Under 18"
        age_groups[frame[UNMAPPED_PREFIX + column.name].notna().to_numpy()] = AgeGroup.MINOR
    is_date = bool(columns.year or (column.conversion and column.conversion.date))
    is_default = min_ages > MAX_AGE
    if column.conversion and column.conversion.date and not column.conversion.map:
        is_frequent = find_default_dates(batch, column.headers[0], id_keys)
        is_default |= is_frequent & (min_ages >= MIN_ADULT_AGE)
    # A default date, such as 1 January 1900 or 1970, is also removed from the model's features.
    if is_date and is_default.any():
        age_groups[is_default] = AgeGroup.UNKNOWN
        feature_columns = (
            candidate for candidate in columns.columns if candidate.name.startswith(FEATURE)
        )
        names = [
            feature_column.name
            for feature_column in feature_columns
            if feature_column.headers == column.headers and feature_column.kind == "number"
        ]
        batch = replace(
            batch, frame=frame.assign(**{name: frame[name].mask(is_default) for name in names})
        )
    unparsed_positions = batch.validation_errors["position"][
        batch.validation_errors["column"].isin(["", column.name])
    ]
    age_groups[unparsed_positions.to_numpy(np.int64)] = AgeGroup.ADULT
    return batch, age_groups
