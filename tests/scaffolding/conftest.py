import numpy as np
import pandas as pd
import pytest
from scaffolding.init_harness import ROW_COUNT, write_proposed_project


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def respondents(rng):
    age, hours = rng.integers(18, 70, ROW_COUNT), rng.integers(20, 200, ROW_COUNT)
    salary = (40 * age + 20 * hours + rng.normal(0, 900, ROW_COUNT)).round()
    return pd.DataFrame({"id": range(ROW_COUNT), "age": age, "hours": hours, "salary": salary})


@pytest.fixture
def init_project(tmp_path):
    """A function that writes both sources as CSV, and returns the proposed settings and
    their text.
    """

    def write_and_propose(training, consumers=None, ids=("id",)):
        training.to_csv(tmp_path / "t.csv", index=False)
        (training if consumers is None else consumers).to_csv(tmp_path / "c.csv", index=False)
        return write_proposed_project(tmp_path, "t.csv", "c.csv", "salary", ids)

    return write_and_propose
