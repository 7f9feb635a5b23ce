"""Reads and validates the training source once, and writes it to disk as encoded batches.

The fit then iterates over those batches several times.
"""

import pickle
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial
from pathlib import Path
from uuid import uuid4

import pandas as pd
import pyarrow as pa

from topeka.config.model import Feature
from topeka.config.project import Project
from topeka.errors import SourceError
from topeka.parallel import Executor
from topeka.progress import track_progress
from topeka.regression.training_data.encoding import TrainingSummary, encode_batch
from topeka.regression.training_data.rows import TrainingRows
from topeka.schemas.row_errors import summarize_validation_errors, validate_invalid_row_count
from topeka.sources.columns.conversions import LOWER_BOUND_PREFIX, UPPER_BOUND_PREFIX
from topeka.sources.split_groups import SplitGroup
from topeka.training.exposure import Provenance, count_erasure_hashes
from topeka.training.identifier_columns import has_identifier_column
from topeka.training.pay_units import UnitTotals, validate_single_pay_unit
from topeka.training.public_data import PublicData
from topeka.training.validation import (
    ROW_COUNT_KEYS,
    TARGET,
    WEIGHT,
    RowOutcomes,
    TrainingValidator,
    ValidatedRows,
)


@dataclass(frozen=True)
class TrainingData:
    """The valid training rows on disk, their counts by outcome, and each input's errors."""

    summary: TrainingSummary
    batch_paths: list[Path]
    row_counts: dict[str, int]
    validation_errors: dict[str, pa.Table]
    provenance: Provenance

    def map_batches[T](
        self, executor: Executor, function: Callable[[TrainingRows], T]
    ) -> Iterator[T]:
        """Apply `function` to every stored batch on `executor`, and yield the results in order."""
        return track_progress(
            executor(partial(_apply_to_spooled_batch, function), self.batch_paths),
            len(self.batch_paths),
        )


@dataclass(frozen=True)
class IngestSummary:
    """The statistics of some batches of training rows, which can be added across batches.

    They are the summary that a fit needs, each input's row counts and errors, and the salary totals
    by currency or pay period.
    """

    summary: TrainingSummary = field(default_factory=TrainingSummary)
    outcomes: tuple[RowOutcomes, ...] = ()
    units: dict[str, UnitTotals] = field(default_factory=dict)

    def __add__(self, other: IngestSummary) -> IngestSummary:
        units = {
            name: self.units.get(name, UnitTotals()) + totals
            for name, totals in other.units.items()
        }
        return IngestSummary(
            self.summary + other.summary, self.outcomes + other.outcomes, self.units | units
        )

    def group_by_input(self) -> dict[str, tuple[dict[str, int], pa.Table]]:
        """Return each input's row counts and validation errors, by input name."""
        outcomes_by_input = defaultdict(list)
        for outcome in self.outcomes:
            outcomes_by_input[outcome.source].append(outcome)
        return {
            name: (
                _sum_row_counts(outcome.row_counts for outcome in outcomes),
                pa.concat_tables(outcome.validation_errors for outcome in outcomes),
            )
            for name, outcomes in outcomes_by_input.items()
        }


def ingest_training_source(
    project: Project, public_data: PublicData, directory: Path, executor: Executor, now: datetime
) -> TrainingData:
    """Validate and encode the training source, and write its valid rows to `directory`.

    Raises SourceError if there is no input or no valid row, or if an input has too many invalid
    rows. Raises TrainingError if the salaries are in several units.
    """
    source = project.settings.training
    if not (inputs := public_data.find_training_inputs(project)):
        raise SourceError(
            f"No file matches {source.source}. Add one, or correct [training] source."
        )
    # Counted before the validator reads them, so that a concurrent erasure counts as a later one.
    erasure_hash_count = count_erasure_hashes(project)
    has_identifiers = False
    validator = TrainingValidator.from_project(project, public_data, now)
    summary = IngestSummary()
    batch_paths = []
    for path, batch_summary, headers in track_progress(
        executor(
            partial(_spool_batch, validator, directory), validator.iterate_split_groups(inputs)
        )
    ):
        summary += batch_summary
        batch_paths.append(path)
        has_identifiers |= has_identifier_column(headers, project.consumers)
    errors_by_input = {}
    for name, (input_counts, validation_errors) in summary.group_by_input().items():
        validate_invalid_row_count(
            name, input_counts["total"], input_counts["quarantined"], validation_errors
        )
        errors_by_input[name] = validation_errors
    row_counts = _sum_row_counts(outcome.row_counts for outcome in summary.outcomes)
    if not row_counts["valid"]:
        raise _build_no_valid_rows_error(project, row_counts, list(errors_by_input.values()))
    validate_single_pay_unit(summary.units, source.target)
    provenance = Provenance(erasure_hash_count, has_identifiers or "erased" in row_counts)
    return TrainingData(summary.summary, batch_paths, row_counts, errors_by_input, provenance)


def encode_validated_rows(
    project: Project, validated_rows: ValidatedRows
) -> tuple[TrainingRows, IngestSummary]:
    """Encode the valid rows of one batch, and return them with the batch's summary."""
    rows, summary = encode_rows(validated_rows.valid, project.settings.features)
    return rows, IngestSummary(summary, tuple(validated_rows.outcomes), validated_rows.units)


def encode_rows(
    valid_rows: pd.DataFrame, features: Mapping[str, Feature]
) -> tuple[TrainingRows, TrainingSummary]:
    """Encode a frame of valid rows, using its weight and salary-bound columns."""
    weight = valid_rows[WEIGHT].to_numpy() if WEIGHT in valid_rows else None
    lower_bounds, upper_bounds = (
        valid_rows[prefix + TARGET].to_numpy()
        for prefix in (LOWER_BOUND_PREFIX, UPPER_BOUND_PREFIX)
    )
    return encode_batch(valid_rows, lower_bounds, weight, features, upper_bounds)


def _sum_row_counts(counts: Iterable[dict[str, int]]) -> dict[str, int]:
    total = Counter(dict.fromkeys(ROW_COUNT_KEYS, 0))
    for row_counts in counts:
        total.update(row_counts)
    return dict(total)


def _build_no_valid_rows_error(
    project: Project, row_counts: dict[str, int], error_tables: list[pa.Table]
) -> SourceError:
    causes = [
        f" {line}." for table in error_tables[:1] for line in summarize_validation_errors(table)[:3]
    ]
    filtered_text = (
        f"{row_counts['filtered']:,} do not meet `where`, " if row_counts.get("filtered") else ""
    )
    return SourceError(
        f"The training source has no valid rows: of {row_counts['total']:,}, {filtered_text}"
        f"{row_counts['unlabelled']:,} have no {project.settings.training.target} and "
        f"{row_counts['quarantined']:,} are quarantined.{''.join(causes)} Check the file "
        "and [training]."
    )


def _spool_batch(
    validator: TrainingValidator, directory: Path, split_group: SplitGroup
) -> tuple[Path, IngestSummary, tuple[str, ...]]:
    """Validate and encode `split_group`, and write it to a new file in `directory`.

    Returns the file's path, the batch's summary and the input headers. The file holds a pickle and
    its out-of-band buffers, each prefixed with its length and padded to 8 bytes.
    """
    rows, summary = encode_validated_rows(validator.project, validator(split_group))
    path = directory / uuid4().hex
    arrays = list[pickle.PickleBuffer]()
    pickled_rows = pickle.dumps(rows, 5, buffer_callback=arrays.append)
    parts = [pa.py_buffer(pickled_rows), *(pa.py_buffer(array.raw()) for array in arrays)]
    with path.open("wb") as file:
        for part in parts:
            file.writelines([part.size.to_bytes(8, "little"), part, bytes(-part.size % 8)])
    return path, summary, split_group.headers


def _apply_to_spooled_batch[T](function: Callable[[TrainingRows], T], path: Path) -> T:
    """Load the pickled batch of training rows at `path`, and return `function` applied to it.

    The arrays are memory-mapped, so only the data that `function` accesses is read.
    """
    parts = []
    with pa.memory_map(str(path)) as file:
        while length_bytes := file.read(8):
            length = int.from_bytes(length_bytes, "little")
            parts.append(file.read_buffer(length + -length % 8)[:length])
    return function(pickle.loads(parts[0], buffers=parts[1:]))
