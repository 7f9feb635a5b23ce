import json
from pathlib import Path

import pytest
from harness import make_residents


def test_mlflow_run_has_cost_history_plots_and_theta_with_original_names(project):
    names = {"age": "年齡", "hours": "hours (monthly, %)"}
    project.write_file("residents.csv", make_residents().rename(columns=names))
    for old_name, new_name in names.items():
        project.replace_in_file(f"\n{old_name} =", f'\n"{new_name}" =')

    summary = project.train_model()

    client, run_id = project.create_mlflow_client(), summary["run_id"]
    run = client.get_run(run_id)
    costs = [point.value for point in client.get_metric_history(run_id, "cost")]
    assert len(costs) == summary["steps"] + 1 and costs[-1] < costs[0]
    assert run.data.metrics["theta.年齡"] == pytest.approx(summary["theta"]["年齡"])
    assert run.data.metrics["r2"] == pytest.approx(summary["metrics"]["r2"])
    assert (run.info.status, run.data.tags["promoted"]) == ("FINISHED", "true")
    artifact_directory = Path(client.download_artifacts(run_id, ""))
    assert (
        json.loads((artifact_directory / "theta.json").read_text(encoding="utf-8"))
        == summary["theta"]
    )
    assert len(list(artifact_directory.glob("*.png"))) >= 7
