"""Tests that opt-outs are recorded, and that only later consent or `resubscribe` reverses them."""

import gzip
import shutil

import pandas as pd
import pytest
from harness import SUPPRESSION_SETTINGS, hash_sha256, make_high_earners, read_csv_rows


def make_records(ids, **columns):
    ids = list(ids)
    return make_high_earners(
        ids, **{"email": [f"{id}@example.com" for id in ids], "dnc": "no"} | columns
    )


def export_google_csv(project, *flags):
    project.run_successfully(
        "export", "luxury", "--output", project.root / "google.csv", "--format", "google", *flags
    )
    return (project.root / "google.csv").read_text()


@pytest.fixture
def project(project):
    project.add_consumer_setting('opt_out = "dnc"')
    return project


def test_duplicates_remain_suppressed_after_opted_out_record_is_merged(project_per_database):
    project, other_records = project_per_database, make_records(["other"])
    survivors = make_records(f"kept-{n}" for n in range(50))
    duplicates = survivors.assign(consumer_id=[f"merged-{n}" for n in range(50)], dnc="yes")
    project.write_file("consumers/day1.csv", pd.concat([survivors, duplicates, other_records]))
    assert project.score_consumers()["opt_outs"]["missing"] == 0

    project.write_file("consumers/day1.csv", pd.concat([survivors, other_records]))
    summary = project.score_consumers()
    assert project.read_member_ids() == project.export_member_ids() == {"other"}
    assert (summary["opt_outs"]["missing"], summary["suppressed_by"]["opt_out"]) == (50, 50)
    assert "50 recorded opt-outs are missing" in project.run_successfully("score")

    assert "Removed 2" in project.run_successfully("resubscribe", "kept-0", "Kept-1@example.com")
    assert project.score_consumers()["opt_outs"]["missing"] == 48
    assert project.read_member_ids() == {"other", "kept-0", "kept-1"}
    assert ("opted back in",) in project.execute_sql("SELECT reason FROM audience_history")


def test_entries_of_a_truncated_list_remain_suppressed(project):
    records = make_records(f"c{n}" for n in range(10_100))
    project.write_file("consumers/day1.csv", records)
    project.append_settings(SUPPRESSION_SETTINGS)
    project.write_file("opt_outs.csv", records[["email"]][:10_000])
    project.score_consumers()
    project.write_file("opt_outs.csv", records[["email"]][:9_920])
    assert project.score_consumers("--force")["opt_outs"] == {
        "listed": 9_920,
        "matched": 9_920,
        "missing": 80,
    }
    assert project.read_member_ids() == set(records.consumer_id[10_000:])

    assert "still in a source" in project.run_successfully("resubscribe", "c0")
    assert "Removed 80" in project.run_successfully("resubscribe", "--missing")
    assert project.score_consumers()["opt_outs"]["missing"] == 0
    assert project.read_member_ids() == set(records.consumer_id[9_920:])


def test_ledger_records_contacts_of_listed_ids_and_ids_of_listed_emails(project):
    project.write_file("consumers/day1.csv", make_records("abc"))
    project.score_consumers()
    project.append_settings(SUPPRESSION_SETTINGS)
    project.write_file("opt_outs.csv", "consumer_id,email\na,\n,b@example.com\n")
    # The record of `a` is deleted in the run in which it is first listed.
    project.write_file(
        "consumers/day1.csv", make_records("bcd", email=["b@example.com", "", "a@example.com"])
    )
    project.score_consumers("--force")
    project.write_file(
        "consumers/day1.csv", make_records("bcd", email=["new@example.com", "", "a@example.com"])
    )
    project.score_consumers()
    assert project.read_member_ids() == {"c"}


def test_opted_out_email_is_not_exported_even_if_shared(project):
    project.add_consumer_setting('carry = ["email"]')
    shared_records = make_records((f"s{n}" for n in range(10)), email="her@example.com")
    project.write_file("consumers/day1.csv", pd.concat([shared_records, make_records(["other"])]))
    project.score_consumers()
    assert hash_sha256("her@example.com") in export_google_csv(project)
    project.write_file("consumers/day2.csv", shared_records[:1].assign(dnc="yes"))
    project.score_consumers()
    project.write_file("consumers/day3.csv", make_records(["eleventh"], email="her@example.com"))
    project.score_consumers("--force")

    assert export_google_csv(project).split() == [
        "Email,Phone",
        f"{hash_sha256('other@example.com')},",
    ]
    assert {row["email"] for row in project.export_rows()} == {"", "other@example.com"}
    export_google_csv(project, "--since", "2020-01-01")
    removed_rows = read_csv_rows(project.root / "google-remove.csv")
    assert [row["Email"] for row in removed_rows] == [hash_sha256("her@example.com")]


@pytest.mark.parametrize(
    "data_loss", ["cell emptied", "column dropped", "file cut", "file deleted"]
)
def test_opt_out_persists_after_loss_of_its_value_column_or_file(project, data_loss):
    project.write_file("consumers/day1.csv", make_records("abc"))
    path = project.write_file(
        "consumers/later.csv", opted_out_records := make_records("ab", dnc="yes")
    )
    project.score_consumers()
    damaged_records = {
        "cell emptied": opted_out_records.assign(dnc=""),
        "file cut": opted_out_records[:0],
    }
    project.write_file(path, damaged_records.get(data_loss, opted_out_records.drop(columns="dnc")))
    if data_loss == "file deleted":
        path.unlink()
    assert project.score_consumers()["opt_outs"]["missing"] == 2
    assert project.read_member_ids() == {"c"}

    project.write_file(path, make_records("a"))
    assert project.score_consumers()["opt_outs"]["missing"] == 1
    assert project.read_member_ids() == {"a", "c"}


def test_later_empty_value_in_the_same_run_does_not_resubscribe(project):
    project.write_file("consumers/day1.csv", make_records("ab", dnc=["yes", "no"]))
    project.write_file("consumers/day2.csv", make_records("ab", dnc=""))
    project.score_consumers()
    assert project.read_member_ids() == {"b"}
    project.run_successfully("resubscribe", "a")
    for _ in range(2):
        project.score_consumers()
        assert project.read_member_ids() == {"a", "b"}
    project.write_file("consumers/day3.csv", make_records("a", dnc="yes"))
    project.score_consumers()
    assert project.read_member_ids() == {"b"}


def test_resubscription_requires_the_same_id_and_column(project):
    project.add_consumer_setting('consent = "ok"')
    project.write_file("consumers/day1.csv", make_records("abc", dnc=["yes", "yes", ""], ok="yes"))
    project.score_consumers()
    later_records = make_records(["a", "twin", "c"], dnc=["", "no", ""], ok="yes")
    project.write_file(
        "consumers/day1.csv", later_records.replace("twin@example.com", "b@example.com")
    )
    project.score_consumers()
    assert project.read_member_ids() == {"c"}
    output = project.run_successfully("resubscribe", "c", "nobody")
    assert "Removed 0" in output and "c has no recorded opt-out" in output


def test_older_consent_in_truncated_or_restored_file_does_not_resubscribe(project):
    change_log = make_records("baa", dnc=["no", "no", "yes"])
    project.write_file("consumers/day1.csv", change_log)
    project.score_consumers()
    project.write_file("consumers/day1.csv", change_log[:2])
    project.score_consumers()
    assert project.read_member_ids() == {"b"}

    project.add_consumer_setting('updated = "when"')
    for dnc_value, day, expected in (("yes", 20, "c"), ("no", 19, "c"), ("no", 21, "bc")):
        records = make_records("bc", dnc=[dnc_value, "no"], when=f"2026-12-{day} 10:00")
        project.write_file("consumers/day1.csv", records)
        project.score_consumers()
        assert project.read_member_ids() == set(expected)


def test_failed_scoring_run_does_not_resubscribe(project):
    records = make_records("abcd", dnc=["yes", "no", "no", "no"])
    project.write_file("consumers/day1.csv", records)
    project.score_consumers()
    project.write_file("consumers/day1.csv", records.assign(dnc="no").drop(columns="hours"))
    project.run_expecting_error("score")
    project.export_rows()
    project.write_file("consumers/day1.csv", records.assign(dnc=""))
    project.score_consumers()
    assert project.read_member_ids() == set("bcd")


def test_opt_out_without_an_id_is_recorded_by_contact(project):
    records = make_records(
        ["a", "b", ""], dnc=["no", "no", "yes"], email=["a@x.com", "", "a@x.com"]
    )
    for rows in (records, records[:2]):
        project.write_file("consumers/day1.csv", rows)
        project.score_consumers()
        assert project.read_member_ids() == {"b"}


def test_score_and_export_both_reject_a_file_that_could_hide_an_opt_out(project):
    project.replace_in_file("consumers/*.csv", "consumers/*")
    project.write_file("consumers/day1.csv", make_records("abc"))
    project.score_consumers()
    compressed_bytes = gzip.compress(make_records("a", dnc="yes").to_csv(index=False).encode())
    (project.root / "consumers/day2.csv.gz").write_bytes(compressed_bytes[:-12])

    for command in (["export", "luxury", "--output", project.root / "out.csv"], ["score"]):
        assert "consumers/day2.csv.gz" in project.run_expecting_error(*command)
    assert "consumers/day2.csv.gz" in project.run_expecting_error("resubscribe", "--missing")
    assert not (project.root / "out.csv").exists()

    (project.root / "consumers/day2.csv.gz").unlink()
    project.write_file("consumers/day2.csv", make_records("a").drop(columns="dnc"))
    export_error = project.run_expecting_error(
        "export", "luxury", "--output", project.root / "out.csv"
    )
    assert "no column 'dnc'" in export_error and export_error == project.run_expecting_error(
        "score"
    )


@pytest.mark.parametrize(
    "row",
    [
        "Doe, Jo,a,69,200,Masters,a@example.com,,yes",
        "Doe, Jo,a,69,200,Masters, MBA,a@example.com,,yes",
        "Doe, Jo,new id,69,200,Masters,A@example.com,,yes",
        "Doe, Jo,new id,69,200,Masters,,(785) 555-0123,yes",
        '"Jo,a,69,200,Masters,,,yes',
    ],
)
def test_malformed_row_suppresses_all_its_ids_and_contacts(project, row):
    records = make_records(["a", "twin", "69", "b"], phone=["785-555-0123"] * 2 + [""] * 2)
    records = records.assign(name="Jo")[["name", *records.columns.drop("dnc"), "dnc"]]
    header = project.write_file("consumers/day1.csv", records).read_text().splitlines()[0]
    project.score_consumers()
    path = project.write_file("consumers/day2.csv", f"{header}\n{row}\n")

    assert {"b"} <= project.export_member_ids() <= {"b", "69"}
    project.score_consumers()
    assert {"b"} <= project.read_member_ids() <= {"b", "69"}
    assert "malformed row" in project.run_successfully("explain", "twin")
    path.unlink()
    project.score_consumers()
    assert project.read_member_ids() == set(records.consumer_id)


def test_malformed_row_counts_as_latest_regardless_of_file_name(project):
    project.add_consumer_setting('updated = "when"')
    text = project.write_file(
        "consumers/day1.csv", make_records("ab", when="2026-12-01")
    ).read_text()
    project.score_consumers()
    row = "a,69,200,Masters,MBA,,yes,2026-12-02"
    project.write_file("consumers/an update.csv", f"{text.splitlines()[0]}\n{row}\n")
    assert project.export_member_ids() == {"b"}
    project.score_consumers()
    assert (
        project.read_member_ids() == {"b"}
        and len(project.run_with_json("show", "a")["records"]) == 2
    )


def test_suppressed_by_counts_each_reason_separately(project):
    project.add_consumer_setting('consent = "ok"')
    ages, consents = [69, 69, 69, 69, 12, None, 69, 69], ["yes", "no", "yes", "", *["yes"] * 4]
    records = make_records("abcdefgh", age=ages, ok=consents, dnc=["", "", "yes", *[""] * 5])
    project.write_file("consumers/day1.csv", records.replace("h@example.com", "g@example.com"))
    project.run_successfully("forget", "g")
    expected = {"opt_out": 2, "no_consent": 1, "minor": 1, "unknown_age": 1, "erased": 2}
    assert project.score_consumers()["suppressed_by"] == expected


def read_state(project):
    tables = ("topeka_state", "topeka_opt_out_ledger", "target_audience", "audience_history")
    directories = ("scores", "opt_outs", "erased", "campaigns")
    paths = [
        path for name in directories for path in (project.config.state_directory / name).rglob("*")
    ]
    return [project.execute_sql(f"SELECT * FROM {t}") for t in tables], {
        p: p.read_bytes() for p in paths
    }


def test_read_only_commands_leave_state_unchanged(project):
    project.append_settings(SUPPRESSION_SETTINGS)
    project.write_file("opt_outs.csv", "consumer_id\nd\n")
    project.write_file("consumers/day1.csv", make_records("abcd"))
    project.score_consumers()
    state_before = read_state(project)
    project.write_file("opt_outs.csv", "consumer_id\na\n")
    path = project.write_file("consumers/day2.csv", make_records("b", dnc="yes"))

    assert "is not scored" in project.run_successfully("explain", "a")
    assert (
        project.run_with_json(
            "plan", "luxury", "--cost", "1", "--margin", "900", "--response", "2%"
        )["size"]
        == 1
    )
    for command in (["show", "b"], ["check"], ["score", "--dry-run"], ["status"]):
        project.run_successfully(*command)

    assert read_state(project) == state_before
    project.write_file("opt_outs.csv", "consumer_id\n")
    path.unlink()
    project.score_consumers()
    assert project.read_member_ids() == set("abc")


@pytest.fixture
def ledger_project(project):
    """A scored project with a recorded opt-out, an erasure, an export and a plan.

    The id `a` opted out in a record that was later deleted, `twin` has the same email as `a`, and
    `b` is erased.
    """
    records = make_records(["a", "twin", *"bcde"], dnc=["yes", *["no"] * 5])
    project.write_file(
        "consumers/day1.csv", records := records.replace("twin@example.com", "a@example.com")
    )
    project.score_consumers()
    project.write_file("consumers/day1.csv", records[1:])
    project.run_successfully("forget", "b")
    project.score_consumers()
    project.export_rows()
    project.run_successfully("plan", "luxury", "--cost", "1", "--margin", "900", "--response", "2%")
    return project


def truncate_files(project, *patterns):
    paths = [path for pattern in patterns for path in project.config.state_directory.glob(pattern)]
    assert paths
    for path in paths:
        path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


@pytest.mark.parametrize("command", ["score", "forget"])
def test_opt_outs_erasure_and_status_work_with_damaged_state_files(ledger_project, command):
    project = ledger_project
    truncate_files(
        project, "erased/*", "opt_outs/*", "scores/*", "campaigns/*", "results/*", "*.json"
    )
    status = project.run_command("status")
    assert status.exit_code == 0 and "campaigns" in status.stderr and "delete it" in status.stderr

    project.write_file("consumers/day2.csv", make_records("c", dnc="yes"))
    project.run_successfully(*["forget", "d"] if command == "forget" else ["score"])
    assert project.read_member_ids() == ({"e"} if command == "forget" else {"d", "e"})

    # The files have been rebuilt, so they preserve the suppressions without the database.
    expected = project.read_member_ids()
    (project.root / "consumers/day2.csv").unlink()
    for path in project.config.state_directory.glob("audience.db*"):
        path.unlink()
    project.score_consumers()
    assert project.read_member_ids() == expected


@pytest.mark.parametrize("directory", ["erased", "opt_outs"])
def test_publishing_fails_while_both_copies_of_suppression_state_are_lost(
    ledger_project, directory, tmp_path
):
    project, path = ledger_project, ledger_project.config.state_directory / directory
    shutil.copytree(path, tmp_path / "backup")
    truncate_files(project, f"{directory}/*")
    for database in project.config.state_directory.glob("audience.db*"):
        database.unlink()
    project.write_file("consumers/day2.csv", make_records("c", dnc="yes"))
    for _ in range(2):
        assert str(path) in project.run_expecting_error("score")
    project.run_successfully("forget", "d")
    assert str(path) in project.run_expecting_error("score")

    (project.root / "consumers/day2.csv").unlink()
    shutil.rmtree(path)
    shutil.copytree(tmp_path / "backup", path)
    project.score_consumers()
    assert project.read_member_ids() == {"e"}


def test_restored_database_recovers_newer_opt_outs_from_the_file_copy(project, tmp_path):
    project.write_file("consumers/day1.csv", make_records("abc", dnc=["yes", "no", "no"]))
    project.score_consumers()
    backup = shutil.copy(project.config.state_directory / "audience.db", tmp_path)
    project.write_file("consumers/day1.csv", make_records("abc", dnc=["", "yes", "no"]))
    project.score_consumers()
    project.write_file("consumers/day1.csv", make_records("abc", dnc=""))
    shutil.copy(backup, project.config.state_directory)
    project.score_consumers()
    assert project.read_member_ids() == {"c"}


def test_neutral_status_or_moved_older_consent_does_not_resubscribe(project):
    project.replace_in_file('opt_out = "dnc"', 'opt_out = { column = "dnc", yes = ["removed"] }')
    project.write_file(
        "consumers/day1.csv", make_records("abbc", dnc=["removed", "no", "removed", "new"])
    )
    project.score_consumers()
    project.write_file(
        "consumers/day1.csv", make_records("acdb", dnc=["archived", "new", "new", "no"])
    )
    project.score_consumers()
    assert project.read_member_ids() == {"c", "d"}


def test_listed_email_records_all_its_ids_and_missing_source_fails_export(project):
    project.append_settings(SUPPRESSION_SETTINGS)
    project.write_file("opt_outs.csv", "email\nann@x.com\n")
    for emails in (["ann@x.com", "ann@x.com", ""], ["", "ann@x.com", ""]):
        path = project.write_file("consumers/day1.csv", make_records("abc", email=emails))
        project.score_consumers()
        assert project.read_member_ids() == {"c"}
    path.rename(path.with_suffix(".old"))
    assert "No file matches" in project.run_expecting_error(
        "export", "luxury", "--output", project.root / "out.csv"
    )


def test_recorded_opt_out_matches_unpadded_id_unless_both_ids_were_in_source(project):
    project.write_file(
        "consumers/day1.csv", make_high_earners(["007", "7", "008"], dnc=["yes", "no", "yes"])
    )
    project.score_consumers()
    project.write_file("consumers/day1.csv", make_high_earners(["7", "8"], dnc="no"))
    for _ in range(2):
        project.score_consumers()
        assert project.read_member_ids() == project.export_member_ids() == {"7"}
