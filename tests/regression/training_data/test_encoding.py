import numpy as np
import pandas as pd
import pytest
from regression.synthetic_survey import infer_features, make_survey, train_model

from topeka.errors import TrainingError
from topeka.regression.columns import normalise_category
from topeka.regression.training_data import encoding
from topeka.regression.training_data.encoding import encode_batch


def encode_frame(frame, salary, weight=None):
    return encode_batch(frame, salary, weight, infer_features(frame))


@pytest.mark.parametrize(
    ("first_variant", "second_variant"),
    [(" Masters ", "MASTERS"), ("16", "16.0"), ("é", "e\u0301"), ("a  b", "a b")],
)
def test_variants_of_one_category_share_a_key(first_variant, second_variant):
    assert (
        normalise_category(first_variant)
        == normalise_category(second_variant)
        == normalise_category(normalise_category(first_variant))
    )


def test_different_categories_keep_different_keys():
    texts = ["A007", "A7", "7", "NA", "None", "nan", "", "1.1", "1.10", "70"]
    assert len({normalise_category(text) for text in texts}) == len(texts)


def test_fold_is_stable_under_added_rows_and_case_changes():
    frame, salary, _ = make_survey(5000)
    initial_rows, _ = encode_frame(frame[:1000], salary[:1000])
    frame["job"] = frame.job.cat.rename_categories(str.upper)
    extended_rows, _ = encode_frame(frame[::-1], salary[::-1])
    for initial_span, extended_span in zip(
        initial_rows.get_fold_slices(), extended_rows.get_fold_slices(), strict=True
    ):
        assert set(initial_rows.target[initial_span]) <= set(extended_rows.target[extended_span])
        assert 900 < len(extended_rows.target[extended_span]) < 1100


def test_row_hash_matches_pinned_value():
    """Check the row hash against a pinned value, because stored champions need their held-out rows
    to remain held out.
    """
    frame = pd.DataFrame({"age": [41.0], "gap": [np.nan], "job": pd.Categorical(["Cook"])})
    assert encode_frame(frame, np.array([3000.0]))[0].hashes.tolist() == [0xEEB54A91ECF30CA4]


def test_fingerprint_depends_only_on_row_content():
    frame, salary, _ = make_survey(300)
    fingerprint = encode_frame(frame, salary)[1].fingerprint
    parts = [
        encode_frame(frame[span], salary[span])[1] for span in (slice(90, 300), slice(0), slice(90))
    ]
    assert (parts[0] + parts[1] + parts[2]).fingerprint == fingerprint
    assert encode_frame(frame, np.roll(salary, 1))[1].fingerprint != fingerprint
    assert encode_frame(frame, salary, np.arange(300.0) + 1)[1].fingerprint != fingerprint


def test_level_label_is_most_frequent_variant():
    variants = ["masters", "masters", " Masters", "Masters ", "Masters", None, "NA"] * 5
    frame = pd.DataFrame(
        {"education": pd.Categorical(variants, [*set(variants) - {None}, "Unused"])}
    )
    theta = train_model(frame, np.arange(35.0) % 7, batch_boundaries=[2]).theta
    assert theta == pytest.approx(
        {"intercept": 3, "education=(empty)": 2, "education=Masters": -1, "education=NA": 3}
    )


def test_too_many_levels_are_rejected(monkeypatch):
    monkeypatch.setattr(encoding, "MAX_LEVELS", 15)
    with pytest.raises(TrainingError, match="'job' has more than 15"):
        encode_frame(*make_survey(300)[:2])
