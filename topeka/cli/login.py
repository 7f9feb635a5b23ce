"""The login instructions that `topeka up` and `topeka dashboard` print."""

import shlex
import sys

from topeka.config.project import Project
from topeka.services.credentials import build_mlflow_credentials, build_prefect_credentials
from topeka.services.secret import USERNAME, format_auth_string, get_secret_path, read_secret


def format_login_instructions(
    project: Project, prefect_origin: str | None, mlflow_origin: str | None
) -> list[str]:
    """Return lines with the servers' credentials and the environment variables for scripts.

    `prefect_origin` and `mlflow_origin` are the servers' base URLs, each None if the command did
    not start that server. The password is included only if standard output is a terminal.
    """
    if not (prefect_origin or mlflow_origin):
        return []
    path = shlex.quote(str(get_secret_path(project)))
    # Output that is not a terminal is usually a log, such as systemd's journal.
    secret = read_secret(project) if sys.stdout.isatty() else None
    password, substitution = secret or "SECRET", f"$(cat {path})"
    lines = ["", "To log in" + (":" if secret else f", with SECRET from `cat {path}`:")]
    variables: dict[str, str] = {}
    if prefect_origin:
        lines.append(f"  Prefect  password {format_auth_string(password)}")
        variables["PREFECT_API_URL"] = f"{prefect_origin}/api"
        variables |= build_prefect_credentials(substitution)
    if mlflow_origin:
        lines.append(f"  MLflow   username {USERNAME}, password {password}")
        variables["MLFLOW_TRACKING_URI"] = mlflow_origin
        variables |= build_mlflow_credentials(substitution)
    lines.append("For your own scripts (Topeka's commands need none of these):")
    return lines + [f'  export {name}="{value}"' for name, value in variables.items()]
