import pandas as pd
import pytest
from harness import make_consumers


def test_export_escapes_formulas_and_preserves_value_types(project_per_database):
    project = project_per_database
    names = ["=cmd|' /C calc'!A0", "@SUM(A1)", "-5", 'comma, "quote"', "+1 x", "年齡"]
    high_earners = make_consumers(6).assign(
        age=69, hours=range(200, 194, -1), education="Masters", name=names
    )
    high_earners.loc[0, "consumer_id"] = "-x'); DROP TABLE target_audience;--%s?"
    project.write_file("consumers/day1.csv", high_earners)
    project.add_consumer_setting('carry = ["name"]')
    project.score_consumers()

    rows = project.export_rows()
    project.run_successfully("export", "luxury", "--output", project.root / "out.parquet")

    escaped_names = ["'" + names[0], "'@SUM(A1)", "-5", names[3], "'+1 x", "年齡"]
    assert [row["name"] for row in rows] == escaped_names
    assert rows[0]["consumer_id"] == "'" + high_earners.consumer_id[0] and "email" not in rows[0]
    table = pd.read_parquet(project.root / "out.parquet")
    assert list(table.name) == names and list(table.consumer_id) == list(high_earners.consumer_id)
    assert list(table.predicted_salary) == [float(row["predicted_salary"]) for row in rows]
    assert "settings or state paths" in project.run_expecting_error(
        "export", "luxury", "--output", project.root / "consumers/x.csv"
    )
    assert "luxury, shortlist" in project.run_expecting_error(
        "export", "lux", "--output", project.root / "x.csv"
    )


@pytest.mark.parametrize(
    ("source", "output"),
    [
        ("../project/consumers/day1.csv", "consumers/day1.csv"),
        ("consumers/**/*.csv", "consumers/day1.csv"),
        ("consumers/**/*.csv", "consumers/a/b/new.csv"),
        ("consumers/*.csv", ".topeka/audience.db"),
    ],
)
def test_export_rejects_output_path_of_project_file(project, source, output):
    project.replace_in_file("consumers/*.csv", source)
    assert "settings or state paths" in project.run_expecting_error(
        "export", "luxury", "--output", project.root / output
    )


def test_export_rejects_directory_as_output(project, monkeypatch):
    monkeypatch.chdir(project.root)
    assert "Specify a .csv" in project.run_expecting_error("export", "luxury", "--output", ".")
