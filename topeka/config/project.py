"""Loading a project from its topeka.toml, and locating its directories."""

import tomllib
from dataclasses import dataclass
from pathlib import Path

from pydantic import (
    ValidationError,
)

from topeka.config.consumers import Consumers
from topeka.config.settings import Settings, StoreSettings
from topeka.errors import SettingsError


@dataclass(frozen=True)
class Project:
    """The path of a settings file, and its contents."""

    config: Path
    settings: Settings

    @property
    def root(self) -> Path:
        return self.config.parent

    @property
    def name(self) -> str:
        return self.settings.project.name

    @property
    def state_directory(self) -> Path:
        return self.root / ".topeka"

    @property
    def consumers(self) -> Consumers:
        """The [consumers] section. Raises SettingsError if there is none."""
        if self.settings.consumers is None:
            raise SettingsError("The settings have no [consumers]. Add it, with source and id.")
        return self.settings.consumers

    def copy_with_local_store(self) -> Project:
        """Return a copy of the project that ignores [store] and uses the default local database."""
        return Project(self.config, self.settings.model_copy(update={"store": StoreSettings()}))

    def ensure_directory(self, name: str = "") -> Path:
        """Return the subdirectory `name` of the state directory, and create both if necessary.

        The state directory's permissions are restricted to its owner.
        """
        self.state_directory.mkdir(mode=0o700, exist_ok=True)
        if self.state_directory.stat().st_mode & 0o077:  # as after a copy or a restore
            self.state_directory.chmod(0o700)
        (self.state_directory / name).mkdir(exist_ok=True)
        return self.state_directory / name


def resolve_config_path(config: Path) -> Path:
    """Return the absolute path of the settings file, given that file or its directory."""
    path = config / "topeka.toml" if config.is_dir() else config
    return path.parent.resolve() / path.name


def load_project(config: Path) -> Project:
    """Read the settings at `config`. Raises SettingsError if they are missing or invalid."""
    path = resolve_config_path(config)
    try:
        settings = Settings(**tomllib.loads(path.read_text(encoding="utf-8-sig")))
    except FileNotFoundError:
        raise SettingsError(
            f"There are no settings at {path}. Run `topeka init` or `topeka demo`, or use --config."
        ) from None
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise SettingsError(f"{path} is not valid TOML in UTF-8: {error}.") from None
    except RecursionError:
        raise SettingsError(
            f"{path} has arrays, tables or dotted keys that are nested too deeply to parse. "
            "Remove the extra levels."
        ) from None
    except ValidationError as error:
        validation_errors = [
            (".".join(map(str, detail["loc"])), detail["msg"].removeprefix("Value error, "))
            for detail in error.errors()
        ]
        lines = [f"{key}: {message}" if key else message for key, message in validation_errors]
        raise SettingsError(f"Please correct {path}. " + "\n".join(lines)) from None
    return Project(path, settings)
