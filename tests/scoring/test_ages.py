import pandas as pd
import pytest
from harness import make_high_earners

from topeka import clock

CURRENT_YEAR = clock.get_current_time().year
ASSUME_ADULTS_SETTING = 'unknown_age = "adult"'


def write_high_earners(project, column, values, name="day1"):
    project.write_file(
        f"consumers/{name}.csv", make_high_earners(values, **{column: list(values.values())})
    )


@pytest.mark.parametrize(
    ("setting", "values"),
    [
        ("birth_date", ["1980-06-15", f"{CURRENT_YEAR - 15}-06-15", "", "1900-01-01"]),
        ("birth_year", [1980, CURRENT_YEAR - 15, None, 1900]),
        ("age", ["40", "16-24", "", "Prefer not to say"]),
    ],
)
def test_counting_unknown_ages_as_adult_still_suppresses_minors(project, setting, values):
    write_high_earners(
        project, "given", dict(zip(["adult", "minor", "blank", "other"], values, strict=True))
    )
    project.add_consumer_setting(f'{setting} = "given"')
    project.score_consumers()
    assert project.read_member_ids() == {"adult"}
    assert "Unknown age  2 of 4 records, suppressed" in project.run_successfully("check")
    project.add_consumer_setting(ASSUME_ADULTS_SETTING)
    project.score_consumers()
    assert project.read_member_ids() == {"adult", "blank", "other"}
    assert "Unknown age  2 of 4 records, counted as adults" in project.run_successfully("check")


def test_minor_remains_suppressed_when_later_record_has_no_age(project):
    write_high_earners(
        project,
        "born",
        {
            "minor": f"{CURRENT_YEAR - 15}-06-15",
            "adult": "1980-06-15",
            "grown": f"{CURRENT_YEAR}-01-01",
        },
    )
    write_high_earners(project, "born", {"minor": "", "adult": "", "grown": "1980-06-15"}, "day2")
    project.add_consumer_setting(f'birth_date = "born"\n{ASSUME_ADULTS_SETTING}')
    project.score_consumers()
    assert project.read_member_ids() == {"adult", "grown"}
    assert "may be under 18" in project.run_with_json("explain", "minor")["not_scored"]


def test_minor_is_suppressed_under_another_id_with_same_email(project):
    records = make_high_earners(
        ["minor", "again", "parent", "stranger"],
        born=[f"{CURRENT_YEAR - 15}-06-15", "", "1980-06-15", ""],
    )
    project.write_file(
        "consumers/day1.csv", records.assign(email=["a@example.com"] * 3 + ["b@example.com"])
    )
    project.add_consumer_setting(f'birth_date = "born"\n{ASSUME_ADULTS_SETTING}')
    project.score_consumers()
    assert project.read_member_ids() == {"parent", "stranger"}


@pytest.mark.parametrize(
    ("header", "values", "is_evidence"),
    [
        ("Date of Birth (MM/DD/YYYY)", [f"03/04/{CURRENT_YEAR - 15}", "03/04/1980", "03/14"], True),
        ("user_dob", [f"{CURRENT_YEAR - 15}", "1980", "unknown"], True),
        ("Age__c", ["15", "40", ""], True),
        ("Age group", ["Under 18", "25-34", ""], True),
        ("Child's birthday", [f"{CURRENT_YEAR - 5}-06-15", "", ""], False),
        ("Birthday Email Sent", [f"{CURRENT_YEAR - 1}-06-15", "", ""], False),
        ("last_birthday_reward", [f"{CURRENT_YEAR - 1}-06-15", "", ""], False),
        ("Account age (days)", ["15", "40", ""], False),
        ("Page views", ["15", "40", ""], False),
    ],
)
def test_unconfigured_age_column_suppresses_minors(project, header, values, is_evidence):
    records = make_high_earners(["young", "adult", "other"], **{"born": "", header: values})
    project.write_file("consumers/day1.csv", records)
    project.add_consumer_setting(f'birth_date = "born"\n{ASSUME_ADULTS_SETTING}')
    project.score_consumers()
    assert project.read_member_ids() == {"adult", "other"} | (set() if is_evidence else {"young"})


def test_unmapped_age_is_not_treated_as_unknown(project):
    project.replace_in_file(
        'age = { type = "number",', 'age = { consumers = { map = { old = 69 } }, type = "number",'
    )
    project.write_file(
        "consumers/day1.csv", make_high_earners(["old", "child"]).assign(age=["old", "Schoolchild"])
    )
    project.add_consumer_setting(ASSUME_ADULTS_SETTING)
    assert project.score_consumers()["rows"]["suppressed"] == 1


def test_configured_age_column_is_required_when_unknown_ages_are_admitted(project):
    project.add_consumer_setting(f'birth_date = "born"\n{ASSUME_ADULTS_SETTING}')
    assert "has no column 'born'" in project.run_expecting_error("score")


def test_default_birth_date_is_scored_as_unknown_age(untrained_project):
    feature = 'consumers = { column = "born", date = "age" }, empty = "unknown", type = "number",'
    untrained_project.replace_in_file('age = { type = "number",', f"age = {{ {feature}")
    untrained_project.add_consumer_setting(ASSUME_ADULTS_SETTING)
    records = make_high_earners(["blank", "default"], born=["", "1900-01-01"])
    untrained_project.write_file("consumers/day1.csv", records.drop(columns="age"))
    untrained_project.train_model(), untrained_project.score_consumers()
    salaries = pd.Series(
        [untrained_project.run_with_json("explain", id)["salary"] for id in records.consumer_id]
    )
    assert salaries[0] == salaries[1] and salaries[0]["unknown"] == ["age"]
