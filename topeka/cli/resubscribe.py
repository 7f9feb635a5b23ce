"""`topeka resubscribe`: remove recorded opt-outs that are no longer in any source."""

from topeka import clock
from topeka.cli.output import print_lines
from topeka.config.project import Project
from topeka.errors import TopekaError
from topeka.formatting import format_count
from topeka.subject_requests.resubscription import resubscribe_persons


def run_resubscribe_command(project: Project, ids: list[str], missing: bool) -> None:
    """Remove recorded opt-outs that are no longer in any source, and print the outcome.

    `ids` has the ids, emails or phones to resubscribe, and `missing` selects all such opt-outs
    instead. Raises TopekaError unless exactly one of the two is given.
    """
    if bool(ids) == missing:
        raise TopekaError("Pass either ids, emails and phones, or --missing, but not both.")
    result = resubscribe_persons(project, ids, clock.get_current_time())
    effect = " That takes effect at the next `topeka score`." if result.resubscribed_count else ""
    print_lines(f"Removed {format_count(result.resubscribed_count, 'recorded opt-out')}.{effect}")
    for arguments, outcome in (
        (result.still_in_source, "remains suppressed, because its opt-out is still in a source"),
        (result.linked, "remains suppressed, because an id with its email or phone has opted out"),
        (result.erased, "remains suppressed, because an erasure cannot be undone"),
        (result.unmatched, "has no recorded opt-out"),
    ):
        for argument in arguments:
            print_lines(f"{argument.text} {outcome}.")
