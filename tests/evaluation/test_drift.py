import pickle
from functools import reduce
from operator import add

import numpy as np
import pandas as pd
import pytest
from regression.synthetic_survey import make_survey, train_model

from topeka.evaluation.drift import compute_unknown_shares, detect_drift, is_surge
from topeka.evaluation.feature_statistics import compute_feature_statistics


def make_survey_with_zip(row_count, seed):
    frame, salary, _ = make_survey(row_count, seed)
    codes = np.random.default_rng(seed + 1).integers(10_000, 14_000, row_count)
    return frame.assign(zip=pd.Categorical(codes.astype(str))), salary


NEW_RECORDS = make_survey_with_zip(200_000, 9)[0]
NEW_SAMPLE = NEW_RECORDS[:20_000]


@pytest.fixture(scope="module")
def model():
    return train_model(*make_survey_with_zip(2000, 0), kind="plane").model


def collect_drift_verdicts(model, *frames):
    drifts = detect_drift(
        model.profile, reduce(add, (compute_feature_statistics(model, frame) for frame in frames))
    )
    assert all(drift.feature in drift.message for drift in drifts)
    return {drift.feature: drift.verdict for drift in drifts if drift.verdict != "quiet"}


def test_small_shift_in_large_sample_is_not_drift(model):
    assert (
        collect_drift_verdicts(model, NEW_RECORDS.assign(hours=NEW_RECORDS.hours + 0.02 * 40)) == {}
    )


def test_small_samples_of_training_population_are_not_drift(model):
    assert [
        collect_drift_verdicts(model, NEW_RECORDS[start : start + 50])
        for start in range(0, 1000, 50)
    ] == [{}] * 20


def test_ten_rows_are_too_few_for_drift_check(model):
    assert set(collect_drift_verdicts(model, NEW_RECORDS[:10].assign(hours=1e6)).values()) == {
        "too few"
    }


def test_shift_is_measured_across_batches(model):
    shifted_records = NEW_RECORDS.assign(hours=NEW_RECORDS.hours + 20)
    parts = [
        compute_feature_statistics(model, shifted_records[start:stop])
        for start, stop in [(0, 0), (0, 10), (10, 90_000), (90_000, None)]
    ]
    drifts = detect_drift(model.profile, pickle.loads(pickle.dumps(reduce(add, parts * 2))))
    (hours,) = (drift for drift in drifts if drift.verdict != "quiet")
    assert (hours.feature, hours.verdict) == ("hours", "shifted")
    assert hours.effect_size == pytest.approx(0.5, abs=0.06)


@pytest.mark.parametrize("name", ["hours", "age"])
@pytest.mark.parametrize("factor", [12, 1 / 4, 1000])
def test_unit_change_gets_drift_verdict_broken(model, name, factor):
    assert collect_drift_verdicts(
        model, NEW_SAMPLE.assign(**{name: NEW_SAMPLE[name] * factor})
    ) == {name: "broken"}


def find_surged_features(model, frame):
    shares = compute_unknown_shares(model.profile, compute_feature_statistics(model, frame))
    return {
        name
        for name, (current_share, training_share) in shares.items()
        if is_surge(current_share, training_share, len(frame))
    }


@pytest.mark.parametrize(
    "values", ["?", None, NEW_SAMPLE.education.astype(str).where(NEW_SAMPLE.index % 2 == 0, "x")]
)
def test_surge_of_empty_or_unseen_values_is_detected(model, values):
    assert find_surged_features(model, NEW_SAMPLE.assign(education=values, hours=np.nan)) == {
        "education",
        "hours",
    }


def test_rare_codes_and_few_empty_values_are_not_a_surge(model):
    partly_empty = NEW_SAMPLE.assign(hours=NEW_SAMPLE.hours.where(NEW_SAMPLE.index % 10 > 0))
    assert [
        find_surged_features(model, rows)
        for rows in (partly_empty, partly_empty[:30], partly_empty[30:70])
    ] == [set()] * 3


@pytest.mark.parametrize(
    ("name", "frame"),
    [
        ("age", NEW_SAMPLE[NEW_SAMPLE.age < 21]),
        ("age", NEW_SAMPLE[NEW_SAMPLE.age > 70]),
        ("hours", NEW_SAMPLE[NEW_SAMPLE.hours < 75]),
        ("hours", NEW_SAMPLE.assign(hours=NEW_SAMPLE.hours.where(NEW_SAMPLE.age < 50))),
        ("job", NEW_SAMPLE[NEW_SAMPLE.job == "job 3"]),
    ],
)
def test_subpopulation_gets_drift_verdict_shifted(model, name, frame):
    assert collect_drift_verdicts(model, frame) == {name: "shifted"}
