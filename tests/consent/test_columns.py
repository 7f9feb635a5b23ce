"""Tests of how consent and opt-out columns are configured, detected and applied."""

import json

from harness import make_consumers, make_high_earners

ALL_IDS = set("abcdef")


def test_unconfigured_opt_out_column_fails_commands_until_configured(project):
    records = make_high_earners(
        "abcdef", **{"Email Opt Out": ["1", "TRUE", "", "0", "false", "ask Bo"]}
    )
    project.write_file("consumers/day1.csv", records)
    project.add_consumer_setting("opt_out = false")
    project.score_consumers()
    assert project.export_member_ids() == ALL_IDS

    project.replace_in_file("opt_out = false", "")
    for command in (["check"], ["score", "--force"], ["export", "luxury", "--output", "x.csv"]):
        line = project.run_expecting_error(*command).splitlines()[1]
        assert line == '  opt_out = ["Email Opt Out"]'

    project.add_consumer_setting(line)
    assert project.export_member_ids() == set("cde")  # before any scoring
    assert "1 person whose value in 'Email Opt Out'" in project.run_successfully("check")
    summary = project.score_consumers()
    assert (summary["rows"]["suppressed"], summary["unclear_answers"]) == (3, {"Email Opt Out": 1})
    assert project.read_member_ids() == set("cde")

    project.write_file("consumers/day1.csv", records.assign(**{"Do Not Fax": "1"}))
    assert 'opt_out = ["Email Opt Out", "Do Not Fax"]' in project.run_expecting_error("score")
    project.add_consumer_setting('not_opt_out = "Do Not Fax"')
    assert project.score_consumers()["rows"]["valid"] == 3


def test_opt_out_key_in_last_json_line_is_detected(project):
    records = make_consumers().to_dict("records")
    records[-1]["unsubscribed"] = True
    project.write_file("people.jsonl", "".join(json.dumps(record) + "\n" for record in records))
    project.replace_in_file("consumers/*.csv", "people.jsonl")
    project.add_consumer_setting(project.run_expecting_error("score").splitlines()[1])
    assert project.score_consumers()["rows"]["suppressed"] == 1


def test_vendor_and_configured_values_count_as_consent(project):
    status = ["SUBSCRIBED", "Opted in", "UNSUBSCRIBED", "NOT_SUBSCRIBED", "active", "N"]
    project.write_file("consumers/day1.csv", make_high_earners("abcdef", Status=status))
    project.add_consumer_setting('consent = "Status"')
    assert project.score_consumers()["unclear_answers"] == {"Status": 1}
    assert project.read_member_ids() == set("ab")
    project.replace_in_file(
        'consent = "Status"', 'consent = { column = "Status", yes = ["Active", "subscribed"] }'
    )
    project.score_consumers()
    assert project.read_member_ids() == set("ae")


def test_opt_out_column_set_as_consent_or_vice_versa_is_rejected(project):
    project.add_consumer_setting('consent = "Email Opt Out"')
    assert 'Write opt_out = "Email Opt Out"' in project.run_expecting_error("score")
    project.replace_in_file('consent = "Email Opt Out"', 'opt_out = "Accepts Marketing"')
    assert 'Write consent = "Accepts Marketing"' in project.run_expecting_error("score")


def test_missing_value_marker_does_not_hide_an_opt_out(project):
    project.write_file("consumers/day1.csv", make_high_earners("ab", dnc=["x", ""]))
    project.replace_in_file('target = "salary"', 'target = "salary"\nmissing = ["x"]')
    project.add_consumer_setting('opt_out = "dnc"')
    project.score_consumers()
    assert project.read_member_ids() == {"b"}


def test_opt_out_suppresses_linked_ids_but_empty_consent_does_not(project):
    records = make_high_earners(
        ["no", "twin", "chain", "blank", "its twin", "", "of nameless"],
        ok=["no", "yes", "yes", "", "yes", "no", "yes"],
        email=["a@x.com", "A@x.com", "", "b@x.com", "b@x.com", "c@x.com", "c@x.com"],
        Mobile=["", "785-555-0123", "+1 785 555 0123", "", "", "", ""],
    )
    project.write_file("consumers/day1.csv", records)
    project.add_consumer_setting('consent = "ok"')
    project.score_consumers()
    assert project.read_member_ids() == {"its twin"}
    assert "another of their records has an opt-out" in project.run_successfully("explain", "chain")


def test_other_exports_may_lack_opt_out_column_but_later_daily_file_may_not(project):
    project.write_file("consumers/day1.csv", make_high_earners("ab"))
    project.add_consumer_setting('opt_out = ["dnc", "unsubscribed"]')
    assert "no column 'dnc'" in project.run_expecting_error("score")
    project.write_file("consumers/day2.csv", make_high_earners("ac", dnc=["yes", "no"]))
    project.write_file("consumers/mail tool.csv", make_high_earners("ad", unsubscribed="no"))
    project.write_file("consumers/shop.csv", make_high_earners("a"))
    project.score_consumers()
    assert project.read_member_ids() == set("bcd")
    project.write_file("consumers/day4.csv", make_high_earners("e"))
    assert "day4.csv has no column 'dnc'" in project.run_expecting_error("score", "--force")


def test_file_that_swaps_one_opt_out_column_for_another_requires_an_alias(project):
    project.write_file("consumers/day1.csv", make_high_earners("ab", dnc=["yes", "no"]))
    project.write_file("consumers/day2.csv", make_high_earners("cd", unsubscribed=["yes", "no"]))
    project.add_consumer_setting(setting := 'opt_out = ["dnc", "unsubscribed"]')
    error = project.run_expecting_error("score", "--force")
    assert "day2.csv has no column 'dnc'" in error

    project.replace_in_file(setting, 'opt_out = "dnc"\n' + error.splitlines()[-1])
    project.score_consumers()

    assert project.read_member_ids() == set("bd")


def test_detected_contacts_link_ids_but_third_party_and_dummy_contacts_do_not(project):
    columns = {
        "dnc": ["yes", "", "", "", ""],
        "Lead Email": ["a@x.com", "a@x.com", "", "", ""],
        "Owner Email": ["rep@x.com", "", "rep@x.com", "", ""],
        "Email 2": ["none@none.com", "", "", "none@none.com", ""],
        "phone": ["999-999-9999", "", "", "", "999-999-9999"],
    }
    project.write_file("consumers/day1.csv", make_high_earners("abcde", **columns))
    project.add_consumer_setting('opt_out = "dnc"')
    project.score_consumers()
    project.run_successfully("forget", "a")
    project.score_consumers()
    assert project.read_member_ids() == set("cde")
