"""Authentication on the project's servers, and confidentiality of the secret."""

import os
import pty
import socket
import subprocess
import sys
from base64 import b64encode

import httpx
import pytest
from harness import build_env_without_prefect, find_free_port, run_in_background, wait_until
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect

from topeka.services.secret import ensure_secret


def list_api_urls(servers):
    return [
        f"{servers.prefect}/api/admin/version",
        f"{servers.mlflow}/api/2.0/mlflow/experiments/get?experiment_id=0",
    ]


def test_printed_shell_variables_authenticate_both_clients_and_hide_the_secret(servers):
    lines = [servers.process.stdout.readline() for _ in range(10)]
    assert servers.secret not in "".join(lines)
    script = "".join(line for line in lines if line.startswith("  export "))
    script += f"{sys.executable} -m prefect deployment inspect topeka-scoring/topeka-scoring\n"
    script += f"{sys.executable} -m mlflow experiments search\n"
    env = build_env_without_prefect() | {"PREFECT_HOME": str(servers.project.root / "prefect-home")}
    output = subprocess.check_output(["sh", "-ec", script], env=env, text=True)
    assert "topeka.flows.scoring" in output and "topeka-retraining" in output


def test_both_apis_require_the_secret(servers):
    for url in list_api_urls(servers):
        assert servers.client.get(url).status_code == 200
        for auth in (
            None,
            ("topeka", ""),
            ("topeka", servers.secret[:-1]),
            ("other", servers.secret),
        ):
            assert httpx.get(url, auth=auth).status_code == 401
    assert httpx.get(f"{servers.prefect}/api/health").is_success
    assert httpx.get(f"{servers.mlflow}/health").is_success


def test_a_foreign_host_or_origin_is_rejected_even_with_the_secret(servers):
    for url in list_api_urls(servers):
        port = httpx.URL(url).port
        own_headers = {"Host": f"localhost:{port}", "Origin": f"http://localhost:{port}"}
        assert servers.client.get(url, headers=own_headers).status_code == 200
        for name, value in [
            ("Host", f"foreign.example:{port}"),
            ("Host", f"127.0.0.1:{port + 1}"),
            ("Host", "localhost"),
            ("Origin", "http://foreign.example"),
            ("Origin", f"http://127.0.0.1:{port + 1}"),
            ("Origin", f"http://localhost:{port}"),  # another server can listen on [::1]
            ("Origin", "null"),
            ("Sec-Fetch-Site", "same-site"),
        ]:
            assert servers.client.get(url, headers={name: value}).status_code == 403, value


def test_a_websocket_needs_the_secret_and_the_servers_own_host_and_origin(servers):
    port = httpx.URL(servers.prefect).port

    def authenticate_websocket(secret, hostname="127.0.0.1", origin=None):
        url = f"ws://{hostname}:{port}/api/events/in"
        with (
            socket.create_connection(("127.0.0.1", port)) as connection,
            connect(url, sock=connection, origin=origin, subprotocols=["prefect"]) as websocket,
        ):
            websocket.send(f'{{"type": "auth", "token": "topeka:{secret}"}}')
            return websocket.recv(60)

    assert "auth_success" in authenticate_websocket(servers.secret, origin=servers.prefect)
    with pytest.raises(ConnectionClosed):
        authenticate_websocket("wrong")
    for options in ({"origin": servers.mlflow}, {"hostname": "foreign.example"}):
        with pytest.raises(InvalidStatus, match="403"):
            authenticate_websocket(servers.secret, **options)


def test_commands_supply_the_secret_when_the_variables_name_the_projects_servers(servers):
    urls = {"PREFECT_API_URL": f"{servers.prefect}/api", "MLFLOW_TRACKING_URI": servers.mlflow}
    for command in ("score", "status"):
        result = servers.project.run_in_subprocess(command, env=os.environ | urls)
        assert result.exit_code == 0, result.stderr


def test_dask_worker_run_does_not_leak_the_secret_to_files_or_arguments(servers):
    servers.project.append_settings('\n[compute]\ndask = "local"\n')
    api, client = f"{servers.prefect}/api", servers.client
    deployment = client.get(f"{api}/deployments/name/topeka-retraining/topeka-retraining").json()
    run = client.post(f"{api}/deployments/{deployment['id']}/create_flow_run", json={}).json()
    run_url = f"{api}/flow_runs/{run['id']}"
    wait_until(lambda: client.get(run_url).json()["end_time"], 240, poll_interval=1)
    assert client.get(run_url).json()["state_type"] == "COMPLETED"

    secret, state = servers.secret, servers.project.config.state_directory
    assert (state / "secret").stat().st_mode & 0o777 == 0o600
    content = servers.project.read_state_bytes()
    assert content.count(secret.encode()) == 1
    assert b64encode(f"topeka:{secret}".encode()) not in content
    assert secret not in client.get(f"{api}/admin/settings").text
    assert all(secret not in " ".join(child.cmdline()) for child in servers.process.children())


def test_temporary_server_requires_the_secret_and_its_own_origin(prefect_server):
    url = os.environ["PREFECT_API_URL"] + "/admin/version"
    auth = tuple(os.environ["PREFECT_API_AUTH_STRING"].split(":"))
    assert httpx.get(url, auth=auth).status_code == 200
    assert httpx.get(url).status_code == 401
    for headers in ({"Host": "foreign.example"}, {"Origin": "http://127.0.0.1:1"}):
        assert httpx.get(url, auth=auth, headers=headers).status_code == 403


def test_rejected_credentials_are_reported_without_their_value(project):
    result = project.run_in_subprocess(
        "score", env=os.environ | {"PREFECT_API_AUTH_STRING": "team:wrong"}
    )
    assert (
        result.exit_code == 1 and "HTTP 401" in result.stderr and "team:wrong" not in result.stderr
    )


def test_the_dashboard_prints_the_secret_on_a_terminal(project):
    controller, terminal = pty.openpty()
    port, env = find_free_port(), os.environ | {"BROWSER": "true"}
    with (
        os.fdopen(controller) as output,
        os.fdopen(terminal, "w") as stdout,
        run_in_background(
            project.build_command("dashboard", "--port", port), stdout=stdout, env=env
        ),
    ):
        stdout.close()
        password = next(line for line in output if "password" in line).split()[-1]
        url = f"http://127.0.0.1:{port}/version"
        assert httpx.get(url).status_code == 401
        assert httpx.get(url, auth=("topeka", password)).status_code == 200


@pytest.mark.parametrize("content", [b"", b"0123", b"\xff" * 32])
def test_a_malformed_secret_is_replaced_and_a_valid_one_is_kept(untrained_project, content):
    path = untrained_project.config.ensure_directory() / "secret"
    path.write_bytes(content)
    secret = ensure_secret(untrained_project.config)
    assert len(secret) == 32 and path.read_text().strip() == secret
    path.chmod(0o644)
    assert (
        ensure_secret(untrained_project.config) == secret and path.stat().st_mode & 0o777 == 0o600
    )
