"""Computes the digest of the settings that affect a fitted model."""

from hashlib import sha256

from topeka.config.headers import normalize_header
from topeka.config.settings import Settings

# The [training] keys that affect a fitted model.
DIGESTED_TRAINING_KEYS = {
    "where",
    "as_of",
    "top_code",
    "bands",
    "codes_in_target_only",
    "dataset",
    "year",
    "states",
}


def compute_settings_digest(settings: Settings) -> str:
    """Return a digest of the settings that affect a fitted model.

    The gate uses it to distinguish a deliberate change of settings from an unexpected change in the
    data.
    """
    features = sorted(
        (name, feature.model_dump_json(exclude={"consumers"}, exclude_defaults=True))
        for name, feature in settings.features.items()
    )
    columns = [
        normalize_header(settings.training.target),
        normalize_header(settings.training.weight or ""),
    ]
    model_settings = settings.model.model_dump_json(exclude_defaults=True)
    sample_settings = settings.training.model_dump(
        include=DIGESTED_TRAINING_KEYS, exclude_defaults=True
    )
    model_settings += repr(sample_settings) if sample_settings else ""
    return sha256(repr((features, columns, model_settings)).encode()).hexdigest()[:16]
