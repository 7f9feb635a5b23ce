"""`topeka report`: open the latest HTML report."""

from topeka import clock
from topeka.cli.output import open_in_browser, print_lines
from topeka.config.project import Project
from topeka.errors import StoreError
from topeka.report.page import refresh_report


def run_report_command(project: Project) -> None:
    """Refresh the report, print its path, and open it in a browser."""
    if not (report_path := refresh_report(project, clock.get_current_time())):
        raise StoreError(
            "There is no report yet. Each `topeka train` or `topeka score` writes one."
        )
    print_lines(str(report_path))
    open_in_browser(report_path.as_uri())
