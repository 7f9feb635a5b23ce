import pytest
from harness import open_records
from hypothesis import given, settings
from hypothesis import strategies as st

from topeka.identity import persons
from topeka.identity.identifiers import compute_identifiers
from topeka.identity.keys import hash_strings, to_string_array

RECORDS = st.lists(
    st.tuples(st.sampled_from("abcdefgh"), st.integers(0, 9), st.integers(0, 20)), max_size=6
)


@pytest.mark.slow
@settings(max_examples=60, derandomize=True, deadline=None)
@given(files=st.lists(RECORDS, max_size=3), partition_size=st.sampled_from([7, 100]))
def test_person_key_is_the_lowest_id_in_the_oldest_file(tmp_path_factory, files, partition_size):
    columns_by_file, groups = [], []
    for rows in files:
        emails = [[f"{row[index]}@example.com" for row in rows] for index in (1, 2)]
        ids = to_string_array([row[0] for row in rows])
        columns_by_file.append(compute_identifiers(ids, emails, [], "US") | {"consumer_id": ids})
        for row in map(set, rows):
            groups = [
                *(component for component in groups if not component & row),
                row.union(*(component for component in groups if component & row)),
            ]
    ranked_ids = sorted(
        (file_index, row[0], hash_strings([row[0]])[0])
        for file_index, rows in enumerate(files)
        for row in rows
    )

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(persons, "RECORDS_PER_PARTITION", partition_size)
        with open_records(tmp_path_factory.mktemp("persons"), columns_by_file) as relations:
            for group in groups:
                keys = hash_strings([name for name in group if isinstance(name, str)])
                first_key = next(key for _, name, key in ranked_ids if name in group)
                assert set(persons.find_person_keys(relations, keys)) == {first_key}
                assert set(persons.find_linked_ids(relations, keys[:1])) == set(keys)
