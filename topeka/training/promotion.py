"""Promotes a model to champion.

The *champion* is the registered version that has the MLflow alias `champion`, and scoring runs use
it. A retraining fits a *challenger*, and compares it with the *incumbent*: the champion's model as
fitted without the held-out rows, so that both can be measured on those rows. Each model is stored
with a *baseline* for such comparisons: its rank correlation with salary, the best one of the
champions so far, and the salary shift that they have accumulated. A forced promotion starts a new
baseline.

Step 1: `evaluate_promotion` decides, and writes nothing. If a registered version has the same data,
settings and predictions, and its earlier decision still applies, nothing is promoted. Otherwise
`--force` promotes the challenger without a comparison. Otherwise the gate decides.

Step 2: the gate, `decide_promotion` in `evaluation/gate.py`, requires at least 40 held-out persons.
With fewer, only a first model is promoted, untested.

The gate rejects a challenger as *broken*, which means that the training data appears to be corrupt,
in these cases. Its cross-validated rank correlation is not 4.5 standard errors above zero, or the
held-out rows contradict it. The rank correlation has dropped by over 0.02. The typical or the top
salary has moved by over about 11%, or the gap between them by over 4%, beyond pay rises of 5% a
year. A feature has changed its unit or coding. Or the rows are too few to test, and under half of
the champion's. The limits on a drop and on a move are widened by three standard errors.

The gate also rejects a challenger that is worse than the champion: its mean squared error on the
held-out rows is higher by more than sampling error, or its rank correlation is significantly below
the baseline's best. If the champion may have been trained on an erased person, any challenger that
is not broken replaces it, even a worse one.

Step 3: after the run is logged, `register_and_promote` registers the challenger unless it is a
duplicate, moves the alias if it was promoted, and tags the version with the decision. The tag
`replaced` holds the champion at the time of the decision. A rollback from a promoted version
returns to that champion, and a rejection applies only while it is still the champion. The
`promoted` tag is written last, so a version whose run was killed is evaluated again. A *trial*
(`train --no-promote`) is registered, but never moves the alias.

`topeka promote` and `topeka rollback` bypass the gate, and move the alias in `manual_promotion.py`.
"""

from collections.abc import Collection
from dataclasses import dataclass, replace
from datetime import datetime

from topeka.config.project import Project
from topeka.evaluation.baseline import build_initial_baseline
from topeka.evaluation.gate import Decision, decide_promotion
from topeka.regression.fit_result import Fit
from topeka.storage.tracking import registry
from topeka.storage.tracking.champion import (
    get_champion_version,
    get_model_name,
)
from topeka.storage.tracking.registry import Version
from topeka.storage.tracking.run_logging import mark_champion_run
from topeka.training.duplicate_versions import find_duplicate_version
from topeka.training.incumbent import load_incumbent
from topeka.training.settings_digest import compute_settings_digest


@dataclass(frozen=True)
class Promotion:
    """The decision on a challenger, with the data that is needed to register it."""

    decision: Decision
    fingerprint: str  # of the data and the settings
    champion_version: int | None  # before this retraining
    duplicate_version: int | None  # an existing version of the same fit, which is reused
    is_already_decided: bool  # whether the decision on that version still applies
    is_trial: bool = False  # whether the decision is only reported

    @property
    def should_promote(self) -> bool:
        return self.decision.promoted and not self.is_trial

    def format_reason(self, version: int) -> str:
        """Return the reason for the decision on the model that was registered as `version`.

        For a `--no-promote` run, any advice to run `topeka train --force` is replaced by `topeka
        promote` with `version`, because a new training would not read that run's settings.
        """
        reason = self.decision.reason
        promote_command = f"topeka promote {version}"
        return reason.replace("topeka train --force", promote_command) if self.is_trial else reason


def evaluate_promotion(
    project: Project, fit: Fit, force: bool, now: datetime, exposed_run_ids: Collection[str] = ()
) -> Promotion:
    """Decide whether `fit` becomes the champion, without changing the registry.

    `force` skips the gate. `exposed_run_ids` are the runs whose models may have been trained on an
    erased person.
    """
    fingerprint = f"{fit.summary.fingerprint}-{compute_settings_digest(project.settings)}"
    champion_number, run_id = get_champion_version(project) or (None, None)
    duplicate = find_duplicate_version(
        project, fit, fingerprint, champion_number or 0, exposed_run_ids
    )
    is_exposed = run_id in exposed_run_ids
    is_already_decided = False
    if (
        duplicate
        and champion_number
        and not is_exposed
        and _is_decision_still_valid(duplicate, champion_number, force)
    ):
        is_already_decided = True
        is_broken = duplicate.broken and duplicate.number != champion_number
        reason = _format_duplicate_reason(duplicate, champion_number)
        decision = Decision(False, reason, build_initial_baseline(fit, now), is_broken)
    elif force:
        reason = "It converged, and --force promoted it without a comparison."
        decision = Decision(True, reason, build_initial_baseline(fit, now))
    else:
        champion = load_incumbent(project, run_id, now) if run_id else None
        decision = decide_promotion(fit, champion, project.settings.get_adult_bounds(now.year), now)
        if is_exposed and not (decision.promoted or decision.broken):
            reason = (
                f"It did not pass the comparison with version {champion_number}, but replaces it, "
                "because that version may have been trained on a person who was erased."
            )
            decision = replace(decision, promoted=True, reason=reason)
    duplicate_number = duplicate.number if duplicate else None
    return Promotion(decision, fingerprint, champion_number, duplicate_number, is_already_decided)


def register_and_promote(project: Project, run_id: str, promotion: Promotion) -> int:
    """Register the model of `run_id` unless it is a duplicate, and return its version number.

    The version is tagged with the decision in `promotion`, and gets the champion alias if it was
    promoted. Neither happens for a `--no-promote` run, or if an earlier decision still applies.
    """
    name = get_model_name(project)
    decision = promotion.decision
    version = promotion.duplicate_version or registry.register_version(
        project, name, run_id, promotion.fingerprint
    )
    if promotion.is_already_decided or promotion.is_trial:  # a trial is evaluated again later
        return version
    if decision.promoted:
        move_champion_alias(project, version, promotion.champion_version)
    elif promotion.champion_version:
        registry.set_version_tags(project, name, version, replaced=promotion.champion_version)
    registry.set_version_tags(
        project, name, version, reason=decision.reason, broken=decision.broken
    )
    # This tag is written last, so that the version is evaluated again if the run is killed before
    # it.
    registry.set_version_tags(project, name, version, promoted=decision.promoted)
    return version


def move_champion_alias(project: Project, version: int, replaced_version: int | None) -> None:
    """Move the champion alias to `version`, and mark its MLflow run as the champion's.

    The version's `rolled_back` tag is cleared. `replaced_version`, if it is another version, is
    stored in its `replaced` tag as the target of a later rollback.
    """
    tags = (
        {"replaced": replaced_version} if replaced_version and replaced_version != version else {}
    )
    registry.set_version_tags(project, get_model_name(project), version, rolled_back=False, **tags)
    registry.move_alias(project, get_model_name(project), version)
    mark_champion_run(project)


def _is_decision_still_valid(duplicate: Version, champion_number: int, force: bool) -> bool:
    """Return whether the recorded decision on `duplicate` still applies.

    A rejection applies only without `force`, and only while the champion that it was compared with
    is still the champion.
    """
    if duplicate.promoted is None or duplicate.number == champion_number:
        return duplicate.promoted is not None
    return not force and (duplicate.promoted or duplicate.replaced in (None, champion_number))


def _format_duplicate_reason(duplicate: Version, champion_number: int) -> str:
    prefix = f"The data and settings are the same as those of version {duplicate.number}"
    if duplicate.number == champion_number:
        return f"{prefix}, the champion."
    if duplicate.promoted:
        return f"{prefix}, which was rolled back."
    return f"{prefix}, which was not promoted. {duplicate.reason}"
