import pytest
from harness import make_consumers, make_residents

CHANGES = {
    "a unit": lambda records: records.assign(hours=records.hours * 12),
    "unknown categories": lambda records: records.assign(education=records.education.str[0]),
    "half a file": lambda records: records[:120],
}


@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
def test_check_fails_like_scoring_without_changing_state(project, change):
    project.score_consumers()
    project.run_successfully("check")
    project.write_file("consumers/day1.csv", change(make_consumers()))
    initial_state = (
        project.read_audience_table(),
        sorted((project.config.state_directory / "scores").iterdir()),
    )

    message = project.run_expecting_error("check").strip().splitlines()[-1]

    assert (
        project.read_audience_table(),
        sorted((project.config.state_directory / "scores").iterdir()),
    ) == initial_state
    assert message in project.run_expecting_error("score")
    project.score_consumers("--force")
    project.run_successfully("check")


def test_check_detects_differently_coded_feature_before_training(untrained_project):
    years = {"School": 12, "College": 16, "Masters": 18}
    sample, records = make_residents(), make_consumers()
    untrained_project.write_file(
        "residents.csv", sample.assign(education=sample.education.map(years))
    )
    codes = records.education.map({"School": 16, "College": 21, "Masters": 22})
    untrained_project.write_file("consumers/day1.csv", records.assign(education=codes))
    untrained_project.replace_in_file('type = "category"', 'type = "number"')

    assert "a different coding" in untrained_project.run_expecting_error("check")
    untrained_project.train_model()
    assert "a different coding" in untrained_project.run_expecting_error("score")
