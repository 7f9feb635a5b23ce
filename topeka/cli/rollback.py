"""`topeka rollback`: make the previous or a named model version the champion."""

from topeka.cli.output import print_lines
from topeka.config.project import Project
from topeka.training.manual_promotion import set_champion


def run_rollback_command(project: Project, version: int | None) -> None:
    print_champion_change(*set_champion(project, version, is_rollback=True))


def print_champion_change(previous_version: int | None, new_version: int) -> None:
    replacement_note = (
        f", replacing version {previous_version}"
        if previous_version and previous_version != new_version
        else ""
    )
    print_lines(
        f"Version {new_version} is the champion{replacement_note}. The next scoring uses it: "
        "`topeka score`."
    )
