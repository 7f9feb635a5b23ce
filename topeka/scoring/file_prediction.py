"""Scoring a single file on request, without storing results or selecting members."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace
from datetime import datetime
from io import BytesIO
from pathlib import Path
from typing import IO

import numpy as np
import pyarrow as pa

from topeka.config.model import Feature
from topeka.config.project import Project
from topeka.consent.records.identity_columns import IdentityReader
from topeka.erasure.tombstones import read_tombstones
from topeka.errors import SourceError
from topeka.formatting import format_count, format_unseen_values
from topeka.parallel import map_in_threads
from topeka.progress import track_progress
from topeka.regression.model import Model, Scores
from topeka.schemas.row_errors import summarize_validation_errors
from topeka.schemas.score_file import CONSUMER_ID, RecordStatus, Statuses
from topeka.scoring.columns import build_prediction_columns, resolve_serving_features
from topeka.scoring.prediction import predict_valid_records
from topeka.scoring.validation import ConsumerValidator
from topeka.sources.reading import Column, find_inputs
from topeka.sources.split_groups import SplitGroup, group_splits
from topeka.storage.csv_writer import write_csv
from topeka.storage.tracking.champion import Champion, require_version


def open_consumer_file(
    project: Project,
    model_version: Champion,
    file: str,
    now: datetime,
    extra_columns: Mapping[Column, Feature],
) -> tuple[ConsumerValidator, Iterator[SplitGroup]]:
    """Return a validator and the split groups for reading `file` with the [consumers] settings.

    `extra_columns` are read too, and validated by their feature settings. Consent, opt-out,
    deletion and `updated` columns are ignored. Raises SourceError if no file matches.
    """
    # From the local store, so that no database server is needed.
    tombstones = read_tombstones(project.copy_with_local_store()).require_complete()
    location_settings = {"source": file, "url_env": None, "table": None, "query": None}
    disabled_settings = {"consent": None, "opt_out": (), "deleted": (), "updated": None}
    source = project.consumers.model_copy(update=location_settings | disabled_settings)
    identity = IdentityReader(source, hashes_contacts=bool(tombstones), lenient=True)
    features = resolve_serving_features(project, model_version)
    columns = build_prediction_columns(
        project, features, identity, now, model_version.model.lookups
    )
    checks = columns.checks | {column.name: check for column, check in extra_columns.items()}
    columns = replace(columns, columns=(*columns.columns, *extra_columns), checks=checks)
    if not (inputs := find_inputs(source, Path.cwd())):
        raise SourceError(f"No file matches {file}.")
    split_groups = group_splits(
        split for source_input in inputs for split in columns.split_input(source_input)
    )
    return ConsumerValidator(columns, tombstones, excludes_linked_records=True), split_groups


def predict_file(
    project: Project, file: str, sink: IO[bytes], now: datetime, version_number: int | None = None
) -> list[str]:
    """Write the predicted salary of each valid row of `file` to `sink`, as CSV.

    Uses the model version `version_number`, or the champion if it is None. Returns messages about
    the invalid or erased rows that were skipped, and about values unseen in training.
    """
    model_version = require_version(project, version_number)
    validator, split_groups = open_consumer_file(project, model_version, file, now, {})
    columns, model = validator.columns, model_version.model

    def score_group(split_group: SplitGroup) -> tuple[bytes, Statuses, pa.Table, dict[str, int]]:
        validated_batch = validator.validate_batch(split_group.read_batch())
        is_valid = validated_batch.has_status(RecordStatus.VALID)
        scores = predict_valid_records(columns, model, validated_batch)[1]
        ids = validated_batch.identities.records[CONSUMER_ID].filter(is_valid)
        buffer = BytesIO()
        write_csv(_build_score_table(project, model, ids, scores), buffer, header=False)
        validation_errors = validated_batch.validation_errors.select_rows(
            validated_batch.has_status(RecordStatus.INVALID), slice(0, len(is_valid))
        )
        return (
            buffer.getvalue(),
            validated_batch.status[~is_valid],
            validation_errors,
            scores.unseen_counts,
        )

    empty_scores = Scores(np.empty(0), np.empty(0, np.int8), Counter())
    write_csv(_build_score_table(project, model, pa.array([], pa.string()), empty_scores), sink)
    skipped_counts = Counter[int]()
    error_tables = []
    unseen_counts = Counter[str]()
    for csv_bytes, statuses, group_errors, group_unseen_counts in track_progress(
        map_in_threads(score_group, split_groups)
    ):
        sink.write(csv_bytes)
        skipped_counts.update(statuses.tolist())
        error_tables.append(group_errors)
        unseen_counts.update(group_unseen_counts)
    notes = [format_unseen_values(name, row_count) for name, row_count in (+unseen_counts).items()]
    if invalid_count := skipped_counts[RecordStatus.INVALID]:
        causes = "; ".join(summarize_validation_errors(pa.concat_tables(error_tables))[:3])
        notes.append(f"Skipped {format_count(invalid_count, 'invalid row')}. {causes}.")
    if erased_count := skipped_counts[RecordStatus.ERASED]:
        notes.append(f"Skipped {format_count(erased_count, 'row')} of people who were erased.")
    return notes


def _build_score_table(project: Project, model: Model, ids: pa.Array, scores: Scores) -> pa.Table:
    salary = scores.salary
    low, high = model.compute_interval(scores.salary, scores.distribution_indices)
    table = {CONSUMER_ID: ids, "predicted_salary": salary, "salary_low": low, "salary_high": high}
    for name, rule in project.settings.audiences.items():
        if rule.min_salary is not None:
            table[f"chance_{name}"] = model.compute_probability(
                salary, rule.min_salary, scores.distribution_indices
            )
    return pa.table(table)
