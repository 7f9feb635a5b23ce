import numpy as np
import pandas as pd
from harness import make_residents, predict_from_theta


def test_theta_matches_least_squares_on_valid_rows_and_invalid_rows_are_counted(project):
    frame = make_residents(seed=3).astype(object)
    frame.loc[0, "age"] = "old"
    frame.loc[1, "age"] = 300
    frame.loc[2, "hours"] = "inf"
    frame.loc[3, "hours"] = None
    frame.loc[4, "salary"] = "plenty"
    frame.loc[5, "salary"] = None
    frame.loc[6, ["salary", "hours"]] = None
    frame.loc[7:8, "salary"] = [0, -50]
    project.write_file("residents.csv", frame)

    summary = project.train_model()

    assert summary["rows"] == {"total": 1000, "valid": 993, "unlabelled": 2, "quarantined": 5}
    assert sorted(
        project.execute_sql("SELECT row_number, source, column_name, reason FROM quarantine")
    ) == [
        (2, "residents.csv", "age", "not a number"),
        (3, "residents.csv", "age", "above the maximum of 120"),
        (4, "residents.csv", "hours", "infinite"),
        (5, "residents.csv", "hours", "empty"),
        (6, "residents.csv", "salary", "not a number"),
    ]
    valid_rows = frame[7:]
    design = pd.get_dummies(valid_rows.drop(columns="salary"), columns=["education"]).astype(float)
    expected = design @ np.linalg.lstsq(design, valid_rows.salary.astype(float))[0]
    np.testing.assert_allclose(
        predict_from_theta(summary["theta"], valid_rows), expected, rtol=1e-9
    )


def test_missing_value_code_fails_training_until_configured(project):
    project.write_file(
        "residents.csv",
        make_residents().assign(salary=lambda rows: rows.salary.mask(rows.age > 64, 999999)),
    )
    for command in ("check", "train"):
        assert 'missing = ["999999"]' in project.run_expecting_error(command)
    project.replace_in_file('target = "salary"', 'target = "salary"\nmissing = ["999999"]')
    assert project.train_model()["promoted"]


def test_later_rows_determine_decimal_mark_and_date_order(untrained_project):
    sample = make_residents(20).assign(salary="1.234", hired=["01/02/2020"] * 19 + ["25/02/2020"])
    sample.loc[:9, "salary"] = "2.345"
    untrained_project.write_file("residents.csv", sample)
    untrained_project.replace_in_file(
        "[features]", '[features]\nhired = { type = "number", training.date = "years" }'
    )
    assert untrained_project.train_model()["rows"]["valid"] == 20
