import re
import shlex
import shutil
from contextlib import chdir

import pandas as pd
import pytest
from harness import CHECKOUT

from topeka.cli.main import main
from topeka.config.project import load_project

EXAMPLE = CHECKOUT / "examples" / "kansas"
COMMAND_BLOCKS = [
    [shlex.split(line, comments=True)[1:] for line in re.findall(r"(?m)^topeka .*", block)]
    for block in re.findall(r"(?s)```sh\n(.*?)```", (EXAMPLE / "README.md").read_text("utf-8"))
]


@pytest.fixture
def example_directory(real_data_directory, prefect_server, tmp_path, monkeypatch):
    monkeypatch.setenv("TOPEKA_MIRROR", str(real_data_directory / "mirror"))
    monkeypatch.setenv("TOPEKA_CACHE_DIR", str(tmp_path / "cache"))
    for path in EXAMPLE.glob("synthetic_*.csv"):
        shutil.copy(path, tmp_path)
    with chdir(tmp_path):
        yield tmp_path


def test_store_example_selects_highest_income_zip_codes(example_directory):
    assert [main(command) for command in COMMAND_BLOCKS[0]] == [0] * 4
    customers = pd.read_csv("synthetic_customers_export.csv", index_col="Customer ID")
    members = customers.loc[pd.read_csv("luxury.csv").consumer_id]
    assert len(members) == 44 and set(members["Accepts Email Marketing"]) == {"yes"}
    assert set(members["Default Address Zip"].str[1:6]) <= {"66221", "66224", "64113", "67230"}


def test_crm_example_pairs_columns_as_documented(example_directory):
    assert main(COMMAND_BLOCKS[1][0]) == 0
    table = re.findall(
        r"(?m)^\| (\w+) \| `(\w+)`.*? \| `(.*?)`", (EXAMPLE / "README.md").read_text()
    )
    features = load_project(example_directory).settings.features
    assert {(name, census, crm.lower()) for name, census, crm in table} == {
        (name, feature.get_header("training", name), feature.get_header("consumers", name).lower())
        for name, feature in features.items()
    }
