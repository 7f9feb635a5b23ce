"""Generating the demo project, with synthetic residents and consumers of Topeka."""

from importlib.resources import files
from pathlib import Path

import numpy as np
import pandas as pd

from topeka.scaffolding.project_files import write_project

# Each level's share of the population, and its pay multiplier.
EDUCATION = {
    "High school": (0.34, 0.78),
    "Some college": (0.26, 0.92),
    "Bachelors": (0.26, 1.2),
    "Masters": (0.11, 1.45),
    "Doctorate": (0.03, 1.75),
}
OCCUPATION = {
    "Service": (0.2, 0.65),
    "Office": (0.18, 0.85),
    "Trades": (0.17, 1.0),
    "Sales": (0.12, 1.05),
    "Education": (0.1, 0.85),
    "Health": (0.1, 1.3),
    "Engineering": (0.06, 1.5),
    "Management": (0.07, 1.7),
}


def create_demo_project(root: Path) -> bool:
    """Write the demo project to `root` and return True, or return False if it already exists."""
    settings = (files("topeka.scaffolding") / "demo.toml").read_text(encoding="utf-8")
    config = root / "topeka.toml"
    if config.is_file() and config.read_bytes().startswith(settings.splitlines()[0].encode()):
        return False
    rng = np.random.default_rng(1854)
    residents = generate_residents(rng, 8000)
    consumers = generate_residents(rng, 5000).drop(columns="salary")
    ids = pd.Series([f"C{number:05d}" for number in range(1, len(consumers) + 1)])
    consumers.insert(0, "consumer_id", ids)
    consumers["email"] = ids.str.lower() + "@example.com"
    consumers["phone"] = [f"(785) 555-01{number % 100:02d}" for number in range(len(ids))]
    consumers["marketing_ok"] = rng.choice(["yes", "no"], len(ids), p=[0.97, 0.03])
    residents.loc[::400, "salary"] = None
    consumers.loc[7::500, "age"] = 16
    tables = {
        "data/residents.csv": _inject_invalid_values(residents),
        "data/consumers/day1.csv": _inject_invalid_values(consumers[:4000]),
        "data/consumers/day2.csv": consumers[4000:],
        "data/opt_outs.csv": consumers.loc[::250, ["email"]],
    }
    file_contents = {
        name: table.to_csv(index=False, lineterminator="\n") for name, table in tables.items()
    }
    file_contents["data/README.txt"] = (
        "`topeka demo` generated these files. Every person is synthetic.\n"
    )
    write_project(root, settings, file_contents)
    return True


def generate_residents(rng: np.random.Generator, row_count: int) -> pd.DataFrame:
    """Return `row_count` synthetic rows of age, hours worked, education, occupation and salary."""
    age = rng.triangular(18, 36, 72, row_count).astype(int)
    is_part_time = rng.random(row_count) < 0.18
    hours = np.where(is_part_time, rng.normal(95, 22, row_count), rng.normal(176, 20, row_count))
    frame = pd.DataFrame({"age": age, "hours_worked": hours.clip(20).astype(int)})
    hourly_pay = 31 * (1 - ((age - 50) / 44) ** 2) * rng.lognormal(0, 0.24, row_count)
    for name, levels in (("education", EDUCATION), ("occupation", OCCUPATION)):
        shares, factors = np.array(list(levels.values())).T
        level_indices = rng.choice(len(levels), row_count, p=shares)
        frame[name] = np.array(list(levels))[level_indices]
        hourly_pay *= factors[level_indices]
    frame["salary"] = (hourly_pay * frame["hours_worked"]).round(-1).astype("Int64")
    return frame


def _inject_invalid_values(frame: pd.DataFrame) -> pd.DataFrame:
    corrupted_frame = frame.astype({"age": object, "hours_worked": object})
    corrupted_frame.loc[11::1500, "age"] = 212
    corrupted_frame.loc[23::1500, "hours_worked"] = "full time"
    return corrupted_frame
