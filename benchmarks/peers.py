"""Train or score with another library, for comparison: `peers.py train|score LIBRARY [FILE]`.

LIBRARY is `glum`, `lightgbm`, `skrub`, or `estimator` for Topeka's SalaryRegressor. The script
reads the features' names and types from `topeka.toml`, validates the rows with Pandera, and writes
the top 10% to SQLite.
"""

import pickle
import sqlite3
import sys
import tomllib
from pathlib import Path
from typing import Any

import pandas as pd
import pandera.pandas as pa

FEATURES = tomllib.loads(Path("topeka.toml").read_text())["features"]
CATEGORIES = [name for name, feature in FEATURES.items() if feature["type"] == "category"]
CHECKS = {
    name: pa.Column(
        checks=[pa.Check.in_range(feature["min"], feature["max"])] if "min" in feature else []
    )
    for name, feature in FEATURES.items()
}


def read_rows(path: str, extra_column: str, library: str) -> pd.DataFrame:
    """Read the features and `extra_column` from the CSV file `path`.

    It uses the fastest pandas engine: C for training rows, whose `extra_column` is "salary", and
    PyArrow for consumers, whose ids are text. If `library` is "lightgbm", numeric features are read
    as float32.
    """
    types = dict.fromkeys(CATEGORIES, "category")
    if library == "lightgbm":  # it bins values anyway, and float32 halves the memory
        types |= {name: "float32" for name in FEATURES if FEATURES[name]["type"] == "number"}
    options: dict[str, Any] = {"usecols": [*FEATURES, extra_column], "dtype": types}
    return pd.read_csv(path, engine="c" if extra_column == "salary" else "pyarrow", **options)


def create_estimator(library: str) -> Any:
    if library == "glum":
        from glum import GeneralizedLinearRegressor

        return GeneralizedLinearRegressor(family="normal", alpha=0, drop_first=True)
    if library == "lightgbm":
        from lightgbm import LGBMRegressor

        return LGBMRegressor(verbose=-1)
    if library == "skrub":
        from skrub import tabular_pipeline

        return tabular_pipeline("regressor")
    from topeka import SalaryRegressor

    return SalaryRegressor()


def train_model(library: str) -> None:
    schema = pa.DataFrameSchema(CHECKS | {"salary": pa.Column()})
    rows = schema.validate(read_rows("training.csv", "salary", library), inplace=True)
    model = create_estimator(library).fit(rows[list(FEATURES)], rows["salary"])
    Path(f"{library}.pickle").write_bytes(pickle.dumps(model))


def score_consumers(library: str, path: str = "consumers/all.csv") -> None:
    schema = pa.DataFrameSchema(CHECKS | {"consumer_id": pa.Column(unique=True)})
    rows = schema.validate(read_rows(path, "consumer_id", library), inplace=True)
    model = pickle.loads(Path(f"{library}.pickle").read_bytes())
    scores = rows[["consumer_id"]].assign(predicted_salary=model.predict(rows[list(FEATURES)]))
    scores.to_parquet("scores.parquet")
    salary = scores["predicted_salary"]
    with sqlite3.connect("audience.db") as database:
        top_decile = scores[salary >= salary.quantile(0.9)]
        top_decile.to_sql("target_audience", database, if_exists="replace", index=False)


if __name__ == "__main__":
    (train_model if sys.argv[1] == "train" else score_consumers)(*sys.argv[2:])
