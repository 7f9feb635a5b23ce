"""End-to-end tests of a project that has only a store's export, and trains on Census data."""

import hashlib
import json
import re
import subprocess
import sys
from contextlib import chdir
from io import StringIO

import numpy as np
import pandas as pd
import pytest
from harness import ProjectFixture
from public_data import INFLATION, STATES, make_census_persons, make_shopify_customers

from topeka.cli.main import main
from topeka.datasets.public_files import AREA_INCOMES

TITLES = ["Attorney", "Barista", "Teacher", "", "", "", "", "xyzzy"]


def create_project(root, customers, *arguments):
    project = ProjectFixture(root)
    project.write_file("customers.csv", customers)
    with chdir(root):
        assert main(["init", "--consumers", "customers.csv", *arguments]) == 0
    return project


def predict_salaries(project, customers):
    output = project.run_successfully("predict", project.write_file("asked.csv", customers))
    return pd.read_csv(StringIO(output))


@pytest.fixture(scope="module")
def trained_projects(prefect_server, mirror_directory, tmp_path_factory):
    """Two projects trained on Census data, as (project, training summary) pairs by name.

    The customers of "zip" have ZIP codes only, and those of "titles" also have job titles. The
    mirror and the cache are unset afterwards, so tests have no public files by default.
    """
    root, projects = tmp_path_factory.mktemp("census"), {}
    titled_customers = make_shopify_customers().assign(**{"Job Title": np.resize(TITLES, 400)})
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TOPEKA_MIRROR", str(mirror_directory))
        patch.setenv("TOPEKA_CACHE_DIR", str(root / "cache"))
        for name, customers in {
            "zip": make_shopify_customers(),
            "titles": titled_customers,
        }.items():
            project = create_project(root / name, customers, "--assume-adults")
            projects[name] = project, project.train_model()
    return projects


@pytest.fixture
def store_project(trained_projects, tmp_path):
    return trained_projects["zip"][0].copy_to(tmp_path / "store")


@pytest.fixture
def titled_store_project(trained_projects, tmp_path):
    return trained_projects["titles"][0].copy_to(tmp_path / "titled store")


def test_highest_income_zip_codes_are_exported_without_public_files(store_project):
    customers = make_shopify_customers().query("`Accepts Email Marketing` == 'yes'")
    store_project.score_consumers()
    is_exported = customers["Customer ID"].isin(store_project.export_member_ids())
    zip_codes = customers["Default Address Zip"]
    assert is_exported.sum() == 36 and zip_codes[is_exported].min() >= zip_codes[~is_exported].max()
    assert "US Census Bureau" in store_project.read_report_text()


def test_predictions_extrapolate_above_sample_area_incomes(store_project, titled_store_project):
    customers = make_shopify_customers(101)
    for project, title in (
        (store_project, ""),
        (titled_store_project, ""),
        (titled_store_project, "Attorney"),
    ):
        scores = predict_salaries(project, customers.assign(**{"Job Title": title}))
        assert (np.diff(scores.predicted_salary) > 0).all()
    highest_score = predict_salaries(store_project, customers).iloc[-1]
    assert highest_score.salary_low < 0.2 * highest_score.predicted_salary


def test_unknown_area_predicts_weighted_mean_adjusted_income(store_project):
    codes = map(STATES.get, store_project.config.settings.training.states)
    adults = pd.concat(map(make_census_persons, codes)).query("AGEP >= 18")
    expected = np.average(adults.PINCP * INFLATION, weights=adults.PWGTP)
    foreign_customer = make_shopify_customers(1).assign(**{"Default Address Country Code": "DE"})
    assert predict_salaries(store_project, foreign_customer).predicted_salary[0] == pytest.approx(
        expected, rel=0.005
    )


def test_mlflow_run_records_checksums_and_credits(trained_projects, mirror_directory):
    project, summary = trained_projects["titles"]
    run = project.create_mlflow_client().get_run(summary["run_id"]).data
    expected = hashlib.sha256((mirror_directory / AREA_INCOMES.location).read_bytes()).hexdigest()
    assert run.params[f"sha256.{AREA_INCOMES.name}"] == expected
    assert "sha256.csv_pks.zip" in run.params and "CC BY 4.0" in run.tags["credits"]


def test_retraining_works_from_cache_without_mirror(store_project, trained_projects, monkeypatch):
    assert "csv_pks.zip" in store_project.run_expecting_error("train")
    monkeypatch.setenv("TOPEKA_CACHE_DIR", str(trained_projects["zip"][0].root.parent / "cache"))
    assert "those of version 1, the champion" in store_project.train_model()["reason"]


def test_reported_accuracy_accounts_for_missing_consumer_values(
    titled_store_project, trained_projects
):
    summary = trained_projects["titles"][1]
    accuracy = summary["consumer_accuracy"]
    assert accuracy["filled"] == {"area": 1, "occupation": pytest.approx(0.39, abs=0.01)}
    precision = accuracy["metrics"]["precision_at_10"]
    area_only_precision = trained_projects["zip"][1]["metrics"]["precision_at_10"]
    assert area_only_precision < precision < summary["metrics"]["precision_at_10"] - 0.05
    titled_store_project.score_consumers()
    assert (
        f"{precision:.0%} of its top tenth are truly in it"
        in titled_store_project.read_report_text()
    )


def test_check_shows_title_matches_and_suggested_features(titled_store_project, mirror):
    lines = [
        " ".join(line.split())
        for line in titled_store_project.run_successfully("check").splitlines()
    ]
    assert any(line.startswith("Attorney") and line.endswith("Lawyers") for line in lines)
    assert "xyzzy 11% (unknown)" in lines
    assert any(line.startswith("Importance") and "'Default Address Zip'" in line for line in lines)
    assert any(
        re.match(r"Potential \d+% .* had occupation \('Job Title'\)", line) for line in lines
    )


def test_check_suggests_missing_job_title_column(store_project, mirror):
    assert "if every consumer had a job title" in store_project.run_successfully("check")


def test_matched_occupation_is_available_to_explain_and_rules(titled_store_project):
    titled_store_project.append_settings(
        '[audiences.law]\ntop = "100%"\nwhere = { occupation = "Lawyers", area.min = 3 }'
    )
    assert titled_store_project.score_consumers()["unseen_categories"] == {"occupation": 40}
    salary = titled_store_project.run_with_json("explain", "7210448300000")["salary"]
    assert salary["matches"] == {"area": "ZIP code", "occupation": "Lawyers"}
    assert salary["values"]["area"] == 30 / 80
    assert "(Lawyers)" in titled_store_project.run_successfully("explain", "7210448300000")
    expected = [index for index in range(0, 400, len(TITLES)) if 30 + 2.2 * (index % 101) >= 240]
    assert titled_store_project.read_member_ids("law") == {
        str(7210448300000 + index) for index in expected
    }


def test_title_map_leaves_unmapped_titles_unchanged(titled_store_project):
    titled_store_project.replace_in_file(
        '"Job Title"', '{ column = "Job Title", map = { Esq = "Attorney" } }'
    )
    customers = pd.concat([make_shopify_customers(1)] * 3)
    scores = predict_salaries(
        titled_store_project, customers.assign(**{"Job Title": ["esq", "Attorney", ""]})
    )
    assert scores.predicted_salary[0] == scores.predicted_salary[1] > scores.predicted_salary[2]


def test_scoring_fails_when_all_features_are_unknown(store_project):
    foreign_customers = make_shopify_customers().assign(**{"Default Address Country Code": "FR"})
    store_project.write_file("customers.csv", foreign_customers)
    assert "is empty or unmatched in all 360 valid records" in store_project.run_expecting_error(
        "score"
    )


def test_registered_model_includes_lookups(titled_store_project):
    request = {"area": [66050, 10115, None], "occupation": ["Attorney", "Barista", None]}
    request["area.country"] = ["US", "DE", None]
    script = f"""
import json, sys, mlflow, pandas
sys.modules["topeka"] = None
mlflow.set_tracking_uri("sqlite:///.topeka/mlflow.db")
model = mlflow.pyfunc.load_model("models:/topeka-salary@champion")
print(json.dumps(model.predict(pandas.DataFrame({request!r})).predicted_salary.tolist()))
"""
    customers = make_shopify_customers(3)
    customers["Default Address Zip"], customers["Job Title"] = (
        request["area"],
        request["occupation"],
    )
    customers["Default Address Country Code"] = request["area.country"]
    expected = predict_salaries(
        titled_store_project, customers.assign(**{"Default Address Province Code": ""})
    )
    command = [sys.executable, "-c", script]
    process = subprocess.run(command, cwd=titled_store_project.root, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    assert json.loads(process.stdout.splitlines()[-1]) == pytest.approx(
        expected.predicted_salary.tolist(), abs=0.01
    )


def test_unknown_age_error_suggests_setting(store_project):
    store_project.replace_in_file('unknown_age = "adult"', "")
    assert 'set unknown_age = "adult"' in store_project.run_expecting_error("score")


def test_training_fails_for_state_missing_from_mirror(prefect_server, mirror, tmp_path):
    project = create_project(tmp_path / "store", make_shopify_customers(), "--states", "ks,TX")
    assert "Cannot download csv_ptx.zip from TOPEKA_MIRROR" in project.run_expecting_error("train")


def test_custom_survey_generalizes_to_unseen_zip_codes(prefect_server, mirror, tmp_path):
    rng = np.random.default_rng(0)
    rank = rng.integers(0, 50, 1500) * 2  # so that half of the ZIP codes are new to the model
    salary = 20_000 + 500 * rank + rng.normal(0, 8000, len(rank))
    ProjectFixture(tmp_path).write_file(
        "survey.csv", pd.DataFrame({"ZIP": 66001 + rank, "Salary": salary})
    )
    project = create_project(tmp_path, make_shopify_customers(), "--training", "survey.csv")
    project.train_model()
    predicted = predict_salaries(project, make_shopify_customers(101)).predicted_salary
    np.testing.assert_allclose(predicted, 20_000 + 500 * np.arange(101), atol=2000)
