"""Generate seeded synthetic persons, with salaries quadratic in age and scaled by category."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

LEVEL_COUNTS = {"education": 16, "state": 51, "occupation": 100}
SETTINGS = """
[training]
source = "training.csv"
target = "salary"

[consumers]
source = "consumers/*"
id = "consumer_id"

[features]
age = { type = "number", min = 0, max = 120 }
hours = { type = "number", min = 0, max = 744 }
education = { type = "category" }
state = { type = "category" }
occupation = { type = "category" }

[audiences.luxury]
top = "10%"
"""


def make_persons(row_count: int, seed: int, first_index: int = 0) -> pa.Table:
    """Return `row_count` synthetic persons with ids, features and salaries.

    The ids are derived from consecutive indices that start at `first_index`. Each category's effect
    on salary is the same for every `seed`.
    """
    rng, population_rng = np.random.default_rng([seed, first_index]), np.random.default_rng(0)
    age, hours = rng.integers(18, 75, row_count), rng.normal(160, 35, row_count).clip(10).round(1)
    # Multiplying by a number coprime to the modulus scatters the ids and keeps them distinct.
    numbers = np.arange(first_index, first_index + row_count) * 387_420_489 % 10**9
    digits = pc.utf8_lpad(pa.array(numbers).cast(pa.string()), 9, "0")
    columns = {"consumer_id": pc.binary_join_element_wise("C", digits, ""), "age": age}
    columns["hours"] = hours
    salary = 28 * hours * (1 - ((age - 50) / 45) ** 2) * rng.lognormal(0, 0.35, row_count)
    for name, level_count in LEVEL_COUNTS.items():
        level_indices = rng.choice(
            level_count, row_count, p=population_rng.dirichlet(np.full(level_count, 2.0))
        )
        columns[name] = pa.array([f"{name[:3]}_{level}" for level in range(level_count)]).take(
            level_indices
        )
        salary *= population_rng.lognormal(0, 0.2, level_count)[level_indices]
    return pa.table(columns | {"salary": salary.round()})


def generate_batches(row_count: int, seed: int, first_index: int = 0) -> Iterator[pa.Table]:
    for start in range(0, row_count, 1_000_000):
        yield make_persons(min(1_000_000, row_count - start), seed, first_index + start)


def write_csv(path: Path, tables: Iterator[pa.Table] | list[pa.Table]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    options = pyarrow.csv.WriteOptions(include_header=False, quoting_style="none")
    with path.open("wb") as file:
        for index, table in enumerate(tables):
            file.write(b"" if index else ",".join(table.column_names).encode() + b"\n")
            pyarrow.csv.write_csv(table, file, options)


def make_project(directory: Path, row_count: int) -> None:
    """Write a project with `row_count` training rows and as many consumers, unless it exists.

    It also writes night.csv, which has another `row_count // 100` consumers with their salaries,
    for measuring incremental scoring and accuracy.
    """
    if (directory / "topeka.toml").exists():
        return
    write_csv(directory / "training.csv", generate_batches(row_count, seed=1))
    seed = 2 if row_count > 100_000 else 1  # glum rejects levels that a small sample lacks
    write_csv(
        directory / "consumers/all.csv",
        (table.drop("salary") for table in generate_batches(row_count, seed)),
    )
    write_csv(
        directory / "night.csv", generate_batches(row_count // 100, seed=3, first_index=row_count)
    )
    (directory / "topeka.toml").write_text(SETTINGS)
