import subprocess
import sys

from harness import ProjectFixture


def test_control_characters_in_file_names_are_escaped(tmp_path):
    project = ProjectFixture.create_default(tmp_path)
    (tmp_path / "consumers/day1.csv").rename(tmp_path / "consumers/\x1b[2J.csv")
    assert "consumers/\\x1b[2J.csv" in project.run_successfully("check")


def test_help_does_not_import_prefect_mlflow_or_pandas():
    command = [sys.executable, "-X", "importtime", "-m", "topeka", "--help"]
    process = subprocess.run(command, capture_output=True, text=True, check=True)
    imported_modules = {line.split()[-1] for line in process.stderr.splitlines()}
    assert "argparse" in imported_modules and not imported_modules & {"prefect", "mlflow", "pandas"}
