import re
import struct
from dataclasses import dataclass, field
from datetime import UTC, datetime

import pandas as pd
import pytest
from harness import (
    SUPPRESSION_SETTINGS,
    ProjectFixture,
    hash_sha256,
    make_consumers,
    make_high_earners,
)

from topeka import clock
from topeka.identity.keys import hash_strings

EXPORT_TIME = datetime(2040, 3, 10, 12, tzinfo=UTC)


def test_lift_compares_advertised_group_with_control_group(project):
    project.replace_in_file('top = "10%"', 'top = "100%"\ncontrol = "30%"')
    project.score_consumers()
    advertised, control = (
        project.read_member_ids("shortlist"),
        project.read_member_ids("shortlist", "control_group"),
    )
    buyer_ids = [*sorted(advertised)[:90] * 2, *sorted(control)[:5], "a stranger"]
    path = project.write_file("bought.csv", pd.DataFrame({"consumer_id": buyer_ids}))

    result = project.run_with_json("lift", "shortlist", "--conversions", path)

    assert result["difference"] == pytest.approx(90 / len(advertised) - 5 / len(control))
    assert 0 < result["low"] < result["difference"] < result["high"]
    project.write_file("bought.csv", "email\nmail00001@example.com\n")
    assert "too small to tell" in project.run_successfully(
        "lift", "shortlist", "--conversions", path
    )
    assert "control" in project.run_expecting_error("lift", "luxury", "--conversions", path)


@dataclass
class CampaignProject(ProjectFixture):
    """A project with an exported campaign, and the sorted ids of that campaign's two groups."""

    advertised_ids: list[str] = field(default_factory=list)
    control_ids: list[str] = field(default_factory=list)


@pytest.fixture(scope="module")
def campaign_template(trained_template, tmp_path_factory):
    """A tuple of a project that exported a campaign, its advertised ids and its control ids."""
    project = trained_template.copy_to(tmp_path_factory.mktemp("campaign") / "project")
    project.replace_in_file('top = "10%"', 'top = "100%"\ncontrol = "30%"')
    project.append_settings("\n[monitor]\nsource_stale_after_hours = false\n")
    phones = [f"785-555-{index:04}" for index in range(300)]
    project.write_file("consumers/day1.csv", make_consumers().assign(phone=phones))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(clock, "get_current_time", lambda: EXPORT_TIME)
        project.score_consumers()
        advertised_ids = project.export_member_ids("shortlist")
    return project, advertised_ids, project.read_member_ids("shortlist", "control_group")


@pytest.fixture
def campaign_project(campaign_template, tmp_path, monkeypatch):
    """A copy of `campaign_template`, with the clock stopped at EXPORT_TIME."""
    monkeypatch.setattr(clock, "get_current_time", lambda: EXPORT_TIME)
    template, advertised_ids, control_ids = campaign_template
    root = template.copy_to(tmp_path / "project").root
    return CampaignProject(root, template.theta, sorted(advertised_ids), sorted(control_ids))


def run_lift(project, rows, *flags):
    path = project.write_file("bought.csv", rows if isinstance(rows, str) else pd.DataFrame(rows))
    return project.run_with_json("lift", "shortlist", "--conversions", path, *flags)


def get_group_counts(result):
    """Return (person count, conversion count) for the advertised group and the control group."""
    return [tuple(result[group].values()) for group in ("advertised", "control")]


def test_lift_uses_recorded_groups_after_source_changes(campaign_project):
    deleted_id, opted_out_id, renamed_id = campaign_project.advertised_ids[:3]
    records = pd.concat(
        [
            make_consumers().query("consumer_id != @deleted_id"),
            make_consumers(200, 5, first_index=300),
        ]
    )
    campaign_project.write_file("consumers/day1.csv", records)
    campaign_project.write_file(
        "consumers/day2.csv",
        make_high_earners(["customer-1"], email=f"mail{renamed_id[-5:]}@example.com"),
    )
    campaign_project.write_file("opt_outs.csv", f"consumer_id\n{opted_out_id}\n")
    campaign_project.append_settings(SUPPRESSION_SETTINGS)
    campaign_project.score_consumers("--force")
    orders = [
        {"email": f"MAIL{deleted_id[-5:]}@example.com"},
        {"email": hash_sha256(f"mail{deleted_id[-5:]}@example.com")},
        {"consumer_id": opted_out_id},
        {"consumer_id": "customer-1"},
        {"phone": f"+1 (785) 555 {campaign_project.control_ids[0][-4:]}"},
        {"consumer_id": "person-00400"},
        {"email": "stranger@example.com"},
    ]

    result = run_lift(campaign_project, orders)

    assert get_group_counts(result) == [
        (len(campaign_project.advertised_ids), 3),
        (len(campaign_project.control_ids), 1),
    ]
    assert result["rows"] == {"total": 7, "matched": 6, "in_campaign": 5, "counted": 5}
    path = campaign_project.write_file("bought.csv", "email\nstranger@example.com\n")
    assert "matches a consumer" in campaign_project.run_expecting_error(
        "lift", "shortlist", "--conversions", path
    )


def test_only_orders_in_window_are_counted_and_summed(campaign_project):
    times = [
        "2040-03-10 11:00",
        "2040-03-10 13:00",
        "2040-03-10",
        "2040-03-17",
        "2040-03-18",
        "2040-03-09",
    ]
    orders = {
        "consumer_id": [
            *campaign_project.advertised_ids[:6],
            campaign_project.advertised_ids[1],
            campaign_project.control_ids[0],
        ],
        "at": [*times, "2040-03-11", "2040-03-12"],
    }
    orders["total"] = ["1", "$1,000.50", "20", "300", "1", "1", "(0.50)", "40"]

    result = run_lift(campaign_project, orders, "--date", "at", "--days", 7, "--value", "total")

    assert get_group_counts(result) == [
        (len(campaign_project.advertised_ids), 3),
        (len(campaign_project.control_ids), 1),
    ]
    assert result["revenue"]["added"] == pytest.approx(
        1320 - 40 * len(campaign_project.advertised_ids) / len(campaign_project.control_ids)
    )
    assert re.search(
        r"shortlist-2040-03-1\d measured .* Added revenue", campaign_project.read_report_text()
    )


@pytest.mark.parametrize(
    ("order_date", "total", "message"),
    [
        ("03/04/2040", "5", "[conversions]"),
        ("soon", "5", "Row 2 of"),
        ("2040-04-03", "lots", "no valid amount in 'total'"),
        ("2040-04-03", "$1,200", "Row 2 of"),
    ],
)
def test_invalid_order_row_is_rejected(campaign_project, order_date, total, message):
    valid_rows = "stranger,2040-04-03,1\n" * 5
    path = campaign_project.write_file(
        "bought.csv",
        f"consumer_id,at,total\n{campaign_project.advertised_ids[0]},{order_date},{total}\n{valid_rows}",
    )
    flags = "--conversions", path, "--date", "at", "--value", "total"
    assert message in campaign_project.run_expecting_error("lift", "shortlist", *flags)


def test_conversions_settings_set_id_column_and_date_format(campaign_project):
    campaign_project.append_settings('\n[conversions]\nid = "Buyer"\ndate_format = "%d/%m/%Y"\n')
    orders = {"Buyer": campaign_project.advertised_ids[:2], "at": ["03/04/2040", "04/03/2040"]}
    assert get_group_counts(run_lift(campaign_project, orders, "--date", "at"))[0] == (
        len(campaign_project.advertised_ids),
        1,
    )


def test_member_added_by_incremental_export_has_own_conversion_window(
    campaign_project, monkeypatch
):
    monkeypatch.setattr(clock, "get_current_time", lambda: datetime(2040, 3, 20, 12, tzinfo=UTC))
    campaign_project.write_file("consumers/day2.csv", make_consumers(100, 5, first_index=300))
    campaign_project.score_consumers()
    added_ids = [
        row["consumer_id"]
        for row in campaign_project.export_rows("--since", "2040-03-15", audience="shortlist")
    ]
    orders = {
        "consumer_id": [campaign_project.advertised_ids[0], *added_ids[:2]],
        "at": ["2040-03-12", "2040-03-12", "2040-03-22"],
    }

    result = run_lift(campaign_project, orders, "--date", "at")

    advertised_count = len(campaign_project.advertised_ids) + len(added_ids)
    assert get_group_counts(result) == [(advertised_count, 2), (400 - advertised_count, 0)]
    campaign_project.export_rows("--campaign", "<b>spring", audience="shortlist")
    assert [
        campaign["name"] for campaign in campaign_project.run_with_json("status")["campaigns"]
    ] == [
        result["campaign"],
        "<b>spring",
    ]
    assert (
        run_lift(campaign_project, orders)["campaign"] == "<b>spring"
        and "<b>spring" in campaign_project.read_report_text()
    )
    assert (
        run_lift(campaign_project, orders, "--date", "at", "--campaign", result["campaign"])
        == result
    )


def test_changed_control_share_starts_new_campaign(campaign_project):
    campaign_project.replace_in_file('"30%"', '"10%"')
    campaign_project.score_consumers()
    (first_campaign,) = campaign_project.run_with_json("status")["campaigns"]
    output = "--output", campaign_project.root / "out.csv"
    assert "Pass a different name" in campaign_project.run_expecting_error(
        "export", "shortlist", *output, "--campaign", first_campaign["name"]
    )
    assert campaign_project.export_member_ids("shortlist") == campaign_project.read_member_ids(
        "shortlist"
    )
    assert campaign_project.run_with_json("status")["campaigns"][0] == first_campaign


def test_forget_removes_campaign_member_absent_from_source(campaign_project):
    person = campaign_project.control_ids[0]  # control group members are not in audience_history
    campaign_project.write_file(
        "consumers/day1.csv", make_consumers().query("consumer_id != @person")
    )
    campaign_project.score_consumers()
    email = f"mail{person[-5:]}@example.com"
    keys = [
        struct.pack("<Q", key)
        for key in (hash_strings([person])[0], int(hash_sha256(email)[:16], 16))
    ]
    assert all(key in campaign_project.read_state_bytes() for key in keys)

    campaign_project.run_successfully("forget", email)

    assert not any(key in campaign_project.read_state_bytes() for key in keys)
    assert get_group_counts(
        run_lift(campaign_project, {"consumer_id": campaign_project.advertised_ids[:1]})
    )[1] == (len(campaign_project.control_ids) - 1, 0)


@pytest.mark.parametrize("table", ["target_audience", "control_group"])
def test_lift_without_export_requires_unchanged_audience(project_per_database, table):
    project_per_database.replace_in_file('top = "10%"', 'top = "100%"\ncontrol = "30%"')
    project_per_database.score_consumers()
    project_per_database.score_consumers()
    assert run_lift(project_per_database, "consumer_id\nperson-00001\n")["campaign"] is None
    deleted_id = max(project_per_database.read_member_ids("shortlist", table))  # noqa: F841
    project_per_database.write_file(
        "consumers/day1.csv", make_consumers().query("consumer_id != @deleted_id")
    )
    project_per_database.score_consumers()
    flags = "--conversions", project_per_database.root / "bought.csv"
    assert "topeka export" in project_per_database.run_expecting_error("lift", "shortlist", *flags)


def test_conversion_ids_that_contradict_emails_are_rejected(campaign_project):
    emails = [f"mail{person[-5:]}@example.com" for person in campaign_project.advertised_ids[:20]]
    path = campaign_project.write_file(
        "bought.csv",
        pd.DataFrame({"consumer_id": campaign_project.control_ids[:20], "Mail": emails}),
    )
    assert 'email = "Email"' in campaign_project.run_expecting_error(
        "lift", "shortlist", "--conversions", path
    )
    campaign_project.append_settings('\n[conversions]\nemail = "Mail"\n')
    result = campaign_project.run_with_json("lift", "shortlist", "--conversions", path)
    assert get_group_counts(result) == [
        (len(campaign_project.advertised_ids), 20),
        (len(campaign_project.control_ids), 0),
    ]


def test_lift_counts_control_members_reached_by_later_campaign(campaign_project):
    campaign_project.replace_in_file('control = "30%"', "")
    campaign_project.score_consumers()
    campaign_project.export_rows("--campaign", "all", audience="shortlist")
    result = run_lift(
        campaign_project,
        {"consumer_id": campaign_project.advertised_ids[:1]},
        "--campaign",
        campaign_project.run_with_json("status")["campaigns"][0]["name"],
    )
    assert result["control_reached"] == len(campaign_project.control_ids)


def test_incremental_export_records_only_added_members(campaign_project):
    campaign_project.write_file("consumers/day2.csv", make_consumers(100, 5, first_index=300))
    campaign_project.score_consumers()
    assert campaign_project.export_rows("--since", "2040-03-12", audience="shortlist") == []
    assert get_group_counts(
        run_lift(campaign_project, {"consumer_id": campaign_project.advertised_ids[:1]})
    ) == [
        (len(campaign_project.advertised_ids), 1),
        (len(campaign_project.control_ids), 0),
    ]
