"""The executors that process batches: this process's threads, or a Dask cluster."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import partial

from threadpoolctl import threadpool_limits

from topeka.config.project import Project
from topeka.errors import SettingsError, TransientError
from topeka.parallel import Executor, map_in_order, map_in_threads
from topeka.services.processes import LOOPBACK, run_child_process


@contextmanager
def open_executor(project: Project) -> Iterator[Executor]:
    """Yield a Dask executor if [compute] dask is set, or else a thread executor."""
    cluster = project.settings.compute.dask
    executor_context = (
        _open_dask_executor(project, cluster) if cluster else nullcontext(map_in_threads)
    )
    # The batches already keep every core busy, and BLAS's own threads would spin against them.
    with threadpool_limits(1), executor_context as executor:
        yield executor


@contextmanager
def _run_local_cluster(project: Project) -> Iterator[str]:
    """Start a local Dask scheduler with worker subprocesses, and yield its address.

    The workers are started with Dask's command line. LocalCluster's own workers import the main
    script, so they would run a user's program again.
    """
    from distributed import LocalCluster

    scheduler = {"host": LOOPBACK, "dashboard_address": f"{LOOPBACK}:0"}
    with LocalCluster(n_workers=0, silence_logs=logging.CRITICAL, **scheduler) as cluster:
        command = ["distributed.cli.dask_worker", cluster.scheduler_address, "--nworkers", "auto"]
        command += ["--host", LOOPBACK, "--no-dashboard", "--dashboard-address", f"{LOOPBACK}:0"]
        with run_child_process(project, "Dask workers", command, {}):
            yield cluster.scheduler_address


@contextmanager
def _open_dask_executor(project: Project, cluster: str) -> Iterator[Executor]:
    """Yield an executor on `cluster`, which is "local" or the address of a Dask scheduler."""
    try:
        from prefect_dask.task_runners import DaskTaskRunner
    except ImportError:
        raise SettingsError("[compute] dask needs the extra `dask`. Install it.") from None
    address_context = _run_local_cluster(project) if cluster == "local" else nullcontext(cluster)
    with address_context as address, DaskTaskRunner(address=address) as runner:
        try:
            client = runner.client
            client.wait_for_workers(1, timeout=60)
        except OSError:
            raise TransientError(
                f"No Dask worker is available at {cluster}. Start one, or correct [compute] dask."
            ) from None
        thread_count = sum(client.nthreads().values())
        yield partial(map_in_order, partial(client.submit, pure=False), 2 * thread_count)
