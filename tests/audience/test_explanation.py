import pytest
from harness import make_consumers


def test_explain_breaks_down_salary_and_gives_reasons_for_exclusion(project):
    project.replace_in_file('kind = "plane"', 'kind = "curves"')
    records = make_consumers()
    records.loc[0, "age"], records.loc[1, "age"] = 15, 130
    records.loc[2, ["age", "hours", "education"]] = 19, 100, "School"
    project.write_file("consumers/day1.csv", records)
    project.train_model()
    project.score_consumers()
    [(top_id, salary)] = project.execute_sql(
        "SELECT consumer_id, predicted_salary FROM target_audience ORDER BY 2 DESC LIMIT 1"
    )

    explanation = project.run_with_json("explain", top_id)

    assert explanation["salary"]["base"] + sum(
        explanation["salary"]["amounts"].values()
    ) == pytest.approx(salary)
    assert [event["reason"] for event in explanation["history"]] == ["new record"] * 2
    assert "luxury: in" in project.run_successfully("explain", top_id)
    assert "under 18" in project.run_successfully("explain", "person-00000")
    assert "row 3 is invalid (age: above the maximum of 120)" in project.run_successfully(
        "explain", "person-00001"
    )
    low_earner_output = project.run_successfully("explain", "person-00002")
    assert "is below 9,000" in low_earner_output and "not in the top 10%" in low_earner_output
    assert "not in the consumer source" in project.run_expecting_error("explain", "nobody")
