"""The entry point of the `topeka` command and of `python -m topeka`."""

import gc
import io
import os
import sys

from topeka.cli.main import main


def run() -> None:
    """Run the command-line interface and exit with its status.

    Process-wide settings (BLAS threads, garbage collection, stdout) are changed here and not in
    `main`, because library code must not change them.
    """
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # idle BLAS threads spin at start-up
    gc.set_threshold(50_000)  # imports make many objects and little garbage
    if isinstance(sys.stdout, io.TextIOWrapper):
        # The terminal's encoding may lack θ, or a character of the user's text.
        sys.stdout.reconfigure(errors="backslashreplace")
    exit_status = main()
    gc.freeze()  # skips the final garbage collection
    sys.exit(exit_status)


if __name__ == "__main__":
    run()
