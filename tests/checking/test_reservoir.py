import numpy as np
import pandas as pd
import pytest

from topeka.checking import reservoir


def test_reservoir_samples_batches_uniformly_and_preserves_categorical_dtype(monkeypatch):
    monkeypatch.setattr(reservoir, "MAX_ROWS", 2000)
    sampler = reservoir.Reservoir()
    for batch, row_count in enumerate([0, 100, 30_000, 0, 10_000, 10_000]):
        names = pd.Categorical(
            [f"batch {batch}"] * row_count, pd.Index([f"batch {batch}"], dtype="str")
        )
        sampler.add_rows(pd.DataFrame({"number": np.full(row_count, float(batch)), "name": names}))
    sampled_rows = sampler.get_sample()
    assert len(sampled_rows) == 2000 and sampled_rows.name.dtype == "category"
    assert (
        sampled_rows.name.astype(str) == "batch " + sampled_rows.number.astype(int).astype(str)
    ).all()
    shares = sampled_rows.number.value_counts(normalize=True)[[2, 4, 5]].tolist()
    assert shares == pytest.approx([0.6, 0.2, 0.2], abs=0.03)
