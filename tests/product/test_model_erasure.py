"""Tests that nothing stored reveals an erased person's salary after `forget` and a retraining."""

import json
import os
import re
import signal
import sqlite3
import struct
import subprocess
import sys
from contextlib import closing
from itertools import takewhile

import kill_injection
import numpy as np
import pandas as pd
import pytest
from harness import RELEASES, ProjectFixture, build_env_without_prefect, make_residents
from local_servers import run_mlflow_server
from mlflow import MlflowClient
from prefect import get_client

RELEASES_WITHOUT_PURGE = list(takewhile(RELEASES["tables 4"].__ne__, RELEASES.values()))
PERSON = {"consumer_id": "erased-person", "age": 41, "hours": 171.5, "education": "Masters"}
OTHER_ROWS = make_residents(1200).assign(consumer_id=[f"resident-{index}" for index in range(1200)])
SALARY = 9_667
NOTHING_PURGED = {
    "deleted_versions": [],
    "purged_runs": 0,
    "retained_versions": [],
    "runs_awaiting_gc": 0,
}


def write_sample(project, other_rows=OTHER_ROWS, salary=SALARY):
    project.write_file(
        "residents.csv", pd.concat([other_rows, pd.DataFrame([PERSON | {"salary": salary}])])
    )


def list_versions(client):
    return sorted(int(version.version) for version in client.search_model_versions())


def find_leaked_values(stored_bytes, summary):
    """Return the names of the values in the training `summary` that occur in `stored_bytes`.

    It searches for three coefficients, R² and MAE, as text or as binary doubles, and for the
    equation.
    """
    numbers = {name: summary["theta"][name] for name in ("intercept", "age", "hours")}
    numbers |= {name: summary["metrics"][name] for name in ("r2", "mae")}
    encodings = {
        name: [repr(value).encode(), struct.pack(">d", value)] for name, value in numbers.items()
    }
    # An equation is stored plain, JSON-escaped and Markdown-escaped.
    equation = rb"\W{1,12}(?:u00d7\W+)?".join(
        re.findall(rb"\w+", summary["equation"].encode().partition(b" + ")[2])[:6]
    )
    traces = {
        name for name in numbers if any(encoding in stored_bytes for encoding in encodings[name])
    }
    return traces | ({"equation"} if re.search(equation, stored_bytes) else set())


def build_design_matrix(frame):
    education_indicators = [frame.education == level for level in ("School", "College", "Masters")]
    return np.column_stack([frame.age, frame.hours, *education_indicators]).astype(float)


def convert_theta_to_vector(theta):
    levels = (f"education={level}" for level in ("School", "College", "Masters"))
    return np.array(
        [theta["age"], theta["hours"], *(theta["intercept"] + theta[level] for level in levels)]
    )


def recover_person(theta_with, theta_without):
    """Return the feature row and salary of the one person by whom two linear fits differ.

    `theta_without` (θ₀) was fitted on OTHER_ROWS (X), and `theta_with` (θ₁) also on that person. It
    solves XᵀX (θ₁ − θ₀) = x (y − x·θ₁) for the row x and the salary y.
    """
    design, with_person = build_design_matrix(OTHER_ROWS), convert_theta_to_vector(theta_with)
    scaled_row = design.T @ design @ (with_person - convert_theta_to_vector(theta_without))
    residual = scaled_row[2:].sum()  # the indicators of the degree add up to 1
    row = scaled_row / residual
    return row, row @ with_person + residual


def read_stored_theta(project, summary):
    path = (
        project.config.state_directory
        / "mlartifacts"
        / summary["run_id"]
        / "artifacts"
        / "theta.json"
    )
    return json.loads(path.read_text())


@pytest.fixture(scope="module")
def erased_template(prefect_server, tmp_path_factory):
    project = ProjectFixture.create_default(tmp_path_factory.mktemp("erased") / "project")
    write_sample(project)
    summary = project.train_model()
    project.score_consumers()
    project.run_successfully("forget", PERSON["consumer_id"])
    return project, summary


@pytest.fixture
def erased_project(erased_template, tmp_path):
    """A project whose champion was trained on a person since erased, and its training summary."""
    project, summary = erased_template
    return project.copy_to(tmp_path / "project"), summary


def test_model_differencing_reveals_person_until_retraining_purges_model(erased_project):
    project, first_summary = erased_project
    trial_summary = project.train_model("--no-promote")
    row, salary = recover_person(
        read_stored_theta(project, first_summary), read_stored_theta(project, trial_summary)
    )
    assert row == pytest.approx([41, 171.5, 0, 0, 1], abs=0.5)
    assert salary == pytest.approx(SALARY, rel=0.005)
    assert trial_summary["erasure"] == NOTHING_PURGED | {"retained_versions": [1]}
    checksum = (
        project.create_mlflow_client()
        .get_run(first_summary["run_id"])
        .data.params["data_fingerprint"][-16:]
        .encode()
    )
    assert len(find_leaked_values(project.read_state_bytes(), first_summary)) == 6

    output = project.run_successfully("train")

    assert re.search(r"Erasure   Deleted the models .* 1 run .*\(version 1\)", output)
    assert find_leaked_values(project.read_state_bytes(), first_summary) == set()
    assert checksum not in project.read_state_bytes()
    assert not list(
        (project.config.state_directory / "mlartifacts" / first_summary["run_id"]).rglob("*.*")
    )
    assert len(list(project.config.state_directory.rglob("MLmodel"))) == 1
    assert list_versions(project.create_mlflow_client()) == [2]
    run = project.create_mlflow_client().get_run(first_summary["run_id"])
    assert run.info.run_name == "purged: v1 promoted"
    assert run.data.metrics["r2"] == round(first_summary["metrics"]["r2"], 2)
    assert run.data.metrics["rows_valid"] == 1201
    assert not [name for name in run.data.metrics if name.startswith("theta")]
    assert (
        len(project.create_mlflow_client().get_metric_history(first_summary["run_id"], "cost")) == 1
    )
    assert project.train_model()["erasure"] == NOTHING_PURGED


def test_rounded_metrics_do_not_reveal_held_out_error(untrained_project):
    from topeka.regression.training_data.encoding import encode_batch
    from topeka.regression.training_data.rows import HELD_OUT_FOLD

    def count_held_out(frame):
        features = untrained_project.config.settings.features
        rows, _ = encode_batch(frame, frame.salary.to_numpy(), None, features)
        return int((rows.folds == HELD_OUT_FOLD).sum())

    salary = next(
        salary
        for salary in range(SALARY, SALARY + 100)
        if count_held_out(pd.DataFrame([PERSON | {"salary": salary}]))
    )
    write_sample(untrained_project, salary=salary)
    first_summary = untrained_project.train_model()
    untrained_project.run_successfully("forget", PERSON["consumer_id"])
    second_summary, row_count = untrained_project.train_model(), count_held_out(OTHER_ROWS)

    def solve_for_error(mae):
        return (row_count + 1) * mae - row_count * second_summary["metrics"]["mae"]

    predicted = build_design_matrix(pd.DataFrame([PERSON]))[0] @ convert_theta_to_vector(
        second_summary["theta"]
    )
    assert solve_for_error(first_summary["metrics"]["mae"]) == pytest.approx(
        salary - predicted, abs=60
    )
    retained_mae = (
        untrained_project.create_mlflow_client()
        .get_run(first_summary["run_id"])
        .data.metrics["mae"]
    )
    assert retained_mae == round(first_summary["metrics"]["mae"], -1)
    assert solve_for_error(retained_mae + 5) - solve_for_error(retained_mae - 5) > 2 * retained_mae


def test_commands_report_purged_model_until_next_scoring(erased_project):
    project, _ = erased_project
    project.train_model()
    for arguments in (["rollback", 1], ["promote", 1], ["score", "--dry-run", "--model", 1]):
        assert "Version 1 of topeka-salary was deleted" in project.run_expecting_error(*arguments)
    assert "No earlier version" in project.run_expecting_error("rollback")
    member = min(project.read_member_ids())
    for arguments in (
        ["explain", member],
        ["plan", "luxury", "--cost", 1, "--margin", 90, "--response", "2%"],
    ):
        assert "erased. Run `topeka score`" in project.run_expecting_error(*arguments)
    assert "audiences are from version 1" in project.run_successfully("status")
    assert "Version 2 is the champion" in project.read_report_text()
    assert project.score_consumers()["model_version"] == 2
    assert "luxury" in project.run_successfully("explain", member)


def test_erasure_purges_every_kind_of_mlflow_run(untrained_project):
    write_sample(untrained_project)
    summaries = [untrained_project.train_model(), untrained_project.train_model()]
    evaluation = untrained_project.run_with_json(
        "evaluate", untrained_project.write_file("known.csv", OTHER_ROWS[:300])
    )
    write_sample(untrained_project, OTHER_ROWS[:1100])
    summaries.append(untrained_project.train_model("--no-promote"))
    write_sample(untrained_project, OTHER_ROWS.assign(salary=OTHER_ROWS.salary * 3))
    summaries.append(untrained_project.train_model())
    client = untrained_project.create_mlflow_client()
    client.delete_logged_model(
        client.get_run(summaries[2]["run_id"]).outputs.model_outputs[0].model_id
    )
    client.delete_model_version("topeka-salary", 2)
    client.delete_run(summaries[2]["run_id"])
    untrained_project.run_successfully("forget", PERSON["consumer_id"])
    untrained_project.write_file("residents.csv", OTHER_ROWS)  # the user has deleted the row too

    erasure = untrained_project.train_model()["erasure"]

    assert erasure == NOTHING_PURGED | {"deleted_versions": [1, 3], "purged_runs": 4}
    stored_bytes = untrained_project.read_state_bytes()
    assert [find_leaked_values(stored_bytes, summary) for summary in summaries] == [set()] * 4
    assert struct.pack(">d", evaluation["metrics"]["mae"]) not in stored_bytes
    assert len(list(untrained_project.config.state_directory.rglob("MLmodel"))) == 1
    assert client.get_run(summaries[2]["run_id"]).info.lifecycle_stage == "deleted"


def test_training_source_without_identifiers_purges_nothing(project):
    project.run_successfully("forget", "person-00001")
    project.write_file("residents.csv", make_residents(999))
    assert project.train_model("--force")["erasure"] == NOTHING_PURGED
    project.run_successfully("rollback", 1)


def test_erasure_outside_training_rows_never_purges_models(erased_project):
    project, _ = erased_project
    project.train_model()
    project.run_successfully("forget", "person-00001")
    assert project.train_model()["erasure"] == NOTHING_PURGED
    write_sample(project, OTHER_ROWS[:1100])
    assert project.train_model("--force")["erasure"] == NOTHING_PURGED
    assert list_versions(project.create_mlflow_client()) == [2, 3]


def test_earlier_model_is_purged_after_id_column_is_dropped(erased_project):
    project, _ = erased_project
    project.write_file("residents.csv", OTHER_ROWS.drop(columns="consumer_id"))
    assert project.train_model()["erasure"]["deleted_versions"] == [1]


def test_worse_model_replaces_champion_trained_on_erased_person(erased_project):
    project, _ = erased_project
    project.replace_in_file('hours = { type = "number" }', "")
    summary = project.train_model()
    assert summary["promoted"] and "did not pass the comparison" in summary["reason"]
    assert list_versions(project.create_mlflow_client()) == [2]


def test_champion_trained_on_erased_person_is_kept_if_new_data_is_corrupt(erased_project):
    project, _ = erased_project
    write_sample(project, OTHER_ROWS.assign(salary=OTHER_ROWS.salary * 100))
    assert (
        "Erasure   NOT deleted: version 1, which may have been trained"
        in project.run_successfully("train")
    )
    assert project.train_model()["erasure"] == NOTHING_PURGED | {"retained_versions": [1]}
    assert project.score_consumers()["model_version"] == 1
    write_sample(project)
    assert project.train_model()["erasure"]["deleted_versions"] == [1]


def test_rolled_back_version_replaces_champion_trained_on_erased_person(untrained_project):
    write_sample(untrained_project)
    untrained_project.train_model()
    untrained_project.write_file("residents.csv", OTHER_ROWS)
    untrained_project.train_model()
    untrained_project.run_successfully("rollback")
    untrained_project.run_successfully("forget", PERSON["consumer_id"])
    summary = untrained_project.train_model()
    assert (summary["champion"], summary["erasure"]["deleted_versions"]) == (2, [1])


def test_next_retraining_completes_killed_purge(erased_project, tmp_path):
    original_project, first_summary = erased_project
    process, write_count = kill_injection.start_command(
        original_project.copy_to(tmp_path / "complete"), ["train"]
    )
    process.join()
    assert process.exitcode == 0
    purge_states = []
    for kill_at in range(write_count.value - 55, write_count.value - 5, 12):  # the purge comes last
        project = original_project.copy_to(tmp_path / str(kill_at))
        process, _ = kill_injection.start_command(project, ["train"], kill_at)
        process.join()
        assert process.exitcode == -signal.SIGKILL
        purge_states.append(
            project.create_mlflow_client()
            .get_run(first_summary["run_id"])
            .data.tags.get("purge.state")
        )
        project.run_successfully("score", "--dry-run")
        champion = project.train_model()["champion"]
        assert list_versions(project.create_mlflow_client()) == [champion]
        assert find_leaked_values(project.read_state_bytes(), first_summary) == set()
    assert purge_states.count("pending") >= 2, purge_states


@pytest.mark.parametrize("run_in_release", [RELEASES["score files 5"]], indirect=True)
def test_purge_removes_old_release_equation_from_prefect_database(
    run_in_release, untrained_project
):
    write_sample(untrained_project)
    script = """
import os
for name in [name for name in os.environ if name.startswith("PREFECT_")]:
    del os.environ[name]
topeka("train", "--json")
"""
    first_summary = json.loads(run_in_release(untrained_project, script))
    paths = (untrained_project.config.state_directory / "prefect").glob("prefect.db*")
    assert find_leaked_values(b"".join(path.read_bytes() for path in paths), first_summary) == {
        "equation"
    }
    untrained_project.run_successfully("forget", PERSON["consumer_id"])
    assert (
        untrained_project.run_in_subprocess("train", env=build_env_without_prefect()).exit_code == 0
    )
    assert find_leaked_values(untrained_project.read_state_bytes(), first_summary) == set()


def test_run_summaries_in_postgresql_are_redacted(untrained_project, postgres_settings):
    untrained_project.append_settings(postgres_settings)
    write_sample(untrained_project)
    first_summary = untrained_project.train_model()
    untrained_project.run_successfully("forget", PERSON["consumer_id"])
    untrained_project.train_model()
    assert (
        find_leaked_values(
            str(untrained_project.execute_sql("SELECT summary FROM topeka_runs")).encode(),
            first_summary,
        )
        == set()
    )


def test_purge_on_remote_mlflow_redacts_run_and_asks_for_mlflow_gc(
    untrained_project, tmp_path, monkeypatch
):
    (directory := tmp_path / "server").mkdir()
    store_uri = f"sqlite:///{directory}/mlflow.db"
    with run_mlflow_server(directory, "server", "--backend-store-uri", store_uri) as address:
        monkeypatch.setenv("MLFLOW_TRACKING_URI", address)
        write_sample(untrained_project)
        first_summary = untrained_project.train_model()
        untrained_project.score_consumers()
        untrained_project.run_successfully("forget", PERSON["consumer_id"])
        assert (
            "1 deleted run. Have its administrator run `mlflow gc`"
            in untrained_project.run_successfully("train")
        )
        assert untrained_project.train_model()["erasure"] == NOTHING_PURGED | {
            "runs_awaiting_gc": 1
        }
        assert len(list(directory.rglob("MLmodel"))) == 1
        command = [sys.executable, "-m", "mlflow", "gc", "--backend-store-uri", store_uri]
        subprocess.run(command, cwd=directory, env=os.environ, check=True)
        assert untrained_project.train_model()["erasure"] == NOTHING_PURGED
        client = MlflowClient(address, address)
        [redacted_run] = client.search_runs(["1"], "attributes.run_name LIKE 'purged%'")
        assert redacted_run.data.metrics["r2"] == round(first_summary["metrics"]["r2"], 2)
        assert "was deleted" in untrained_project.run_expecting_error("promote", 1)
        assert "was deleted" in untrained_project.run_expecting_error(
            "explain", min(untrained_project.read_member_ids())
        )
    with closing(sqlite3.connect(directory / "mlflow.db")) as database:
        database.execute("VACUUM")
    server_bytes = b"".join(path.read_bytes() for path in directory.rglob("*") if path.is_file())
    assert find_leaked_values(server_bytes, first_summary) == set()


@pytest.mark.parametrize("run_in_release", RELEASES_WITHOUT_PURGE, indirect=True)
def test_erasure_by_old_release_purges_only_affected_models(run_in_release, untrained_project):
    write_sample(untrained_project)
    untrained_project.write_file("others.csv", OTHER_ROWS)
    output = run_in_release(
        untrained_project,
        f"""
topeka("train", "--json")
topeka("forget", {PERSON["consumer_id"]!r})
shutil.copy("others.csv", "residents.csv")
topeka("train", "--force")
""",
    )
    first_summary, _ = json.JSONDecoder().raw_decode(output)
    assert len(find_leaked_values(untrained_project.read_state_bytes(), first_summary)) == 6

    assert untrained_project.train_model()["erasure"]["deleted_versions"] == [1]

    assert find_leaked_values(untrained_project.read_state_bytes(), first_summary) == set()
    with get_client(sync_client=True) as client:
        artifacts = str([artifact.data for artifact in client.read_artifacts()])
    assert find_leaked_values(artifacts.encode(), first_summary) == set()
    untrained_project.run_successfully("promote", 2)
    assert untrained_project.score_consumers()["model_version"] == 2
