"""Measure the coverage of `lift`'s intervals, and the share of the best profit that `plan` earns.

Usage: python -m benchmarks.campaigns DIRECTORY [--months 5]

For `topeka lift`, synthetic consumers are scored daily for several months and buy at known rates.
Coverage is the share of campaigns whose confidence interval contains the true lift. For `topeka
plan`, DIRECTORY contains the income data sets, whose held-out rows serve as the consumers.
"""

import argparse
import json
import tempfile
from collections.abc import Iterator
from contextlib import chdir
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from itertools import product
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import pandas as pd

from benchmarks.commands import run_command, run_prefect_server
from benchmarks.surveys import (
    ID,
    THRESHOLD,
    load_income_datasets,
    predict_salaries,
    split_train_test,
    train_project,
)

SETTINGS = """
training = { source = "sample.csv", target = "salary" }
consumers = { source = "crm/*.csv", id = "consumer_id" }
suppression = { source = "opt_outs.csv" }
features = { age = { type = "number" }, hours = { type = "number" } }
audiences.luxury = { min_salary = 8000, control = "15%" }
audiences.shortlist = { top = "20%", control = "10%" }
"""
AUDIENCES = "luxury", "shortlist"
PERSON_COUNT, DAILY_ARRIVALS, DAILY_DELETIONS, DAILY_DUPLICATES, DAILY_OPT_OUTS = (
    20_000,
    150,
    100,
    60,
    20,
)
DAYS_PER_MONTH, RETRAINING_DAY, CAMPAIGN_START_DAYS, WINDOW_DAYS = 30, 12, 20, 10
BASELINE_RATE, TRUE_LIFT = 0.04, 0.03
# Each distribution has a mean of 1. In the second, 1% of the orders are 30 times larger.
ORDER_VALUE_DISTRIBUTIONS = {
    "lognormal": lambda rng, n: rng.lognormal(-0.5, 1, n),
    "rare large": lambda rng, n: (
        rng.gamma(4, 0.25, n) * rng.choice([1, 30], n, p=[0.99, 0.01]) / 1.29
    ),
}


def make_persons(
    rng: np.random.Generator, row_count: int, age_coefficient: float = 80
) -> pd.DataFrame:
    age, hours = rng.integers(18, 70, row_count), rng.normal(160, 30, row_count).round()
    salary = 500 + age_coefficient * age + 22 * hours + rng.normal(0, 700, row_count)
    return pd.DataFrame({"age": age, "hours": hours, "salary": salary.round()})


@dataclass
class SimulatedCrm:
    """A CRM that changes daily. The `person` column is the true identity, hidden from Topeka."""

    random: np.random.Generator
    records: pd.DataFrame = field(default_factory=pd.DataFrame)  # including deleted ones
    opted_out: list[str] = field(default_factory=list)

    def add_persons(self, count: int, day_index: int) -> None:
        new_records = make_persons(self.random, count).drop(columns="salary")
        self._append_records(
            new_records.assign(person=len(self.records) + new_records.index), day_index
        )

    def apply_daily_changes(self, day_index: int) -> None:
        present_records = self.records[self.records["present"]]
        deletions, duplicates, opt_outs = (
            present_records.sample(count, random_state=self.random)
            for count in (DAILY_DELETIONS, DAILY_DUPLICATES, DAILY_OPT_OUTS)
        )
        self.records.loc[deletions.index, "present"] = False
        self._append_records(duplicates, day_index)
        self.opted_out += opt_outs["email"].tolist()
        self.add_persons(DAILY_ARRIVALS, day_index)

    def _append_records(self, new_records: pd.DataFrame, day_index: int) -> None:
        ids = [f"c{len(self.records) + index}" for index in range(len(new_records))]
        emails = "p" + new_records["person"].astype(str) + "@example.com"
        new_records = new_records.assign(**{ID: ids}, email=emails, night=day_index, present=True)
        self.records = pd.concat([self.records, new_records], ignore_index=True)

    def write_sources(self) -> None:
        for day_index, rows in self.records[self.records["present"]].groupby("night"):
            rows[[ID, "email", "age", "hours"]].to_csv(f"crm/night{day_index}.csv", index=False)
        pd.DataFrame({"email": self.opted_out}).to_csv("opt_outs.csv", index=False)


def simulate_month(crm: SimulatedCrm, start: datetime) -> dict[tuple[str, str], dict[int, int]]:
    """Simulate a month of daily scorings and exports in the working directory.

    Each campaign has one full export, and incremental exports three and six days later. The result
    maps (audience, campaign name) to a dict of each exported person's first export day, counted
    from `start`.
    """
    Path("crm").mkdir()
    Path("topeka.toml").write_text(SETTINGS)
    crm.add_persons(PERSON_COUNT, 0)
    first_export_days: dict[tuple[str, str], dict[int, int]] = {}
    for day_index in range(DAYS_PER_MONTH):
        with patch("topeka.clock.get_current_time", return_value=start + timedelta(day_index)):
            if day_index in (0, RETRAINING_DAY):
                make_persons(crm.random, 5000, 80 + day_index / 2).to_csv("sample.csv", index=False)
                run_command("train", "--force")
            crm.apply_daily_changes(day_index)
            crm.write_sources()
            run_command("score")
            person_by_id = crm.records.set_index(ID)["person"]
            for audience, campaign_age in product(AUDIENCES, (0, 3, 6)):
                if 0 <= day_index - campaign_age < CAMPAIGN_START_DAYS:
                    name, previous_export = (
                        f"{audience} {day_index - campaign_age}",
                        start + timedelta(day_index - 3),
                    )
                    since = ["--since", previous_export.isoformat()] if campaign_age else []
                    run_command(
                        "export", audience, "--output", "list.csv", "--campaign", name, *since
                    )
                    exported = pd.read_csv("list.csv")
                    exported = exported[exported["change"] == "add"] if campaign_age else exported
                    earlier_days = first_export_days.get((audience, name), {})
                    first_export_days[audience, name] = (
                        dict.fromkeys(person_by_id[exported[ID]], day_index) | earlier_days
                    )
    return first_export_days


def write_orders(
    crm: SimulatedCrm,
    first_export_days: dict[int, int],
    start_day: int,
    start: datetime,
    effect: float,
    distribution: str,
) -> None:
    """Write orders.csv with the orders of one simulated campaign.

    Anybody may place a baseline order around `start_day`. In addition, a share `effect` of the
    persons in `first_export_days` order within WINDOW_DAYS of their export. Days are counted from
    `start`, and `distribution` names the distribution of the order values. Each order identifies
    its buyer either by one of their ids or by email.
    """
    rng, persons = (
        crm.random,
        crm.records.sample(frac=1, random_state=crm.random).drop_duplicates("person"),
    )
    baseline_orders = persons.sample(frac=BASELINE_RATE * 4, random_state=rng)
    baseline_orders = baseline_orders.assign(
        day=start_day + rng.uniform(-WINDOW_DAYS, 3 * WINDOW_DAYS, len(baseline_orders))
    )
    candidates = persons.drop(
        baseline_orders.index[
            baseline_orders["day"]
            .sub(baseline_orders["person"].map(first_export_days))
            .between(0, WINDOW_DAYS)
        ]
    )
    candidates = candidates[candidates["person"].isin(first_export_days)]
    added_orders = candidates[
        rng.random(len(candidates)) < effect * len(first_export_days) / len(candidates)
    ]
    added_orders = added_orders.assign(
        day=added_orders["person"].map(first_export_days)
        + rng.uniform(0, WINDOW_DAYS, len(added_orders))
    )
    orders = pd.concat([baseline_orders, added_orders])
    is_identified_by_id = rng.random(len(orders)) < 0.5
    columns = {
        ID: orders[ID].where(is_identified_by_id),
        "email": orders["email"].mask(is_identified_by_id),
    }
    order_times = (start + pd.to_timedelta(orders["day"], "D")).dt.strftime("%Y-%m-%d %H:%M:%S")
    totals = ORDER_VALUE_DISTRIBUTIONS[distribution](rng, len(orders)).round(4)
    pd.DataFrame(columns).assign(at=order_times, total=totals).to_csv("orders.csv", index=False)


def run_lift_trials(seed: int) -> Iterator[dict[str, Any]]:
    """Simulate a month of campaigns, and yield a result for each run of `topeka lift`.

    Each campaign is measured with and without a true effect, for each distribution of order values.
    A result says whether the confidence intervals contain the true lift and revenue, and whether
    the verdict claims a significant effect.
    """
    crm, start = SimulatedCrm(np.random.default_rng(seed)), datetime(2030, 3, 1, 6, tzinfo=UTC)
    with chdir(tempfile.mkdtemp(dir=Path.cwd())):
        for (audience, name), first_export_days in simulate_month(crm, start).items():
            for effect, distribution in product((TRUE_LIFT, 0.0), ORDER_VALUE_DISTRIBUTIONS):
                write_orders(
                    crm,
                    first_export_days,
                    min(first_export_days.values()),
                    start,
                    effect,
                    distribution,
                )
                column_arguments = "--date", "at", "--days", str(WINDOW_DAYS), "--value", "total"
                arguments = "lift", audience, "--campaign", name, "--conversions", "orders.csv"
                result = json.loads(run_command(*arguments, *column_arguments, "--json"))
                revenue, true_revenue = result["revenue"], effect * len(first_export_days)
                yield {
                    "effect": effect,
                    "orders": distribution,
                    "mean lift": result["difference"],
                    "conversions covered": result["low"] <= effect <= result["high"],
                    "revenue covered": revenue["low"] <= true_revenue <= revenue["high"],
                    "effect claimed": "converted significantly" in result["verdict"],
                }


def run_plan_trials(directory: Path) -> Iterator[dict[str, Any]]:
    """Yield the profit of the audience sizes that `topeka plan` recommends, per data set.

    Each profit is a share of the highest that any size earns with the same ranking and the true
    salaries. A result has one for each combination of minimum salary and contact cost.
    """
    for name, _, target, table in load_income_datasets(directory):
        sample, consumers = split_train_test(table)
        if (consumers[target] >= THRESHOLD).sum() < 10:
            continue
        root = train_project(sample, consumers, target)
        order = np.argsort(
            -predict_salaries(root, consumers)["predicted_salary"].to_numpy(), kind="stable"
        )
        with chdir(root):
            with Path("topeka.toml").open("a") as settings:
                settings.write("[audiences.wider]\nmin_salary = 100000\n")
            run_command("score")
            result: dict[str, Any] = {"set": name}
            for (audience, min_salary), cost in product(
                [("wider", 100_000), ("high", THRESHOLD)], (0.4, 0.8)
            ):
                economics = "--cost", str(cost), "--margin", "120", "--response", "2%"
                size = json.loads(run_command("plan", audience, *economics, "--json"))["size"]
                gains = (consumers[target].to_numpy()[order] >= min_salary) * 120 * 0.02 - cost
                profits = np.append(0, np.cumsum(gains))
                result[f"{min_salary:,} at {cost}"] = profits[size] / profits.max()
        yield result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("directory", type=Path, help="directory with income/")
    parser.add_argument(
        "--months", type=int, default=5, help="simulated months, of 40 campaigns each"
    )
    options = parser.parse_args()
    directory = options.directory.resolve()
    with run_prefect_server():
        print(pd.DataFrame(run_plan_trials(directory)).round(3).to_string(index=False), flush=True)
        trials = pd.DataFrame(
            trial for seed in range(options.months) for trial in run_lift_trials(seed)
        )
    grouped = trials.groupby(["effect", "orders"])
    print(grouped.mean().assign(campaigns=grouped.size()).round(4).to_string())


if __name__ == "__main__":
    main()
