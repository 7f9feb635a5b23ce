"""Tests that `init` configures each vendor's export so that it yields an audience with no manual
edit.
"""

from contextlib import chdir

import pandas as pd
import pytest
from harness import ProjectFixture
from vendor_exports import EXPORT_WRITERS

from topeka.cli.main import main
from topeka.vendors.layouts import derive_status_column, load_layouts, recognise_vendor


@pytest.mark.parametrize("layout", EXPORT_WRITERS)
def test_vendor_export_yields_expected_members(layout, prefect_server, mirror, tmp_path, capsys):
    (root := tmp_path / "project").mkdir()
    export, project = EXPORT_WRITERS[layout](root), ProjectFixture(root)
    with chdir(root):
        assert main(["init", "--consumers", export.source, "--assume-adults"]) == 0
    assert f"an export from {export.vendor_name}." in capsys.readouterr().out
    consumers = project.config.consumers
    assert consumers.id == (export.id_column,)
    assert (consumers.email, consumers.phone) == (export.email_columns, export.phone_columns)

    path = min(root.glob(export.source))
    headers = (pd.read_excel if path.suffix == ".xlsx" else pd.read_csv)(path, nrows=0).columns
    column_summary = (root / "topeka.toml").read_text().partition("Every column of the consumer")[2]
    assert [header for header in headers if f'"{header.strip()}"' not in column_summary] == []

    project.append_settings('\n[audiences.everybody]\ntop = "100%"\n')
    project.train_model()
    project.score_consumers()
    assert project.read_member_ids("everybody") == export.expected_ids


def test_every_vendor_has_a_sample_export(tmp_path):
    names = {write_export(tmp_path).vendor_name for write_export in EXPORT_WRITERS.values()}
    assert names == {layout.name for layout in load_layouts()}


def test_generic_headers_match_no_vendor():
    assert recognise_vendor(("id", "Email", "Phone", "First Name", "Status", "Tags")) is None


@pytest.mark.parametrize(
    ("file_name", "headers", "expected"),
    [
        ("customers_unsubscribed.csv", ["id"], ["unsubscribed"]),
        ("unsubscribes_excluded.csv", ["id"], []),
        ("customers_cleaned.csv", ["id"], []),
        ("export.zip/cleaned_members_export_1a2b.csv", ["LEID", "EUID"], ["cleaned"]),
        ("subscribed (2).csv", ["LEID", "EUID"], ["subscribed"]),
        ("subscribed_and_cleaned.csv", ["LEID", "EUID"], []),
    ],
)
def test_status_is_derived_from_file_name(file_name, headers, expected):
    assert list(derive_status_column(file_name, headers).values()) == expected


def test_renamed_column_is_detected_when_consent_comes_from_file_name(mirror, tmp_path):
    export = EXPORT_WRITERS["mailchimp"](tmp_path)
    with chdir(tmp_path):
        assert main(["init", "--consumers", export.source, "--assume-adults"]) == 0
    project = ProjectFixture(tmp_path)
    zip_header = project.config.settings.features["area"].get_address_headers("consumers")["zip"]
    for path in tmp_path.glob(export.source):
        path.write_text(path.read_text().replace(zip_header, "Renamed", 1))
    assert f'aliases = {{ Renamed = "{zip_header}" }}' in project.run_expecting_error("check")
