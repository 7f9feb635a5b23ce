"""Explaining one person's predicted salary and their membership of each audience."""

from dataclasses import dataclass, field
from datetime import date, datetime
from typing import Any

import numpy as np
import pyarrow as pa

from topeka.audience.history import MEMBERSHIP_COLUMNS, OPTED_OUT
from topeka.audience.replay import load_published_population
from topeka.audience.rules import evaluate_salary_conditions, evaluate_where_conditions
from topeka.audience.selection import Audience, apply_rules
from topeka.config.project import Project
from topeka.config.rule import Rule, requires_person_resolution
from topeka.consent.blocklist import fetch_block_reasons
from topeka.consent.opt_outs import open_workspace, resolve_current_opt_outs
from topeka.erasure.recovery import acquire_read_lock
from topeka.erasure.tombstones import Tombstones
from topeka.errors import StoreError
from topeka.formatting import format_condition, format_rule
from topeka.identity.contacts import compute_email_keys
from topeka.identity.keys import Keys, hash_strings, is_in, to_string_array
from topeka.numerals import format_exact
from topeka.regression.columns import NOT_IN_MAP
from topeka.regression.model import Model
from topeka.regression.text.text_features import TextModel
from topeka.relations import Relations
from topeka.schemas.score_file import (
    FALLBACK,
    MATCH,
    SALARY,
    STATUS,
    VALIDATION_ERRORS,
    RecordStatus,
    get_fallback_indices,
)
from topeka.scoring.prediction import extract_features
from topeka.sources.columns.features import CodeLabels, load_code_labels
from topeka.storage.database import tables
from topeka.storage.database.connection import CONTROL, TARGET, open_transaction
from topeka.storage.scores.parquet import has_all_scores, require_scores
from topeka.storage.scores.records import SOURCE, fetch_latest_records, is_absent
from topeka.storage.tracking.champion import read_model

_ERASED_MESSAGE = "they were erased with `topeka forget`"
# Why a record is not scored. Its own status takes precedence over its id's blocklist reason.
_MESSAGES_BY_STATUS = {
    RecordStatus.MINOR: "they may be under 18",
    RecordStatus.UNKNOWN_AGE: "their age is unknown, so they may be under 18",
    RecordStatus.NO_CONSENT: "their consent is not a clear yes, or the record is deleted",
    RecordStatus.OPTED_OUT: "their consent or opt-out column says that they opted out",
    RecordStatus.ERASED: _ERASED_MESSAGE,
}
_MESSAGES_BY_BLOCK_REASON = {
    RecordStatus.INVALID: "a malformed row has their id, email or phone",
    RecordStatus.MINOR: "another record with their id, email or phone shows that they may be "
    "under 18",
    RecordStatus.NO_CONSENT: "their latest consent is not a clear yes, or the record is deleted",
    RecordStatus.OPTED_OUT: "they are on the suppression list, they have a recorded opt-out, "
    "or another of their records has an opt-out",
    RecordStatus.ERASED: "their id, email or phone is linked to somebody who was erased",
}


@dataclass(frozen=True)
class SalaryBreakdown:
    """A predicted salary as a base plus one amount per feature. The fields are JSON keys."""

    predicted: float
    low: float
    high: float
    base: float
    amounts: dict[str, float]
    values: dict[str, str | float | None]
    unknown: list[str]  # the features whose value was unknown to the prediction
    words: dict[str, dict[str, list[str]]]  # for each text feature, by "raise" and "lower"
    # For an area, the kind of match: "ZIP code" or "state". For a job title, its occupation.
    matches: dict[str, str]


@dataclass
class Explanation:
    """One id's predicted salary, memberships and history, as `topeka explain` prints them.

    The field names are keys of the JSON output.
    """

    consumer_id: str
    model_version: int | None
    history: list[dict[str, Any]]
    other_ids: list[str]  # other ids that have the requested email
    source: str | None = None
    not_scored: str | None = None
    salary: SalaryBreakdown | None = None
    audiences: dict[str, str] = field(default_factory=dict)


def explain_person(project: Project, id_or_email: str, now: datetime) -> Explanation:
    """Explain a person's published score and memberships, using the last scoring run's model.

    Raises StoreError if nothing has been scored, or if the id or email was never in the source.
    """
    with acquire_read_lock(project), open_workspace(project) as workspace:
        manifest = workspace.manifest
        if manifest.model_run is None:
            raise StoreError("Nobody has been scored yet. Run `topeka score` first.")
        relations = load_published_population(resolve_current_opt_outs(workspace, now)).relations
        consumer_id, *other_ids = _find_ids(relations, id_or_email)
        keys = hash_strings([consumer_id])
        columns = *MEMBERSHIP_COLUMNS, SALARY, FALLBACK, VALIDATION_ERRORS, SOURCE, MATCH
        record = fetch_latest_records(relations, keys, columns)
        with open_transaction(project) as connection:
            history = list(tables.read_history(connection, consumer_id))
            tables_by_audience = {
                audience: table
                for audience in manifest.rules
                for table in (TARGET, CONTROL)
                if tables.read_member(connection, table, audience, consumer_id)
            }
        explanation = Explanation(consumer_id, manifest.model_version, history, other_ids)
        if is_absent(record)[0]:
            require_scores(project, manifest)
            explanation.not_scored = _describe_absence(
                consumer_id, workspace.tombstones, bool(history)
            )
            return explanation
        model = read_model(project, manifest.model_run, "model.json")
        explanation.source = record[SOURCE][0].as_py()
        explanation.not_scored = _describe_unscored_record(
            record, fetch_block_reasons(relations, keys)[0]
        )
        is_out_of_an_audience = any(
            audience not in tables_by_audience for audience in manifest.rules
        )
        needs_selection = (
            is_out_of_an_audience
            and requires_person_resolution(manifest.rules)
            and has_all_scores(project, manifest)
        )
        audiences = (
            apply_rules(relations, manifest.rules, model, manifest.today) if needs_selection else {}
        )
    if not explanation.not_scored:
        explanation.salary = _build_salary_breakdown(record, model, load_code_labels(project))
    last_reasons = {event["audience"]: event["reason"] for event in history}
    for audience, rule in manifest.rules.items():
        if tables_by_audience.get(audience) == TARGET:
            rule_text = format_rule(rule.model_copy(update={"control": None}))
            detail = "until the next run" if explanation.not_scored else f"by its rule: {rule_text}"
            membership = f"in, {detail}"
        elif explanation.not_scored:
            membership = "out"
        elif audience in tables_by_audience:
            membership = "out, assigned to the control group"
        else:
            reason = _describe_failed_condition(record, rule, model, manifest.today)
            reason = reason or _describe_exclusion(
                keys, rule, audiences.get(audience), last_reasons.get(audience)
            )
            membership = f"out, because {reason}"
        explanation.audiences[audience] = membership
    return explanation


def _find_ids(relations: Relations, id_or_email: str) -> list[str]:
    """Return the ids of the records whose email is `id_or_email`, from the latest file first.

    Returns `[id_or_email]` if the value is itself a known id, is not an email, or matches no
    record.
    """
    contact_keys = compute_email_keys([id_or_email])[1]
    if not len(contact_keys):
        return [id_or_email]
    record = fetch_latest_records(relations, hash_strings([id_or_email]), ())
    if not is_absent(record)[0]:
        return [id_or_email]
    rows = relations.fetch_rows(
        """
        SELECT consumer_id
        FROM (SELECT consumer_id, source_key, unnest(contact_keys) AS key FROM records)
        SEMI JOIN emails USING (key) JOIN source_files USING (source_key)
        WHERE consumer_id IS NOT NULL GROUP BY consumer_id
        ORDER BY max(file_index) DESC, consumer_id""",
        emails=pa.table({"key": contact_keys}),
    )
    return [consumer_id for (consumer_id,) in rows] or [id_or_email]


def _describe_absence(consumer_id: str, tombstones: Tombstones, has_history: bool) -> str:
    """Return why `consumer_id` has no record: it was erased, or has left the source.

    `has_history` is whether the id has rows in `audience_history`. Raises StoreError if it has none
    and was not erased.
    """
    if tombstones.match_ids(to_string_array([consumer_id]), hash_strings([consumer_id]))[0]:
        return _ERASED_MESSAGE
    if has_history:
        return "they are no longer in the consumer source"
    raise StoreError("That id or email was not in the consumer source at the last scoring.")


def _describe_unscored_record(record: pa.Table, block_reason: RecordStatus) -> str | None:
    """Return why `record` is invalid or suppressed, or None if it is neither.

    `block_reason` is its id's reason in the blocklist. The record's own status takes precedence.
    """
    status = record[STATUS][0].as_py()
    if status not in (RecordStatus.INVALID, RecordStatus.SUSPECT):
        return _MESSAGES_BY_STATUS.get(status) or _MESSAGES_BY_BLOCK_REASON.get(block_reason)
    validation_errors = record[VALIDATION_ERRORS][0].as_py()
    causes = ", ".join(
        f"{error['column_name'] or 'whole row'}: {error['reason']}" for error in validation_errors
    )
    subject = "their record" if status == RecordStatus.INVALID else "a record that may be theirs"
    return f"{subject} in row {validation_errors[0]['row_number']} is invalid ({causes})"


def _build_salary_breakdown(record: pa.Table, model: Model, labels: CodeLabels) -> SalaryBreakdown:
    frame = extract_features(record, model)
    fallback = get_fallback_indices(record)
    salary = record[SALARY].to_numpy()
    low, high = model.compute_interval(salary, fallback)
    base, amounts = model.compute_contributions(frame)
    values = {
        name: None if frame[name].hasnans else frame[name].tolist()[0] for name in model.features
    }
    is_unknown = model.find_unknown_values(frame)
    text_models = model.submodels[model.select_submodels(is_unknown, 1)[0]].text_models
    return SalaryBreakdown(
        predicted=float(salary[0]),
        low=float(low[0]),
        high=float(high[0]),
        base=base,
        amounts={name: float(amounts[name].iloc[0]) for name in model.features},
        values={
            name: labels.get_label(name, value) if isinstance(value, str) else value
            for name, value in values.items()
        },
        unknown=[name for name, mask in is_unknown.items() if mask[0]],
        words={
            name: _group_words_by_direction(text_model, values[name])
            for name, text_model in text_models.items()
        },
        matches={
            name: match for name in model.lookups if (match := record[MATCH + name][0].as_py())
        },
    )


def _group_words_by_direction(text_model: TextModel, text: Any) -> dict[str, list[str]]:
    """Return the words of `text` that raise and that lower the prediction, largest effect first."""
    contributions = (
        text_model.compute_word_contributions(text) if text and text != NOT_IN_MAP else {}
    )
    ranked_words = sorted(contributions, key=lambda word: -abs(contributions[word]))
    return {
        "raise": [word for word in ranked_words if contributions[word] > 0],
        "lower": [word for word in ranked_words if contributions[word] < 0],
    }


def _describe_exclusion(
    keys: Keys, rule: Rule, audience: Audience | None, last_reason: str | None
) -> str:
    """Return why an id is not a member, although its record meets the conditions of `rule`.

    `keys` holds the id's key. `audience` is the selection recomputed from the published records, if
    available. `last_reason` is the reason in the id's latest history row for that audience.
    """
    if audience and is_in(keys, audience.excluded_keys)[0]:
        return f"its rule excludes the people in {' and '.join(rule.exclude)}"
    if audience and is_in(keys, audience.other_control_keys)[0]:
        return "they are in another audience's control group"
    if rule.top and last_reason != OPTED_OUT:
        return f"the predicted salary is not in the top {rule.top}"
    return "they opted out"


def _describe_failed_condition(
    record: pa.Table, rule: Rule, model: Model, today: date
) -> str | None:
    """Describe the first condition of `rule` that `record` fails, or return None."""
    for name, condition in rule.where.items():
        if not evaluate_where_conditions(record, {name: condition}, today)[0]:
            condition_text = format_condition(name, condition)
            return f"the record does not meet the condition that {condition_text}"
    if evaluate_salary_conditions(record, np.ones(1, bool), rule, model)[0]:
        return None
    salary = record[SALARY].to_numpy()
    if rule.max_salary is not None and salary[0] > rule.max_salary:
        return f"the predicted salary is above {format_exact(rule.max_salary)}"
    if rule.min_chance and rule.min_salary is not None:
        fallback = get_fallback_indices(record)
        probability = model.compute_probability(salary, rule.min_salary, fallback)[0]
        return (
            f"the probability of earning {format_exact(rule.min_salary)} or more is "
            f"{probability:.1%}, below min_chance ({rule.min_chance:.1%})"
        )
    return f"the predicted salary is below {format_exact(rule.min_salary or 0)}"
