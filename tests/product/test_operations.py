import os
import sys
import time

import httpx
import sqlalchemy as sa
from harness import (
    ProjectFixture,
    find_free_port,
    make_consumers,
    make_residents,
    run_in_background,
    wait_until,
)


def test_score_file_count_is_constant_across_scorings(project):
    file_counts = []
    for run_index in range(3):
        project.write_file("consumers/day1.csv", make_consumers(seed=run_index))
        project.score_consumers("--force")
        file_counts.append(len(list((project.config.state_directory / "scores").iterdir())))
    assert len(set(file_counts)) == 1


def test_projects_share_mlflow_and_postgresql_without_storing_passwords(
    prefect_server, postgres_settings, tmp_path, monkeypatch
):
    port, server_directory = find_free_port(), tmp_path / "mlflow"
    server_directory.mkdir()
    command = [sys.executable, "-m", "mlflow", "server", "--port", str(port), "--workers", "1"]
    env = os.environ | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    with (
        (server_directory / "log").open("w") as log,
        run_in_background(command, cwd=server_directory, env=env, stderr=log),
    ):
        wait_until(lambda: "startup complete" in (server_directory / "log").read_text())
        wait_until(lambda: httpx.get(f"http://127.0.0.1:{port}/health").is_success)
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://user:hunter2@127.0.0.1:{port}")
        projects = {
            name: ProjectFixture.create_default(tmp_path / name) for name in ("north", "South-2")
        }
        for seed, (name, project) in enumerate(projects.items()):
            project.append_settings(f'{postgres_settings}\n[project]\nname = "{name}"\n')
            project.write_file("residents.csv", make_residents(seed=seed))
            project.write_file("consumers/day1.csv", make_consumers(seed=seed))
            assert project.train_model()["model_version"] == 1
            project.score_consumers()
        for seed, (name, project) in enumerate(projects.items()):
            assert project.score_consumers()["scored"] == 0
            members = project.read_member_ids(table=f'"{name}".target_audience')
            assert members == project.compute_luxury_ids(make_consumers(seed=seed))
            assert not (project.config.state_directory / "mlflow.db").exists()

    url = sa.make_url(os.environ["AUDIENCE_URL"])
    error_output = project.run_expecting_error("status")
    monkeypatch.setenv("AUDIENCE_URL", url.set(password="hunter2").render_as_string(False))
    error_output += project.run_expecting_error("score")
    assert "Cannot use MLflow" in error_output and "authentication failed" in error_output
    time.sleep(3)  # Prefect sends its logs every two seconds
    stored_bytes = (
        error_output.encode() + project.read_state_bytes() + prefect_server.read_state_bytes()
    )
    stored_bytes += (server_directory / "mlflow.db").read_bytes()
    assert b"authentication failed" in prefect_server.read_state_bytes()
    assert b"hunter2" not in stored_bytes and url.password.encode() not in stored_bytes
