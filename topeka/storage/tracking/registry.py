"""MLflow's model registry: the versions of a project's model, their tags, and the alias."""

from dataclasses import dataclass
from typing import Any

from topeka.config.project import Project
from topeka.storage.tracking.mlflow_store import has_store, open_mlflow_client

ALIAS = "champion"


@dataclass(frozen=True)
class Version:
    """A registered model version, with the values of its tags."""

    number: int
    run_id: str
    fingerprint: str | None  # of the data and the settings
    promoted: bool | None  # None when a run was killed before it could decide
    reason: str
    broken: bool
    replaced: int | None  # the champion when this version was evaluated or promoted
    rolled_back: bool
    has_served: bool


def get_aliased_version(project: Project, model: str) -> tuple[int, str] | None:
    """Return the number and run id of the version that the `champion` alias points to, or None."""
    if not has_store(project):
        return None
    with open_mlflow_client(project) as client:
        registered_models = client.search_registered_models(f"name = '{model}'")
        if not registered_models or ALIAS not in registered_models[0].aliases:
            return None
        version = client.get_model_version_by_alias(model, ALIAS)
    return int(version.version), str(version.run_id)


def list_versions(project: Project, model: str) -> list[Version]:
    """Return the registered versions of `model`, latest first."""
    if not has_store(project):
        return []
    with open_mlflow_client(project) as client:
        registered_versions = client.search_model_versions(f"name = '{model}'")
    promoted_by_tag = {"true": True, "false": False, None: None}
    versions = [
        Version(
            number=int(entry.version),
            run_id=str(entry.run_id),
            fingerprint=entry.tags.get("fingerprint"),
            promoted=promoted_by_tag.get(entry.tags.get("promoted")),
            reason=entry.tags.get("reason", ""),
            broken=entry.tags.get("broken") == "true",
            replaced=int(entry.tags["replaced"]) if "replaced" in entry.tags else None,
            rolled_back=entry.tags.get("rolled_back") == "true",
            has_served="rolled_back" in entry.tags or entry.tags.get("promoted") == "true",
        )
        for entry in registered_versions
    ]
    return sorted(versions, key=lambda version: -version.number)


def register_version(project: Project, model: str, run_id: str, fingerprint: str) -> int:
    """Register the logged model of `run_id` as a new version of `model`, and return its number.

    `fingerprint`, a hash of the training data and settings, is stored as a tag. If the run already
    has a version, as on a retry after a lost response, that number is returned.
    """
    if existing_versions := [
        version for version in list_versions(project, model) if version.run_id == run_id
    ]:
        return existing_versions[0].number
    with open_mlflow_client(project) as client:
        if not client.search_registered_models(f"name = '{model}'"):
            client.create_registered_model(model)
        outputs: Any = client.get_run(run_id).outputs
        logged_model = client.get_logged_model(outputs.model_outputs[-1].model_id)
        # A registry on another server could not look up a models:/ address.
        source, tags = logged_model.artifact_location, {"fingerprint": fingerprint}
        new_version = client.create_model_version(
            model, source, run_id, tags, model_id=logged_model.model_id
        )
        return int(new_version.version)


def move_alias(project: Project, model: str, version: int) -> None:
    """Point the `champion` alias of `model` to `version`."""
    with open_mlflow_client(project) as client:
        client.set_registered_model_alias(model, ALIAS, str(version))


def set_version_tags(project: Project, model: str, version: int, **tags: str | int | bool) -> None:
    """Set `tags` on a model version in the given order, each truncated to 5,000 characters."""
    with open_mlflow_client(project) as client:
        for name, value in tags.items():
            text = str(value).lower() if isinstance(value, bool) else str(value)
            client.set_model_version_tag(model, str(version), name, text[:5000])
