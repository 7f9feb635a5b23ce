"""The outcome guards, which compare each audience's current members with the previous run's.

Only changes that are caused by the consumer records are counted. A new champion, a changed rule,
opt-outs, new records' unknown values and the passing of time do not trigger a guard.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
import pyarrow as pa

from topeka.audience.diff import MembershipDiff
from topeka.audience.guards.attribution import attribute_change
from topeka.audience.guards.imputation import count_qualified_by_unknown_values
from topeka.audience.history import MEMBERSHIP_COLUMNS, find_changed_records
from topeka.audience.monitoring.alerts import NOISE_DEVIATIONS
from topeka.audience.replay import replay_previous_run
from topeka.audience.selection import Audience, iterate_qualified_records, select_audiences
from topeka.config.rule import Rule
from topeka.consent.blocklist import fetch_block_reasons, is_consent_reason
from topeka.consent.records.file_order import FileOrder
from topeka.errors import GuardError
from topeka.identity.keys import Keys, Mask, concatenate_keys, get_id_keys, subtract_keys
from topeka.schemas.score_file import RecordStatus
from topeka.scoring.context import ScoringContext
from topeka.scoring.guards.column_guards import FORCE_HINT
from topeka.scoring.population import Population
from topeka.storage.scores.parquet import has_all_scores
from topeka.storage.scores.records import fetch_latest_records, has_status, is_absent

# `make bench-guards` measures the detection and false-positive rates of these thresholds.
MAX_LOST_SHARE = 0.25  # of the members
MAX_GROWTH_RATIO = 1.5  # times the size expected from the number of valid records
MAX_IGNORED_COUNT = 10  # a change this small passes, unless most members are missing
EXPECTED_CHURN = 0.1  # of the members; a loss must exceed this plus sampling noise


def guard_audiences(
    context: ScoringContext,
    files: FileOrder,
    population: Population,
    diffs: Sequence[MembershipDiff],
    force: bool,
) -> None:
    """Raise GuardError if changed consumer files would shrink or grow an audience too much.

    Does nothing with `force`, on the first run, or if `files` equal the published files. The
    current members are compared with the published ones. If the champion, the rule or a
    `within_days` window has changed, they are instead compared with the members that the current
    settings select from the previous records.
    """
    manifest = context.manifest
    published_contents = {file.name_and_digest for file in manifest.files}
    if (
        force
        or not published_contents
        or published_contents == {file.name_and_digest for file in files}
    ):
        return
    can_replay = manifest.score_files and has_all_scores(context.project, manifest)
    get_replayed_population = cache(lambda: replay_previous_run(context))
    get_replayed_audiences = cache(lambda: select_audiences(context, get_replayed_population()))
    for name, rule in context.project.settings.audiences.items():
        audience_diffs = [diff for diff in diffs if diff.audience == name]
        member_keys = concatenate_keys(get_id_keys(diff.members) for diff in audience_diffs)
        previous_members = pa.concat_tables([diff.previous_members for diff in audience_diffs])
        previous_valid_count = manifest.status_counts[RecordStatus.VALID]
        max_left_count = sum(len(diff.left) for diff in audience_diffs)
        is_comparable = not (
            context.has_new_model
            or context.has_new_rule(name)
            or context.has_date_window_moved(name)
        )
        if not is_comparable and can_replay:
            replayed_audience = get_replayed_audiences()[name]
            is_comparable = True
            previous_members = pa.concat_tables(
                [replayed_audience.advertised, replayed_audience.control]
            )
            previous_valid_count = get_replayed_population().status_counts[RecordStatus.VALID]
            max_left_count = len(previous_members)
        comparison = _AudienceComparison(
            context,
            population,
            name,
            rule,
            previous_members,
            member_keys,
            audience_diffs[0].selection,
        )
        # This is usually false, which avoids sorting the members.
        if max_left_count > MAX_LOST_SHARE * len(previous_members):
            comparison.validate_member_loss(is_comparable)
        if is_comparable and previous_valid_count:
            comparison.validate_audience_growth(previous_valid_count)


@dataclass(frozen=True)
class _AudienceComparison:
    """One audience, including its control group, in the previous and the current run."""

    context: ScoringContext
    population: Population
    name: str
    rule: Rule
    previous_members: pa.Table
    member_keys: Keys  # the current run's
    selection: Audience

    def validate_member_loss(self, is_comparable: bool) -> None:
        """Raise GuardError if missing or changed records would remove too many members.

        `is_comparable` is whether the previous members were selected with the current model, rule
        and date. If it is false, only the members whose record is missing or not valid are counted.
        Members who opted out are never counted.
        """
        previous_keys = get_id_keys(self.previous_members)
        previous_size = len(previous_keys)
        left_keys = subtract_keys(previous_keys, self.member_keys)
        block_reasons = fetch_block_reasons(self.population.relations, left_keys)
        left_keys = left_keys[~is_consent_reason(block_reasons)]
        if len(left_keys) <= MAX_LOST_SHARE * previous_size:
            return

        previous_records, current_records = self._fetch_record_pairs(left_keys)
        is_missing = is_absent(current_records)
        if is_comparable:
            is_lost = is_missing | self._find_changed_rows(previous_records, current_records)
            if self.rule.top is None or self.population.id_count <= self.context.manifest.id_count:
                # The previous record may be in a lost score file, but only a change to it can have
                # removed the member.
                is_lost |= is_absent(previous_records)
        else:
            is_lost = ~has_status(current_records, RecordStatus.VALID)
        changed_keys = left_keys[is_lost]
        lost_count = int(is_lost.sum())
        if is_comparable and self.rule.top is not None:
            risen_keys, displaced_count = self._measure_displacement(previous_keys)
            changed_keys = np.append(changed_keys, risen_keys)
            lost_count = min(lost_count + displaced_count, len(left_keys))

        expected_loss = EXPECTED_CHURN * previous_size
        noise_limit = expected_loss + NOISE_DEVIATIONS * math.sqrt(expected_loss)
        max_lost_count = max(MAX_LOST_SHARE * previous_size, noise_limit, MAX_IGNORED_COUNT)
        is_mostly_missing = is_missing.sum() > max(previous_size / 2, 2)
        if lost_count > max_lost_count or is_mostly_missing:
            raise GuardError(
                f"Missing or changed records would remove {lost_count:,} of the {previous_size:,} "
                f"members from {self.name}. {self._attribute_change(changed_keys)} {FORCE_HINT}"
            )

    def validate_audience_growth(self, previous_valid_count: int) -> None:
        """Raise GuardError if the records that meet the rule grow much faster than the source.

        The source's growth is measured against `previous_valid_count`, the previous run's number of
        valid records. The size of a `top` audience is capped, so for such an audience the records
        above the previous members' lowest predicted salary are counted instead.
        """
        if self.rule.top is not None and len(self.previous_members):
            salary = self.previous_members["predicted_salary"].to_numpy()
            cutoff = float(salary.min())
            previous_qualified_count = int((salary > cutoff).sum())
            qualified_keys = self._select_keys_above(cutoff)
            verb_phrase = "exceed the previous salary cutoff of"
        else:
            cutoff = -math.inf
            previous_qualified_count = len(self.previous_members)
            qualified_keys = self.member_keys
            verb_phrase = "qualify for"
        qualified_keys = qualified_keys[~self.context.find_previous_opt_outs(qualified_keys)]

        valid_count = self.population.status_counts[RecordStatus.VALID]
        scale = max(valid_count / previous_valid_count, 1)
        expected_count = previous_qualified_count * scale
        noise_margin = NOISE_DEVIATIONS * math.sqrt(previous_qualified_count + 1) * scale
        max_qualified_count = max(
            MAX_GROWTH_RATIO * expected_count, expected_count + max(noise_margin, MAX_IGNORED_COUNT)
        )
        excess_count = len(qualified_keys) - max_qualified_count
        if excess_count > 0 and excess_count > count_qualified_by_unknown_values(
            self.context, self.population, qualified_keys, self.rule, cutoff
        ):
            entered_keys = subtract_keys(self.member_keys, get_id_keys(self.previous_members))
            raise GuardError(
                f"{len(qualified_keys):,} of {valid_count:,} valid records would {verb_phrase} "
                f"{self.name}, compared with {previous_qualified_count:,} of "
                f"{previous_valid_count:,} at the previous scoring. "
                f"{self._attribute_change(entered_keys)} {FORCE_HINT}"
            )

    def _measure_displacement(self, previous_keys: Keys) -> tuple[Keys, int]:
        """Estimate how many members of a `top` audience other records' changes removed.

        Returns the keys of the ids that entered because their record changed, and the estimate.
        Each such id displaces one member, and missing records also shrink a percentage `top`.
        `previous_keys` are the ids of the previous members.
        """
        entered_keys = subtract_keys(self.member_keys, previous_keys)
        entered_keys = entered_keys[~self.context.find_previous_opt_outs(entered_keys)]
        risen_keys = entered_keys[self._find_changed_rows(*self._fetch_record_pairs(entered_keys))]
        retained_share = self.population.id_count / max(self.context.manifest.id_count, 1)
        shrinkage = max(1 - retained_share, 0) if isinstance(self.rule.top, str) else 0
        return risen_keys, len(risen_keys) + round(len(previous_keys) * shrinkage)

    def _select_keys_above(self, cutoff: float) -> Keys:
        """Return the id keys of the records with a predicted salary above `cutoff`.

        Only records that meet every condition of the rule except `top` are included. Ids in other
        audiences' control groups are omitted.
        """
        relations, model = self.population.relations, self.context.champion.model
        subquery = f"(FROM {self.selection.eligible_view} WHERE salary > '{cutoff!r}'::DOUBLE)"
        keys = concatenate_keys(
            map(get_id_keys, iterate_qualified_records(relations, subquery, self.rule, model))
        )
        return subtract_keys(keys, self.selection.other_control_keys)

    def _fetch_record_pairs(self, keys: Keys) -> tuple[pa.Table, pa.Table]:
        """Return the latest records of the id `keys` in the previous and in the current run.

        Each of the two tables has one row per key, which is null if the id has no record.
        """
        previous_records = fetch_latest_records(
            self.context.previous_relations, keys, MEMBERSHIP_COLUMNS
        )
        current_records = fetch_latest_records(self.population.relations, keys, MEMBERSHIP_COLUMNS)
        return previous_records, current_records

    def _find_changed_rows(self, previous_records: pa.Table, current_records: pa.Table) -> Mask:
        """Return a mask of the records whose values or status changed.

        A status change is ignored if changed column settings, such as a new bound, may explain it.
        """
        has_changed_values, has_changed_status = find_changed_records(
            previous_records, current_records
        )
        if self.context.has_new_columns and not self.context.has_new_model:
            return has_changed_values
        return has_changed_values | has_changed_status

    def _attribute_change(self, changed_keys: Keys) -> str:
        return attribute_change(
            self.context,
            self.population,
            np.sort(changed_keys),
            np.sort(get_id_keys(self.previous_members)),
        )
