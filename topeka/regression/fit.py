"""Fits a model, with its lookups and fallbacks, to encoded batches of training rows.

The first pass over the batches draws a sample, from which the knots, penalties and other design
choices are made. A second pass sums XᵀX and Xᵀy over all rows, for each fold. Every later fit,
including cross-validation, uses those sums. Texts, salary bands and occupations must first be
converted to numbers, so a model with any of them is fitted on the sample.
"""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from topeka.config.model import Feature, ModelSettings
from topeka.errors import TrainingError
from topeka.regression import weighted
from topeka.regression.disclosure_control import disclosure
from topeka.regression.disclosure_control.disclosure import (
    MIN_GROUP_SIZE,
)
from topeka.regression.fit_result import Fit
from topeka.regression.formula import Formula
from topeka.regression.lookups.areas import AreaLookup
from topeka.regression.lookups.occupation_fit import OccupationCatalog, encode_occupations
from topeka.regression.missing_values.fallbacks import fit_fallbacks
from topeka.regression.missing_values.informative_missingness import is_missingness_informative
from topeka.regression.missing_values.unknown_values import CrossValidatedModel
from topeka.regression.model import Lookup
from topeka.regression.selection import build_model, fit_and_select_model
from topeka.regression.target.bands import (
    apply_top_code,
    get_exact_salary_mask,
    impute_banded_salaries,
)
from topeka.regression.target.midpoints import compute_midpoints
from topeka.regression.target.missing_codes import validate_no_missing_codes
from topeka.regression.training_data.encoding import TrainingSummary
from topeka.regression.training_data.frequent_rows import draw_sample
from topeka.regression.training_data.rows import (
    FOLD_COUNT,
    HELD_OUT_FOLD,
    Passes,
    TrainingRows,
)
from topeka.regression.training_data.sampling import MAX_RANK, collect_sample

MAX_FEATURES = 500


def fit_model(
    passes: Passes,
    summary: TrainingSummary,
    features: Mapping[str, Feature],
    settings: ModelSettings,
    top_code: float | None = None,
    references: Mapping[str, AreaLookup | OccupationCatalog] = {},
) -> Fit:
    """Fit the model, its hold-out model and its fallbacks to the training rows.

    `passes(function)` applies `function` to every batch of those rows, and `summary` has their
    statistics. A salary at or above `top_code` is treated as "`top_code` or more". `references` has
    the public data for each feature of type "area" or "occupation". Raises TrainingError if the
    data cannot be fitted.
    """
    _validate_training_size(summary, features)
    drawn_sample = draw_sample(passes, summary, len(features))
    sample = drawn_sample.rows
    lookups = dict[str, Lookup]()
    exact_rows = sample.filter_rows(get_exact_salary_mask(sample) & (sample.target != top_code))
    validate_no_missing_codes(exact_rows.target, exact_rows.person_counts)
    reported_salaries = sample.target
    if sample.upper_bounds is not None:
        reported_salaries = compute_midpoints(sample.target, sample.upper_bounds)
    informative_features = [
        name
        for name in features
        if is_missingness_informative(
            sample.get_empty_mask(name), reported_salaries, sample.person_counts
        )
    ]
    sample = apply_top_code(sample, top_code)
    needs_encoding = bool(sample.texts) or sample.upper_bounds is not None
    sample = impute_banded_salaries(sample)
    for name, reference in references.items():
        if isinstance(reference, AreaLookup):
            lookups[name] = replace(reference, pumas=np.empty(0), puma_indices=np.empty(0))
        else:
            sample, lookups[name] = encode_occupations(sample, name, reference)
            needs_encoding = True
    if needs_encoding:
        fit = fit_and_select_model(sample, None, summary, settings)
    elif drawn_sample.max_rank < MAX_RANK:
        held_out = collect_sample(
            drawn_sample.passes,
            sample.keys,
            drawn_sample.max_rank * FOLD_COUNT,
            range(HELD_OUT_FOLD, FOLD_COUNT),
        )
        fit = replace(
            fit_and_select_model(sample, drawn_sample.passes, summary, settings), held_out=held_out
        )
    else:
        fit = fit_and_select_model(sample, None, summary, settings)

    def fit_submodel(rows: TrainingRows) -> CrossValidatedModel:
        """Fit a fallback model to `rows`. If they have no features, it predicts the mean."""
        if not rows.columns and not rows.texts:
            mean = float(
                disclosure.round_values([weighted.compute_mean(rows.target, rows.weights)])[0]
            )
            predicted = np.full(len(rows), mean)
            model = build_model("plane", Formula(mean, {}), predicted, rows)
            return CrossValidatedModel(model, rows, predicted)
        submodel_settings = (
            ModelSettings(kind="plane") if settings.kind == "plane" else ModelSettings()
        )
        return fit_and_select_model(
            rows, None, summary, submodel_settings, with_hold_out=False
        ).to_cross_validated_model()

    unknown_features = [name for name, feature in features.items() if feature.empty == "unknown"]
    submodels = fit_fallbacks(
        fit.to_cross_validated_model(), sample, unknown_features, fit_submodel
    )
    model = replace(
        submodels[0].model, informative_missing_features=informative_features, lookups=lookups
    )
    return replace(fit, model=model, submodels=submodels)


def _validate_training_size(summary: TrainingSummary, features: Mapping[str, Feature]) -> None:
    """Raise TrainingError for no positive weight, under five rows, or over 500 features."""
    if not len(summary.lowest_ranks):
        raise TrainingError(
            "No valid training row has a weight above zero. Check the source and training.weight."
        )
    if summary.row_count < MIN_GROUP_SIZE:
        raise TrainingError(
            f"The training source has {summary.row_count} valid rows, and at least "
            f"{MIN_GROUP_SIZE} are required: a model of fewer rows would disclose their salaries. "
            "Add rows."
        )
    if len(features) > MAX_FEATURES:
        raise TrainingError(
            f"[features] lists {len(features)} features, and the limit is {MAX_FEATURES}. Remove "
            "the least useful ones."
        )
