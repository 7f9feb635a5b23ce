"""A saved copy of the settings that are needed to report a failure.

With it, a run can record its failure and call the webhook even if topeka.toml cannot be loaded.
"""

import json
import tomllib
from pathlib import Path
from typing import Any

from topeka.config.project import Project, resolve_config_path
from topeka.config.section import Section
from topeka.config.settings import Monitor, ProjectSection, Settings, StoreSettings
from topeka.errors import log

_SECTIONS: dict[str, type[Section]] = {
    "project": ProjectSection,
    "store": StoreSettings,
    "monitor": Monitor,
}
_FALLBACK_FILE_NAME = "last-settings.json"


def save_fallback_settings(project: Project) -> None:
    """Save a copy of [project], [store] and [monitor] in the state directory, if they changed.

    These sections only name environment variables, so the copy contains no secret.
    """
    path = project.ensure_directory() / _FALLBACK_FILE_NAME
    text = project.settings.model_dump_json(include=set(_SECTIONS))
    if not path.exists() or path.read_text() != text:
        path.write_text(text)


def load_fallback_project(config: Path) -> Project | None:
    """Return a project with only [project], [store] and [monitor], even if `config` is invalid.

    Each section comes from the settings file if it is valid there, or else from the copy saved at
    the last run, or else from its defaults. Returns None if neither the settings file nor the copy
    exists.
    """
    path = resolve_config_path(config)
    fallback_path = path.parent / ".topeka" / _FALLBACK_FILE_NAME
    if not fallback_path.exists() and not path.is_file():
        return None
    sections: dict[str, Any] = {name: section_type() for name, section_type in _SECTIONS.items()}
    for file, parse in ((fallback_path, json.loads), (path, tomllib.loads)):
        for name, section_type in _SECTIONS.items():
            try:
                document = parse(file.read_text(encoding="utf-8-sig"))
                sections[name] = section_type.model_validate(document.get(name, sections[name]))
            except OSError, RecursionError, ValueError:
                log.info("[%s] cannot be read from %s.", name, file.name)
    return Project(path, Settings.model_construct(**sections))
