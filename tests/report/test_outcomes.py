import pytest

from topeka.errors import StoreError, TopekaError


def test_failed_run_calls_webhook(project, webhook):
    project.append_settings(webhook.settings)
    project.score_consumers()
    project.write_file("consumers/day2.csv", "consumer_id\nx\n")
    project.run_expecting_error("score")
    project.run_expecting_error("score")
    assert len(webhook.texts) == 2 and "day2.csv has no column" in webhook.texts[0]


@pytest.mark.parametrize("typo", ["min_salery = 9000", "min_salary = = 9000"])
@pytest.mark.parametrize("entry_point", ["the command line", "the flow"])
def test_invalid_settings_are_reported_by_status_report_and_webhook(
    project, webhook, typo, entry_point
):
    from topeka.flows.scoring import score

    project.append_settings(webhook.settings)
    project.score_consumers()
    project.replace_in_file("min_salary = 9000", typo)
    if entry_point == "the flow":
        with pytest.raises(TopekaError):
            score(project.root)
    else:
        project.run_expecting_error("score")
    assert "topeka.toml" in max((project.root / ".topeka/reports").iterdir()).read_text()
    project.replace_in_file(typo, "min_salary = 9000")
    assert "topeka.toml" in project.run_expecting_error("status") and len(webhook.texts) == 1


@pytest.mark.parametrize(
    "failing_function", ["audience.publishing.save_manifest", "report.page.render_report"]
)
def test_late_failure_is_reported_by_status_report_webhook_and_mlflow(
    project, webhook, monkeypatch, failing_function
):
    project.append_settings(webhook.settings)
    project.score_consumers()

    def raise_store_error(*arguments):
        raise StoreError("No space left.")

    with monkeypatch.context() as patch:
        patch.setattr(f"topeka.{failing_function}", raise_store_error)
        assert "No space left" in project.run_expecting_error("score")
    assert (
        "No space left" in project.run_expecting_error("status")
        and "No space left" in project.read_report_text()
    )
    assert len(webhook.texts) == 1
    client = project.create_mlflow_client()
    runs = client.search_runs([client.get_experiment_by_name("topeka-scoring").experiment_id])
    assert [run.info.status for run in runs] == ["FAILED", "FINISHED"]


@pytest.mark.parametrize(("command", "flow"), [("score", "scoring"), ("train", "retraining")])
def test_unreachable_database_fails_status_until_next_run(
    project, postgres_settings, monkeypatch, command, flow
):
    project.append_settings(postgres_settings)
    project.score_consumers()
    with monkeypatch.context() as patch:
        patch.delenv("AUDIENCE_URL")
        assert "AUDIENCE_URL" in project.run_expecting_error(command)
    error_output = project.run_expecting_error("status")
    assert f"The last {flow} failed" in error_output and "AUDIENCE_URL" in error_output
    project.run_successfully("report")
    assert "AUDIENCE_URL" in project.read_report_text()
    project.run_successfully(command)
    assert project.run_with_json("status")["healthy"]
