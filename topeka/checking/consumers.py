"""Validates each consumer file as a scoring run would, without predicting or storing anything."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

from topeka.checking.consumer_sample import select_valid_features
from topeka.checking.reservoir import Reservoir
from topeka.checking.training import FileResults, ProvisionalFit
from topeka.config.headers import normalize_header
from topeka.config.model import Feature
from topeka.config.project import Project
from topeka.consent.opt_outs import OptOuts, Workspace, resolve_opt_outs
from topeka.consent.records.current_source import CurrentSource, IdentityWriter
from topeka.consent.records.identity_columns import IdentityReader
from topeka.consent.suppression_list import read_suppression_list
from topeka.erasure.tombstones import read_tombstones
from topeka.errors import TopekaError
from topeka.evaluation.feature_statistics import SourceStatistics, compute_source_statistics
from topeka.parallel import map_in_threads
from topeka.progress import track_progress
from topeka.regression.model import Lookup
from topeka.relations import open_relations
from topeka.schemas.row_errors import EMPTY_VALIDATION_ERRORS
from topeka.scoring.columns import ScoringColumns, build_scoring_columns, resolve_serving_features
from topeka.scoring.guards.empty_population import explain_no_valid_rows
from topeka.scoring.population import (
    count_rows_by_source,
    define_population,
    fetch_validation_errors,
    split_errors_by_source,
)
from topeka.scoring.score_files import write_score_file
from topeka.scoring.validation import ConsumerValidator
from topeka.sources.reading import Input
from topeka.sources.split_groups import SplitGroup, group_splits
from topeka.storage.manifest import ConsumerFile, Manifest
from topeka.storage.tracking.champion import Champion


@dataclass(frozen=True)
class ConsumerCheck:
    """The results of checking the consumer source."""

    files: FileResults
    opt_outs: OptOuts
    opt_out_error: TopekaError | None  # an opt-out error that would fail a scoring run
    sample: pd.DataFrame  # of the valid records' features
    features_with_empty_values: set[str]
    statistics: SourceStatistics  # for the provisional model, if there is no champion
    age_groups: Counter[int]  # the records in each AgeGroup
    empty_reason: str  # why no row is valid, if none is
    unknown_flags: list[str]  # the yes/no columns that the settings do not use
    columns: ScoringColumns
    headers: dict[Input, tuple[str, ...]]


def check_consumers(
    project: Project,
    inputs: Sequence[Input],
    champion: Champion | None,  # used for scoring until a retraining replaces it
    provisional_fit: ProvisionalFit | None,
    now: datetime,
) -> ConsumerCheck:
    """Read and validate every consumer input, and resolve the opt-outs in a temporary directory.

    An error in an input or in the opt-outs is returned in the result, and not raised.
    """
    identity = IdentityReader(project.consumers)
    tombstones = read_tombstones(project)
    champion_features = resolve_serving_features(project, champion) if champion else {}
    features = champion_features | project.settings.features
    lookups = _select_lookups(features, champion, provisional_fit)
    columns = build_scoring_columns(project, features, identity, now, lookups)
    validator = ConsumerValidator(columns, tombstones)
    results = FileResults()
    sample = Reservoir()
    features_with_empty_values = set[str]()
    statistics = SourceStatistics()
    age_groups = Counter[int]()
    headers = dict[Input, tuple[str, ...]]()

    def read_file(consumer_input: Input, output_directory: Path) -> ConsumerFile:
        file = ConsumerFile(name=consumer_input.name)
        split_groups = group_splits(columns.split_input(consumer_input))
        batches = track_progress(
            map_in_threads(
                partial(_validate_split_group, validator, output_directory), split_groups
            )
        )
        for written_files, valid_features, age_counts, batch_headers in batches:
            headers[consumer_input] = batch_headers
            age_groups.update(age_counts)
            file = sum(written_files, file)
            sample.add_rows(valid_features)
            features_with_empty_values.update(
                name for name in features if valid_features[name].hasnans
            )
            if provisional_fit and not champion:
                monitored_features = [
                    name
                    for name in columns.varying_features
                    if name in provisional_fit.model.features
                ]
                statistics.merge_statistics(
                    compute_source_statistics(
                        provisional_fit.model,
                        valid_features[monitored_features],
                        {consumer_input.name: len(valid_features)},
                    )
                )
        return file

    with TemporaryDirectory() as temporary, open_relations(Path(temporary)) as relations:
        directory = Path(temporary)
        files = list[ConsumerFile]()
        opt_out_error = None
        for consumer_input in inputs:
            try:
                files.append(read_file(consumer_input, directory))
            except TopekaError as error:
                results[consumer_input.name] = error
                # The opt-outs in an invalid file still apply.
                writer = IdentityWriter(identity, tombstones, directory, is_anonymous=True)
                files += writer.read_input(consumer_input).files
        workspace = Workspace(project, Manifest(), tombstones, relations, directory, directory)
        opt_outs = resolve_opt_outs(
            workspace,
            CurrentSource(files, []),
            read_suppression_list(project),
            now,
            is_scoring=True,
        )
        define_population(relations)
        errors_by_source = dict(split_errors_by_source(fetch_validation_errors(relations)))
        for name, row_counts in count_rows_by_source(relations).items():
            del row_counts["superseded"]  # that depends on the other files
            results.setdefault(
                name, (row_counts, errors_by_source.get(name, EMPTY_VALIDATION_ERRORS))
            )
        has_valid_rows = any(
            isinstance(result, tuple) and result[0]["valid"] for result in results.values()
        )
        empty_reason = "" if has_valid_rows else explain_no_valid_rows(relations, columns)
        try:
            opt_outs.require_complete()
        except TopekaError as error:
            opt_out_error = error
    used_headers = {
        normalize_header(header) for column in columns.columns for header in column.headers
    }
    used_headers.update(map(normalize_header, project.consumers.not_opt_out))
    flags = sorted(
        {
            header
            for file in files
            for header in file.detected_columns.flags
            if normalize_header(header) not in used_headers
        }
    )
    return ConsumerCheck(
        results,
        opt_outs,
        opt_out_error,
        sample.get_sample(),
        features_with_empty_values,
        statistics,
        age_groups,
        empty_reason,
        flags,
        columns,
        headers,
    )


def _select_lookups(
    features: Mapping[str, Feature],
    champion: Champion | None,
    provisional_fit: ProvisionalFit | None,
) -> dict[str, Lookup]:
    """Return the lookup with which to read each address or job title feature, by feature name.

    The lookups of `provisional_fit` take precedence. A lookup of `champion` is used only if its
    feature still has the same type in `features`.
    """
    champion_lookups = champion.model.lookups if champion else {}
    lookups = {
        name: lookup
        for name, lookup in champion_lookups.items()
        if champion and features[name].type == champion.card.features[name].type
    }
    return lookups | (provisional_fit.model.lookups if provisional_fit else {})


def _validate_split_group(
    validator: ConsumerValidator, directory: Path, split_group: SplitGroup
) -> tuple[list[ConsumerFile], pd.DataFrame, dict[int, int], tuple[str, ...]]:
    """Validate `split_group`, and write its score file to `directory`.

    Returns the written file entries, the valid records' features, the count in each age group, and
    the headers. The score file has no identifiers, because `directory` is outside the project.
    """
    validated_batch = validator.validate_batch(split_group.read_batch())
    valid_features = select_valid_features(validated_batch, validator.columns.features)
    age_counts = dict(enumerate(np.bincount(validated_batch.age_groups).tolist()))
    written_files = write_score_file(directory, validated_batch, validator, {}, is_anonymous=True)
    return written_files, valid_features, age_counts, split_group.headers
