"""Determining why each person entered or left an audience, for `audience_history`."""

from collections.abc import Iterable, Sequence
from datetime import date

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from topeka.audience.diff import MembershipDiff
from topeka.audience.rules import evaluate_where_conditions
from topeka.config.rule import Rule, requires_person_resolution
from topeka.consent.blocklist import fetch_block_reasons, is_consent_reason
from topeka.identity.keys import Mask, concatenate_keys, get_id_keys, is_in
from topeka.schemas.score_file import FEATURE, STATUS, WHERE, RecordStatus, Statuses
from topeka.scoring.context import ScoringContext
from topeka.scoring.population import Population
from topeka.sources.raw_rows import to_mask
from topeka.spans import compute_spans
from topeka.storage.database.tables import ENTERED, LEFT
from topeka.storage.scores.records import fetch_latest_records, has_status, is_absent

OPTED_OUT, TIME_PASSED, CHANGED_RECORD = "opted out", "time passed", "changed record"
MEMBERSHIP_COLUMNS = (STATUS, FEATURE, WHERE)  # the columns that determine membership
_OPT_OUT_STATUSES = RecordStatus.NO_CONSENT, RecordStatus.OPTED_OUT

Causes = list[tuple[str, Mask | bool]]  # each reason, with the rows that it applies to


def build_history(
    context: ScoringContext, population: Population, diffs: Sequence[MembershipDiff]
) -> list[tuple[str, str, str, pa.Table]]:
    """Group the entering and leaving members of `diffs` by the reason for their change.

    Returns tuples of audience name, change ("entered" or "left"), reason and members.
    """
    transitions = [
        (diff.audience, *transition)
        for diff in diffs
        for transition in ((ENTERED, diff.entered), (LEFT, diff.left))
    ]
    relations, history = population.relations, []
    rules = context.project.settings.audiences
    selections = {diff.audience: diff.selection for diff in diffs}
    if not context.manifest.files:  # first run: every record is new, so no lookup is needed
        history = [
            (name, kind, "new record", rows) for name, kind, rows in transitions if kind == ENTERED
        ]
        transitions = [transition for transition in transitions if transition[1] == LEFT]
    keys = concatenate_keys(get_id_keys(rows) for _, _, rows in transitions)
    spans = compute_spans(len(rows) for _, _, rows in transitions)
    all_previous_records, all_current_records = (
        fetch_latest_records(namespace, keys, MEMBERSHIP_COLUMNS)
        for namespace in (context.previous_relations, relations)
    )
    previous_block_reasons = fetch_block_reasons(context.previous_relations, keys, "last_blocklist")
    current_block_reasons = fetch_block_reasons(relations, keys)
    for (audience, change, members), span in zip(transitions, spans, strict=True):
        previous_records, current_records = all_previous_records[span], all_current_records[span]
        common_causes = _list_common_causes(context, audience, previous_records, current_records)
        rule, selection = rules.get(audience), selections[audience]
        if change == ENTERED:
            had_opted_out = _find_opt_outs(previous_records, previous_block_reasons[span])
            previous_day = context.manifest.today
            default_reason = (
                "no longer kept out" if requires_person_resolution(rules) else "opted back in"
            )
            causes: Causes = [
                ("new record", is_absent(previous_records)),
                ("opted back in", had_opted_out),
                (CHANGED_RECORD, previous_block_reasons[span] > 0),
                *common_causes,
                (TIME_PASSED, _find_date_condition_failures(current_records, rule, previous_day)),
                ("moved up", rule is not None and rule.top is not None),
                (default_reason, True),
            ]
        else:
            control_keys = concatenate_keys(
                [selection.other_control_keys, get_id_keys(selection.control)]
            )
            causes = [
                (OPTED_OUT, _find_opt_outs(current_records, current_block_reasons[span])),
                ("gone from the source", is_absent(current_records)),
                (CHANGED_RECORD, current_block_reasons[span] > 0),
                *common_causes,
                (TIME_PASSED, _find_date_condition_failures(current_records, rule, context.today)),
                ("excluded", is_in(keys[span], selection.excluded_keys)),
                ("held back", is_in(keys[span], control_keys)),
                ("outranked", True),
            ]
        is_unexplained = np.ones(len(members), bool)
        for reason, applies in causes:  # each member gets the first reason that applies
            history.append((audience, change, reason, members.filter(is_unexplained & applies)))
            is_unexplained &= np.logical_not(applies)
    return history


def find_changed_records(
    previous_records: pa.Table, current_records: pa.Table
) -> tuple[Mask, Mask]:
    """Compare `previous_records` and `current_records` row by row, and return two masks.

    The first marks the rows in which a feature or `where` value changed, and the second those in
    which the status changed. An id without a previous record counts as unchanged.
    """
    shared_columns = set(previous_records.column_names) & set(current_records.column_names)
    value_columns = [name for name in shared_columns if name.startswith((FEATURE, WHERE))]
    has_changed_values = find_differing_rows(previous_records, current_records, value_columns)
    has_changed_status = find_differing_rows(
        previous_records, current_records, shared_columns & {STATUS}
    )
    return has_changed_values, has_changed_status


def find_differing_rows(
    previous_records: pa.Table, current_records: pa.Table, columns: Iterable[str]
) -> Mask:
    """Return a mask of the rows that have a previous record and differ in any of `columns`.

    A column whose type has changed is ignored.
    """
    is_different = np.zeros(len(previous_records), bool)
    for name in columns:
        previous_values, current_values = previous_records[name], current_records[name]
        if previous_values.type == current_values.type:
            is_empty_in_both = pc.and_(
                previous_values.is_null(nan_is_null=True), current_values.is_null(nan_is_null=True)
            )
            is_equal = pc.or_kleene(pc.equal(previous_values, current_values), is_empty_in_both)
            is_different |= ~to_mask(is_equal)
    return is_different & ~is_absent(previous_records)


def _find_opt_outs(records: pa.Table, block_reasons: Statuses) -> Mask:
    """Return a mask of the `records` that are opted out, erased or without consent."""
    return is_consent_reason(block_reasons) | has_status(records, *_OPT_OUT_STATUSES)


def _find_date_condition_failures(records: pa.Table, rule: Rule | None, day: date) -> Mask | bool:
    """Return a mask of the `records` that fail a date condition of `rule` on `day`.

    Returns False instead if none of the ids has a record.
    """
    date_conditions = {
        name: condition
        for name, condition in (rule.where if rule else {}).items()
        if condition.kind == "date"
    }
    if is_absent(records).all():
        return False
    return ~evaluate_where_conditions(records, date_conditions, day)


def _list_common_causes(
    context: ScoringContext, audience: str, previous_records: pa.Table, current_records: pa.Table
) -> Causes:
    """Return the history reasons that apply to both entering and leaving members.

    Each item pairs a reason, such as "new model", with a mask of the records that it applies to, or
    with one boolean for all of them. Earlier items take precedence.
    """
    has_changed_values, has_changed_status = find_changed_records(previous_records, current_records)
    return [
        (CHANGED_RECORD, has_changed_values),
        (
            "changed rule",
            context.has_new_rule(audience) | (has_changed_status & context.has_new_columns),
        ),
        (CHANGED_RECORD, has_changed_status),
        ("new model", context.has_new_model),
    ]
