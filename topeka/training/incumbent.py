"""Loads the champion from MLflow, for the promotion gate's comparison with a challenger."""

from datetime import datetime

from topeka.config.conversion import Conversion
from topeka.config.headers import normalize_header
from topeka.config.model import Feature
from topeka.config.project import Project
from topeka.evaluation.baseline import BASELINE_ADAPTER, Baseline, Incumbent, RankCorrelation
from topeka.regression.training_data.rows import FOLD_COUNT
from topeka.storage.tracking.champion import (
    read_card,
    read_model,
)
from topeka.training.settings_digest import compute_settings_digest


def load_incumbent(project: Project, run_id: str, now: datetime) -> Incumbent:
    """Load the champion of the MLflow run `run_id`, for comparison with a challenger.

    The result has its hold-out model, the gate's stored reference values, and the current name of
    each of its features that is still read in the same way.
    """
    card = read_card(project, run_id)
    features = project.settings.features
    if card.baseline:
        baseline = BASELINE_ADAPTER.validate_python(card.baseline)
    else:  # a card of release 0.1.0 has only the held-out R²
        correlation = RankCorrelation(
            max(card.metrics["r2"] or 0, 0) ** 0.5, card.rows["valid"] / FOLD_COUNT
        )
        baseline = Baseline(now, correlation, correlation)
    names_by_origin = {
        _get_feature_origin(name, feature): name for name, feature in features.items()
    }
    current_names = {}
    unchanged_features = card.find_unchanged_features(project)
    for name, feature in card.features.items():
        if name in unchanged_features:
            current_names[name] = name
        elif name not in features and (
            new_name := names_by_origin.get(_get_feature_origin(name, feature))
        ):
            current_names[name] = new_name
    lost_importance = sum(
        effect["importance"]
        for effect in card.charts["effects"]
        if effect["feature"] not in current_names
    )
    has_same_settings = card.settings_digest == compute_settings_digest(project.settings)
    model = read_model(project, run_id, "measured.json")
    return Incumbent(model, baseline, has_same_settings, current_names, lost_importance)


def _get_feature_origin(name: str, feature: Feature) -> tuple[str, Conversion]:
    """Return a feature's type and its training column with its conversion, which identify the
    feature after a rename.
    """
    header = normalize_header(feature.get_header("training", name) or "")
    return feature.type, feature.get_conversion("training").model_copy(update={"column": header})
