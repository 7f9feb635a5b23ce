import numpy as np
import pytest
from regression.synthetic_survey import compute_r2, make_survey, train_model


@pytest.mark.parametrize("kind", ["plane", "curves"])
def test_metrics_match_hold_out_model_on_held_out_rows(kind):
    trained_model = train_model(*make_survey(12_000)[:2], kind=kind)
    rows, metrics = trained_model.fit.held_out, trained_model.metrics
    salary, predicted = rows.target, trained_model.fit.hold_out_model.predict(rows.to_frame())
    top_decile_salaries = salary[np.argsort(-predicted)[: len(rows) // 10]]
    assert metrics["r2"] == pytest.approx(compute_r2(salary, predicted))
    assert metrics["mae"] == pytest.approx(np.abs(salary - predicted).mean())
    precision = np.mean(top_decile_salaries >= np.quantile(salary, 0.9))
    assert metrics["precision_at_10"] == pytest.approx(precision, abs=0.01)
    draws = np.random.default_rng(0).integers(0, len(rows), (300, len(rows)))
    bootstrap = np.std([compute_r2(salary[draw], predicted[draw]) for draw in draws])
    assert metrics["r2_se"] == pytest.approx(bootstrap, rel=0.2)
