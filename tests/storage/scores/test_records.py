import pandas as pd
import pytest
from harness import open_records
from hypothesis import given, settings
from hypothesis import strategies as st

from topeka.identity.keys import hash_strings
from topeka.storage.scores.records import fetch_latest_records

IDS = st.sampled_from("abcdef")


@pytest.mark.slow
@settings(max_examples=60, derandomize=True, deadline=None)
@given(
    rows=st.lists(st.tuples(IDS, st.none() | st.integers(0, 3)), max_size=20),
    sizes=st.lists(st.integers(0, 6), max_size=4),
    requested_ids=st.lists(IDS, max_size=8),
    has_times=st.booleans(),
)
def test_fetched_records_equal_left_join_on_latest_record_of_each_id(
    tmp_path_factory, rows, sizes, requested_ids, has_times
):
    records = pd.DataFrame(rows, columns=["consumer_id", "updated"]).astype({"updated": float})
    records = records.assign(salary=records.index.astype(float))
    # A record without a time comes just after the id's records above it.
    times = records.updated.fillna(-1).groupby(records.consumer_id).cummax()
    filled_records = records.assign(updated=records.updated.fillna(times))
    sorted_records = filled_records.sort_values("updated", kind="stable") if has_times else records
    expected = sorted_records.groupby("consumer_id").salary.last()
    directory = tmp_path_factory.mktemp("scores")
    columns = records.astype({"consumer_id": "str"}).drop(columns=[] if has_times else "updated")

    with open_records(directory, [columns], sizes) as relations:
        latest_records = fetch_latest_records(relations, hash_strings(requested_ids), ("salary",))

    assert latest_records["salary"].to_pylist() == [
        expected.get(consumer_id) for consumer_id in requested_ids
    ]
