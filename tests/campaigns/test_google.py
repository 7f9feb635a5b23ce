import time
from datetime import UTC, datetime

from harness import (
    SUPPRESSION_SETTINGS,
    hash_sha256,
    make_consumers,
    make_high_earners_with_emails,
    read_csv_rows,
)


def test_google_file_contains_only_hashes(project):
    high_earners = make_consumers(3).assign(age=69, hours=200, education="Masters")
    high_earners["email"], high_earners["phone"] = (
        ["a@example.com", "", "none"],
        ["", "(202) 555-0142", "12"],
    )
    project.write_file("consumers/day1.csv", high_earners)
    project.score_consumers()
    message = project.run_successfully(
        "export", "luxury", "--output", project.root / "g.csv", "--format", "google"
    )
    expected = f"Email,Phone\n{hash_sha256('a@example.com')},\n,{hash_sha256('+12025550142')}\n"
    assert (project.root / "g.csv").read_text() == expected
    assert "excluding 1" in message


def test_email_of_two_members_is_in_removal_file_only_if_one_opted_out(project):
    records = make_high_earners_with_emails(["a@example.com"] * 2 + ["b@example.com"] * 2)
    project.write_file("consumers/day1.csv", records)
    project.score_consumers()
    project.write_file("consumers/day1.csv", records[1:])
    project.write_file("opt_outs.csv", "consumer_id\nperson-00002\n")
    project.append_settings(SUPPRESSION_SETTINGS)
    project.score_consumers()
    project.export_rows("--format", "google", "--since", "2020-01-01")
    assert [row["Email"] for row in read_csv_rows(project.root / "out-remove.csv")] == [
        hash_sha256("b@example.com")
    ]


def test_replaced_contact_is_written_to_removal_file(project):
    records = make_high_earners_with_emails(["old@example.com", "same@example.com"]).assign(
        phone="202 555 0142"
    )
    project.write_file("consumers/day1.csv", records)
    project.score_consumers()
    time.sleep(1)
    since, phone = datetime.now(UTC).isoformat(timespec="seconds"), hash_sha256("+12025550142")
    project.write_file("consumers/day1.csv", records.replace("old@example.com", "new@example.com"))
    project.score_consumers()

    added = project.export_rows("--format", "google", "--since", since)

    assert added == [{"Email": hash_sha256("new@example.com"), "Phone": phone}]
    assert read_csv_rows(project.root / "out-remove.csv") == [
        {"Email": hash_sha256("old@example.com"), "Phone": ""}
    ]
    project.run_successfully("forget", "person-00000", "--linked")
    removed_emails = {
        row["Email"] for row in read_csv_rows(max((project.root / "removals").iterdir()))
    }
    # The shared phone makes the two records one person.
    assert removed_emails == {hash_sha256(f"{name}@example.com") for name in ("old", "new", "same")}
