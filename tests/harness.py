"""Synthetic data and ProjectFixture, which runs commands in a project and inspects its state."""

import csv
import html
import json
import os
import re
import shutil
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress
from dataclasses import dataclass
from hashlib import sha256
from io import BytesIO, StringIO, TextIOWrapper
from itertools import pairwise
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import sqlalchemy as sa

from topeka.cli.main import main
from topeka.config.project import load_project
from topeka.identity.identifiers import compute_identifiers
from topeka.identity.keys import hash_strings, to_string_array
from topeka.identity.persons import resolve_persons
from topeka.relations import open_relations
from topeka.storage.manifest import ConsumerFile, read_manifest
from topeka.storage.scores.parquet import add_fixed_columns, write_parquet
from topeka.storage.scores.records import (
    build_linked_records_query,
    load_records,
    resolve_latest_records,
)

CHECKOUT = Path(__file__).parent.parent
EDUCATION_EFFECTS = {"School": -900, "College": 0, "Masters": 1500}

# The last commit of each stored format.
FIRST_RELEASE = "09ee3e6"
RELEASES = {
    "0.1.0": FIRST_RELEASE,
    "format 2": "2c79855",
    "score files 3": "d7897aa",
    "0.2.0": "5196eab",
    "score files 5": "0ed4743",
    "models 3": "b1a09be",
    "tables 4": "9d83161",
}
SETTINGS = """
[training]
source = "residents.csv"
target = "salary"

[consumers]
source = "consumers/*.csv"
id = "consumer_id"

[features]
age = { type = "number", min = 0, max = 120 }
hours = { type = "number" }
education = { type = "category" }

[model]
kind = "plane"

[audiences.luxury]
min_salary = 9000

[audiences.shortlist]
top = "10%"
"""
SUPPRESSION_SETTINGS = '\n[suppression]\nsource = "opt_outs.csv"\n'


def make_residents(row_count=1000, seed=0):
    """Return training rows whose salary is linear in age, hours and education, plus noise."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "age": rng.integers(18, 70, row_count),
            "hours": rng.normal(160, 30, row_count).round(2),
            "education": rng.choice(list(EDUCATION_EFFECTS), row_count),
        }
    )
    salary = 500 + 80 * frame.age + 22 * frame.hours + frame.education.map(EDUCATION_EFFECTS)
    return frame.assign(salary=(salary + rng.normal(0, 700, row_count)).round())


def make_consumers(row_count=300, seed=1, first_index=0):
    """Return consumer rows with ids and emails that are numbered from `first_index`."""
    frame = make_residents(row_count, seed).drop(columns="salary")
    indices = range(first_index, first_index + row_count)
    frame.insert(0, "consumer_id", [f"person-{index:05d}" for index in indices])
    return frame.assign(email=[f"mail{index:05d}@example.com" for index in indices])


def make_high_earners(ids, **columns):
    """Return consumer rows that all qualify for the `luxury` audience, with any extra `columns`."""
    features = {"age": 69, "hours": 200, "education": "Masters"}
    return pd.DataFrame({"consumer_id": list(ids), **features, **columns})


def make_high_earners_with_emails(emails):
    return make_consumers(len(emails)).assign(age=69, hours=200, education="Masters", email=emails)


def predict_from_theta(theta, frame):
    """Predict the salaries of `frame` from linear coefficients, independently of Topeka.

    `theta` maps each term's name to its coefficient, as in the output of `topeka train --json`.
    """
    education_effects = frame.education.map(lambda level: theta.get(f"education={level}", 0))
    numeric_effects = theta["age"] * frame.age.astype(float) + theta["hours"] * frame.hours.astype(
        float
    )
    return theta["intercept"] + numeric_effects + education_effects


@contextmanager
def open_records(directory, columns_by_file, sizes=()):
    """Write score files into `directory`, and yield DuckDB relations over their records.

    `columns_by_file` has the columns of each simulated consumer file. Each of these is divided into
    score files with the row counts in `sizes`, and one more for the remaining rows. The latest
    records and the persons are already resolved.
    """
    files = []
    for index, columns in enumerate(columns_by_file):
        ids, name = to_string_array(columns["consumer_id"]), f"day{index}.csv"
        defaults = compute_identifiers(ids, [], [], "US") | {
            "source_key": hash_strings([name]).repeat(len(ids)),
            "row_number": np.arange(len(ids)),
        }
        table = add_fixed_columns(defaults | dict(columns.items()))
        starts = [0, *np.cumsum(sizes, dtype=int).clip(max=len(table)).tolist(), len(table)]
        names = [
            write_parquet(directory, table[start:stop], [name]) for start, stop in pairwise(starts)
        ]
        files.append(ConsumerFile(name=name, score_files=tuple(names)))
    with open_relations(directory) as relations:
        load_records(relations, directory, files)
        relations.create_view("linked_records", build_linked_records_query(["main"]))
        resolve_latest_records(relations)
        resolve_persons(relations)
        yield relations


def read_decoded_bytes(path):
    """Return the bytes of `path`, followed by its decompressed strings if it is a Parquet file.

    The strings include dictionary values that no row uses.
    """
    data = path.read_bytes()
    with suppress(pa.ArrowInvalid, OSError):
        if data.startswith(b"PAR1"):
            names = [field.name for field in pq.read_schema(path) if field.type == pa.string()]
            for column in pq.read_table(path, read_dictionary=names).select(names).columns:
                data += "".join(
                    text for chunk in column.chunks for text in chunk.dictionary.to_pylist()
                ).encode()
    return data


def hash_sha256(text):
    return sha256(text.encode()).hexdigest()


def read_csv_rows(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def wait_until(condition, timeout=120, poll_interval=0.1):
    """Poll `condition` and return its first truthy result, or fail after `timeout` seconds."""
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, f"The condition was still false after {timeout} s."
        time.sleep(poll_interval)
    return result


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@contextmanager
def run_in_background(command, **options):
    """Start `command` and yield its process. Kill it and its descendants when the block exits."""
    process = psutil.Popen(command, text=True, **options)
    try:
        yield process
    finally:
        with suppress(psutil.NoSuchProcess):
            for running_process in [*process.children(recursive=True), process]:
                with suppress(psutil.NoSuchProcess):
                    running_process.kill()
        process.communicate()


def have_processes_exited(processes):
    def has_exited(process):
        with suppress(psutil.NoSuchProcess):
            return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
        return True

    return all(map(has_exited, processes))


def build_env_without_prefect():
    """Return the environment without PREFECT_ variables, like that of a user with no server."""
    return {name: value for name, value in os.environ.items() if not name.startswith("PREFECT_")}


@dataclass
class CommandResult:
    exit_code: int
    stdout: str
    stderr: str


@dataclass
class ProjectFixture:
    """A project directory, with methods to edit its files, run commands and read the results.

    `theta` has the coefficients of the last model that `train_model` promoted.
    """

    root: Path
    theta: dict | None = None

    @classmethod
    def create_default(cls, root):
        """Create a project in `root` with the default settings, training rows and consumers."""
        project = cls(root)
        project.write_file("topeka.toml", SETTINGS)
        project.write_file("residents.csv", make_residents())
        project.write_file("consumers/day1.csv", make_consumers())
        shutil.copy(CHECKOUT / "prefect.yaml", root)
        return project

    @property
    def config(self):
        return load_project(self.root)

    def copy_to(self, root):
        return ProjectFixture(shutil.copytree(self.root, root), self.theta)

    def write_file(self, name, content):
        """Write text, or a data frame as CSV, atomically to `name`, and return the path."""
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        text = content if isinstance(content, str) else content.to_csv(index=False)
        temporary_path = path.with_name(f".{path.name}")
        temporary_path.write_text(text, encoding="utf-8")
        return temporary_path.replace(path)

    def replace_in_file(self, old, new, name="topeka.toml"):
        """Assert that the file `name` contains `old`, and replace each occurrence with `new`."""
        text = (self.root / name).read_text(encoding="utf-8")
        assert old in text
        self.write_file(name, text.replace(old, new))

    def append_settings(self, text):
        self.write_file(
            "topeka.toml", (self.root / "topeka.toml").read_text(encoding="utf-8") + text
        )

    def add_consumer_setting(self, line):
        """Insert `line` into the `[consumers]` section of topeka.toml, after its `id` setting."""
        self.replace_in_file('id = "consumer_id"', f'id = "consumer_id"\n{line}')

    def build_arguments(self, command, *arguments):
        return [command, "--config", str(self.root / "topeka.toml"), *map(str, arguments)]

    def build_command(self, *arguments):
        return [sys.executable, "-m", "topeka", *self.build_arguments(*arguments)]

    def run_command(self, *arguments):
        """Run a command in this process, which avoids the import time of a subprocess."""
        stdout = TextIOWrapper(BytesIO(), "utf-8", write_through=True)
        with redirect_stdout(stdout), redirect_stderr(StringIO()) as stderr:
            exit_code = main(self.build_arguments(*arguments))
        return CommandResult(exit_code, stdout.buffer.getvalue().decode(), stderr.getvalue())

    def run_in_subprocess(self, *arguments, env=None):
        process = subprocess.run(
            self.build_command(*arguments), capture_output=True, text=True, env=env
        )
        return CommandResult(process.returncode, process.stdout, process.stderr)

    def run_successfully(self, *arguments):
        """Run a command, assert that it exits with 0, and return its standard output."""
        result = self.run_command(*arguments)
        assert result.exit_code == 0, result.stderr
        return result.stdout

    def run_expecting_error(self, *arguments):
        """Run a command, assert that it fails with a handled error, and return its stderr."""
        result = self.run_command(*arguments)
        assert result.exit_code == 1, result.stdout
        assert "Unexpected" not in result.stderr
        return result.stderr

    def run_with_json(self, *arguments):
        """Run a command successfully with `--json`, and return its parsed output."""
        return json.loads(self.run_successfully(*arguments, "--json"))

    def train_model(self, *flags):
        """Run `topeka train` and return its summary. Update `theta` if the model is promoted."""
        summary = self.run_with_json("train", *flags)
        if summary["promoted"]:
            self.theta = summary["theta"]
        return summary

    def score_consumers(self, *flags):
        """Run `topeka score`, assert that its row counts add up, and return its summary."""
        summary = self.run_with_json("score", *flags)
        assert 2 * summary["rows"]["total"] == sum(summary["rows"].values())
        return summary

    def create_engine(self):
        """Return a SQLAlchemy engine for the project's database, independently of Topeka."""
        config = self.config
        if not config.settings.store.url_env:
            return sa.create_engine(
                f"sqlite:///{config.state_directory}/audience.db", poolclass=sa.NullPool
            )
        url = sa.make_url(os.environ[config.settings.store.url_env])
        return sa.create_engine(url.set(drivername="postgresql+psycopg"), poolclass=sa.NullPool)

    def execute_sql(self, query):
        with self.create_engine().begin() as connection:
            result = connection.execute(sa.text(query))
            return [tuple(row) for row in result] if result.returns_rows else None

    def read_member_ids(self, audience="luxury", table="target_audience"):
        rows = self.execute_sql(f"SELECT consumer_id FROM {table} WHERE audience = '{audience}'")
        return {consumer_id for (consumer_id,) in rows}

    def export_rows(self, *flags, audience="luxury"):
        """Export `audience` to out.csv, and return the rows as dictionaries."""
        self.run_successfully("export", audience, "--output", self.root / "out.csv", *flags)
        return read_csv_rows(self.root / "out.csv")

    def export_member_ids(self, audience="luxury"):
        return {row["consumer_id"] for row in self.export_rows(audience=audience)}

    def read_report_text(self):
        """Run `topeka report`, and return the page's text without tags or repeated whitespace."""
        page = Path(self.run_successfully("report").strip()).read_text().partition("<body>")[2]
        return " ".join(html.unescape(re.sub("<[^>]*>", " ", page)).split())

    def read_audience_table(self):
        return sorted(self.execute_sql("SELECT * FROM target_audience"))

    def compute_luxury_ids(self, frame):
        """Return the ids in `frame` that `theta` predicts to qualify for the `luxury` audience."""
        return set(frame.consumer_id[predict_from_theta(self.theta, frame) >= 9000])

    def read_state_bytes(self):
        """Return the decoded bytes of all files in .topeka/, for searching for leaked values."""
        files = (self.root / ".topeka").rglob("*")
        return b"".join(read_decoded_bytes(path) for path in files if path.is_file())

    def assert_no_leftover_files(self):
        """Assert that there are no unreferenced score files, work directory or temporary files."""
        manifest = read_manifest(self.config)
        referenced_names = {
            *manifest.score_files,
            *manifest.snapshots.values(),
            manifest.blocklist,
        } - {""}
        assert {
            path.name for path in (self.config.state_directory / "scores").iterdir()
        } == referenced_names
        assert not (self.config.state_directory / "work").exists()
        assert not list(self.root.rglob("*.draft"))

    def create_mlflow_client(self):
        from mlflow import MlflowClient

        uri = f"sqlite:///{self.root}/.topeka/mlflow.db"
        return MlflowClient(uri, uri)
