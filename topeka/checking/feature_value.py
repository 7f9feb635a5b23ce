"""Estimates which features determine the audience, and which missing feature would improve it most.

An improvement is measured by precision@10%: the share of the top predicted decile that is in the
true top decile. Each estimate cross-validates a fast fit without interactions on the training
sample, in which values are made unknown as often as they are among the consumers.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from topeka.config.headers import normalize_header
from topeka.config.model import Feature
from topeka.config.project import Project
from topeka.evaluation.metrics import compute_precision
from topeka.regression.additive.stages import compute_cross_validated_scores
from topeka.regression.columns import Mask
from topeka.regression.model import Model
from topeka.regression.target.bands import apply_top_code, impute_banded_salaries
from topeka.regression.text.fit import fit_text_models
from topeka.regression.training_data.frequent_rows import draw_sample
from topeka.regression.training_data.rows import TrainingRows, make_in_memory_passes
from topeka.sources.reading import Column
from topeka.training.ingest import encode_rows

# What a CRM might add, and the columns of a Census person file that hold it.
CENSUS_CANDIDATES = {
    "a job title": ("OCCP",),
    "a ZIP code": ("STATE", "PUMA"),
    "a date of birth or an age": ("AGEP",),
    "education": ("SCHL",),
    "hours worked": ("WKHP",),
}
MIN_ROWS = 500  # in the training sample, below which a precision is mostly noise
MIN_UNKNOWN_SHARE = 0.05  # of the consumers, for a feature to be worth filling in
MAX_CANDIDATES = 8  # among the project's own features
MIN_GAIN = 0.005  # of precision
_CANDIDATE = "@candidate "


@dataclass(frozen=True)
class PrecisionEstimates:
    """Precision@10% with the consumers' known features, with all features, and with one more."""

    as_filled: float
    all_known: float
    # The precision if one more feature were known for all consumers, in descending order.
    improvements: list[tuple[str, float]]


def list_unused_census_columns(features: Mapping[str, Feature]) -> list[Column]:
    """Return the Census columns that no feature in `features` reads, but that a CRM could supply.

    These are the columns for occupation, area, age, education and hours worked. They are optional,
    because the training source may not be a Census file.
    """
    used_headers = {
        normalize_header(header)
        for name, feature in features.items()
        for header in feature.list_headers("training", name)
    }
    return [
        Column(_CANDIDATE + header, (header,), "category", required=False)
        for headers in CENSUS_CANDIDATES.values()
        if normalize_header(headers[-1]) not in used_headers
        for header in headers
    ]


def compute_audience_shares(model: Model, consumers: pd.DataFrame) -> list[tuple[str, float]]:
    """Return how much each feature contributes to the high predictions of the top decile.

    The result has (feature, share) pairs in descending order. A share is the feature's part of the
    difference between the mean prediction of the top decile of `consumers` and that of all
    `consumers`. Shares under 0.5% are omitted.
    """
    contributions = model.compute_contributions(consumers)[1]
    predicted = contributions.sum(axis=1)
    excess = (
        contributions[predicted >= predicted.quantile(0.9)].mean() - contributions.mean()
    ).clip(lower=0)
    if excess.sum() <= 1e-9 * contributions.abs().to_numpy().max():
        return []
    shares = (excess / excess.sum()).sort_values(ascending=False)
    return [(str(name), share) for name, share in shares.items() if share >= 0.005]


def estimate_precisions(
    project: Project, training: pd.DataFrame, patterns: Mapping[str, Mask]
) -> PrecisionEstimates | None:
    """Estimate precision@10% with the consumers' unknown values, and how much more data would add.

    The alternatives are that every feature is known, that one often unknown feature is known, and
    that one unused Census column is added as a feature. `patterns` has a mask for each feature, of
    the consumers who lack it. Returns None if `training` has fewer than MIN_ROWS rows.
    """
    if len(training) < MIN_ROWS:
        return None
    candidates = _build_census_features(training)
    rows = _encode_sample(project, training.assign(**candidates), list(candidates))

    def estimate_precision(masks: Mapping[str, Mask], added_candidate: str | None = None) -> float:
        masked_rows = _mask_values(rows.drop_features(candidates.keys() - {added_candidate}), masks)
        return compute_precision(
            masked_rows.target, compute_cross_validated_scores(masked_rows), masked_rows.weights
        )

    unknown_masks = {name: mask for name, mask in patterns.items() if mask.any()}
    as_filled = estimate_precision(unknown_masks)
    precisions = {label: estimate_precision(unknown_masks, label) for label in candidates}
    fillable_features = [
        name for name, mask in unknown_masks.items() if mask.mean() >= MIN_UNKNOWN_SHARE
    ]
    fillable_features.sort(key=lambda name: -unknown_masks[name].mean())
    for name in fillable_features[:MAX_CANDIDATES]:
        precisions[name] = estimate_precision(
            {other_name: mask for other_name, mask in unknown_masks.items() if other_name != name}
        )
    improvements = [item for item in precisions.items() if item[1] >= as_filled + MIN_GAIN]
    all_known = estimate_precision({}) if unknown_masks else as_filled
    return PrecisionEstimates(as_filled, all_known, sorted(improvements, key=lambda item: -item[1]))


def _build_census_features(training: pd.DataFrame) -> dict[str, pd.Series[str]]:
    """Return a string column for each potential feature whose Census columns `training` has.

    The keys are descriptions, such as "a job title". A feature of two Census columns, state and
    PUMA, joins their values with "/".
    """
    columns = {}
    for label, headers in CENSUS_CANDIDATES.items():
        if all(_CANDIDATE + header in training for header in headers):
            first_column, *other_columns = (
                training[_CANDIDATE + header].astype("str") for header in headers
            )
            columns[label] = (
                first_column.str.cat(other_columns[0], sep="/") if other_columns else first_column
            )
    return columns


def _encode_sample(project: Project, training: pd.DataFrame, candidates: list[str]) -> TrainingRows:
    """Encode `training` as a sample with only numeric and categorical columns.

    The sample has the project's features and the extra categorical columns named in `candidates`.
    An occupation code is treated as a category, a text is replaced by its out-of-fold score, and a
    salary band by an imputed salary.
    """
    category = Feature(type="category")
    settings = project.settings
    features = {
        name: category if feature.type == "occupation" else feature
        for name, feature in settings.features.items()
    }
    features |= dict.fromkeys(candidates, category)
    rows, summary = encode_rows(training, features)
    sample = draw_sample(make_in_memory_passes([rows]), summary, len(features)).rows
    sample = impute_banded_salaries(apply_top_code(sample, settings.training.top_code))
    return replace(fit_text_models(sample).rows, texts={})


def _mask_values(rows: TrainingRows, patterns: Mapping[str, Mask]) -> TrainingRows:
    """Return `rows` with values made unknown as often as they are among the consumers.

    `patterns` has a mask for each feature, of the consumers who lack it. Each row's hash selects
    one consumer, and the row loses the values that this consumer lacks. An unknown number becomes
    NaN, and an unknown category becomes a new level.
    """
    columns = dict(rows.columns)
    keys = dict(rows.keys)
    for name, mask in patterns.items():
        is_unknown = mask[rows.hashes % np.uint64(len(mask))]
        if name in keys:
            columns[name] = np.where(is_unknown, 0, columns[name].astype(np.int32) + 1)
            keys[name] = ["UNKNOWN", *keys[name]]
        else:
            columns[name] = np.where(is_unknown, np.nan, columns[name])
    return replace(rows, columns=columns, keys=keys)
