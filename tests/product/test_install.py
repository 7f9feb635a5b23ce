"""Tests of the built wheel, `topeka demo` and `topeka init`, as a new user runs them."""

import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

from harness import CHECKOUT, ProjectFixture, make_consumers, make_residents

from topeka.cli.main import main

PACKAGES = ("topeka", "flows", "tasks", "schemas")


def test_wheel_is_complete_and_demo_ignores_user_flows_package(prefect_server, tmp_path):
    source, install_directory, working_directory = (
        tmp_path / "source",
        tmp_path / "installed",
        tmp_path / "desk",
    )
    for name in PACKAGES:  # as a clone without symbolic links has them
        ignored = shutil.ignore_patterns("__pycache__", "flows", "tasks", "schemas")
        shutil.copytree(CHECKOUT / name, source / name, ignore=ignored)
    expected = {str(path.relative_to(source)) for path in source.rglob("*") if path.is_file()}
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(CHECKOUT / name, source)
    build_command = [sys.executable, "-m", "build", "--wheel", "--no-isolation", source]
    subprocess.run(build_command, check=True, capture_output=True)
    with zipfile.ZipFile(next(source.glob("dist/*.whl"))) as wheel:
        wheel.extractall(install_directory)
        wheel_files = {name for name in wheel.namelist() if ".dist-info" not in name}
    assert wheel_files == {f"topeka/{name.removeprefix('topeka/')}" for name in expected}

    (working_directory / "flows").mkdir(parents=True)
    for name in ("flows/__init__.py", "tasks.py"):
        (working_directory / name).write_text("raise SystemExit('the wrong module')")
    script = "import topeka.cli.main as m; print(m.__file__); raise SystemExit(m.main(['demo']))"
    env = os.environ | {"PYTHONPATH": str(install_directory)}
    process = subprocess.run(
        [sys.executable, "-c", script],
        cwd=working_directory,
        env=env,
        capture_output=True,
        text=True,
    )
    assert (process.returncode, process.stderr) == (0, "")
    assert process.stdout.startswith(str(install_directory))
    assert "synthetic" in process.stdout and "salary = " in process.stdout
    assert len(ProjectFixture(working_directory / "topeka-demo").read_member_ids()) > 100


def test_demo_does_not_overwrite_existing_files(tmp_path, capsys):
    existing_path = ProjectFixture(tmp_path).write_file("data/residents.csv", "mine")
    assert main(["demo", str(tmp_path)]) == 1
    assert "exists" in capsys.readouterr().err
    assert [path for path in tmp_path.rglob("*") if path.is_file()] == [existing_path]
    assert existing_path.read_text() == "mine"


def test_init_writes_project_that_runs_without_edits(prefect_server, tmp_path, monkeypatch):
    project = ProjectFixture(tmp_path)
    project.write_file("known.csv", make_residents())
    project.write_file("crm.csv", make_consumers().rename(columns=str.upper))
    monkeypatch.chdir(tmp_path)
    init_arguments = [
        "init",
        "--training",
        "known.csv",
        "--consumers",
        "crm.csv",
        "--target",
        "salary",
        "--id",
        "consumer_id",
    ]
    assert main(init_arguments) == 0
    settings = Path("topeka.toml").read_text()
    assert project.train_model()["metrics"]["r2"] > 0.8
    assert project.score_consumers()["audiences"]["luxury"]["size"] == 30
    assert main(init_arguments) == 1 and Path("topeka.toml").read_text() == settings
