"""Corruptions and harmless changes to a project's source files, for `guards.py`."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd


@dataclass(frozen=True)
class TrialData:
    """The data from which a corruption or a harmless change builds a source's new files.

    The `strongest_*` fields name the feature, the numeric feature and the categorical feature with
    the largest effect in the champion.
    """

    rows: pd.DataFrame  # the source's current rows
    spare_rows: pd.DataFrame  # other rows from the same population
    target_column: str
    age_column: str
    strongest_feature: str
    strongest_number: str
    strongest_category: str
    rng: np.random.Generator

    def sample_mask(self, share: float) -> np.ndarray:
        return self.rng.random(len(self.rows)) < share

    def take_spare_rows(self, share: float) -> pd.DataFrame:
        return self.spare_rows[: round(share * len(self.rows))]

    def transform_column(self, column: str, change: Callable[[pd.Series], object]) -> pd.DataFrame:
        return self.rows.assign(**{column: change(self.rows[column])})

    def transform_salary(self, change: Callable[[pd.Series], object]) -> pd.DataFrame:
        return self.transform_column(self.target_column, change)

    def shuffle_column(self, column: str, share: float = 1) -> pd.DataFrame:
        shuffled_values = self.rng.permutation(self.rows[column].to_numpy())
        return self.transform_column(
            column, lambda values: values.mask(self.sample_mask(share), shuffled_values)
        )

    def simulate_churn(self) -> pd.DataFrame:
        return pd.concat([self.rows[~self.sample_mask(0.05)], self.take_spare_rows(0.05)])


def shift_category_codes(values: pd.Series) -> pd.Series:
    """Replace each category in `values` with the previous one in sorted order.

    The first becomes the last. This simulates a code list whose codes have all shifted by one.
    """
    levels = sorted(values.dropna().unique())
    return values.map(dict(zip(levels, np.roll(levels, 1), strict=True)))


def select_older_rows(data: TrialData) -> pd.DataFrame:
    ages = data.spare_rows[data.age_column]
    return data.spare_rows[ages > ages.median()][: len(data.rows) // 3]


def make_updated_records(data: TrialData) -> pd.DataFrame:
    ids = data.rows["consumer_id"][: len(data.rows) // 20]
    return data.spare_rows[: len(ids)].assign(consumer_id=ids.to_numpy())


Change = Callable[[TrialData], list[pd.DataFrame]]  # returns the rows of each new source file

TRAINING_CORRUPTIONS: dict[str, Change] = {
    "Salaries × 1.9": lambda data: [data.transform_salary(lambda salaries: salaries * 1.9)],
    "Salaries × 1.3": lambda data: [data.transform_salary(lambda salaries: salaries * 1.3)],
    "Salaries ÷ 12": lambda data: [data.transform_salary(lambda salaries: salaries / 12)],
    "Salaries capped at their 85th percentile": lambda data: [
        data.transform_salary(lambda salaries: salaries.clip(upper=salaries.quantile(0.85)))
    ],
    "The best-paid 15% missing": lambda data: [
        data.rows[data.rows[data.target_column].rank(pct=True) < 0.85]
    ],
    "Half the salaries shuffled": lambda data: [data.shuffle_column(data.target_column, 0.5)],
    "A quarter of the salaries zero": lambda data: [
        data.transform_salary(lambda salaries: salaries.mask(data.sample_mask(0.25), 0))
    ],
    "5% of the salaries coded 9999999": lambda data: [
        data.transform_salary(lambda salaries: salaries.mask(data.sample_mask(0.05), 9_999_999))
    ],
    "The strongest feature shuffled": lambda data: [data.shuffle_column(data.strongest_feature)],
    "The strongest number doubled": lambda data: [
        data.transform_column(data.strongest_number, lambda x: x * 2)
    ],
    "The strongest category's codes shifted": lambda data: [
        data.transform_column(data.strongest_category, shift_category_codes)
    ],
}
CONSUMER_CORRUPTIONS: dict[str, Change] = {
    "The file cut by 40%": lambda data: [data.rows[: len(data.rows) * 3 // 5]],
    "Every id rewritten": lambda data: [
        data.transform_column("consumer_id", lambda ids: ids + 10**7)
    ],
    "Half the ages blank": lambda data: [
        data.transform_column(data.age_column, lambda x: x.mask(data.sample_mask(0.5)))
    ],
    "The strongest number doubled": lambda data: [
        data.transform_column(data.strongest_number, lambda x: x * 2)
    ],
    "The strongest number blank": lambda data: [
        data.transform_column(data.strongest_number, lambda x: x * np.nan)
    ],
    "The strongest category renamed in half the rows": lambda data: [
        data.transform_column(
            data.strongest_category, lambda values: values.mask(data.sample_mask(0.5), values + "*")
        )
    ],
    "The strongest category's codes shifted": lambda data: [
        data.transform_column(data.strongest_category, shift_category_codes)
    ],
    "The strongest feature shuffled": lambda data: [data.shuffle_column(data.strongest_feature)],
    "A new file with the strongest number × 12": lambda data: [
        data.rows,
        data.take_spare_rows(0.3).assign(
            **{data.strongest_number: lambda rows: rows[data.strongest_number] * 12}
        ),
    ],
}
HARMLESS_TRAINING_CHANGES: dict[str, Change] = {
    "A fresh sample": lambda data: [data.take_spare_rows(1)],
    "A fresh sample with a 4% rise": lambda data: [
        data.take_spare_rows(1).assign(
            **{data.target_column: lambda rows: rows[data.target_column] * 1.04}
        )
    ],
    "A 4% rise": lambda data: [data.transform_salary(lambda salaries: salaries * 1.04)],
    "Growth by half": lambda data: [data.rows, data.take_spare_rows(0.5)],
    "A new month's file": lambda data: [data.rows, data.take_spare_rows(1 / 12)],
    "5% churn": lambda data: [data.simulate_churn()],
    "A list of older people": lambda data: [data.rows, select_older_rows(data)],
    "A tenth fewer rows": lambda data: [data.rows[~data.sample_mask(0.1)]],
}
HARMLESS_CONSUMER_CHANGES: dict[str, Change] = {
    "Growth by half": lambda data: [data.rows, data.take_spare_rows(0.5)],
    "A new month's file": lambda data: [data.rows, data.take_spare_rows(1 / 12)],
    "A new night's file": lambda data: [data.rows, data.spare_rows[:40]],
    "5% churn": lambda data: [data.simulate_churn()],
    "A list of older customers": lambda data: [data.rows, select_older_rows(data)],
    "New records for 5%": lambda data: [data.rows, make_updated_records(data)],
    "Everybody a year older": lambda data: [
        data.transform_column(data.age_column, lambda x: x + 1)
    ],
    "The rows in another order, and in two files": lambda data: [
        data.rows[::-2],
        data.rows[-2::-2],
    ],
}
