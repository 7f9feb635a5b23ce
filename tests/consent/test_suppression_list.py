"""Tests of matching suppression list entries to consumers, and of retaining those opt-outs."""

import json
import os
import shutil
import socket
import subprocess
import sys
from hashlib import sha256

import pandas as pd
import pytest
from harness import SUPPRESSION_SETTINGS, make_high_earners

IDS = [f"C{number:03d}" for number in range(30)]


@pytest.fixture
def project(project):
    project.write_file(
        "consumers/day1.csv", make_high_earners(IDS, email=[f"{id}@example.com" for id in IDS])
    )
    project.append_settings(SUPPRESSION_SETTINGS)
    write_suppression_list(project, [])
    return project


def write_suppression_list(project, ids):
    project.write_file("opt_outs.csv", pd.DataFrame({"consumer_id": ids}))


def test_matches_are_counted_in_the_check_the_summary_and_the_report(project):
    write_suppression_list(project, ["c001", "c001", "C002@example.com", "a stranger"])
    sentence = "2 of the suppression list's 3 entries matched"
    assert sentence in (output := project.run_successfully("check")) and "2 suppressed" in output
    assert sentence in project.run_successfully("score")
    assert project.score_consumers()["opt_outs"] == {"listed": 3, "matched": 2, "missing": 0}
    page = project.root.joinpath(project.run_successfully("report").strip()).read_text()
    assert sentence in page.replace("&#39;", "'")


def test_phones_match_in_any_format_and_as_hashes(project):
    phones = ["(785) 555-0120", "+17855550121", "785.555.0122", "785 555 0123"]
    project.write_file("consumers/day1.csv", make_high_earners("abcd", line=phones))
    entries = ["17855550120", "785-555-0121 x4", sha256(b"+17855550122").hexdigest()]
    project.write_file("opt_outs.csv", pd.DataFrame({"Number": entries}))
    project.append_settings('phone = "Number"\n')
    project.score_consumers()
    assert project.read_member_ids() == {"d"}
    project.add_consumer_setting('not_contact = "line"')
    assert "[consumers] phone" in project.run_expecting_error("score")


def test_detected_email_column_matches_in_an_already_scored_file(project):
    project.write_file(
        "consumers/day1.csv", make_high_earners("ab", **{"Email Address": ["a@x.com", "b@x.com"]})
    )
    project.score_consumers()
    project.write_file("opt_outs.csv", "consumer_id,email\nstale,a@x.com\n")
    assert project.export_member_ids() == {"b"}


def test_entries_remain_suppressed_after_list_is_truncated_or_removed(project):
    write_suppression_list(project, IDS[:20])
    project.score_consumers()
    for listed_ids, missing_count in (([*IDS[:2], IDS[20]], 18), ([], 21)):
        write_suppression_list(project, listed_ids)
        assert f"{missing_count} recorded opt-outs are missing" in project.run_successfully("check")
        assert project.score_consumers()["opt_outs"]["missing"] == missing_count
        assert project.read_member_ids() == project.export_member_ids() == set(IDS[21:])
    shutil.rmtree(project.config.state_directory / "scores")
    project.replace_in_file('[suppression]\nsource = "opt_outs.csv"', "")
    assert project.score_consumers("--force")["rows"]["suppressed"] == 21


def test_entries_read_only_by_an_export_are_recorded(project):
    project.score_consumers()
    for entries in (IDS[:20], []):
        write_suppression_list(project, entries)
        assert project.export_member_ids() == set(IDS[20:])
    assert project.score_consumers()["rows"]["suppressed"] == 20


def test_only_unmatched_entries_count_as_missing_after_identifiers_change(project):
    write_suppression_list(project, [*IDS[:20], *(f"GONE-{number}" for number in range(9))])
    project.score_consumers()
    unmatched_ids = [f"gone-{number}" for number in range(9)]
    write_suppression_list(project, [*(f"{id}@example.com" for id in IDS[:20]), *unmatched_ids])
    summary = project.score_consumers()
    assert (summary["rows"]["suppressed"], summary["opt_outs"]["missing"]) == (20, 9)


def test_entries_remain_suppressed_after_matching_column_is_dropped(project):
    entries = pd.DataFrame(
        {"consumer_id": range(8), "email": [f"{i}@example.com" for i in IDS[:8]]}
    )
    project.write_file("opt_outs.csv", entries)
    project.score_consumers()
    project.write_file("opt_outs.csv", entries[["consumer_id"]])
    assert project.score_consumers()["rows"]["suppressed"] == 8


@pytest.mark.parametrize("interface", ["the command line", "Python"])
def test_opt_outs_take_effect_when_prefect_is_unreachable(project, interface):
    project.score_consumers()
    write_suppression_list(project, IDS[:1])
    script = f"from topeka.flows.scoring import score; score({str(project.root)!r})"
    command = (
        [sys.executable, "-c", script] if interface == "Python" else project.build_command("score")
    )
    with socket.socket() as bound_socket:
        bound_socket.bind(("127.0.0.1", 0))
        unreachable_env = {
            "PREFECT_API_URL": f"http://127.0.0.1:{bound_socket.getsockname()[1]}/api"
        }
        env = os.environ | unreachable_env | {"PREFECT_CLIENT_MAX_RETRIES": "0"}
        process = subprocess.run(command, env=env, capture_output=True, text=True)
    assert process.returncode == 1 and "1 person removed" in process.stderr
    assert project.read_member_ids() == set(IDS[1:])
    assert "Prefect" in project.run_expecting_error("status")


def test_nul_character_in_a_value_is_accepted(project, postgres_settings):
    project.append_settings(postgres_settings)
    project.replace_in_file("consumers/*.csv", "people.jsonl")
    records = make_high_earners(["a", "b\0c", "d"], phone=["785\0 555 0123", "", ""]).to_dict(
        "records"
    )
    project.write_file("people.jsonl", "".join(json.dumps(record) + "\n" for record in records))
    project.score_consumers()
    project.write_file("opt_outs.csv", "phone\n7855550123\n")
    project.score_consumers()
    assert project.read_member_ids() == {"bc", "d"}


@pytest.mark.parametrize(
    ("section", "legacy_file"),
    [("suppression", "opt_outs.csv"), ("consumers", "consumers/day1.csv")],
)
def test_misdetected_encoding_does_not_hide_an_opt_out(project, section, legacy_file):
    project.write_file("consumers/day1.csv", make_high_earners(["søren", "zoe", "ann"]))
    project.score_consumers()
    project.write_file("opt_outs.csv", "consumer_id\nsøren\n")
    path = project.root / legacy_file
    path.write_bytes(path.read_text().encode("cp850"))

    assert f"under [{section}]" in project.run_expecting_error(
        "check"
    ) and "encoding = " in project.run_expecting_error("score")
    project.replace_in_file(f"[{section}]", f'[{section}]\nencoding = "cp850"')
    project.score_consumers()
    assert project.export_member_ids() == {"zoe", "ann"}


@pytest.mark.parametrize("damaged_file", ["opt_outs.csv", "consumers/day1.csv"])
def test_invalid_utf_8_byte_does_not_hide_an_opt_out(project, damaged_file):
    project.write_file("consumers/day1.csv", make_high_earners(["josé", "renee", "ann"]))
    project.write_file("opt_outs.csv", "consumer_id\njosé\nrenee\n")
    path = project.root / damaged_file
    path.write_bytes(path.read_bytes().replace(b"renee", b"ren\xe9e"))
    assert "Save the file as UTF-8" in project.run_expecting_error("score")


def test_windows_1252_list_requires_encoding_only_if_accented_id_is_unmatched(project):
    project.write_file("consumers/day1.csv", make_high_earners(["josé", "ann"]))
    (project.root / "opt_outs.csv").write_bytes("consumer_id\njosé\nstranger\n".encode("cp1252"))
    project.score_consumers()
    assert project.export_member_ids() == {"ann"}
    (project.root / "opt_outs.csv").write_bytes("consumer_id\njosé\nrenée\n".encode("cp1252"))
    assert "encoding = " in project.run_expecting_error(
        "export", "luxury", "--output", project.root / "out.csv"
    )


def test_misdetected_consumer_file_encoding_does_not_hide_an_opt_out(project):
    project.add_consumer_setting('opt_out = "dnc"')
    project.write_file("consumers/day1.csv", make_high_earners(["søren", "ann"], dnc="no"))
    path = project.write_file("consumers/day2.csv", make_high_earners(["søren"], dnc="yes"))
    path.write_bytes(path.read_text().encode("cp850"))
    assert "day2.csv was read as" in project.run_expecting_error("score")
