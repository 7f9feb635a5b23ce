import json

import numpy as np
import pandas as pd
import pytest
from regression.synthetic_survey import (
    DATA_DIRECTORY,
    compute_r2,
    make_survey,
    needs_data,
    train_model,
)

from topeka.regression.training_data import encoding, sampling

TEST_FRAME, TEST_SALARY, TEST_MEAN = make_survey(20_000, seed=99)


@pytest.fixture
def small_sample_limit(monkeypatch):
    """Lower the size of the in-memory training sample to 1,500 rows.

    A few thousand rows then exercise the code for sources that are larger than that sample.
    """
    for module in (encoding, sampling):
        monkeypatch.setattr(module, "SAMPLE_ROWS", 1500)


@pytest.mark.parametrize(("row_count", "min_r2"), [(500, 0.88), (5000, 0.985)])
def test_additive_model_recovers_true_mean(row_count, min_r2):
    model = train_model(*make_survey(row_count)[:2]).model
    assert model.kind == "curves"
    assert compute_r2(TEST_MEAN, model.predict(TEST_FRAME)) > min_r2


def test_linear_model_is_selected_by_default_for_linear_data():
    frame, _, _ = make_survey(2000)
    salary = 30 * frame.age + 20 * frame.hours + np.random.default_rng(1).normal(0, 300, 2000)
    assert train_model(frame[["age", "hours"]], salary.to_numpy()).model.kind == "plane"


def make_checkerboard_salaries(frame):
    return 5000.0 + 1000 * (-1) ** (frame.job.cat.codes + frame.education.cat.codes).to_numpy(int)


def test_pure_interaction_is_detected_and_refitted_on_rows_outside_sample(small_sample_limit):
    frame, _, _ = make_survey(15_000)
    salary = make_checkerboard_salaries(frame) + np.random.default_rng(1).normal(
        0, 1000, len(frame)
    )
    # The sample alone has 19 rows in each cell, which would explain 95%.
    assert (
        compute_r2(
            make_checkerboard_salaries(TEST_FRAME),
            train_model(frame, salary).model.predict(TEST_FRAME),
        )
        > 0.97
    )


def test_batching_changes_results_only_by_rounding(small_sample_limit):
    frame, salary, _ = make_survey(6000)
    single_batch_model, multi_batch_model = (
        train_model(frame, salary),
        train_model(frame, salary, batch_boundaries=[0, 7, 2500, 2500]),
    )
    np.testing.assert_allclose(
        multi_batch_model.model.predict(TEST_FRAME),
        single_batch_model.model.predict(TEST_FRAME),
        rtol=1e-4,
    )
    assert multi_batch_model.metrics == pytest.approx(single_batch_model.metrics, rel=1e-3)


def test_duplicate_rows_do_not_change_predictions():
    frame, salary, _ = make_survey(600)
    few_copies_model, many_copies_model = (
        train_model(pd.concat([frame] * copy_count), np.tile(salary, copy_count)).model
        for copy_count in (10, 100)
    )
    np.testing.assert_allclose(
        many_copies_model.predict(TEST_FRAME), few_copies_model.predict(TEST_FRAME), 1e-4
    )


def test_hold_out_model_is_independent_of_held_out_rows():
    frame, salary, _ = make_survey(1500)
    trained_model = train_model(frame, salary, kind="curves")
    is_training_row = ~np.isin(salary, trained_model.fit.held_out.target)
    extra_frame, extra_salary, _ = make_survey(1500, seed=5)
    probe_model = train_model(extra_frame, extra_salary * 3, kind="plane")
    is_replacement = np.isin(extra_salary * 3, probe_model.fit.held_out.target)
    modified_model = train_model(
        pd.concat([frame[is_training_row], extra_frame[is_replacement]]),
        np.append(salary[is_training_row], extra_salary[is_replacement] * 3),
        kind="curves",
    )
    predicted = trained_model.fit.hold_out_model.predict(TEST_FRAME)
    np.testing.assert_allclose(
        modified_model.fit.hold_out_model.predict(TEST_FRAME), predicted, rtol=1e-4
    )
    assert modified_model.model.predict(TEST_FRAME).mean() > 1.2 * predicted.mean()


def test_fit_is_robust_to_salary_and_feature_outliers():
    frame, salary, _ = make_survey(3000)
    salary[:30], salary[30:35] = 1e9, -1e8
    frame.loc[100:102, "hours"] = 1e12
    assert compute_r2(TEST_MEAN, train_model(frame, salary).model.predict(TEST_FRAME)) > 0.96


def test_small_group_of_high_earners_is_not_treated_as_outliers():
    frame, salary, _ = make_survey(5000)
    is_high_earner = ((frame.job == "job 3") & (frame.education == "PhD")).to_numpy()
    frame["owner"] = pd.Categorical(np.where(is_high_earner, "yes", "no"))
    salary[is_high_earner] *= 50
    predicted = train_model(frame, salary, kind="curves").model.predict(frame)
    assert predicted[is_high_earner].mean() == pytest.approx(salary[is_high_earner].mean(), rel=0.2)


def test_zero_salaries_and_extreme_features_give_non_negative_predictions():
    frame, salary, _ = make_survey(3000)
    model = train_model(frame, salary * (frame.age < 45).to_numpy()).model
    assert compute_r2(TEST_MEAN * (TEST_FRAME.age < 45), model.predict(TEST_FRAME)) > 0.9
    for extreme_value in (-1e308, 1e308):
        predicted = model.predict(TEST_FRAME.assign(hours=extreme_value))
        assert 0 <= predicted.min() < predicted.max() < 2 * salary.max()


def test_informative_empty_values_are_fitted():
    frame, salary, mean = make_survey(3000)
    is_empty = (frame.hours < 120).to_numpy()
    frame.loc[is_empty, "hours"] = np.nan
    predicted = train_model(frame, salary).model.predict(frame)
    assert predicted[is_empty].mean() == pytest.approx(mean[is_empty].mean(), rel=0.04)


def test_many_sparse_levels_are_regularised():
    frame, salary, mean = make_survey(12_000)
    rng = np.random.default_rng(1)
    codes = rng.integers(0, 1200, len(frame))
    zip_factors = rng.lognormal(0, 0.2, 1200)[codes]
    frame["zip"] = pd.Categorical(codes.astype(str))
    predicted = train_model(frame[:9000], (salary * zip_factors)[:9000]).model.predict(frame[9000:])
    assert (
        compute_r2((mean * zip_factors)[9000:], predicted)
        > compute_r2((mean * zip_factors)[9000:], mean[9000:]) + 0.05
    )


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("kind", ["auto", "plane", "curves"])
@pytest.mark.parametrize("case", ["5", "40", "same salary", "all zero", "useless columns"])
def test_degenerate_samples_give_usable_models(kind, case):
    frame, salary, _ = make_survey(int(case) if case.isdigit() else 200)
    salary = {"same salary": salary * 0 + 7, "all zero": salary * 0}.get(case, salary)
    if case == "useless columns":
        frame = frame.assign(age=np.nan, hours=0.1)
    trained_model = train_model(frame, salary, kind=kind)
    predicted = trained_model.model.predict(frame)
    json.dumps([trained_model.metrics, trained_model.charts], allow_nan=False)
    assert predicted.mean() == pytest.approx(salary.mean(), rel=0.25, abs=1e-6)
    assert np.isfinite(
        [
            *trained_model.model.compute_interval(predicted),
            trained_model.model.compute_probability(predicted, 7),
        ]
    ).all()


@needs_data
def test_census_accuracy_exceeds_boosted_trees():
    """Check that R² exceeds that of LightGBM, which is 0.37 to 0.40 on the same folds."""
    columns = json.loads((DATA_DIRECTORY / "income" / "columns.json").read_text())["acs2011"]
    types = dict.fromkeys(columns["numbers"], float) | dict.fromkeys(
        columns["categories"], "category"
    )
    table = pd.read_csv(DATA_DIRECTORY / "income" / "acs2011.csv", dtype=types)
    frame, salary, predicted = table[list(types)], table.WAGP.to_numpy(float), np.zeros(len(table))
    for fold in range(5):
        is_test_row = table.consumer_id.to_numpy() % 5 == fold
        predicted[is_test_row] = train_model(
            frame[~is_test_row], salary[~is_test_row]
        ).model.predict(frame[is_test_row])
    assert compute_r2(salary, predicted) > 0.41
