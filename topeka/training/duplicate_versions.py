"""Finds a registered version of the same fit, so that a retraining does not register it twice."""

from collections.abc import Collection

import numpy as np

from topeka.config.project import Project
from topeka.errors import StoreError, log
from topeka.regression.columns import Vector
from topeka.regression.fit_result import Fit
from topeka.regression.model import Model
from topeka.regression.model_json import encode_json
from topeka.storage.tracking import registry
from topeka.storage.tracking.champion import (
    get_model_name,
    read_card,
    read_model,
)
from topeka.storage.tracking.registry import Version


def find_duplicate_version(
    project: Project,
    fit: Fit,
    fingerprint: str,
    champion_number: int,
    exposed_run_ids: Collection[str],
) -> Version | None:
    """Return a registered version with the same `fingerprint` and predictions as `fit`, or None.

    The champion is preferred. Versions of `exposed_run_ids`, the runs that may have been trained on
    an erased person, are ignored. So are versions older than `champion_number`, so that the gate
    evaluates earlier data again if it returns.
    """
    versions = registry.list_versions(project, get_model_name(project))
    candidates = [
        version
        for version in versions
        if version.fingerprint == fingerprint and version.number >= champion_number
    ]
    candidates = [version for version in candidates if version.run_id not in exposed_run_ids]
    candidates.sort(key=lambda version: version.number != champion_number)
    return next((version for version in candidates if _is_same_fit(project, version, fit)), None)


def _is_same_fit(project: Project, version: Version, fit: Fit) -> bool:
    """Return whether `version` is readable and predicts the same values as `fit`.

    Another release of Topeka may fit the same data differently.
    """
    try:
        read_card(project, version.run_id)
        stored_model = read_model(project, version.run_id, "model.json")
    except StoreError as error:
        log.info("Version %d is damaged, so it is not reused. %s", version.number, error)
        return False
    if _summarise_scoring_tables(stored_model) != _summarise_scoring_tables(fit.model):
        return False
    frame = fit.sample.subsample_rows(1000).to_frame()

    def predict_with_intervals(model: Model) -> Vector:
        return np.array([predicted := model.predict(frame), *model.compute_interval(predicted)])

    expected_scores = predict_with_intervals(fit.model)
    return bool(
        np.allclose(
            predict_with_intervals(stored_model),
            expected_scores,
            rtol=1e-9,
            atol=1e-3 * expected_scores[0].std(),
        )
    )


def _summarise_scoring_tables(model: Model) -> tuple[int, str]:
    """Return the number of salary distributions in `model`, and its lookups as JSON.

    Two models can differ in these although they predict the same values for the training rows, so
    duplicates are also compared on them.
    """
    return len(model.distributions), encode_json(model.lookups)
