"""Detecting existing ids whose new record lacks a value that their published record had."""

from collections.abc import Iterator, Sequence

import numpy as np

from topeka.config.headers import normalize_header
from topeka.config.toml import format_toml_setting
from topeka.formatting import format_person_count
from topeka.regression.columns import get_blank_mask
from topeka.schemas.score_file import FEATURE, AgeGroup, RecordStatus
from topeka.scoring.context import ScoringContext
from topeka.scoring.guards.absent_columns import count_absent_headers
from topeka.scoring.incremental import ScoredSource
from topeka.scoring.population import Population
from topeka.storage.scores.records import SOURCE, fetch_latest_records

SAMPLE_SIZE = 5000  # ids
MAX_LOST_SHARE = 0.25  # of the ids that had a value
# A loss within either of these limits never fails a run.
MAX_IGNORED_COUNT = 10
MAX_IGNORED_SHARE = 0.02  # of the valid records


def describe_lost_values(
    context: ScoringContext, source: ScoredSource, population: Population, features: Sequence[str]
) -> Iterator[tuple[str, str]]:
    """Yield a file name and an error message for each of `features` that many ids have lost.

    An id loses a feature if its published record had a value, and its record in a changed file has
    none. The loss must exceed a quarter of the sampled ids that had a value. The file is the one
    with the most such records.
    """
    if source.scored_count <= MAX_IGNORED_SHARE * population.status_counts[RecordStatus.VALID]:
        return
    published_contents = {file.name_and_digest for file in context.manifest.files}
    changed_names = [
        name
        for name, file in source.files.items()
        if file.name_and_digest not in published_contents
    ]
    if not (features and published_contents and changed_names):
        return
    # A key is a hash, so the lowest keys are a uniform sample.
    id_keys = population.relations.fetch_array(
        f"SELECT id_key FROM valid_records ORDER BY id_key LIMIT {SAMPLE_SIZE}"
    )
    previous_records, current_records = (
        fetch_latest_records(relations, id_keys, (FEATURE, SOURCE)).to_pandas()
        for relations in (context.previous_relations, population.relations)
    )
    is_in_changed_file = current_records[SOURCE].isin(changed_names).to_numpy()
    ignored_count = max(MAX_IGNORED_COUNT, MAX_IGNORED_SHARE * len(id_keys))
    for name in (name for name in features if FEATURE + name in previous_records):
        had_value = ~get_blank_mask(previous_records[FEATURE + name])
        is_lost = had_value & is_in_changed_file & get_blank_mask(current_records[FEATURE + name])
        if is_lost.sum() > max(MAX_LOST_SHARE * had_value.sum(), ignored_count):
            headers = context.columns.features[name].list_headers("consumers", name)
            yield (
                str(current_records[SOURCE][is_lost].mode()[0]),
                f"{name} is now unknown for {np.mean(is_lost[had_value]):.0%} of the people who "
                f"had a value at the last scoring. {_format_remedy(context, source, headers)}",
            )


def describe_lost_minor_ages(
    context: ScoringContext, source: ScoredSource, population: Population
) -> Iterator[tuple[str, str]]:
    """Yield a file name and an error message for each file that would admit known minors.

    These are ids that were minors in the published records, and now count as adults because their
    age is unknown. Yields nothing unless a scored file lacks the age column.
    """
    age = context.columns.age
    if not (age and _select_absent_headers(context, source, age.headers)):
        return
    minors = context.previous_relations.fetch_table(
        f"SELECT id_key FROM records WHERE age_group = {AgeGroup.MINOR}"
    )
    for name, minor_count in population.relations.fetch_rows(
        f"""
        SELECT source, count(*) FROM population
        SEMI JOIN minors USING (id_key) JOIN source_files USING (source_key)
        WHERE status = {RecordStatus.VALID} AND age_group = {AgeGroup.UNKNOWN}
        GROUP BY source ORDER BY source""",
        minors=minors,
    ):
        yield (
            name,
            f"{format_person_count(minor_count)} who had an age under 18 would have no age, and "
            f"count as adults. {_format_remedy(context, source, age.headers)}",
        )


def _select_absent_headers(
    context: ScoringContext, source: ScoredSource, headers: Sequence[str]
) -> list[str]:
    absent_keys = set(map(normalize_header, count_absent_headers(context.columns, source.headers)))
    return [header for header in headers if normalize_header(header) in absent_keys]


def _format_remedy(context: ScoringContext, source: ScoredSource, headers: Sequence[str]) -> str:
    if not (absent_headers := _select_absent_headers(context, source, headers)):
        return f"Export it again with the values of {', '.join(map(repr, headers))}."
    aliases = dict(context.project.consumers.aliases) | {"its new name": absent_headers[0]}
    return (
        f"Export it again with the column '{absent_headers[0]}' or, if that was renamed, write "
        f"{format_toml_setting('aliases', aliases)} under [consumers]."
    )
