"""The build step of prefect.yaml."""

from pathlib import Path

from topeka.config.project import load_project
from topeka.config.settings import DEFAULT_NAME


def this_project() -> dict[str, str]:
    """Return the name and the settings path of the project in the working directory."""
    config = Path("topeka.toml").resolve()
    name = load_project(config).name if config.exists() else DEFAULT_NAME
    return {"name": name, "config": str(config)}
