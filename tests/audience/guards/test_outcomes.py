import pytest
from harness import make_consumers, make_residents

CONSUMERS = make_consumers(2000)


NEW_CONSUMERS = make_consumers(2000, seed=2, first_index=2000)


@pytest.fixture(scope="module")
def scored_project(trained_template, tmp_path_factory):
    project = trained_template.copy_to(tmp_path_factory.mktemp("scored") / "project")
    project.replace_in_file(
        'hours = { type = "number" }', 'hours = { type = "number", optional = true }'
    )
    project.write_file("consumers/day1.csv", CONSUMERS)
    project.score_consumers()
    return project


@pytest.fixture
def project(scored_project, tmp_path):
    return scored_project.copy_to(tmp_path / "project")


def train_new_champion(project):
    project.write_file(
        "residents.csv", make_residents(seed=3).assign(salary=lambda rows: rows.salary * 1.3)
    )
    project.train_model("--force")


def change_rules(project):
    project.replace_in_file("min_salary = 9000", "min_salary = 8000")
    project.replace_in_file('top = "10%"', 'top = "3%"')


@pytest.mark.parametrize(
    ("day", "records", "expected_cause"),
    [
        (1, CONSUMERS[:1200], "missing records in consumers/day1.csv"),
        (
            1,
            CONSUMERS.assign(hours=CONSUMERS.hours * 2),
            "the column 'hours' in consumers/day1.csv",
        ),
        (1, CONSUMERS.assign(hours=CONSUMERS.hours.to_numpy()[::-1]), "the column 'hours'"),
        (
            1,
            CONSUMERS.assign(age=CONSUMERS.age.where(CONSUMERS.index % 2 == 0, 12)),
            "the column 'age'",
        ),
        (1, CONSUMERS.assign(education="School"), "the column 'education'"),
        (
            2,
            NEW_CONSUMERS.assign(hours=NEW_CONSUMERS.hours * 2),
            "the column 'hours' in consumers/day2.csv",
        ),
        (1, CONSUMERS.assign(hours=None), "hours is empty in 100%"),
        (
            1,
            CONSUMERS.replace("Masters", "M.A."),
            "education is empty or unknown to the model in 3",
        ),
    ],
)
@pytest.mark.parametrize("concurrent_change", [None, train_new_champion, change_rules])
def test_corrupt_file_fails_scoring_and_error_names_the_cause(
    project, day, records, expected_cause, concurrent_change
):
    previous_table = project.read_audience_table()
    if concurrent_change:
        concurrent_change(project)
    project.write_file(f"consumers/day{day}.csv", records)
    message = project.run_expecting_error("score")
    assert expected_cause in message and "--force" in message
    assert project.read_audience_table() == previous_table
    project.score_consumers("--force")
    project.score_consumers()


@pytest.mark.parametrize("concurrent_change", [None, train_new_champion, change_rules])
def test_growth_churn_ageing_and_opt_outs_pass_guards(project, concurrent_change):
    if concurrent_change:
        concurrent_change(project)
    project.write_file("consumers/day1.csv", CONSUMERS[100:].assign(age=lambda rows: rows.age + 1))
    project.write_file("consumers/day2.csv", NEW_CONSUMERS)
    project.write_file("out.txt", CONSUMERS[["consumer_id"]][::2])
    project.append_settings('\n[suppression]\nsource = "out.txt"\n')
    project.score_consumers()


def test_new_records_may_displace_members_of_fixed_size_audience(project):
    project.replace_in_file('top = "10%"', "top = 100")
    project.score_consumers()
    project.write_file("consumers/day2.csv", make_consumers(8000, seed=2, first_index=2000))
    assert project.score_consumers()["audiences"]["shortlist"]["left"] > 60


@pytest.mark.parametrize(
    "records", [CONSUMERS[:1200], CONSUMERS.assign(hours=CONSUMERS.hours * 0.6)]
)
def test_corrupt_file_fails_run_when_score_files_are_missing(project, records):
    for path in (project.config.state_directory / "scores").iterdir():
        path.unlink()
    project.write_file("consumers/day1.csv", records)
    assert "Missing or changed records" in project.run_expecting_error("score")


def test_guard_rejects_only_corrupt_file_after_feature_and_condition_are_added(project):
    sample, records = (rows.assign(floor=rows.index % 5) for rows in (make_residents(), CONSUMERS))
    project.write_file(
        "residents.csv", sample.assign(salary=sample.salary + 900 * (sample.floor - 2))
    )
    project.replace_in_file("[model]", 'floor = { type = "number" }\n[model]')
    project.replace_in_file('top = "10%"', 'top = "10%"\nwhere.town = "Topeka"')
    project.train_model("--force")
    project.write_file("consumers/day1.csv", records.assign(hours=records.hours * 2, town="Topeka"))
    assert "would qualify for luxury" in project.run_expecting_error("score")
    project.write_file("consumers/day1.csv", records.assign(town=["Topeka", "Wichita"] * 1000))
    project.score_consumers()
