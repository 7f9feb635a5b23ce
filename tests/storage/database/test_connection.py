import json
import re

import pytest
from harness import ProjectFixture

from topeka.errors import StoreError
from topeka.storage.database.connection import open_transaction
from topeka.storage.manifest import read_manifest, save_manifest


def test_newer_model_and_table_formats_are_rejected(project_per_database):
    project = project_per_database
    project.score_consumers()
    [model_path] = project.config.state_directory.glob("mlartifacts/*/artifacts/model.json")
    model_path.write_text(json.dumps(json.loads(model_path.read_text()) | {"format": 99}))
    assert "Upgrade Topeka" in project.run_expecting_error("score")
    project.execute_sql("UPDATE topeka_format SET version_num = '99'")
    assert "newer release" in project.run_expecting_error("status")


def test_second_write_of_the_same_manifest_generation_fails(project_per_database):
    manifest = read_manifest(project_per_database.config)
    with open_transaction(project_per_database.config, write=True) as connection:
        save_manifest(connection, manifest)
    with (
        pytest.raises(StoreError),
        open_transaction(project_per_database.config, write=True) as connection,
    ):
        save_manifest(connection, manifest)


def test_tables_of_another_project_or_program_are_rejected(project, postgres_settings):
    project.append_settings(postgres_settings)
    project.execute_sql("CREATE TABLE target_audience (theirs text)")
    assert "another project or program" in project.run_expecting_error("score")
    project.execute_sql("DROP TABLE target_audience")
    project.score_consumers()
    project.append_settings('\n[project]\nname = "public"\n')
    assert "another project, named 'topeka'" in project.run_expecting_error("score")


def test_project_with_the_same_name_needs_a_matching_project_id(
    project, postgres_settings, tmp_path
):
    project.append_settings(postgres_settings)
    project.score_consumers()
    assert project.copy_to(tmp_path / "copy").score_consumers()["scored"] == 0
    other_project = ProjectFixture.create_default(tmp_path / "stranger")
    other_project.append_settings(postgres_settings)
    setting = re.search('project_id = ".*"', other_project.run_expecting_error("train"))[0]
    other_project.append_settings(setting)
    assert other_project.train_model()["promoted"]
