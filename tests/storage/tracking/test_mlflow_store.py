import shutil
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

import pandas as pd
from harness import ProjectFixture, make_residents

from topeka.storage.tracking.mlflow_store import open_mlflow_client


def test_moved_project_works_without_writing_to_its_old_path(project, tmp_path):
    project.score_consumers()
    old_root, moved_project = (
        project.root,
        ProjectFixture(tmp_path / "new home [1] 100%?", project.theta),
    )
    shutil.copytree(old_root, moved_project.root)
    shutil.rmtree(old_root)

    assert moved_project.score_consumers()["scored"] == 0
    moved_project.write_file("residents.csv", pd.concat([make_residents(), make_residents(seed=5)]))
    assert moved_project.train_model()["promoted"]
    moved_project.run_successfully("rollback")
    assert moved_project.score_consumers()["model_version"] == 1

    assert sorted(path.name for path in tmp_path.iterdir()) == [moved_project.root.name]

    with open_mlflow_client(moved_project.config) as client:
        version = client.get_model_version("topeka-salary", "1")
        assert version.source.startswith(moved_project.root.as_uri())
        assert Path(url2pathname(urlsplit(version.source).path), "MLmodel").is_file()


def test_forced_training_recovers_from_missing_model_files(project):
    shutil.rmtree(project.config.state_directory / "mlartifacts")
    assert "topeka train --force" in project.run_expecting_error("score")
    assert (
        project.train_model("--force")["promoted"]
        and project.score_consumers()["model_version"] == 2
    )


def test_copied_project_rewrites_only_its_own_artifact_locations(project, tmp_path):
    with open_mlflow_client(project.config) as client:
        experiment_id = client.create_experiment("the analyst's own", (tmp_path / "own").as_uri())
    copied_project = project.copy_to(tmp_path / "copy")
    shutil.rmtree(project.config.state_directory / "mlartifacts")

    assert copied_project.score_consumers()["model_version"] == 1
    with open_mlflow_client(copied_project.config) as client:
        assert client.get_experiment(experiment_id).artifact_location == (tmp_path / "own").as_uri()


def test_damaged_store_is_reported(project):
    (project.config.state_directory / "mlflow.db").write_bytes(b"not a database" * 1000)
    result = project.run_in_subprocess("status")
    assert result.exit_code == 1 and len(result.stderr.splitlines()) == 1
    assert "Cannot use MLflow" in result.stderr
