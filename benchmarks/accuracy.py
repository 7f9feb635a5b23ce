"""Compare Topeka's accuracy with least squares and LightGBM, on the same five folds.

Usage: python -m benchmarks.accuracy DIRECTORY [SET ...]

DIRECTORY contains a CSV file for each data set, with an integer `consumer_id`, and `columns.json`,
which gives each set's `target`, `numbers` and `categories`. Rows are unweighted.
"""

import argparse
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import lightgbm
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from topeka.config.model import Feature, ModelSettings
from topeka.regression.columns import Vector
from topeka.regression.fit import fit_model
from topeka.regression.model import Model
from topeka.regression.training_data.encoding import encode_batch

Predictor = Callable[[pd.DataFrame, Vector, pd.DataFrame], Vector]
Mask = NDArray[np.bool_]

FOLD_COUNT = 5
DEFAULT_PARAMETERS: dict[str, Any] = {
    "verbose": -1,
    "seed": 0,
    "deterministic": True,
    "num_threads": 1,
}
TUNED_PARAMETERS = DEFAULT_PARAMETERS | {
    "learning_rate": 0.05,
    "feature_fraction": 0.7,
    "bagging_fraction": 0.8,
    "bagging_freq": 1,
    "lambda_l2": 5,
    "min_data_per_group": 20,
}


def fit_topeka_model(frame: pd.DataFrame, salary: Vector) -> Model:
    features = {
        name: Feature(type="number" if frame[name].dtype == float else "category")
        for name in frame.columns
    }
    rows, summary = encode_batch(frame, salary, None, features)
    return fit_model(
        lambda function: iter([function(rows)]), summary, features, ModelSettings()
    ).model


def predict_with_least_squares(
    frame: pd.DataFrame, salary: Vector, test_frame: pd.DataFrame
) -> Vector:
    design = pd.get_dummies(pd.concat([frame, test_frame]), dummy_na=True, dtype=float)
    centered = (design - design[: len(frame)].mean()).fillna(0).to_numpy()
    theta = np.linalg.lstsq(centered[: len(frame)], salary - salary.mean(), rcond=1e-10)[0]
    return np.asarray(centered[len(frame) :] @ theta + salary.mean())


def predict_with_default_lightgbm(
    frame: pd.DataFrame, salary: Vector, test_frame: pd.DataFrame
) -> Vector:
    return np.asarray(
        lightgbm.train(DEFAULT_PARAMETERS, lightgbm.Dataset(frame, salary)).predict(test_frame)
    )


def predict_with_tuned_lightgbm(
    frame: pd.DataFrame, salary: Vector, test_frame: pd.DataFrame
) -> Vector:
    """Tune LightGBM, refit it on all of `frame`, and predict for `test_frame`.

    A random quarter of the rows is the validation set. It selects one of two leaf counts and, by
    early stopping, the number of boosting rounds.
    """
    is_validation = np.random.default_rng(0).random(len(frame)) < 0.25
    trials = []
    for leaf_count in (4, 16):
        booster = lightgbm.train(
            TUNED_PARAMETERS | {"num_leaves": leaf_count},
            lightgbm.Dataset(frame[~is_validation], salary[~is_validation]),
            3000,
            valid_sets=[lightgbm.Dataset(frame[is_validation], salary[is_validation])],
            callbacks=[lightgbm.early_stopping(50, verbose=False)],
        )
        trials.append((booster.best_score["valid_0"]["l2"], leaf_count, booster.best_iteration))
    _, leaf_count, round_count = min(trials)
    booster = lightgbm.train(
        TUNED_PARAMETERS | {"num_leaves": leaf_count}, lightgbm.Dataset(frame, salary), round_count
    )
    return np.asarray(booster.predict(test_frame))


PEERS: dict[str, Predictor] = {
    "least squares": predict_with_least_squares,
    "LightGBM default": predict_with_default_lightgbm,
    "LightGBM tuned": predict_with_tuned_lightgbm,
}


def select_top_decile(predicted: Vector, folds: list[Mask]) -> Mask:
    """Return a mask of the 10% highest predictions within each fold."""
    is_top = np.zeros(len(predicted), bool)
    for row_indices in map(np.flatnonzero, folds):
        is_top[
            row_indices[
                np.argsort(-predicted[row_indices], kind="stable")[: -(-len(row_indices) // 10)]
            ]
        ] = True
    return is_top


def compute_accuracy(salary: Vector, predicted: Vector, folds: list[Mask]) -> dict[str, float]:
    """Return R² over all rows, and precision@10% averaged over `folds`.

    Precision@10% is the share of a fold's 10% highest predictions whose true `salary` reaches that
    fold's 90th percentile.
    """
    is_top = select_top_decile(predicted, folds)
    fold_precisions = [
        np.mean(salary[is_top & fold] >= np.quantile(salary[fold], 0.9)) for fold in folds
    ]
    return {
        "R²": float(1 - np.mean((salary - predicted) ** 2) / salary.var()),
        "precision@10%": float(np.mean(fold_precisions)),
    }


def measure_topeka(frame: pd.DataFrame, salary: Vector, folds: list[Mask]) -> dict[str, float]:
    """Return Topeka's cross-validated accuracy, interval coverage and calibration error.

    Calibration compares the predicted probability of reaching the 90th salary percentile with the
    observed share, within each decile of that probability.
    """
    predicted, low, high, probability = np.zeros((4, len(salary)))
    threshold = float(np.quantile(salary, 0.9))
    for fold in folds:
        model = fit_topeka_model(frame[~fold], salary[~fold])
        predicted[fold] = model.predict(frame[fold])
        low[fold], high[fold] = model.compute_interval(predicted[fold])
        probability[fold] = model.compute_probability(predicted[fold], threshold)
    is_covered, calibration_errors = (
        (low <= salary) & (salary <= high),
        probability - (salary >= threshold),
    )
    deciles = np.array_split(calibration_errors[np.argsort(probability, kind="stable")], 10)
    return compute_accuracy(salary, predicted, folds) | {
        "coverage": float(is_covered.mean()),
        "in top tenth": float(is_covered[select_top_decile(predicted, folds)].mean()),
        "calibration error": float(np.mean([abs(decile.mean()) for decile in deciles])),
    }


def measure_data_set(file: Path, columns: dict[str, Any]) -> dict[str, dict[str, float]]:
    """Return the cross-validated metrics of each model on the CSV `file`, by model name.

    The models are Topeka, least squares and LightGBM. `columns` is the data set's item in
    columns.json, which names its `target`, `numbers` and `categories`.
    """
    types = dict.fromkeys(columns["numbers"], "float64")
    types |= dict.fromkeys(columns["categories"], "category")
    table = pd.read_csv(file, dtype=types)
    frame, salary = table[list(types)], table[columns["target"]].to_numpy(float)
    folds = [table["consumer_id"].to_numpy() % FOLD_COUNT == fold for fold in range(FOLD_COUNT)]
    results = {"Topeka": measure_topeka(frame, salary, folds)}
    for name, predictor in PEERS.items():
        predicted = np.zeros(len(salary))
        for fold in folds:
            predicted[fold] = predictor(frame[~fold], salary[~fold], frame[fold])
        results[name] = compute_accuracy(salary, predicted, folds)
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description="Compare Topeka's accuracy with its peers'.")
    parser.add_argument(
        "directory", type=Path, help="directory with columns.json or income/columns.json"
    )
    parser.add_argument("sets", nargs="*", help="default: all")
    arguments = parser.parse_args()
    directory = arguments.directory / "income"
    directory = directory if directory.is_dir() else arguments.directory
    sets = json.loads((directory / "columns.json").read_text())
    results = pd.concat(
        {
            name: pd.DataFrame(measure_data_set(directory / f"{name}.csv", sets[name])).T
            for name in arguments.sets or sets
        }
    )
    means = pd.concat({"mean": results.groupby(level=1, sort=False).mean()})
    print(pd.concat([results, means]).to_string(float_format="{:.4f}".format, na_rep=""))


if __name__ == "__main__":
    main()
