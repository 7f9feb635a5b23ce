import pandas as pd
import pytest
from harness import make_consumers, make_residents, predict_from_theta


@pytest.mark.smoke
def test_audiences_match_equation_and_scoring_is_idempotent(project_per_database):
    project, records = project_per_database, make_consumers()
    summary = project.score_consumers()

    salary = predict_from_theta(project.theta, records)
    assert project.read_member_ids("luxury") == project.compute_luxury_ids(records)
    assert project.read_member_ids("shortlist") == set(
        records.consumer_id[salary.nlargest(30).index]
    )
    assert summary["scored"] == 300
    rows = project.execute_sql(
        "SELECT salary_low, predicted_salary, salary_high, chance FROM target_audience "
        "WHERE audience = 'luxury'"
    )
    assert all(
        low < predicted < high and 0.3 < probability <= 1
        for low, predicted, high, probability in rows
    )
    assert summary["audiences"]["luxury"]["expected"] == round(sum(row[3] for row in rows))
    assert project.execute_sql(
        "SELECT DISTINCT chance FROM target_audience WHERE audience = 'shortlist'"
    ) == [(None,)]

    before = project.read_audience_table(), project.execute_sql("SELECT * FROM audience_history")
    project.write_file("consumers/day1.csv", records)  # the same bytes, written again
    second_summary = project.score_consumers()
    assert second_summary["scored"] == 0
    assert second_summary["audiences"]["shortlist"] == {"size": 30, "entered": 0, "left": 0}
    assert (
        project.read_audience_table(),
        project.execute_sql("SELECT * FROM audience_history"),
    ) == before


def test_failed_scoring_reports_cause_and_keeps_audience(project):
    project.score_consumers()
    before, new_records = (
        project.read_audience_table(),
        make_consumers(100, seed=2, first_index=300),
    )
    cases = {
        "day2.csv has no column 'hours'": new_records.drop(columns="hours"),
        "21 invalid rows of 100": new_records.assign(
            hours=new_records.hours.mask(new_records.index < 21)
        ),
        "hours": new_records.assign(hours=new_records.hours * 12),
        "In consumers/day2.csv: hours": new_records.assign(hours=new_records.hours / 4),
        "education": new_records.assign(education=["1", "2"] * 50),
    }
    for message, invalid_rows in cases.items():
        project.write_file("consumers/day2.csv", invalid_rows)
        assert message in project.run_expecting_error("score")
    (project.root / "consumers/day2.csv").unlink()
    project.write_file("consumers/day1.csv", make_consumers()[:0])
    assert "no valid rows" in project.run_expecting_error("score")
    project.write_file(
        "consumers/day1.csv", make_consumers().assign(age=lambda rows: rows.age[:10])
    )
    assert "the column 'age' in consumers/day1.csv" in project.run_expecting_error("score")
    (project.root / "consumers/day1.csv").unlink()
    assert "--force" in project.run_expecting_error("score")
    assert project.read_audience_table() == before

    assert project.score_consumers("--force")["audiences"]["shortlist"] == {
        "size": 0,
        "entered": 0,
        "left": 30,
    }


def test_force_does_not_skip_validation_and_forced_file_stays_accepted(project):
    new_records = make_consumers(100, seed=2, first_index=300)
    project.write_file("consumers/day2.csv", new_records.assign(hours="many"))
    assert "invalid rows" in project.run_expecting_error("score", "--force")
    project.write_file("consumers/day2.csv", new_records.assign(hours=new_records.hours * 12))
    project.score_consumers("--force")
    project.write_file("residents.csv", pd.concat([make_residents(), make_residents(seed=5)]))
    assert project.train_model()["promoted"]
    assert project.score_consumers()["scored"] == 400


def test_moderate_drift_is_logged_and_does_not_block_publishing(project):
    project.write_file(
        "consumers/day1.csv", make_consumers().assign(hours=lambda rows: rows.hours + 25)
    )
    verdicts = {drift["feature"]: drift["verdict"] for drift in project.score_consumers()["drift"]}
    assert verdicts == {"age": "quiet", "hours": "shifted", "education": "quiet"}
    client = project.create_mlflow_client()
    [run] = client.search_runs([client.get_experiment_by_name("topeka-scoring").experiment_id])
    assert run.data.metrics["drift.hours"] == pytest.approx(25 / 30, abs=0.25)


def test_scoring_without_champion_suggests_training(untrained_project):
    assert "topeka train" in untrained_project.run_expecting_error("score")
