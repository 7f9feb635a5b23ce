"""Attributing a change in membership to consumer files and columns, for a guard's error message."""

from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from topeka.audience.history import MEMBERSHIP_COLUMNS, find_differing_rows
from topeka.identity.keys import Keys
from topeka.regression.model import Model
from topeka.schemas.score_file import (
    FEATURE,
    VALIDATION_ERRORS,
    WHERE,
    RecordStatus,
    parse_where_label,
)
from topeka.scoring.context import ScoringContext
from topeka.scoring.population import Population
from topeka.scoring.prediction import extract_features
from topeka.storage.scores.records import SOURCE, fetch_latest_records, has_status, is_absent

_MISSING_RECORDS = "missing records"
_MAX_SAMPLE_SIZE = 2000  # ids
_MIN_CAUSE_SHARE = 0.2  # of the sampled ids, for a cause to be named


def attribute_change(
    context: ScoringContext, population: Population, changed_keys: Keys, member_keys: Keys
) -> str:
    """Return a sentence naming the columns and files that made `changed_keys` enter or leave.

    An example is "Check the column 'hours' in day2.csv." `member_keys` are the ids of the previous
    run's members. A new record has no previous values, so it is compared with the mean of those
    members. At most 2,000 ids of each array are sampled.
    """
    previous_relations = context.previous_relations
    changed_keys, member_keys = (
        keys[:: len(keys) // _MAX_SAMPLE_SIZE + 1] for keys in (changed_keys, member_keys)
    )
    previous_records, member_records = (
        fetch_latest_records(previous_relations, keys, (*MEMBERSHIP_COLUMNS, SOURCE))
        for keys in (changed_keys, member_keys)
    )
    current_records = fetch_latest_records(
        population.relations, changed_keys, (*MEMBERSHIP_COLUMNS, VALIDATION_ERRORS, SOURCE)
    )

    causes = _find_causes(context, previous_records, current_records, member_records)
    cause_counts = Counter(causes).most_common(3)
    main_causes = [
        cause
        for cause, count in cause_counts
        if cause and count >= _MIN_CAUSE_SHARE * len(changed_keys)
    ]
    cause_phrases = [_MISSING_RECORDS] if _MISSING_RECORDS in main_causes else []
    if columns := [f"'{cause}'" for cause in main_causes if cause != _MISSING_RECORDS]:
        noun = "columns" if len(columns) > 1 else "column"
        cause_phrases.append(f"the {noun} {', '.join(columns)}")

    file_counts = Counter(
        pc.coalesce(current_records[SOURCE], previous_records[SOURCE]).drop_null().to_pylist()
    )
    file_names = [
        name for name, count in file_counts.most_common(2) if count >= max(file_counts.values()) / 3
    ]
    location = " in ".join(" and ".join(names) for names in (cause_phrases, file_names) if names)
    return f"Check {location or 'the consumer files'}."


def _find_causes(
    context: ScoringContext,
    previous_records: pa.Table,
    current_records: pa.Table,
    member_records: pa.Table,
) -> list[str]:
    """Return the cause of each id's membership change, usually a column name.

    The cause is the first of these that applies: "missing records", an invalid column, the age
    column of a possible minor, a changed `where` column, and the feature whose contribution to the
    prediction changed most. `previous_records` and `current_records` have one row per id.
    `member_records` are the previous members, with which a new record is compared.
    """
    if is_absent(current_records).all():
        return [_MISSING_RECORDS] * len(current_records)
    causes = _find_most_changed_features(
        context.champion.model, previous_records, current_records, member_records
    )
    for name in current_records.column_names:
        if name.startswith(WHERE) and name in previous_records.column_names:
            has_changed = find_differing_rows(previous_records, current_records, [name])
            causes[has_changed] = parse_where_label(name)
    if age := context.columns.age:
        may_be_minor = has_status(current_records, RecordStatus.MINOR, RecordStatus.UNKNOWN_AGE)
        causes[may_be_minor] = age.headers[0]
    for row in np.flatnonzero(has_status(current_records, RecordStatus.INVALID)).tolist():
        causes[row] = current_records[VALIDATION_ERRORS][row][0]["column_name"].as_py()
    causes[is_absent(current_records)] = _MISSING_RECORDS
    return list(causes)


def _find_most_changed_features(
    model: Model, previous_records: pa.Table, current_records: pa.Table, member_records: pa.Table
) -> np.ndarray:
    """Return, for each id, the feature whose contribution to the predicted salary changed most.

    An id without a previous record is compared with the mean of `member_records`.
    """
    contribution_changes = model.compute_contributions(extract_features(current_records, model))[1]
    if all(FEATURE + name in previous_records.column_names for name in model.features):
        previous_contributions, member_contributions = (
            model.compute_contributions(extract_features(rows, model))[1]
            for rows in (previous_records, member_records)
        )
        is_new = is_absent(previous_records)
        differences = (contribution_changes - previous_contributions).abs()
        contribution_changes.loc[~is_new] = differences[~is_new]
        contribution_changes.loc[is_new] -= member_contributions.mean().fillna(0)
    feature_indices = contribution_changes.to_numpy().argmax(axis=1)
    return np.array(contribution_changes.columns[feature_indices], object)
