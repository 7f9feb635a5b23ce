import numpy as np
import pandas as pd
import pytest

from topeka.training.pay_units import UnitTotals


@pytest.mark.parametrize(
    ("target", "pay", "expected"),
    [
        ("salary", {"Yearly": 60_000, "annual": 55_000, "per hour": 25}, ["Yearly", "annual"]),
        ("salary", {"USD": 60_000, "usd": 60_000, "GBP": 45_000}, ["USD", "usd"]),
        ("salary", {"S": 60_000, "H": 25}, ["S"]),
        ("salary", {"": 60_000, "Hourly": 25}, [""]),
        ("salary", {"S": 60_000, "M": 70_000}, []),  # single and married
        ("salary_in_usd", {"USD": 60_000, "GBP": 45_000}, []),
        ("ConvertedCompYearly", {"USD": 60_000, "GBP": 45_000}, []),
        ("unconverted_pay", {"USD": 60_000, "$": 60_000, "GBP": 45_000}, ["$", "USD"]),
        ("salary", {"USD": 90_000, "EUR": 60_000, "INR\tIndian rupee": 15_000}, []),
        ("salary", {"USD": 90_000, "$": 60_000, "INR\tIndian rupee": 900_000}, ["$", "USD"]),
        ("converted_to_yearly", {"USD": 60_000, "$": 60_000, "JPY": 5_000_000}, ["$", "USD"]),
        ("salary", {"Salaried": 80_000, "Hourly": 35_000}, []),  # both are for a year
        ("salary", {"Full-time": 60_000, "Intern": 2000}, []),
    ],
)
def test_unit_filter_is_required_only_for_mixed_pay_units(target, pay, expected):
    raw_values = pd.Series(list(pay) * 50, dtype="category")
    assert (
        UnitTotals.from_column(
            raw_values, np.array([*pay.values()] * 50, float)
        ).select_unit_variants(target)
        == expected
    )
