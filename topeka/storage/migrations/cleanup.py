"""Deleting the files of older formats, once their migration has committed."""

import shutil

from topeka.config.project import Project

LIST_CACHE_DIRECTORY = "suppression"  # format 4 moved its entries to the opt-out ledger


def delete_migrated_files(project: Project) -> None:
    """Delete the old suppression list cache. The tables must already have been migrated."""
    shutil.rmtree(project.state_directory / LIST_CACHE_DIRECTORY, ignore_errors=True)
