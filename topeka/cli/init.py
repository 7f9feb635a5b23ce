"""`topeka init`: create a project from the user's own files."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from topeka import clock
from topeka.cli.output import print_lines
from topeka.config.model import SIDES
from topeka.config.source import Source
from topeka.config.training import ACS_YEAR
from topeka.datasets.download import MIRROR_VARIABLE
from topeka.datasets.public_files import get_person_file, list_lookup_files
from topeka.errors import SettingsError
from topeka.formatting import format_unknown_flags
from topeka.scaffolding.downloads import describe_downloads
from topeka.scaffolding.features.selection import FeatureSelection
from topeka.scaffolding.project_files import validate_files_absent, write_project
from topeka.scaffolding.proposal import InitOptions, Proposal, TrainingProposal, propose_project
from topeka.scaffolding.rendering.column_usage import ColumnUsage
from topeka.sources.columns.features import get_month_start
from topeka.sources.files.inputs import select_sample_files
from topeka.sources.reading import detect_encoding, find_inputs


def run_init_command(**arguments: Any) -> None:
    """Detect settings from the user's files, and write a project to the current directory.

    `arguments` are the fields of InitOptions. It prints what was detected, and what the user must
    still review.
    """
    root, options = Path.cwd(), InitOptions(**arguments)
    if options.states and options.training:
        raise SettingsError("--states selects Census files, so it cannot be used with --training.")
    validate_files_absent(root)
    proposal = propose_project(root, options, get_month_start(clock.get_current_time()))
    write_project(root, proposal.settings, {file.path: file.text for file in proposal.maps})
    for location in dict.fromkeys(filter(None, (options.training, options.consumers))):
        source = Source(source=location)
        detected_encodings = {
            detect_encoding(sample_file, source)
            for sample_file in select_sample_files(find_inputs(source, root))
        }
        if encodings := sorted(filter(None, detected_encodings)):
            print_lines(f"Read {location} as {' and '.join(encodings)} text.")
    if proposal.vendor_name:
        print_lines(f"Recognised {options.consumers} as an export from {proposal.vendor_name}.")
    if not options.ids:
        print_lines(
            f"The column '{proposal.ids[0]}' identifies a person. Use --id to choose another."
        )
    print_lines(
        "Wrote topeka.toml and prefect.yaml. Features, with their training and consumer columns:",
        *_describe_features(proposal.training.selection),
        *_describe_column_usage(proposal.column_usage),
        *_describe_public_data(proposal.training),
        *_describe_unknown_ages(proposal.unknown_age_share, options.assume_adults),
        *_describe_manual_steps(proposal),
        "Next: `topeka check`, `topeka train`, `topeka score`.",
    )


def _describe_column_usage(usage: ColumnUsage) -> Iterator[str]:
    consent_columns = [
        f"'{header}' ({use})"
        for header, use in usage.uses.items()
        if use.startswith(("consent", "opt_out", "deleted"))
    ]
    yield (
        f"Consent and opt-outs are read from {', '.join(consent_columns)}."
        if consent_columns
        else ("No column records consent or opt-outs. If one does, name it in [consumers].")
    )
    if usage.unknown_flags:
        yield format_unknown_flags(usage.unknown_flags)
    yield "topeka.toml says how each consumer column is used, or why it is not used."


def _describe_public_data(training: TrainingProposal) -> Iterator[str]:
    states, skipped_states = training.states.states, training.states.skipped
    if states:
        yield f"Training uses the Census's {ACS_YEAR} survey of {', '.join(states)}."
    if skipped_states:
        yield f"Skipped {', '.join(skipped_states)}, which {MIRROR_VARIABLE} lacks."
    files = [get_person_file(ACS_YEAR, state) for state in states]
    yield from describe_downloads(files + list_lookup_files(training.selection.feature_types))


def _describe_unknown_ages(unknown_share: float, assume_adults: bool) -> Iterator[str]:
    remedy = 'set unknown_age = "adult" in topeka.toml'
    if unknown_share == 1 and not assume_adults:
        yield f"No ages were found, so scoring will fail. If your customers are adults, {remedy}."
    elif unknown_share >= 0.005 and assume_adults:
        yield f"No age was found in {unknown_share:.0%} of the rows. Those people count as adults."
    elif unknown_share >= 0.005:
        yield (
            f"{unknown_share:.0%} of the rows have no age and are suppressed. To include "
            f"them, {remedy}."
        )


def _describe_features(selection: FeatureSelection) -> Iterator[str]:
    """Yield one line per proposed feature, with its type and its column in each source."""
    if selection.area:
        headers = (", ".join(selection.area.get_address_headers(side).values()) for side in SIDES)
        yield f"  {selection.area_name} (area): {' and '.join(headers)}"
    for name, candidate in selection.candidates.items():
        training_label, consumer_label = (
            side.column.name + "".join(f" ({step} = {value})" for step, value in side.steps.items())
            for side in candidate.sides
        )
        column_labels = (
            ""
            if name == training_label == consumer_label
            else f": {training_label} and {consumer_label}"
        )
        status_note = "" if candidate.is_ready else ", disabled until its map is filled in"
        yield f"  {name} ({candidate.type}{status_note}){column_labels}"
    for name, year in selection.latest_observation_times.items():
        yield f"  {name} (number): {year} for every consumer"


def _describe_manual_steps(proposal: Proposal) -> Iterator[str]:
    """Yield the parts of the proposal that the user must review or complete."""
    for column, unit_values in proposal.training.where.items():
        unit = unit_values[-1] or "empty"
        yield f"Pay is in several units, so training keeps the rows whose {column} is {unit}."
    candidates = proposal.training.selection.candidates.values()
    if not proposal.training.selection.observation_time_column and any(
        "date" in candidate.training.steps for candidate in candidates
    ):
        yield "If the sample is old, set [training] as_of. By default, dates are relative to today."
    for file in proposal.maps:
        entries = file.category_map.entries
        unmapped_count = sum(not label for label in entries.values())
        unmapped_note = (
            f" Unmapped values: {unmapped_count} of {len(entries)}." if unmapped_count else ""
        )
        if file.category_map.is_guess:
            yield f"Correct {file.path}, which is a draft.{unmapped_note}"
    if open_choice_count := proposal.settings.count("Uncomment one:"):
        yield (
            'Choose an option wherever topeka.toml says "Uncomment one" '
            f"({open_choice_count} in total)."
        )
