import signal
import subprocess
import sys
import threading
from contextlib import ExitStack

import pytest
from distributed import Client
from harness import find_free_port, make_consumers, make_residents, run_in_background, wait_until

SCORES_QUERY = "SELECT audience, consumer_id, predicted_salary FROM target_audience ORDER BY 1, 2"


def start_dask_process(stack, directory, *arguments):
    command = [sys.executable, "-m", "dask", *arguments, "--host", "127.0.0.1"]
    command += ["--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    return stack.enter_context(run_in_background(command, cwd=directory, stderr=subprocess.DEVNULL))


def start_kill_thread(condition, process):
    """Start and return a thread that kills `process` as soon as `condition` is true."""
    thread = threading.Thread(
        target=lambda: wait_until(condition, poll_interval=0.002) and process.kill()
    )
    thread.start()
    return thread


def test_cluster_matches_local_results_despite_killed_worker(project, tmp_path, monkeypatch):
    monkeypatch.setattr(
        "topeka.sources.split_groups.MAX_SPLITS_PER_GROUP", 1
    )  # many batches from few rows
    project.replace_in_file('"residents.csv"', '"residents/*.csv"')
    project.replace_in_file('kind = "plane"', 'kind = "auto"')
    for index in range(20):
        project.write_file(f"residents/{index}.csv", make_residents(500, seed=index))
        project.write_file(
            f"consumers/day{index}.csv", make_consumers(500, seed=index, first_index=400 * index)
        )
    local_project = project.copy_to(tmp_path / "alone")
    theta, rows = local_project.train_model()["theta"], local_project.score_consumers()["rows"]
    port, state_directory = find_free_port(), project.config.state_directory
    address = f"tcp://127.0.0.1:{port}"
    project.append_settings(f'\n[compute]\ndask = "{address}"\n')

    with ExitStack() as stack:
        start_dask_process(stack, tmp_path, "scheduler", "--port", str(port))
        worker_arguments = ("worker", address, "--nthreads", "1", "--no-nanny")
        start_dask_process(stack, tmp_path, *worker_arguments)
        client = stack.enter_context(Client(address, timeout=60, set_as_default=False))
        summaries = []
        for run_flow, pattern in (
            (project.train_model, "work/*"),
            (project.score_consumers, "scores/*.parquet"),
        ):
            extra_worker = start_dask_process(stack, tmp_path, *worker_arguments)
            client.wait_for_workers(2, timeout=60)
            kill_thread = start_kill_thread(
                lambda pattern=pattern: len(list(state_directory.glob(pattern))) >= 6, extra_worker
            )
            summaries.append(run_flow())
            kill_thread.join()
            assert extra_worker.wait(10) == -signal.SIGKILL
            wait_until(lambda: len(client.nthreads()) == 1)

    assert summaries[0]["theta"] == pytest.approx(theta, rel=1e-9)
    assert summaries[1]["rows"] == rows
    assert project.execute_sql(SCORES_QUERY) == local_project.execute_sql(SCORES_QUERY)


def test_dask_local_setting_scores_on_local_cluster(project):
    project.append_settings('\n[compute]\ndask = "local"\n')
    result = project.run_in_subprocess("score")
    assert (result.exit_code, result.stderr) == (0, "")
    assert project.read_member_ids() == project.compute_luxury_ids(make_consumers())
