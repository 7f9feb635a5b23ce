"""Measure accuracy on irregular data: free text, another population, bands and unknown values.

Usage: python -m benchmarks.surveys DIRECTORY [PART ...]

DIRECTORY contains `income/`, `text/` and `mirror/`. Models are trained on the rows with
`consumer_id % 10 >= 3`, and evaluated on the rest. Topeka runs through its commands: `init`,
`train` and `predict`.
"""

import argparse
import json
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from contextlib import chdir
from io import BytesIO
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
lazy from skrub import tabular_pipeline

from benchmarks.accuracy import compute_accuracy
from benchmarks.census import configure_mirror
from benchmarks.commands import run_command, run_prefect_server
from benchmarks.measure import PEERS_PYTHON

Results = Iterator[tuple[tuple[str, str], dict[str, float]]]

ID = "consumer_id"
BAND_EDGES = [25_000, 50_000, 75_000, 100_000, 150_000]
THRESHOLD = 120_000  # inside a band


def split_train_test(table: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    return table[table[ID] % 10 >= 3], table[table[ID] % 10 < 3]


def train_project(
    sample: pd.DataFrame, consumers: pd.DataFrame, target: str, features: str = ""
) -> Path:
    """Create and train a project, and return its directory.

    `init` writes its settings, unless `features` gives the lines of the `[features]` section.
    """
    root = Path(tempfile.mkdtemp(dir=Path.cwd()))
    with chdir(root):
        sample.to_csv("sample.csv", index=False)
        consumers.drop(columns=target, errors="ignore").to_csv("people.csv", index=False)
        if features:
            training_settings = f'[training]\nsource = "sample.csv"\ntarget = "{target}"\n'
            consumer_settings = f'[consumers]\nsource = "people.csv"\nid = "{ID}"\nage = false\n'
            Path("topeka.toml").write_text(
                f"{training_settings}{consumer_settings}[features]\n{features}"
            )
        else:
            sources = "--training", "sample.csv", "--consumers", "people.csv"
            run_command("init", *sources, "--target", target, "--id", ID)
        with Path("topeka.toml").open("a") as settings:
            settings.write(f"\n[audiences.high]\nmin_salary = {THRESHOLD}\n")
        run_command("train")
    return root


def predict_salaries(root: Path, consumers: pd.DataFrame) -> pd.DataFrame:
    with chdir(root):
        consumers.to_csv("asked.csv", index=False)
        return pd.read_csv(BytesIO(run_command("predict", "asked.csv")), index_col=ID).loc[
            consumers[ID]
        ]


def evaluate_predictions(salary: pd.Series, predicted: Any) -> dict[str, float]:
    return compute_accuracy(
        salary.to_numpy(float), np.asarray(predicted), [np.ones(len(salary), bool)]
    )


def evaluate_scores(salary: pd.Series, scores: pd.DataFrame) -> dict[str, float]:
    """Return R², precision@10% and interval coverage of `scores` against the true `salary`.

    `scores` is the output of `topeka predict`. Coverage is the share of salaries within their
    prediction intervals.
    """
    is_covered = (scores["salary_low"] <= salary.to_numpy()) & (
        salary.to_numpy() <= scores["salary_high"]
    )
    return evaluate_predictions(salary, scores["predicted_salary"]) | {
        "coverage": float(is_covered.mean())
    }


def predict_with_skrub(sample: pd.DataFrame, salary: pd.Series, consumers: pd.DataFrame) -> Any:
    np.random.seed(0)
    return tabular_pipeline("regressor").fit(sample, salary).predict(consumers)


def predict_with_catboost(sample: pd.DataFrame, salary: pd.Series, consumers: pd.DataFrame) -> Any:
    with tempfile.TemporaryDirectory() as directory:
        paths = [Path(directory, name) for name in ("sample", "people", "predictions.npy")]
        sample.assign(salary=salary).to_parquet(paths[0])
        consumers.to_parquet(paths[1])
        script = Path(__file__).with_name("catboost_peer.py")
        subprocess.run([PEERS_PYTHON, script, *paths], check=True)
        return np.load(paths[2])


def measure_text_features(directory: Path) -> Results:
    """Yield the accuracy of Topeka, skrub and CatBoost on each data set with free text."""
    for file in sorted((directory / "text").glob("*.csv")):
        sample, consumers = split_train_test(pd.read_csv(file))
        scores = predict_salaries(train_project(sample, consumers, "salary"), consumers)
        yield (file.stem, "Topeka"), evaluate_scores(consumers["salary"], scores)
        training_features, test_features = (
            rows.drop(columns=[ID, "salary"]) for rows in (sample, consumers)
        )
        for name, peer in {"skrub": predict_with_skrub, "CatBoost": predict_with_catboost}.items():
            yield (
                (file.stem, name),
                evaluate_predictions(
                    consumers["salary"], peer(training_features, sample["salary"], test_features)
                ),
            )


def measure_population_transfer(directory: Path) -> Results:
    """Train on Census occupations, and yield the accuracy on a survey's free-text job titles."""
    census = pd.read_csv(directory / "income/acs2016.csv")[["AGEP", "SCHL", "ST", "OCCP", "WAGP"]]
    managers = pd.read_csv(directory / "text/managers.csv")
    managers = managers[managers["age_band"].isin(["18-24", "25-34", "35-44", "45-54"])]
    consumers = managers[[ID, "age_band", "education", "state", "title"]]
    predicted = predict_salaries(train_project(census, consumers, "WAGP"), consumers)[
        "predicted_salary"
    ].to_numpy()
    rank_correlation = managers["salary"].corr(
        pd.Series(predicted, managers.index), method="spearman"
    )
    precision = evaluate_predictions(managers["salary"], predicted)["precision@10%"]
    yield ("managers", "Topeka"), {"rank correlation": rank_correlation, "precision@10%": precision}


def load_income_datasets(
    directory: Path,
) -> Iterator[tuple[str, dict[str, str], str, pd.DataFrame]]:
    """Yield each income data set's name, feature types, target column and rows."""
    for name, columns in json.loads((directory / "income/columns.json").read_text()).items():
        types = dict.fromkeys(columns["numbers"], "number")
        types |= dict.fromkeys(columns["categories"], "category")
        table = pd.read_csv(directory / f"income/{name}.csv")
        yield name, types, columns["target"], table[[ID, *types, columns["target"]]]


def measure_salary_bands(directory: Path) -> Results:
    """Yield the accuracy of models trained on exact salaries and on salary ranges, per data set.

    The metric "reached" is the number of test persons who earn at least THRESHOLD. "expected" is
    the sum of the predicted probabilities of that, divided by "reached", so 1 is ideal.
    """
    labels = [f"${low:,} - ${high - 1:,}" for low, high in pairwise(BAND_EDGES)]
    labels = [f"Under ${BAND_EDGES[0]:,}", *labels, f"${BAND_EDGES[-1]:,}+"]
    for name, _, target, table in load_income_datasets(directory):
        sample, consumers = split_train_test(table)
        banded = pd.cut(sample[target], [-np.inf, *BAND_EDGES, np.inf], right=False, labels=labels)
        high_earner_count = int((consumers[target] >= THRESHOLD).sum())
        for kind, salary in {"exact": sample[target], "bands": banded}.items():
            scores = predict_salaries(
                train_project(sample.assign(**{target: salary}), consumers, target), consumers
            )
            counts = {
                "reached": high_earner_count,
                "expected": scores["chance_high"].sum() / high_earner_count,
            }
            yield (name, kind), evaluate_scores(consumers[target], scores) | counts


def measure_unknown_features(directory: Path) -> Results:
    """Yield, per data set, how accuracy suffers when one feature is empty for every consumer.

    Each feature is emptied in turn. The metrics are the largest loss of R² against a model trained
    without that feature, and the lowest and highest coverage of the prediction intervals.
    """

    def format_feature_settings(types: dict[str, str], unknown_features: set[str]) -> str:
        empty = {name: "unknown" if name in unknown_features else "same" for name in types}
        return "".join(
            f'{column} = {{ type = "{types[column]}", empty = "{empty[column]}" }}\n'
            for column in types
        )

    for name, types, target, table in load_income_datasets(directory):
        (sample, consumers), results = split_train_test(table), []
        complete_features = {feature for feature in types if not table[feature].hasnans}
        shared_root = train_project(
            sample, consumers, target, format_feature_settings(types, complete_features)
        )
        for feature in types:
            feature_settings = format_feature_settings(types, {feature})
            root = (
                shared_root
                if feature in complete_features
                else train_project(sample, consumers, target, feature_settings)
            )
            metrics = evaluate_scores(
                consumers[target], predict_salaries(root, consumers.assign(**{feature: None}))
            )
            reduced_settings = format_feature_settings(
                {column: kind for column, kind in types.items() if column != feature}, set()
            )
            reduced_predictions = predict_salaries(
                train_project(sample, consumers, target, reduced_settings), consumers
            )["predicted_salary"]
            results.append(
                (
                    evaluate_predictions(consumers[target], reduced_predictions)["R²"]
                    - metrics["R²"],
                    metrics["coverage"],
                )
            )
        losses, coverages = zip(*results, strict=True)
        worst_metrics = {"most R² lost": max(losses), "least coverage": min(coverages)}
        yield (name, "Topeka"), worst_metrics | {"most coverage": max(coverages)}


PARTS: dict[str, Callable[[Path], Results]] = {
    "text": measure_text_features,
    "another_population": measure_population_transfer,
    "bands": measure_salary_bands,
    "unknown": measure_unknown_features,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("directory", type=Path, help="directory with income/, text/ and mirror/")
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(PARTS)}; default: all")
    options = parser.parse_args()
    directory = options.directory.resolve()
    with run_prefect_server():
        configure_mirror(directory)
        for name in options.parts or PARTS:
            table = pd.DataFrame(dict(PARTS[name](directory))).T
            formatted_table = table.to_string(float_format="{:.4g}".format, na_rep="")
            print(f"\n{name}\n{formatted_table}", flush=True)


if __name__ == "__main__":
    main()
