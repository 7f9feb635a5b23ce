"""Scoring only the consumer files that are new or have changed."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain

import xxhash

from topeka.config.project import Project
from topeka.errors import TransientError, log
from topeka.evaluation.drift import Drift, detect_drift
from topeka.evaluation.feature_statistics import SourceStatistics
from topeka.parallel import Executor
from topeka.progress import track_progress
from topeka.scoring.context import ScoringContext
from topeka.scoring.score_files import score_split_group
from topeka.scoring.source_age import assign_modification_times
from topeka.sources.raw_rows import iterate_value_bytes
from topeka.sources.reading import Input, InputSplit, find_inputs
from topeka.sources.split_groups import group_splits
from topeka.storage.manifest import ConsumerFile
from topeka.storage.scores.parquet import get_score_directory, select_cached_files

type ExecutorFactory = Callable[[Project], AbstractContextManager[Executor]]


@dataclass(frozen=True)
class ScoredSource:
    """The current consumer files, with statistics of those that this run scored."""

    files: dict[str, ConsumerFile]
    statistics: SourceStatistics = field(default_factory=SourceStatistics)
    unseen_counts: Counter[str] = field(default_factory=Counter)  # by feature
    drifts: Sequence[Drift] = ()  # of all the records that were scored
    headers: dict[Input, tuple[str, ...]] = field(default_factory=dict)  # of the scored inputs

    @property
    def scored_count(self) -> int:
        return sum(
            file_statistics.row_count for file_statistics in self.statistics.by_file.values()
        )


def validate_and_predict(context: ScoringContext, open_executor: ExecutorFactory) -> ScoredSource:
    """Find the new or changed consumer files, and score their valid records."""
    files, pending_inputs = find_pending_inputs(context)
    source = ScoredSource(files)
    if pending_inputs:
        with open_executor(context.project) as executor:
            source = score_pending_inputs(context, files, pending_inputs, executor)
    log.info(
        "Scored %d records in %d of %d files", source.scored_count, len(pending_inputs), len(files)
    )
    return replace(source, files=assign_modification_times(context, source.files))


def find_pending_inputs(context: ScoringContext) -> tuple[dict[str, ConsumerFile], list[Input]]:
    """Return all current consumer files by name, and the inputs that need scoring.

    An input needs scoring if it is new or changed, if its score files are unreadable, or if the
    model or the column settings have changed.
    """
    project, published_files = context.project, {file.name: file for file in context.manifest.files}
    reusable_names = _find_reusable_files(context)
    files = {}
    pending_inputs = []
    for source_input in find_inputs(project.consumers, project.root):
        published_file = published_files.get(source_input.name)
        fingerprint = source_input.get_fingerprint()
        if published_file and fingerprint and fingerprint == published_file.fingerprint:
            digest = published_file.digest
        else:
            digest = source_input.compute_digest()
        file = ConsumerFile(name=source_input.name, fingerprint=fingerprint, digest=digest)
        if published_file and digest and published_file.digest == digest:
            if file.name in reusable_names:
                files[file.name] = published_file.replace_fields(fingerprint=fingerprint)
                continue
            file = file.replace_fields(accepted_features=published_file.accepted_features)
        files[file.name] = file
        pending_inputs.append(source_input)
    return files, pending_inputs


def score_pending_inputs(
    context: ScoringContext,
    files: Mapping[str, ConsumerFile],
    pending_inputs: Sequence[Input],
    executor: Executor,
) -> ScoredSource:
    """Score `pending_inputs` on `executor`, and return `files` with their new score files.

    Raises TransientError if a file changes while it is being read.
    """
    if pending_inputs and not pending_inputs[0].path:
        return _score_query(context, pending_inputs[0], executor)
    source = _score_splits(
        context, files, chain(*map(context.columns.split_input, pending_inputs)), executor
    )
    for source_input in pending_inputs:
        if source_input.get_fingerprint() != files[source_input.name].fingerprint:
            raise TransientError(
                f"{source_input.name} changed during the run. Write it under another name, and "
                "rename it when it is complete."
            )
    return source


def _score_query(context: ScoringContext, query: Input, executor: Executor) -> ScoredSource:
    """Score a SQL source while hashing its rows, and reuse the previous scores if it is unchanged.

    A SQL source must be read in full to detect a change, so it is scored in the same pass.
    """
    name, hasher = query.name, xxhash.xxh3_128()

    def iterate_hashed_splits() -> Iterator[InputSplit]:
        for split in context.columns.split_input(query):
            raw_values = split.stored_rows.parse_rows()
            hasher.update(repr((raw_values.headers, list(raw_values.arrays))).encode())
            for buffer in chain.from_iterable(map(iterate_value_bytes, raw_values.arrays.values())):
                hasher.update(buffer)
            yield split

    source = _score_splits(
        context, {name: ConsumerFile(name=name)}, iterate_hashed_splits(), executor
    )
    scored_file = source.files[name].replace_fields(digest=hasher.hexdigest())
    unchanged_file = next(
        (
            file
            for file in context.manifest.files
            if file.name_and_digest == scored_file.name_and_digest
        ),
        None,
    )
    if unchanged_file and name in _find_reusable_files(context):
        return ScoredSource({name: unchanged_file})
    scored_file = scored_file.replace_fields(
        accepted_features=unchanged_file.accepted_features if unchanged_file else ()
    )
    return replace(source, files={name: scored_file})


def _score_splits(
    context: ScoringContext,
    files: Mapping[str, ConsumerFile],
    splits: Iterable[InputSplit],
    executor: Executor,
) -> ScoredSource:
    """Score `splits` in groups on `executor`, and collect the score files, statistics and drift."""
    directory = get_score_directory(context.project)
    source = ScoredSource(dict(files))
    score_group = partial(score_split_group, context.validator, context.champion.model, directory)

    def record_headers(split: InputSplit) -> InputSplit:
        source.headers[split.options.input] = split.headers
        return split

    for scored_group in track_progress(
        executor(score_group, group_splits(map(record_headers, splits)))
    ):
        source.unseen_counts.update(scored_group.unseen_counts)
        source.statistics.merge_statistics(scored_group.statistics)
        for addition in scored_group.additions:
            source.files[addition.name] += addition
    combined_statistics = source.statistics.combined
    if not combined_statistics:
        return source
    return replace(source, drifts=detect_drift(context.champion.model.profile, combined_statistics))


def _find_reusable_files(context: ScoringContext) -> set[str]:
    """Return the names of the published consumer files whose score files are all readable.

    The set is empty if the model or the column settings have changed since the previous run.
    """
    if context.has_new_model or context.has_new_columns:
        return set()
    files = select_cached_files(get_score_directory(context.project), context.manifest.files)
    return {file.name for file in files}
