"""Resolving the current score files into the population: latest records and suppressed ids."""

from topeka.consent.coverage import build_ambiguous_order_error
from topeka.consent.opt_outs import OptOuts, resolve_opt_outs
from topeka.consent.records.current_source import CurrentSource
from topeka.consent.records.file_order import FileOrder
from topeka.consent.suppression_list import read_suppression_list
from topeka.errors import SourceError, log
from topeka.relations import Relations, quote_name
from topeka.schemas.score_file import CARRY, CONSENT_STATUS, CONTACTS, SALARY, STATUS, WHERE
from topeka.scoring.context import ScoringContext
from topeka.scoring.guards.empty_population import explain_no_valid_rows
from topeka.scoring.incremental import ScoredSource
from topeka.scoring.population import (
    Population,
    load_population,
    summarise_status_counts,
    validate_invalid_row_share,
)
from topeka.storage.scores.records import build_file_table, build_latest_records_query, list_columns

# The columns that decide whether a person is advertised to, and at which address.
_AFFECTS_ADVERTISING = (STATUS, SALARY, *CONTACTS, CONSENT_STATUS, WHERE, CARRY)


def apply_opt_outs(context: ScoringContext, source: ScoredSource) -> OptOuts:
    """Build the blocklist from the opt-outs in `source`, the suppression list and the ledger.

    Raises an error if an input could not be read completely, or if an opt-out could be missed.
    """
    opt_outs = resolve_opt_outs(
        context.workspace,
        CurrentSource(list(source.files.values()), []),
        read_suppression_list(context.project),
        context.now,
        is_scoring=True,
    )
    opt_outs.require_complete()
    return opt_outs


def resolve_population(context: ScoringContext, opt_outs: OptOuts, force: bool) -> Population:
    """Return the population of the current records, after validating it.

    Raises SourceError if a file has too many invalid rows, if the result depends on an ambiguous
    order of the files, or if no row is valid. `force` accepts a source without valid rows, provided
    that none is quarantined.
    """
    consumers, orders = context.project.consumers, opt_outs.orders
    relations = context.workspace.relations
    population = load_population(relations)
    validate_invalid_row_share(population)
    for alternative_order in orders.alternatives:
        if count := _count_order_dependent_ids(relations, alternative_order):
            raise build_ambiguous_order_error(consumers, orders.chosen, alternative_order, count)
    _require_valid_rows(context, population, orders.chosen, force)
    log.info("Consumer rows: %s", summarise_status_counts(population.status_counts))
    return population


def _require_valid_rows(
    context: ScoringContext, population: Population, files: FileOrder, force: bool
) -> None:
    """Raise SourceError if no row is valid, unless `force` is set and no row is quarantined."""
    outcome_counts = summarise_status_counts(population.status_counts)
    if outcome_counts["valid"] or (force and not outcome_counts["quarantined"]):
        return
    source = context.project.consumers.source or "The source"
    hint = (
        ""
        if outcome_counts["quarantined"]
        else " To empty every audience, run `topeka score --force`."
    )
    if not files:
        raise SourceError(
            f"No file matches {source}. Add one, or correct [consumers] source.{hint}"
        )
    reasons = explain_no_valid_rows(population.relations, context.columns)
    raise SourceError(f"{source} has no valid rows. {reasons}{hint}")


def _count_order_dependent_ids(relations: Relations, alternative_order: FileOrder) -> int:
    """Count the ids whose status, score or contacts would differ under `alternative_order`."""
    names = [name for name in list_columns(relations) if name.startswith(_AFFECTS_ADVERTISING)]
    chosen_query, alternative_query = (
        f"""SELECT id_key, {", ".join(map(quote_name, names))}
        FROM records SEMI JOIN ({positions}) USING (id_key, source_key, row_number)"""
        for positions in (
            "FROM latest_positions",
            build_latest_records_query("repeated_ids", "alternative_files"),
        )
    )
    query = f"SELECT count(*) FROM ({chosen_query} EXCEPT {alternative_query})"
    return int(relations.fetch_value(query, alternative_files=build_file_table(alternative_order)))
