"""Tests against a team's Prefect, MLflow and PostgreSQL servers, with stubs to inject failures."""

import json
import os
import sqlite3
import subprocess
import sys
import threading
from base64 import b64encode
from contextlib import closing, contextmanager
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import pytest
from harness import (
    build_env_without_prefect,
    find_free_port,
    make_consumers,
    make_residents,
    predict_from_theta,
)
from local_servers import run_mlflow_server
from mlflow import MlflowClient
from prefect import get_client
from prefect.states import Scheduled

from topeka.services.secret import ensure_secret


@contextmanager
def run_stub_server(get_response, upstream=None, authorizations=None):
    """Run a local HTTP server that responds with `get_response(path)`, and yield its URL.

    `get_response` returns (status, body), or None to forward the request to `upstream`. Each
    request's Authorization header is added to the set `authorizations`.
    """

    class Handler(BaseHTTPRequestHandler):
        def handle_request(self):
            if authorizations is not None:
                authorizations.add(self.headers["Authorization"])
            body = self.rfile.read(int(self.headers["Content-Length"] or 0))
            if not (response := get_response(self.path)):
                headers = {
                    "Content-Type": self.headers["Content-Type"] or "application/octet-stream"
                }
                upstream_response = httpx.request(
                    self.command, upstream + self.path, content=body, headers=headers
                )
                response = upstream_response.status_code, upstream_response.content
            self.send_response(response[0])
            self.send_header("Content-Length", str(len(response[1])))
            self.end_headers()
            self.wfile.write(response[1])

        do_GET = do_POST = do_PUT = do_PATCH = handle_request

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_short_mlflow_outage_is_retried_and_separate_registry_is_used(
    untrained_project, tmp_path, monkeypatch
):
    error_responses, registry_uri = [], f"sqlite:///{tmp_path}/registry.db"
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_BACKOFF_FACTOR", "0")
    monkeypatch.setenv("MLFLOW_REGISTRY_URI", registry_uri)
    with (
        run_mlflow_server(tmp_path, "server") as upstream_url,
        run_stub_server(
            lambda path: error_responses.pop() if error_responses else None, upstream_url
        ) as address,
    ):
        monkeypatch.setenv("MLFLOW_TRACKING_URI", address)
        untrained_project.train_model()
        error_responses += [
            (503, b"<html>Service Unavailable</html>")
        ] * 4  # more than the client's retries
        untrained_project.score_consumers()
        assert (
            not error_responses
            and untrained_project.read_member_ids()
            == untrained_project.compute_luxury_ids(make_consumers())
        )
        assert not MlflowClient(upstream_url, upstream_url).search_registered_models()
    assert MlflowClient(registry_uri, registry_uri).search_registered_models()[0].aliases == {
        "champion": 1
    }


def test_outdated_or_unsupported_server_is_rejected_by_name(project, monkeypatch):
    with run_stub_server(
        lambda path: (200, b'"3.4.25"' if "version" in path else b"true")
    ) as address:
        result = project.run_in_subprocess(
            "score", env=os.environ | {"PREFECT_API_URL": f"{address}/api"}
        )
    assert (
        result.exit_code == 1
        and "Prefect server at PREFECT_API_URL is version 3.4.25" in result.stderr
    )
    with run_stub_server(lambda path: (200, b"2.22.0" if path == "/version" else b"{}")) as address:
        monkeypatch.setenv("MLFLOW_TRACKING_URI", address)
        assert "MLFLOW_TRACKING_URI is version 2.22.0" in project.run_expecting_error("train")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "databricks://profile")
    assert "Databricks" in project.run_expecting_error("train")


def test_served_model_accepts_integers_and_rejects_invalid_input(project, tmp_path):
    project.write_file("residents.csv", make_residents().replace("School", "None"))
    project.train_model("--force")
    env = os.environ | {"MLFLOW_TRACKING_URI": f"sqlite:///{project.root}/.topeka/mlflow.db"}
    person = {"age": 40, "hours": 160, "education": "None"}
    arguments = "models", "serve", "-m", "models:/topeka-salary@champion", "--env-manager", "local"
    with run_mlflow_server(tmp_path, *arguments, env=env) as address:

        def post_json(*records):
            return httpx.post(
                f"{address}/invocations", json={"dataframe_records": records}, timeout=60
            )

        def post_csv(row):
            text, headers = f"age,hours,education\n{row}\n", {"Content-Type": "text/csv"}
            return httpx.post(f"{address}/invocations", content=text, headers=headers)

        predictions = [*post_json(person, person | {"age": 40.0}).json()["predictions"]]
        predictions += post_csv("40,160,Masters").json()["predictions"]
        error_responses = [
            post_json({"age": 40, "hours": 160, "Education": "Masters"}),
            post_json(person | {"age": "old"}),
            post_csv("40,160,None"),
        ]
    records = make_consumers(3).assign(age=40, hours=160, education=["None", "None", "Masters"])
    assert [prediction["predicted_salary"] for prediction in predictions] == pytest.approx(
        list(predict_from_theta(project.theta, records))
    )
    assert [response.status_code for response in error_responses] == [400] * 3


def test_webhook_uses_proxy_and_logs_its_failure(project):
    requested_urls = []
    project.append_settings('\n[monitor]\nwebhook_env = "HOOK"\n')
    project.write_file("consumers/day1.csv", "nothing\n")
    with run_stub_server(lambda path: requested_urls.append(path) or (502, b"")) as proxy:
        webhook_url = f"http://localhost:{find_free_port()}/token"
        env = {
            "HOOK": webhook_url,
            "http_proxy": proxy,
            "no_proxy": "127.0.0.1",
            "NO_PROXY": "127.0.0.1",
        }
        result = project.run_in_subprocess("score", env=os.environ | env)
    assert (
        requested_urls == [webhook_url]
        and "webhook in [monitor] webhook_env failed" in result.stderr
    )


def test_status_reads_schedules_from_prefect_profile_server(project, tmp_path):
    project.append_settings('\n[project]\nname = "profiled"\n')
    (tmp_path / "profiles.toml").write_text(
        f'active = "team"\n[profiles.team]\nPREFECT_API_URL = "{os.environ["PREFECT_API_URL"]}"\n'
        f'PREFECT_API_AUTH_STRING = "{os.environ["PREFECT_API_AUTH_STRING"]}"\n'
    )
    with get_client(sync_client=True) as client:
        flow = client.create_flow_from_name("topeka-scoring")
        deployment = client.create_deployment(flow, "profiled-scoring")
        scheduled_state = Scheduled(scheduled_time=datetime(2099, 1, 1, 4, tzinfo=UTC))
        client.create_flow_run_from_deployment(deployment, state=scheduled_state)
    result = project.run_in_subprocess(
        "status", "--json", env=build_env_without_prefect() | {"PREFECT_HOME": str(tmp_path)}
    )
    assert json.loads(result.stdout)["next_runs"]["scoring"].startswith("2099-01-01T04:00")


@pytest.mark.parametrize("exported_credentials", ["nothing", "team credentials", "project secret"])
@pytest.mark.parametrize("server", ["prefect", "prefect profile", "mlflow"])
def test_team_server_receives_team_credentials_and_never_project_secret(
    project, tmp_path, server, exported_credentials
):
    secret, authorizations = ensure_secret(project.config), set()
    env = build_env_without_prefect() | {"PREFECT_HOME": str(tmp_path)}
    if exported_credentials != "nothing":
        username, password = (
            ("topeka", secret) if exported_credentials == "project secret" else ("ann", "pw")
        )
        env["PREFECT_API_AUTH_STRING"] = f"{username}:{password}"
        env |= {"MLFLOW_TRACKING_USERNAME": username, "MLFLOW_TRACKING_PASSWORD": password}
    with run_stub_server(lambda path: (401, b"{}"), authorizations=authorizations) as address:
        if server == "prefect profile":
            profile = f'active = "team"\n[profiles.team]\nPREFECT_API_URL = "{address}"\n'
            (tmp_path / "profiles.toml").write_text(profile)
        else:
            env["PREFECT_API_URL" if server == "prefect" else "MLFLOW_TRACKING_URI"] = address
        project.run_in_subprocess("score" if server == "prefect" else "status", env=env)
    team_authorization = f"Basic {b64encode(b'ann:pw').decode()}"
    assert authorizations == {
        team_authorization if exported_credentials == "team credentials" else None
    }


def test_local_prefect_database_keeps_only_latest_runs(project):
    script = f"""
from topeka.cli.main import main
from topeka.services import orchestrator
start = orchestrator.configure_client
def keep_one(*arguments):
    start(*arguments)
    from topeka.services import schedules
    schedules.MAX_RETAINED_RUNS = 1
orchestrator.configure_client = keep_one
raise SystemExit(main({project.build_arguments("score")!r}))
"""
    for _ in range(3):
        subprocess.run([sys.executable, "-c", script], env=build_env_without_prefect(), check=True)
    with closing(
        sqlite3.connect(project.config.state_directory / "prefect/prefect.db")
    ) as database:
        for table in ("task_run", "log", "artifact"):
            assert database.execute(
                f"SELECT count(DISTINCT flow_run_id) FROM {table}"
            ).fetchone() == (2,)


def test_postgresql_supports_publications_and_any_time_zone(project, postgres_settings):
    project.append_settings(postgres_settings)
    ((database,),) = project.execute_sql("SELECT current_database()")
    project.execute_sql("CREATE PUBLICATION everything FOR ALL TABLES")
    project.execute_sql(f"ALTER DATABASE {database} SET timezone TO 'Asia/Tokyo'")
    project.execute_sql(f"ALTER DATABASE {database} SET datestyle TO 'German'")
    project.write_file("consumers/day2.csv", make_consumers(1, first_index=900).assign(age="old"))
    project.score_consumers()
    project.write_file("consumers/day2.csv", make_consumers(1, first_index=900))
    project.score_consumers()
    project.run_successfully("forget", min(project.read_member_ids()))
    assert {row["entered_at"][-3:] for row in project.export_rows()} == {"+00"}
