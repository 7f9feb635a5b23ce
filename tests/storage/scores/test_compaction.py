"""Small consumer files share score files, which must not affect any visible result."""

import pandas as pd
import pytest
from harness import make_consumers, make_high_earners, read_decoded_bytes

from topeka.storage.manifest import read_manifest
from topeka.storage.scores import compaction


def make_daily_records(number):
    return make_consumers(40, seed=number, first_index=100 * number).assign(
        education=f"School {number}x"
    )


@pytest.fixture
def weekly_project(project):
    for number in range(1, 8):
        project.write_file(f"consumers/day{number}.csv", make_daily_records(number))
    project.score_consumers("--force")
    assert len(read_manifest(project.config).score_files) == 1
    return project


def test_deleted_file_leaves_no_data_in_shared_score_files(weekly_project):
    assert b"School 3x" in weekly_project.read_state_bytes()
    (weekly_project.root / "consumers/day3.csv").unlink()
    weekly_project.write_file("consumers/day5.csv", make_daily_records(5)[:30])
    assert weekly_project.score_consumers("--force")["scored"] == 30
    stored_bytes = b"".join(
        read_decoded_bytes(path)
        for path in (weekly_project.config.state_directory / "scores").iterdir()
    )
    assert b"person-003" not in stored_bytes  # not even in buffer padding
    assert b"School 3x" not in stored_bytes and b"person-00539" not in stored_bytes
    assert b"person-00439" in stored_bytes
    remaining_records = pd.concat(
        [*map(make_daily_records, (1, 2, 4, 6, 7)), make_daily_records(5)[:30]]
    )
    assert weekly_project.read_member_ids() == weekly_project.compute_luxury_ids(remaining_records)
    assert weekly_project.score_consumers()["rows"]["total"] == 230


def test_merged_daily_files_keep_their_names_and_row_numbers(project, monkeypatch):
    monkeypatch.setattr(compaction, "MIN_MERGED_FILES", 3)
    for number in range(1, 7):
        records = make_daily_records(number).astype({"age": object})
        records.loc[number, "age"] = "old"
        project.write_file(f"consumers/day{number}.csv", records)
        assert project.score_consumers("--force")["scored"] == 39
        assert len(read_manifest(project.config).score_files) < 3
    quarantine_rows = project.execute_sql(
        "SELECT source, row_number FROM quarantine WHERE flow = 'scoring'"
    )
    assert sorted(quarantine_rows) == [(f"consumers/day{n}.csv", n + 2) for n in range(1, 7)]
    assert project.run_with_json("explain", "person-00400")["source"] == "consumers/day4.csv"


def test_erasure_preserves_the_source_file_of_other_records(weekly_project):
    weekly_project.write_file(
        "consumers/day2.csv",
        pd.concat([make_daily_records(2), make_high_earners(["gone"], education="Astronaut")]),
    )
    weekly_project.score_consumers("--force")
    weekly_project.run_successfully("forget", "gone", "person-00100")
    assert b"Astronaut" not in weekly_project.read_state_bytes()
    for consumer_id, number in (("00139", 1), ("00239", 2), ("00300", 3), ("00739", 7)):
        assert (
            weekly_project.run_with_json("explain", f"person-{consumer_id}")["source"]
            == f"consumers/day{number}.csv"
        )
    weekly_project.score_consumers()  # rereads every file, because of the first erasure
    weekly_project.run_successfully("forget", "person-00400")
    summary = weekly_project.score_consumers()
    assert (summary["scored"], summary["rows"]["suppressed"]) == (0, 3)


def test_link_through_an_erased_record_ends_when_its_file_is_deleted(project):
    def write_daily_file(number, consumer_id, email):
        return project.write_file(
            f"consumers/day{number}.csv", make_high_earners([consumer_id], email=email)
        )

    write_daily_file(1, "other", "other@example.com")
    project.score_consumers("--force")
    project.run_successfully("forget", "gone")
    write_daily_file(2, "twin", "new@example.com")
    linking_path = write_daily_file(3, "gone", "new@example.com")
    unrelated_path = write_daily_file(4, "spare", "spare@example.com")
    project.score_consumers("--force")
    unrelated_path.unlink()
    project.score_consumers("--force")
    assert project.read_member_ids() == {"other"}
    linking_path.unlink()
    project.score_consumers("--force")
    assert project.read_member_ids() == {"other", "twin"}


def test_invalid_file_is_reported_among_valid_files(project):
    for number in range(1, 30):
        project.write_file(f"consumers/day{number}.csv", make_daily_records(number))
    project.write_file("consumers/day9.csv", make_daily_records(9).assign(age="old"))
    assert "consumers/day9.csv has 40 invalid rows of 40" in project.run_expecting_error(
        "score", "--force"
    )


def test_deleted_last_file_leaves_no_data_in_buffer_padding(weekly_project):
    (weekly_project.root / "consumers/day7.csv").unlink()
    weekly_project.score_consumers("--force")
    assert not any(
        b"person-007" in read_decoded_bytes(path)
        for path in (weekly_project.config.state_directory / "scores").iterdir()
    )


def test_changed_erased_record_links_by_its_new_contacts(project):
    def write_daily_file(number, consumer_id, email):
        records = make_high_earners([consumer_id, f"other{number}"], email=[email, None])
        project.write_file(f"consumers/day{number}.csv", records)

    write_daily_file(1, "gone", None)
    project.score_consumers("--force")
    project.run_successfully("forget", "gone")
    write_daily_file(2, "gone", "first@example.com")
    write_daily_file(3, "twin", "second@example.com")
    project.score_consumers("--force")
    assert "twin" in project.read_member_ids()
    write_daily_file(2, "gone", "second@example.com")
    project.score_consumers("--force")
    assert project.read_member_ids() == {"other1", "other2", "other3"}
