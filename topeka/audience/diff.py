"""The membership diff: the rows to write and delete so that the tables hold the current members."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import sqlalchemy as sa

from topeka.audience.selection import EMPTY_SELECTION, Audience
from topeka.identity.keys import concatenate_keys, hash_strings, to_string_array
from topeka.schemas.score_file import CONSUMER_ID, KEY, get_fallback_indices
from topeka.scoring.context import ScoringContext
from topeka.spans import compute_spans
from topeka.storage.database import tables
from topeka.storage.database.connection import CONTROL, TARGET, open_transaction
from topeka.storage.manifest import count_members
from topeka.storage.scores.parquet import (
    get_score_directory,
    is_readable,
    read_parquet,
    write_parquet,
)
from topeka.storage.scores.records import fetch_latest_records

NO_MEMBERS = pa.schema(
    {KEY: pa.uint64(), CONSUMER_ID: pa.large_string(), "predicted_salary": pa.float64()}
).empty_table()


@dataclass(frozen=True)
class MembershipDiff:
    """The difference between one audience's previous and current rows in one table."""

    table: str
    audience: str
    selection: Audience  # the current run's, for both tables
    previous_members: pa.Table
    members: pa.Table  # the current run's
    entered: pa.Table
    left: pa.Table
    rows_to_write: pa.Table  # the full rows of new members and of changed scores, sorted by id
    snapshot_name: str  # a file with all members, which is much faster to read than the table


class _MemberGroup(NamedTuple):
    """One audience's current and previous rows in one table."""

    table: str
    audience: str
    selection: Audience
    members: pa.Table
    previous_members: pa.Table
    previous_indices: pa.ChunkedArray  # each member's index in `previous_members`, or null
    snapshot_name: str


def compute_membership_diffs(
    context: ScoringContext, audiences: Mapping[str, Audience]
) -> list[MembershipDiff]:
    """Compare `audiences` with the published members, and return the differences.

    There are two diffs per audience: one for `target_audience`, then one for `control_group`. A
    published audience that no longer has a rule is compared with an empty one. Changed member lists
    are also written to Parquet files in the score directory.
    """
    groups = []
    empty_audience = Audience(EMPTY_SELECTION, EMPTY_SELECTION)
    for name, table in product({**audiences, **context.manifest.rules}, (TARGET, CONTROL)):
        selection = audiences.get(name, empty_audience)
        previous_members, snapshot_name = _read_previous_members(context, table, name)
        members = selection.advertised if table == TARGET else selection.control
        previous_indices = pc.index_in(members[KEY], previous_members[KEY].combine_chunks())
        groups.append(
            _MemberGroup(
                table, name, selection, members, previous_members, previous_indices, snapshot_name
            )
        )
    # Only new members' ids are fetched; the others are in the previous run's rows.
    entering_keys = [
        group.members[KEY].filter(group.previous_indices.is_null()).to_numpy() for group in groups
    ]
    ids = fetch_latest_records(
        context.workspace.relations, concatenate_keys(entering_keys), [CONSUMER_ID]
    )[CONSUMER_ID]
    return [
        _compute_diff(context, group, to_string_array(ids[span]))
        for group, span in zip(groups, compute_spans(map(len, entering_keys)), strict=True)
    ]


def read_published_members(connection: sa.Connection, table: str, audience: str) -> pa.Table:
    """Read the key, id and predicted salary of each member of `audience` from `table`."""
    rows = tables.read_members(connection, table, audience, ["predicted_salary"])
    return pa.table([hash_strings(rows[CONSUMER_ID]), *rows.columns], schema=NO_MEMBERS.schema)


def _compute_diff(
    context: ScoringContext, group: _MemberGroup, entering_ids: pa.Array
) -> MembershipDiff:
    """Return the members of `group` that entered and left, and the table rows to write.

    `entering_ids` has the id text of each new member, in order. If the members or their scores
    changed, or no copy exists, a copy of the members is also written to a Parquet file for the next
    run.
    """
    table, audience, selection, members, previous_members, previous_indices, snapshot_name = group
    has_entered = np.asarray(previous_indices.is_null(), bool)
    ids = pc.replace_with_mask(
        to_string_array(previous_members[CONSUMER_ID].take(previous_indices)),
        has_entered,
        entering_ids,
    )
    members = members.append_column(CONSUMER_ID, ids)
    previous_salary = previous_members["predicted_salary"].take(previous_indices).to_numpy()
    has_changed = members["predicted_salary"].to_numpy() != previous_salary
    has_left = np.ones(len(previous_members), bool)
    has_left[previous_indices.drop_null().to_numpy()] = False
    left_members = previous_members.filter(has_left)
    if not snapshot_name or has_changed.any() or len(left_members):
        snapshot_name = write_parquet(
            get_score_directory(context.project), members.select(NO_MEMBERS.column_names)
        )
    should_rewrite_all = context.has_new_model or context.has_new_rule(audience)
    rows_to_write = members if should_rewrite_all else members.filter(has_changed)
    rows_to_write = rows_to_write.sort_by(CONSUMER_ID)
    salary = rows_to_write["predicted_salary"].to_numpy()
    low, high = context.champion.model.compute_interval(salary, get_fallback_indices(rows_to_write))
    rows_to_write = rows_to_write.select([*NO_MEMBERS.column_names, "chance"])
    rows_to_write = rows_to_write.append_column("salary_low", [low])
    rows_to_write = rows_to_write.append_column("salary_high", [high])
    entered_members = members if has_entered.all() else members.filter(has_entered)
    return MembershipDiff(
        table,
        audience,
        selection,
        previous_members,
        members,
        entered_members,
        left_members,
        rows_to_write,
        snapshot_name,
    )


def _read_previous_members(
    context: ScoringContext, table: str, audience: str
) -> tuple[pa.Table, str]:
    """Return the published members of `audience` in `table`, and the name of their file.

    The file is a Parquet copy of the table's rows, which is faster to read. If it is unreadable or
    its row count differs from the table's, the table is read instead and the name is empty.
    """
    snapshot_name = context.manifest.snapshots.get(f"{table}/{audience}", "")
    path = get_score_directory(context.project) / snapshot_name
    with open_transaction(context.project) as connection:
        snapshot = read_parquet(path) if snapshot_name and is_readable(path) else None
        if snapshot is not None and len(snapshot) == count_members(connection, table, audience):
            return snapshot, snapshot_name
        return read_published_members(connection, table, audience), ""
