"""Tests that SIGKILL leaves no partial state, loses no data and leaves no stray files.

`make crash-test` runs them with more kills.
"""

import os
import random
import shutil
import signal
from collections import Counter
from contextlib import contextmanager
from uuid import uuid4

import kill_injection
import pytest
import sqlalchemy as sa
from harness import (
    FIRST_RELEASE,
    RELEASES,
    SUPPRESSION_SETTINGS,
    hash_sha256,
    make_consumers,
    make_residents,
)

from topeka.storage.campaigns import read_campaigns

KILL_COUNT = int(os.environ.get("TOPEKA_KILLS", "1"))  # of each command, on each database
SCORE_COLUMNS = (
    "audience, consumer_id, predicted_salary, salary_low, salary_high, chance, model_version"
)
COLUMNS_BY_TABLE = {
    "target_audience": SCORE_COLUMNS,
    "control_group": SCORE_COLUMNS,
    "audience_history": "audience, consumer_id, change, reason",
    "quarantine": "*",
    "topeka_former_contacts": "audience, consumer_id, email",
    "topeka_forgotten": "digest",
}
CHECKSUM_QUERY = "SELECT count(*), sum(CAST(predicted_salary AS integer)) FROM target_audience"


def write_consumer_files(project, seed):
    """Write three consumer files that share a score file, each with one invalid row."""
    for day in range(1, 4):
        records = make_consumers(1000, seed=10 * seed + day, first_index=1000 * day).astype(
            {"age": object}
        )
        records.loc[seed, "age"] = "old"
        project.write_file(f"consumers/day{day}.csv", records)


def prepare_scoring(project):
    project.score_consumers()
    project.write_file("consumers/day2.csv", make_consumers(1000, seed=5, first_index=2500))
    return ["score", "--force"]


def prepare_retraining(project):
    project.score_consumers()
    project.write_file("residents.csv", make_residents(seed=5))
    return ["train", "--force"]


def prepare_export(project):
    project.score_consumers()
    project.write_file("out.csv", "last week's list\n")
    return ["export", "shortlist", "--output", "out.csv", "--campaign", "spring"]


def prepare_forget(project):
    project.score_consumers()
    project.export_rows(audience="shortlist")
    return ["forget", min(project.read_member_ids("shortlist"))]


def prepare_rollback(project):
    project.write_file("residents.csv", make_residents(seed=5))
    project.train_model("--force")
    project.score_consumers()
    return ["rollback", "1"]


@pytest.mark.parametrize(
    "prepare_command",
    [prepare_scoring, prepare_retraining, prepare_export, prepare_forget, prepare_rollback],
)
def test_killed_command_leaves_old_or_new_state(project_per_database, prepare_command, monkeypatch):
    project_per_database.replace_in_file('top = "10%"', 'top = "10%"\ncontrol = "20%"')
    write_consumer_files(project_per_database, seed=1)
    verify_recovery_from_kills(
        project_per_database, prepare_command(project_per_database), monkeypatch
    )


@pytest.mark.parametrize(
    "run_in_release", [FIRST_RELEASE, RELEASES["score files 5"]], indirect=True
)
@pytest.mark.parametrize("database", ["sqlite", "postgresql"])
@pytest.mark.parametrize("command", ["status", "score"])
def test_next_run_completes_killed_upgrade(
    run_in_release, untrained_project, request, database, command, monkeypatch
):
    """Kill `status` and `score`, which both migrate the tables, score files and opt-outs."""
    untrained_project.append_settings(
        request.getfixturevalue("postgres_settings") if database == "postgresql" else ""
    )
    write_consumer_files(untrained_project, seed=1)
    untrained_project.append_settings(SUPPRESSION_SETTINGS)
    untrained_project.write_file(
        "opt_outs.csv", make_consumers(1000, first_index=1000)[["consumer_id"]]
    )
    run_in_release(untrained_project, 'topeka("train")\ntopeka("score")')
    untrained_project.write_file(
        "opt_outs.csv", "consumer_id\n"
    )  # only the migration can suppress them now
    verify_recovery_from_kills(untrained_project, [command], monkeypatch)


def verify_recovery_from_kills(original_project, arguments, monkeypatch):
    """Kill the command KILL_COUNT times, each on a new copy of `original_project`.

    Assert that each part of the state is then as it was before or after an uninterrupted run, and
    that a rerun gives the final state.
    """
    with open_project_copy(original_project, monkeypatch) as project:
        before, valid_checksums = (
            read_project_state(project),
            set(project.execute_sql(CHECKSUM_QUERY)),
        )
        process, all_writes = kill_injection.start_command(project, arguments)
        process.join()
        assert process.exitcode == 0
        after, valid_checksums = (
            read_project_state(project),
            valid_checksums | set(project.execute_sql(CHECKSUM_QUERY)),
        )
    assert before != after
    rng, outcomes = random.Random(" ".join(arguments)), Counter()
    for interval_index in range(KILL_COUNT):  # one kill in each equal interval of the writes
        kill_at_write = 1 + int(
            (all_writes.value - 1) * (interval_index + rng.random()) / KILL_COUNT
        )
        with open_project_copy(original_project, monkeypatch) as project:
            process, begun_writes = kill_injection.start_command(
                project, arguments, kill_at_write, delay=10 ** rng.uniform(-5, -2)
            )
            while process.is_alive():
                assert set(project.execute_sql(CHECKSUM_QUERY)) <= valid_checksums
                process.join(0.1)
            assert process.exitcode == -signal.SIGKILL
            assert (
                begun_writes.value == kill_at_write < all_writes.value
            )  # killed between the first and last write
            killed_state = read_project_state(project)
            assert [
                part
                for part in killed_state
                if killed_state[part] not in (before[part], after[part])
            ] == []
            outcomes[
                "old" if killed_state == before else "new" if killed_state == after else "between"
            ] += 1
            project.run_successfully(*arguments)
            assert read_project_state(project) == after
            assert_clean_state(project, arguments)
    print(
        f"{arguments[0]}: {KILL_COUNT} kills among {all_writes.value} writes left {dict(outcomes)}"
    )


def read_project_state(project):
    """Return the parts of the project's state that must each change atomically."""
    output = project.root / "out.csv"
    return {
        "tables": [
            sorted(project.execute_sql(f"SELECT {columns} FROM {table}"), key=str)
            for table, columns in COLUMNS_BY_TABLE.items()
        ],
        "format": project.execute_sql("SELECT * FROM topeka_format"),
        "scores": project.execute_sql("SELECT published LIKE '%.parquet%' FROM topeka_state"),
        "champion": project.create_mlflow_client()
        .get_registered_model("topeka-salary")
        .aliases["champion"],
        "export": output.exists() and output.read_text(),
        "campaigns": [
            (campaign.name, campaign.sent, campaign.held_back)
            for campaign in read_campaigns(project.config)
        ],
    }


def assert_clean_state(project, arguments):
    if arguments[0] != "status":  # status migrates, but only a scoring deletes the old files
        project.assert_no_leftover_files()
    client = project.create_mlflow_client()
    experiment_ids = [experiment.experiment_id for experiment in client.search_experiments()]
    assert not client.search_runs(experiment_ids, "attributes.status = 'RUNNING'")
    assert not project.execute_sql("SELECT 1 FROM topeka_runs WHERE outcome = 'running'")
    if project.config.settings.suppression:
        assert project.run_with_json("score", "--dry-run")["opt_outs"]["missing"] == 1000
    if arguments[0] == "forget":
        assert arguments[1].encode() not in project.read_state_bytes()
        removals = "".join(path.read_text() for path in (project.root / "removals").iterdir())
        assert (
            hash_sha256(make_consumers(1, first_index=int(arguments[1][-5:])).email[0]) in removals
        )


@contextmanager
def open_project_copy(original_project, monkeypatch):
    """Yield a temporary copy of the project and its database, as the working directory."""
    project = original_project.copy_to(original_project.root.with_name(uuid4().hex))
    with monkeypatch.context() as patch:
        patch.chdir(project.root)
        if original_project.config.settings.store.url_env:
            url, database_name = original_project.create_engine().url, project.root.name
            server_url = url.set(database="postgres")
            admin_engine = sa.create_engine(
                server_url, isolation_level="AUTOCOMMIT", poolclass=sa.NullPool
            )
            with admin_engine.connect() as connection:
                connection.exec_driver_sql(
                    f'CREATE DATABASE "{database_name}" TEMPLATE {url.database}'
                )
                patch.setenv(
                    "AUDIENCE_URL", url.set(database=database_name).render_as_string(False)
                )
                try:
                    yield project
                finally:
                    connection.exec_driver_sql(f'DROP DATABASE "{database_name}" WITH (FORCE)')
        else:
            yield project
    shutil.rmtree(project.root)
