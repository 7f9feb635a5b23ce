import json
import os
import signal
import socket
import sqlite3
import subprocess
import sys
from contextlib import closing

import httpx
import pandas as pd
from harness import (
    build_env_without_prefect,
    have_processes_exited,
    make_consumers,
    make_residents,
    wait_until,
)
from local_servers import run_local_servers


def test_schedule_scores_new_records_and_promotion_triggers_rescoring(project):
    project.replace_in_file('cron: "0 4 * * *"', "interval: 15", "prefect.yaml")
    with run_local_servers(project) as servers:
        process, prefect, client = servers.process, servers.prefect, servers.client
        assert client.get(prefect, follow_redirects=True).is_success
        assert client.get(servers.mlflow).is_success
        new_records = make_consumers(60, seed=2, first_index=300)
        project.write_file("consumers/day2.csv", new_records)
        wait_until(
            lambda: (
                project.read_member_ids()
                == project.compute_luxury_ids(pd.concat([make_consumers(), new_records]))
            )
        )

        status = json.loads(
            project.run_in_subprocess("status", "--json", env=build_env_without_prefect()).stdout
        )
        assert set(status["next_runs"]) == {"retraining", "scoring"}
        assert (
            "already running"
            in project.run_in_subprocess("up", env=build_env_without_prefect()).stderr
        )

        api = f"{prefect}/api/deployments"
        scoring = client.get(f"{api}/name/topeka-scoring/topeka-scoring").json()
        client.delete(f"{api}/{scoring['id']}/schedules/{scoring['schedules'][0]['id']}")
        project.write_file("residents.csv", pd.concat([make_residents(), make_residents(seed=5)]))
        assert project.run_in_subprocess("train", env=build_env_without_prefect()).exit_code == 0
        wait_until(
            lambda: (
                project.execute_sql("SELECT DISTINCT model_version FROM target_audience") == [(2,)]
            )
        )
        # A scheduled run in progress may have loaded the new champion first.
        wait_until(lambda: '"AUTOMATION"' in client.post(f"{prefect}/api/flow_runs/filter").text)

        children = process.children(recursive=True)
        sockets = [connection for child in children for connection in child.net_connections()]
        assert {connection.laddr.ip for connection in sockets if connection.status == "LISTEN"} == {
            "127.0.0.1"
        }
        process.send_signal(signal.SIGTERM)
        assert process.wait(60) == 0
        wait_until(lambda: have_processes_exited(children), 10)


def test_up_recovers_after_sigkill_and_fails_when_a_child_exits(project):
    with run_local_servers(project) as servers:
        process, prefect, client = servers.process, servers.prefect, servers.client
        flow = client.post(f"{prefect}/api/flows/", json={"name": "topeka-scoring"}).json()
        run_request = {"flow_id": flow["id"], "state": {"type": "RUNNING"}}
        run = client.post(f"{prefect}/api/flow_runs/", json=run_request).json()
        children = process.children(recursive=True)
        process.kill()
        wait_until(lambda: have_processes_exited(children), 10)
    with run_local_servers(project) as servers:
        process, prefect, client = servers.process, servers.prefect, servers.client
        assert client.get(f"{prefect}/api/flow_runs/{run['id']}").json()["state_type"] == "CRASHED"
        children = process.children(recursive=True)
        next(child for child in children if "worker" in child.cmdline()).kill()
        assert process.wait(60) == 1
        assert "The Prefect worker stopped" in process.stderr.read()
        wait_until(lambda: have_processes_exited(children), 10)


def test_port_in_use_is_reported(project):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        result = project.run_in_subprocess(
            "up", "--prefect-port", port, env=build_env_without_prefect()
        )
    assert result.exit_code == 1 and f"Port {port} is in use" in result.stderr


def test_two_projects_deploy_to_one_server(project, tmp_path):
    from topeka.services.schedules import create_work_pool

    create_work_pool("topeka")
    for name in ("north", "south"):
        copied_project = project.copy_to(tmp_path / name)
        copied_project.append_settings(f'\n[project]\nname = "{name}"\n')
        command = [sys.executable, "-m", "prefect", "--no-prompt", "deploy", "--all"]
        subprocess.run(command, cwd=copied_project.root, check=True, capture_output=True)

    def list_resources(kind):
        auth = tuple(os.environ["PREFECT_API_AUTH_STRING"].split(":"))
        return httpx.post(f"{os.environ['PREFECT_API_URL']}/{kind}/filter", auth=auth).json()

    deployments = {resource["name"]: resource for resource in list_resources("deployments")}
    for name in ("north", "south"):
        for deployment in (deployments[f"{name}-retraining"], deployments[f"{name}-scoring"]):
            assert deployment["parameters"] == {"config": str(tmp_path / name / "topeka.toml")}
            assert deployment["work_queue_name"] == name
            assert deployment["schedules"][0]["schedule"]["timezone"] == "America/Chicago"
    triggers = [resource["trigger"]["match"] for resource in list_resources("automations")]
    assert sorted(resource["prefect.resource.id"] for resource in triggers) == [
        "topeka.north",
        "topeka.south",
    ]


def test_temporary_server_records_tasks_and_writes_nothing_to_home(project, tmp_path):
    (home := tmp_path / "home").mkdir()
    project.write_file(
        "consumers/day2.csv", make_consumers(100, first_index=300).assign(hours="secret-cell")
    )

    result = project.run_in_subprocess(
        "score", env=build_env_without_prefect() | {"HOME": str(home)}
    )

    assert result.exit_code == 1 and result.stdout == "" and len(result.stderr.splitlines()) == 1
    assert not (home / ".prefect").exists()
    assert project.config.state_directory.stat().st_mode & 0o777 == 0o700
    with closing(
        sqlite3.connect(project.config.state_directory / "prefect/prefect.db")
    ) as database:
        tasks = database.execute("SELECT name, state_type FROM task_run").fetchall()
        [(artifact,)] = database.execute("SELECT data FROM artifact WHERE key = 'topeka-scoring'")
    states = {name.rpartition("-")[0]: state for name, state in tasks}
    assert (states["validate_and_predict"], states["resolve_population"]) == ("COMPLETED", "FAILED")
    assert "invalid rows" in artifact
    assert (
        b"secret-cell" not in project.read_state_bytes()
        and b"person-0" not in project.read_state_bytes()
    )
