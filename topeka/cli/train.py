"""`topeka train`: run the retraining flow."""

from pathlib import Path

from topeka.cli.output import print_json, print_lines
from topeka.cli.runner import prepare_flow_run
from topeka.errors import TopekaError
from topeka.report.summaries import format_training_summary
from topeka.storage.files import RETRAINING


def run_train_command(config: Path, json: bool, force: bool, promote: bool) -> None:
    if force and not promote:
        raise TopekaError("Pass --force or --no-promote, not both.")
    with prepare_flow_run(config, RETRAINING, is_trial=not promote) as project:
        from topeka.flows.retraining import retrain

        summary = retrain(project.config, force, promote)
    if json:
        print_json(summary)
    else:
        print_lines(*format_training_summary(summary))
