"""Assigning a status to each record of a batch: valid, invalid, or suppressed with a reason."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from pandera.pandas import DataFrameSchema

from topeka.consent.records.identity_columns import TIME, Identities
from topeka.erasure.tombstones import Tombstones
from topeka.identity.keys import Mask, get_id_keys
from topeka.schemas.row_errors import ValidationErrors, find_validation_errors
from topeka.schemas.score_file import FEATURE, AgeGroup, ConsentStatus, RecordStatus, Statuses
from topeka.schemas.source_rows import build_source_schema
from topeka.scoring.ages.age_groups import classify_ages
from topeka.scoring.columns import ScoringColumns
from topeka.sources.reading import Batch


@dataclass(frozen=True)
class ValidatedBatch:
    """A batch with each record's identity, status, validation errors and age group."""

    batch: Batch
    identities: Identities
    status: Statuses
    validation_errors: ValidationErrors
    age_groups: Statuses  # an AgeGroup for each record

    def has_status(self, status: RecordStatus) -> Mask:
        return np.equal(self.status, status.value)

    def select_valid_features(self, names: Iterable[str]) -> pd.DataFrame:
        """Return the features `names` of the valid records."""
        columns = {name: self.batch.frame[FEATURE + name] for name in names}
        frame = pd.DataFrame(columns, copy=False)
        is_valid = self.has_status(RecordStatus.VALID)
        return frame if is_valid.all() else frame[is_valid]


@dataclass(frozen=True)
class ConsumerValidator:
    """Validates batches of consumer records against the column settings and the tombstones."""

    columns: ScoringColumns
    tombstones: Tombstones
    # Whether a record that may belong to an erased person counts as erased. A scoring run keeps
    # such a record, and the blocklist suppresses it.
    excludes_linked_records: bool = False

    @cached_property
    def schema(self) -> DataFrameSchema:
        return build_source_schema(self.columns.columns, self.columns.checks, "consumers")

    def validate_batch(self, batch: Batch) -> ValidatedBatch:
        """Return `batch` with the status, validation errors and age group of each record."""
        identities = self.columns.identity.read_identities(batch)
        records = identities.records
        batch = batch.add_validation_errors(identities.has_invalid_time, TIME, "not a date")
        batch, age_groups = classify_ages(batch, self.columns, get_id_keys(records))
        validation_errors = find_validation_errors(batch, self.columns.columns, self.schema)
        # Each line overrides those above it, so a suppressed record is never quarantined.
        status = np.full(len(records), RecordStatus.VALID, np.int8)
        status[validation_errors.positions] = RecordStatus.INVALID
        status[age_groups == AgeGroup.MINOR.value] = RecordStatus.MINOR
        if not self.columns.admits_unknown_age:
            status[age_groups == AgeGroup.UNKNOWN.value] = RecordStatus.UNKNOWN_AGE
        consent_flags = np.zeros(len(records), np.uint8)
        for consent_column in self.columns.identity.consent_columns:
            consent_flags |= records[consent_column.status_column_name].to_numpy()
        status[consent_flags & ConsentStatus.SUPPRESSED.value != 0] = RecordStatus.NO_CONSENT
        status[consent_flags & ConsentStatus.OPT_OUT.value != 0] = RecordStatus.OPTED_OUT
        status[identities.is_malformed] = RecordStatus.INVALID
        if self.tombstones:
            matches = self.tombstones.match_records(records)
            is_erased = (
                matches.may_be_erased_person if self.excludes_linked_records else matches.is_erased
            )
            status[is_erased] = RecordStatus.ERASED
        return ValidatedBatch(batch, identities, status, validation_errors, age_groups)
