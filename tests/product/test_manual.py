"""Run the Python examples in the README and the manual."""

import re
import subprocess
import sys

import pytest
from harness import CHECKOUT, ProjectFixture

from topeka.scaffolding.demo import create_demo_project

EXAMPLES = {
    f"{page.stem} {number}": code
    for page in sorted([CHECKOUT / "README.md", *(CHECKOUT / "docs").glob("*.md")])
    for number, code in enumerate(re.findall(r"(?s)```python\n(.*?)```", page.read_text("utf-8")))
}


@pytest.fixture(scope="module")
def demo_project(prefect_server, tmp_path_factory):
    create_demo_project(root := tmp_path_factory.mktemp("manual") / "demo")
    (project := ProjectFixture(root)).train_model()
    project.append_settings(
        '\n[compute]\ndask = "local"\n'
    )  # Dask workers must not rerun the example
    return project


@pytest.mark.parametrize("code", EXAMPLES.values(), ids=EXAMPLES)
def test_python_example_runs_in_demo_project(demo_project, code):
    command = [sys.executable, demo_project.write_file("example.py", code)]
    process = subprocess.run(
        command, cwd=demo_project.root, capture_output=True, text=True, timeout=200
    )
    assert process.returncode == 0 and process.stdout, process.stderr
