"""Reading secrets from the environment, and keeping them out of messages."""

import os
import re

from topeka.errors import SettingsError


def redact_url_credentials(text: str) -> str:
    """Remove the user name and password from any URL in `text`."""
    return re.sub(r"://\S*@", "://", text)


def is_variable_name(text: str) -> bool:
    """Return whether `text` is an identifier, as the name of an environment variable is.

    A message may quote a setting such as `url_env` only if so, because a URL typed in place of the
    name may contain a password.
    """
    return text.isidentifier()


def read_secret(variable: str) -> str:
    """Return the environment variable `variable`. Raises SettingsError if it is unset or empty."""
    if not os.environ.get(variable):
        display_name = variable if is_variable_name(variable) else "that the settings name"
        raise SettingsError(
            f"The environment variable {display_name} is not set. Set it to the URL."
        )
    return os.environ[variable]
