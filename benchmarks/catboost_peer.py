"""Fit CatBoost with text features: `catboost_peer.py SAMPLE CONSUMERS PREDICTIONS`.

It learns `salary` from the Parquet file SAMPLE, and saves a NumPy array of predictions for
CONSUMERS. Each string column is a categorical feature, and also a text feature if it has over 40
distinct values.
"""

import sys

import numpy as np
import pandas as pd
from catboost import CatBoostRegressor


def predict_salaries(
    sample: pd.DataFrame, salary: pd.Series, consumers: pd.DataFrame
) -> np.ndarray:
    string_columns = [name for name in sample if not name.startswith("date")]
    text_columns = {f"{name} text": name for name in string_columns if sample[name].nunique() > 40}

    def build_features(rows: pd.DataFrame) -> pd.DataFrame:
        dates = rows.drop(columns=string_columns).apply(
            lambda raw_values: pd.to_datetime(raw_values).astype("int64")
        )
        filled = rows[string_columns].fillna("").astype(object)
        return filled.assign(
            **{text_name: filled[name] for text_name, name in text_columns.items()}
        ).join(dates)

    model = CatBoostRegressor(
        600,
        cat_features=string_columns,
        text_features=list(text_columns),
        verbose=0,
        allow_writing_files=False,
    )
    return model.fit(build_features(sample), salary).predict(build_features(consumers))


if __name__ == "__main__":
    sample_path, consumers_path, predictions_path = sys.argv[1:]
    sample, consumers = pd.read_parquet(sample_path), pd.read_parquet(consumers_path)
    salary = sample.pop("salary")
    np.save(predictions_path, predict_salaries(sample, salary, consumers))
