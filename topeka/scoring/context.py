"""The inputs of a scoring run, and how they differ from the previous run's."""

from dataclasses import dataclass
from datetime import date, datetime
from functools import cached_property

from topeka.config.condition import DateRange
from topeka.config.project import Project
from topeka.config.rule import collect_relevant_rules
from topeka.consent.blocklist import fetch_block_reasons, is_consent_reason
from topeka.consent.opt_outs import Workspace
from topeka.consent.records.identity_columns import IdentityReader
from topeka.identity.keys import Keys, Mask
from topeka.relations import Relations
from topeka.scoring.columns import ScoringColumns, build_scoring_columns, resolve_serving_features
from topeka.scoring.published_records import load_published_records
from topeka.scoring.validation import ConsumerValidator
from topeka.storage.manifest import Manifest
from topeka.storage.tracking.champion import Champion, require_version


@dataclass(frozen=True)
class ScoringContext:
    """The workspace, champion, column settings and start time of one scoring run."""

    workspace: Workspace
    champion: Champion
    columns: ScoringColumns
    now: datetime

    @property
    def project(self) -> Project:
        return self.workspace.project

    @property
    def manifest(self) -> Manifest:
        return self.workspace.manifest

    @property
    def today(self) -> date:
        """The reference date for `within_days` conditions."""
        return self.project.consumers.as_of or self.now.astimezone().date()

    @cached_property
    def validator(self) -> ConsumerValidator:
        return ConsumerValidator(self.columns, self.workspace.tombstones)

    @cached_property
    def previous_relations(self) -> Relations:
        """The relations of the records that the previous run published."""
        return load_published_records(self.workspace)

    def find_previous_opt_outs(self, id_keys: Keys) -> Mask:
        """Return a mask of the `id_keys` that were opted out in the previous run.

        Ids that were erased or lacked consent are included.
        """
        return is_consent_reason(
            fetch_block_reasons(self.previous_relations, id_keys, "last_blocklist")
        )

    @property
    def has_new_model(self) -> bool:
        return self.champion.run_id != self.manifest.model_run

    @property
    def has_new_columns(self) -> bool:
        return self.columns.digest != self.manifest.columns_digest

    def has_new_rule(self, audience: str) -> bool:
        """Return whether the rule of `audience`, or a rule that it depends on, has changed."""
        rules = self.project.settings.audiences
        previous_rules = collect_relevant_rules(self.manifest.rules, audience)
        return collect_relevant_rules(rules, audience) != previous_rules

    def has_date_window_moved(self, audience: str) -> bool:
        """Return whether `audience` depends on a `within_days` condition, and the date is new.

        The date is compared with the reference date of the previous run.
        """
        rules = collect_relevant_rules(self.project.settings.audiences, audience).values()
        condition_tests = (condition.test for rule in rules for condition in rule.where.values())
        has_date_window = any(
            isinstance(test, DateRange) and test.within_days is not None for test in condition_tests
        )
        return has_date_window and self.today != self.manifest.today


def fetch_champion(
    workspace: Workspace, now: datetime, version: int | None = None
) -> ScoringContext:
    """Load the champion, or `version` for a dry run, and return the context of a scoring run."""
    project = workspace.project
    champion = require_version(project, version)
    features = resolve_serving_features(project, champion)
    identity = IdentityReader(project.consumers)
    columns = build_scoring_columns(project, features, identity, now, champion.model.lookups)
    return ScoringContext(workspace, champion, columns, now)
