"""Projects that share one server session, behind a pooler in transaction mode."""

import os
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

import pytest
import sqlalchemy as sa
from harness import ProjectFixture, find_free_port, make_consumers, run_in_background, wait_until


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@pytest.fixture
def pooled_postgres(postgres_settings, monkeypatch):
    if not (program := shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin")):
        pytest.skip("no pgbouncer")
    url, port = sa.make_url(os.environ["AUDIENCE_URL"]), find_free_port()
    with tempfile.TemporaryDirectory() as name:
        (directory := Path(name)).chmod(0o755)
        (directory / "users").write_text(f'"{url.username}" "{url.password}"\n')
        (directory / "settings").write_text(
            f"[databases]\n* = host={url.host} port={url.port}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
            f"auth_type = scram-sha-256\nauth_file = {directory}/users\n"
            "pool_mode = transaction\ndefault_pool_size = 2\nserver_round_robin = 1\n"
        )
        user = ["--user", "nobody"] if os.geteuid() == 0 else []  # it refuses to run as root
        with run_in_background([program, *user, directory / "settings"], stderr=subprocess.DEVNULL):
            wait_until(lambda: is_listening(port), 10)
            monkeypatch.setenv("AUDIENCE_URL", url.set(port=port).render_as_string(False))
            yield postgres_settings


def test_each_project_uses_only_its_own_schema(prefect_server, pooled_postgres, tmp_path):
    default, north = (
        ProjectFixture.create_default(tmp_path / name) for name in ("default", "north")
    )
    default.append_settings(pooled_postgres)
    with default.create_engine().connect() as a, default.create_engine().connect() as b:
        for connection in (a, b):  # so that the pooler has two sessions to alternate between
            connection.exec_driver_sql("SELECT 1")
    north.append_settings(f'{pooled_postgres}\n[project]\nname = "north"\n')
    records_by_schema = {"public": make_consumers(), "north": make_consumers(seed=2)}
    for project, rows in zip((default, north), records_by_schema.values(), strict=True):
        project.write_file("consumers/day1.csv", rows)
        project.train_model()
        project.score_consumers()
    north.run_successfully("forget", "person-00000")
    north.write_file("consumers/day1.csv", (remaining_records := records_by_schema["north"][30:]))
    north.score_consumers()

    assert default.read_member_ids(table="public.target_audience") == default.compute_luxury_ids(
        records_by_schema["public"]
    )
    assert north.read_member_ids(table="north.target_audience") == north.compute_luxury_ids(
        remaining_records
    )
    for _ in range(2):  # another client's search path is unchanged in both sessions
        assert default.read_member_ids() == default.compute_luxury_ids(records_by_schema["public"])
