"""`topeka predict`: score one file without storing anything."""

import shutil
import sys
from tempfile import TemporaryFile

from topeka import clock
from topeka.cli.output import print_warning, suppress_broken_pipe
from topeka.config.project import Project
from topeka.progress import show_progress
from topeka.scoring.file_prediction import predict_file


def run_predict_command(project: Project, file: str, model: int | None) -> None:
    """Score `file` with version `model`, or the champion, and write CSV to standard output."""
    # Buffer the output, so that an error partway through leaves no partial result in a pipe.
    with TemporaryFile() as output_file:
        with show_progress("Predict"):
            notes = predict_file(project, file, output_file, clock.get_current_time(), model)
        for note in notes:
            print_warning(note)
        output_file.seek(0)
        with suppress_broken_pipe():
            shutil.copyfileobj(output_file, sys.stdout.buffer)
