import json

from harness import SUPPRESSION_SETTINGS, make_high_earners


def test_show_prints_all_stored_data_of_one_person_only(project_per_database):
    project = project_per_database
    project.add_consumer_setting('consent = "ok"\ncarry = ["Note"]')
    project.append_settings(SUPPRESSION_SETTINGS)
    project.write_file("opt_outs.csv", "consumer_id\n")
    records = make_high_earners(
        ["ann", "bob"], email=["old@x.com", "bob@x.com"], phone=["785-555-0123", ""], ok="yes"
    ).assign(Note=["first", "private"])
    project.write_file("consumers/day1.csv", records)
    project.score_consumers()
    project.export_rows("--campaign", "spring")
    project.write_file("consumers/day2.csv", records[:1].assign(email="new@x.com", Note="second"))
    project.score_consumers()

    data = project.run_with_json("show", "ann")

    assert [(r["source"], r["row_number"], r["email"], r["carry"]) for r in data["records"]] == [
        ("consumers/day1.csv", 2, "old@x.com", {"Note": "first"}),
        ("consumers/day2.csv", 2, "new@x.com", {"Note": "second"}),
    ]
    assert data["records"][0]["features"] == {"age": 69, "hours": 200, "education": "Masters"}
    query = "SELECT audience, predicted_salary FROM target_audience WHERE consumer_id = 'ann'"
    assert {(a["audience"], a["predicted_salary"]) for a in data["audiences"]} == set(
        project.execute_sql(query)
    )
    assert {row["email"] for row in data["former_contacts"]} == {"old@x.com"}
    assert [(c["campaign"], c["group"]) for c in data["campaigns"]] == [("spring", "sent")]
    assert "bob" not in json.dumps(data) and "private" not in json.dumps(data)
    for contact in ("OLD@x.com", "7855550123"):
        assert project.run_with_json("show", contact) == data
    assert "    email: new@x.com\n" in project.run_successfully("show", "ann")

    project.write_file("opt_outs.csv", "email\nnew@x.com\nstranger@x.com\n")
    project.score_consumers()
    data = project.run_with_json("show", "ann")
    assert data["suppressed_by"] == ["opt_out"] and data["history"][-1]["reason"] == "opted out"
    for opt_outs in (data["opt_outs"], project.run_with_json("show", "stranger@x.com")["opt_outs"]):
        assert [(row["origin"], row["in_source"]) for row in opt_outs] == [
            ("suppression list", True)
        ]

    project.run_successfully("forget", "ann")
    data = project.run_with_json("show", "ann")
    assert {name for name, value in data.items() if value} == {"erased", "opt_outs"}
    assert "Nothing is stored" in project.run_expecting_error("show", "nobody")
