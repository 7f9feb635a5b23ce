import numpy as np
import pandas as pd
import pytest
from regression.synthetic_survey import make_survey, train_model

from topeka.evaluation.baseline import BASELINE_ADAPTER, RankCorrelation

FRAME, SALARY, _ = make_survey(4000)


@pytest.fixture(scope="module")
def champion():
    return train_model(FRAME[:3000], SALARY[:3000])


@pytest.mark.parametrize("row_count", [3000, 3030, 3200, 4000])
def test_model_of_larger_sample_is_promoted(champion, row_count):
    decision = train_model(FRAME[:row_count], SALARY[:row_count]).run_gate(champion)
    assert decision.promoted and "no worse than the champion" in decision.reason


@pytest.mark.parametrize("seed", range(4))
def test_model_of_shuffled_salaries_is_rejected(champion, seed):
    challenger = train_model(FRAME, np.random.default_rng(seed).permutation(SALARY))
    for decision in (challenger.run_gate(champion), challenger.run_gate()):
        assert not decision.promoted and "predicting the mean" in decision.reason


def shuffle_values(values, share=1.0):
    rng = np.random.default_rng(0)
    return np.where(rng.random(len(values)) < share, rng.permutation(values), values)


@pytest.mark.parametrize(
    ("frame", "salary", "reason"),
    [
        *((FRAME, SALARY * factor, "typical salary") for factor in (100, 1.9, 1.3, 1 / 12, 0)),
        (FRAME, np.minimum(SALARY, np.quantile(SALARY, 0.88)), "near the top"),
        (FRAME, shuffle_values(SALARY, 0.5), "rank correlation"),
        (FRAME.assign(hours=shuffle_values(FRAME.hours)), SALARY, "rank correlation"),
        (FRAME.assign(hours=FRAME.hours * 12), SALARY, "hours is about 12"),
    ],
)
@pytest.mark.parametrize("has_same_settings", [True, False])
def test_model_of_corrupt_data_is_rejected_and_flagged_as_broken(
    champion, frame, salary, reason, has_same_settings
):
    decision = train_model(frame, salary).run_gate(champion, has_same_settings=has_same_settings)
    assert decision.broken and not decision.promoted
    assert reason in decision.reason and "--force" in decision.reason


def test_small_salary_increase_on_same_rows_is_promoted(champion):
    assert train_model(FRAME[:3000], SALARY[:3000] * 1.04).run_gate(champion).promoted


@pytest.mark.parametrize(("years_apart", "expected_count"), [(0, 1), (1, 4)])
def test_repeated_salary_increases_are_rejected_unless_a_year_apart(
    champion, years_apart, expected_count
):
    baseline, promotion_count = None, 0
    for step in range(1, 5):
        candidate = train_model(FRAME[:3000], SALARY[:3000] * 1.07**step)
        decision = candidate.run_gate(champion, step * years_apart, baseline)
        if decision.promoted:
            champion, baseline, promotion_count = candidate, decision.baseline, promotion_count + 1
    assert promotion_count == expected_count


def test_repeated_small_drops_in_rank_correlation_are_eventually_rejected(champion):
    baseline = None
    for share in np.arange(0.02, 0.13, 0.02):
        candidate = train_model(FRAME[:3000], shuffle_values(SALARY[:3000], share))
        if (decision := candidate.run_gate(champion, baseline=baseline)).promoted:
            champion, baseline = candidate, decision.baseline
    assert decision.broken


@pytest.mark.parametrize("change", [{"kind": "plane"}, {"without": "hours"}])
def test_worse_model_is_rejected_without_being_flagged_as_broken(champion, change):
    challenger = train_model(
        FRAME.drop(columns=change.get("without", [])), SALARY, kind=change.get("kind", "auto")
    )
    assert challenger.run_gate().promoted
    decision = challenger.run_gate(champion, has_same_settings=False)
    assert not decision.promoted and not decision.broken
    assert "worse than the champion" in decision.reason and "--force" in decision.reason


def test_better_model_of_different_kind_is_promoted(champion):
    linear_model = train_model(FRAME[:3000], SALARY[:3000], kind="plane")
    assert champion.run_gate(linear_model, has_same_settings=False).promoted


def test_salary_outliers_do_not_prevent_promotion(champion):
    assert (
        train_model(FRAME, np.where(np.arange(4000) % 400, SALARY, 1e9)).run_gate(champion).promoted
    )


@pytest.mark.parametrize("copy_count", [100, 3000])
def test_many_identical_rows_do_not_prevent_promotion(copy_count):
    for copied_row in range(5):  # so that it falls in several folds
        indices = np.r_[:400, [copied_row] * copy_count]
        decision = train_model(FRAME.iloc[indices], SALARY[indices]).run_gate()
        assert decision.promoted and "below the mean's" in decision.reason


def test_too_few_rows_promote_only_first_model(champion):
    small_model = train_model(FRAME[:25], SALARY[:25])
    first_decision, later_decision = small_model.run_gate(), small_model.run_gate(champion)
    assert first_decision.promoted and not later_decision.promoted
    assert "too few rows" in first_decision.reason and "too few rows" in later_decision.reason
    assert set(small_model.metrics.values()) == {None}


def make_weak_survey(row_count, correlation, seed):
    rng = np.random.default_rng(seed)
    x, noise = rng.normal(size=(2, row_count))
    return pd.DataFrame({"x": x}), 40_000 * np.exp(0.8 * (correlation * x + noise))


@pytest.mark.parametrize("seed", range(5))
def test_weak_signal_is_promoted_and_reported_as_weak(seed):
    decision = train_model(*make_weak_survey(3000, 0.12, seed)).run_gate()
    assert decision.promoted and not decision.broken and "weak" in decision.reason


def test_model_without_signal_is_rejected():
    assert not any(
        train_model(*make_weak_survey(500, 0, seed)).run_gate().promoted for seed in range(40)
    )


def test_too_few_distinct_rows_are_reported_with_their_counts():
    indices = np.repeat(np.arange(85), 4)  # a row with more copies would be split across folds
    model = train_model(FRAME.iloc[indices], SALARY[indices])
    held_out_count = len(np.unique(model.fit.held_out.target))
    assert model.fit.held_out.person_counts.sum() >= 40
    assert model.run_gate().reason == (
        f"There are too few rows to test the model (distinct rows: {held_out_count} held out and "
        f"{85 - held_out_count} for training, 20 of each needed), so it is promoted untested."
    )


def test_gate_baseline_round_trips_through_stored_json():
    stored = {
        "at": "2027-01-01T00:00:00Z",
        "skill": {"value": 0.5, "rows": 100.0},
        "best": {"value": 0.6, "rows": 90.0},
        "moved": [0.1, 0.2, 0.3],
    }
    baseline = BASELINE_ADAPTER.validate_python(stored)
    assert baseline.best_correlation == RankCorrelation(0.6, 90)
    assert BASELINE_ADAPTER.dump_python(baseline, mode="json", by_alias=True) == stored
