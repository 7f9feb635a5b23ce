"""Samples valid consumer records, and finds the features that each consumer lacks.

A retraining uses the sample to estimate the model's accuracy with those values unknown.
"""

from collections.abc import Mapping
from datetime import datetime

import numpy as np
import pandas as pd

from topeka.checking.reservoir import Reservoir
from topeka.config.model import Feature
from topeka.config.project import Project
from topeka.consent.records.identity_columns import IdentityReader
from topeka.erasure.tombstones import Tombstones
from topeka.errors import TopekaError, log
from topeka.evaluation.consumer_accuracy import ConsumerAccuracy, measure_consumer_accuracy
from topeka.regression.columns import Mask, get_blank_mask
from topeka.regression.fit_result import Fit
from topeka.regression.lookups.areas import BY_STATE
from topeka.regression.model import Model
from topeka.schemas.score_file import FEATURE, RecordStatus
from topeka.scoring.columns import build_scoring_columns
from topeka.scoring.validation import ConsumerValidator, ValidatedBatch
from topeka.sources.columns.conversions import LOOKUP_INPUT_PREFIX, MATCHED_PREFIX, UNMAPPED_PREFIX
from topeka.sources.files.inputs import find_inputs, select_sample_files

MAX_ROWS_PER_FILE = 20_000  # after which a retraining reads no further batch of a consumer file


def select_valid_features(
    validated_batch: ValidatedBatch, names: Mapping[str, Feature]
) -> pd.DataFrame:
    """Return the columns of the features `names`, for the valid records of the batch.

    Each column is named after its feature. A feature with a value map or a lookup also has prefixed
    columns for its unmapped values, the label of its match and the lookup's input.
    """
    prefixes = "", UNMAPPED_PREFIX, MATCHED_PREFIX, LOOKUP_INPUT_PREFIX
    labels = {prefix + FEATURE + name: prefix + name for name in names for prefix in prefixes}
    frame = validated_batch.batch.frame.filter(list(labels))
    return frame[validated_batch.has_status(RecordStatus.VALID)].rename(columns=labels)


def compute_unknown_masks(
    consumers: pd.DataFrame, features: Mapping[str, Feature]
) -> dict[str, Mask]:
    """Return, for each feature with `empty = "unknown"`, a mask of the `consumers` who lack it.

    An area also counts as unknown if it matched only by state, and training had ZIP codes or PUMAs
    (Census areas).
    """
    patterns = {
        name: get_blank_mask(consumers[name])
        for name, feature in features.items()
        if feature.empty == "unknown"
    }
    for name, feature in features.items():
        if feature.type == "area" and {"zip", "puma"} & {*feature.get_address_headers("training")}:
            patterns[name] = patterns[name] | np.asarray(
                consumers[MATCHED_PREFIX + name] == BY_STATE
            )
    return patterns


def estimate_consumer_accuracy(
    project: Project, fit: Fit, now: datetime
) -> ConsumerAccuracy | None:
    """Estimate the accuracy of `fit` when features are unknown as often as among the consumers.

    Returns None if the project has no consumer source, if no feature has `empty = "unknown"`, if
    `fit` has no hold-out model, or if no valid consumer can be read. A read error is logged as a
    warning.
    """
    if not (project.settings.consumers and fit.model.imputed_values and fit.hold_out_model):
        return None
    try:
        consumers = _sample_consumers(project, fit.model, now)
    except TopekaError as error:  # a scoring run reports it; it must not fail the retraining
        log.warning("Accuracy was not measured for the consumers. %s", error)
        return None
    if not len(consumers):
        return None
    patterns = compute_unknown_masks(consumers, project.settings.features)
    return measure_consumer_accuracy(fit, patterns, len(consumers))


def _sample_consumers(project: Project, model: Model, now: datetime) -> pd.DataFrame:
    """Sample the features of valid consumers, from the first rows of a sample of the files."""
    features = project.settings.features
    sample = Reservoir()
    identity = IdentityReader(project.consumers, hashes_contacts=False)
    columns = build_scoring_columns(project, features, identity, now, model.lookups)
    validator = ConsumerValidator(columns, Tombstones())
    for file in select_sample_files(find_inputs(project.consumers, project.root)):
        row_count = 0
        for input_split in columns.split_input(file):
            validated_batch = validator.validate_batch(input_split.read_batch())
            sample.add_rows(select_valid_features(validated_batch, features))
            if (row_count := row_count + len(validated_batch.status)) >= MAX_ROWS_PER_FILE:
                break
    return sample.get_sample()
