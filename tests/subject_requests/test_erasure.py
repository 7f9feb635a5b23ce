import shutil
import subprocess
import sys

import pandas as pd
import pytest
from harness import hash_sha256, make_consumers, make_high_earners, make_residents

IDS = ["person-a", "person-b", "person-c", "person-d"]


@pytest.fixture
def project(project):
    project.write_file(
        "consumers/day1.csv",
        make_high_earners(IDS, email=[f"{id[-1]}-mail@example.com" for id in IDS]),
    )
    project.score_consumers()
    return project


def test_erased_person_remains_suppressed_under_a_new_id_or_email(project):
    project.run_successfully("forget", "person-a")
    emails_by_id = {
        "new-id": "A-Mail@example.com",
        "PERSON-A": "",
        "person-a": "moved@example.com",
        "twin-of-moved": "moved@example.com",
        "person-b": "a-mail@example.com",
    }
    project.write_file(
        "consumers/day2.csv", make_high_earners(emails_by_id, email=emails_by_id.values())
    )
    assert project.export_member_ids() == set(IDS[2:])
    project.score_consumers()
    assert project.read_member_ids() == set(IDS[2:])
    for erased_value in (b"person-a", b"a-mail@", b"A-Mail@"):
        assert erased_value not in project.read_state_bytes()


def test_erasure_covers_ids_with_the_email_but_not_shared_contacts_or_similar_ids(project):
    ids = ["ann@example.com", "Ann@Example.com", "007", "7", *(f"n{n}" for n in range(12))]
    project.write_file("consumers/day1.csv", make_high_earners(ids, phone="785 555 0100"))
    project.score_consumers("--force")
    assert "1 additional id" in project.run_successfully("forget", "ann@example.com", "007")
    project.run_successfully("forget", "007")
    project.write_file("opt_outs.csv", "consumer_id\n007\n")
    project.append_settings('\n[suppression]\nsource = "opt_outs.csv"\n')
    assert project.score_consumers()["opt_outs"] == {"listed": 1, "matched": 1, "missing": 0}
    assert project.read_member_ids() == project.export_member_ids() == set(ids[3:])
    assert b"ann@example" not in project.read_state_bytes().lower()


@pytest.mark.parametrize(
    "phone",
    [
        *("(785) 555-0123", "1 (785) 555-0123", "785-5550123", "785/555\u20130123"),
        *("+17855550123", "tel:+17855550123", "785-555-0123 ext. 4"),
    ],
)
def test_forget_accepts_a_phone_in_any_format(project, phone):
    project.write_file("consumers/day2.csv", make_high_earners(["person-a"], phone="7855550123"))
    assert "Erased 1 person" in project.run_successfully("forget", phone)
    assert project.read_member_ids() == set(IDS[1:])


def test_exact_id_takes_precedence_over_another_persons_phone(project):
    project.write_file(
        "consumers/day2.csv",
        make_high_earners(["785-555-0123", "other"], phone=[None, "7855550123"]),
    )
    project.run_successfully("forget", "785-555-0123")
    assert "may also be another person's id" in project.run_expecting_error(
        "forget", "785-555-0123"
    )
    project.score_consumers()
    assert project.read_member_ids() == {*IDS, "other"}


@pytest.mark.parametrize("argument", ["'7855550123", '="7855550123"', "7855550123.00"])
def test_id_variant_does_not_erase_the_owner_of_a_similar_phone(project, argument):
    project.write_file(
        "consumers/day2.csv",
        make_high_earners(["7855550123", "other"], phone=[None, "785-555-0123"]),
    )
    project.score_consumers()
    project.run_command("forget", argument)
    assert "other" in project.read_member_ids()


def test_previously_unmatched_phone_is_not_reported_as_erased(project):
    project.write_file(
        "consumers/day2.csv", make_high_earners(["person-a"], phone="+44 20 7946 0123")
    )
    assert "Argument 1 matches nobody" in project.run_successfully("forget", "020 7946 0123")
    project.add_consumer_setting('phone_region = "GB"')
    assert "write it in another format" in project.run_expecting_error("forget", "020 7946 0123")
    assert "Erased 1 person" in project.run_successfully("forget", "+44 20 7946 0123")


def test_repeated_phone_erasure_rewrites_its_removal_file(project):
    for _ in range(2):
        project.run_successfully("forget", "785-555-0123")
    file_contents = sorted(
        path.read_text().split() for path in (project.root / "removals").iterdir()
    )
    assert file_contents == 2 * [["Email,Phone", f",{hash_sha256('+17855550123')}"]] + 2 * [
        ["consumer_id"]
    ]


def test_person_in_an_unscored_file_is_erased_with_their_email(project):
    unscored_path = project.write_file(
        "consumers/day2.csv", make_high_earners(["late"], email="late@example.com")
    )
    assert "Erased 1 person" in project.run_successfully("forget", "late")
    project.write_file(unscored_path, make_high_earners(["renamed"], email="late@example.com"))
    project.score_consumers()
    assert project.read_member_ids() == set(IDS)


@pytest.mark.parametrize("lost_pattern", ["audience.db*", "erased/*"])
def test_erasure_persists_after_loss_of_either_tombstone_copy(project, lost_pattern):
    project.run_successfully("forget", "person-a")
    for pattern in (lost_pattern, "audience.db*", "erased/*"):  # each run rebuilds the lost copy
        for path in project.config.state_directory.glob(pattern):
            path.unlink()
        project.score_consumers()
        assert project.read_member_ids() == set(IDS[1:])


def test_newer_tombstones_are_applied_to_a_restored_backup(project, tmp_path):
    backup = project.copy_to(tmp_path / "backup")
    project.run_successfully("forget", "person-a")
    shutil.copytree(
        project.config.state_directory / "erased", backup.config.state_directory / "erased"
    )
    assert backup.export_member_ids() == backup.read_member_ids() == set(IDS[1:])
    assert b"person-a" not in backup.read_state_bytes()


def test_interrupted_erasure_is_completed_by_the_next_command(project, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("topeka.storage.database.tables.delete_ids", None)
        assert project.run_command("forget", "person-a").exit_code == 1
    assert "person-a" in project.read_member_ids()
    assert "erasure was interrupted" in project.run_expecting_error("explain", "person-a")
    project.score_consumers()
    assert b"person-a" not in project.read_state_bytes()


@pytest.mark.parametrize("column", ["consumer_id", "Email Address"])
def test_erased_person_is_excluded_from_training(project, column):
    sample = make_residents()
    identifier = {"consumer_id": "person-a", "Email Address": "A-mail@example.com"}[column]
    erased_row = sample[:1].assign(salary=31_337, **{column: identifier})
    project.write_file("residents.csv", pd.concat([erased_row, sample]))
    expected_theta = project.theta
    assert project.train_model("--force")["theta"] != pytest.approx(expected_theta)
    project.run_successfully("forget", "person-a")
    summary = project.train_model("--force")
    assert summary["theta"] == pytest.approx(expected_theta)
    expected = {"total": 1001, "valid": 1000, "unlabelled": 0, "quarantined": 0, "erased": 1}
    assert summary["rows"] == expected


def test_predict_omits_erased_persons(project):
    project.run_successfully("forget", "person-a")
    records = make_high_earners(
        ["person-a", "renamed", "person-b"], email=["", "a-mail@example.com", ""]
    )
    result = project.run_in_subprocess("predict", project.write_file("ask.csv", records))
    assert [line.split(",")[0] for line in result.stdout.splitlines()] == [
        "consumer_id",
        "person-b",
    ]
    assert "2 rows of people who were erased" in result.stderr


@pytest.mark.parametrize("command", ["export", "forget"])
def test_temporary_file_of_a_killed_command_is_deleted_by_the_next(project, tmp_path, command):
    arguments = (
        ["luxury", "--output", tmp_path / "sent/x.csv"] if command == "export" else ["person-a"]
    )
    script = f"""
import os, pathlib
from topeka.cli.main import main
replace = pathlib.Path.replace
pathlib.Path.replace = lambda a, b: os.kill(os.getpid(), 9) if b.suffix == ".csv" else replace(a, b)
main({project.build_arguments(command, *arguments)!r})
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == -9
    [temporary_path] = tmp_path.rglob("*.draft")
    assert len(temporary_path.read_text().splitlines()) > 1
    project.score_consumers()
    assert not temporary_path.exists()


def test_removed_shared_contact_does_not_extend_an_erasure(project):
    shared_phone, ids = "(785) 555-0100", [f"id{n}" for n in range(15)]
    emails = ["twice@example.com"] * 2 + [None] * 13
    records = make_high_earners(ids, phone=shared_phone, email=emails).assign(
        age=[69] * 4 + [20] * 11, hours=[200] * 4 + [90] * 11
    )
    project.write_file("consumers/day1.csv", records)
    project.score_consumers("--force")
    records["email"] = records.email.str.replace("twice", "moved")
    project.write_file("consumers/day1.csv", records.assign(phone=None).drop(index=3))
    project.score_consumers("--force")
    assert project.read_member_ids() == {"id0", "id1", "id2"}

    project.run_successfully("forget", "id0")
    assert project.read_member_ids() == {"id2"}
    assert project.execute_sql("SELECT 1 FROM audience_history WHERE consumer_id = 'id3'")
    project.write_file("consumers/day2.csv", make_high_earners(["back"], email="twice@example.com"))
    project.score_consumers("--force")
    assert project.read_member_ids() == {"id2"}


def test_linked_flag_erases_former_member_with_the_same_email(project):
    records = make_high_earners(
        ["left-a", "left-b", "stays"], email=["same@example.com"] * 2 + [None]
    )
    for age in (69, [20, 20, 69]):
        project.write_file(
            "consumers/day1.csv", records.assign(age=age, hours=200 if age == 69 else [90, 90, 200])
        )
        project.score_consumers("--force")
        assert len(project.read_member_ids()) == (3 if age == 69 else 1)
    project.run_successfully("forget", "left-a", "--linked")
    assert (
        b"left-b" not in project.read_state_bytes() and b"same@" not in project.read_state_bytes()
    )


def test_temporary_file_of_a_killed_erasure_or_plan_is_deleted(project):
    temporary_paths = [
        project.write_file(f".topeka/{name}/.a.json.0123abcd.draft", "[")
        for name in ("erased", "results")
    ]
    project.score_consumers()
    assert not any(path.exists() for path in temporary_paths)


SHARED_PHONE = "785-232-0100"
UNRELATED_IDS = [f"id{n}" for n in range(11)]


@pytest.mark.parametrize(
    ("column", "contact", "sharing_ids", "expected_message"),
    [
        ("phone", "(785) 555-0100", UNRELATED_IDS, "shared by 11 ids"),
        ("email", "shop@example.com", UNRELATED_IDS, "shared by 11 ids"),
        ("phone", "999-999-9999", UNRELATED_IDS[:2], "a dummy contact"),
        ("email", "none@example.com", UNRELATED_IDS[:1], "a dummy contact"),
    ],
)
def test_shared_or_dummy_contact_argument_is_rejected(
    project, column, contact, sharing_ids, expected_message
):
    project.write_file("consumers/day2.csv", make_high_earners(sharing_ids, **{column: contact}))
    project.score_consumers("--force")
    assert f"Argument 2 is {expected_message}" in project.run_expecting_error(
        "forget", "id0", contact
    )
    project.score_consumers()
    assert project.read_member_ids() == {*IDS, *sharing_ids}
    assert not (project.root / "removals").exists()


def test_shared_contact_is_erased_if_all_its_ids_are_arguments(project):
    project.write_file(
        "consumers/day2.csv", make_high_earners(UNRELATED_IDS, email="guest@example.com")
    )
    assert "Erased 11 people" in project.run_successfully(
        "forget", "guest@example.com", *UNRELATED_IDS
    )
    project.write_file(
        "consumers/day3.csv", make_high_earners(["again"], email="guest@example.com")
    )
    project.score_consumers()
    assert project.read_member_ids() == set(IDS)


@pytest.mark.parametrize("id", ["shop@example.com", "none@example.com"])
def test_id_that_is_also_a_shared_contact_erases_only_that_id(project, id):
    project.write_file("consumers/day2.csv", make_high_earners([id, *UNRELATED_IDS[1:]], email=id))
    project.score_consumers("--force")
    assert f"Erased 1 person: {id}\n" in project.run_successfully("forget", id)
    assert "Argument 1 was given to `forget` earlier" in project.run_successfully("forget", id)
    project.score_consumers()
    assert project.read_member_ids() == {*IDS, *UNRELATED_IDS[1:]}


@pytest.mark.parametrize("email", ["shop@example.com", "shop+{}@gmail.com"])
def test_contact_remains_shared_as_its_ids_are_erased(project, email):
    project.write_file(
        "consumers/day2.csv",
        make_high_earners(UNRELATED_IDS, email=list(map(email.format, UNRELATED_IDS))),
    )
    project.write_file("opt_outs.csv", "consumer_id\nid10\n")
    project.append_settings('\n[suppression]\nsource = "opt_outs.csv"\n')
    project.score_consumers("--force")
    for erased_count in (1, 2):
        project.run_successfully("forget", UNRELATED_IDS[erased_count - 1])
        assert "shared by" in project.run_expecting_error("forget", email.format("nobody"))
        project.write_file(
            "consumers/day2.csv", (project.root / "consumers/day2.csv").read_text() + "\n"
        )
        project.score_consumers()
        assert project.read_member_ids() == {*IDS, *UNRELATED_IDS[erased_count:10]}


def test_list_entry_does_not_match_by_shared_contact_after_an_erasure(project):
    project.write_file(
        "consumers/day2.csv", make_high_earners(UNRELATED_IDS, email="shop@example.com")
    )
    project.write_file("opt_outs.csv", "consumer_id,email\nid10,shop@example.com\n")
    project.append_settings('\n[suppression]\nsource = "opt_outs.csv"\n')
    project.score_consumers("--force")
    project.run_successfully("forget", "id0")
    assert project.export_member_ids() == {*IDS, *UNRELATED_IDS[1:10]}
    project.score_consumers()
    assert project.read_member_ids() == {*IDS, *UNRELATED_IDS[1:10]}


@pytest.mark.parametrize("id", ["person-a", "renamed"])
def test_shared_contact_of_a_reimported_erased_person_links_no_ids(project, id):
    project.run_successfully("forget", "person-a")
    emails = ["a-mail@example.com"] + [None] * 10
    project.write_file(
        "consumers/day2.csv",
        make_high_earners([id, *UNRELATED_IDS[1:]], phone=SHARED_PHONE, email=emails),
    )
    project.score_consumers("--force")
    assert project.read_member_ids() == {*IDS[1:], *UNRELATED_IDS[1:]}
    project.run_successfully("forget", "id1")
    assert project.read_member_ids() == {*IDS[1:], *UNRELATED_IDS[2:]}


def test_erased_id_counts_once_toward_the_shared_contact_limit(project):
    project.run_successfully("forget", "person-a")
    for day in (2, 3):
        project.write_file(
            f"consumers/day{day}.csv",
            make_high_earners(["person-a", *UNRELATED_IDS[2:]], phone=SHARED_PHONE),
        )
    project.score_consumers("--force")
    assert project.read_member_ids() == set(IDS[1:])


def test_contact_that_is_no_longer_shared_matches_its_owner_after_an_erasure(project):
    project.write_file(
        "consumers/day2.csv", make_high_earners(UNRELATED_IDS, email="owner@example.com")
    )
    project.score_consumers("--force")
    project.run_successfully("forget", "id0")
    project.write_file(
        "consumers/day2.csv", make_high_earners(["owner"], email="owner@example.com", phone=None)
    )
    project.write_file("consumers/day1.csv", make_high_earners(IDS, email=None, phone=None))
    project.write_file("opt_outs.csv", "email,phone\nowner@example.com,785-555-0177\n")
    project.append_settings('\n[suppression]\nsource = "opt_outs.csv"\n')
    project.score_consumers("--force")
    assert project.read_member_ids() == set(IDS)


@pytest.mark.parametrize("is_scored", [False, True])
def test_successive_ids_of_one_person_do_not_hide_an_opt_out(project, is_scored):
    project.write_file(
        "consumers/day2.csv",
        make_high_earners([f"old{n}" for n in range(6)], email="ann@example.com"),
    )
    project.score_consumers("--force")
    project.write_file(
        "consumers/day2.csv",
        make_high_earners([f"new{n}" for n in range(6)], email="ann@example.com"),
    )
    if is_scored:
        project.score_consumers("--force")
    project.write_file("opt_outs.csv", "consumer_id\nnew0\n")
    project.append_settings('\n[suppression]\nsource = "opt_outs.csv"\n')
    assert project.export_member_ids() == set(IDS)
    project.run_successfully("forget", "new0")
    project.score_consumers("--force")
    assert project.read_member_ids() == set(IDS)


def test_formerly_shared_contact_does_not_erase_unrelated_ids(project):
    for sharing_ids in (UNRELATED_IDS, UNRELATED_IDS[10:]):
        project.write_file("consumers/day2.csv", make_high_earners(sharing_ids, phone=SHARED_PHONE))
        project.score_consumers("--force")
    assert "additional id" not in project.run_successfully("forget", "id0")
    project.write_file("consumers/day2.csv", make_high_earners(UNRELATED_IDS[1:], phone=None))
    project.score_consumers("--force")
    assert project.read_member_ids() == {*IDS, *UNRELATED_IDS[1:]}


def test_contact_remains_shared_after_the_first_erasure(project):
    project.write_file("consumers/day2.csv", make_high_earners(UNRELATED_IDS, phone=SHARED_PHONE))
    project.score_consumers("--force")
    project.run_successfully("forget", "id0")
    project.write_file("consumers/day2.csv", make_high_earners(UNRELATED_IDS[1:], phone=None))
    project.run_successfully("forget", "id1")
    assert project.read_member_ids() == {*IDS, *UNRELATED_IDS[2:]}


def test_erased_record_without_an_id_suppresses_ids_with_its_phone(project):
    project.write_file("opt_outs.csv", "consumer_id\nnobody\n")
    project.append_settings('\n[suppression]\nsource = "opt_outs.csv"\n')
    linked_records = make_high_earners(
        ["", "twin"], phone=SHARED_PHONE, email=["a-mail@example.com", None]
    )
    project.write_file("consumers/day2.csv", pd.concat([linked_records, make_consumers()]))
    total_row_count = project.score_consumers("--force")["rows"]["total"]
    project.run_successfully("forget", "person-a")
    assert (
        project.score_consumers()["rows"]["total"] == total_row_count
        and "twin" not in project.read_member_ids()
    )


def test_repeated_erasure_is_reported_separately_from_unmatched_arguments(project):
    project.run_successfully("forget", "person-a")
    output = project.run_successfully(
        "forget", "person-a", "a-mail@example.com", "person-b", "persom-c"
    )
    assert output.splitlines()[:4] == [
        "Erased 1 person: person-b",
        "Argument 1 was given to `forget` earlier: person-a",
        "Argument 2 was given to `forget` earlier: a-mail@example.com",
        "Argument 4 matches nobody: persom-c",
    ]
