"""End-to-end tests of audience membership across scorings, opt-outs, exports and erasures."""

import math
import shutil
import time
from datetime import UTC, datetime

import pandas as pd
import pytest
from harness import (
    SUPPRESSION_SETTINGS,
    hash_sha256,
    make_consumers,
    make_high_earners_with_emails,
    make_residents,
    predict_from_theta,
    read_csv_rows,
)


class AudienceOracle:
    """An independent model of each audience's members, and of why they enter or leave."""

    def __init__(self, project):
        self.project, self.suppressed_ids, self.verified_move_count = project, set(), 0
        self.records = make_consumers().set_index("consumer_id")
        self.members = {"luxury": set(), "shortlist": set()}

    def compute_expected_members(self):
        salary = predict_from_theta(
            self.project.theta, self.records.drop(self.suppressed_ids, errors="ignore")
        )
        top_decile = salary.nlargest(math.ceil(len(salary) / 10))
        return {"luxury": set(salary[salary >= 9000].index), "shortlist": set(top_decile.index)}

    def verify_members_and_history(
        self, reasons, entry_reason="moved up", exit_reason="outranked", members=None
    ):
        """Assert that the audiences, and the history rows since the last call, are as expected.

        `members` maps each audience to its expected ids, and is computed by default. `reasons` maps
        an id to the expected reason for its entry or exit. Other ids are expected to have
        `entry_reason` or `exit_reason`.
        """
        members, moves = members or self.compute_expected_members(), []
        for audience, current_ids in members.items():
            assert self.project.read_member_ids(audience) == current_ids
            previous_ids = self.members[audience]
            moves += [
                (audience, consumer_id, "entered", reasons.get(consumer_id, entry_reason))
                for consumer_id in current_ids - previous_ids
            ]
            moves += [
                (audience, consumer_id, "left", reasons.get(consumer_id, exit_reason))
                for consumer_id in previous_ids - current_ids
            ]
        history = self.project.execute_sql(
            "SELECT audience, consumer_id, change, reason FROM audience_history ORDER BY id"
        )
        assert moves and sorted(history[self.verified_move_count :]) == sorted(moves)
        self.members, self.verified_move_count = members, len(history)


def test_members_and_history_match_oracle_across_scorings(project_per_database):
    project, oracle = project_per_database, AudienceOracle(project_per_database)
    project.append_settings(SUPPRESSION_SETTINGS)
    project.write_file("opt_outs.csv", "consumer_id,email\n")
    project.score_consumers()
    oracle.verify_members_and_history({}, entry_reason="new record")
    initial_members = oracle.members["luxury"]
    demoted, by_id, by_email, by_hash, deleted_id, erased = sorted(oracle.members["shortlist"])[:6]
    email = oracle.records.email.copy()
    entered_at = f"SELECT entered_at FROM target_audience WHERE consumer_id = '{erased}'"
    first_entered = project.execute_sql(entered_at)
    time.sleep(1)
    since = datetime.now(UTC).isoformat(timespec="seconds")

    new_records = make_consumers(60, seed=2, first_index=300)
    project.write_file("consumers/day2.csv", new_records)
    oracle.records = pd.concat([oracle.records, new_records.set_index("consumer_id")])
    project.score_consumers()
    oracle.verify_members_and_history(dict.fromkeys(new_records.consumer_id, "new record"))

    promoted = min(set(oracle.records.index) - oracle.members["luxury"])
    oracle.records.loc[[demoted, promoted], ["age", "hours"]] = [[20, 90], [69, 260]]
    project.write_file("consumers/day3.csv", oracle.records.loc[[demoted, promoted]].reset_index())
    project.score_consumers()
    oracle.verify_members_and_history(dict.fromkeys([demoted, promoted], "changed record"))

    list_rows = f"{by_id},\n,  {email[by_email].upper()} \n,{hash_sha256(email[by_hash]).upper()}\n"
    project.write_file("opt_outs.csv", "consumer_id,email\n" + list_rows)
    oracle.suppressed_ids = {by_id, by_email, by_hash}
    assert {row["consumer_id"] for row in project.export_rows()} == oracle.members[
        "luxury"
    ] - oracle.suppressed_ids
    invalid_path = project.write_file("consumers/day4.csv", "consumer_id,age\nsomebody,40\n")
    assert "3 people removed" in project.run_expecting_error("score")
    oracle.verify_members_and_history(
        {},
        exit_reason="opted out",
        members={
            audience: member_ids - oracle.suppressed_ids
            for audience, member_ids in oracle.members.items()
        },
    )

    invalid_path.unlink()
    project.write_file("consumers/day1.csv", make_consumers().query("consumer_id != @deleted_id"))
    oracle.records = oracle.records.drop(deleted_id)
    assert project.score_consumers()["rows"]["suppressed"] == 3
    oracle.verify_members_and_history({deleted_id: "gone from the source"})

    project.write_file(
        "residents.csv", make_residents(seed=7).assign(salary=lambda row: row.salary + 9 * row.age)
    )
    assert project.train_model()["promoted"]
    project.score_consumers()
    oracle.verify_members_and_history({}, entry_reason="new model", exit_reason="new model")
    assert project.execute_sql("SELECT DISTINCT model_version FROM target_audience") == [(2,)]
    assert project.execute_sql(entered_at) == first_entered

    changes = project.export_rows("--since", since)
    added_ids, removed_ids = (
        {row["consumer_id"] for row in changes if row["change"] == change}
        for change in ("add", "remove")
    )
    assert (initial_members | added_ids) - removed_ids == oracle.members["luxury"]
    assert (
        removed_ids >= {demoted, deleted_id, *oracle.suppressed_ids}
        and not added_ids & initial_members
    )
    project.export_rows("--since", since, "--format", "google")
    assert {row["Email"] for row in read_csv_rows(project.root / "out-remove.csv")} == {
        hash_sha256(f"mail{person[-5:]}@example.com") for person in removed_ids
    }

    assert b"%s" % erased.encode() in project.read_state_bytes()
    assert "cannot erase" in project.run_successfully("forget", erased, deleted_id)
    ids, google_rows = map(read_csv_rows, sorted((project.root / "removals").iterdir()))
    assert {row["consumer_id"] for row in ids} == {erased, deleted_id}
    assert sorted(map(str, google_rows)) == sorted(
        str({"Email": hash_sha256(email[person]), "Phone": ""}) for person in (erased, deleted_id)
    )
    project.write_file("consumers/day5.csv", make_consumers().query("consumer_id == @erased"))
    oracle.suppressed_ids.add(erased)
    for _ in range(2):
        for trace in (erased, deleted_id, email[erased], email[deleted_id]):
            assert trace.encode() not in project.read_state_bytes()
        assert not project.execute_sql(
            f"SELECT * FROM audience_history WHERE consumer_id = '{erased}'"
        )
        assert (
            project.score_consumers()["rows"]["suppressed"] == 5
        )  # the erased person has two records
        assert {
            name: project.read_member_ids(name) for name in oracle.members
        } == oracle.compute_expected_members()
    assert "erased" in project.run_successfully("explain", erased)


def test_invalid_suppression_list_fails_scoring_and_export(project):
    project.score_consumers()
    project.append_settings(SUPPRESSION_SETTINGS)
    member = min(project.read_member_ids())
    assert "suppression list" in project.run_expecting_error("score")
    assert "suppression list" in project.run_expecting_error(
        "export", "luxury", "--output", project.root / "x.csv"
    )
    project.write_file(
        "opt_outs.csv", "mail00001@example.com\nmail00002@example.com\n"
    )  # no header
    assert "mail0000" not in project.run_expecting_error("score")
    project.write_file("opt_outs.csv", f"consumer_id,mobile\n{member},\n,555\n")
    assert "row 3" in project.run_expecting_error("score")
    assert member not in project.read_member_ids()
    project.write_file("opt_outs.csv", "email\nmail00001@example.com\n")
    project.write_file("consumers/day1.csv", make_consumers().drop(columns="email"))
    assert "[consumers] email" in project.run_expecting_error("score")


@pytest.mark.smoke
def test_email_opt_out_matches_any_variant_in_any_record(project):
    emails = [*(f"{name}@example.com" for name in "abcdef"), "g.g@gmail.com", "hh@gmail.com"]
    records = make_high_earners_with_emails(
        [*emails, "x@example.com; Name <i@example.com>", "stays@example.com"]
    )
    project.write_file("consumers/day1.csv", records)
    project.write_file("consumers/day2.csv", records[5:6].assign(email=""))
    project.replace_in_file('top = "10%"', 'top = "100%"')
    project.score_consumers()
    listed_emails = ["Name <A@example.com>", "mailto:b@example.com", "c@example. com"]
    listed_emails += [
        "d@example.com; e@example.com",
        "f@example.com. (Name)",
        hash_sha256("gg@gmail.com"),
    ]
    project.write_file(
        "opt_outs.csv",
        pd.DataFrame({"email": [*listed_emails, "h.h+x@gmail.com", "i@example.com"]}),
    )
    project.append_settings(SUPPRESSION_SETTINGS)

    assert [row["consumer_id"] for row in project.export_rows()] == ["person-00009"]
    assert "in, until the next run" in project.run_successfully("explain", "person-00005")
    for _ in range(2):
        project.score_consumers()
        assert project.read_member_ids() == {"person-00009"}
    project.write_file("opt_outs.csv", "email\n")
    project.run_successfully("resubscribe", "--missing")
    project.score_consumers()
    reasons = project.execute_sql(
        "SELECT reason, count(*) FROM audience_history GROUP BY 1 ORDER BY 1"
    )
    assert reasons == [("new record", 20), ("opted back in", 18), ("opted out", 18)]


def test_suppression_list_uses_all_columns_and_needs_no_consumer_emails(project):
    project.write_file("consumers/day1.csv", make_consumers().drop(columns="email"))
    project.append_settings(SUPPRESSION_SETTINGS)
    project.write_file("opt_outs.csv", "consumer_id,email\nperson-00001,a@example.com\n")
    assert project.score_consumers()["rows"]["suppressed"] == 1
    project.write_file("opt_outs.csv", "customer_id,email\nperson-00001,a@example.com\n")
    assert "'customer_id' that would be ignored" in project.run_expecting_error("score")
    project.write_file(
        "opt_outs.csv", "consumer_id,email,Work Email\nold,,mail00002@example.com\n'-1,,\n"
    )
    records = (
        make_consumers().replace("person-00003", "-1").rename(columns={"email": "Email Address"})
    )
    project.write_file("consumers/day1.csv", records)
    assert (
        project.score_consumers()["rows"]["suppressed"] == 3
    )  # includes the first id, whose opt-out is in the ledger


def test_forget_normalizes_ids_and_works_without_score_files(project):
    project.write_file(
        "consumers/day1.csv",
        make_high_earners_with_emails(["", ""]).assign(consumer_id=["7.0", "8.0"]),
    )
    project.score_consumers()
    assert "Erased 1 person: 7\nArgument 2 matches nobody" in project.run_successfully(
        "forget", "7.0", "a@example.com"
    )
    assert project.read_member_ids() == {"8"}
    shutil.rmtree(project.config.state_directory / "scores")
    assert (
        "Erased 1 person: 8" in project.run_successfully("forget", "8")
        and not project.read_member_ids()
    )


def test_erasure_persists_after_database_change(project, postgres_settings):
    project.score_consumers()
    first_id, second_id = sorted(project.read_member_ids())[:2]
    project.run_successfully("forget", first_id)
    project.append_settings(postgres_settings)
    project.score_consumers()
    assert first_id not in project.read_member_ids()
    project.run_successfully("forget", second_id)
    assert second_id.encode() not in project.read_state_bytes()
    project.replace_in_file(postgres_settings, "")
    assert project.score_consumers()["rows"]["suppressed"] == 2
