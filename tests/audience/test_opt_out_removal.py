from harness import (
    SUPPRESSION_SETTINGS,
    make_consumers,
    make_high_earners,
    make_high_earners_with_emails,
)


def test_consent_must_be_explicit_and_withdrawal_applies_on_failed_run(project):
    consent_values = ["yes", " YES", "true", "1", "Y", "no", "", "maybe", "0", "yes?"]
    high_earners = make_consumers(10).assign(
        age=69, hours=200, education="Masters", ok=consent_values
    )
    project.write_file("consumers/day1.csv", high_earners)
    project.add_consumer_setting('consent = "ok"')
    assert project.score_consumers()["scored"] == 5
    assert project.read_member_ids() == set(high_earners.consumer_id[:5])

    project.write_file("consumers/day2.csv", high_earners[:1].assign(ok="no").drop(columns="hours"))
    assert "no column 'hours'" in project.run_expecting_error("score")
    assert project.read_member_ids() == set(high_earners.consumer_id[1:5])


def test_failed_run_suppresses_member_whose_new_record_has_listed_email(project):
    project.write_file(
        "consumers/day1.csv", make_high_earners_with_emails(["a@example.com", "b@example.com"])
    )
    project.score_consumers()
    project.append_settings(SUPPRESSION_SETTINGS)
    project.write_file("opt_outs.csv", "email\nlisted@example.com\n")
    project.write_file("consumers/day2.csv", make_high_earners_with_emails(["listed@example.com"]))
    project.write_file(
        "consumers/day3.csv", make_high_earners_with_emails(["c@example.com"]).drop(columns="hours")
    )
    project.run_expecting_error("score")
    assert project.read_member_ids() == {"person-00001"}


def test_opt_out_applies_when_run_fails_on_reformatted_ids(project):
    records = make_high_earners([f"{number:05d}" for number in range(1, 41)], ok="yes")
    project.add_consumer_setting('consent = "ok"')
    project.write_file("consumers/day1.csv", records)
    project.score_consumers()
    consent_values = ["no", "", *["yes"] * 38]
    project.write_file(
        "consumers/day1.csv", records.assign(consumer_id=range(1, 41), ok=consent_values)
    )

    assert project.export_member_ids() == set(records.consumer_id[2:])
    assert "2 people removed" in project.run_expecting_error("score")
    assert project.read_member_ids() == set(records.consumer_id[2:])
