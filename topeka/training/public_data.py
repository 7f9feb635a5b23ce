"""Downloads and parses the public files that a project trains from."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from topeka.config.project import Project
from topeka.config.settings import Settings
from topeka.datasets.area_incomes import read_area_lookup
from topeka.datasets.download import CachedFile, fetch_files
from topeka.datasets.occupation_catalog import read_occupation_catalog
from topeka.datasets.public_files import (
    AREA_INCOMES,
    OCCUPATION_CODES,
    PublicFile,
    get_person_file,
    list_lookup_files,
)
from topeka.datasets.state_selection import select_states
from topeka.errors import log
from topeka.regression.lookups.areas import AreaLookup
from topeka.regression.lookups.occupation_fit import OccupationCatalog
from topeka.sources.files.inputs import Input, find_inputs


@dataclass(frozen=True)
class PublicData:
    """The public files that a project uses, and the lookups parsed from them.

    It is empty for a project with its own survey and no lookups.
    """

    files: list[CachedFile] = field(default_factory=list)
    person_files: list[Input] = field(default_factory=list)
    area_lookups: Mapping[str, AreaLookup] = field(default_factory=dict)  # by feature
    occupation_catalogs: Mapping[str, OccupationCatalog] = field(default_factory=dict)

    @property
    def references(self) -> dict[str, AreaLookup | OccupationCatalog]:
        return {**self.area_lookups, **self.occupation_catalogs}

    @property
    def checksums(self) -> dict[str, str]:
        return {cached.file.name: cached.sha256 for cached in self.files}

    @property
    def credits(self) -> list[str]:
        return list(dict.fromkeys(cached.file.publisher.credit for cached in self.files))

    def find_training_inputs(self, project: Project) -> list[Input]:
        """Return the Census person files if there are any, or else the `[training]` inputs."""
        return self.person_files or find_inputs(project.settings.training, project.root)


def list_person_files(settings: Settings) -> list[PublicFile]:
    """Return each training state's Census person file, or [] without `training.dataset`."""
    training = settings.training
    if not training.dataset:
        return []
    if not (states := list(training.states)):
        selection = select_states({}, training.year, settings.feature_types)
        states = selection.states
        if selection.skipped:
            log.warning("Skipped %s: not found in TOPEKA_MIRROR.", ", ".join(selection.skipped))
    return [get_person_file(training.year, state) for state in states]


def load_public_data(settings: Settings) -> PublicData:
    """Download the uncached public files, and parse those that the features' lookups need."""
    person_files = list_person_files(settings)
    files = fetch_files([*person_files, *list_lookup_files(settings.feature_types)])
    paths = {cached_file.file: cached_file.path for cached_file in files}
    area_lookups, catalogs = {}, {}
    if AREA_INCOMES in paths:
        lookup = read_area_lookup(paths[AREA_INCOMES])
        area_lookups = {
            name: lookup for name, feature in settings.features.items() if feature.type == "area"
        }
    if OCCUPATION_CODES in paths:
        catalog = read_occupation_catalog(paths)
        catalogs = {
            name: catalog
            for name, feature in settings.features.items()
            if feature.type == "occupation"
        }
    inputs = [Input(file.name, str(paths[file])) for file in person_files]
    return PublicData(files, inputs, area_lookups, catalogs)
