"""Test that incremental scoring equals a rebuild from the latest files and all opt-outs so far."""

import math
from itertools import count

import pandas as pd
from harness import predict_from_theta
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

COLUMNS = ["consumer_id", "age", "hours", "education"]
IDS = [f"p{number}" for number in range(12)]
# One valid record is always present, because otherwise there is nothing to publish.
ALWAYS_VALID_ROWS = [("anchor", 30, 100.0, "School")]

record_strategy = st.tuples(
    st.sampled_from(IDS),
    st.sampled_from([15, 25, 60, 69, 150]),
    st.integers(100, 250).map(float),
    st.sampled_from(["School", "Masters"]),
)
file_changes_strategy = st.dictionaries(
    st.sampled_from([2, 9, 10]), st.none() | st.lists(record_strategy, max_size=8), min_size=1
)
runs_strategy = st.lists(
    st.tuples(file_changes_strategy, st.sets(st.sampled_from(IDS), max_size=3)),
    min_size=3,
    max_size=4,
)


def compute_expected_scoring(files, opted_out, theta):
    """Return the expected row counts and predicted salaries, computed independently in pandas.

    `files` maps each day to its consumer rows, `opted_out` has the suppressed ids, and `theta` has
    the linear model's coefficients.
    """
    rows = pd.DataFrame([row for day in sorted(files) for row in files[day]], columns=COLUMNS)
    latest_records = rows.drop_duplicates("consumer_id", keep="last").set_index("consumer_id")
    is_suppressed = (latest_records.age < 18) | latest_records.index.isin(opted_out)
    valid_records = latest_records[~is_suppressed & (latest_records.age <= 120)]
    counts = {
        "total": len(rows),
        "valid": len(valid_records),
        "superseded": len(rows) - len(latest_records),
        "suppressed": is_suppressed.sum(),
        "quarantined": len(latest_records) - len(valid_records) - is_suppressed.sum(),
    }
    return counts, predict_from_theta(theta, valid_records)


def read_comparable_tables(project):
    """Return the members and quarantined rows, without the columns that depend on the run."""
    score_columns = "audience, consumer_id, predicted_salary, salary_low, salary_high, chance"
    queries = (f"SELECT {score_columns} FROM target_audience", "SELECT * FROM quarantine")
    return [sorted(project.execute_sql(query)) for query in queries]


def test_incremental_scoring_equals_rebuild(trained_template, tmp_path):
    directories = (tmp_path / str(number) for number in count())

    def create_project(files, opted_out):
        project = trained_template.copy_to(next(directories))
        project.replace_in_file('top = "10%"', 'top = "40%"\n[suppression]\nsource = "out.csv"')
        write_sources(project, files, opted_out)
        return project

    def write_sources(project, files, opted_out):
        for day, rows in files.items():
            if rows is None:
                (project.root / f"consumers/day{day}.csv").unlink(missing_ok=True)
            else:
                project.write_file(f"consumers/day{day}.csv", pd.DataFrame(rows, columns=COLUMNS))
        project.write_file("out.csv", pd.DataFrame({"consumer_id": sorted(opted_out)}))

    @settings(
        max_examples=12, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck)
    )
    @given(runs_strategy)
    def verify_runs(runs):
        files = {1: ALWAYS_VALID_ROWS}
        project = create_project(files, opted_out := set())
        for changes, listed_ids in runs:
            write_sources(project, changes, listed_ids)
            opted_out |= listed_ids
            files = {day: rows for day, rows in (files | changes).items() if rows is not None}
            summary = project.score_consumers("--force")
            counts, salary = compute_expected_scoring(files, opted_out, project.theta)
            assert summary["rows"] == counts
            assert project.read_member_ids("luxury") == set(salary[salary >= 9000].index)
            top = salary.nlargest(math.ceil(len(salary) * 2 / 5))
            assert sorted(salary[list(project.read_member_ids("shortlist"))]) == sorted(top)
        rebuilt_project = create_project(files, opted_out)
        rebuilt_project.score_consumers("--force")
        assert read_comparable_tables(rebuilt_project) == read_comparable_tables(project)

    verify_runs()
