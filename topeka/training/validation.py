"""Classifies each training row as valid, unlabelled, filtered, quarantined or erased."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import date, datetime
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
import pandera.pandas as pandera
import pyarrow as pa

from topeka.config.consumers import MIN_ADULT_AGE, PersonSource
from topeka.config.conversion import Conversion
from topeka.config.headers import normalize_header
from topeka.config.model import Feature
from topeka.config.project import Project
from topeka.config.training import Training
from topeka.consent.suppression_list import (
    CONTACT_COLUMNS,
    list_identifier_columns,
    select_identifiers,
)
from topeka.erasure.tombstones import Tombstones, read_tombstones
from topeka.identity.identifiers import compute_identifiers
from topeka.identity.keys import Mask, to_string_array
from topeka.regression.columns import factorize_column
from topeka.schemas.row_errors import find_validation_errors
from topeka.schemas.score_file import CONSUMER_ID
from topeka.schemas.source_rows import build_source_schema
from topeka.sources.columns.conversions import (
    LOWER_BOUND_PREFIX,
    UNMAPPED_PREFIX,
    UPPER_BOUND_PREFIX,
)
from topeka.sources.columns.features import FeatureColumns, evaluate_condition, get_month_start
from topeka.sources.parsing.bands import is_no_answer
from topeka.sources.reading import Batch, Column, ColumnMatcher, Input, split_input
from topeka.sources.split_groups import SplitGroup, group_splits
from topeka.training.pay_units import UnitTotals, is_possible_unit_header
from topeka.training.public_data import PublicData

TARGET, WEIGHT, _WHERE, _UNIT = "@target", "@weight", "@where ", "@unit "
_NO_NAMED_COLUMNS = PersonSource(source="training")
_AGE, _INFLATION = "@census age", "@census inflation"
ROW_COUNT_KEYS = ("total", "valid", "unlabelled", "quarantined")


@dataclass(frozen=True)
class RowOutcomes:
    """The row counts by outcome and the validation errors, for one input's rows in a batch."""

    source: str
    row_counts: dict[str, int]
    validation_errors: pa.Table


@dataclass(frozen=True)
class ValidatedRows:
    """The result of validating one batch of training rows."""

    valid: pd.DataFrame
    outcomes: list[RowOutcomes]  # for each input in the batch
    units: dict[str, UnitTotals]  # by the header of each column that may give a salary's unit


@dataclass(frozen=True)
class TrainingValidator:
    """Reads and validates batches of training rows.

    It is self-contained, so that it can be sent to workers.
    """

    project: Project
    tombstones: Tombstones
    columns: tuple[Column, ...]
    today: date

    @classmethod
    def from_project(cls, project: Project, public_data: PublicData, now: datetime) -> Self:
        as_of = project.settings.training.as_of
        reference_date = as_of if isinstance(as_of, date) else now.astimezone().date()
        return cls(
            project,
            read_tombstones(project).require_complete(),
            tuple(_iterate_training_columns(project, public_data, now)),
            reference_date,
        )

    @property
    def training(self) -> Training:
        return self.project.settings.training

    @cached_property
    def schema(self) -> pandera.DataFrameSchema:
        """The pandera schema of the features, the target and the weight."""
        specs = {**self.project.settings.features, TARGET: Feature(type="number", optional=True)}
        if self.training.weight:
            specs[WEIGHT] = Feature(type="number", min=0)
        return build_source_schema(self.columns, specs, "training")

    def iterate_split_groups(self, inputs: list[Input]) -> Iterator[SplitGroup]:
        """Yield the split groups of `inputs`, with the columns that validation needs.

        These are the training columns, any column whose header suggests a currency or a pay period
        and, if there are tombstones, the id, email and phone columns.
        """
        source = self.training
        columns = [*self.columns]
        # A numeric column cannot name a unit, and a column that `where` tests is already filtered.
        excluded_columns = (
            column
            for column in columns
            if column.kind == "number" or column.name.startswith(_WHERE)
        )
        matchers = [
            ColumnMatcher(
                _UNIT,
                _UnitHeaderPredicate(
                    frozenset(header for column in excluded_columns for header in column.headers)
                ),
                True,
            )
        ]
        if self.tombstones:
            columns += list_identifier_columns(self.project, _NO_NAMED_COLUMNS)
            matchers.append(replace(CONTACT_COLUMNS, is_inspection_only=True))
        return group_splits(
            input_split
            for training_input in inputs
            for input_split in split_input(
                training_input, source, columns, source.shared_missing, matchers
            )
        )

    def __call__(self, split_group: SplitGroup) -> ValidatedRows:
        """Read and validate `split_group`.

        Returns its valid rows, each input's row counts and validation errors, and the salary totals
        by currency or pay period.
        """
        batch, is_erased = self._find_erased_rows(
            self._flag_unknown_bands(split_group.read_batch())
        )
        batch = _adjust_for_inflation(batch)
        validation_errors = find_validation_errors(batch, self.columns, self.schema)

        def get_error_mask(*labels: str) -> Mask:
            """Return a mask of the rows with a validation error in one of the columns `labels`.

            The label "" selects the errors of a whole row. Without `labels`, every error counts.
            """
            has_error = np.zeros(len(is_erased), bool)
            selection = np.isin(validation_errors.labels, labels) if labels else slice(None)
            has_error[validation_errors.positions[selection]] = True
            return has_error

        is_filtered = np.zeros_like(is_erased)
        if _AGE in batch.frame:  # minors are never scored
            is_filtered |= batch.frame[_AGE].to_numpy() < MIN_ADULT_AGE
        for name, condition in self.training.where.items():
            is_met = evaluate_condition(batch.frame[_WHERE + name], condition, self.today)
            is_filtered |= ~is_met & ~get_error_mask("", _WHERE + name)
        is_filtered &= ~is_erased
        # A row with an empty salary is unlabelled and not quarantined, even if its features are
        # invalid.
        is_unlabelled = np.isnan(batch.frame[TARGET].to_numpy()) & ~get_error_mask("", TARGET)
        is_unlabelled &= ~(is_erased | is_filtered)
        is_quarantined = get_error_mask() & ~(is_erased | is_filtered | is_unlabelled)
        is_valid = ~(is_erased | is_filtered | is_unlabelled | is_quarantined)
        masks = dict(
            zip(
                ROW_COUNT_KEYS,
                (np.ones_like(is_quarantined), is_valid, is_unlabelled, is_quarantined),
                strict=True,
            )
        )
        if self.training.where or self.training.dataset:
            masks["filtered"] = is_filtered
        if is_erased.any():
            masks["erased"] = is_erased
        outcomes = [
            RowOutcomes(
                source,
                {name: int(np.count_nonzero(mask[span])) for name, mask in masks.items()},
                validation_errors.select_rows(is_quarantined, span),
            )
            for source, span in batch.spans
        ]
        valid_rows = batch.frame if is_valid.all() else batch.frame[is_valid]
        units = {
            label.removeprefix(_UNIT): UnitTotals.from_column(
                valid_rows[label], valid_rows[TARGET].to_numpy()
            )
            for label in valid_rows.columns
            if label.startswith(_UNIT)
        }
        return ValidatedRows(valid_rows, outcomes, units)

    def _flag_unknown_bands(self, batch: Batch) -> Batch:
        """Return `batch` with a validation error for each salary that is neither one of
        `training.bands` nor a non-answer.
        """
        if not self.training.bands:
            return batch
        codes, texts = factorize_column(batch.frame[UNMAPPED_PREFIX + TARGET])
        is_unknown_band = np.array([bool(text) and not is_no_answer(text) for text in texts])
        return batch.add_validation_errors(is_unknown_band[codes], TARGET, "not one of the bands")

    def _find_erased_rows(self, batch: Batch) -> tuple[Batch, Mask]:
        """Return `batch` without the validation errors of its identifier columns, and a mask of the
        rows that may belong to an erased person.
        """
        is_erased = np.zeros(len(batch.frame), bool)
        if not self.tombstones:
            return batch, is_erased
        region = self.project.consumers.phone_region
        id_columns, emails, phones = select_identifiers(batch, _NO_NAMED_COLUMNS, region)
        for ids in map(to_string_array, id_columns or [pa.nulls(len(is_erased))]):
            records = pa.table(
                compute_identifiers(ids, emails, phones, region) | {CONSUMER_ID: ids}
            )
            is_erased |= self.tombstones.match_records(records).may_be_erased_person
        labels = ["", *(column.name for column in self.columns)]
        errors = batch.validation_errors
        return replace(batch, validation_errors=errors[errors["column"].isin(labels)]), is_erased


@dataclass(frozen=True)
class _UnitHeaderPredicate:
    """Tests whether a normalised header may name a column of currencies or pay periods.

    It is false for `excluded_headers`.
    """

    excluded_headers: frozenset[str]

    def __call__(self, key: str) -> bool:
        return is_possible_unit_header(key) and key not in map(
            normalize_header, self.excluded_headers
        )


def _iterate_training_columns(
    project: Project, public_data: PublicData, now: datetime
) -> Iterator[Column]:
    """Yield the columns to read: the features, the `where` columns, the target, the weight, and the
    Census age and inflation factor.
    """
    training, features = project.settings.training, project.settings.features
    reference_date = training.as_of if isinstance(training.as_of, date) else get_month_start(now)
    date_column = training.as_of if isinstance(training.as_of, str) else None
    feature_columns = FeatureColumns(
        "training", features, project.root, reference_date, date_column, public_data.area_lookups
    )
    remedy = 'If it has another name there, add training = "that name" to the feature {}.'
    area_remedy = 'Add training = {{ zip = "its column of ZIP codes" }} to the feature {}.'
    for name, feature in features.items():
        advice = area_remedy if feature.type == "area" else remedy
        yield feature_columns.build_feature_column(name, name, advice.format(name))
    for name, condition in training.where.items():
        yield feature_columns.build_condition_column(_WHERE + name, name, condition)
    # Band codes are mapped to text such as "100.00 - 200.00", which is then parsed as a band.
    band_texts = tuple(
        (code, f"{bounds[0]:.2f}" + (f" - {bounds[1]:.2f}" if bounds[1:] else "+"))
        for code, bounds in training.bands.items()
    )
    yield Column(
        TARGET,
        (training.target,),
        "number",
        "Correct [training] target.",
        conversion=Conversion(missing=training.missing, map=band_texts or None),
        with_ends=True,
    )
    if training.weight:
        yield Column(WEIGHT, (training.weight,), "number", "Correct [training] weight.")
    if training.dataset:
        yield Column(_AGE, ("AGEP",), "number")
        yield Column(_INFLATION, ("ADJINC",), "number", required=False)


def _adjust_for_inflation(batch: Batch) -> Batch:
    """Convert Census incomes to the survey year's dollars. ADJINC has six implied decimals."""
    if _INFLATION not in batch.frame:
        return batch
    factor = batch.frame[_INFLATION].fillna(1e6) / 1e6
    adjusted_columns = {
        name: batch.frame[name] * factor
        for name in (TARGET, LOWER_BOUND_PREFIX + TARGET, UPPER_BOUND_PREFIX + TARGET)
    }
    return replace(batch, frame=batch.frame.assign(**adjusted_columns))
