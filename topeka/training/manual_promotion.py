"""Sets the champion for `topeka promote` and `topeka rollback`, which bypass the gate."""

from topeka.config.project import Project
from topeka.errors import StoreError
from topeka.storage.files import RETRAINING, create_lock
from topeka.storage.tracking import registry
from topeka.storage.tracking.champion import (
    format_version_list,
    get_champion_version,
    get_model_name,
    get_version,
)
from topeka.storage.tracking.registry import Version
from topeka.training.promotion import move_champion_alias


def set_champion(project: Project, number: int | None, is_rollback: bool) -> tuple[int | None, int]:
    """Make version `number` the champion, or the previous champion if `number` is None.

    Returns the version numbers of the old champion, or None, and of the new one. If `number` is
    None, or if `is_rollback` is true and `number` is an earlier version, the old champion is tagged
    as rolled back, so that later rollbacks skip it. Raises StoreError if there is no such version.
    """
    name = get_model_name(project)
    with create_lock(project, RETRAINING):
        champion_number, _ = get_champion_version(project) or (None, None)
        versions = {version.number: version for version in registry.list_versions(project, name)}
        is_reverting = number is None or (is_rollback and number < (champion_number or 0))
        if number is None and not (number := _find_previous_champion(versions, champion_number)):
            raise StoreError(
                "No earlier version is available for a rollback. Specify a version. "
                f"{format_version_list(versions)}"
            )
        selected_version = get_version(project, number, versions)
        if champion_number and is_reverting:
            registry.set_version_tags(project, name, champion_number, rolled_back=True)
        move_champion_alias(project, number, None if is_reverting else champion_number)
        if selected_version.promoted is None:  # a trial, which now needs no evaluation
            registry.set_version_tags(project, name, number, promoted=True)
    return champion_number, number


def _find_previous_champion(versions: dict[int, Version], number: int | None) -> int | None:
    """Return the version that was the champion before version `number`, skipping rolled-back
    versions, or None if there is none.
    """
    if number is None:  # the alias was removed
        former_champions = (
            candidate for candidate, version in versions.items() if version.has_served
        )
        return max(
            (candidate for candidate in former_champions if not versions[candidate].rolled_back),
            default=None,
        )
    unvisited_versions = dict(versions)  # two versions may each have replaced the other
    while number:
        replaced_number = unvisited_versions.pop(number).replaced
        promoted_numbers = [
            candidate
            for candidate, version in unvisited_versions.items()
            if version.promoted and candidate < number
        ]
        number = (
            replaced_number
            if replaced_number in unvisited_versions
            else max(promoted_numbers, default=None)
        )
        if number and not unvisited_versions[number].rolled_back:
            return number
    return None
