def test_rule_change_is_recorded_and_control_group_is_stable(project):
    project.replace_in_file("min_salary = 9000", 'min_salary = 9000\ncontrol = "30%"')
    project.score_consumers()
    control_ids = project.read_member_ids(table="control_group")
    project.replace_in_file("min_salary = 9000", "min_salary = 8000")
    project.replace_in_file('[audiences.shortlist]\ntop = "10%"', "")
    project.score_consumers()
    assert set() < control_ids < project.read_member_ids(table="control_group")
    assert not project.read_member_ids("shortlist")
    history = set(project.execute_sql("SELECT audience, change, reason FROM audience_history"))
    assert {("luxury", "entered", "changed rule"), ("shortlist", "left", "changed rule")} < history
    exported_ids = {
        row["consumer_id"]
        for row in project.export_rows() + project.export_rows("--since", "2020-01-01")
    }
    assert exported_ids == project.read_member_ids()
    assert "assigned to the control group" in project.run_successfully("explain", min(control_ids))
