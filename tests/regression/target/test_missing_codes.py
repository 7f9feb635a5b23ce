import numpy as np
import pytest
from regression.synthetic_survey import make_survey

from topeka.regression.target.missing_codes import find_missing_codes

_, SALARY, _ = make_survey(4000)


@pytest.mark.parametrize(
    ("extra_values", "expected"),
    [
        ([999_999] * 50 + [999_998], ["999998", "999999"]),
        ([9_999_999.99], ["9999999.99"]),
        ([-1] * 50 + [-9] * 9, ["-9", "-1"]),
        ([-1] * 50 + [-2500], []),  # real losses
        ([9_999] * 50, []),  # a top-code
        ([999_999, 1_500_000], []),
        ([999_999] * 50 + [1_500_000], ["999999"]),
    ],
)
def test_missing_codes_are_distinguished_from_salaries(extra_values, expected):
    salary = np.append(np.minimum(SALARY, 9000), extra_values)
    assert find_missing_codes(salary, np.ones(len(salary))) == expected


def repeat_values(values, row_count=20):
    return [value for value in values for _ in range(row_count)]


@pytest.mark.parametrize(
    ("numbers", "expected"),
    [
        (repeat_values([*range(1, 13), 77, 99]), ["77", "99"]),
        ([*repeat_values(range(1, 13)), 77, 99], ["77", "99"]),
        (repeat_values([*range(1, 6), 7, 9]), ["7", "9"]),
        (repeat_values([*range(1, 8), 9]), ["9"]),
        (repeat_values([*range(1, 10), 88, 98, 99]), ["88", "98", "99"]),
        (repeat_values([*range(18, 90), 98, 99]), ["98", "99"]),
        (repeat_values([*range(100, 300), 997, 998, 999]), ["997", "998", "999"]),
        (repeat_values([*range(1, 80), -4, 999, 9_999_998]), ["-4", "999", "9999998"]),
        (repeat_values([*range(0, 90), -1]), ["-1"]),
        (repeat_values(range(30, 70)) + repeat_values(range(-9, 0), 2), [*map(str, range(-9, 0))]),
        (repeat_values(range(0, 70)) + repeat_values([-2, -1], 90), ["-2", "-1"]),
        (repeat_values(range(1, 10)), []),
        (repeat_values(range(18, 100)), []),
        ([*repeat_values(range(18, 66)), 77, 99], []),  # two real ages
        (repeat_values([*range(18, 90), 94]), []),  # the Census's top-code for age
        (repeat_values([*range(10, 90, 10), 99]), []),  # hours, top-coded
        (repeat_values([*range(0, 6), 7]), []),  # days a week
        (repeat_values(range(-9, 35)), []),  # a temperature
        (repeat_values([-1, 0, 1]), []),
    ],
)
def test_missing_codes_are_distinguished_from_feature_values(numbers, expected):
    values = np.array(numbers, float)
    assert find_missing_codes(values, np.ones(len(values)), can_be_negative=True) == expected
