"""End-to-end tests on consumer files with the irregularities of real vendor exports."""

import json
import sqlite3
from contextlib import closing

import pandas as pd
import pytest
from harness import SUPPRESSION_SETTINGS, hash_sha256, make_high_earners, read_csv_rows

IDS = [f"c{n}" for n in range(40)]


def test_all_contact_columns_are_matched_and_configured_ones_exported(project):
    columns = {
        "Person - Email - Work": [f"{id}@example.com" for id in IDS],
        "Person - Email - Home": [f"{id}@example.net; {id}@example.org" for id in IDS],
        "Q7": [f"(785) 555-01{n:02}" for n in range(40)],
        "Account Exec": [f"rep{n % 5}@example.com" for n in range(40)],
        "dnc": ["yes"] + [""] * 39,
    }
    project.write_file("consumers/day1.csv", make_high_earners(IDS, **columns))
    project.add_consumer_setting(
        'opt_out = "dnc"\nemail = ["Person - Email - Work", "Person - Email - Home"]'
    )
    project.append_settings(SUPPRESSION_SETTINGS)
    project.write_file(
        "opt_outs.csv", "Address,Other,Line\nold@example.com,c1@example.org,\n,,7855550102\n"
    )
    project.score_consumers()
    assert project.read_member_ids() == set(IDS[3:])

    project.run_successfully("forget", "c3@example.net")
    project.run_successfully(
        "export", "luxury", "--format", "google", "--output", project.root / "google.csv"
    )
    expected = {
        hash_sha256(f"{id}@example.{domain_suffix}")
        for id in IDS[4:]
        for domain_suffix in ("com", "net", "org")
    }
    rows = read_csv_rows(project.root / "google.csv")
    assert {row["Email"] for row in rows} == expected and not any(row["Phone"] for row in rows)
    assert b"c3@example" not in project.read_state_bytes()

    # Three rows are too few to show that the column has another person's contacts.
    project.write_file(
        "consumers/day2.csv", make_high_earners(IDS, **columns)[:3].assign(consumer_id=list("xyz"))
    )
    assert '  not_contact = ["Account Exec"]' in project.run_expecting_error("score").splitlines()


def test_deleted_duplicate_does_not_suppress_surviving_record(project):
    records = make_high_earners(
        "abc", email=["a@x.com", "a@x.com", "c@x.com"], IsDeleted=[1, 0, 0], VIP="Y"
    )
    project.write_file("consumers/day1.csv", records)
    result = project.run_command("check")
    assert "'VIP'" in result.stdout and result.stderr.splitlines()[1] == '  deleted = ["IsDeleted"]'
    project.add_consumer_setting('deleted = ["IsDeleted"]')
    project.score_consumers()
    assert project.read_member_ids() == {"b", "c"}


def test_file_named_unsubscribed_is_suppressed(project):
    project.write_file("consumers/day1.csv", make_high_earners("ab"))
    project.write_file("consumers/unsubscribed 2027-01-02.csv", make_high_earners("c"))
    project.add_consumer_setting(project.run_expecting_error("score").splitlines()[1])
    project.score_consumers()
    assert project.read_member_ids() == {"a", "b"}


@pytest.mark.parametrize("format", ["jsonl", "parquet", "xlsx", "sqlite"])
def test_opt_out_in_unconfigured_column_is_detected_in_every_format(project, format, monkeypatch):
    tags = [["vip"], ["vip", "unsubscribed"], []]
    records = make_high_earners("abc", Tags=tags, seen=pd.Timestamp("2026-01-02 03:04"), share=0.5)
    flat_records, path = (
        records.assign(Tags=list(map(json.dumps, tags))),
        project.root / f"people.{format}",
    )
    source = f'source = "{path.name}"'
    if format == "jsonl":
        nested_tags = [{"all": {"state": "unsubscribed" if tag[1:] else "new"}} for tag in tags]
        records.assign(Tags=nested_tags).to_json(
            path, orient="records", date_format="iso", lines=True
        )
    elif format == "parquet":
        records.assign(photo=b"\xff\xd8", notes="x" * 100_000).to_parquet(path)
    elif format == "xlsx":
        flat_records.to_excel(path, index=False)
    else:
        with closing(sqlite3.connect(path)) as connection:
            flat_records.assign(photo=b"\xff\xd8").to_sql("people", connection, index=False)
        monkeypatch.setenv("CRM", f"sqlite:///{path}")
        source = 'url_env = "CRM"\ntable = "people"'
    project.replace_in_file('source = "consumers/*.csv"', source)
    line = project.run_expecting_error("score", "--dry-run").splitlines()[1]
    assert line == '  opt_out = [{ column = "Tags", yes = ["unsubscribed"] }]'
    project.add_consumer_setting(line)
    assert project.run_with_json("score", "--dry-run")["suppressed_by"]["opt_out"] == 1


def test_frequent_birth_date_is_unknown_unless_dates_are_year_only(project):
    project.add_consumer_setting('birth_date = "born"')
    distinct_dates = [f"{1950 + n}-03-{1 + n % 28:02}" for n in range(34)]
    project.write_file(
        "consumers/day1.csv", make_high_earners(IDS, born=["1970-01-01"] * 6 + distinct_dates)
    )
    year_only_dates = [f"{1970 + n % 4}-01-01" for n in range(40)]
    project.write_file(
        "consumers/day2.csv", make_high_earners([f"{id}y" for id in IDS], born=year_only_dates)
    )
    project.write_file("consumers/day3.csv", make_high_earners(["same id"] * 9, born="1980-05-06"))
    summary = project.score_consumers()
    assert summary["suppressed_by"]["unknown_age"] == 6
    assert project.read_member_ids().isdisjoint(IDS[:6])


def test_no_valid_rows_error_lists_causes(project):
    birth_dates = ["2027-01-01", "2026-02-02", "", "1980-01-02"]
    project.write_file(
        "consumers/day1.csv",
        make_high_earners("abcd", Birthday=birth_dates, dnc=["", "", "", "yes"]),
    )
    project.add_consumer_setting('birth_date = "Birthday"\nopt_out = "dnc"')
    for command in ("check", "score"):
        message = project.run_expecting_error(command)
        assert "2 rows suppressed as minors (under 18) by the column 'Birthday'" in message
        assert "1 row suppressed for an unknown age" in message
        assert "1 row opted out by the column 'dnc'" in message
