"""Guards that reject a corrupt-looking consumer column, whatever its effect on the audiences."""

from collections.abc import Iterator, Mapping
from itertools import chain
from typing import Any, NamedTuple

import pyarrow as pa

from topeka.consent.opt_outs import OptOuts
from topeka.consent.records.file_order import FileOrder
from topeka.errors import GuardError
from topeka.evaluation.drift import (
    MIN_ROWS,
    compute_unknown_shares,
    find_broken_numeric_features,
    is_surge,
)
from topeka.evaluation.effects import Effect
from topeka.evaluation.feature_statistics import FeatureStatistics
from topeka.identity.keys import hash_strings
from topeka.regression.model import Model
from topeka.relations import quote_name
from topeka.schemas.score_file import ConsentStatus, RecordStatus
from topeka.scoring.context import ScoringContext
from topeka.scoring.guards.absent_columns import validate_absent_headers
from topeka.scoring.guards.lost_values import describe_lost_minor_ages, describe_lost_values
from topeka.scoring.incremental import ScoredSource
from topeka.scoring.population import Population

# Only a feature with this share of the model's importance can fail a run. A model with many
# features may have none, so half of an equal share also suffices.
MIN_IMPORTANCE = 0.05

FORCE_HINT = "Nothing was published. If the change is real, run `topeka score --force`."
_REMEDY = 'Its values may need a `map`, or its empty cells may need empty = "unknown".'


class UnknownShare(NamedTuple):
    """The share of rows in which a column is empty, or has a category unseen in training."""

    column: str
    share: float
    error_message: str | None  # set if the share is far above its baseline


def guard_columns(
    context: ScoringContext,
    source: ScoredSource,
    opt_outs: OptOuts,
    population: Population,
    force: bool,
) -> FileOrder:
    """Raise GuardError if a new file's column has changed units, or has become empty or unknown.

    Returns the consumer files, annotated with the anomalies that were accepted, so that later runs
    do not fail on the same ones. With `force`, every anomaly is accepted.
    """
    if not force:
        model = context.champion.model
        known_headers = set(context.manifest.known_headers)
        validate_absent_headers(context.columns, model, source.headers, known_headers)
        _validate_retained_values(context, source, population)
        _require_known_features(model, population)
    files = {file.name: file for file in opt_outs.orders.chosen}
    accepted_shares = dict[str, float]()
    for file in context.manifest.files:
        accepted_shares |= {
            name: max(share, accepted_shares.get(name, 0))
            for name, share in file.unknown_shares.items()
        }
    profile, effects = context.champion.model.profile, context.champion.card.charts["effects"]
    blank_counts = _count_blank_consents(context, population, list(source.statistics.by_file))
    for file_names, statistics in source.statistics.iterate_file_groups():
        accepted_features = {
            feature for name in file_names for feature in files[name].accepted_features
        }
        rescaled_drifts = [
            drift
            for drift in find_broken_numeric_features(profile, statistics)
            if drift.feature not in accepted_features
        ]
        unknown_shares = [
            *measure_unknown_features(profile, effects, statistics, accepted_shares),
            *_measure_blank_consent(context, blank_counts, file_names, accepted_shares),
        ]
        messages = [drift.message for drift in rescaled_drifts]
        messages += [share.error_message for share in unknown_shares if share.error_message]
        if messages and not force:
            raise build_column_error(file_names, messages)
        rescaled_features = tuple(drift.feature for drift in rescaled_drifts)
        shares_by_column = {column: round(share, 2) for column, share, _ in unknown_shares}
        for name in file_names:
            files[name] = files[name].replace_fields(
                accepted_features=files[name].accepted_features + rescaled_features,
                unknown_shares=shares_by_column | files[name].unknown_shares,
            )
    return tuple(files.values())


def _validate_retained_values(
    context: ScoringContext, source: ScoredSource, population: Population
) -> None:
    """Raise GuardError if existing ids' new records lack values that their old ones had.

    That applies if a minor would count as an adult for lack of an age, or if many ids lose an
    important feature. Only features whose empty value means "unknown" are checked.
    """
    effects = context.champion.card.charts["effects"]
    important_features = (
        effect["feature"] for effect in effects if _is_important(effect, len(effects))
    )
    features = [
        name for name in important_features if name in context.champion.model.imputed_values
    ]
    for file_name, message in chain(
        describe_lost_minor_ages(context, source, population),
        describe_lost_values(context, source, population, features),
    ):
        raise build_column_error([file_name], [message])


def _is_important(effect: Effect, feature_count: int) -> bool:
    return effect["importance"] >= min(MIN_IMPORTANCE, 0.5 / feature_count)


def _require_known_features(model: Model, population: Population) -> None:
    """Raise GuardError if every feature is unknown in every valid record.

    All records then have the same prediction, so the choice of members would be arbitrary.
    """
    if not model.fallbacks or model.fallbacks[-1].features:
        return
    valid_count = population.status_counts[RecordStatus.VALID]
    query = f"SELECT count(*) FROM valid_records WHERE fallback != {len(model.fallbacks)}"
    if valid_count and not population.relations.fetch_value(query):
        raise GuardError(
            f"Every feature ({', '.join(model.features)}) is empty or unmatched in all "
            f"{valid_count:,} valid records, so they all have the same prediction. `topeka check` "
            f"shows the unmatched values. {FORCE_HINT}"
        )


def build_column_error(file_names: list[str], messages: list[str]) -> GuardError:
    """Return a GuardError that reports `messages` for the named consumer files."""
    location = file_names[0] if len(file_names) == 1 else f"the {len(file_names)} new files"
    return GuardError(f"In {location}: {' '.join(messages)} {FORCE_HINT}")


def measure_unknown_features(
    profile: Mapping[str, Any],
    effects: list[Effect],
    statistics: FeatureStatistics,
    accepted_shares: Mapping[str, float],
) -> Iterator[UnknownShare]:
    """Yield, for each feature, the share of rows in `statistics` that are empty or unseen.

    An item has an error message if the feature is important according to `effects`, and its share
    is far above both the training share in `profile` and the share that earlier runs had in
    `accepted_shares`. Yields nothing for fewer than 30 rows.
    """
    if statistics.row_count < MIN_ROWS:
        return
    shares = compute_unknown_shares(profile, statistics)
    for effect in (effect for effect in effects if effect["feature"] in shares):
        name, (current_share, training_share) = effect["feature"], shares[effect["feature"]]
        is_important = _is_important(effect, len(shares))
        has_surged = is_important and is_surge(
            current_share, max(training_share, accepted_shares.get(name, 0)), statistics.row_count
        )
        condition_text = "empty" if effect["type"] == "number" else "empty or unknown to the model"
        message = (
            f"{name} is {condition_text} in {current_share:.0%} of the rows, compared with "
            f"{training_share:.0%} in training. {_REMEDY}"
        )
        yield UnknownShare(name, current_share, message if has_surged else None)


def _count_blank_consents(
    context: ScoringContext, population: Population, file_names: list[str]
) -> dict[str, tuple[int, int]]:
    """Return, for each named file, its count of empty consent values and its record count."""
    labels = [
        consent_column.status_column_name
        for consent_column in context.columns.identity.consent_columns
        if consent_column.is_consent
    ]
    if not labels or not file_names:
        return {}
    quoted_column = quote_name(labels[0])
    rows = population.relations.fetch_rows(
        f"""
        SELECT source, blank_count, row_count FROM files JOIN (
            SELECT source_key,
                count(*) FILTER ({quoted_column} & {ConsentStatus.EMPTY:d} > 0) AS blank_count,
                count(*) AS row_count
            FROM records SEMI JOIN files USING (source_key)
            WHERE {quoted_column} != {ConsentStatus.UNREAD:d} GROUP BY source_key
        ) USING (source_key)""",
        files=pa.table({"source": file_names, "source_key": hash_strings(file_names)}),
    )
    return {source: (blank_count, row_count) for source, blank_count, row_count in rows}


def _measure_blank_consent(
    context: ScoringContext,
    counts: Mapping[str, tuple[int, int]],
    file_names: list[str],
    accepted_shares: Mapping[str, float],
) -> Iterator[UnknownShare]:
    """Yield the share of empty consent values in the files `file_names`.

    `counts` maps each file to its numbers of empty values and of records. The item has an error
    message if the share is far above the earlier one in `accepted_shares`. Those records are
    suppressed in any case, but such an increase suggests a faulty export. Yields nothing for fewer
    than 30 rows.
    """
    blank_count, row_count = (
        sum(counts[name][index] for name in file_names if name in counts) for index in (0, 1)
    )
    if row_count < MIN_ROWS:
        return
    for consent_column in context.columns.identity.consent_columns:
        if consent_column.is_consent:
            # Without a previous share, any share is accepted.
            share = blank_count / row_count
            previous_share = accepted_shares.get(consent_column.status_column_name, 1.0)
            message = (
                f"'{consent_column.header}' is empty in {share:.0%} of the rows, compared with "
                f"{previous_share:.0%} previously. Those records are suppressed."
            )
            yield UnknownShare(
                consent_column.status_column_name,
                share,
                message if is_surge(share, previous_share, row_count) else None,
            )
