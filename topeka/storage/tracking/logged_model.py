"""Logging a run's model and training data set as MLflow entities."""

import json
import re
import time
import warnings
from collections.abc import Mapping
from hashlib import sha256
from importlib.metadata import version
from importlib.resources import files
from pathlib import Path

from mlflow.entities import Dataset, DatasetInput, InputTag, LoggedModelOutput, Metric
from mlflow.types.schema import AnyType, ColSpec, Schema

from topeka.config.model import Feature
from topeka.config.project import Project
from topeka.storage.database.connection import get_project_id
from topeka.storage.tracking.mlflow_store import open_mlflow_client

_CODE = (
    "regression/text/text_features.py",
    "regression/columns.py",
    "regression/formula.py",
    "regression/lookups/matches.py",
    "regression/lookups/areas.py",
    "regression/lookups/job_titles.py",
    "regression/lookups/title_index.py",
    "regression/lookups/occupations.py",
    "regression/model.py",
    "regression/model_json.py",
    "storage/tracking/pyfunc.py",
)
_REQUIREMENTS = "mlflow", "numpy", "pandas", "scipy"


def log_dataset(project: Project, run_id: str, fingerprint: str, rows: Mapping[str, int]) -> None:
    """Log the schema, row count and digest of the training data as an input of `run_id`.

    The digest is a salted hash of `fingerprint`, and `rows` has the row counts by outcome. The
    source location is omitted, because a URL or a query can contain a password or personal data.
    """
    columns = [
        ColSpec("double" if feature.type == "number" else "string", name)
        for name, feature in project.settings.features.items()
    ]
    dataset = Dataset(
        name="training sample",
        # Salted, because a team's server keeps a dataset even after `mlflow gc` removes its runs.
        digest=sha256(f"{get_project_id(project)}{fingerprint}".encode()).hexdigest()[:8],
        source_type="code",
        source=json.dumps({"tags": {"settings": "[training]"}}),
        schema=json.dumps({"mlflow_colspec": Schema([*columns]).to_dict()}),
        profile=json.dumps({"num_rows": rows["valid"]}),
    )
    with open_mlflow_client(project) as client:
        client.log_inputs(
            run_id, [DatasetInput(dataset, [InputTag("mlflow.data.context", "training")])]
        )


def log_model(
    project: Project, run_id: str, kind: str, metrics: Mapping[str, float | None], model_path: Path
) -> None:
    """Log the model JSON at `model_path` as an MLflow model of `run_id`, with `metrics`.

    `kind` is logged as a parameter. The packaged model and its code are written to the directory of
    `model_path`, and are not deleted.
    """
    directory = model_path.with_name("model")
    _save_pyfunc_model(model_path, directory, project.settings.features)
    with open_mlflow_client(project) as client:
        experiment = client.get_run(run_id).info.experiment_id
        params = {"kind": kind, "features": ", ".join(project.settings.features)[:6000]}
        model_id = client.create_logged_model(experiment, "salary", run_id, params=params).model_id
        client.log_model_artifacts(model_id, str(directory))
        client.finalize_logged_model(model_id, "READY")
        client.log_outputs(run_id, [LoggedModelOutput(model_id, step=0)])
        timestamp = int(time.time() * 1000)
        defined_metrics = {name: value for name, value in metrics.items() if value is not None}
        client.log_batch(
            run_id,
            [
                Metric(*metric, timestamp, 0, model_id=model_id)
                for metric in defined_metrics.items()
            ],
        )


def _save_pyfunc_model(model_path: Path, directory: Path, features: Mapping[str, Feature]) -> None:
    """Save the model to `directory` as an MLflow pyfunc model that does not import Topeka."""
    from mlflow.models import ModelSignature
    from mlflow.pyfunc import save_model

    # MLflow's `double` rejects integers, and a typed nullable column may also be omitted. The
    # inputs are therefore untyped, and the model validates the values itself.
    inputs = [ColSpec(AnyType(), name) for name in features]
    area_features = [name for name, feature in features.items() if feature.type == "area"]
    area_columns = [f"{name}.{part}" for name in area_features for part in ("state", "country")]
    inputs += [ColSpec(AnyType(), name, required=False) for name in area_columns]
    outputs = [
        ColSpec("double", name) for name in ("predicted_salary", "salary_low", "salary_high")
    ]
    source_code = "".join((files("topeka") / name).read_text(encoding="utf-8") for name in _CODE)
    code_path = model_path.with_name("salary_model.py")
    code_path.write_text(
        re.sub(r"(?m)^from topeka\S* import (\([^)]*\)|.*)$", "", source_code), encoding="utf-8"
    )
    warnings.filterwarnings("ignore", ".*input example")  # an example would be personal data
    save_model(
        directory,
        python_model=str(code_path),
        artifacts={"model": str(model_path)},
        signature=ModelSignature(Schema([*inputs]), Schema([*outputs])),
        pip_requirements=[f"{name}=={version(name)}" for name in _REQUIREMENTS],
    )
