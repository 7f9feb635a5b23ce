import numpy as np
import pandas as pd
import pytest

from topeka.errors import StoreError
from topeka.regression.model import Model
from topeka.schemas.members import validate_members

MEMBERS = pd.DataFrame(
    {
        "id_key": np.array([1, 2], np.uint64),
        "consumer_id": ["person-a", "person-b"],
        "predicted_salary": [5000.0, 6000.0],
        "salary_low": [4000.0, 4500.0],
        "salary_high": [7000.0, 8000.0],
        "chance": [0.5, np.nan],
    }
)


@pytest.mark.parametrize(
    ("column", "value", "reason"),
    [
        ("id_key", 2, "unique"),
        ("consumer_id", None, "empty"),
        ("predicted_salary", np.nan, "empty"),
        ("salary_high", np.inf, "is_finite"),
        ("salary_low", 7001, "is_interval_ordered"),
        ("chance", 1.01, "less_than"),
    ],
)
def test_invalid_member_is_rejected_without_printing_its_id(column, value, reason):
    validate_members("luxury", MEMBERS)
    invalid_members = MEMBERS.copy()
    invalid_members.loc[0, column] = value
    with pytest.raises(StoreError, match=reason) as error_info:
        validate_members("luxury", invalid_members)
    assert "person-" not in str(error_info.value)


def test_nothing_is_published_when_scores_fail_validation(project, monkeypatch):
    project.score_consumers()
    tables_before = (
        project.read_audience_table(),
        project.execute_sql("SELECT * FROM audience_history"),
    )
    project.replace_in_file("min_salary = 9000", "min_salary = 7000")
    monkeypatch.setattr(
        Model, "compute_interval", lambda _, salary, fallback: (salary + 1, salary - 1)
    )

    assert "failed validation" in project.run_expecting_error("score")
    assert (
        project.read_audience_table(),
        project.execute_sql("SELECT * FROM audience_history"),
    ) == tables_before
