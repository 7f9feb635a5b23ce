"""The order of consumer files, and the choice of a person's latest record."""

from datetime import date, timedelta

import pytest
from harness import make_high_earners

from topeka.consent.records.file_order import infer_file_orders
from topeka.storage.manifest import ConsumerFile


def list_likely_orders(names, date_order=None):
    """Return the chronological orders that Topeka infers from the file `names`.

    Each order is a list of names. The first is the chosen one, and any others are equally likely.
    `date_order` says whether the day or the month comes first in a name's date.
    """
    orders = infer_file_orders(
        [ConsumerFile(name=name, fingerprint=None, digest=None) for name in names], date_order
    )
    return [[file.name for file in order] for order in (orders.chosen, *orders.alternatives)]


@pytest.mark.parametrize(
    "names",
    [
        ["crm_12-31-2026.csv", "crm_01-01-2027.csv"],
        ["crm_31.12.26.csv", "crm_01.01.27.csv"],
        ["26-12-31.csv", "27-01-01.csv"],
        ["web_2026-12-31.csv", "crm_2027-01-01.csv"],
        ["Dec 2026.xlsx", "Jan 2027.xlsx", "Feb 2027.xlsx"],
        ["crm.csv", "crm (1).csv", "crm (2).csv"],
        ["crm 2027-01-01 9.00 AM.csv", "crm 2027-01-01 1.00 PM.csv"],
        ["batch_101230.csv", "batch_101299.csv", "batch_109900.csv"],
        ["jan.csv", "feb.csv", "mar.csv"],
        ["all.csv", "crm_12312026.csv", "crm_01012027.csv"],
        ["day9.csv", "day10.csv", "march offer.csv"],
    ],
)
def test_unambiguous_names_have_one_order(names):
    assert list_likely_orders(names[::-1]) == [names]


@pytest.mark.parametrize("date_format", ["%m-%d-%Y", "%d.%m.%Y", "%Y%m%d", "%-m_%-d_%y", "%d%b%Y"])
def test_daily_file_series_is_never_ambiguous(date_format):
    names = [
        (date(2026, 11, 20) + timedelta(days)).strftime(f"crm_{date_format}.csv")
        for days in range(90)
    ]
    for count in range(1, len(names)):
        assert list_likely_orders(names[:count]) == [names[:count]]


def test_ambiguous_names_have_several_orders():
    names = ["crm_01-02-2027.csv", "crm_02-01-2027.csv"]
    assert list_likely_orders(names) == [names, names[::-1]]
    assert list_likely_orders(names, "dmy") == [names[::-1]]
    assert len(list_likely_orders(["dec.csv", "jan.csv"])) == 2
    assert ["101299.csv", "101300.csv"] in list_likely_orders(["101299.csv", "101300.csv"])


@pytest.fixture
def consent_project(project):
    (project.root / "consumers/day1.csv").unlink()
    project.add_consumer_setting('consent = "ok"')
    return project


def test_opt_out_after_a_year_boundary_takes_effect(consent_project):
    consent_project.write_file("consumers/crm_12-31-2026.csv", make_high_earners("abc", ok="yes"))
    consent_project.score_consumers()
    consent_project.write_file("consumers/crm_01-01-2027.csv", make_high_earners("a", ok="no"))
    assert consent_project.export_member_ids() == set("bc")
    consent_project.score_consumers()
    assert consent_project.read_member_ids() == set("bc")


def test_ambiguous_order_fails_only_if_it_changes_the_result(consent_project):
    consent_project.write_file("consumers/crm_01-02-2027.csv", make_high_earners("abc", ok="yes"))
    consent_project.write_file("consumers/crm_02-01-2027.csv", make_high_earners("cd", ok="yes"))
    consent_project.score_consumers()
    consent_project.write_file(
        "consumers/crm_02-01-2027.csv", make_high_earners("cd", ok="yes", hours=100)
    )
    assert "date_format" in consent_project.run_expecting_error("score", "--force")
    consent_project.write_file("consumers/crm_02-01-2027.csv", make_high_earners("cd", ok="yes"))
    consent_project.write_file(
        "consumers/crm_01-02-2027.csv", make_high_earners("abc", ok=["yes", "yes", "no"])
    )
    assert "updated = " in consent_project.run_expecting_error(
        "score"
    ) and "updated = " in consent_project.run_expecting_error("check")
    assert consent_project.read_member_ids() == set("abd")
    consent_project.add_consumer_setting('date_format = "%m/%d/%Y"')
    consent_project.score_consumers()
    assert consent_project.read_member_ids() == set("abcd")


def test_undated_file_that_conflicts_with_a_dated_opt_out_fails(consent_project):
    consent_project.write_file("consumers/master.csv", make_high_earners("ab", ok="yes"))
    consent_project.write_file("consumers/crm_2027-01-01.csv", make_high_earners("a", ok="no"))
    assert "master.csv" in consent_project.run_expecting_error("score")


def test_date_only_opt_out_overrides_timed_consent_on_the_same_day(consent_project):
    consent_project.add_consumer_setting('updated = "when"')
    times = ["2026-12-31", "2026-12-31", "2026-12-31 09:00", "2026-12-31"]
    consent_project.write_file(
        "consumers/a.csv", make_high_earners("abab", ok=["no", "no", "yes", "yes"], when=times)
    )
    consent_project.score_consumers()
    assert consent_project.read_member_ids() == {"b"}


def test_updated_column_overrides_file_and_row_order(consent_project):
    consent_project.add_consumer_setting('updated = "when"\ncarry = ["note"]')
    later_times = ["2/1/2027 9:00 AM", "2/1/2027 1:00 PM", "2/1/2027 8:00 AM", "2/1/2027 9:00 AM"]
    consent_project.write_file(
        "consumers/a.csv",
        make_high_earners("abbc", ok=["no", "yes", "no", "no"], when=later_times, note="a"),
    )
    earlier_times = ["1/2/2027", "1/2/2027", "", "1/2/2027", "last week"]
    consent_project.write_file(
        "consumers/b.csv", make_high_earners("abcde", ok="yes", when=earlier_times, note="b")
    )
    assert "The day and month order is ambiguous in 'when'" in consent_project.run_expecting_error(
        "score"
    )

    consent_project.write_file(
        "consumers/c.csv", make_high_earners("f", ok="yes", when="1/13/2027", note="c")
    )
    consent_project.score_consumers()
    assert consent_project.read_member_ids() == consent_project.export_member_ids() == set("bdf")
    assert ",b," in (lines := (consent_project.root / "out.csv").read_text().splitlines())[1]
    assert (
        lines[1].endswith(",a")
        and consent_project.run_with_json("explain", "b")["source"] == "consumers/a.csv"
    )
    assert consent_project.execute_sql("SELECT column_name, reason FROM quarantine") == [
        ("when", "not a date")
    ]

    consent_project.write_file(
        "consumers/c.csv", make_high_earners("f", ok="yes", when="13/1/2027", note="c")
    )
    assert consent_project.score_consumers()["scored"] == 1
    assert consent_project.read_member_ids() == set("abdf")
