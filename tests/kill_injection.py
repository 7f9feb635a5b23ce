"""Run a command in a forked process that receives SIGKILL during one of its writes."""

import multiprocessing
import os
import re
import signal
import sys
import threading
from itertools import count

import sqlalchemy as sa

from topeka.cli.main import main
from topeka.storage.database import bulk

FORKSERVER_CONTEXT = multiprocessing.get_context("forkserver")
FORKSERVER_CONTEXT.set_forkserver_preload(
    [
        *(
            "topeka.flows.scoring",
            "topeka.flows.retraining",
            "topeka.cli.export",
            "topeka.cli.status",
        ),
        *("mlflow.store.tracking.sqlalchemy_store", "mlflow.store.model_registry.sqlalchemy_store"),
        *("mlflow.pyfunc", "pandera.backends.pandas.register", "psycopg", "pytest"),
    ]
)


def start_command(project, command_arguments, kill_at_write=None, delay=0.0):
    """Start a command, and return its process and a shared counter of the writes it has begun.

    File writes, database writes and commits are numbered from 1. If `kill_at_write` is set, the
    process is killed `delay` seconds after the write with that number begins, or just before the
    next write if that comes first.
    """
    write_counter = FORKSERVER_CONTEXT.RawValue("i")
    process_arguments = (
        str(project.root),
        project.build_arguments(*command_arguments),
        dict(os.environ),
        write_counter,
        kill_at_write,
        delay,
    )
    (process := FORKSERVER_CONTEXT.Process(target=_run_command, args=process_arguments)).start()
    return process, write_counter


def _run_command(root, arguments, environment, write_counter, kill_at_write, delay):
    write_numbers = count(1)

    def kill_process():
        os.kill(os.getpid(), signal.SIGKILL)

    def count_write():
        write_number = next(write_numbers)
        if kill_at_write and write_number > kill_at_write:
            kill_process()
        write_counter.value = write_number
        if write_number == kill_at_write:
            threading.Timer(delay, kill_process).start()

    os.environ.update(environment)
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    _intercept_file_writes(root, count_write)
    _intercept_database_writes(count_write)
    sys.exit(main(arguments))


def _intercept_file_writes(root, before_write):
    """Call `before_write` before each file write, rename or removal in `root`, except for locks."""

    def handle_audit_event(event, details):
        is_write = event == "open" and details[2] & (os.O_WRONLY | os.O_RDWR)
        if is_write or event in ("os.rename", "os.remove"):
            path = str(details[0])
            if path.startswith(root) and "/locks/" not in path:
                before_write()

    sys.addaudithook(handle_audit_event)


def _intercept_database_writes(before_write):
    """Call `before_write` before each write or commit to Topeka's and MLflow's databases.

    Bulk loads bypass SQLAlchemy, so they are patched separately.
    """

    def handle_statement(connection, cursor, statement, *_):
        if re.match(r"\s*(INSERT|UPDATE|DELETE|CREATE|ALTER|DROP|VACUUM)", statement):
            connection.info["has written"] = True
            before_write()

    def handle_commit(connection):
        if connection.info.pop("has written", False):
            before_write()

    def handle_bulk_load(connection, *arguments, original_load=bulk._execute_with_values):
        connection.info["has written"] = True
        before_write()
        original_load(connection, *arguments)

    sa.event.listen(sa.Engine, "before_cursor_execute", handle_statement)
    sa.event.listen(sa.Engine, "commit", handle_commit)
    bulk._execute_with_values = handle_bulk_load
