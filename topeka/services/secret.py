"""The project's secret, which is the password of the servers that Topeka starts."""

import re
import secrets
from pathlib import Path

from topeka.config.project import Project
from topeka.storage.files import create_lock, write_atomically

USERNAME = "topeka"
_SECRET_FORMAT = re.compile(rb"[0-9a-f]{32}")


def get_secret_path(project: Project) -> Path:
    return project.state_directory / "secret"


def read_secret(project: Project) -> str | None:
    """Return the password of the project's servers, or None if its file is unreadable or malformed.

    Writes nothing.
    """
    try:
        content = get_secret_path(project).read_bytes().strip()
    except OSError:
        return None
    return content.decode() if _SECRET_FORMAT.fullmatch(content) else None


def ensure_secret(project: Project) -> str:
    """Return the secret, and generate it first if its file is unreadable or malformed."""
    path = get_secret_path(project)
    with create_lock(project, "secret"):
        if not (secret := read_secret(project)):
            secret = secrets.token_hex(16)
            with write_atomically(path) as temporary_path:
                temporary_path.touch(mode=0o600)
                temporary_path.write_text(f"{secret}\n")
        path.chmod(0o600)  # a copy or a restore can widen the mode
    return secret


def format_auth_string(secret: str) -> str:
    """Return `user:password`, as HTTP Basic authentication and Prefect's settings take it."""
    return f"{USERNAME}:{secret}"
