from types import SimpleNamespace

import pyarrow as pa
import pytest
from harness import SETTINGS, ProjectFixture, open_records
from hypothesis import given, settings
from hypothesis import strategies as st

from topeka.audience.diff import compute_membership_diffs
from topeka.audience.selection import EMPTY_SELECTION, Audience
from topeka.identity.keys import hash_strings
from topeka.storage.database import tables
from topeka.storage.database.connection import TARGET, open_transaction
from topeka.storage.manifest import Manifest

SALARIES = st.dictionaries(st.sampled_from("abcdefgh"), st.sampled_from([1.0, 2.0, 3.0]))


def make_member_table(salaries):
    row_count = len(salaries)
    columns = [
        hash_strings(list(salaries)),
        list(salaries.values()),
        [0] * row_count,
        [None] * row_count,
    ]
    return pa.table(columns, schema=EMPTY_SELECTION.schema)


@pytest.mark.slow
def test_diff_equals_set_difference_across_consecutive_runs(tmp_path):
    ProjectFixture(tmp_path).write_file("topeka.toml", SETTINGS)
    model = SimpleNamespace(compute_interval=lambda salary, _: (salary - 1, salary + 1))
    context = SimpleNamespace(project=ProjectFixture(tmp_path).config, manifest=Manifest())
    context.champion, context.has_new_model = SimpleNamespace(model=model), False
    context.has_new_rule, previous_salaries = lambda _: False, {}

    @settings(max_examples=60, derandomize=True, deadline=None, database=None)
    @given(current_salaries=SALARIES, use_snapshot=st.booleans())
    def check_next_run(current_salaries, use_snapshot):
        with open_records(tmp_path, [{"consumer_id": list(current_salaries)}]) as relations:
            context.workspace = SimpleNamespace(relations=relations)
            audiences = {"a": Audience(make_member_table(current_salaries), make_member_table({}))}
            diff, _ = compute_membership_diffs(context, audiences)

        entered_ids, member_ids, left_ids, written_ids = (
            set(rows["consumer_id"].to_pylist())
            for rows in (diff.entered, diff.members, diff.left, diff.rows_to_write)
        )
        assert (entered_ids, left_ids) == (
            current_salaries.keys() - previous_salaries.keys(),
            previous_salaries.keys() - current_salaries.keys(),
        )
        assert member_ids == current_salaries.keys()
        assert written_ids == {
            consumer_id
            for consumer_id in current_salaries
            if current_salaries[consumer_id] != previous_salaries.get(consumer_id)
        }

        with open_transaction(context.project, write=True) as connection:
            tables.remove_members(connection, TARGET, "a", diff.left)
            tables.write_members(connection, TARGET, "a", diff.rows_to_write, 1, "2027-01-01")
        snapshots = {f"{TARGET}/a": diff.snapshot_name} if use_snapshot else {}
        context.manifest = Manifest(snapshots=snapshots)
        previous_salaries.clear()
        previous_salaries.update(current_salaries)

    check_next_run()
