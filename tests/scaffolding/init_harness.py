"""Running `init` on files, and reading those files through the settings that it wrote."""

from datetime import date

import pandas as pd

from topeka.config.project import load_project
from topeka.scaffolding.project_files import write_project
from topeka.scaffolding.proposal import InitOptions, propose_project
from topeka.sources.columns.features import FeatureColumns
from topeka.sources.reading import find_inputs, split_input

ROW_COUNT = 300
TODAY = date(2027, 1, 1)


def write_proposed_project(root, training, consumers, target, ids):
    """Write the project that `init` proposes to `root`, and return its settings and their text.

    `training`, `consumers`, `target` and `ids` are the options of `init`. An existing topeka.toml
    and prefect.yaml are replaced.
    """
    for name in ("topeka.toml", "prefect.yaml"):
        (root / name).unlink(missing_ok=True)
    proposal = propose_project(root, InitOptions(consumers, training, target, ids), TODAY)
    write_project(root, proposal.settings, {file.path: file.text for file in proposal.maps})
    return load_project(root).settings, proposal.settings


def read_features(root, side):
    """Return the converted feature columns of one source of the project in `root`.

    `side` is "training" or "consumers". It asserts that no row is invalid.
    """
    settings = load_project(root).settings
    source, features = getattr(settings, side), FeatureColumns(side, settings.features, root, TODAY)
    columns = [features.build_feature_column(name, name) for name in settings.features]
    (file,) = find_inputs(source, root)
    batches = [
        input_split.read_batch()
        for input_split in split_input(file, source, columns, settings.training.shared_missing)
    ]
    assert all(batch.validation_errors.empty for batch in batches)
    return pd.concat(batch.frame for batch in batches)
