"""Loading the champion, or another registered version, with its model card."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import date
from hashlib import sha256
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from pydantic import BaseModel, ConfigDict, Field

from topeka.config.model import Feature, Side
from topeka.config.project import Project
from topeka.errors import StoreError
from topeka.regression.model import Model
from topeka.regression.model_json import from_json
from topeka.sources.columns.features import FeatureColumns
from topeka.storage.tracking.mlflow_store import open_mlflow_client
from topeka.storage.tracking.registry import Version, get_aliased_version, list_versions
from topeka.storage.tracking.run_search import is_run_purged, is_version_purged


class ModelCard(BaseModel):
    """The metadata stored with a model: its settings, its metrics and the promotion decision."""

    model_config = ConfigDict(populate_by_name=True)

    target: str
    features: dict[str, Feature]
    # A digest of the settings whose change is deliberate.
    settings_digest: str = Field(validation_alias="recipe", serialization_alias="recipe")
    rows: dict[str, int]
    equation: str
    metrics: dict[str, float | None]
    charts: dict[str, Any]
    promoted: bool
    reason: str
    baseline: dict[str, Any] | None = None  # see evaluation/baseline.py
    conversions: dict[str, str] = {}  # of the training source
    consumer_conversions: dict[str, str] = {}
    consumer_accuracy: Mapping[str, Any] | None = None  # see evaluation/consumer_accuracy.py
    credits: list[str] = []  # for the public data behind the model

    def find_unchanged_features(self, project: Project) -> set[str]:
        """Return the features whose type and conversion in `project` are as at training time."""
        current_features = project.settings.features
        digests = compute_conversion_digests(project.root, current_features, "training")
        return {
            name
            for name, feature in self.features.items()
            if name in current_features
            and (current_features[name].type, digests.get(name))
            == (feature.type, self.conversions.get(name))
        }


@dataclass(frozen=True)
class Champion:
    """A registered model version, loaded with its model card."""

    version: int
    run_id: str
    model: Model
    card: ModelCard


def compute_conversion_digests(
    root: Path, features: Mapping[str, Feature], side: Side
) -> dict[str, str]:
    """Return, by feature, a hash of the settings and map entries that convert its values.

    `side` selects the training or the consumer source, and map files are relative to `root`.
    Features without a conversion are omitted.
    """
    source = FeatureColumns(side, features, root, date.min)
    conversions = {
        name: source.build_feature_column(name, name).conversion for name in source.features
    }
    return {
        name: sha256(conversion.model_dump_json(exclude_defaults=True).encode()).hexdigest()[:16]
        for name, conversion in conversions.items()
        if conversion
    }


def get_model_name(project: Project) -> str:
    """Return the name of the project's registered model in MLflow."""
    return f"{project.name}-salary"


def get_champion_version(project: Project) -> tuple[int, str] | None:
    """Return the version number and run id that the `champion` alias points to, or None."""
    return get_aliased_version(project, get_model_name(project))


def find_champion(project: Project) -> Champion | None:
    """Load the champion, or return None if there is none."""
    version_and_run = get_champion_version(project)
    return version_and_run and _load_version(project, *version_and_run)


def require_version(project: Project, number: int | None = None) -> Champion:
    """Load version `number`, or the champion if None. Raises StoreError if it does not exist."""
    if number is None and (champion := find_champion(project)):
        return champion
    name = get_model_name(project)
    versions = {version.number: version for version in list_versions(project, name)}
    if number is not None:
        return _load_version(project, number, get_version(project, number, versions).run_id)
    if any(version.has_served for version in versions.values()):
        raise StoreError(
            f"The alias `champion` was removed from {name}. Assign it to the previous champion "
            "with `topeka rollback`, or to another version with `topeka rollback VERSION`. "
            f"{format_version_list(versions)}"
        )
    raise StoreError(f"The model {name} has no champion yet. Run `topeka train` first.")


def get_version(project: Project, number: int, versions: Mapping[int, Version]) -> Version:
    """Return version `number` from `versions`. Raises StoreError if it is purged or unknown."""
    if number in versions:
        return versions[number]
    if is_version_purged(project, number):
        raise StoreError(
            f"Version {number} of {get_model_name(project)} was deleted, because its training data "
            f"may have included a person who was erased. {format_version_list(versions)}"
        )
    raise StoreError(
        f"{get_model_name(project)} has no version {number}. {format_version_list(versions)}"
    )


def format_version_list(versions: Mapping[int, Version]) -> str:
    """Return a sentence that lists up to 20 version numbers, for error messages."""
    return f"Versions: {', '.join(map(str, list(versions)[:20])) or 'none yet'}."


def _load_version(project: Project, number: int, run_id: str) -> Champion:
    model = read_model(project, run_id, "model.json")
    return Champion(number, run_id, model, read_card(project, run_id))


def read_card(project: Project, run_id: str) -> ModelCard:
    """Load the model card of the MLflow run `run_id`."""
    return _load_artifact(project, run_id, "card.json", ModelCard.model_validate_json)


def read_model(project: Project, run_id: str, name: str) -> Model:
    """Load the model in the artifact `name` of the MLflow run `run_id`."""
    return _load_artifact(project, run_id, name, from_json)


def _load_artifact[T](project: Project, run_id: str, name: str, parse: Callable[[str], T]) -> T:
    """Download the artifact `name` of the run `run_id`, and return `parse` of its text.

    Raises StoreError if that fails, with a specific message if the model was deleted after an
    erasure.
    """
    try:
        return _parse_artifact(project, run_id, name, parse)
    except StoreError:
        if not is_run_purged(project, run_id):
            raise
    raise StoreError(
        f"The model of the MLflow run {run_id} was deleted, because its training data may have "
        "included a person who was erased. Run `topeka score` to score with the current champion."
    )


def _parse_artifact[T](project: Project, run_id: str, name: str, parse: Callable[[str], T]) -> T:
    with open_mlflow_client(project) as client, TemporaryDirectory() as directory:
        cause = "It is missing"
        if name in (artifact.path for artifact in client.list_artifacts(run_id)):
            path = Path(client.download_artifacts(run_id, name, directory))
            try:
                return parse(path.read_text(encoding="utf-8"))
            except ValueError as error:
                cause = str(error).partition("\n")[0].rstrip(".")
    raise StoreError(
        f"Cannot load {name} of the MLflow run {run_id}. {cause}. Restore it from a backup, "
        "choose another version with `topeka rollback`, or run `topeka train --force`."
    )
