import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from harness import make_consumers, make_residents, predict_from_theta


def get_champion_version(project):
    return int(
        project.create_mlflow_client()
        .get_model_version_by_alias("topeka-salary", "champion")
        .version
    )


@pytest.mark.smoke
def test_registered_model_predicts_without_importing_topeka(project):
    frame = make_consumers(5)[["age", "hours", "education"]].astype({"age": float})
    frame.loc[0, "education"] = "never seen"
    script = f"""
import sys
sys.modules["topeka"] = None
import mlflow, pandas
mlflow.set_tracking_uri("sqlite:///{project.root}/.topeka/mlflow.db")
model = mlflow.pyfunc.load_model("models:/topeka-salary@champion")
print(model.predict(pandas.DataFrame({frame.to_dict("list")})).predicted_salary.tolist())
"""
    project.score_consumers()  # rewrites the copied MLflow store's paths
    process = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    np.testing.assert_allclose(
        json.loads(process.stdout), predict_from_theta(project.theta, frame), rtol=1e-9
    )


def test_broken_retraining_fails_status_until_data_is_restored(project, webhook):
    project.append_settings(webhook.settings)
    project.score_consumers()
    project.write_file(
        "residents.csv", make_residents().assign(salary=lambda rows: rows.salary * 1.9)
    )
    for _ in range(2):
        assert project.train_model()[
            "broken"
        ] and "rejected as broken" in project.run_expecting_error("status")
    assert "rejected as broken" in project.read_report_text()
    assert "Retraining  rejected as broken" in project.run_command("status").stdout
    project.write_file("residents.csv", make_residents())
    assert not project.train_model()["broken"] and project.run_successfully("status")
    assert ["typical salary moved" in text for text in webhook.texts] == [True, True]


def test_scoring_uses_rolled_back_champion_and_retraining_keeps_it(project):
    first_theta = project.theta
    assert "No earlier version" in project.run_expecting_error("rollback")
    project.write_file("residents.csv", pd.concat([make_residents(), make_residents(seed=5)]))
    assert project.train_model()["promoted"]
    assert project.score_consumers()["model_version"] == 2

    project.run_successfully("rollback")

    assert "version 1; the audiences are from version 2" in project.run_successfully("status")
    assert "rolled back" in project.train_model()["reason"]
    assert project.score_consumers()["model_version"] == 1
    salaries = dict(
        project.execute_sql("SELECT consumer_id, predicted_salary FROM target_audience")
    )
    expected = predict_from_theta(first_theta, make_consumers().set_index("consumer_id"))[
        list(salaries)
    ]
    np.testing.assert_allclose(list(salaries.values()), expected, rtol=1e-12)
    project.create_mlflow_client().set_registered_model_alias(
        "topeka-salary", "champion", "2"
    )  # as the UI does
    assert project.score_consumers()["model_version"] == 2
    assert "no version 9" in project.run_expecting_error("rollback", 9)


@pytest.mark.smoke
def test_failed_retraining_reports_cause_and_keeps_champion(project):
    frame = make_residents()
    cases = {
        "has no column 'hours'": frame.drop(columns="hours"),
        "no valid rows": frame.assign(salary=None),
        "51 invalid rows of 1,000": frame.assign(age=frame.age.mask(frame.index < 51, 500)),
    }
    for message, invalid_rows in cases.items():
        project.write_file("residents.csv", invalid_rows)
        assert message in project.run_expecting_error("train")
    (project.root / "residents.csv").unlink()
    assert "residents.csv" in project.run_expecting_error("train")
    project.write_file("residents.csv", frame)
    project.replace_in_file(
        'kind = "plane"', 'kind = "plane"\noptimizer = "plain"\nlearning_rate = 50'
    )
    assert "learning_rate" in project.run_expecting_error("train", "--force")
    assert get_champion_version(project) == 1
    assert not (project.root / ".topeka/work").exists()


@pytest.mark.parametrize(
    ("optimizer", "weight", "theta"),
    [
        ("accelerated", "", (-34770.963, 531.3022, 1369.8212)),
        ("plain", "", (-34770.963, 531.3022, 1369.8212)),
        ("accelerated", 'weight = "PWGTP"', (-36554.882, 635.2157, 1310.1525)),
    ],
)
def test_linear_model_matches_reference_coefficients_on_census_data(
    real_data_directory, project, optimizer, weight, theta
):
    source = real_data_directory / "income/acs2011.csv"
    settings = f"""
        training = {{ source = "{source}", target = "WAGP"{", " * bool(weight)}{weight} }}
        consumers = {{ source = "{source}", id = "consumer_id", age = "AGEP" }}
        features = {{ AGEP.type = "number", WKHP.type = "number" }}
        model = {{ kind = "plane", optimizer = "{optimizer}" }}
        audiences.luxury.min_salary = 60000
    """
    project.write_file("topeka.toml", settings)
    np.testing.assert_allclose(
        list(project.train_model("--force")["theta"].values()), theta, rtol=1e-7
    )
    if not weight:
        assert project.score_consumers()["audiences"]["luxury"]["size"] == 292
