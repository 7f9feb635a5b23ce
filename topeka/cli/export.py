"""`topeka export`: write an audience's members to a file."""

from pathlib import Path
from typing import Any

from topeka import clock
from topeka.campaigns.exports import ExportOptions, export_audience
from topeka.cli.output import print_lines
from topeka.config.project import Project
from topeka.formatting import format_count, format_person_count
from topeka.progress import show_progress


def run_export_command(project: Project, output: Path, format: str | None, **options: Any) -> None:
    """Export an audience to `output`, and print the counts for each file and for the campaign."""
    format = format or ("parquet" if output.suffix.lower() == ".parquet" else "csv")
    with show_progress("Export"):
        result = export_audience(
            project, ExportOptions(output=output, format=format, **options), clock.get_current_time
        )
    for file in result.files:
        line = f"Wrote {format_person_count(file.person_count)} to {file.path}"
        if file.contact_counts:
            emails, phones = file.contact_counts
            line += f", as {format_count(emails, 'email')} and {format_count(phones, 'phone')}"
        if file.unreachable_count:
            line += f", excluding {file.unreachable_count:,} with no valid email or phone"
        print_lines(f"{line}.")
    if result.withheld_count:
        print_lines(
            f"Excluded {format_person_count(result.withheld_count)} already in this "
            "campaign's control group."
        )
    campaign = result.campaign
    print_lines(
        f"Campaign {campaign.name}: {campaign.sent:,} exported and "
        f"{campaign.held_back:,} in the control group."
    )
