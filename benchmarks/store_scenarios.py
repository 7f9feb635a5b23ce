"""Run multi-day scoring scenarios on a retail store's project, for benchmarks/guards.py.

`topeka init` writes the project, which trains on Census data. Its customers are synthetic, with the
ZIP codes and job titles of examples/kansas.
"""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import chdir
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from io import BytesIO
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd

from benchmarks.commands import run_command
from topeka import clock

EXAMPLE_DIRECTORY = Path(__file__).parent.parent / "examples" / "kansas"
CUSTOMER_COUNT, LEAD_COUNT = 2000, 400
ID, CONSENT, TITLE = "Customer ID", "Accepts Email Marketing", "Job Title"
ZIP, STATE, COUNTRY = (
    f"Default Address {part}" for part in ("Zip", "Province Code", "Country Code")
)
FOREIGN_ADDRESS = {ZIP: "SW1A 1AA", STATE: "ENG", COUNTRY: "GB"}
EXPORT_STEM = "customers"  # the stem of the full export's file name


@dataclass(frozen=True)
class ScenarioDay:
    files: dict[str, pd.DataFrame] = field(default_factory=dict)  # written before the scoring
    command: tuple[str, ...] = ()  # run after the files are written


@dataclass(frozen=True)
class Scenario:
    name: str
    expected: str  # published, warned or stopped
    days: list[ScenarioDay]


def make_customers(row_count: int, seed: int) -> pd.DataFrame:
    rng = np.random.default_rng(seed)
    addresses, contacts = (
        pd.read_csv(EXAMPLE_DIRECTORY / f"synthetic_{name}.csv", dtype=str, keep_default_na=False)
        for name in ("customers_export", "crm")
    )
    customers = addresses[[CONSENT, STATE, COUNTRY, ZIP]].sample(
        row_count, replace=True, random_state=rng, ignore_index=True
    )
    customers.insert(0, ID, 7210448300000 + customers.index)
    customers.insert(1, "Email", [f"synthetic{index}@example.com" for index in customers.index])
    customers[TITLE] = rng.choice(contacts[TITLE], row_count)
    return customers.assign(Age=rng.integers(20, 75, row_count))


def list_scenarios(customers: pd.DataFrame, leads: pd.DataFrame) -> Iterator[Scenario]:
    """Yield scenarios of daily changes to the consumer files, each with its expected outcome.

    `customers` is the store's full export, and `leads` has other persons, for new files.
    """
    opted_out = customers[customers[CONSENT] == "no"][:6]
    ids = tuple(map(str, opted_out[ID]))
    renamed = {TITLE: "Position"}
    single_day_scenarios = {
        "published": {
            "Leads from abroad": {"leads": leads.assign(**FOREIGN_ADDRESS)},
            "A new, empty opt-out column": {EXPORT_STEM: customers.assign(Unsubscribed="")},
            "A new file without job titles": {"leads": leads.drop(columns=TITLE)},
            "A new file without addresses": {"leads": leads.drop(columns=list(FOREIGN_ADDRESS))},
            "Six later yeses": {"updates": opted_out.assign(**{CONSENT: "yes"})},
        },
        "stopped": {
            "A full export without job titles": {EXPORT_STEM: customers.drop(columns=TITLE)},
            "A full export with empty ages": {EXPORT_STEM: customers.assign(Age="")},
            "A new file with a renamed header": {"leads": leads.rename(columns=renamed)},
            "A new file with ages in months": {"leads": leads.assign(Age=leads.Age * 12)},
        },
    }
    for expected, scenarios in single_day_scenarios.items():
        yield from (
            Scenario(name, expected, [ScenarioDay(files)]) for name, files in scenarios.items()
        )
    resubscribed = customers.assign(
        **{CONSENT: customers[CONSENT].mask(customers[ID].isin(opted_out[ID]), "yes")}
    )
    yield Scenario(
        "Six people named to `topeka resubscribe`",
        "published",
        [
            ScenarioDay({EXPORT_STEM: customers.drop(opted_out.index)}),
            ScenarioDay({EXPORT_STEM: resubscribed}, ("resubscribe", *ids)),
        ],
    )
    yield Scenario("A weekend without an export", "published", [ScenarioDay()] * 2)
    yield Scenario("Three days without an export", "warned", [ScenarioDay()] * 3)
    yield Scenario(
        "An old export copied on three days", "warned", [ScenarioDay({EXPORT_STEM: customers})] * 3
    )
    row_counts = (round(len(customers) * 0.85**day_number) for day_number in range(1, 8))
    days = [ScenarioDay({EXPORT_STEM: customers[:row_count]}) for row_count in row_counts]
    yield Scenario("15% fewer records on each of seven nights", "warned", days)


def write_files(files: dict[str, pd.DataFrame], timestamp: datetime) -> None:
    Path("consumers").mkdir(exist_ok=True)
    for stem, rows in files.items():
        rows.to_csv(path := Path("consumers", f"{stem}.csv"), index=False)
        os.utime(path, (timestamp.timestamp(),) * 2)


def train_project(directory: Path, customers: pd.DataFrame) -> None:
    directory.mkdir()
    with chdir(directory):
        write_files({EXPORT_STEM: customers}, clock.get_current_time())
        run_command(
            "init", "--consumers", "consumers/*.csv", "--assume-adults", "--states", "KS,MO"
        )
        run_command("train")


def run_scenario(scenario: Scenario, project_directory: Path, start: datetime) -> dict[str, object]:
    """Run the days of `scenario` on a copy of the project, and return the outcome.

    The clock advances a day at a time from `start`. The result's "outcome" is "stopped" if `topeka
    score` fails, "warned" if `topeka status` fails, and otherwise "published". Its "night" is the
    number of the last day that ran.
    """
    result: dict[str, object] = {"scenario": scenario.name, "expected": scenario.expected}
    copy = tempfile.mkdtemp(dir=project_directory.parent)  # MLflow keeps each store open
    with chdir(shutil.copytree(project_directory, copy, dirs_exist_ok=True)):
        for day_number, day in enumerate(scenario.days, 1):
            now = start + timedelta(days=day_number)
            with patch("topeka.clock.get_current_time", return_value=now):
                write_files(day.files, now)
                if day.command:
                    run_command(*day.command)
                for command, outcome in (("score", "stopped"), ("status", "warned")):
                    try:
                        run_command(command)
                    except SystemExit:
                        return result | {"outcome": outcome, "night": day_number}
    return result | {"outcome": "published", "night": len(scenario.days)}


def run_store_trials(seed: int) -> pd.DataFrame:
    """Run all scenarios on customers generated from `seed`, and return their outcomes."""
    records = make_customers(CUSTOMER_COUNT + LEAD_COUNT, seed)
    customers, leads = records[:CUSTOMER_COUNT], records[CUSTOMER_COUNT:]
    with tempfile.TemporaryDirectory() as temporary:
        train_project(directory := Path(temporary, "titles"), customers)
        with chdir(directory):
            run_command("score")
        start = clock.get_current_time()
        results = [
            run_scenario(scenario, directory, start)
            for scenario in list_scenarios(customers, leads)
        ]

        # An unknown area gets the average prediction, which is above this store's cut-off.
        customers, leads = (rows.drop(columns=[TITLE, "Age"]) for rows in (customers, leads))
        train_project(directory := Path(temporary, "areas"), customers)
        with chdir(directory):
            predictions = pd.read_csv(
                BytesIO(run_command("predict", f"consumers/{EXPORT_STEM}.csv"))
            )
            ids = predictions.nsmallest(CUSTOMER_COUNT // 4, "predicted_salary").consumer_id
            write_files({EXPORT_STEM: customers[customers[ID].isin(ids)]}, clock.get_current_time())
            run_command("score")
        days = [ScenarioDay({"leads": leads.assign(**FOREIGN_ADDRESS)})]
        scenario = Scenario("Leads from abroad, at a store in low-income areas", "published", days)
        results.append(run_scenario(scenario, directory, start))
    return pd.DataFrame(results).assign(seed=seed)


def print_store_results(trials: pd.DataFrame) -> None:
    trials = trials.assign(is_expected=trials.outcome == trials.expected)
    counts = trials.groupby(["scenario", "expected", "outcome"], sort=False).agg(
        trials=("night", "size"), last_night=("night", "max")
    )
    print(f"\nNights at a store\n{counts.to_string()}")
    print(f"In all: {len(trials)} trials, {trials.is_expected.sum()} as expected")
