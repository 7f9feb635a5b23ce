"""`topeka forget`: erase persons from the project's stored data."""

from collections.abc import Iterator

from topeka import clock
from topeka.cli.output import print_lines
from topeka.config.project import Project
from topeka.formatting import format_count, format_person_count
from topeka.report.page import refresh_report
from topeka.subject_requests.erasure import Erasure, erase_persons


def run_forget_command(project: Project, ids: list[str], linked: bool) -> None:
    """Erase the persons that `ids` identify, print the outcome, and refresh the report."""
    erasure = erase_persons(project, ids, linked, clock.get_current_time())
    print_lines(*_format_outcome(erasure))
    if erasure.erased_ids or erasure.already_erased:
        server_note = (
            ", or your PostgreSQL server's own logs" if project.settings.store.url_env else ""
        )
        print_lines(
            "Erased ids were removed from every table. Later records with their id, email or "
            "phone are suppressed.",
            "Retraining excludes their rows, and deletes the models that were trained on them.",
            "Topeka cannot erase them from your own sources, earlier exports or "
            f"backups{server_note}.",
        )
    print_lines(
        "Remove them from the lists that you have sent, and then delete these two files:",
        f"  {erasure.hashes_path} (to upload to Google)",
        f"  {erasure.ids_path}",
    )
    refresh_report(project, clock.get_current_time())


def _format_outcome(erasure: Erasure) -> Iterator[str]:
    if id_count := len(erasure.erased_ids):
        # An id and its email are two arguments, but one person.
        person_count = min(erasure.matched_count or 1, id_count)
        extra_count = id_count - person_count
        extra_ids_note = (
            f", including {format_count(extra_count, 'additional id')}" if extra_count else ""
        )
        yield (
            f"Erased {format_person_count(person_count)}{extra_ids_note}: "
            f"{', '.join(erasure.erased_ids)}"
        )
    else:
        yield "Nobody was erased."
    for argument in erasure.already_erased:
        yield f"Argument {argument.number} was given to `forget` earlier: {argument.text}"
    for argument in erasure.unmatched:
        yield f"Argument {argument.number} matches nobody: {argument.text}"
    if erasure.unmatched:
        yield "Check the spelling. Later records with such an id, email or phone are suppressed."
    if erasure.linked_ids:
        yield (
            f"Not erased: {format_count(len(erasure.linked_ids), 'id')} with a shared email or "
            f"phone, or of similar spelling: {', '.join(erasure.linked_ids)}"
        )
        yield (
            "They are suppressed while that link exists. To erase them, pass their ids, or "
            "repeat the command with --linked."
        )
