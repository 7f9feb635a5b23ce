"""The product's outputs on synthetic projects equal those recorded in `golden/`.

The recordings detect unintended changes, and do not prove that an output is correct. After an
intended change, run this file with TOPEKA_UPDATE_GOLDEN=1 and review the diff.
"""

import json
import os
import tomllib
from contextlib import chdir
from datetime import UTC, datetime
from io import StringIO
from pathlib import Path

import pandas as pd
import pytest
from harness import ProjectFixture
from public_data import make_shopify_customers
from vendor_exports import EXPORT_WRITERS

from topeka import clock
from topeka.cli.main import main
from topeka.scaffolding.demo import create_demo_project

GOLDEN_DIRECTORY = Path(__file__).with_name("golden")
# Prose, and values that differ between runs.
IGNORED_KEYS = {"message", "reason", "run_id", "model_run", "not_scored", "verdict", "facts"}
IGNORED_KEYS |= {"parts", "snapshots", "blocklist", "stamp", "modified_at", "source_modified_at"}
MAX_LIST_ITEMS = 6  # recorded from one list, besides its length


def flatten_output(value, path=""):
    """Yield a `(path, scalar)` pair for each leaf of the JSON `value`, under the prefix `path`.

    Keys in IGNORED_KEYS are skipped. A list contributes its length and its first MAX_LIST_ITEMS
    items.
    """
    if isinstance(value, list):
        if "/findings/" in path:  # sets, which are stored in an arbitrary order
            value = sorted(value)
        value = dict(enumerate(value[:MAX_LIST_ITEMS]), length=len(value))
    if not isinstance(value, dict):
        yield path, value
        return
    for key, item in value.items():
        if key not in IGNORED_KEYS:
            yield from flatten_output(item, f"{path}/{key}")


def assert_matches_golden(name, outputs):
    actual, path = dict(flatten_output(outputs)), GOLDEN_DIRECTORY / f"{name}.json"
    if os.environ.get("TOPEKA_UPDATE_GOLDEN"):
        path.write_text(json.dumps(actual, indent=0, ensure_ascii=False) + "\n", encoding="utf-8")
    expected = json.loads(path.read_text(encoding="utf-8"))
    assert actual == {
        key: pytest.approx(value, rel=1e-5, abs=1e-7) if isinstance(value, float) else value
        for key, value in expected.items()
    }


def summarize_rows(rows):
    """Reduce a table to its row count, its first row and the sum of each numeric column."""
    frame = pd.DataFrame(rows)
    numbers = frame.apply(pd.to_numeric, errors="coerce").dropna(axis="columns", how="all")
    first_row = json.loads(frame[:1].astype(object).to_json(orient="records"))
    return {"row_count": len(frame), "first_row": first_row, "sums": numbers.sum().to_dict()}


def collect_outputs(project, consumers_path):
    """Run `train`, `score`, `predict` and `export`, and return their outputs by name.

    `consumers_path` is the file to predict. The result also has the stored model, members and
    manifest.
    """
    outputs = {"train": project.train_model(), "score": project.score_consumers()}
    [model_path] = (project.root / ".topeka" / "mlartifacts").rglob("models/*/**/model.json")
    predictions = pd.read_csv(StringIO(project.run_successfully("predict", consumers_path)))
    members = project.execute_sql("SELECT audience, consumer_id FROM target_audience ORDER BY 1, 2")
    return outputs | {
        "model": json.loads(model_path.read_text()),
        "predict": summarize_rows(predictions),
        "members": " ".join(f"{audience}:{consumer_id}" for audience, consumer_id in members),
        "export": summarize_rows(pd.read_csv(export_audience(project, "luxury"))),
        "manifest": json.loads(project.execute_sql("SELECT published FROM topeka_state")[0][0]),
    }


def export_audience(project, audience, *flags):
    project.run_successfully(
        "export", audience, "--output", path := project.root / "out.csv", *flags
    )
    return path


@pytest.fixture(autouse=True)
def fixed_clock(monkeypatch):
    monkeypatch.setattr(clock, "get_current_time", lambda: datetime(2040, 3, 10, 12, tzinfo=UTC))


@pytest.mark.smoke
def test_demo_outputs_match_golden(prefect_server, tmp_path):
    create_demo_project(tmp_path / "demo")
    project = ProjectFixture(tmp_path / "demo")
    outputs = collect_outputs(project, min(project.root.glob("data/consumers/*.csv")))
    member_ids = sorted(project.read_member_ids("shortlist"))
    outputs["explain"] = project.run_with_json("explain", member_ids[0])
    outputs["explain"]["audiences"] = sorted(outputs["explain"]["audiences"])  # drops the prose
    economics = "--cost", 5, "--margin", 400, "--response", "3%"
    outputs["plan"] = project.run_with_json("plan", "luxury", *economics)
    google_path = export_audience(project, "shortlist", "--format", "google")
    outputs["google"] = summarize_rows(pd.read_csv(google_path))
    buyers_path = project.write_file("buyers.csv", pd.DataFrame({"consumer_id": member_ids[::4]}))
    outputs["lift"] = project.run_with_json("lift", "shortlist", "--conversions", buyers_path)
    project.run_successfully("forget", member_ids[1])
    outputs["score_after_erasure"] = project.score_consumers()
    assert_matches_golden("demo", outputs)


@pytest.mark.smoke
def test_census_crm_outputs_match_golden(prefect_server, mirror, tmp_path):
    root, titles = tmp_path / "crm", ["Attorney", "Barista", "Teacher", "", "xyzzy"] * 80
    crm_path = ProjectFixture(root).write_file(
        "crm.csv", make_shopify_customers().assign(**{"Job Title": titles})
    )
    with chdir(root):
        assert main(["init", "--consumers", "crm.csv", "--assume-adults"]) == 0
    settings = tomllib.loads((root / "topeka.toml").read_text(encoding="utf-8"))
    outputs = collect_outputs(ProjectFixture(root), crm_path)
    assert_matches_golden("census_crm", outputs | {"settings": settings})


def test_vendor_settings_match_golden(mirror, tmp_path):
    settings = {}
    for layout, write_export in EXPORT_WRITERS.items():
        (root := tmp_path / layout).mkdir()
        with chdir(root):
            assert main(["init", "--consumers", write_export(root).source, "--assume-adults"]) == 0
        settings[layout] = tomllib.loads((root / "topeka.toml").read_text(encoding="utf-8"))
    assert_matches_golden("vendor_settings", settings)
