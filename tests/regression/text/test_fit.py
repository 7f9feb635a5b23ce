import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from regression.synthetic_survey import compute_r2, train_model

from topeka.regression.model_json import from_json, to_json
from topeka.regression.text.ngrams import build_ngram_design

RANKS = {"junior": -8000, "lead": 6000, "principal": 15_000, "": 0}
TRADES = {
    f"{stem}ist": 1500 * index
    for index, stem in enumerate(["flor", "dent", "chem", "pian", "typ", "art"])
}


def make_job_title_survey(row_count, seed=0):
    """Return a frame of job titles, the salaries, and each row's true mean salary.

    Most titles are unique, because each ends with a random team number.
    """
    rng = np.random.default_rng(seed)
    rank, trade = (rng.choice(list(words), row_count) for words in (RANKS, TRADES))
    titles = [
        f"{rank_word} {trade_word}, team {team_number}"
        for rank_word, trade_word, team_number in zip(
            rank, trade, rng.integers(0, 9999, row_count), strict=True
        )
    ]
    mean = 40_000 + np.array([*map(RANKS.get, rank)]) + np.array([*map(TRADES.get, trade)])
    return (
        pd.DataFrame({"title": pd.Series(titles, dtype="str")}),
        mean + rng.normal(0, 4000, row_count),
        mean,
    )


@pytest.fixture(scope="module")
def trained_model():
    return train_model(*make_job_title_survey(2000)[:2])


def test_unseen_titles_are_predicted_from_their_words(trained_model):
    frame, salary, mean = make_job_title_survey(3000, seed=1)
    predicted = trained_model.model.predict(frame)
    low, high = trained_model.model.compute_interval(predicted)
    assert compute_r2(mean, predicted) > 0.97
    assert np.mean((low <= salary) & (salary <= high)) == pytest.approx(0.8, abs=0.04)


def test_uninformative_text_has_near_zero_r2():
    frame, salary, _ = make_job_title_survey(1500)
    assert train_model(frame, np.random.default_rng(1).permutation(salary)).metrics["r2"] < 0.02


def test_text_scores_match_training_design_matrix(trained_model):
    rows, text_model = trained_model.fit.sample, trained_model.model.text_models["title"]
    expected = (
        build_ngram_design(rows, "title").compute_scores(text_model.weights) + text_model.bias
    )
    np.testing.assert_allclose(
        [text_model.score_text(text)[0] for text in rows.texts["title"]], expected, atol=1e-6
    )


@pytest.mark.parametrize(("person_count", "is_stored"), [(4, False), (5, True)])
def test_word_is_stored_only_with_at_least_five_persons(person_count, is_stored):
    frame, salary, _ = make_job_title_survey(500)
    frame.loc[: person_count - 1, "title"] = "zookeeper zookeeper"
    assert ("zook" in to_json(train_model(frame, salary).model)) == is_stored


@settings(max_examples=50, derandomize=True, deadline=None)
@given(st.lists(st.text(max_size=400) | st.none(), min_size=1, max_size=5))
def test_text_prediction_is_independent_of_batch_and_serialisation(trained_model, texts):
    frame, model = pd.DataFrame({"title": pd.Series(texts, dtype=object)}), trained_model.model
    batch_predictions = model.predict(frame)
    assert (
        np.isfinite(batch_predictions).all() and batch_predictions[0] == model.predict(frame[:1])[0]
    )
    assert (from_json(to_json(model)).predict(frame) == batch_predictions).all()
