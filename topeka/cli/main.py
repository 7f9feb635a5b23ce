"""The command-line parser, the dispatch to subcommands, and the top-level error handling."""

import os
import re
import signal
from argparse import ArgumentParser, ArgumentTypeError
from collections.abc import Sequence
from datetime import datetime
from importlib import import_module
from importlib.metadata import version
from pathlib import Path
from typing import Any

from topeka.cli.output import TERMINAL_LOG_HANDLER, print_warning
from topeka.config.states import parse_state_list
from topeka.errors import TopekaError, log, sanitize_errors

# `main` prints a run's error once. Prefect's server still receives every log line.
_QUIET_ENVIRONMENT = {"PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL": "CRITICAL"}
# These load the settings themselves, to record invalid settings as a failed run.
_FLOW_COMMANDS = ("train", "score")
_NUMBER_PATTERN = r"\d{0,15}\.?\d{1,15}"
_ID_HELP = "a consumer_id from target_audience; join the parts of a composite id, as in 19_1"


def build_parser() -> ArgumentParser:
    """Return the argument parser, with a subparser for each command."""
    root_parser = ArgumentParser(
        prog="topeka",
        description="Learn salary from a sample, and keep an audience of high earners.",
        epilog="To create an example project, run `topeka demo`.",
    )
    root_parser.add_argument("--version", action="version", version=f"topeka {version('topeka')}")
    commands = root_parser.add_subparsers(required=True, metavar="COMMAND")

    def add_command(name: str, description: str, has_json_output: bool = False) -> Any:
        """Add a subcommand with the common options, and return its `add_argument` method."""
        subparser = commands.add_parser(name, help=description, description=description)
        subparser.set_defaults(command=name)
        if name not in ("demo", "init"):
            help_text = "the settings (default: ./topeka.toml)"
            subparser.add_argument(
                "--config", type=Path, default="topeka.toml", metavar="PATH", help=help_text
            )
        if has_json_output:
            subparser.add_argument("--json", action="store_true", help="print one JSON object")
        return subparser.add_argument

    add_argument = add_command("demo", "Make a project with synthetic data, train and score.")
    add_argument("directory", nargs="?", type=Path, default="topeka-demo", metavar="DIR")

    add_argument = add_command(
        "init", "Create a project in the current directory from your own files."
    )
    add_argument(
        "--consumers", required=True, metavar="FILE", help="people to score: a file or a glob"
    )
    add_argument("--assume-adults", action="store_true", help="include people whose age is unknown")
    help_text = "the Census states to learn from (default: chosen from the consumers' addresses)"
    add_argument("--states", type=_parse_states, default=(), metavar="KS,MO", help=help_text)
    add_argument(
        "--training", metavar="FILE", help="people whose salary is known (default: the US Census)"
    )
    add_argument("--target", metavar="COLUMN", help="the salary (default: detected)")
    help_text = "what identifies a person (default: detected)"
    add_argument(
        "--id", dest="ids", nargs="+", action="extend", default=[], metavar="COLUMN", help=help_text
    )

    add_command("check", "Validate the settings and the sources, and change nothing.")

    add_argument = add_command("train", "Run the retraining flow.", has_json_output=True)
    add_argument("--force", action="store_true", help="promote any model that converged")
    add_argument(
        "--no-promote", dest="promote", action="store_false", help="register without promoting"
    )

    add_argument = add_command("score", "Run the scoring flow.", has_json_output=True)
    add_argument("--force", action="store_true", help="override the guards on a sudden change")
    add_argument(
        "--dry-run", action="store_true", help="show what would happen, and change nothing"
    )
    add_argument("--model", type=int, metavar="VERSION", help="with --dry-run: the model to use")

    add_argument = add_command("predict", "Score one file, as CSV on standard output.")
    add_argument("file", metavar="FILE")
    add_argument("--model", type=int, metavar="VERSION", help="default: the champion")

    add_argument = add_command(
        "evaluate", "Measure a model on people whose salary is known.", has_json_output=True
    )
    add_argument("file", metavar="FILE", help="a consumer file with the target's column added")
    add_argument("--model", type=int, metavar="VERSION", help="default: the champion")

    add_argument = add_command(
        "explain", "Explain a person's salary and audiences.", has_json_output=True
    )
    add_argument("person", metavar="ID", help=f"{_ID_HELP}; or an email")

    add_argument = add_command("export", "Write an audience's members to a file.")
    add_argument("audience", metavar="AUDIENCE")
    add_argument("--output", required=True, type=Path, metavar="FILE")
    add_argument(
        "--format", choices=["csv", "parquet", "google"], help="default: from the extension"
    )
    add_argument(
        "--since", type=_parse_date, metavar="DATE", help="only additions and removals since DATE"
    )
    add_argument(
        "--campaign",
        type=_parse_campaign_name,
        metavar="NAME",
        help="default: the audience and the date",
    )

    add_argument = add_command(
        "lift", "Compare a campaign's conversions with its control group's.", has_json_output=True
    )
    add_argument("audience", metavar="AUDIENCE")
    add_argument(
        "--conversions", required=True, metavar="FILE", help="ids, emails or phones of the buyers"
    )
    add_argument(
        "--campaign",
        type=_parse_campaign_name,
        metavar="NAME",
        help="default: the audience's latest",
    )
    add_argument("--date", metavar="COLUMN", help="count only conversions dated after the export")
    add_argument(
        "--days",
        type=_parse_day_count,
        metavar="N",
        help="with --date: count only the first N days",
    )
    add_argument("--value", metavar="COLUMN", help="each conversion's revenue")

    add_argument = add_command(
        "plan", "Find the most profitable audience size.", has_json_output=True
    )
    add_argument("audience", metavar="AUDIENCE")
    add_argument(
        "--cost", required=True, type=_parse_positive_amount, help="the cost of reaching one person"
    )
    add_argument(
        "--margin", required=True, type=_parse_positive_amount, help="the profit margin on one sale"
    )
    add_argument(
        "--response",
        required=True,
        type=_parse_positive_rate,
        help="the response rate of actual high earners, such as 2%%",
    )
    add_argument(
        "--baseline",
        type=_parse_rate,
        default=0.0,
        help="the share who would buy anyway (default: 0%%)",
    )

    add_argument = add_command("forget", "Erase people, and suppress their future records.")
    add_argument("ids", nargs="+", metavar="ID", help=f"{_ID_HELP}; or an email or a phone")
    help_text = "also erase the ids that share an email or a phone with them, or are spelt alike"
    add_argument("--linked", action="store_true", help=help_text)

    add_argument = add_command(
        "resubscribe", "Remove recorded opt-outs that are no longer in any source."
    )
    add_argument("ids", nargs="*", metavar="ID", help=f"{_ID_HELP}; or an email or a phone")
    add_argument("--missing", action="store_true", help="remove all such opt-outs")

    add_argument = add_command(
        "show", "Print all that is stored about a person.", has_json_output=True
    )
    add_argument("person", metavar="ID", help=f"{_ID_HELP}; or an email or a phone")

    add_command("report", "Open the latest report.")

    add_argument = add_command("promote", "Make a model, such as a trial, the champion.")
    add_argument("version", type=int, metavar="VERSION")

    add_argument = add_command("rollback", "Make the previous or the named model the champion.")
    add_argument("version", nargs="?", type=int, metavar="VERSION")

    add_command(
        "status",
        "Show the champion, runs and audiences; exit 1 if unhealthy.",
        has_json_output=True,
    )

    add_argument = add_command("dashboard", "Open the MLflow dashboard.")
    add_argument("--port", type=int, default=5000)

    add_argument = add_command("up", "Run Prefect, a worker and MLflow, with the schedules active.")
    add_argument("--prefect-port", type=int, default=4200, metavar="PORT")
    add_argument("--mlflow-port", type=int, default=5000, metavar="PORT")
    return root_parser


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command in `argv`, and return its exit status."""
    arguments = vars(build_parser().parse_args(argv))
    command_name = arguments.pop("command")
    log.addHandler(TERMINAL_LOG_HANDLER)
    if command_name != "up":
        os.environ.update(_QUIET_ENVIRONMENT | os.environ)
    try:
        with sanitize_errors():
            if "config" in arguments and command_name not in _FLOW_COMMANDS:
                from topeka.config.project import load_project
                from topeka.services.credentials import configure_credentials

                arguments["project"] = load_project(arguments.pop("config"))
                configure_credentials(arguments["project"])
            module = import_module(f"topeka.cli.{command_name}")
            run_command = getattr(module, f"run_{command_name}_command")
            return run_command(**arguments) or 0
    except TopekaError as error:
        print_warning(f"topeka: {error}")
        return 1
    except KeyboardInterrupt:
        return 128 + signal.SIGINT


def _parse_states(text: str) -> tuple[str, ...]:
    try:
        return parse_state_list(text.split(","))
    except ValueError as error:
        raise ArgumentTypeError(str(error)) from None


def _parse_date(text: str) -> datetime:
    try:
        return datetime.fromisoformat(text).astimezone()
    except ValueError:
        raise ArgumentTypeError("expected a date such as 2027-01-31 or 2027-01-31T06:00") from None


def _parse_campaign_name(text: str) -> str:
    if not 0 < len(text.strip()) <= 100 or not text.isprintable():
        raise ArgumentTypeError("expected a name of 1 to 100 printable characters")
    return text.strip()


def _parse_day_count(text: str) -> int:
    if not text.isdecimal():
        raise ArgumentTypeError("expected a whole number, such as 30")
    return int(text)


def _parse_positive_amount(text: str) -> float:
    if not re.fullmatch(_NUMBER_PATTERN, text) or not float(text):
        raise ArgumentTypeError("expected a number above zero, such as 0.80")
    return float(text)


def _parse_rate(text: str) -> float:
    """Parse a percentage such as `2%` or a fraction such as `0.02`, and return the fraction.

    A number without `%` must be below 1, because `1` could mean either 1% or 100%.
    """
    if match := re.fullmatch(rf"({_NUMBER_PATTERN}) ?(%?)", text):
        number, is_percentage = float(match[1]), bool(match[2])
        if is_percentage and number <= 100:
            return number / 100
        if not is_percentage and number < 1:
            return number
    raise ArgumentTypeError("expected a share, such as 2% or 0.02")


def _parse_positive_rate(text: str) -> float:
    if not (rate := _parse_rate(text)):
        raise ArgumentTypeError("expected a share above zero, such as 2%")
    return rate
