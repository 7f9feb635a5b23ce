"""Tests of a killed first run, a full disk and concurrent runs. See also `test_kills.py`."""

import os
import subprocess
import threading
import time
from contextlib import ExitStack

import pandas as pd
import pytest
import sqlalchemy as sa
from harness import (
    build_env_without_prefect,
    have_processes_exited,
    make_consumers,
    run_in_background,
    wait_until,
)

CHECKSUM_QUERY = "SELECT count(*), sum(CAST(predicted_salary AS integer)) FROM target_audience"
DISCARD_OUTPUT = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}


def test_kill_during_database_creation_leaves_no_server_or_corruption(untrained_project):
    state_directory = untrained_project.config.state_directory
    for pattern in ("prefect/prefect.db", "audience.db", "mlflow-draft/*.db"):
        with run_in_background(
            untrained_project.build_command("train"),
            env=build_env_without_prefect(),
            **DISCARD_OUTPUT,
        ) as process:
            wait_until(
                lambda pattern=pattern: any(state_directory.glob(pattern)), poll_interval=0.005
            )
            time.sleep(0.02)
            servers = process.children(recursive=True)
            process.kill()
            assert servers and wait_until(
                lambda servers=servers: have_processes_exited(servers), 10
            )
    assert "killed" in untrained_project.run_command("status").stderr
    assert untrained_project.train_model()["promoted"] and untrained_project.score_consumers()
    assert untrained_project.read_member_ids() == untrained_project.compute_luxury_ids(
        make_consumers()
    )


def test_full_disk_leaves_audience_unchanged(trained_template, tmp_path):
    (disk := tmp_path / "disk").mkdir()
    if subprocess.run(
        f"mount -t tmpfs -o size=24m tmpfs {disk}", shell=True, **DISCARD_OUTPUT
    ).returncode:
        pytest.skip("cannot mount a small disk")
    try:
        project = trained_template.copy_to(disk / "project")
        project.score_consumers()
        before = project.read_audience_table()
        records = pd.concat([make_consumers(), make_consumers(29_700, first_index=300)])
        project.write_file("consumers/day1.csv", records)
        for free_bytes in (0, 500_000, 2_200_000):  # fail at once, while scoring, while publishing
            disk_usage = os.statvfs(disk)
            (disk / "filler").write_bytes(
                bytes(disk_usage.f_bavail * disk_usage.f_bsize - free_bytes)
            )
            message = project.run_expecting_error("score")
            assert "space" in message or "full" in message or "I/O" in message
            (disk / "filler").unlink()
            assert project.read_audience_table() == before
        project.score_consumers()
        assert project.read_member_ids() == project.compute_luxury_ids(records)
        project.assert_no_leftover_files()
    finally:
        subprocess.run(["umount", "--lazy", disk], check=True)


def test_concurrent_scorings_publish_once_despite_open_reader(project_per_database):
    project, new_records = project_per_database, make_consumers(2000, seed=2, first_index=300)
    project.score_consumers()
    project.write_file("consumers/day2.csv", new_records)
    with project.create_engine().connect() as reader, ExitStack() as stack:
        snapshot_statement = (
            "BEGIN"
            if reader.dialect.name == "sqlite"
            else "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ"
        )
        reader.exec_driver_sql(snapshot_statement)
        before = reader.execute(sa.text(CHECKSUM_QUERY)).all()
        runs = [
            stack.enter_context(run_in_background(project.build_command("score"), **DISCARD_OUTPUT))
            for _ in range(3)
        ]
        assert [run.wait(120) for run in runs] == [0, 0, 0]
        assert reader.execute(sa.text(CHECKSUM_QUERY)).all() == before
    expected = project.compute_luxury_ids(pd.concat([make_consumers(), new_records]))
    assert project.read_member_ids() == expected
    history = project.execute_sql(
        "SELECT consumer_id FROM audience_history WHERE audience = 'luxury'"
    )
    assert len(history) == len(expected)


def test_scoring_waits_for_file_that_is_being_written(project):
    records = make_consumers(3000)
    text = records.to_csv(index=False)
    with (project.root / "consumers/day1.csv").open("w") as file:

        def write_in_chunks():
            for start in range(0, len(text), 10_007):  # never at a row's end
                file.write(text[start : start + 10_007])
                file.flush()
                time.sleep(0.2)

        (thread := threading.Thread(target=write_in_chunks)).start()
        summary = project.score_consumers()
        thread.join()
    assert summary["rows"]["valid"] == 3000
    assert project.read_member_ids() == project.compute_luxury_ids(records)
