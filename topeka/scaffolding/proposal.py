"""Building the commented topeka.toml that `topeka init` proposes for a user's own files."""

import tomllib
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import date
from pathlib import Path

from topeka.classification.classifier import CONSENT_ROLES
from topeka.config.consumers import Consumers
from topeka.config.headers import normalize_header
from topeka.config.toml import format_toml_setting
from topeka.config.training import ACS_TARGET, ACS_YEAR
from topeka.datasets.state_selection import StateSelection, select_states
from topeka.errors import SettingsError
from topeka.scaffolding.detection import roles
from topeka.scaffolding.detection.address import count_rows_by_state, find_address_columns
from topeka.scaffolding.detection.key_columns import find_id_column, find_target_column
from topeka.scaffolding.detection.target import extract_salaries, filter_to_one_pay_unit
from topeka.scaffolding.features.census_selection import select_census_features
from topeka.scaffolding.features.selection import FeatureSelection, select_features
from topeka.scaffolding.preview import Preview, read_preview
from topeka.scaffolding.rendering.column_usage import ColumnUsage, build_column_usage
from topeka.scaffolding.rendering.consumers_section import (
    find_age_column,
    format_age_settings,
    format_consumer_as_of,
    format_consumers_section,
    list_consumer_date_columns,
)
from topeka.scaffolding.rendering.features_section import (
    MapFile,
    format_feature_tables,
    plan_map_files,
)
from topeka.scaffolding.rendering.section_lines import (
    format_date_order,
    format_exclusion_reasons,
    list_date_columns,
)
from topeka.scaffolding.rendering.training_section import (
    format_missing_setting,
    format_training_as_of,
    format_training_section,
)
from topeka.sources.reading import Column

_CENSUS_TARGETS = {
    "PINCP": "personal income of every kind",
    "PERNP": "wages and income from self-employment",
    "WAGP": "wages alone",
}
_FILE_HEADER = """\
# Proposed by `topeka init`. Paths are relative to this file.
# `topeka check` validates these settings on all rows of both sources and changes nothing.

# [project]
# name = "topeka"  # distinguishes projects on shared servers
"""
_FILE_FOOTER = """
[audiences.luxury]
top = "10%"  # of the valid records, by predicted salary; or a member count, or a min_salary
# control = "10%"  # a control group, to measure the campaign's lift

# [suppression]
# source = "opt_outs.csv"  # has an id, an email or a phone in each row
"""


@dataclass(frozen=True)
class InitOptions:
    """The arguments of `topeka init`."""

    consumers: str
    training: str | None = None  # by default, the Census's person files
    target: str | None = None
    ids: Sequence[str] = ()
    assume_adults: bool = False
    states: Sequence[str] = ()


@dataclass(frozen=True)
class TrainingProposal:
    """The lines of the [training] section, and the features that its source supports."""

    lines: list[str]
    selection: FeatureSelection
    is_fully_read: bool = True
    where: dict[str, list[str]] = field(default_factory=dict)
    states: StateSelection = field(default_factory=lambda: StateSelection([], []))


@dataclass(frozen=True)
class Proposal:
    """The text of topeka.toml, its map files, and the findings that `topeka init` prints."""

    settings: str
    training: TrainingProposal
    maps: list[MapFile]
    ids: Sequence[str]
    unknown_age_share: float  # of the consumers' rows
    vendor_name: str | None
    column_usage: ColumnUsage


def propose_project(root: Path, options: InitOptions, today: date) -> Proposal:
    """Return the topeka.toml and map files that `topeka init` proposes for the sources in
    `options`.

    Only the first rows of each source are analysed, and no file is written. Paths are relative to
    `root`. Raises SettingsError if no id, target or usable feature is found.
    """
    source = options.consumers
    ids = options.ids or [find_id_column(read_preview(root, source, []), source)]
    consumer_preview = read_preview(root, source, [Column("id", tuple(ids), "id", "Correct --id.")])
    feature_preview = consumer_preview.drop_columns(
        consumer_preview.classification.list_headers(*CONSENT_ROLES)
    )
    if options.training:
        training = _propose_survey_training(
            root, options.training, options, feature_preview, ids, today
        )
    else:
        training = _propose_census_training(options, feature_preview, ids, today)
    selection = training.selection
    files = plan_map_files(selection, root)
    sides = [candidate.consumers for candidate in selection.candidates.values()]
    age = find_age_column(consumer_preview, [side.column for side in sides])
    age_lines = format_age_settings(age, options.assume_adults)
    consumer_lines = list(format_consumers_section(source, consumer_preview, ids, age_lines))
    consumers = Consumers(**tomllib.loads("\n".join(consumer_lines))["consumers"])
    column_usage = build_column_usage(
        consumer_preview, consumers, selection, options.target or ACS_TARGET
    )
    lines = [
        _FILE_HEADER,
        *training.lines,
        "",
        *consumer_lines,
        *format_consumer_as_of(sides, today),
        *format_date_order(list_consumer_date_columns(consumer_preview, sides)),
        "",
        *format_feature_tables(
            selection, files, training.is_fully_read and consumer_preview.is_fully_read
        ),
        *([*format_exclusion_reasons(selection.exclusion_reasons), ""] if options.training else ()),
        *column_usage.format_comments(),
        _FILE_FOOTER,
    ]
    maps = {file.path: file for file in files.values()}
    unknown_age_share = 1 - age[1].filled_count / len(age[1].codes) if age else 1.0
    vendor = consumer_preview.classification.vendor
    return Proposal(
        "\n".join(lines),
        training,
        list(maps.values()),
        ids,
        unknown_age_share,
        vendor.name if vendor else None,
        column_usage,
    )


def _propose_census_training(
    options: InitOptions, consumer_preview: Preview, ids: Sequence[str], today: date
) -> TrainingProposal:
    """Propose training on the Census, using the consumers' states unless `options` names some."""
    if (target := (options.target or ACS_TARGET).upper()) not in _CENSUS_TARGETS:
        raise SettingsError(
            f"Without --training, --target is a Census column: {', '.join(_CENSUS_TARGETS)}."
        )
    selection = select_census_features(consumer_preview, ids, today)
    if not selection.has_features:
        raise SettingsError(
            f"{options.consumers} has no column that the Census can relate to income: a US ZIP "
            "code, a job title, an age or a date of birth, education, or hours worked. Export one "
            "of those, or pass your own survey with --training.\n"
            + "\n".join(format_exclusion_reasons(selection.exclusion_reasons))
        )
    states = StateSelection(list(options.states), [])
    if not options.states:
        address = find_address_columns(consumer_preview)
        counts = count_rows_by_state(consumer_preview, address) if address else {}
        states = select_states(counts, ACS_YEAR, selection.feature_types)
    sides = [candidate.consumers for candidate in selection.candidates.values()]
    lines = [
        "[training]",
        'dataset = "acs"  # the Census Bureau\'s American Community Survey, downloaded once',
        format_toml_setting("year", ACS_YEAR),
        format_toml_setting("states", states.states),
        f"{format_toml_setting('target', target)}  # {_CENSUS_TARGETS[target]}, in dollars a year",
        *format_missing_setting([side.column for side in sides], [], consumer_preview),
    ]
    return TrainingProposal(lines, selection, states=states)


def _propose_survey_training(
    root: Path,
    source: str,
    options: InitOptions,
    consumer_preview: Preview,
    ids: Sequence[str],
    today: date,
) -> TrainingProposal:
    """Propose training on the user's own survey at `source`."""
    target = options.target or find_target_column(read_preview(root, source, []), source)
    training_preview = read_preview(
        root, source, [Column("target", (target,), "text", "Correct --target.")]
    )
    if not roles.is_numeric_column(training_preview.columns[normalize_header(target)]):
        raise SettingsError(
            f"'{target}' in {source} does not contain numbers or bands. Correct --target."
        )
    training_preview, where = filter_to_one_pay_unit(training_preview, target)
    target_column = training_preview.columns[normalize_header(target)]
    salary, missing_codes = extract_salaries(target_column)
    selection = select_features(
        training_preview.drop_columns(where),
        consumer_preview,
        target_column.name,
        salary,
        ids,
        today,
    )
    selection.exclusion_reasons.update(dict.fromkeys(where, "the unit of pay, which `where` tests"))
    if not selection.has_features:
        unmatched_reasons = dict.fromkeys(selection.candidates, "too few of its values match")
        raise SettingsError(
            f"No column that both {source} and {options.consumers} have can be a feature. Give "
            "shared columns the same name in both, or write [features] by hand (see "
            "docs/features.md).\n"
            + "\n".join(format_exclusion_reasons(selection.exclusion_reasons | unmatched_reasons))
        )
    sides = [candidate.training for candidate in selection.candidates.values()]
    paired_columns = [
        side.column for candidate in selection.candidates.values() for side in candidate.sides
    ]
    lines = [
        *format_training_section(source, training_preview, target_column, salary, where),
        *format_missing_setting([target_column, *paired_columns], missing_codes, consumer_preview),
        *format_training_as_of(sides, selection.observation_time_column, today),
        *format_date_order(
            [*list_date_columns(sides), *filter(None, [selection.observation_time_column])]
        ),
    ]
    return TrainingProposal(lines, selection, training_preview.is_fully_read, where)
