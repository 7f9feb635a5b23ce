import math

import pandas as pd
import pytest
from harness import make_consumers, open_records, predict_from_theta
from hypothesis import given, settings
from hypothesis import strategies as st

from topeka.audience.selection import choose_members
from topeka.config.rule import Rule
from topeka.identity.keys import hash_strings
from topeka.scoring.population import load_population


def test_each_rule_setting_selects_expected_members(project):
    records = make_consumers(1000).assign(state=["KS", " ks", "MO", "TX"] * 250)
    project.write_file("consumers/day1.csv", records)
    project.append_settings(
        """
        [audiences.band]
        min_salary = 7000
        max_salary = 8000
        top = 25
        [audiences.region]
        top = "7%"
        where = { state = ["KS", "MO"], age = { min = 30, max = 60 } }
        [audiences.likely]
        min_salary = 9000
        min_chance = 0.8
        """
    )
    project.score_consumers()

    salary = predict_from_theta(project.theta, records).set_axis(records.consumer_id)
    assert project.read_member_ids("band") == set(
        salary[salary.between(7000, 8000)].nlargest(25).index
    )
    region_salaries = salary[((records.state != "TX") & records.age.between(30, 60)).to_numpy()]
    assert project.read_member_ids("region") == set(
        region_salaries.nlargest(math.ceil(len(region_salaries) * 7 / 100)).index
    )
    probable_rows = project.execute_sql(
        "SELECT consumer_id FROM target_audience WHERE audience = 'luxury' AND chance >= 0.8"
    )
    assert (
        set()
        < project.read_member_ids("likely")
        == {consumer_id for (consumer_id,) in probable_rows}
        < project.read_member_ids()
    )
    project.append_settings('\n[audiences.held]\ntop = "100%"\ncontrol = "20%"\n')
    summary = project.score_consumers()
    control_ids = project.read_member_ids("held", "control_group")
    assert (
        160 < len(control_ids) < 240
        and project.read_member_ids("held") == set(records.consumer_id) - control_ids
    )
    assert summary["audiences"]["held"]["size"] == 1000 - len(control_ids)


def test_tie_breaking_is_independent_of_row_order(project):
    identical_records = make_consumers(100).assign(age=40, hours=160, education="College")
    project.write_file("consumers/day1.csv", identical_records)
    project.score_consumers()
    member_ids = project.read_member_ids("shortlist")
    project.write_file("consumers/day1.csv", identical_records[::-1])
    project.score_consumers()
    assert len(member_ids) == 10 and project.read_member_ids("shortlist") == member_ids


@pytest.mark.slow
@settings(max_examples=80, derandomize=True, deadline=None)
@given(
    rows=st.lists(
        st.tuples(st.sampled_from("abcdefghijkl"), st.integers(1, 4), st.booleans()), max_size=25
    ),
    split_sizes=st.lists(st.integers(0, 8), max_size=3),
    top=st.sampled_from([None, 1, 3, 30, "10%", "50%", "100%"]),
    min_salary=st.integers(1, 3),
)
def test_members_match_pandas_sort_reference(tmp_path_factory, rows, split_sizes, top, min_salary):
    records = pd.DataFrame(rows, columns=["consumer_id", "salary", "status"])
    records = records.astype({"consumer_id": "str", "salary": float, "status": "int8"})
    valid_records = records.drop_duplicates("consumer_id", keep="last").query("status == 0")
    ranked_records = valid_records.assign(key=hash_strings(valid_records.consumer_id)).query(
        f"salary >= {min_salary}"
    )
    ranked_records = ranked_records.sort_values(["salary", "key"], ascending=[False, True])
    size = math.ceil(len(valid_records) * int(top[:-1]) / 100) if isinstance(top, str) else top
    rule = Rule(min_salary=min_salary, **{"top": top} if top else {})

    with open_records(tmp_path_factory.mktemp("scores"), [records], split_sizes) as relations:
        relations.execute("CREATE TABLE blocklist (id_key UBIGINT, reason TINYINT)")
        load_population(relations)
        members = choose_members(relations, "valid_records", rule, None)

    assert sorted(members["id_key"].to_pylist()) == sorted(ranked_records[:size].key)
