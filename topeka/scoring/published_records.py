"""Loading the records that the last scoring run published."""

from topeka.consent.opt_outs import Workspace
from topeka.identity.persons import resolve_persons
from topeka.relations import Relations, scan_parquet
from topeka.storage.scores.parquet import is_readable
from topeka.storage.scores.records import (
    build_linked_records_query,
    load_records,
    resolve_latest_records,
)

PUBLISHED_NAMESPACE = "published"
# The ids that were suppressed in the last run, or are suppressed now.
MERGED_BLOCKLIST_QUERY = """
    SELECT id_key, max(reason) AS reason
    FROM (FROM published.last_blocklist UNION ALL FROM main.blocklist) GROUP BY id_key"""


def load_published_records(workspace: Workspace) -> Relations:
    """Return a namespace with the published `records`, and their blocklist as `last_blocklist`."""
    relations = workspace.relations.create_namespace(PUBLISHED_NAMESPACE)
    manifest = workspace.manifest
    load_records(relations, workspace.score_directory, manifest.files)
    relations.create_view("linked_records", build_linked_records_query([PUBLISHED_NAMESPACE]))
    path = workspace.score_directory / manifest.blocklist
    relations.create_view(
        "last_blocklist",
        f"FROM {scan_parquet([path])}"
        if manifest.blocklist and is_readable(path)
        else "SELECT 0::UBIGINT AS id_key, 0::TINYINT AS reason LIMIT 0",
    )
    return relations


def resolve_published_records(workspace: Workspace, relations: Relations) -> None:
    """Find the latest record and the person of each id in the published records.

    Defines `latest_positions` and `persons` in `relations`, the namespace from
    `load_published_records`. If the consumer files are unchanged, nothing is defined, and queries
    use the current source's relations, which must already exist.
    """
    if workspace.relations.fetch_value(
        """SELECT count(*) FROM (
            (FROM main.source_files EXCEPT FROM published.source_files)
            UNION ALL FROM replaced.source_files)"""
    ):
        resolve_latest_records(relations)
        resolve_persons(relations)
