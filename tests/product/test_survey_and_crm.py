"""End-to-end tests of a training sample and a CRM with different formats. All data is synthetic."""

import io
import subprocess
import sys
from datetime import UTC, datetime

import numpy as np
import pandas as pd
import pytest
from harness import make_consumers, make_residents, predict_from_theta

from topeka import clock

HOURS_SETTING = 'hours = { type = "number" }'
EDUCATION_SETTING = 'education = { type = "category" }'
TITLE_EFFECTS = {
    "Senior Engineer": 3000,
    "Junior Engineer": 500,
    "Senior Clerk": 0,
    "Junior Clerk": -2500,
}


def predict_salaries(project, frame):
    output = project.run_successfully("predict", project.write_file("asked.csv", frame))
    return pd.read_csv(io.StringIO(output), dtype={"consumer_id": str})


def set_clock(monkeypatch, *date_parts):
    monkeypatch.setattr(clock, "get_current_time", lambda: datetime(*date_parts, 12, tzinfo=UTC))


def test_converted_columns_give_same_audience_as_native_columns(project, monkeypatch):
    set_clock(monkeypatch, 2040, 3, 20)
    native_records = make_consumers()
    crm = pd.DataFrame(
        {
            "Contact ID": native_records.consumer_id,
            "Born": [f"25/02/{2040 - age}" for age in native_records.age],
            "Weekly": native_records.hours / 4,
            "Degree": native_records.education.map(
                {"School": "hs", "College": "BA", "Masters": "M.Sc."}
            ),
        }
    )
    project.write_file("consumers/day1.csv", crm)
    project.write_file("degrees.csv", "from,to\nHS,School\nBA,College\nm.sc.,Masters\n")
    project.add_consumer_setting('birth_date = "Born"\naliases = { "Contact ID" = "consumer_id" }')
    project.replace_in_file("max = 120", 'max = 120, consumers = { column = "Born", date = "age" }')
    project.replace_in_file(
        HOURS_SETTING, HOURS_SETTING[:-1] + ', consumers = { column = "Weekly", scale = 4 } }'
    )
    project.replace_in_file(
        EDUCATION_SETTING,
        EDUCATION_SETTING[:-1] + ', consumers = { column = "Degree", map = "degrees.csv" } }',
    )

    assert project.score_consumers()["unseen_categories"] == {}
    assert project.read_member_ids() == project.compute_luxury_ids(native_records)

    set_clock(monkeypatch, 2040, 3, 31)
    assert project.score_consumers()["scored"] == 0
    set_clock(monkeypatch, 2041, 3, 1)
    assert project.score_consumers()["scored"] == 300
    assert project.read_member_ids() == project.compute_luxury_ids(
        native_records.assign(age=native_records.age + 1)
    )

    project.replace_in_file("BA,College", "BA,", "degrees.csv")
    unseen = project.score_consumers("--force")["unseen_categories"]
    assert unseen == {"education": (native_records.education == "College").sum()}


def test_birth_date_suppresses_minors_regardless_of_as_of(project, monkeypatch):
    set_clock(monkeypatch, 2040, 3, 20)
    birth_dates = {
        "adult": "2022-03-01",
        "soon": "2022-03-21",
        "unknown": "",
        "default": "1900-01-01",
    }
    records = make_consumers(4).assign(
        consumer_id=list(birth_dates), born=list(birth_dates.values()), hours=500
    )
    project.write_file("consumers/day1.csv", records)
    project.add_consumer_setting('birth_date = "born"\nas_of = 2060-01-01')
    assert project.score_consumers()["rows"]["suppressed"] == 3
    assert project.read_member_ids() == {"adult"}


def test_ambiguous_dates_require_date_format(project):
    project.write_file(
        "consumers/day1.csv", make_consumers(2).assign(born=["01/02/1980", "03/04/1981"])
    )
    project.add_consumer_setting('birth_date = "born"')
    for command in ("check", "score"):
        assert "date_format" in project.run_expecting_error(command)
    project.add_consumer_setting('date_format = "%d/%m/%Y"')
    assert project.score_consumers()["scored"] == 2


def test_ambiguous_meaning_of_empty_values_must_be_configured(untrained_project):
    sample, records = make_residents(3000), make_consumers(600)
    sample.loc[::3, ["hours", "salary"]] = None, 0
    untrained_project.write_file("residents.csv", sample)
    untrained_project.write_file(
        "consumers/day1.csv",
        incomplete_records := records.assign(hours=records.hours.mask(records.index % 2 == 0)),
    )
    untrained_project.replace_in_file(HOURS_SETTING, 'hours = { type = "number", optional = true }')
    assert 'empty = "unknown"' in untrained_project.run_expecting_error("check")
    untrained_project.train_model()
    for arguments in (
        ["check"],
        ["score"],
        ["predict", untrained_project.root / "consumers/day1.csv"],
    ):
        message = untrained_project.run_expecting_error(*arguments)
        assert 'empty = "unknown"' in message and 'empty = "same"' in message

    untrained_project.replace_in_file("optional = true", 'empty = "same"')
    assert (
        predict_salaries(untrained_project, incomplete_records).predicted_salary[::2].mean() < 500
    )
    untrained_project.replace_in_file('"same"', '"unknown"')
    assert "topeka train" in untrained_project.run_expecting_error("score")
    assert untrained_project.train_model()["promoted"]
    unknown_scores, known_scores = (
        predict_salaries(untrained_project, incomplete_records)[::2],
        predict_salaries(untrained_project, records)[::2],
    )
    assert unknown_scores.predicted_salary.mean() == pytest.approx(sample.salary.mean(), rel=0.05)
    assert (
        unknown_scores.salary_high - unknown_scores.salary_low
        > known_scores.salary_high - known_scores.salary_low
    ).all()
    untrained_project.score_consumers()
    assert "hours = (unknown)" in untrained_project.run_successfully(
        "explain", records.consumer_id[0]
    )
    stored_bounds = dict(
        untrained_project.execute_sql("SELECT consumer_id, salary_high FROM target_audience")
    )
    predicted_bounds = (
        predict_salaries(untrained_project, incomplete_records).set_index("consumer_id").salary_high
    )
    assert stored_bounds == pytest.approx(predicted_bounds[list(stored_bounds)].to_dict())


def test_free_text_titles_are_fitted_explained_and_served(untrained_project):
    sample = make_residents(2000)
    titles = np.random.default_rng(5).choice(list(TITLE_EFFECTS), len(sample))
    untrained_project.write_file(
        "residents.csv",
        sample.assign(job=titles, salary=sample.salary + pd.Series(titles).map(TITLE_EFFECTS)),
    )
    free_text_titles = ["Sr. engineer", "SENIOR ENGINEERS II", "jr clerk", "Астроном"]
    records = make_consumers(4).assign(age=40, hours=160, education="College", job=free_text_titles)
    untrained_project.write_file("consumers/day1.csv", records)
    untrained_project.replace_in_file(
        EDUCATION_SETTING, EDUCATION_SETTING + '\njob = { type = "text" }'
    )
    untrained_project.train_model()

    assert untrained_project.score_consumers()["unseen_categories"] == {"job": 1}
    salary = predict_salaries(untrained_project, records).predicted_salary
    assert salary[0] - salary[2] == pytest.approx(5500, rel=0.05)
    assert salary[1] > salary[3] > salary[2]
    empty_scores = predict_salaries(untrained_project, records.assign(job=["", "-", "n/a", " ?? "]))
    assert empty_scores.predicted_salary.nunique() == 1
    untrained_project.write_file("asked.csv", records)
    assert "Words in job that lower pay: clerk, junior" in untrained_project.run_successfully(
        "explain", records.consumer_id[2]
    ).replace("junior, clerk", "clerk, junior")
    assert "engineer" in untrained_project.read_report_text()
    script = (
        "import sys; sys.modules['topeka'] = None; import mlflow, pandas as pd;"
        f"mlflow.set_tracking_uri('sqlite:///{untrained_project.root}/.topeka/mlflow.db');"
        "model = mlflow.pyfunc.load_model('models:/topeka-salary@champion');"
        f"rows = pd.read_csv('{untrained_project.root}/asked.csv',"
        "dtype={'age': float, 'hours': float});"
        "print(*model.predict(rows).predicted_salary)"
    )
    process = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, cwd=untrained_project.root
    )
    assert [*map(float, process.stdout.split())] == pytest.approx(salary.tolist()), process.stderr


@pytest.mark.parametrize("is_coded", [False, True])
def test_banded_salaries_approximate_exact_predictions(project, is_coded):
    sample, records = make_residents(3000), make_consumers()
    band_labels = ["Under $6k", "$6,000 - $7,499", "7.5-9k", "9,000+"]
    bands = pd.cut(
        sample.salary,
        [-1e9, 6000, 7500, 9000, 1e9],
        labels=[1, 2, 3, 4] if is_coded else band_labels,
    )
    project.write_file(
        "residents.csv",
        sample.assign(salary=bands.astype(str).mask(sample.index < 50, "Prefer not to say")),
    )
    if is_coded:
        band_bounds = '{ "1" = [0, 6000], "2" = [6000, 7500], "3" = [7500, 9000], "4" = [9000] }'
        project.replace_in_file('target = "salary"', f'target = "salary"\nbands = {band_bounds}')
    exact_predictions = predict_from_theta(project.theta, records)

    rows = project.train_model("--force")["rows"]

    assert rows == {"total": 3000, "valid": 2950, "unlabelled": 50, "quarantined": 0}
    assert (
        np.abs(predict_salaries(project, records).predicted_salary - exact_predictions).mean()
        < 0.025 * exact_predictions.mean()
    )


def test_mixed_pay_periods_fail_training_until_filtered(untrained_project):
    sample = make_residents().assign(period="year")
    sample.loc[::5, ["period", "salary"]] = "hour", 4
    untrained_project.write_file("residents.csv", sample)
    for command in ("check", "train"):
        assert 'where = { period = "year" }' in untrained_project.run_expecting_error(command)
    untrained_project.replace_in_file(
        'target = "salary"', 'target = "salary"\nwhere = { period = "year" }'
    )
    summary = untrained_project.train_model()
    assert (summary["rows"]["filtered"], summary["rows"]["valid"]) == (200, 800)
    assert summary["theta"]["age"] == pytest.approx(80, rel=0.1)


@pytest.mark.parametrize(
    ("majority_format", "minority_format"),
    [("${} per year", "${} per month"), ("{}", "${}/hr"), ("{} USD", "{} JPY"), ("${}", "€{}")],
)
def test_salary_in_minority_unit_is_quarantined(
    untrained_project, majority_format, minority_format
):
    sample = make_residents()
    formats = [minority_format] * 7 + [majority_format] * 993
    untrained_project.write_file(
        "residents.csv",
        sample.assign(
            salary=list(map(str.format, formats, sample.salary.astype(int), strict=False))
        ),
    )
    assert "993 valid, 0 unlabelled, 7 quarantined" in untrained_project.run_successfully("check")


def test_mapped_age_band_that_includes_minors_is_suppressed(project):
    project.write_file(
        "consumers/day1.csv", make_consumers(2).assign(age=["15-24", "25-34"], hours=500)
    )
    project.replace_in_file(
        "max = 120", 'max = 120, consumers = { map = { "15-24" = "20", "25-34" = "30" } }'
    )
    project.score_consumers()
    assert project.read_member_ids() == {"person-00001"}


def test_changed_training_and_consumer_map_requires_retraining(untrained_project):
    untrained_project.write_file(
        "degrees.csv", "from,to\nSchool,low\nCollege,middle\nMasters,high\n"
    )
    map_settings = 'training = { map = "degrees.csv" }, consumers = { map = "degrees.csv" }'
    untrained_project.replace_in_file(
        EDUCATION_SETTING, f"{EDUCATION_SETTING[:-1]}, {map_settings} }}"
    )
    untrained_project.train_model()
    untrained_project.replace_in_file("high", "top", "degrees.csv")
    assert "topeka train" in untrained_project.run_expecting_error(
        "predict", untrained_project.root / "consumers/day1.csv"
    )
    assert (
        untrained_project.train_model()["promoted"]
        and untrained_project.score_consumers()["unseen_categories"] == {}
    )


def test_constant_year_value_predicts_salaries_for_that_year(untrained_project):
    sample = make_residents(3000).assign(year=np.resize(range(2012, 2027), 3000))
    untrained_project.write_file(
        "residents.csv", sample.assign(salary=sample.salary + 200 * (sample.year - 2012))
    )
    untrained_project.replace_in_file(
        HOURS_SETTING, HOURS_SETTING + '\nyear = { type = "number", consumers = { value = 2026 } }'
    )
    untrained_project.train_model()
    assert all(drift["feature"] != "year" for drift in untrained_project.score_consumers()["drift"])
    mean_prediction = predict_salaries(untrained_project, make_consumers()).predicted_salary.mean()
    assert mean_prediction == pytest.approx(make_residents(300, 1).salary.mean() + 2800, rel=0.02)


def test_zip_code_variants_match_same_category(untrained_project):
    sample = make_residents().assign(zip=np.resize(["02138", "66603"], 1000))
    untrained_project.write_file(
        "residents.csv", sample.assign(salary=sample.salary + 3000 * (sample.zip == "02138"))
    )
    untrained_project.replace_in_file(
        HOURS_SETTING, HOURS_SETTING + '\nzip = { type = "category" }'
    )
    untrained_project.train_model()
    variants = ["02138", "2138", "'02138", "02138-1234", "021381234", "2138.0", "66603"]
    records = make_consumers(7).assign(age=40, hours=160, education="College", zip=variants)
    salary = predict_salaries(untrained_project, records).predicted_salary
    assert salary[:6].nunique() == 1 and salary[0] - salary[6] == pytest.approx(3000, rel=0.05)
