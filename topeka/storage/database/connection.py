"""Connections to a project's tables in SQLite or PostgreSQL, migrated to the current format."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import sqlalchemy as sa

from topeka.config.credentials import read_secret
from topeka.config.project import Project
from topeka.config.settings import DEFAULT_NAME
from topeka.errors import SettingsError, StoreError, TopekaError, TransientError
from topeka.sources.formats.sql.errors import is_transient_error
from topeka.storage.files import create_lock, sync_to_disk, write_atomically

FORMAT = "4"
LOCAL_FILE = "audience.db"
TARGET, CONTROL = "target_audience", "control_group"
TABLES = (TARGET, CONTROL, "audience_history", "quarantine")
_MIGRATION_LOCK = 0x70_7065_6B61  # arbitrary, but the same in every release


@contextmanager
def open_transaction(project: Project, write: bool = False) -> Iterator[sa.Connection]:
    """Yield a connection in a transaction, which commits unless the block raises.

    Pass `write` if the block changes data. SQLite then takes its write lock at once. Otherwise, all
    queries in the block see the same state of the database.
    """
    with open_connection(project) as connection:
        _begin_transaction(connection, write)
        yield connection
        connection.commit()


@contextmanager
def open_connection(project: Project) -> Iterator[sa.Connection]:
    """Yield a connection to the project's database, with no open transaction.

    The tables are first created or migrated. Raises StoreError if they belong to another project.
    Database errors in the block are converted to StoreError or TransientError.
    """
    engine = _create_engine(project)
    try:
        with engine.connect() as connection:
            _prepare_database(connection, project)
            yield connection
    except sa.exc.DBAPIError as error:
        raise _convert_database_error(error.orig or error, project) from None
    except engine.dialect.loaded_dbapi.Error as error:  # bulk loads call the driver directly
        raise _convert_database_error(error, project) from None


def has_database(project: Project) -> bool:
    """Return whether the project already has a database, without creating one.

    For PostgreSQL, this tests only whether the project's state directory exists.
    """
    if project.settings.store.url_env:
        return project.state_directory.exists()
    return (project.state_directory / LOCAL_FILE).exists()


def list_stores(project: Project) -> list[Project]:
    """Return one Project for each database that holds data of `project`.

    The first is `project` itself. If it has moved to PostgreSQL, a copy that uses its old SQLite
    file follows, because that file still contains personal data and tombstones. Databases that do
    not exist are omitted.
    """
    stores = (
        [project, project.copy_with_local_store()] if project.settings.store.url_env else [project]
    )
    return list(filter(has_database, stores))


def get_project_id(project: Project) -> str:
    """Return the random id that distinguishes `project` from other projects of the same name.

    The id is generated on first use and stored in the state directory, so copies of the project
    share it. [store] project_id overrides it.
    """
    path = project.state_directory / "project-id"
    with create_lock(project, "project-id"):
        if not path.exists():
            with write_atomically(path) as temporary_path:
                temporary_path.write_text(secrets.token_hex(16))
            sync_to_disk(project.state_directory)
    return project.settings.store.project_id or path.read_text()


def execute_sql(
    connection: sa.Connection, sql: str, **values: Any
) -> sa.CursorResult[*tuple[Any, ...]]:
    """Execute `sql` with `values` as its named parameters."""
    return connection.execute(sa.text(sql), values)


def compact_database(project: Project) -> bool:
    """Vacuum deleted rows from the database's files. Return False if a reader prevents it."""
    with open_connection(project) as connection:
        if connection.dialect.name != "sqlite":
            schema = execute_sql(connection, "SELECT quote_ident(current_schema())").scalar_one()
            connection.commit()
            names = [f"{schema}.{table}" for table in (*TABLES, "topeka_former_contacts")]
            connection.execution_options(isolation_level="AUTOCOMMIT")
            connection.exec_driver_sql(f"VACUUM {', '.join(names)}")
            return True
        execute_sql(connection, "VACUUM")
        execute_sql(connection, "PRAGMA busy_timeout = 5000")
        return not execute_sql(connection, "PRAGMA wal_checkpoint(TRUNCATE)").scalar()


def _create_engine(project: Project) -> sa.Engine:
    """Create an engine for the project's SQLite file, or the PostgreSQL URL in [store] url_env."""
    options: dict[str, Any] = {"poolclass": sa.NullPool, "hide_parameters": True}
    variable = project.settings.store.url_env
    if not variable:
        url = sa.URL.create("sqlite", database=str(project.ensure_directory() / LOCAL_FILE))
        # With no isolation level the driver issues no BEGIN, so DDL can be transactional too.
        arguments: dict[str, Any] = {"timeout": 60, "isolation_level": None}
        return sa.create_engine(url, connect_args=arguments, **options)
    try:
        url = sa.make_url(read_secret(variable))
        if not url.drivername.startswith("postgres") or "@" in (url.host or ""):
            raise ValueError
        url = url.set(drivername="postgresql+psycopg")
        arguments = {
            "connect_timeout": 10,
            "prepare_threshold": None,
        }  # a connection pooler may switch sessions
        engine = sa.create_engine(url, connect_args=arguments, **options)
        sa.event.listen(engine, "begin", partial(_configure_postgres_transaction, project))
        return engine
    except sa.exc.ArgumentError, ValueError:
        raise SettingsError(
            f"{variable} must hold a URL such as postgresql://user:password@host/database, "
            "with any @ in the password written as %40."
        ) from None
    except ImportError:
        raise SettingsError("PostgreSQL needs the extra `postgres`. Install it.") from None


def _configure_postgres_transaction(project: Project, connection: sa.Connection) -> None:
    """Set the search path, time zone and date style for the current PostgreSQL transaction.

    Behind a connection pooler each transaction may get a different session, so session settings
    cannot be used.
    """
    schema = "DEFAULT" if project.name == DEFAULT_NAME else f'"{project.name}"'
    driver: Any = connection.connection.driver_connection
    if not driver.autocommit:
        settings = f"search_path TO {schema}", "TIME ZONE 'UTC'", "DateStyle TO ISO"
        driver.execute("; ".join(f"SET LOCAL {setting}" for setting in settings))


def _begin_transaction(connection: sa.Connection, write: bool) -> None:
    if connection.dialect.name == "sqlite":
        execute_sql(connection, "BEGIN IMMEDIATE" if write else "BEGIN")
    elif not write:
        execute_sql(connection, "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")


def _prepare_database(connection: sa.Connection, project: Project) -> None:
    """Migrate the tables if necessary, and raise StoreError if they belong to another project."""
    if connection.dialect.name == "sqlite":
        execute_sql(connection, "PRAGMA cache_size = -65536")
    if _read_format_version(connection) != FORMAT:
        with create_lock(project, "tables"):
            _migrate_tables(connection, project)
    name, owner = execute_sql(connection, "SELECT project, project_id FROM topeka_state").one()
    if project.settings.store.url_env and (name, owner) != (project.name, get_project_id(project)):
        project_id_hint = (
            " If they belong to this project and were created from another directory, "
            f'set [store] project_id = "{owner}".'
        )
        raise StoreError(
            f"The tables in {_describe_database(project)} belong to another project, named "
            f"'{name}'. Choose another [project] name or another database."
            + (project_id_hint if name == project.name else "")
        )
    connection.commit()


def _read_format_version(connection: sa.Connection) -> str | None:
    """Return the tables' format version, or None. Raises StoreError if it is too new."""
    if not sa.inspect(connection).has_table("topeka_format"):
        return None
    version = str(execute_sql(connection, "SELECT version_num FROM topeka_format").scalar_one())
    if not version.isdigit() or int(version) > int(FORMAT):
        raise StoreError(
            f"The tables have format {version}, from a newer release of Topeka. "
            f"This release supports up to format {FORMAT}. Upgrade Topeka."
        )
    return version


def _migrate_tables(connection: sa.Connection, project: Project) -> None:
    """Create or upgrade the tables to FORMAT with Alembic, in one transaction."""
    from alembic import command, config

    if connection.dialect.name == "sqlite":
        execute_sql(connection, "PRAGMA page_size = 16384")
        execute_sql(connection, "PRAGMA journal_mode = WAL")
        _begin_transaction(connection, write=True)
    else:
        execute_sql(connection, f"SELECT pg_advisory_xact_lock({_MIGRATION_LOCK})")
        if project.name != DEFAULT_NAME and not sa.inspect(connection).has_schema(project.name):
            execute_sql(connection, f'CREATE SCHEMA "{project.name}"')
    if _read_format_version(connection) is None:
        for table in filter(sa.inspect(connection).has_table, TABLES):
            raise StoreError(
                f"The table {table} in {_describe_database(project)} belongs to another project or "
                "program. Choose another [project] name or another database."
            )
    owner = {"project": project.name, "project_id": get_project_id(project)}
    attributes = {"connection": connection, "owner": owner, "project": project}
    settings = config.Config(attributes=attributes)
    settings.set_main_option("script_location", "topeka.storage:migrations")
    command.upgrade(settings, FORMAT)
    connection.commit()


def _describe_database(project: Project) -> str:
    variable = project.settings.store.url_env
    return f"the database at ${variable}" if variable else f".topeka/{LOCAL_FILE}"


def _convert_database_error(error: BaseException, project: Project) -> TopekaError:
    """Convert a driver error to a TopekaError whose message has no password and no row data."""
    # Later lines of a driver's message can quote rows.
    cause = str(error).partition("\n")[0]
    if variable := project.settings.store.url_env:
        cause = cause.replace(sa.make_url(os.environ[variable]).password or "\0", "***")
    message = (
        f"Cannot use {_describe_database(project)}: {cause}. No data was lost. "
        "Fix the cause and run the command again."
    )
    return TransientError(message) if is_transient_error(error) else StoreError(message)
