"""Prefect API calls for version checks, work pools, schedules and the run history."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime

import httpx
from packaging.version import Version
from prefect import get_client
from prefect.client.base import ServerType
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas import filters
from prefect.client.schemas.actions import WorkPoolCreate
from prefect.client.schemas.objects import StateType
from prefect.client.schemas.sorting import FlowRunSort
from prefect.exceptions import ObjectAlreadyExists
from prefect.states import Crashed

from topeka.errors import TopekaError, build_prefect_error
from topeka.storage.files import FLOWS

MIN_SERVER_VERSION = "3.6.14"  # the first that accepts the handshake of the client's event socket
MAX_RETAINED_RUNS = 100


@contextmanager
def open_client() -> Iterator[SyncPrefectClient]:
    """Yield a synchronous Prefect client, and convert its HTTP errors to TopekaError."""
    try:
        with get_client(sync_client=True) as client:
            yield client
    except httpx.HTTPError as error:
        if isinstance(error, httpx.HTTPStatusError) and error.response.status_code == 401:
            raise TopekaError(
                "The Prefect server rejected the credentials (HTTP 401). For a team's server, set "
                "PREFECT_API_AUTH_STRING or PREFECT_API_KEY. If .topeka/secret has changed, "
                "restart `topeka up`."
            ) from None
        raise build_prefect_error(error) from None


def require_server() -> None:
    """Raise TopekaError if the Prefect server is unreachable or older than MIN_SERVER_VERSION."""
    with open_client() as client:
        if client.server_type == ServerType.CLOUD:
            client.hello()
        elif Version(version := client.api_version()) < Version(MIN_SERVER_VERSION):
            raise TopekaError(
                f"The Prefect server at PREFECT_API_URL is version {version}, which does not "
                f"record this client's task runs. Upgrade it to {MIN_SERVER_VERSION} or later, or "
                "unset that variable."
            )


def delete_old_flow_runs() -> None:
    """Delete up to 20 flow runs beyond the latest MAX_RETAINED_RUNS, with their artifacts.

    A temporary server does not run Prefect's own cleanup of old runs.
    """
    unscheduled_filter = _build_state_filter(
        *(state for state in StateType if state != StateType.SCHEDULED)
    )
    with open_client() as client:
        # A few at a time, so that a long history does not delay one run.
        for run in client.read_flow_runs(
            flow_run_filter=unscheduled_filter,
            sort=FlowRunSort.START_TIME_DESC,
            offset=MAX_RETAINED_RUNS,
            limit=20,
        ):
            artifact_filter = filters.ArtifactFilter(
                flow_run_id=filters.ArtifactFilterFlowRunId(any_=[run.id])
            )
            for artifact in client.read_artifacts(artifact_filter=artifact_filter):
                client.delete_artifact(artifact.id)
            client.delete_flow_run(run.id)


def create_work_pool(name: str) -> None:
    """Create the process work pool `name`, unless it exists.

    This uses Prefect's Python client, because `prefect work-pool create` fetches from GitHub.
    """
    from prefect.workers.process import ProcessWorker

    template = ProcessWorker.get_default_base_job_template()
    with open_client() as client, suppress(ObjectAlreadyExists):
        client.create_work_pool(
            WorkPoolCreate(name=name, type="process", base_job_template=template)
        )


def mark_crashed_runs() -> None:
    """Mark every running, pending or cancelling flow run as crashed.

    Call this on a server that has just started, where such runs ended with the previous server.
    """
    active_filter = _build_state_filter(StateType.RUNNING, StateType.PENDING, StateType.CANCELLING)
    with open_client() as client:
        for run in client.read_flow_runs(flow_run_filter=active_filter):
            client.set_flow_run_state(run.id, Crashed(message="Its process ended."), force=True)


def fetch_next_run_times(project_name: str) -> dict[str, datetime]:
    """Return the start time of the next scheduled run of each of the project's flows."""
    start_times: dict[str, datetime] = {}
    with open_client() as client:
        for flow in FLOWS:
            name_filter = filters.DeploymentFilterName(any_=[f"{project_name}-{flow}"])
            for run in client.read_flow_runs(
                flow_run_filter=_build_state_filter(StateType.SCHEDULED),
                deployment_filter=filters.DeploymentFilter(name=name_filter),
                sort=FlowRunSort.EXPECTED_START_TIME_ASC,
                limit=1,
            ):
                if run.expected_start_time:
                    start_times[flow] = run.expected_start_time
    return start_times


def _build_state_filter(*states: StateType) -> filters.FlowRunFilter:
    type_filter = filters.FlowRunFilterStateType(any_=list(states))
    return filters.FlowRunFilter(state=filters.FlowRunFilterState(type=type_filter))
