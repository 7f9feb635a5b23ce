"""Classifying database errors as transient or permanent."""

import re

# SQLSTATE prefixes: a lost connection, a conflict between transactions, exhausted resources,
# a lock that is not available, and a cancelled statement or a server that is shutting down.
_TRANSIENT_STATES = ("08", "40", "53", "55P03", "57")
_TRANSIENT_SQLITE_CODES = ("SQLITE_BUSY", "SQLITE_LOCKED")
# Every DB-API driver gives these names to its errors about the connection.
_CONNECTION_ERRORS = {"OperationalError", "InterfaceError"}


def is_transient_error(error: BaseException) -> bool:
    """Return whether the operation that raised the driver's `error` may succeed on a retry."""
    if state := getattr(error, "sqlstate", None):
        return str(state).startswith(_TRANSIENT_STATES)
    if code := getattr(error, "sqlite_errorname", None):
        return str(code).startswith(_TRANSIENT_SQLITE_CODES)
    if isinstance(error, OSError):  # the only error that ADBC raises for an interrupted stream
        return "ERROR:  " not in str(error)  # the prefix of a statement error from the server
    is_connection_error = any(base.__name__ in _CONNECTION_ERRORS for base in type(error).__mro__)
    return is_connection_error and not is_login_failure(error)


def is_login_failure(error: BaseException) -> bool:
    """Return whether `error` is a rejected login, by its message, as drivers give no code."""
    if getattr(error, "sqlstate", None) or hasattr(error, "sqlite_errorname"):
        return False
    return bool(re.search("(?i)password|authenticat|does not exist|denied|pg_hba", str(error)))
