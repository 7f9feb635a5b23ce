"""Validates the training files as a retraining would, and fits a provisional model to a sample."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime

import pandas as pd
import pyarrow as pa

from topeka.checking.feature_value import list_unused_census_columns
from topeka.checking.reservoir import Reservoir
from topeka.config.project import Project
from topeka.errors import TopekaError
from topeka.evaluation.effects import Effect, compute_marginal_effects
from topeka.evaluation.profile import attach_profile
from topeka.parallel import map_in_threads
from topeka.progress import track_progress
from topeka.regression.fit import fit_model
from topeka.regression.missing_values.fallbacks import compute_imputed_value
from topeka.regression.model import Model
from topeka.regression.training_data.encoding import TrainingSummary
from topeka.regression.training_data.rows import make_in_memory_passes
from topeka.schemas.row_errors import EMPTY_VALIDATION_ERRORS
from topeka.sources.columns.conversions import (
    LOWER_BOUND_PREFIX,
    UNMAPPED_PREFIX,
    UPPER_BOUND_PREFIX,
)
from topeka.sources.reading import Input
from topeka.sources.split_groups import SplitGroup
from topeka.training.ingest import IngestSummary, encode_rows, encode_validated_rows
from topeka.training.pay_units import validate_single_pay_unit
from topeka.training.public_data import PublicData
from topeka.training.validation import TrainingValidator

# For each file, its row counts and validation errors, or the error that prevented reading it.
FileResults = dict[str, tuple[dict[str, int], pa.Table] | TopekaError]


@dataclass(frozen=True)
class TrainingCheck:
    """The results of checking the training source."""

    files: FileResults
    ingest_summary: IngestSummary
    sample: pd.DataFrame  # of the valid rows


@dataclass(frozen=True)
class ProvisionalFit:
    """A model fitted to a sample, which approximates the result of `topeka train` well enough to
    check consumer files.
    """

    model: Model
    effects: list[Effect]
    summary: TrainingSummary  # of all the rows
    occupation_names: dict[str, dict[str, str]]  # by feature, and then by Census code


def check_training(
    project: Project, public_data: PublicData, inputs: Sequence[Input], now: datetime
) -> TrainingCheck:
    """Read and validate every training input, and draw a sample of the valid rows.

    An error in an input is returned in the result, and not raised.
    """
    validator = TrainingValidator.from_project(project, public_data, now)
    sample = Reservoir()
    # Requesting a header under its aliased name would disable that alias.
    aliases = dict(project.settings.training.aliases)
    candidates = [
        replace(column, headers=tuple(aliases.get(header, header) for header in column.headers))
        for column in list_unused_census_columns(project.settings.features)
    ]
    validator = replace(validator, columns=(*validator.columns, *candidates))
    summary = IngestSummary()
    files = FileResults()
    sampled_columns = [
        prefix + column.name
        for column in validator.columns
        for prefix in ("", UNMAPPED_PREFIX, LOWER_BOUND_PREFIX, UPPER_BOUND_PREFIX)
    ]

    def validate_split_group(split_group: SplitGroup) -> tuple[pd.DataFrame, IngestSummary]:
        validated_rows = validator(split_group)
        _, batch_summary = encode_validated_rows(project, validated_rows)
        return validated_rows.valid.filter(sampled_columns), batch_summary

    for training_input in inputs:
        files[training_input.name] = Counter(total=0, valid=0), EMPTY_VALIDATION_ERRORS
        try:
            for valid_rows, batch_summary in track_progress(
                map_in_threads(
                    validate_split_group, validator.iterate_split_groups([training_input])
                )
            ):
                sample.add_rows(valid_rows)
                summary += batch_summary
        except TopekaError as error:
            files[training_input.name] = error
    files |= {
        name: result
        for name, result in summary.group_by_input().items()
        if not isinstance(files[name], TopekaError)
    }
    return TrainingCheck(files, summary, sample.get_sample())


def fit_provisional_model(
    project: Project, public_data: PublicData, training_check: TrainingCheck, now: datetime
) -> ProvisionalFit:
    """Fit a model to the sample in `training_check`, raising the errors that a retraining would.

    Fallback models are skipped, because they are slow to fit and do not affect the checks.
    """
    settings = project.settings
    validate_single_pay_unit(training_check.ingest_summary.units, settings.training.target)
    rows, summary = encode_rows(training_check.sample, settings.features)
    features_without_fallbacks = {
        name: feature_settings.model_copy(update={"empty": None})
        for name, feature_settings in settings.features.items()
    }
    fit = fit_model(
        make_in_memory_passes([rows]),
        summary,
        features_without_fallbacks,
        settings.model,
        settings.training.top_code,
        public_data.references,
    )
    fit = attach_profile(fit, settings.get_adult_bounds(now.year))
    imputed_values = {
        name: compute_imputed_value(fit.model, fit.sample, name)
        for name, feature_settings in settings.features.items()
        if feature_settings.empty == "unknown"
    }
    effects = compute_marginal_effects(fit, 0.0, lambda _, level: level)
    occupation_names = {
        feature: {
            code: catalog.names[links[0]] for code, links in catalog.occupations_by_key.items()
        }
        for feature, catalog in public_data.occupation_catalogs.items()
    }
    return ProvisionalFit(
        replace(fit.model, imputed_values=imputed_values),
        effects,
        training_check.ingest_summary.summary,
        occupation_names,
    )
