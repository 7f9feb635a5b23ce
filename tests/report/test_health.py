from datetime import UTC, datetime, timedelta

import pandas as pd


def test_status_fails_after_failed_run_or_stale_scoring(project_per_database):
    project = project_per_database
    assert "No scoring" in project.run_expecting_error("status")
    size = project.score_consumers()["audiences"]["luxury"]["size"]
    status = project.run_with_json("status")
    assert (status["champion"], status["audiences"]["luxury"]) == (1, size)
    invalid_path = project.write_file("consumers/day2.csv", "consumer_id\nx\n")
    project.run_expecting_error("score")
    assert "no column" in project.run_expecting_error("status")
    invalid_path.unlink()
    project.score_consumers()
    assert "succeeded" in project.run_successfully("status")
    project.execute_sql("UPDATE topeka_runs SET started_at = '2020-01-01T00:00:00+00:00'")
    assert "stale" in project.run_expecting_error("status")


def test_status_fails_when_audience_becomes_empty(project):
    project.append_settings("\n[audiences.never]\nmin_salary = 1e9\n")
    project.score_consumers()
    project.run_successfully("status")
    project.replace_in_file("min_salary = 9000", "min_salary = 90000")
    project.score_consumers()
    assert project.run_expecting_error("status").count("has become empty") == 1


def test_clock_set_back_fails_status_and_still_exports_opt_out(project_per_database, monkeypatch):
    project, since = project_per_database, datetime.now(UTC) + timedelta(seconds=30)
    project.score_consumers()
    member = min(project.read_member_ids())
    project.write_file("out.txt", f"consumer_id\n{member}\n")
    project.append_settings('\n[suppression]\nsource = "out.txt"\n')
    with monkeypatch.context() as patch:
        patch.setattr("topeka.clock.get_current_time", lambda: datetime(2020, 1, 1, tzinfo=UTC))
        project.score_consumers()

    path = project.root / "changes.csv"
    project.run_successfully("export", "luxury", "--output", path, "--since", since.isoformat())
    assert pd.read_csv(path)[["change", "consumer_id"]].values.tolist() == [["remove", member]]
    project.execute_sql("UPDATE topeka_runs SET started_at = '2099-01-01T00:00:00+00:00'")
    assert "clock" in project.run_expecting_error("status")
