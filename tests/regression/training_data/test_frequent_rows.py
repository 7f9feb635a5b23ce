import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from regression.synthetic_survey import (
    DATA_DIRECTORY,
    compute_r2,
    make_survey,
    needs_data,
    train_model,
)

from topeka.regression.training_data import encoding, sampling


def make_coarse_survey(row_count, level_counts, signal, zero_share, salary_step, seed):
    """Return a frame of categorical features and the salaries, with many identical rows.

    There is one feature for each of `level_counts`, and `signal` is the standard deviation of its
    effects on log salary. Salaries are rounded to `salary_step`, and about `zero_share` of them are
    zero.
    """
    rng = np.random.default_rng(seed)
    codes = [rng.integers(0, count, row_count) for count in level_counts]
    effect = sum(rng.normal(0, signal, x.max() + 1)[x] for x in codes)
    salary = 40_000 * np.exp(effect + rng.normal(0, 0.8, row_count))
    is_earner = rng.random(row_count) > zero_share * np.exp(-effect / 2)
    frame = pd.DataFrame({f"x{i}": pd.Categorical(x.astype(str)) for i, x in enumerate(codes)})
    return frame, np.round(salary / salary_step) * salary_step * is_earner


@settings(max_examples=30, deadline=None, derandomize=True, database=None)
@given(
    row_count=st.sampled_from([1000, 4000]),
    level_counts=st.lists(st.sampled_from([2, 5, 24, 50]), min_size=1, max_size=2),
    signal=st.sampled_from([0, 0.05, 0.15, 0.4]),
    zero_share=st.sampled_from([0, 0.4, 0.7]),
    salary_step=st.sampled_from([1, 1000, 25_000]),
    seed=st.integers(0, 1000),
)
def test_auto_selected_model_is_as_accurate_as_linear_and_preserves_mean(row_count, **survey):
    frame, salary = make_coarse_survey(row_count + 20_000, **survey)
    auto_predicted, linear_predicted = (
        train_model(frame[:row_count], salary[:row_count], kind=kind).model.predict(
            frame[row_count:]
        )
        for kind in ("auto", "plane")
    )
    assert (
        compute_r2(salary[row_count:], auto_predicted)
        > compute_r2(salary[row_count:], linear_predicted) - 0.01
    )
    assert auto_predicted.mean() == pytest.approx(salary[:row_count].mean(), rel=0.05)


@pytest.mark.parametrize("seed", range(6))
def test_a_weak_category_is_not_ranked_in_reverse(seed):
    frame, salary = make_coarse_survey(2000, [5], 0.02, 0.4, 1, seed)
    predicted = train_model(frame, salary, kind="curves").model.predict(frame)
    assert np.corrcoef(predicted, np.sqrt(salary))[0, 1] > 0


@pytest.mark.parametrize("sample_rows", [200_000, 1500])
def test_fit_on_many_identical_rows_is_independent_of_order_and_batching(monkeypatch, sample_rows):
    for module in (encoding, sampling):
        monkeypatch.setattr(module, "SAMPLE_ROWS", sample_rows)
    frame, salary = make_coarse_survey(8000, [5], 0.4, 0.4, 1, seed=0)
    single_batch_model = train_model(frame, salary, kind="curves")
    reordered_model = train_model(
        frame[::-1], salary[::-1], batch_boundaries=[10, 3000], kind="curves"
    )
    predicted = single_batch_model.model.predict(frame)
    np.testing.assert_allclose(reordered_model.model.predict(frame), predicted, rtol=1e-6)
    group_means = pd.Series(salary).groupby(frame.x0).transform("mean")
    assert compute_r2(salary, predicted) > compute_r2(salary, group_means) - 0.01
    assert single_batch_model.metrics["r2_cv"] == pytest.approx(
        compute_r2(salary, group_means), abs=0.04
    )


def test_uniformly_duplicated_rows_are_not_split_across_folds():
    frame, salary, _ = make_survey(600)
    fit = train_model(pd.concat([frame] * 12), np.tile(salary, 12)).fit
    assert len(fit.sample) == 600 and set(fit.sample.person_counts) == {12}


@needs_data
@pytest.mark.parametrize(("column", "min_r2"), [("SCHL", 0.14), ("MAR", 0.04), ("ST", 0.0)])
def test_one_census_category_predicts_wages(column, min_r2):
    census = pd.read_csv(DATA_DIRECTORY / "raw/acs2011_pums.csv", usecols=[column, "WAGP"]).dropna()
    frame, wages = census[[column]].astype("category"), census.WAGP.to_numpy()
    predicted = train_model(frame, wages).model.predict(frame)
    assert compute_r2(wages, predicted) > min_r2
    assert predicted.mean() == pytest.approx(21_743, rel=0.02)
