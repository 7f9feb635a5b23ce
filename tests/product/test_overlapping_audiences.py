"""End-to-end tests of control groups, `exclude` and date conditions in rules."""

from datetime import UTC, datetime

import pandas as pd
import pytest
from harness import hash_sha256, make_consumers, make_high_earners, predict_from_theta

from topeka import clock
from topeka.audience.rules import assign_control_group
from topeka.config.rule import Rule
from topeka.identity.keys import hash_strings

CONTROL_TABLE = "control_group"


def compute_control_ids(audience, ids, share):
    """Return the `ids` that `audience` assigns to a control group with the given `share`."""
    ids = sorted(ids)
    control_mask = assign_control_group(audience, Rule(top=1, control=share), hash_strings(ids))
    return {
        consumer_id for consumer_id, is_control in zip(ids, control_mask, strict=True) if is_control
    }


def read_latest_reasons(project, audience):
    sql = f"SELECT consumer_id, reason FROM audience_history WHERE audience = '{audience}'"
    return dict(project.execute_sql(f"{sql} ORDER BY id"))


def test_control_member_is_in_neither_group_of_other_audiences(project):
    project.replace_in_file('top = "10%"', 'top = "60%"')
    project.score_consumers()
    luxury, shortlist = project.read_member_ids(), project.read_member_ids("shortlist")
    project.replace_in_file('top = "60%"', 'top = "60%"\ncontrol = "30%"')
    project.replace_in_file("min_salary = 9000", 'min_salary = 9000\ncontrol = "20%"')

    summary = project.score_consumers()["audiences"]["luxury"]

    luxury_control, shortlist_control = (
        compute_control_ids("luxury", luxury, "20%"),
        compute_control_ids("shortlist", shortlist, "30%"),
    )
    assert luxury_control & shortlist_control and summary["held_by_others"] == len(
        luxury & shortlist_control
    )
    assert (
        project.read_member_ids()
        == project.export_member_ids()
        == luxury - luxury_control - shortlist_control
    )
    assert project.read_member_ids("shortlist") == shortlist - luxury_control - shortlist_control
    assert project.read_member_ids("luxury", CONTROL_TABLE) == luxury_control - shortlist_control
    assert project.read_member_ids("shortlist", CONTROL_TABLE) == shortlist_control - luxury_control
    assert (
        "another audience's control group"
        in project.run_with_json("explain", min(luxury & shortlist_control))["audiences"]["luxury"]
    )


def test_second_id_inherits_group_of_its_person(project):
    project.replace_in_file('top = "10%"', 'top = "100%"\ncontrol = "40%"')
    project.score_consumers()
    control_ids = project.read_member_ids("shortlist", CONTROL_TABLE)
    project.write_file(
        "consumers/day2.csv",
        make_consumers().assign(consumer_id=lambda rows: rows.consumer_id + "b"),
    )
    project.score_consumers()
    assert project.read_member_ids("shortlist", CONTROL_TABLE) == control_ids | {
        f"{person}b" for person in control_ids
    }
    assert not {person.removesuffix("b") for person in project.export_member_ids()} & control_ids
    assert (
        f"{300 - len(control_ids)} exported and {len(control_ids)} in the control group"
        in project.run_successfully("export", "shortlist", "--output", project.root / "a.csv")
    )


def test_campaign_never_exports_its_earlier_control_members(project):
    project.replace_in_file('top = "10%"', 'top = "100%"\ncontrol = "40%"')
    project.score_consumers()
    project.export_rows(audience="shortlist")
    control_ids = {f"{person}b" for person in project.read_member_ids("shortlist", CONTROL_TABLE)}
    project.write_file(
        "consumers/day1.csv",
        make_consumers().assign(consumer_id=lambda rows: rows.consumer_id + "b"),
    )
    project.score_consumers("--force")
    changes = project.export_rows("--since", "2000-01-01", audience="shortlist")
    assert project.read_member_ids("shortlist") & control_ids
    assert {
        row["consumer_id"] for row in changes if row["change"] == "add"
    } == project.read_member_ids("shortlist") - control_ids


def test_exclude_removes_both_groups_and_linked_ids_before_top(project):
    records = make_consumers()
    luxury = project.compute_luxury_ids(records)
    duplicate = records[records.consumer_id == min(luxury)].assign(
        consumer_id="twin", age=40, hours=230, education="College"
    )
    duplicate["hours"] += (8999 - predict_from_theta(project.theta, duplicate)) / project.theta[
        "hours"
    ]
    project.write_file("consumers/day2.csv", duplicate)
    project.replace_in_file("min_salary = 9000", 'min_salary = 9000\ncontrol = "20%"')
    project.replace_in_file('top = "10%"', 'top = 20\nexclude = ["luxury"]')
    project.score_consumers()

    remaining_records = records[~records.consumer_id.isin(luxury)]
    assert project.read_member_ids("shortlist") == set(
        remaining_records.consumer_id[
            predict_from_theta(project.theta, remaining_records).nlargest(20).index
        ]
    )
    explanation = project.run_with_json("explain", duplicate.email.iloc[0].upper())
    assert (explanation["consumer_id"], explanation["other_ids"]) == ("twin", [min(luxury)])
    assert "excludes the people in luxury" in explanation["audiences"]["shortlist"]
    member = min(project.read_member_ids("shortlist"))
    assert (
        "in, by its rule: the top 20 by predicted salary; excluding members of luxury"
        in project.run_successfully("explain", member)
    )

    project.write_file(
        "consumers/day3.csv", make_high_earners(["upstart"], email=f"mail{member[-5:]}@example.com")
    )
    project.score_consumers()
    assert read_latest_reasons(project, "shortlist")[member] == "excluded"


@pytest.mark.parametrize(
    ("names", "message"), [('"nobody"', "not an audience"), ('["shortlist"]', "cycle")]
)
def test_unknown_or_circular_exclude_is_rejected(untrained_project, names, message):
    untrained_project.replace_in_file('top = "10%"', f'top = "10%"\nexclude = {names}')
    assert message in untrained_project.run_expecting_error("check")


def test_within_days_uses_current_date_without_rescoring(project, monkeypatch):
    visits = {"recent": "25/02/2040", "fading": "11/12/2039", "old": "1/1/2020", "never": ""}
    project.write_file(
        "consumers/day1.csv", make_high_earners(visits, seen=list(visits.values()), state="MO")
    )
    project.replace_in_file(
        "9000", '9000\nwhere = { seen = { within_days = 90 }, state = { not = ["KS"] } }'
    )
    monkeypatch.setattr(clock, "get_current_time", lambda: datetime(2040, 3, 9, 12, tzinfo=UTC))
    project.score_consumers()
    assert project.read_member_ids() == {"recent", "fading"}
    assert "condition that seen is within the last 90 days" in project.run_successfully(
        "explain", "old"
    )

    monkeypatch.setattr(clock, "get_current_time", lambda: datetime(2040, 3, 12, 12, tzinfo=UTC))
    assert project.score_consumers()["scored"] == 0
    assert (
        project.read_member_ids() == {"recent"}
        and read_latest_reasons(project, "luxury")["fading"] == "time passed"
    )


def test_export_deduplicates_contacts_and_rounds_salaries(project):
    emails = ["a@example.com", "A@example.com ", "b@example.com", ""]
    project.write_file(
        "consumers/day1.csv",
        make_high_earners("wxyz", email=emails, phone=["785-232-0100"] * 3 + [""]),
    )
    project.score_consumers()
    output = project.run_successfully(
        "export", "luxury", "--output", project.root / "g.csv", "--format", "google"
    )
    assert "Wrote 2 people" in output and "2 emails and 1 phone" in output
    assert sorted(pd.read_csv(project.root / "g.csv").Email) == sorted(
        map(hash_sha256, emails[::2])
    )
    salary = predict_from_theta(project.theta, make_high_earners("w"))[0]
    assert {float(row["predicted_salary"]) for row in project.export_rows()} == {round(salary, 2)}


def test_new_id_in_replaced_file_keeps_group_assignments(project):
    project.replace_in_file('top = "10%"', 'top = "100%"\ncontrol = "40%"')
    project.score_consumers()
    control_ids = project.read_member_ids("shortlist", CONTROL_TABLE)
    duplicates = make_consumers().assign(consumer_id=make_consumers(first_index=300).consumer_id)
    project.write_file("consumers/day1.csv", pd.concat([duplicates, make_consumers()]))
    project.score_consumers()
    assert (
        project.read_member_ids("shortlist", CONTROL_TABLE) & set(make_consumers().consumer_id)
        == control_ids
    )


def test_removed_shared_contact_links_no_campaign_members(project):
    project.write_file(
        "consumers/day1.csv",
        make_consumers().assign(phone=[f"785-232-01{n % 10:02}" for n in range(300)]),
    )
    project.replace_in_file('top = "10%"', 'top = "10%"\ncontrol = "40%"')
    project.score_consumers()
    exported_ids = project.export_member_ids("shortlist")
    project.write_file("consumers/day1.csv", make_consumers())
    project.score_consumers()
    assert project.export_member_ids("shortlist") == exported_ids


def test_erasing_holder_of_shared_contact_keeps_group_assignments(project):
    erased_id, *remaining_ids = ids = [f"id{n}" for n in range(11)]
    project.write_file("consumers/day1.csv", make_high_earners(ids, phone="785-232-0100"))
    project.replace_in_file("min_salary = 9000", 'min_salary = 9000\ncontrol = "50%"')
    project.replace_in_file('top = "10%"', 'top = "100%"')
    project.score_consumers()
    control_ids = compute_control_ids("luxury", remaining_ids, "50%")
    assert 0 < len(control_ids) < len(remaining_ids)

    project.run_successfully("forget", erased_id)

    assert project.export_member_ids() == set(remaining_ids) - control_ids
    project.write_file("sales.csv", f"consumer_id,phone\n{remaining_ids[0]},\n,785-232-0100\n")
    lift = project.run_with_json("lift", "luxury", "--conversions", project.root / "sales.csv")
    assert lift["rows"]["matched"] == 1 and lift["control"]["people"] == len(control_ids)
    project.score_consumers()
    assert (project.read_member_ids(), project.read_member_ids(table=CONTROL_TABLE)) == (
        set(remaining_ids) - control_ids,
        control_ids,
    )


def test_growth_from_date_condition_triggers_no_guard(project, monkeypatch):
    project.write_file(
        "consumers/day1.csv", make_consumers().assign(seen=["2040-01-01"] + ["2040-02-10"] * 299)
    )
    project.replace_in_file("9000", "1\nwhere = { seen = { not = { within_days = 30 } } }")
    for day, size in ((9, 1), (13, 300)):
        monkeypatch.setattr(
            clock, "get_current_time", lambda day=day: datetime(2040, 3, day, 12, tzinfo=UTC)
        )
        project.write_file(
            "consumers/day2.csv", make_high_earners([f"new-{day}"], seen="2040-03-08")
        )
        assert project.score_consumers()["audiences"]["luxury"]["size"] == size
