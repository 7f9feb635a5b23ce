import re
import shutil
from pathlib import Path
from statistics import NormalDist

import pytest
from harness import make_consumers, make_residents, predict_from_theta
from playwright.sync_api import sync_playwright

from topeka.report import aggregates

SCRIPT = "<script>alert(1)</script>"
OFFLINE_BROWSER_FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-quic",
]


def refresh_report_page(project):
    """Run `topeka report` and return the path of the page."""
    return Path(project.run_successfully("report").strip())


def test_page_has_no_scripts_or_requests_and_fits_mobile_viewport(project):
    if not (chromium := shutil.which("chromium")):
        pytest.skip("no chromium on the path")
    records = (
        make_consumers(1000)
        .replace("Masters", SCRIPT)
        .assign(sex=["F", "M", "f", "<img src=x>"] * 250)
    )
    project.write_file("residents.csv", make_residents().replace("Masters", SCRIPT))
    project.write_file("consumers/day1.csv", records)
    project.add_consumer_setting('audit = ["sex"]')
    project.replace_in_file("audiences.shortlist", 'audiences."</title><b>list"')
    project.train_model("--force")
    project.score_consumers()
    project.score_consumers()

    events = []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=OFFLINE_BROWSER_FLAGS)
        # Bypass the Content Security Policy, so that the test exercises HTML escaping.
        page = browser.new_page(viewport={"width": 375, "height": 800}, bypass_csp=True)
        for event in ("dialog", "console", "pageerror", "request"):
            page.on(event, lambda payload, event=event: events.append((event, payload.url)))
        page.goto(refresh_report_page(project).as_uri())
        text = page.inner_text("body")
        luxury_text = page.inner_text("#audience-1")
        assert page.locator("script, img").count() == 0
        assert page.evaluate("document.documentElement.scrollWidth") <= 375

    assert events == [("request", refresh_report_page(project).as_uri())]
    assert SCRIPT in text and "</title><b>list" in text and "Version 2 is the champion" in text
    members = records[records.consumer_id.isin(project.read_member_ids())]
    assert f"{len(members)}\npeople to advertise to" in luxury_text
    female_share = (members.sex.str.upper() == "F").mean()
    assert re.search(rf"\n[Ff]\n{female_share:.0%} 50%", luxury_text)


def test_every_run_writes_page_without_personal_data(project):
    assert "Nobody has been scored yet" in refresh_report_page(project).read_text()
    project.write_file("consumers/day1.csv", make_consumers().assign(note=lambda rows: rows.email))
    project.add_consumer_setting('audit = ["note"]')
    project.score_consumers()
    project.write_file("consumers/day2.csv", "consumer_id\nx\n")
    project.run_expecting_error("score")
    page = refresh_report_page(project).read_text()
    assert "The last scoring failed" in page and "Choose a cut-off" in page
    assert "person-0" not in page and "example.com" not in page


def test_page_renders_for_project_with_few_rows(project):
    project.write_file("residents.csv", make_residents(6))
    project.write_file("consumers/day1.csv", make_consumers(2))
    project.train_model("--force")
    project.score_consumers()
    assert "too few new records" in refresh_report_page(project).read_text()


def test_page_shows_latest_moves_and_current_sizes(project):
    project.replace_in_file("min_salary = 9000", 'min_salary = 9000\ncontrol = "30%"')
    project.score_consumers()
    project.execute_sql("UPDATE audience_history SET changed_at = '2020-01-01T00:00:00+00:00'")
    project.write_file("consumers/day2.csv", make_consumers(60, seed=2, first_index=300))
    entered_count = project.score_consumers()["audiences"]["luxury"]["entered"]
    project.score_consumers()
    assert (
        f"{entered_count} entered on" in project.read_report_text()
        and f"New record entered {entered_count}" in project.read_report_text()
    )

    opted_out_ids = [
        *sorted(project.read_member_ids())[:7],
        *sorted(project.read_member_ids(table="control_group"))[:2],
    ]
    project.write_file("out.txt", "\n".join(["consumer_id", *opted_out_ids, ""]))
    project.append_settings('\n[suppression]\nsource = "out.txt"\n')
    project.write_file("consumers/day3.csv", "consumer_id\nx\n")
    project.run_expecting_error("score")
    project.run_successfully("forget", min(project.read_member_ids()))
    page = max((project.config.state_directory / "reports").iterdir()).read_text()
    assert f"<b>{len(project.read_member_ids())}</b><span>people to advertise to" in page
    assert f"and {len(project.read_member_ids(table='control_group'))} in the control group" in page
    assert "Opted out left 7" in project.read_report_text() and "are from the scoring of" in page


def test_page_warns_of_killed_run(project):
    project.score_consumers()
    project.execute_sql("UPDATE topeka_runs SET outcome = 'running' WHERE flow = 'scoring'")
    assert "The last scoring was killed" in project.read_report_text()


def test_cut_off_table_applies_rule_and_marks_current_size(project, monkeypatch):
    monkeypatch.setattr(aggregates, "SAMPLE_SIZE", 500)
    records = make_consumers(20_000).assign(town=["Topeka", *["elsewhere"] * 49] * 400)
    project.write_file("consumers/day1.csv", records)
    project.replace_in_file(
        "min_salary = 9000", 'min_salary = 8000\nmax_salary = 8500\nwhere.town = "Topeka"'
    )
    project.score_consumers()
    salary = predict_from_theta(project.theta, records[records.town == "Topeka"])
    top_salaries = salary[salary <= 8500].nlargest(40)
    expected_precision = 1 - NormalDist(0, 700).cdf(8000 - top_salaries.mean())

    table = (
        project.read_report_text().partition("Choose a cut-off")[2].partition("Size over time")[0]
    )
    min_salary, precision = re.search(r" 10% 40 ([\d,]+) (\d+)%", table).groups()
    assert int(min_salary.replace(",", "")) == pytest.approx(top_salaries.min(), abs=5)
    assert int(precision) / 100 == pytest.approx(expected_precision, abs=0.08)
    assert f"Today {len(project.read_member_ids())} " in table


def test_page_names_one_champion_after_manual_alias_change(project):
    project.write_file("residents.csv", make_residents(seed=2))
    project.train_model("--force")
    project.train_model()
    project.create_mlflow_client().set_registered_model_alias("topeka-salary", "champion", "1")
    assert re.findall(r"[Vv]ersion (\d)(?: is|,) the champion", project.read_report_text()) == ["1"]


def test_report_returns_last_page_when_database_is_unavailable(project):
    page = refresh_report_page(project)
    project.append_settings('\n[store]\nurl_env = "NOT_SET"\n')
    assert (
        refresh_report_page(project) == page
        and "could not be updated" in project.run_command("report").stderr
    )
