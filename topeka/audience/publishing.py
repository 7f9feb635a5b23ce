"""Publishing a scoring run: the members, their history, the quarantine and the manifest."""

from datetime import datetime
from functools import partial
from typing import Any

import pyarrow as pa

from topeka.audience.history import build_history
from topeka.audience.member_contacts import find_retired_contacts
from topeka.audience.pipeline import ScoringResult
from topeka.errors import log
from topeka.parallel import map_in_threads
from topeka.schemas.members import validate_members
from topeka.scoring.guards.absent_columns import collect_known_headers
from topeka.scoring.population import split_errors_by_source
from topeka.scoring.quarantine import compute_error_digests, update_quarantine
from topeka.storage.database import tables
from topeka.storage.database.bulk import BATCH_ROW_COUNT
from topeka.storage.database.connection import TARGET, open_transaction
from topeka.storage.database.runs import format_timestamp
from topeka.storage.files import sync_to_disk
from topeka.storage.manifest import Manifest, save_manifest
from topeka.storage.scores.compaction import compact_score_files
from topeka.storage.scores.parquet import get_score_directory, write_parquet


def publish_audiences(scoring: ScoringResult, facts: dict[str, Any], now: datetime) -> None:
    """Write the results of `scoring` to the project's tables in one transaction.

    They are the members, their history and former contacts, the quarantine, the opt-out ledger and
    the manifest. `facts` are aggregates for the report, which are stored in the manifest. The score
    files are compacted first.
    """
    context, population, diffs = scoring.context, scoring.population, scoring.diffs
    project, champion, previous_manifest = context.project, context.champion, context.manifest
    rules, timestamp = project.settings.audiences, format_timestamp(now)
    advertised_diffs = [diff for diff in diffs if diff.table == TARGET]
    history = build_history(context, population, advertised_diffs)
    retired_contacts = {
        diff.audience: find_retired_contacts(context, scoring.files, diff)
        for diff in advertised_diffs
    }
    errors_by_source = dict(split_errors_by_source(population.validation_errors))
    population.release_memory()
    directory = get_score_directory(project)
    manifest = Manifest(
        generation=previous_manifest.generation,
        model_version=champion.version,
        model_run=champion.run_id,
        columns_digest=context.columns.digest,
        identity_digest=context.columns.identity.digest,
        files=compact_score_files(directory, scoring.files),
        id_count=population.id_count,
        status_counts=tuple(population.status_counts),
        blocklist=write_parquet(directory, population.relations.fetch_table("FROM blocklist")),
        rules=rules,
        today=context.today,
        snapshots={
            f"{diff.table}/{diff.audience}": diff.snapshot_name
            for diff in diffs
            if diff.audience in rules
        },
        quarantine=compute_error_digests(errors_by_source),
        facts=facts,
        known_headers=collect_known_headers(
            context.columns, scoring.source.headers, previous_manifest.known_headers
        ),
        trends=scoring.trends,
    )
    sync_to_disk(directory)
    with open_transaction(project, write=True) as connection:
        save_manifest(connection, manifest)
        scoring.opt_outs.store_ledger(connection)
        for audience, change, reason, members in history:
            tables.write_history(connection, audience, change, reason, members, timestamp)
        for audience, contacts in retired_contacts.items():
            tables.write_former_contacts(connection, audience, contacts, timestamp)
        for diff in diffs:  # rows are sorted by the table's key, for faster inserts
            table, audience, rows = diff.table, diff.audience, diff.rows_to_write
            tables.remove_members(connection, table, audience, diff.left)
            batches = (
                rows.slice(start, BATCH_ROW_COUNT) for start in range(0, len(rows), BATCH_ROW_COUNT)
            )
            for batch in map_in_threads(partial(_validate_member_batch, audience), batches):
                tables.write_members(
                    connection, table, audience, batch, champion.version, timestamp
                )
        update_quarantine(
            connection, errors_by_source, previous_manifest.quarantine, manifest.quarantine
        )
    for diff in advertised_diffs:
        log.info("%s: %d entered and %d left", diff.audience, len(diff.entered), len(diff.left))


def _validate_member_batch(audience: str, members: pa.Table) -> pa.Table:
    """Validate `members` against the published schema, and return them unchanged."""
    validate_members(audience, members.to_pandas(use_threads=False))
    return members
