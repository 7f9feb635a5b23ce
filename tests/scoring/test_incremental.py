import os
from random import Random

from harness import make_consumers

from topeka import clock
from topeka.consent.opt_outs import open_workspace
from topeka.parallel import map_in_threads
from topeka.scoring.context import fetch_champion
from topeka.scoring.incremental import find_pending_inputs, score_pending_inputs


def test_only_new_or_changed_files_are_scored(project):
    project.score_consumers()
    path = project.write_file("consumers/day2.csv", make_consumers(40, seed=2, first_index=300))
    assert project.score_consumers()["scored"] == 40

    # The same size and modification time, as `cp -p` can leave them.
    original_stat = path.stat()
    path.write_text(path.read_text().replace("person-003", "persom-003"))
    os.utime(path, ns=(original_stat.st_atime_ns, original_stat.st_mtime_ns))
    assert project.score_consumers()["scored"] == 40

    project.replace_in_file("min_salary = 9000", "min_salary = 8000")
    summary = project.score_consumers()
    assert summary["scored"] == 0 and summary["audiences"]["luxury"]["entered"] > 0
    project.replace_in_file("max = 120", "max = 68")
    assert project.score_consumers()["rows"]["quarantined"] > 0


def test_corrupt_score_files_and_deleted_rows_are_restored(project):
    project.score_consumers()
    expected = project.read_member_ids()
    project.execute_sql(f"DELETE FROM target_audience WHERE consumer_id = '{min(expected)}'")
    project.score_consumers()
    assert project.read_member_ids() == expected
    for path in (project.root / ".topeka/scores").iterdir():
        path.write_bytes(path.read_bytes()[:100])
    assert project.score_consumers()["scored"] == 300
    assert project.read_member_ids() == expected


def test_sql_source_change_triggers_rescoring_and_resets_force(project, monkeypatch):
    monkeypatch.setenv("CRM", url := f"sqlite:///{project.root}/crm.db")
    project.replace_in_file('source = "consumers/*.csv"', 'url_env = "CRM"\ntable = "people"')

    def write_scaled_table(factor):
        records = make_consumers().assign(hours=lambda rows: rows.hours * factor)
        records.to_sql("people", url, if_exists="replace", index=False)

    write_scaled_table(1 / 4)
    assert [project.score_consumers(*flags)["scored"] for flags in (["--force"], [])] == [300, 0]
    write_scaled_table(12)
    assert "hours" in project.run_expecting_error("score")
    write_scaled_table(1)
    project.score_consumers("--force")
    assert project.read_member_ids() == project.compute_luxury_ids(make_consumers())


def test_sql_source_digest_is_independent_of_uninitialised_memory(project, monkeypatch):
    monkeypatch.setenv("CRM", url := f"sqlite:///{project.root}/crm.db")
    project.replace_in_file('source = "consumers/*.csv"', 'url_env = "CRM"\ntable = "people"')
    make_consumers().assign(hours=lambda rows: rows.hours + 0.5).to_sql("people", url, index=False)
    project.score_consumers()
    with open_workspace(project.config) as workspace:
        context, random = fetch_champion(workspace, clock.get_current_time()), Random(0)
        for _ in range(40):
            # Fill freed memory with random bytes, which the next read may reuse.
            [random.randbytes(random.randrange(5000)) for _ in range(200)]
            assert not score_pending_inputs(
                context, *find_pending_inputs(context), map_in_threads
            ).scored_count
