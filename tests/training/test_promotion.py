import json

import pytest
from harness import make_residents

from topeka.errors import TransientError
from topeka.storage.tracking import registry


def get_champion_version(project):
    return int(
        project.create_mlflow_client()
        .get_model_version_by_alias("topeka-salary", "champion")
        .version
    )


def test_unchanged_data_and_settings_register_no_new_version(project):
    project.write_file("residents.csv", make_residents().sample(frac=1, random_state=0))
    summary = project.train_model()
    assert (summary["model_version"], summary["promoted"]) == (1, False)
    assert len(project.create_mlflow_client().search_model_versions()) == 1


@pytest.mark.parametrize(
    ("corruption", "reason"),
    [
        ({"salary": lambda rows: rows.salary.to_numpy()[::-1]}, "predicting the mean"),
        ({"salary": lambda rows: rows.salary * 100}, "typical salary moved"),
        ({"hours": lambda rows: rows.hours * 12}, "hours is about 12"),
    ],
    ids=["shuffled", "salary times 100", "hours times 12"],
)
def test_corrupt_data_does_not_replace_champion_unless_forced(project, corruption, reason):
    project.write_file("residents.csv", make_residents().assign(**corruption))

    summary = project.train_model()

    assert not summary["promoted"] and reason in summary["reason"]
    assert reason in project.create_mlflow_client().get_run(summary["run_id"]).data.tags["reason"]
    assert get_champion_version(project) == 1
    assert project.train_model("--force")["promoted"]
    assert get_champion_version(project) == 2


def test_settings_change_does_not_bypass_gate(project):
    project.score_consumers()
    project.replace_in_file('hours = { type = "number" }', "# no hours")
    summary = project.train_model()
    assert not summary["promoted"] and "--force" in summary["reason"]
    project.run_successfully("status")  # the model is worse, but not broken
    assert project.train_model("--force")["promoted"]
    project.write_file("residents.csv", make_residents(1200))
    assert not project.train_model()["broken"]  # the forced model is now the baseline
    project.replace_in_file("# no hours", 'hours = { type = "number" }')
    assert project.train_model()["promoted"]
    project.replace_in_file("max = 120", "max = 119")
    project.write_file(
        "residents.csv", make_residents().assign(salary=lambda rows: rows.salary * 12)
    )
    assert project.train_model()["broken"]


@pytest.mark.parametrize(
    "replacement", ["", 'schooling = { type = "category", training = "education" }']
)
def test_corruption_is_detected_after_feature_is_dropped_or_renamed(untrained_project, replacement):
    sample = make_residents(3000).assign(colour=["red", "blue"] * 1500)
    untrained_project.write_file("residents.csv", sample)
    untrained_project.replace_in_file(
        "[model]", (colour := 'colour = { type = "category" }') + "\n[model]"
    )
    untrained_project.train_model()
    untrained_project.replace_in_file(
        'education = { type = "category" }' if replacement else colour, replacement
    )
    untrained_project.write_file("residents.csv", sample.assign(hours=sample.hours / 2))
    assert untrained_project.train_model()["broken"]
    untrained_project.write_file("residents.csv", sample)
    assert untrained_project.train_model()["promoted"]


def test_gate_uses_restored_champion_baseline_after_rollback(project):
    project.write_file(
        "residents.csv", make_residents().assign(salary=lambda rows: rows.salary * 1.9)
    )
    project.train_model("--force")
    for sample in (make_residents(), make_residents(1200)):
        project.write_file("residents.csv", sample)
        assert project.train_model()["broken"]
    project.run_successfully("rollback")
    for sample in (make_residents(), make_residents(1200)):
        project.write_file("residents.csv", sample)
        assert not project.train_model()["broken"]


def test_rollback_skips_rolled_back_versions(project):
    for seed in (2, 3):
        project.write_file("residents.csv", make_residents(seed=seed))
        assert project.train_model("--force")["model_version"] == seed
        project.run_successfully("rollback")
        assert get_champion_version(project) == 1
    assert "No earlier version" in project.run_expecting_error("rollback")
    project.run_successfully("rollback", 2)
    project.write_file("residents.csv", make_residents(seed=4))
    project.train_model("--force")
    assert [project.run_successfully("rollback").split()[1] for _ in range(2)] == ["2", "1"]


def test_different_fit_of_same_data_registers_new_version(project):
    [path] = project.config.state_directory.glob("mlartifacts/*/artifacts/model.json")
    stored_model = json.loads(path.read_text())
    stored_model["model"]["formula"]["intercept"] += 50  # as an older release might have fitted it
    path.write_text(json.dumps(stored_model))
    assert [project.train_model()["model_version"] for _ in range(2)] == [2, 2]


def test_retried_registration_creates_one_version(project, monkeypatch):
    move_alias, pending_errors = registry.move_alias, [TransientError("busy")]

    def move_alias_after_one_failure(*arguments):
        if pending_errors:
            raise pending_errors.pop()
        move_alias(*arguments)

    monkeypatch.setattr(registry, "move_alias", move_alias_after_one_failure)
    project.write_file("residents.csv", make_residents(seed=3))
    assert (
        project.train_model("--force")["model_version"] == get_champion_version(project) == 2
        and not pending_errors
    )
    assert len(project.create_mlflow_client().search_model_versions()) == 2
