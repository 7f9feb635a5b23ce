"""Predicting salaries for a batch's valid records, after validating their empty feature values."""

from collections.abc import Mapping

import pandas as pd
import pyarrow as pa

from topeka.config.model import Feature
from topeka.config.toml import format_toml_setting
from topeka.errors import SettingsError
from topeka.regression.model import Model, Scores
from topeka.schemas.score_file import FEATURE, RecordStatus
from topeka.scoring.columns import ScoringColumns
from topeka.scoring.validation import ValidatedBatch
from topeka.sources.columns.conversions import UNMAPPED_PREFIX


def predict_valid_records(
    columns: ScoringColumns, model: Model, validated_batch: ValidatedBatch
) -> tuple[pd.DataFrame, Scores]:
    """Return the features and the scores of the valid records in `validated_batch`.

    A value that the feature's `map` setting lacks is counted as unseen. Raises SettingsError if a
    feature has empty values that need an `empty` setting (see `validate_empty_settings`), or for
    which `model` has no fallback.
    """
    features = validated_batch.select_valid_features(model.features)
    settings = columns.features
    checked_features = (
        *model.informative_missing_features,
        *(name for name in model.features if settings[name].empty),
    )
    features_with_empty_values = {name for name in checked_features if features[name].hasnans}
    validate_empty_settings(model, settings, features_with_empty_values)
    untrained_features = [
        name
        for name in model.features
        if settings[name].empty == "unknown" and name not in model.imputed_values
    ]
    if unsupported_features := [
        name for name in untrained_features if name in features_with_empty_values
    ]:
        raise SettingsError(
            f"The champion was trained before {' and '.join(unsupported_features)} had empty "
            '= "unknown", so '
            "it cannot predict the records that lack a value. Run `topeka train`."
        )
    scores = model.score_rows(features)
    frame = validated_batch.batch.frame
    for name in (name for name in model.features if UNMAPPED_PREFIX + FEATURE + name in frame):
        is_valid = validated_batch.has_status(RecordStatus.VALID)
        is_unmapped = frame[UNMAPPED_PREFIX + FEATURE + name].notna() & is_valid
        scores.unseen_counts[name] += int(is_unmapped.sum())
    return features, scores


def extract_features(records: pa.Table, model: Model) -> pd.DataFrame:
    """Return the model's input frame from the feature columns of stored `records`."""
    columns = {name: records[FEATURE + name] for name in model.features}
    for name in (name for name, kind in model.features.items() if kind == "number"):
        columns[name] = columns[name].cast(pa.float64())
    return pd.DataFrame({name: column.to_pandas() for name, column in columns.items()})


def validate_empty_settings(
    model: Model, settings: Mapping[str, Feature], features_with_empty_values: set[str]
) -> None:
    """Raise SettingsError if one of `features_with_empty_values` needs an `empty` setting.

    A feature needs one if salaries in the training data differed where it was empty, because a
    consumer's value may be empty for a different reason.
    """
    ambiguous_features = [
        name
        for name in model.informative_missing_features
        if name in features_with_empty_values and not settings[name].empty
    ]
    if ambiguous_features:
        raise SettingsError(
            f"Some consumers have no {' or no '.join(ambiguous_features)}. In the training "
            "data, salaries differ significantly where that value is empty, as when it means "
            '"does not work". To set its meaning for consumers, add one of these to '
            f"{'each' if ambiguous_features[1:] else 'the'} feature, and run `topeka train`.\n"
            f"  {format_toml_setting('empty', 'unknown')}  # not asked: predict from what "
            "else is known\n"
            f"  {format_toml_setting('empty', 'same')}  # same meaning as in the training data"
        )
