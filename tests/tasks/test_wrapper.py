import json
import sqlite3
from contextlib import closing

import pytest
from harness import make_consumers, wait_until

from topeka.errors import SourceError, TopekaError, TransientError
from topeka.services.orchestrator import flush_prefect_queues


@pytest.mark.filterwarnings("ignore:.*without a flow run id")
def test_only_transient_errors_are_retried_and_unexpected_messages_are_redacted(prefect_server):
    from topeka.tasks.wrapper import wrap_as_task

    @wrap_as_task
    def raise_next_error(errors):
        if errors:
            raise errors.pop(0)
        return "done"

    assert raise_next_error([TransientError("busy")]) == "done"
    with pytest.raises(SourceError):
        raise_next_error([SourceError("missing")])
    with pytest.raises(TopekaError, match="Unexpected KeyError") as error_info:
        raise_next_error([KeyError("somebody@example.com")])
    assert "somebody" not in str(error_info.value)


def query_latest_run(prefect_server, flow, sql):
    """Run `sql` on Prefect's database with the id of the latest run of `flow`, and
    return the rows.
    """
    flush_prefect_queues()
    with closing(
        sqlite3.connect(prefect_server.config.state_directory / "prefect/prefect.db")
    ) as database:
        [run_id] = database.execute(
            "SELECT r.id FROM flow_run r JOIN flow f ON f.id = r.flow_id WHERE f.name = ? "
            "AND r.start_time IS NOT NULL ORDER BY r.created DESC LIMIT 1",  # not a scheduled one
            [f"topeka-{flow}"],
        ).fetchone()
        return database.execute(sql, [run_id]).fetchall()


def test_prefect_records_each_task_and_its_dependencies(prefect_server, project):
    project.score_consumers()
    sql = "SELECT id, name, task_key, task_inputs FROM task_run WHERE flow_run_id = ?"

    def fetch_rows_if_finished():
        rows = query_latest_run(prefect_server, "scoring", sql)
        return any(name.startswith("record_success") for _, name, _, _ in rows) and rows

    rows = wait_until(fetch_rows_if_finished)
    names = {id: name.rpartition("-")[0] for id, name, _, _ in rows}
    upstream = {
        names[id]: {
            names[task_input["id"]]
            for task_inputs in json.loads(inputs).values()
            for task_input in task_inputs
        }
        for id, _, _, inputs in rows
    }
    assert len({key for _, _, key, _ in rows}) == len(rows)
    assert upstream["validate_and_predict"] == {"fetch_champion"}
    assert upstream["select_audiences"] == {"fetch_champion", "resolve_population"}
    assert {"compute_membership_diffs", "guard_columns"} < upstream["guard_audiences"]
    assert "compute_report_aggregates" in upstream["publish_audiences"]


def test_unexpected_error_traceback_is_logged_to_stderr_and_prefect(
    prefect_server, project, monkeypatch
):
    def fail_on_a_row(*_):
        raise KeyError(make_consumers().email[0])

    monkeypatch.setattr("topeka.audience.selection.choose_members", fail_on_a_row)
    result = project.run_command("score")

    sql = "SELECT message FROM log WHERE flow_run_id = ?"
    wait_until(lambda: "in fail_on_a_row" in str(query_latest_run(prefect_server, "scoring", sql)))
    assert result.exit_code == 1 and result.stderr.count("in fail_on_a_row") == 1
    assert (
        "mail00000" not in result.stderr and b"mail00000" not in prefect_server.read_state_bytes()
    )
