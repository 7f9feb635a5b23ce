"""`topeka check`: report what a run would read, match and quarantine, and what would fail it."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from topeka import clock
from topeka.checking.consumers import ConsumerCheck, check_consumers
from topeka.checking.dry_run import run_dry_scoring, validate_first_scoring
from topeka.checking.training import FileResults, check_training, fit_provisional_model
from topeka.cli.check_features import (
    format_feature_accuracy,
    format_feature_table,
    format_unknown_ages,
)
from topeka.cli.output import print_lines, print_warning
from topeka.config.project import Project
from topeka.config.source import Source
from topeka.errors import TopekaError
from topeka.formatting import (
    format_missing_opt_outs,
    format_row_counts,
    format_suppression_matches,
    format_unclear_consent,
    format_unknown_flags,
)
from topeka.progress import show_progress
from topeka.schemas.row_errors import summarize_validation_errors, validate_invalid_row_count
from topeka.sources.reading import Input, detect_encoding, find_inputs
from topeka.storage.tracking.champion import find_champion
from topeka.training.public_data import PublicData, load_public_data


def run_check_command(project: Project) -> int:
    """Validate the settings and both sources, print the results, and return the exit status."""
    settings = project.settings
    now = clock.get_current_time()
    problems = list[TopekaError]()
    print_lines(f"Settings     {project.config.name} is valid")
    public_data = PublicData()
    inputs = list[Input]()
    provisional_model = None
    with _collect_errors(problems):
        public_data = load_public_data(settings)
        inputs = public_data.person_files or _find_section_inputs(
            project, settings.training, "training", problems
        )
    with show_progress("Training"):
        training = check_training(project, public_data, inputs, now)
    problems += _print_file_results("Training", settings.training, inputs, training.files)
    if not problems:
        with _collect_errors(problems), show_progress("Provisional model"):
            provisional_model = fit_provisional_model(project, public_data, training, now)
    if settings.consumers:
        previous_problem_count = len(problems)
        champion = find_champion(project)
        inputs = _find_section_inputs(project, settings.consumers, "consumers", problems)
        with show_progress("Consumers"):
            consumers = check_consumers(project, inputs, champion, provisional_model, now)
        problems += _print_file_results(
            "Consumers", settings.consumers, inputs, consumers.files, consumers.empty_reason
        )
        problems += filter(None, [consumers.opt_out_error])
        _print_opt_outs(project, consumers)
        if line := format_unknown_ages(project.consumers, consumers.age_groups):
            print_lines(line)
        if provisional_model and len(consumers.sample):
            arguments = project, training.sample, consumers.sample, provisional_model
            print_lines("", *format_feature_table(*arguments))
            with show_progress("Accuracy"):
                lines = list(format_feature_accuracy(*arguments))
            print_lines("", *lines)
        with _collect_errors(problems), show_progress("Scoring"):
            if champion and len(problems) == previous_problem_count:
                if failure_message := run_dry_scoring(project, now)["would_stop"]:
                    raise TopekaError(failure_message)
            elif provisional_model and not champion:
                validate_first_scoring(project, provisional_model, consumers)
    for problem in problems:
        print_warning(f"topeka: {problem}")
    return 1 if problems else 0


@contextmanager
def _collect_errors(problems: list[TopekaError]) -> Iterator[None]:
    """Catch a TopekaError that is raised in the block, and append it to `problems`."""
    try:
        yield
    except TopekaError as error:
        problems.append(error)


def _find_section_inputs(
    project: Project, source: Source, section: str, problems: list[TopekaError]
) -> list[Input]:
    """Return the inputs of `source`. If there are none, append an error to `problems`."""
    with _collect_errors(problems):
        if inputs := find_inputs(source, project.root):
            return inputs
        raise TopekaError(f"The source in [{section}] matches no file.")
    return []


def _print_file_results(
    title: str, source: Source, inputs: list[Input], files: FileResults, empty_reason: str = ""
) -> list[TopekaError]:
    """Print the row counts and validation errors in `files` for each of `inputs`.

    `title` labels the lines. Returns the errors that would fail a run: an unreadable input, too
    many invalid rows, or no valid row at all, to whose message `empty_reason` is appended.
    """
    problems, valid_count = list[TopekaError](), 0
    for source_input in inputs:
        with _collect_errors(problems):
            if isinstance(result := files[source_input.name], TopekaError):
                raise result
            row_counts, validation_errors = result
            error_lines = [
                f"               {line}" for line in summarize_validation_errors(validation_errors)
            ]
            print_lines(
                f"{title:<12} {source_input.name}, "
                f"{format_row_counts(row_counts)}{_format_encodings([source_input], source)}",
                *error_lines,
            )
            valid_count += row_counts["valid"]
            validate_invalid_row_count(
                source_input.name, row_counts["total"], row_counts["quarantined"], validation_errors
            )
    if inputs and not valid_count and not problems:
        message = f"The source in [{title.lower()}] has no valid rows. {empty_reason}"
        problems.append(TopekaError(message.strip()))
    return problems


def _print_opt_outs(project: Project, consumer_check: ConsumerCheck) -> None:
    opt_outs = consumer_check.opt_outs
    if suppression_source := project.settings.suppression:
        match_summary = format_suppression_matches(opt_outs.listed_count, opt_outs.matched_count)
        with suppress(TopekaError):  # an unreadable list has already been reported
            match_summary += _format_encodings(
                find_inputs(suppression_source, project.root), suppression_source
            )
        print_lines(f"Suppression  {match_summary}")
    if opt_outs.missing_count:
        print_lines(f"Recorded     {format_missing_opt_outs(opt_outs.missing_count)}")
    for column, count in opt_outs.unclear_counts.items():
        print_lines(f"Unclear      {format_unclear_consent(column, count)}")
    if consumer_check.unknown_flags:
        print_lines(f"Not used     {format_unknown_flags(consumer_check.unknown_flags)}")


def _format_encodings(inputs: list[Input], source: Source) -> str:
    encodings = sorted(
        filter(None, {detect_encoding(source_input, source) for source_input in inputs})
    )
    return f" (read as {' and '.join(encodings)})" if encodings else ""
