"""The Prefect artifacts that hold a project's run summaries."""

import re
import sqlite3
from contextlib import closing
from itertools import count

from prefect.client.schemas.actions import ArtifactUpdate
from prefect.client.schemas.filters import ArtifactFilter, ArtifactFilterKey

from topeka.config.project import Project
from topeka.services.schedules import open_client
from topeka.storage.database.vacuum import vacuum_sqlite_file
from topeka.storage.files import RETRAINING

TRIAL = "trial"
_PAGE_SIZE = 100
_EQUATION = re.compile(r"salary \\*=")  # plain, or escaped for Markdown


def make_artifact_key(project: Project, kind: str) -> str:
    """Return the Prefect artifact key of the project's run summaries of one `kind`.

    `kind` is a flow's name, or "trial" for retrainings with `--no-promote`.
    """
    return f"{project.name}-{kind}".lower().replace("_", "-")


def delete_equation_artifacts(project: Project) -> None:
    """Delete the project's Prefect artifacts that contain a model's equation.

    Earlier releases wrote the equation into the retraining summaries, and its coefficients can
    reveal an erased person's salary. Copies in the local Prefect database's events are deleted too.
    """
    keys = [make_artifact_key(project, kind) for kind in (RETRAINING, TRIAL)]
    key_filter = ArtifactFilter(key=ArtifactFilterKey(any_=keys))
    artifact_ids = []
    with open_client() as client:
        for offset in count(0, _PAGE_SIZE):
            page = client.read_artifacts(
                artifact_filter=key_filter, limit=_PAGE_SIZE, offset=offset
            )
            artifact_ids += [item.id for item in page if _EQUATION.search(str(item.data))]
            if len(page) < _PAGE_SIZE:
                break
        # All are emptied first, because a deletion emits an event that has an artifact's data.
        for artifact_id in artifact_ids:
            client.update_artifact(artifact_id, ArtifactUpdate(data=""))
        for artifact_id in artifact_ids:
            client.delete_artifact(artifact_id)
    _delete_local_events(project)


def _delete_local_events(project: Project) -> None:
    """Delete the artifact events from the project's own Prefect database, if it has one.

    These events contain copies of the artifacts' data. Prefect's API cannot delete events, so this
    edits the SQLite file directly and then vacuums it.
    """
    path = project.state_directory / "prefect" / "prefect.db"
    if not path.with_name("created").exists():
        return
    with closing(sqlite3.connect(path, timeout=60)) as database, database:
        events = "FROM events WHERE event LIKE 'prefect.artifact-collection.%'"
        database.execute(f"DELETE FROM event_resources WHERE event_id IN (SELECT id {events})")
        database.execute(f"DELETE {events}")
    vacuum_sqlite_file(path)
