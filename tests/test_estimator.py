import io
import json
import pickle
import pickletools
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from harness import RELEASES, ProjectFixture, make_consumers, make_residents
from regression.synthetic_survey import make_survey
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils.estimator_checks import parametrize_with_checks

from topeka import SalaryRegressor


@parametrize_with_checks([SalaryRegressor()])
def test_estimator_passes_scikit_learn_checks(estimator, check):
    if check.func.__name__ != "check_array_api_input":  # which is for arrays on a GPU
        check(estimator)


def add_job_column(frame):
    jobs = [f"{'senior' if row % 3 else 'junior'} clerk {row % 50}" for row in range(len(frame))]
    return frame.assign(
        job=pd.Series(jobs).mask(frame.index % 40 == 0, "-"),
        hours=frame.hours.mask(frame.index % 9 == 0),
    )


def test_estimator_predictions_match_cli(untrained_project):
    sample, records = add_job_column(make_residents(2000)), add_job_column(make_consumers())
    sample = sample.assign(
        salary=sample.salary + 900 * sample.job.str.startswith("s"), weight=sample.age % 3 + 1
    )
    untrained_project.write_file("residents.csv", sample)
    untrained_project.replace_in_file(
        'hours = { type = "number" }',
        'hours = { type = "number", empty = "unknown" }\njob = { type = "text" }',
    )
    untrained_project.replace_in_file('kind = "plane"', 'kind = "curves"')
    untrained_project.replace_in_file('target = "salary"', 'target = "salary"\nweight = "weight"')
    theta = untrained_project.train_model()["theta"]
    cli_predictions = pd.read_csv(
        io.StringIO(
            untrained_project.run_successfully(
                "predict", untrained_project.write_file("asked.csv", records)
            )
        )
    )

    features = sample[["age", "hours", "job", "education"]]
    fitted_estimator = SalaryRegressor("curves", unknown=["hours"]).fit(
        features, sample.salary, sample.weight
    )
    model = pickle.loads(pickle.dumps(fitted_estimator))

    estimator_predictions = np.column_stack(
        [
            model.predict(records),
            model.predict_interval(records),
            model.predict_chance(records, 9000),
        ]
    )
    np.testing.assert_allclose(estimator_predictions, cli_predictions.iloc[:, 1:], rtol=1e-9)
    np.testing.assert_allclose(model.explain(records).sum(axis=1), cli_predictions.predicted_salary)
    assert model.theta_ == pytest.approx(theta)


def test_estimator_cross_validates_in_pipeline():
    sample = make_residents()
    pipeline = make_pipeline(
        FunctionTransformer(lambda rows: rows.drop(columns="salary")), SalaryRegressor()
    )
    max_r2 = 1 - 700**2 / sample.salary.var()
    assert cross_val_score(pipeline, sample, sample.salary).mean() == pytest.approx(
        max_r2, abs=0.02
    )


def test_estimator_imports_neither_prefect_nor_mlflow():
    script = "import sys, topeka; topeka.SalaryRegressor().fit([[n] for n in range(9)], range(9));"
    script += "sys.exit('prefect' in sys.modules or 'mlflow' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


def test_numeric_dtypes_are_equivalent_and_non_numeric_values_are_rejected():
    sample = make_residents()
    float_frame = sample[["age", "hours"]].assign(
        age=sample.age.mask(sample.age == 40), old=1.0 * (sample.age > 50)
    )
    mixed_frame = float_frame.assign(age=sample.age.replace(40, pd.NA), old=sample.age > 50)
    expected = SalaryRegressor().fit(float_frame, sample.salary).predict(float_frame)
    model = SalaryRegressor().fit(mixed_frame, sample.salary)
    assert (
        model.predict(mixed_frame).tolist()
        == model.predict(float_frame).tolist()
        == expected.tolist()
    )
    with pytest.raises(ValueError, match="also 'full time'"):
        SalaryRegressor().fit(
            float_frame.assign(hours=["full time", *map(str, float_frame.hours[1:])]), sample.salary
        )
    with pytest.raises(ValueError, match="contains dates"):
        model.predict(float_frame.assign(age=pd.Timestamp("1980-01-01")))


def test_pickle_references_no_topeka_module_except_estimator():
    sample = add_job_column(make_residents())
    estimator = SalaryRegressor("curves").fit(sample.drop(columns="salary"), sample.salary)
    arguments = [str(argument) for _, argument, _ in pickletools.genops(pickle.dumps(estimator))]
    assert [name for name in arguments if name.startswith("topeka")] == ["topeka.estimator"]
    assert len(estimator.predict(sample)) == len(sample)  # pickling leaves it fitted


RELEASES_WITHOUT_ESTIMATOR = ("0.1.0", "format 2", "score files 3")
ESTIMATOR_COMMITS = {
    "633c981",  # the last whose pickles hold the model's dataclasses
    *(commit for name, commit in RELEASES.items() if name not in RELEASES_WITHOUT_ESTIMATOR),
}
PREDICT_SCRIPT = """
import json, pathlib, pickle, numpy as np, pandas as pd
records = pd.read_parquet("records.parquet")
def predict(model):
    return np.column_stack([
        model.predict(records), model.predict_interval(records),
        model.predict_chance(records, 5000), model.explain(records),
    ]).tolist()
"""
# It predicts before it pickles, so that the pickle has the cached properties too.
DUMP_SCRIPT = """
from topeka import SalaryRegressor
sample = pd.read_parquet("sample.parquet")
salary = sample.pop("salary")
models = [
    SalaryRegressor(kind, text=["title"], unknown=unknown).fit(sample, salary)
    for kind in ("plane", "curves") for unknown in ([], ["hours", "education", "title"])
]
print(json.dumps([predict(model) for model in models]))
pathlib.Path("models.pickle").write_bytes(pickle.dumps(models))
"""
# It runs in a new process, so that only `pickle` imports Topeka.
LOAD_SCRIPT = """
models = pickle.loads(pathlib.Path("models.pickle").read_bytes())
formula = models[-1].model_.formula
assert formula.products and formula.tables and models[-1].model_.fallbacks
models += pickle.loads(pickle.dumps(models))
print(json.dumps([predict(model) for model in models]))
"""


@pytest.mark.slow
@pytest.mark.parametrize("run_in_release", sorted(ESTIMATOR_COMMITS), indirect=True)
def test_pickle_of_earlier_release_predicts_same_values(run_in_release, tmp_path):
    sample, salary, _ = make_survey(4000)
    sample["title"] = add_job_column(sample).job
    salary += 3000 * ((sample.age > 50) == (sample.hours > 160)) + 900 * (sample.title > "k")
    sample.assign(salary=salary).to_parquet(tmp_path / "sample.parquet")
    records = sample[:100].mask(np.random.default_rng(0).random(sample[:100].shape) < 0.3)
    records.to_parquet(tmp_path / "records.parquet")

    expected = json.loads(run_in_release(ProjectFixture(tmp_path), PREDICT_SCRIPT + DUMP_SCRIPT))
    command = [sys.executable, "-c", PREDICT_SCRIPT + LOAD_SCRIPT]
    actual = json.loads(subprocess.check_output(command, cwd=tmp_path))

    np.testing.assert_array_equal(actual, expected * 2)
