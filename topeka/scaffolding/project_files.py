"""Writing a new project's files, without overwriting any existing file."""

from collections.abc import Iterable, Mapping
from importlib.resources import files
from pathlib import Path

from topeka.errors import SettingsError
from topeka.storage.files import write_atomically

PROJECT_FILES = ("topeka.toml", "prefect.yaml")


def validate_files_absent(root: Path, names: Iterable[str] = PROJECT_FILES) -> None:
    """Raise SettingsError if any of `names` exists in `root`."""
    for path in (root / name for name in names):
        if path.exists() or path.is_symlink():
            raise SettingsError(f"{path} exists and was not overwritten. Use another directory.")


def write_project(root: Path, settings: str, extra_files: Mapping[str, str]) -> None:
    """Write `settings` as topeka.toml, the default prefect.yaml, and `extra_files` to `root`.

    `extra_files` maps relative paths to their text. If any of the files exists, raises
    SettingsError and writes nothing.
    """
    schedules = (files("topeka.scaffolding") / "prefect.yaml").read_text(encoding="utf-8")
    file_contents = {**extra_files, "prefect.yaml": schedules, "topeka.toml": settings}
    validate_files_absent(root, file_contents)
    for name, text in file_contents.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        with write_atomically(root / name) as temporary_path:
            temporary_path.write_text(text, encoding="utf-8")
