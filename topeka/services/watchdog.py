"""`python -m topeka.services.watchdog MODULE ARG…` runs MODULE until the parent process ends.

The parent holds this process's standard input open, and the system closes it even on SIGKILL.
"""

import gc
import os
import runpy
import signal
import sys
import threading


def _exit_with_parent(pipe: int) -> None:
    """Block until the parent closes `pipe`, and then kill this process group."""
    os.read(pipe, 1)
    os.killpg(os.getpid(), signal.SIGKILL)


if __name__ == "__main__":
    threading.Thread(target=_exit_with_parent, args=[os.dup(0)], daemon=True).start()
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    gc.set_threshold(50_000)  # the default spends a fifth of the start collecting imports
    del sys.argv[0]
    runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
