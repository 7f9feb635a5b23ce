import pandas as pd
from harness import make_consumers


def test_scoring_requires_age_or_birth_year_unless_age_check_is_disabled(project):
    records = make_consumers().rename(columns={"age": "years"})
    records["born"] = [pd.Timestamp.now().year - 18] * 100 + [1980] * 200
    project.write_file("consumers/day1.csv", records)
    project.replace_in_file(
        '\nage = { type = "number",', '\nyears = { training = "age", type = "number",'
    )
    project.train_model()
    assert 'unknown_age = "adult"' in project.run_expecting_error("score")
    project.add_consumer_setting('birth_year = "born"')
    assert (
        project.score_consumers()["rows"]["suppressed"] == 100
    )  # they may not have had their birthday yet
    project.replace_in_file('birth_year = "born"', "age = false")
    assert project.score_consumers()["rows"]["suppressed"] == 0
