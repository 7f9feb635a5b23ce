"""Each id's latest consent status in the consent, opt-out and deletion columns.

If the order of the records is ambiguous, an opt-out counts if it is the latest status under any
possible order.
"""

from collections.abc import Sequence

import pyarrow as pa

from topeka.consent.columns import ConsentColumn
from topeka.consent.records.file_order import FileOrders
from topeka.relations import Relations, quote_literal, quote_name
from topeka.schemas.score_file import ConsentStatus
from topeka.sources.parsing.dates import SECONDS_PER_DAY
from topeka.storage.scores.records import (
    RECORD_POSITION,
    RECORD_TIME,
    build_file_table,
    build_latest_positions_query,
    list_columns,
)

SUPPRESSES = f"consent_status & {ConsentStatus.SUPPRESSED:d} > 0"
IS_OPT_OUT = f"consent_status & {ConsentStatus.OPT_OUT:d} > 0"
IS_YES = f"consent_status = {ConsentStatus.YES:d}"
IS_EXPLICIT = f"({IS_OPT_OUT} OR {IS_YES})"

_COLUMNS = (
    "origin, id_key, loose_key, source_key, row_number, updated, updated_day_first, consent_status"
)


def resolve_consent_statuses(
    relations: Relations, consent_columns: Sequence[ConsentColumn], orders: FileOrders
) -> None:
    """Define the relations `consent_statuses`, `orderings` and `suppressing_statuses`.

    `consent_statuses` has a row for each consent column of each record, with the column's name in
    `origin`. `orderings` has a row for each consumer file under each possible order of the records.

    `suppressing_statuses` has each id's latest status in each column, if that status suppresses the
    id, for each `file_order`. It also has, with `is_latest` false, each opt-out that no explicit
    yes has followed.
    """
    stored_columns = set(list_columns(relations))
    labels = [
        column.status_column_name
        for column in consent_columns
        if column.status_column_name in stored_columns
    ]
    relations.create_view(
        "consent_statuses",
        f"""SELECT {_COLUMNS} FROM (SELECT {_build_status_expressions(labels)}, * FROM records)
        WHERE consent_status != {ConsentStatus.UNREAD:d}""",
    )
    # A date without a time may be any moment of its day, so both ends of the day are tried.
    relations.create_table(
        "orderings",
        f"FROM file_orders, (VALUES (0), ({SECONDS_PER_DAY - 1})) AS ends(time_of_day)",
        file_orders=pa.concat_tables(
            build_file_table(files).append_column("file_order", pa.repeat(index, len(files)))
            for index, files in enumerate(orders.possible_orders)
        ),
    )
    relations.create_table(
        "repeated_statuses",
        f"""
        WITH repeated AS NOT MATERIALIZED (
            FROM consent_statuses SEMI JOIN repeated_ids USING (id_key))
        FROM repeated SEMI JOIN (FROM repeated WHERE {SUPPRESSES}) USING (origin, id_key)""",
    )
    explicit_statuses = f"(FROM repeated_statuses WHERE {IS_EXPLICIT})"
    relations.create_table(
        "repeated_suppressing_statuses",
        f"""
        SELECT *, true AS is_latest FROM ({build_latest_statuses_query("repeated_statuses")})
        WHERE {IS_OPT_OUT} OR ({SUPPRESSES} AND time_of_day = 0)
        UNION ALL
        SELECT *, false FROM ({build_latest_statuses_query(explicit_statuses)})
        WHERE {IS_OPT_OUT}""",
    )
    relations.create_view(
        "single_suppressing_statuses",
        f"""SELECT *, 0 AS file_order, true AS is_latest
        FROM consent_statuses ANTI JOIN repeated_ids USING (id_key) WHERE {SUPPRESSES}""",
    )
    columns = f"{_COLUMNS}, file_order, is_latest"
    relations.create_view(
        "suppressing_statuses",
        f"""SELECT {columns} FROM single_suppressing_statuses
        UNION ALL SELECT {columns} FROM repeated_suppressing_statuses""",
    )


def _build_status_expressions(labels: Sequence[str]) -> str:
    """Return an SQL select list that unpivots the consent status columns `labels`.

    It yields one row per record and column, with the column's name in `origin` and its value in
    `consent_status`.
    """
    origins = list(map(quote_literal, labels)) or ["''"]
    statuses = list(map(quote_name, labels)) or [f"{ConsentStatus.UNREAD:d}::UTINYINT"]
    # Without `unnest`, a filter on the status is pushed down into the scan.
    template = "unnest([{}])" if len(labels) > 1 else "{}"
    origin, status = (template.format(", ".join(items)) for items in (origins, statuses))
    return f"{origin} AS origin, {status} AS consent_status"


def build_shifted_time_expression(time: str) -> str:
    """Return SQL that adds the column `time_of_day` to the Unix time `time` if it is midnight.

    Such a value is a date without a time, which may stand for any moment of its day.
    """
    return f"({time} + if({time} % {SECONDS_PER_DAY} = 0, time_of_day, 0))"


def build_latest_statuses_query(relation: str) -> str:
    """Return a query for the latest row in `relation` of each id and consent column.

    There is one result for each possible order of the records in `orderings`. The columns `time`
    and `position` are added.
    """
    groups = "file_order, time_of_day, origin, id_key"
    # Only an opt-out can supersede a dated status without having a date itself.
    ordered_query = f"""
        SELECT *, {RECORD_POSITION} AS position,
            coalesce({build_shifted_time_expression(RECORD_TIME)},
                if({IS_OPT_OUT}, NULL, '-inf'::DOUBLE)) AS time
        FROM {relation} JOIN orderings USING (source_key)"""
    return (
        f"FROM ({ordered_query}) SEMI JOIN ({build_latest_positions_query(ordered_query, groups)}) "
        f"USING ({groups}, position)"
    )


def count_unclear_statuses(
    relations: Relations, consent_columns: Sequence[ConsentColumn]
) -> dict[str, int]:
    """Count, by header, the ids whose latest value is not recognized as a yes or a no."""
    counts = dict(
        relations.fetch_rows(f"""
            SELECT origin, count(DISTINCT id_key) FROM suppressing_statuses
            WHERE consent_status & {ConsentStatus.UNCLEAR:d} > 0
                AND file_order = 0 AND is_latest AND id_key != 0
            GROUP BY origin""")
    )
    return {
        column.header: counts[column.status_column_name]
        for column in consent_columns
        if column.status_column_name in counts
    }


def count_order_dependent_opt_outs(relations: Relations) -> dict[int, int]:
    """Count the ids that would be opted out only under another order of the files.

    The result maps an index in `FileOrders.possible_orders` to the number of ids that are opted out
    in that order, but not suppressed in the chosen order.
    """
    return dict(
        relations.fetch_rows(f"""
            SELECT file_order, count(DISTINCT id_key) FROM repeated_suppressing_statuses
            ANTI JOIN (FROM repeated_suppressing_statuses WHERE file_order = 0)
            USING (origin, id_key)
            WHERE {IS_OPT_OUT} GROUP BY file_order ORDER BY file_order""")
    )
