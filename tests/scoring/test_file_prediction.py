import os
from io import StringIO

import numpy as np
import pandas as pd
import pytest
from harness import make_consumers, predict_from_theta


def test_predict_scores_every_valid_row_in_order_and_stores_nothing(project):
    records = make_consumers(50).astype(object)
    records.loc[3, "age"], records.loc[4, "hours"], records.loc[5, "consumer_id"] = 12, "?!", "=1+1"
    records.loc[6, "education"] = "Masters."
    project.run_successfully(
        "check"
    )  # the first command in a copied project updates MLflow's paths
    path, original_state = project.write_file("ask.csv", records), project.read_state_bytes()

    result = project.run_in_subprocess("predict", path)

    scores, valid_records = pd.read_csv(StringIO(result.stdout)), records.drop(4)
    header = "consumer_id,predicted_salary,salary_low,salary_high,chance_luxury\n"
    assert result.stdout.startswith(header)
    assert list(scores.consumer_id) == list(valid_records.consumer_id.replace("=1+1", "'=1+1"))
    np.testing.assert_allclose(
        scores.predicted_salary, predict_from_theta(project.theta, valid_records), rtol=1e-12
    )
    assert "Skipped 1 invalid row" in result.stderr and "1 person had a value of" in result.stderr
    assert project.read_state_bytes() == original_state


@pytest.mark.parametrize(
    "variables",
    [{"PANDERA_VALIDATION_ENABLED": "False"}, {"PANDERA_VALIDATION_DEPTH": "SCHEMA_ONLY"}],
)
def test_pandera_environment_variables_do_not_disable_validation(project, variables):
    path = project.write_file(
        "ask.csv", make_consumers(3).assign(age=[999, 40, 40], hours=[1, "inf", 1])
    )
    assert (
        "Skipped 2 invalid"
        in project.run_in_subprocess("predict", path, env=os.environ | variables).stderr
    )
