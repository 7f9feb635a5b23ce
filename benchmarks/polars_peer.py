"""The fastest script that we can write for a plain linear model: `polars_peer.py train|score`.

Polars reads and predicts, Pandera validates, glum fits, and ADBC loads SQLite.
"""

import json
import sys
from pathlib import Path

import pandera.polars as pa
import polars as pl

MAX_VALUES = {"age": 120, "hours": 744}
CATEGORIES = ["education", "state", "occupation"]
THETA_PATH = Path("theta.json")


def read_rows(path: str, extra_column: str, extra_type: type[pl.DataType]) -> pl.DataFrame:
    types = {extra_column: extra_type} | dict.fromkeys(MAX_VALUES, pl.Float64)
    checks = {
        name: pa.Column(float, pa.Check.in_range(0, max_value))
        for name, max_value in MAX_VALUES.items()
    }
    rows = pl.read_csv(
        path,
        columns=[*types, *CATEGORIES],
        schema_overrides=types | dict.fromkeys(CATEGORIES, pl.Categorical),
    )
    pa.DataFrameSchema(checks | {extra_column: pa.Column(extra_type)}).validate(rows, lazy=True)
    return rows


def train_model() -> None:
    from glum import GeneralizedLinearRegressor

    rows = read_rows("training.csv", "salary", pl.Float64)
    model = GeneralizedLinearRegressor(family="normal", alpha=1e-8, l1_ratio=0, drop_first=True)
    model.fit(rows.drop("salary").to_pandas(), rows["salary"].to_numpy())
    theta = dict(zip(model.feature_names_, model.coef_.tolist(), strict=True))
    THETA_PATH.write_text(json.dumps(theta | {"": float(model.intercept_)}))


def score_consumers(path: str = "consumers/all.csv") -> None:
    rows, theta = read_rows(path, "consumer_id", pl.String), json.loads(THETA_PATH.read_text())
    if rows["consumer_id"].hash().n_unique() < len(rows):
        raise SystemExit("An id is repeated.")
    salary = pl.lit(theta[""])
    for name in MAX_VALUES:
        salary += theta[name] * pl.col(name)
    for name in CATEGORIES:  # glum names a level as in state[KS]
        effects = {
            key[len(name) + 1 : -1]: coefficient
            for key, coefficient in theta.items()
            if key.startswith(f"{name}[")
        }
        salary += pl.col(name).replace_strict(effects, default=0.0, return_dtype=pl.Float64)
    scores = rows.select("consumer_id", predicted_salary=salary)
    scores.write_parquet("scores.parquet")
    top_decile = scores.filter(
        pl.col("predicted_salary") >= pl.col("predicted_salary").quantile(0.9)
    )
    top_decile.write_database(
        "target_audience", "sqlite:///audience.db", if_table_exists="replace", engine="adbc"
    )


if __name__ == "__main__":
    (train_model if sys.argv[1] == "train" else score_consumers)(*sys.argv[2:])
