import os
import sqlite3
from contextlib import closing
from datetime import UTC, date, datetime, timedelta

import pytest
from harness import SUPPRESSION_SETTINGS, make_consumers, make_residents
from pydantic import ValidationError

from topeka.audience.monitoring.alerts import append_size, find_alerts
from topeka.config.settings import Monitor
from topeka.storage.manifest import Trends

CONSUMERS = make_consumers(2000)


@pytest.fixture
def set_clock_day(monkeypatch):
    """Return a function that sets the clock to a number of days after the test's start."""
    start = datetime.now(UTC)

    def set_clock(day_count):
        now = start + timedelta(days=day_count)
        monkeypatch.setattr("topeka.clock.get_current_time", lambda: now)
        return now

    return set_clock


def set_mtime(path, timestamp):
    os.utime(path, (timestamp.timestamp(),) * 2)


def get_warning_kinds(summary):
    return [warning["kind"] for warning in summary["warnings"]]


@pytest.mark.parametrize(
    ("sizes", "expected_days"),
    [
        ([919, 738, 593, 476, 382, 307, 247, 198], [2, 3, 4, 5, 6, 7]),
        ([round(1000 * 0.99**day) for day in range(200)], []),
        ([1000, 700, 1000, 700, 1000, 700], []),
        ([500, 1000, 800, 600, 900], [3]),
        ([12, 9, 7, 5], []),
        ([1000, *[600] * 40], list(range(1, 31))),
    ],
)
def test_decline_is_measured_from_thirty_day_peak(sizes, expected_days):
    history, alert_days = (), []
    for day, size in enumerate(sizes):
        history = append_size(history, date(2027, 1, 1) + timedelta(days=day), size)
        if find_alerts(Trends(sizes={"luxury": history}), Monitor()):
            alert_days.append(day)
    assert alert_days == expected_days


def test_runs_on_one_day_store_only_peak_and_last_size():
    history = ()
    for size in range(1000, 0, -1):
        history = append_size(history, date(2027, 1, 1), size)
    assert [entry.size for entry in history] == [1000, 1]


def test_slow_decline_is_published_and_reported_until_forced(project, webhook):
    project.append_settings(webhook.settings)
    project.write_file("consumers/day1.csv", CONSUMERS)
    peak_size = project.score_consumers()["audiences"]["luxury"]["size"]
    for row_count, expected_count in ((1640, 0), (1400, 0), (1170, 2)):
        project.write_file("consumers/day1.csv", CONSUMERS[:row_count])
        assert get_warning_kinds(project.score_consumers()) == ["audience_decline"] * expected_count
    assert project.read_member_ids() == project.compute_luxury_ids(CONSUMERS[:1170])
    [text] = webhook.texts
    for output in (text, project.run_expecting_error("status"), project.read_report_text()):
        assert f"luxury is shrinking. Its rule selected {peak_size} people" in output

    project.replace_in_file("min_salary = 9000", "min_salary = 9500")
    [warning] = project.score_consumers()["warnings"]
    assert "shortlist" in warning["message"]
    assert not project.score_consumers("--force")["warnings"]
    project.run_successfully("status")


def test_a_new_champion_starts_a_new_baseline(project):
    project.write_file("consumers/day1.csv", CONSUMERS)
    peak_size = project.score_consumers()["audiences"]["luxury"]["size"]
    project.write_file(
        "residents.csv", make_residents().assign(salary=lambda rows: rows.salary * 0.9)
    )
    project.train_model("--force")
    summary = project.score_consumers()
    assert summary["audiences"]["luxury"]["size"] < peak_size * 0.6 and not summary["warnings"]


def test_source_is_stale_after_three_days_but_not_two(project, webhook, set_clock_day):
    project.append_settings(webhook.settings + SUPPRESSION_SETTINGS)
    project.write_file("opt_outs.csv", "consumer_id\nnobody\n")
    project.score_consumers()
    set_clock_day(2)
    assert not project.score_consumers()["warnings"]
    set_clock_day(2.99)  # a newer export may be waiting for the next scoring
    project.run_successfully("status")

    member = min(project.read_member_ids())
    project.write_file("opt_outs.csv", f"consumer_id\n{member}\n")
    set_mtime(
        project.write_file("consumers/day2.csv", make_consumers()), set_clock_day(3)
    )  # a copy of day1.csv
    result = project.run_command("score")
    assert result.exit_code == 0 and member not in project.read_member_ids()
    [text] = webhook.texts
    for output in (
        result.stdout,
        result.stderr,
        text,
        project.run_expecting_error("status"),
        project.read_report_text(),
    ):
        assert "The consumer source is stale." in output and "72 hours before" in output

    set_mtime(
        project.write_file("consumers/day3.csv", make_consumers(5, first_index=300)),
        set_clock_day(4),
    )
    assert not project.score_consumers()["warnings"]
    project.run_successfully("status")


def test_old_file_is_stale_on_first_run_unless_limit_is_disabled(project, set_clock_day):
    set_mtime(project.root / "consumers/day1.csv", set_clock_day(0) - timedelta(days=5))
    assert get_warning_kinds(project.score_consumers()) == ["stale_source"]
    assert "source_stale_after_hours" in project.run_expecting_error("status")
    project.append_settings("\n[monitor]\nsource_stale_after_hours = false\n")
    project.run_successfully("status")


def test_sql_source_age_is_measured_from_last_row_change(project, set_clock_day, monkeypatch):
    monkeypatch.setenv("CRM_URL", f"sqlite:///{project.root}/crm.db")
    project.replace_in_file('source = "consumers/*.csv"', 'url_env = "CRM_URL"\ntable = "people"')
    for day, row_count, expected in ((10, 300, []), (13, 300, ["stale_source"]), (14, 301, [])):
        with closing(sqlite3.connect(project.root / "crm.db")) as connection:
            CONSUMERS[:row_count].to_sql("people", connection, if_exists="replace", index=False)
        set_clock_day(day)
        assert get_warning_kinds(project.score_consumers()) == expected


@pytest.mark.parametrize("value", [0, -1, True, "3 days"])
def test_the_source_age_limit_is_a_positive_number_or_false(value):
    with pytest.raises(ValidationError, match="positive number of hours, or false"):
        Monitor(source_stale_after_hours=value)


@pytest.mark.parametrize("settings", [{}, *({"source_stale_after_hours": v} for v in (192, False))])
def test_source_age_limit_round_trips_through_json(settings):
    monitor = Monitor(**settings)
    assert Monitor.model_validate_json(monitor.model_dump_json(warnings="error")) == monitor
