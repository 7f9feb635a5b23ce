"""Rebuilding a population from the published records, so that members can be selected again."""

import pyarrow as pa

from topeka.audience.history import MEMBERSHIP_COLUMNS
from topeka.consent.opt_outs import OptOuts
from topeka.relations import quote_name, scan_parquet
from topeka.schemas.score_file import FALLBACK, FEATURE, SALARY, RecordStatus
from topeka.scoring.context import ScoringContext
from topeka.scoring.population import Population, load_population
from topeka.scoring.prediction import extract_features
from topeka.scoring.published_records import (
    MERGED_BLOCKLIST_QUERY,
    load_published_records,
    resolve_published_records,
)
from topeka.storage.scores.parquet import write_parquet


def replay_previous_run(context: ScoringContext) -> Population:
    """Return the previous run's population, scored with the current champion and settings.

    It then differs from the current population only in the records. A column that the previous run
    did not store is taken from the id's current record.
    """
    workspace = context.workspace
    relations = context.previous_relations
    model = context.champion.model
    resolve_published_records(workspace, relations)
    population = load_population(relations)
    previous_is_number, current_is_number = (
        {
            field.name: pa.types.is_floating(field.type)
            for field in namespace.fetch_table("FROM records LIMIT 0").schema
        }
        for namespace in (relations, workspace.relations)
    )
    columns = []
    for name, is_number in current_is_number.items():
        if name.startswith(MEMBERSHIP_COLUMNS):
            alias = "previous" if previous_is_number.get(name) == is_number else "current_run"
            columns.append(f"{alias}.{quote_name(name)}")
    query = f"""
        SELECT id_key, previous.salary, previous.fallback, {", ".join(columns)}
        FROM (FROM population WHERE status = {RecordStatus.VALID}) AS previous"""
    if any(column.startswith("current_run") for column in columns):
        query += " LEFT JOIN (FROM main.population WHERE is_latest) AS current_run USING (id_key)"
    paths = []
    for batch in relations.iterate_batches(query):
        if context.has_new_model:
            scores = model.score_rows(extract_features(batch, model))
            batch = batch.drop_columns([SALARY, FALLBACK]).append_column(SALARY, [scores.salary])
            batch = batch.append_column(FALLBACK, [scores.distribution_indices.astype("int16")])
        batch = batch.select([name for name in batch.column_names if not name.startswith(FEATURE)])
        paths.append(
            workspace.scratch_directory / write_parquet(workspace.scratch_directory, batch)
        )
    relations.create_view("valid_records", f"FROM {scan_parquet(paths)}")
    return population


def load_published_population(opt_outs: OptOuts) -> Population:
    """Return the population of the last scoring run, with the current `opt_outs` applied.

    An id is suppressed if it is in that run's blocklist or in the current one.
    """
    relations = load_published_records(opt_outs.workspace)
    resolve_published_records(opt_outs.workspace, relations)
    relations.create_table("blocklist", MERGED_BLOCKLIST_QUERY)
    return load_population(relations)
