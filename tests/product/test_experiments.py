"""Tests of training without promotion, dry runs, evaluation, promotion and rollback."""

import json
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from harness import (
    find_free_port,
    make_consumers,
    make_residents,
    predict_from_theta,
    run_in_background,
)
from playwright.sync_api import sync_playwright


def list_run_names(project, flow="retraining"):
    """Return the flow's MLflow run names up to their first comma, oldest first."""
    client = project.create_mlflow_client()
    runs = client.search_runs([client.get_experiment_by_name(f"topeka-{flow}").experiment_id])
    return [run.info.run_name.partition(",")[0] for run in reversed(runs)]


def write_larger_sample(project):
    project.write_file("residents.csv", pd.concat([make_residents(), make_residents(seed=5)]))


def test_no_promote_keeps_champion_and_next_retraining_can_promote_the_model(project, webhook):
    project.append_settings(webhook.settings)
    project.score_consumers()
    project.write_file(
        "residents.csv", make_residents().assign(salary=lambda rows: rows.salary * 100)
    )
    broken_summary = project.train_model("--no-promote")
    project.write_file("residents.csv", "nothing\n")
    project.run_expecting_error("train", "--no-promote")
    write_larger_sample(project)

    trial_summary = project.train_model("--no-promote")

    assert (broken_summary["would_promote"], broken_summary["broken"]) == (False, True)
    assert "`topeka promote 2`" in broken_summary["reason"]
    assert [
        trial_summary[key] for key in ("would_promote", "promoted", "champion", "model_version")
    ] == [
        True,
        False,
        1,
        3,
    ]
    assert project.run_with_json("status")["champion"] == 1 and not webhook.texts
    assert [project.train_model()[key] for key in ("champion", "promoted")] == [3, False]
    first_name, second_name, failed_name, *later_names = list_run_names(project)
    assert [first_name, second_name, *later_names] == [
        "v1 promoted",
        "v2 broken",
        "★ serving v3 trial",
        "v3 promoted",
        "v3 unchanged",
    ]
    assert failed_name.startswith("failed: ")


def test_dry_run_matches_scoring_after_promotion(project):
    project.score_consumers()
    project.write_file(
        "residents.csv",
        make_residents().assign(salary=lambda rows: rows.salary + 20 * (rows.age - 55)),
    )
    project.train_model("--no-promote")
    previous_members, stored_tables = (
        project.read_member_ids(),
        (project.read_audience_table(), project.execute_sql("SELECT * FROM topeka_runs")),
    )

    preview = project.score_consumers("--dry-run", "--model", 2)

    assert (
        project.read_audience_table(),
        project.execute_sql("SELECT * FROM topeka_runs"),
    ) == stored_tables
    assert "--dry-run" in project.run_expecting_error("score", "--model", 2)
    assert "no version 7" in project.run_expecting_error("score", "--dry-run", "--model", 7)
    project.run_successfully("promote", 2)
    moves, guard_error = preview.pop("moves")["luxury"], preview.pop("would_stop")
    assert (project.score_consumers(), guard_error) == (preview, None)
    assert (
        moves["enter"]
        and (previous_members | {*moves["enter"]}) - {*moves["leave"]} == project.read_member_ids()
    )
    project.write_file("consumers/day1.csv", make_consumers()[:100])
    assert project.score_consumers("--dry-run")["would_stop"] in project.run_expecting_error(
        "score"
    )


def test_evaluate_detects_underprediction(project):
    labelled_rows = make_residents(600, seed=9).assign(
        consumer_id=range(600), salary=lambda rows: rows.salary + 800
    )
    labelled_rows = labelled_rows.astype({"hours": object})
    labelled_rows.loc[0, "salary"], labelled_rows.loc[1, "hours"] = None, "many"
    path, valid_rows = project.write_file("known.csv", labelled_rows), labelled_rows[2:]

    result = project.run_with_json("evaluate", path)

    errors = valid_rows.salary - predict_from_theta(project.theta, valid_rows)
    assert result["rows"] == {"total": 600, "valid": 598, "unlabelled": 1, "quarantined": 1}
    assert result["metrics"]["mae"] == pytest.approx(errors.abs().mean())
    assert result["metrics"]["r2"] == pytest.approx(
        1 - np.mean(errors**2) / np.var(valid_rows.salary)
    )
    assert result["high_earners"][0]["true"] == (valid_rows.salary >= 9000).sum()
    assert "expects too few" in project.run_successfully("evaluate", path)
    assert (
        project.create_mlflow_client().get_run(result["run_id"]).data.metrics["mae"]
        == result["metrics"]["mae"]
    )
    duplicated_result = project.run_with_json(
        "evaluate", project.write_file("twice.csv", pd.concat([valid_rows, valid_rows]))
    )
    assert (duplicated_result["metrics"], duplicated_result["rows"]["superseded"]) == (
        result["metrics"],
        598,
    )
    mismatch_output = project.run_successfully(
        "evaluate",
        project.write_file(
            "odd.csv", valid_rows.assign(salary=valid_rows.salary * 12, education="?")
        ),
    )
    assert (
        "Check their unit" in mismatch_output
        and "598 people had a value of education" in mismatch_output
    )
    assert "'salary'" in project.run_expecting_error(
        "evaluate", project.root / "consumers/day1.csv"
    )
    assert "0 valid rows" in project.run_expecting_error(
        "evaluate", project.write_file("known.csv", labelled_rows[:0])
    )


def test_rollback_restores_deleted_alias_and_mlflow_logs_failed_scoring(project):
    project.create_mlflow_client().delete_registered_model_alias("topeka-salary", "champion")
    assert "topeka rollback" in project.run_expecting_error("score")
    project.run_successfully("rollback")
    project.score_consumers()
    assert [name[:12] for name in list_run_names(project, "scoring")] == [
        "failed: The ",
        "v1 published",
    ]


def test_mlflow_logs_strongest_coefficients_and_full_table(project):
    sample = make_residents(3000).assign(area=np.resize([f"a{n}" for n in range(40)], 3000))
    project.write_file("residents.csv", sample)
    project.replace_in_file("[features]", '[features]\narea = { type = "category" }')
    summary = project.train_model("--no-promote")
    run = project.create_mlflow_client().get_run(summary["run_id"])
    assert {"theta.education_Masters", "theta.education_School"} < run.data.metrics.keys()
    table = Path(
        project.create_mlflow_client().download_artifacts(run.info.run_id, "coefficients.json")
    )
    rows = json.loads(table.read_text())["data"]
    assert rows[0][0] == "age" and {row[0]: row[1] for row in rows} == pytest.approx(
        summary["theta"]
    )


@pytest.mark.skipif(not shutil.which("chromium"), reason="no browser")
def test_dashboard_url_shows_runs_datasets_and_models(project):
    write_larger_sample(project)
    project.train_model("--no-promote")
    command = project.build_command("dashboard", "--port", find_free_port())
    with (
        run_in_background(command, stdout=subprocess.PIPE) as dashboard,
        sync_playwright() as playwright,
    ):
        address = dashboard.stdout.readline().split()[1]
        secret = (project.config.state_directory / "secret").read_text().strip()
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(http_credentials={"username": "topeka", "password": secret})
        page.goto(address)
        for text in ("v2 trial, R²", "★ serving v1 promoted", "training sample"):
            page.get_by_text(text).first.wait_for()
        page.goto(address.replace("/runs", "/models"))
        page.get_by_role("link", name="salary", exact=True).nth(1).wait_for()


def test_rollback_reverses_promotion_order_and_survives_retraining(project):
    for seed in (5, 6):
        project.write_file(
            "residents.csv", pd.concat([make_residents(), make_residents(seed=seed)])
        )
        project.train_model("--no-promote")
    project.run_successfully("promote", 3)
    project.run_successfully("promote", 2)
    assert [project.run_successfully("rollback")[:9] for _ in range(2)] == [
        "Version 3",
        "Version 1",
    ]
    assert "version 3, which was rolled back" in project.train_model()["reason"]
