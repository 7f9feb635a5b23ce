"""The sequence of steps by which every command decides who may be contacted."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

import pyarrow as pa
import sqlalchemy as sa

from topeka.config.project import Project
from topeka.consent import opt_out_ledger
from topeka.consent.blocklist import build_blocklist
from topeka.consent.columns import list_consent_columns
from topeka.consent.coverage import validate_coverage
from topeka.consent.records.current_source import CurrentSource, read_current_source
from topeka.consent.records.file_order import FileOrders, infer_file_orders
from topeka.consent.resubscription import apply_resubscriptions
from topeka.consent.statuses import count_unclear_statuses, resolve_consent_statuses
from topeka.consent.suppression_list import SuppressionList, read_suppression_list
from topeka.erasure.tombstones import Tombstones, read_tombstones
from topeka.errors import TopekaError
from topeka.identity.keys import Keys
from topeka.identity.persons import resolve_persons
from topeka.relations import Relations, open_relations
from topeka.storage.ledger import StoredLedger, load_ledger, save_ledger
from topeka.storage.manifest import ConsumerFile, Manifest, read_manifest
from topeka.storage.scores.parquet import create_scratch_directory, get_score_directory
from topeka.storage.scores.records import (
    build_file_table,
    build_linked_records_query,
    load_records,
    resolve_latest_records,
)


@dataclass(frozen=True)
class Workspace:
    """One command's DuckDB relations and directories, with the stored state that it starts from."""

    project: Project
    manifest: Manifest
    tombstones: Tombstones
    relations: Relations
    score_directory: Path
    scratch_directory: Path


@dataclass(frozen=True)
class OptOuts:
    """The counts, read errors and file order that `resolve_opt_outs` returns.

    The opt-outs themselves and the blocklist are DuckDB relations in `workspace`.
    """

    workspace: Workspace
    orders: FileOrders
    ledger: StoredLedger
    problems: list[TopekaError]  # the inputs that could not be read completely
    listed_count: int  # entries on the suppression list
    matched_count: int  # entries that match an id
    missing_count: int  # recorded opt-outs that are in no source
    unclear_counts: dict[str, int]  # by column, the ids whose value is neither a yes nor a no

    def require_complete(self) -> None:
        """Raise an error if an input was not fully read, or an opt-out could be missed."""
        if self.problems:
            raise self.problems[0]
        validate_coverage(self.workspace.relations, self.workspace.project, self.orders)

    def store_ledger(self, connection: sa.Connection) -> None:
        """Write the updated opt-out ledger in the transaction of `connection`."""
        save_ledger(connection, self.workspace.relations, self.workspace.project, self.ledger)


@contextmanager
def open_workspace(project: Project) -> Iterator[Workspace]:
    """Yield a Workspace with the manifest and tombstones. The caller holds the scoring lock."""
    manifest = read_manifest(project)
    tombstones = read_tombstones(project)
    with create_scratch_directory(project) as directory, open_relations(directory) as relations:
        yield Workspace(
            project, manifest, tombstones, relations, get_score_directory(project), directory
        )


def resolve_current_opt_outs(
    workspace: Workspace, now: datetime, edit_ledger: Callable[[], None] = lambda: None
) -> OptOuts:
    """Read the current consumer source and suppression list, and call `resolve_opt_outs`.

    This is for commands other than scoring, so no record is scored and later consent reverses no
    opt-out. `edit_ledger` may change `ledger_opt_outs` before the opt-outs take effect.
    """
    source = read_current_source(
        workspace.project, workspace.manifest, workspace.tombstones, workspace.scratch_directory
    )
    suppression_list = read_suppression_list(workspace.project)
    return resolve_opt_outs(workspace, source, suppression_list, now, False, edit_ledger)


def resolve_opt_outs(
    workspace: Workspace,
    source: CurrentSource,
    suppression_list: SuppressionList,
    now: datetime,
    is_scoring: bool,
    edit_ledger: Callable[[], None] = lambda: None,
) -> OptOuts:
    """Determine which ids are suppressed, from `source`, `suppression_list` and the ledger.

    Defines `records`, `persons`, `ledger_opt_outs` and `blocklist` in `workspace`, and writes
    nothing to the project's database. `edit_ledger` may change `ledger_opt_outs` before the
    opt-outs take effect.

    If `is_scoring` is true, later consent reverses an opt-out. That is limited to scoring runs,
    because only their guards validate a file's consent values. If it is false, the command acts on
    the published members, so ids are also linked through the published records of files that have
    since changed.
    """
    relations, consumers = workspace.relations, workspace.project.consumers
    consent_columns = list_consent_columns(consumers)
    orders = infer_file_orders(source.files, consumers.date_order)
    _load_source(workspace, orders.chosen, links_replaced_records=not is_scoring)
    relations.load_table("list_entries", suppression_list.entries)
    ledger = load_ledger(relations, workspace.project, workspace.scratch_directory)

    resolve_latest_records(relations)
    resolve_consent_statuses(relations, consent_columns, orders)
    opt_out_ledger.define_anonymous_opt_outs(relations)
    opt_out_ledger.merge_opt_outs(relations, now)
    if is_scoring:
        apply_resubscriptions(relations, consumers, orders.chosen)
    _drop_erased_opt_outs(workspace)
    edit_ledger()
    opt_out_ledger.collect_identifiers(relations)
    resolve_persons(relations, "other_identifiers")
    opt_out_ledger.match_identifiers(relations)
    build_blocklist(relations, consumers.unknown_age == "adult")

    problems = [suppression_list.problem, *source.problems, ledger.problem]
    return OptOuts(
        workspace,
        orders,
        ledger,
        [problem for problem in (*problems, workspace.tombstones.problem) if problem],
        *opt_out_ledger.count_list_matches(relations),
        opt_out_ledger.count_missing_opt_outs(relations),
        count_unclear_statuses(relations, consent_columns),
    )


def _load_source(
    workspace: Workspace, files: Sequence[ConsumerFile], links_replaced_records: bool
) -> None:
    """Define `records` over `files`, and three views for comparing and linking records.

    `replaced_records` has the published records whose file has since changed or been removed, and
    `unchanged_records` has the other published records. `linked_records` is the input for linking
    ids into persons: the current records, plus the replaced ones if `links_replaced_records` is
    true.
    """
    relations, directory = workspace.relations, workspace.score_directory
    load_records(relations, directory, files)
    current_files = {(file.name, file.score_files) for file in files}
    replaced_files = [
        file
        for file in workspace.manifest.files
        if (file.name, file.score_files) not in current_files
    ]
    load_records(relations.create_namespace("replaced"), directory, replaced_files)
    relations.create_view("replaced_records", "FROM replaced.records")
    unchanged_files = [
        file for file in workspace.manifest.files if (file.name, file.score_files) in current_files
    ]
    relations.load_table("unchanged_files", build_file_table(unchanged_files))
    relations.create_view(
        "unchanged_records", "FROM records SEMI JOIN unchanged_files USING (source_key)"
    )
    namespaces = ["main", "replaced"] if links_replaced_records else ["main"]
    relations.create_view("linked_records", build_linked_records_query(namespaces))


def _drop_erased_opt_outs(workspace: Workspace) -> None:
    """Delete erased ids' opt-outs that are in no source, since tombstones replace them."""
    if workspace.tombstones:
        relations = workspace.relations
        keys: Keys = relations.fetch_array(
            "SELECT entry_key FROM ledger_opt_outs WHERE NOT is_current"
        )
        relations.execute(
            "DELETE FROM ledger_opt_outs WHERE entry_key IN (FROM erased_ids)",
            erased_ids=pa.table({"id_key": keys[workspace.tombstones.contains_keys(keys)]}),
        )
