"""Tests that the current code opens a project of each release in `RELEASES` without data loss."""

import pandas as pd
import pytest
from harness import (
    FIRST_RELEASE,
    RELEASES,
    SUPPRESSION_SETTINGS,
    make_consumers,
    make_high_earners,
    make_residents,
)

TABLES = ("target_audience", "control_group", "audience_history", "quarantine", "topeka_forgotten")


def read_tables(project):
    return {
        table: sorted(project.execute_sql(f"SELECT * FROM {table}"), key=str) for table in TABLES
    }


@pytest.mark.parametrize("database", ["sqlite", "postgresql"])
def test_old_release_project_opens_without_data_loss(
    run_in_release, untrained_project, request, database
):
    project, records = (
        untrained_project,
        make_consumers().assign(hours=lambda rows: rows.hours + 15).astype(object),
    )
    top_records = records.loc[
        (80 * records.age + 22 * records.hours).astype(float).nlargest(12).index
    ]
    erased_id, *listed_ids = top_records.consumer_id
    records.loc[records.index.difference(top_records.index)[0], "age"] = "old"
    project.replace_in_file('top = "10%"', 'top = "30%"\nmax_salary = 8999\ncontrol = "25%"')
    project.replace_in_file('kind = "plane"', 'kind = "curves"')
    project.append_settings('\n[suppression]\nsource = "opt_outs.csv"\n')
    project.append_settings(
        request.getfixturevalue("postgres_settings") if database == "postgresql" else ""
    )
    project.write_file("consumers/day1.csv", records)
    project.write_file("opt_outs.csv", "consumer_id\n")
    project.write_file("later_opt_outs.csv", top_records[1:][["email"]])
    project.write_file("more_residents.csv", pd.concat([make_residents(), make_residents(seed=5)]))
    project.write_file("headerless.csv", "Consumer Ida,email,40\n")
    project.write_file("ask.csv", make_consumers(20, first_index=900))
    release_output = run_in_release(
        project,
        f"""
topeka("train")
topeka("score")
shutil.copy("more_residents.csv", "residents.csv")
shutil.copy("later_opt_outs.csv", "opt_outs.csv")
topeka("train", "--force")
shutil.copy("headerless.csv", "consumers")
topeka("score", status=1)
shutil.os.remove("consumers/headerless.csv")
topeka("forget", {erased_id!r})
topeka("score")
topeka("export", "luxury", "--output", "then.csv")
print("predictions", flush=True)
topeka("predict", "ask.csv")
""",
    )
    release_tables, members = read_tables(project), project.read_member_ids()
    has_row_in_summary = "Ida" in str(project.execute_sql("SELECT summary FROM topeka_runs"))
    assert all(release_tables.values()) and has_row_in_summary == (
        run_in_release.commit == FIRST_RELEASE
    )

    # Before any scoring.
    assert project.run_with_json("status")["champion"] == 2
    assert project.export_member_ids() == members
    current_export, release_export = (
        pd.read_csv(project.root / name) for name in ("out.csv", "then.csv")
    )
    pd.testing.assert_frame_equal(
        current_export, release_export, rtol=0, atol=0.005
    )  # exports now round to cents
    assert (
        project.run_in_subprocess("predict", project.root / "ask.csv").stdout
        == release_output.partition("predictions\n")[2]
    )
    assert "erased" in project.run_successfully(
        "explain", erased_id
    ) and "luxury: in" in project.run_successfully("explain", min(members))
    assert read_tables(project) == release_tables
    assert "Ida" not in str(project.execute_sql("SELECT summary FROM topeka_runs"))
    project.write_file("opt_outs.csv", "email\n")
    # Release 0.1.0 kept the matched ids, and the export has recorded their entries too.
    assert project.score_consumers()["opt_outs"]["missing"] == len(listed_ids) * (
        1 + (run_in_release.commit == FIRST_RELEASE)
    )
    assert read_tables(project) == release_tables

    project.write_file("opt_outs.csv", top_records[1:][["email"]])
    summary = project.score_consumers()
    assert (summary["model_version"], summary["rows"]["suppressed"]) == (2, 1 + len(listed_ids))
    assert read_tables(project) == release_tables and not summary["opt_outs"]["missing"]

    project.write_file("consumers/day2.csv", top_records[:1].assign(consumer_id="same email"))
    project.run_successfully("rollback")
    assert project.score_consumers()["model_version"] == 1
    assert not {erased_id, "same email", *listed_ids} & project.read_member_ids()
    project.write_file("residents.csv", make_residents(seed=6))
    assert project.train_model("--force")["model_version"] == 3


@pytest.mark.parametrize(
    "run_in_release", [RELEASES["format 2"], RELEASES["score files 5"]], indirect=True
)
def test_upgrade_records_opt_outs_seen_by_old_release(run_in_release, untrained_project):
    """Check that opt-outs which an old release read still apply once no source has them.

    The id "gone" is deleted from the source before the upgrade, and the id "last" after it.
    """
    project, ids = untrained_project, ["gone", "last", "listed", "back", "other"]
    records = make_high_earners(ids, email=[f"{id}@example.com" for id in ids], dnc="no")
    project.add_consumer_setting('opt_out = "dnc"')
    project.append_settings(SUPPRESSION_SETTINGS)
    project.write_file("opt_outs.csv", "consumer_id\nlisted\n")
    project.write_file("consumers/day1.csv", records)
    project.write_file("second.csv", records.assign(dnc=["yes", "yes", "no", "yes", "no"]))
    project.write_file("third.csv", records[1:].assign(dnc=["yes", "no", "no", "no"]))
    run_in_release(
        project,
        """
topeka("train")
topeka("score")
for name in ("second.csv", "third.csv"):
    shutil.copy(name, "consumers/day1.csv")
    topeka("score", "--force")
""",
    )
    project.write_file("opt_outs.csv", "consumer_id\n")
    project.write_file(
        "consumers/day1.csv", records.assign(consumer_id=["a", "b", "c", "back", "other"])
    )

    assert project.score_consumers()["opt_outs"]["missing"] == 3
    assert project.read_member_ids() == {"back", "other"}
    assert not (project.config.state_directory / "suppression").exists()
    project.assert_no_leftover_files()


@pytest.mark.parametrize("run_in_release", [FIRST_RELEASE], indirect=True)
def test_forget_and_export_work_on_score_files_without_consent_columns(
    run_in_release, untrained_project
):
    project, records = (
        untrained_project,
        make_consumers().assign(hours=lambda rows: rows.hours + 15),
    )
    records["Email Opt Out"] = records.index % 2
    project.write_file("consumers/day1.csv", records)
    run_in_release(project, 'topeka("train")\ntopeka("score")')
    erased_id, *remaining_ids = sorted(project.read_member_ids())

    project.run_successfully("forget", erased_id)
    assert erased_id.encode() not in project.read_state_bytes()
    line = project.run_expecting_error(
        "export", "luxury", "--output", project.root / "out.csv"
    ).splitlines()[1]
    project.add_consumer_setting(line)
    assert project.export_member_ids() == {
        person for person in remaining_ids if int(person[-1]) % 2 == 0
    }


@pytest.mark.parametrize("run_in_release", [FIRST_RELEASE], indirect=True)
def test_upgrade_keeps_control_group_and_removes_it_from_other_audiences(
    run_in_release, untrained_project
):
    project = untrained_project
    project.replace_in_file('top = "10%"', 'top = "50%"\ncontrol = "30%"')
    run_in_release(project, 'topeka("train")\ntopeka("score")')
    members, control_ids = (
        project.read_member_ids(),
        project.read_member_ids("shortlist", "control_group"),
    )

    assert members & control_ids and project.export_member_ids() == members - control_ids
    project.score_consumers()
    assert (project.read_member_ids(), project.read_member_ids("shortlist", "control_group")) == (
        members - control_ids,
        control_ids,
    )
    assert project.execute_sql(
        "SELECT DISTINCT reason FROM audience_history WHERE change = 'left'"
    ) == [("held back",)]


def test_gate_and_guards_use_baselines_of_old_release(run_in_release, untrained_project):
    project = untrained_project
    project.add_consumer_setting('consent = "ok"')
    project.write_file("consumers/day1.csv", make_consumers().assign(ok="yes"))
    run_in_release(project, 'topeka("train")\ntopeka("score")')

    project.write_file("consumers/day1.csv", make_consumers().assign(ok=["yes", ""] * 150))
    assert "'ok' is empty in 50%" in project.run_expecting_error("score")
    project.write_file("consumers/day1.csv", make_consumers().assign(ok="yes")[:100])
    assert "missing records" in project.run_expecting_error("score")
    project.write_file(
        "residents.csv", make_residents().assign(salary=lambda rows: rows.salary * 1.9)
    )
    assert project.train_model()["broken"]
    project.write_file("residents.csv", make_residents())
    summary = project.train_model()  # the refit may or may not equal the release's model
    assert summary["champion"] == summary["model_version"] and not summary["broken"]


@pytest.mark.parametrize("run_in_release", [RELEASES["0.2.0"]], indirect=True)
def test_forget_clears_padding_of_old_score_files(run_in_release, untrained_project):
    untrained_project.write_file("consumers/day2.csv", make_consumers(5, first_index=777))
    untrained_project.write_file("consumers/day1.csv", make_consumers(301))
    run_in_release(untrained_project, 'topeka("train")\ntopeka("score")')
    contains_id = (
        b"person-00777" in path.read_bytes()
        for path in (untrained_project.config.state_directory / "scores").iterdir()
    )
    assert sum(contains_id) > 1
    untrained_project.run_successfully("forget", "person-00777")
    assert b"person-00777" not in untrained_project.read_state_bytes()
