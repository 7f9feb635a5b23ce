"""Turning a split group of consumer records into a score file: read, validate, predict, write."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from topeka.consent.records.writer import write_records
from topeka.evaluation.feature_statistics import SourceStatistics, compute_source_statistics
from topeka.identity.keys import to_string_array
from topeka.regression.model import Model
from topeka.schemas.row_errors import ValidationErrors
from topeka.schemas.score_file import (
    AGE_GROUP,
    FALLBACK,
    FIXED_COLUMNS,
    SALARY,
    SOURCE_COLUMNS,
    STATUS,
    VALIDATION_ERRORS,
    RecordStatus,
)
from topeka.scoring.prediction import predict_valid_records
from topeka.scoring.validation import ConsumerValidator, ValidatedBatch
from topeka.sources.split_groups import SplitGroup
from topeka.storage.manifest import ConsumerFile


@dataclass(frozen=True)
class ScoredGroup:
    """The result of scoring one split group."""

    additions: list[ConsumerFile]  # what the group adds to each of its consumer files
    statistics: SourceStatistics  # of the valid records
    unseen_counts: dict[str, int]  # by feature: the records with a category unseen in training


def score_split_group(
    validator: ConsumerValidator, model: Model, directory: Path, split_group: SplitGroup
) -> ScoredGroup:
    """Read, validate and score `split_group`, and write its score file to `directory`."""
    validated_batch = validator.validate_batch(split_group.read_batch())
    is_valid = validated_batch.has_status(RecordStatus.VALID)
    features, scores = predict_valid_records(validator.columns, model, validated_batch)
    score_columns = {
        SALARY: np.full(len(is_valid), np.nan),
        FALLBACK: np.zeros(len(is_valid), np.int16),
    }
    score_columns[SALARY][is_valid] = scores.salary
    score_columns[FALLBACK][is_valid] = scores.distribution_indices
    frame = validated_batch.batch.frame
    source_columns = {
        name: _convert_to_arrow(frame[name])
        for name in map(str, frame)
        if name.startswith(SOURCE_COLUMNS)
    }
    additions = write_score_file(
        directory, validated_batch, validator, score_columns | source_columns
    )
    valid_counts = {
        name: int(np.count_nonzero(is_valid[span])) for name, span in validated_batch.batch.spans
    }
    statistics = compute_source_statistics(
        model, features[validator.columns.varying_features], valid_counts
    )
    return ScoredGroup(additions, statistics, scores.unseen_counts)


def write_score_file(
    directory: Path,
    validated_batch: ValidatedBatch,
    validator: ConsumerValidator,
    columns: Mapping[str, Any],
    is_anonymous: bool = False,
) -> list[ConsumerFile]:
    """Write `validated_batch` and the extra `columns` to a new score file in `directory`.

    If `is_anonymous` is true, the text of the ids and contacts is omitted. Returns a ConsumerFile
    that references the new file for each input in the batch.
    """
    outcomes = {
        STATUS: validated_batch.status,
        AGE_GROUP: validated_batch.age_groups,
        VALIDATION_ERRORS: _group_errors_by_row(
            validated_batch.validation_errors, len(validated_batch.status)
        ),
    }
    return write_records(
        directory,
        validated_batch.batch,
        validated_batch.identities,
        validator.tombstones,
        {**outcomes, **columns},
        is_anonymous,
    )


def _convert_to_arrow(series: pd.Series) -> pa.Array:
    """Convert `series` to an Arrow array.

    Unlike `pa.array`, this keeps NaN distinct from null, and does not revalidate categorical codes.
    """
    if not isinstance(values := series.array, pd.Categorical):
        return pa.array(series.to_numpy() if series.dtype == "float64" else series)
    is_empty = values.codes < 0
    codes = pa.array(values.codes, mask=is_empty if is_empty.any() else None)
    return pa.DictionaryArray.from_arrays(codes, to_string_array(values.categories), safe=False)


def _group_errors_by_row(validation_errors: ValidationErrors, row_count: int) -> pa.Array:
    """Return a list array with the validation errors of each of `row_count` rows."""
    if not len(validation_errors.positions):
        return pa.nulls(row_count, FIXED_COLUMNS.field(VALIDATION_ERRORS).type)
    offsets = np.append(
        0, np.bincount(validation_errors.positions, minlength=row_count).cumsum()
    ).astype(np.int32)
    return pa.ListArray.from_arrays(
        offsets, validation_errors.table.to_struct_array().combine_chunks()
    )
