"""Reversing an opt-out when the same id has a later, explicit yes in the same column."""

from collections.abc import Sequence
from itertools import product

import pyarrow as pa

from topeka.config.consumers import Consumers
from topeka.consent.records.file_order import infer_file_orders
from topeka.consent.statuses import (
    IS_OPT_OUT,
    IS_YES,
    build_latest_statuses_query,
    build_shifted_time_expression,
)
from topeka.relations import Relations
from topeka.storage.manifest import ConsumerFile


def apply_resubscriptions(
    relations: Relations, consumers: Consumers, files: Sequence[ConsumerFile]
) -> None:
    """Delete from `ledger_opt_outs` each opt-out that later consent in the same column supersedes.

    The yes must be later under every possible order of the records.
    """
    relations.create_table(
        "candidate_statuses",
        """FROM consent_statuses SEMI JOIN (
            SELECT origin, entry_key AS id_key FROM ledger_opt_outs WHERE NOT is_in_source
        ) USING (origin, id_key)""",
    )
    if not relations.fetch_value("SELECT count(*) FROM candidate_statuses"):
        return
    latest_yes = build_latest_statuses_query(f"(FROM candidate_statuses WHERE {IS_YES})")
    relations.create_table(
        "opt_outs_with_yes",
        f"""
        SELECT origin, entry_key, follows_yes, yes.time AS yes_time,
            {build_shifted_time_expression("refused_at")} AS opt_out_time,
            yes.source AS yes_source, opt_out.source AS opt_out_source,
            (origin, entry_key, opt_out.source, opt_out.row_number) IN (
                SELECT origin, id_key, source, row_number
                FROM candidate_statuses JOIN source_files USING (source_key) WHERE {IS_OPT_OUT}
            ) AS is_superseded
        FROM ledger_opt_outs AS opt_out
        JOIN (SELECT *, id_key AS entry_key FROM ({latest_yes})) AS yes
        USING (origin, entry_key)""",
    )
    pairs = relations.fetch_rows(
        "SELECT DISTINCT yes_source, opt_out_source FROM opt_outs_with_yes "
        "WHERE yes_source != opt_out_source"
    )
    relations.execute(
        f"""
        DELETE FROM ledger_opt_outs WHERE (origin, entry_key) IN (
            SELECT origin, entry_key FROM opt_outs_with_yes GROUP BY ALL HAVING bool_and(CASE
                WHEN is_superseded THEN true
                WHEN {bool(consumers.updated)} AND yes_time != opt_out_time
                    THEN yes_time > opt_out_time
                -- A file may keep an older yes and lose the opt-out that followed it.
                WHEN yes_source = opt_out_source THEN NOT follows_yes
                ELSE coalesce((yes_source, opt_out_source) IN (FROM later_files), false) END))""",
        later_files=_select_ordered_pairs(pairs, files, consumers.date_order),
    )


def _select_ordered_pairs(
    pairs: Sequence[tuple[str, ...]], files: Sequence[ConsumerFile], date_order: str | None
) -> pa.Table:
    """Return the pairs of file names in which the first is later under every possible order."""
    names = {file.name for file in files}.union(*pairs)
    orders = infer_file_orders(
        [ConsumerFile(name=name) for name in names], date_order
    ).possible_orders
    indices = [{file.name: index for index, file in enumerate(order)} for order in orders]
    unordered_pairs = {
        pair for pair, index in product(pairs, indices) if index[pair[0]] < index[pair[1]]
    }
    rows = [{"later": later, "earlier": earlier} for later, earlier in set(pairs) - unordered_pairs]
    return pa.Table.from_pylist(rows, pa.schema(dict.fromkeys(("later", "earlier"), pa.string())))
