"""The population: every record of the consumer source, with its current status."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

import pyarrow as pa

from topeka.relations import Relations, quote_name
from topeka.schemas.row_errors import (
    EMPTY_VALIDATION_ERRORS,
    has_too_many_invalid_rows,
    validate_invalid_row_count,
)
from topeka.schemas.score_file import SUPPRESSION_REASONS, WHERE, RecordStatus
from topeka.storage.scores.records import SOURCE, list_columns


@dataclass(frozen=True)
class Population:
    """The current records and their counts by status.

    `relations` has the views `population`, with every record, and `valid_records`.
    """

    relations: Relations
    status_counts: list[int]  # indexed by RecordStatus
    id_count: int  # distinct ids

    @cached_property
    def validation_errors(self) -> pa.Table:
        """The validation errors of the invalid records that are their id's latest record."""
        errors = self.all_validation_errors
        return errors.filter(errors["is_latest"]).drop_columns("is_latest")

    @cached_property
    def all_validation_errors(self) -> pa.Table:
        """The validation errors of both the quarantined and the superseded records."""
        return fetch_validation_errors(self.relations)

    def release_memory(self) -> None:
        """Drop the table `record_statuses`, after which `valid_records` cannot be queried."""
        self.relations.execute("DROP TABLE record_statuses")


def define_population(relations: Relations) -> None:
    """Define the view `population` from `records`, `latest_positions` and `blocklist`.

    The column `own_status` applies the blocklist to the stored status, and `status` also marks the
    records that a later one supersedes.
    """
    status = RecordStatus
    relations.create_view(
        "population",
        f"""
        SELECT records.* RENAME (status AS stored_status),
            CASE
                WHEN reason IS NULL OR is_malformed THEN records.status
                WHEN records.status BETWEEN {status.MINOR} AND {status.ERASED}
                    THEN greatest(records.status, reason)
                -- A malformed row may hide this id's opt-out, so its consent is unknown.
                WHEN reason = {status.INVALID} THEN {status.NO_CONSENT}
                ELSE reason
            END::TINYINT AS own_status,
            coalesce(
                latest.source_key = records.source_key AND latest.row_number = records.row_number,
                true) AS is_latest,
            if(is_latest OR records.status IN ({status.ERASED}, {status.SUSPECT}),
                own_status, {status.SUPERSEDED})::TINYINT AS status
        FROM records
        LEFT JOIN blocklist USING (id_key) LEFT JOIN latest_positions AS latest USING (id_key)""",
    )


def load_population(relations: Relations) -> Population:
    """Define the views `population` and `valid_records`, and count the records by status.

    The statuses, the scores and the columns that audience rules test are materialised.
    """
    define_population(relations)
    where_columns = [quote_name(name) for name in list_columns(relations) if name.startswith(WHERE)]
    relations.create_table(
        "record_statuses",
        f"SELECT {', '.join(['id_key, status, is_latest, salary, fallback', *where_columns])} "
        "FROM population",
    )
    relations.create_view(
        "valid_records", f"FROM record_statuses WHERE status = {RecordStatus.VALID}"
    )
    status_counts, total_id_count = [0] * len(RecordStatus), 0
    for status, record_count, id_count in relations.fetch_rows(
        "SELECT status, count(*), count(*) FILTER (is_latest AND id_key != 0) "
        "FROM record_statuses GROUP BY status"
    ):
        status_counts[status] = record_count
        total_id_count += 0 if status == RecordStatus.SUSPECT else id_count
    return Population(relations, status_counts, total_id_count)


def fetch_validation_errors(relations: Relations) -> pa.Table:
    """Return the invalid records' errors, with `source` and `is_latest`, in row order."""
    has_invalid_query = f"SELECT count(*) > 0 FROM records WHERE status = {RecordStatus.INVALID}"
    return relations.fetch_table(f"""
        SELECT source, unnest(faults, recursive := true), is_latest
        FROM (
            SELECT source_key, faults, is_latest FROM population
            WHERE {relations.fetch_value(has_invalid_query)} -- if false, the joins are skipped
                AND stored_status = {RecordStatus.INVALID} AND own_status = {RecordStatus.INVALID}
        ) JOIN source_files USING (source_key)
        ORDER BY ALL""")


def split_errors_by_source(validation_errors: pa.Table) -> Iterator[tuple[str, pa.Table]]:
    """Yield each consumer file's name and its rows of `validation_errors`.

    `validation_errors` must be sorted by its `source` column.
    """
    start = 0
    for group in validation_errors[SOURCE].value_counts().to_pylist():
        rows = validation_errors.slice(start, group["counts"]).select(
            EMPTY_VALIDATION_ERRORS.column_names
        )
        yield group["values"], rows.cast(EMPTY_VALIDATION_ERRORS.schema)
        start += group["counts"]


def count_rows_by_source(relations: Relations) -> dict[str, dict[str, int]]:
    """Return each consumer file's total, valid, suppressed and quarantined row counts.

    A record that a later one supersedes is counted by its own status, so "superseded" is always 0.
    """
    counts = {
        source: [0] * len(RecordStatus)
        for (source,) in relations.fetch_rows("SELECT source FROM source_files ORDER BY file_index")
    }
    for source, status, count in relations.fetch_rows("""
        SELECT source, own_status, count FROM source_files JOIN (
            SELECT source_key, own_status, count(*) AS count FROM population GROUP BY ALL
        ) USING (source_key)"""):
        counts[source][status] = count
    return {source: summarise_status_counts(file_counts) for source, file_counts in counts.items()}


def validate_invalid_row_share(population: Population) -> None:
    """Raise an error if any consumer file has too many invalid rows."""
    errors_by_source = dict(split_errors_by_source(population.all_validation_errors))
    # A file has at least one error per invalid row, so this rules out most runs without a query.
    if any(
        has_too_many_invalid_rows(len(table), len(table)) for table in errors_by_source.values()
    ):
        for source, source_counts in count_rows_by_source(population.relations).items():
            validate_invalid_row_count(
                source,
                source_counts["total"],
                source_counts["quarantined"],
                errors_by_source.get(source, EMPTY_VALIDATION_ERRORS),
            )


def summarise_status_counts(status_counts: list[int]) -> dict[str, int]:
    """Return the total, valid, superseded, suppressed and quarantined counts for a run summary."""
    return {
        "total": sum(status_counts) - status_counts[RecordStatus.SUSPECT],
        "valid": status_counts[RecordStatus.VALID],
        "superseded": status_counts[RecordStatus.SUPERSEDED],
        "suppressed": sum(count_suppressed_by_reason(status_counts).values()),
        "quarantined": status_counts[RecordStatus.INVALID],
    }


def count_suppressed_by_reason(status_counts: list[int]) -> Mapping[str, int]:
    return {name: status_counts[status] for name, status in SUPPRESSION_REASONS.items()}
