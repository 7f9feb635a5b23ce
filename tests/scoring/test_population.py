from harness import make_consumers


def test_latest_record_is_used_and_suppression_precedes_validation(project_per_database):
    project = project_per_database
    (project.root / "consumers/day1.csv").unlink()
    header = "consumer_id,age,hours,education\n"
    high_earner_values = "69,200,Masters"
    project.write_file(
        "consumers/day9.csv",
        f"{header}007,{high_earner_values}\n7,{high_earner_values}\nNA,{high_earner_values}\nlater-bad,{high_earner_values}\n",
    )
    project.write_file(
        "consumers/day10.csv",
        f"{header}7,20,10,School\nlater-bad,69,lots,Masters\nminor,17,lots,Masters\n"
        f"ageless,,200,Masters\n,{high_earner_values}\nodd-age,old,200,Masters\nunseen,69,200,None\n",
    )

    summary = project.score_consumers()

    assert project.read_member_ids() == {"007", "NA", "unseen"}
    expected = {"total": 11, "valid": 4, "superseded": 2, "suppressed": 2, "quarantined": 3}
    assert summary["rows"] == expected
    assert summary["unseen_categories"] == {"education": 1}
    query = "SELECT source, row_number, column_name, reason FROM quarantine WHERE flow = 'scoring'"
    assert sorted(project.execute_sql(query)) == [
        ("consumers/day10.csv", 3, "hours", "not a number"),
        ("consumers/day10.csv", 6, "consumer_id", "empty"),
        ("consumers/day10.csv", 7, "age", "not a number"),
    ]
    assert "hours: not a number (row 3)" in project.run_successfully("check")


def test_malformed_latest_row_suppresses_id_in_any_field(project):
    header, high_earner_values = "name,consumer_id,age,hours,education,note\n", "69,200,Masters"
    project.write_file(
        "consumers/day1.csv", header + "".join(f"N,{id},{high_earner_values},x\n" for id in "abcd")
    )
    project.score_consumers()
    project.write_file(
        "consumers/day2.csv",
        f"{header}Last, First,a,{high_earner_values},x\nN,b,{high_earner_values},x,y\nN,c,69\n",
    )

    row_counts = project.score_consumers()["rows"]

    assert project.read_member_ids() == {"d"}
    assert row_counts == {
        "total": 7,
        "valid": 1,
        "superseded": 3,
        "suppressed": 0,
        "quarantined": 3,
    }
    assert "may be theirs in row 2" in project.run_successfully("explain", "a")
    project.write_file("consumers/day3.csv", f"{header}N,a,{high_earner_values},x\n")
    assert project.score_consumers()["rows"]["total"] == 8 and project.read_member_ids() == {
        "a",
        "d",
    }
    reasons = project.execute_sql(
        "SELECT reason FROM audience_history WHERE audience = 'luxury' ORDER BY id"
    )
    assert reasons == [("new record",)] * 4 + [("changed record",)] * 4


def test_malformed_json_line_suppresses_its_id(project):
    project.score_consumers()
    member, valid_lines = (
        min(project.read_member_ids()),
        make_consumers(2, first_index=300).to_json(orient="records", lines=True),
    )
    project.write_file(
        "consumers/day2.jsonl", f'{valid_lines}{{"age": 15, "consumer_id": "{member}", "ho\n'
    )
    project.replace_in_file("*.csv", "*")
    assert (
        project.score_consumers()["rows"]["quarantined"] == 1
        and member not in project.read_member_ids()
    )
