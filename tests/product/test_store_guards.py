"""Tests that guards accept normal changes and reject corrupt columns, in a project from `init`."""

from contextlib import chdir

import numpy as np
import pandas as pd
import pytest
from harness import ProjectFixture
from public_data import make_shopify_customers

from topeka.cli.main import main

ID, CONSENT, TITLE = "Customer ID", "Accepts Email Marketing", "Job Title"
ZIP, STATE, COUNTRY = (f"Default Address {p}" for p in ("Zip", "Province Code", "Country Code"))
FOREIGN_ADDRESS = {ZIP: "SW1A 1AA", STATE: "ENG", COUNTRY: "GB"}


def make_low_income_customers(row_count):
    """Return customers in low-income ZIP codes, so that an unknown area raises a prediction."""
    rng = np.random.default_rng(0)
    columns = {
        ZIP: rng.integers(66001, 66006, row_count).astype(str),
        TITLE: rng.choice(["Teacher", "Cashier", "Barista"], row_count),
        "age": rng.integers(20, 75, row_count),
    }
    return make_shopify_customers(row_count).assign(**columns)


ALL_RECORDS = make_low_income_customers(900)
ALL_RECORDS.loc[0, "age"] = 15
CUSTOMERS, LEADS = ALL_RECORDS[:600], ALL_RECORDS[600:]


@pytest.fixture(scope="module")
def scored_template(prefect_server, mirror_directory, tmp_path_factory):
    directory = tmp_path_factory.mktemp("store")
    project = ProjectFixture(directory / "project")
    project.write_file("consumers/customers.csv", CUSTOMERS)
    with pytest.MonkeyPatch.context() as patch, chdir(project.root):
        patch.setenv("TOPEKA_MIRROR", str(mirror_directory))
        patch.setenv("TOPEKA_CACHE_DIR", str(directory / "cache"))
        assert main(["init", "--consumers", "consumers/*.csv", "--assume-adults"]) == 0
        project.train_model()
    project.score_consumers()
    return project


@pytest.fixture
def store_project(scored_template, tmp_path):
    return scored_template.copy_to(tmp_path / "project")


def test_foreign_leads_above_cut_off_trigger_no_guard(store_project):
    store_project.write_file("consumers/leads.csv", LEADS.assign(**FOREIGN_ADDRESS))
    assert store_project.score_consumers()["rows"]["total"] == len(ALL_RECORDS)
    members = store_project.read_member_ids()
    assert len(members & set(LEADS[ID])) > 0.8 * len(members)


def test_foreign_leads_with_high_paying_titles_trigger_growth_guard(store_project):
    store_project.write_file(
        "consumers/leads.csv", LEADS.assign(**FOREIGN_ADDRESS, **{TITLE: "Physician"})
    )
    assert "would exceed the previous salary cutoff" in store_project.run_expecting_error("score")


@pytest.mark.parametrize("headers", [[TITLE, "age"], [ZIP, STATE, COUNTRY]], ids=str)
def test_absent_column_gives_same_audience_as_empty_column(store_project, headers, tmp_path):
    leads = LEADS.assign(**{"Lead Source": "Trade fair", "Visits": LEADS.index % 4})
    reference = store_project.copy_to(tmp_path / "reference")
    reference.write_file("consumers/leads.csv", leads.assign(**dict.fromkeys(headers, "")))
    reference.score_consumers()
    store_project.write_file("consumers/leads.csv", leads.drop(columns=headers))
    assert store_project.score_consumers()["absent_columns"] == dict.fromkeys(headers, 1)
    query = "SELECT consumer_id, predicted_salary FROM target_audience ORDER BY 1"
    assert store_project.execute_sql(query) == reference.execute_sql(query)


def test_value_loss_for_few_existing_customers_is_accepted(store_project):
    rows = pd.concat([CUSTOMERS[100:120], LEADS[:40]])
    store_project.write_file("consumers/leads.csv", rows.drop(columns=TITLE))
    assert "'Job Title' was read as empty in 1 file" in store_project.run_successfully("score")


@pytest.mark.parametrize(
    ("header", "new_header"), [(TITLE, "Position"), (ZIP, "Postcode"), ("age", "Years")]
)
def test_renamed_header_error_suggests_alias(store_project, header, new_header):
    store_project.write_file("consumers/leads.csv", LEADS.rename(columns={header: new_header}))
    line = store_project.run_expecting_error("score").strip().splitlines()[-1].strip()
    assert line == f'aliases = {{ {new_header} = "{header}" }}'
    store_project.replace_in_file("[consumers]\n", f"[consumers]\n{line}\n")
    assert not store_project.score_consumers()["absent_columns"]


def test_forced_new_column_is_not_reported_as_rename_again(store_project):
    leads = LEADS.rename(columns={"age": "Lead Score"})
    store_project.write_file("consumers/leads1.csv", leads[:50])
    store_project.score_consumers("--force")
    store_project.write_file("consumers/leads2.csv", leads[50:100])
    store_project.score_consumers()


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        (CUSTOMERS.drop(columns=TITLE), 'aliases = { "its new name" = "Job Title" }'),
        (CUSTOMERS.assign(**{TITLE: ""}), "occupation is now unknown for 100% of the people"),
    ],
    ids=["absent", "empty"],
)
def test_value_loss_in_full_export_fails_scoring(store_project, rows, expected):
    audience = store_project.read_audience_table()
    store_project.write_file("consumers/customers.csv", rows)
    assert (
        expected in store_project.run_expecting_error("score")
        and store_project.read_audience_table() == audience
    )


def test_file_without_ages_does_not_make_known_minor_adult(store_project):
    store_project.write_file("consumers/customers.csv", CUSTOMERS[5:])
    store_project.write_file("consumers/leads.csv", CUSTOMERS[:5].drop(columns="age"))
    assert "1 person who had an age under 18" in store_project.run_expecting_error("score")


def test_unit_change_is_detected_in_file_with_absent_column(store_project):
    store_project.write_file(
        "consumers/leads.csv", LEADS.drop(columns=TITLE).assign(age=LEADS.age * 12)
    )
    assert "consumers/leads.csv" in store_project.run_expecting_error("score")


def test_column_absent_from_all_files_fails_check_and_first_scoring(untrained_project):
    untrained_project.replace_in_file(
        'hours = { type = "number"', 'hours = { empty = "unknown", type = "number"'
    )
    untrained_project.replace_in_file("hours", "overtime", "consumers/day1.csv")
    assert 'aliases = { overtime = "hours" }' in untrained_project.run_expecting_error("check")
    untrained_project.train_model()
    path = untrained_project.root / "consumers/day1.csv"
    untrained_project.write_file("consumers/day1.csv", pd.read_csv(path).drop(columns="overtime"))
    assert (
        "no column 'hours', and no consumer file has had it"
        in untrained_project.run_expecting_error("score")
    )


def test_few_resubscriptions_trigger_no_guard(store_project):
    opted_out = CUSTOMERS[CUSTOMERS[CONSENT] == "no"]
    consenting_rows, resubscribed_rows = opted_out[:6], opted_out[6:12]
    store_project.write_file("consumers/customers.csv", CUSTOMERS.drop(resubscribed_rows.index))
    store_project.write_file(
        "consumers/updates.csv", consenting_rows.assign(**{CONSENT: "yes", TITLE: "Physician"})
    )
    assert store_project.score_consumers()["opt_outs"]["missing"] == 6
    assert set(consenting_rows[ID]) <= store_project.read_member_ids()
    store_project.run_successfully("resubscribe", *resubscribed_rows[ID])
    assert store_project.score_consumers()["opt_outs"]["missing"] == 0
