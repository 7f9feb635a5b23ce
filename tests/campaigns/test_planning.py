import io

import numpy as np
import pandas as pd
import pytest
from harness import make_consumers
from scipy.stats import norm

from topeka.campaigns.planning import find_min_control_share

ECONOMICS_ARGUMENTS = "--cost", "0.80", "--margin", "120", "--response", "2%"


def test_planned_size_maximizes_profit_and_matches_its_rule(project):
    project.replace_in_file(
        "min_salary = 9000", 'min_salary = 9000\nwhere = { education = { not = "School" } }'
    )
    project.score_consumers()
    eligible_path = project.write_file("asked.csv", make_consumers().query("education != 'School'"))
    probabilities = pd.read_csv(
        io.StringIO(project.run_successfully("predict", eligible_path))
    ).chance_luxury
    profits = (probabilities.sort_values(ascending=False) * 2.4 - 0.8).cumsum().to_numpy()

    plan = project.run_with_json("plan", "luxury", *ECONOMICS_ARGUMENTS)

    assert (plan["size"], plan["profit"]) == (profits.argmax() + 1, pytest.approx(profits.max()))
    assert plan["min_chance"] == pytest.approx(1 / 3, abs=1e-4)
    assert f"{plan['size']} people earn most" in project.read_report_text()
    project.replace_in_file(
        '[audiences.luxury]\nmin_salary = 9000\nwhere = { education = { not = "School" } }',
        plan["rule"],
    )
    assert project.score_consumers()["audiences"]["luxury"]["size"] == plan["size"]


def test_unprofitable_contact_cost_gives_empty_plan(project):
    project.score_consumers()
    assert "No audience is profitable" in project.run_successfully(
        "plan", "shortlist", *ECONOMICS_ARGUMENTS, "--cost", "3"
    )
    assert "no size makes a profit" in project.read_report_text()


def test_control_share_matches_normal_approximation():
    shares, size, rate, effect = np.arange(1, 51) / 100, 100_000, 0.05, 0.006
    standard_error = np.sqrt(rate * (1 - rate) / size / (shares * (1 - shares)))
    expected = shares[norm.cdf(effect / standard_error - 1.96) >= 0.8][0]
    assert find_min_control_share(size, effect, rate) == pytest.approx(expected, abs=0.021)
    assert find_min_control_share(1000, effect, rate) is None
