"""`topeka promote`: make a model version the champion."""

from topeka.cli.rollback import print_champion_change
from topeka.config.project import Project
from topeka.training.manual_promotion import set_champion


def run_promote_command(project: Project, version: int) -> None:
    print_champion_change(*set_champion(project, version, is_rollback=False))
