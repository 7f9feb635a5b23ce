"""The rule that selects one audience."""

import re
from collections.abc import Mapping
from fractions import Fraction
from graphlib import CycleError, TopologicalSorter
from typing import Any, Self

from pydantic import Field, ValidationInfo, field_validator, model_validator

from topeka.config.condition import Where
from topeka.config.section import Section


def parse_percentage(percentage: str) -> Fraction:
    """Parse a text such as "7%" as an exact fraction of 1.

    A float would be inexact: 0.07 * 100 is slightly above 7, and would round up to 8. Raises
    ValueError unless `percentage` is above 0% and at most 100%.
    """
    match = re.fullmatch(r"\s*(\d*\.?\d+)\s*%\s*", percentage)
    if not match or not 0 < Fraction(match[1]) <= 100:
        raise ValueError(
            'expected a percentage above 0% and up to 100%, such as "10%". `top` may also be a '
            "number of people."
        )
    return Fraction(match[1]) / 100


class Rule(Section):
    """One entry of [audiences]: the criteria for membership, and the size of the control group."""

    min_salary: float | None = None
    max_salary: float | None = None
    min_chance: float | None = Field(default=None, gt=0, le=1)
    top: int | str | None = None
    control: str | None = None
    where: Where = {}
    exclude: tuple[str, ...] = ()  # other audiences

    @field_validator("exclude", mode="before")
    @classmethod
    def _coerce_exclude_to_list(cls, value: Any) -> Any:
        return [value] if isinstance(value, str) else value

    @field_validator("top", "control", mode="before")
    @classmethod
    def _validate_percentage_or_count(cls, value: Any, field: ValidationInfo) -> Any:
        if not (field.field_name == "top" and type(value) is int and value > 0):
            parse_percentage(str(value))
        return value

    @model_validator(mode="after")
    def _validate_criteria(self) -> Self:
        if self.min_salary is None:
            if self.top is None:
                raise ValueError("set `min_salary`, `top`, or both.")
            if self.min_chance is not None:
                raise ValueError(
                    "`min_chance` is the probability of reaching `min_salary`. Set both."
                )
        elif self.max_salary is not None and self.max_salary < self.min_salary:
            raise ValueError("max_salary is below min_salary.")
        if self.control and parse_percentage(self.control) == 1:
            raise ValueError("control must be below 100%.")
        return self

    def get_salary_threshold(self, top_decile_salary: float) -> float:
        """Return a high earner's minimum salary: `min_salary`, or else `top_decile_salary`."""
        return top_decile_salary if self.min_salary is None else self.min_salary


def sort_audiences_by_exclusion(rules: Mapping[str, Rule]) -> list[str]:
    """Return the audience names in topological order, each after those that it excludes.

    Raises ValueError if `exclude` names an unknown audience or forms a cycle.
    """
    for name, rule in rules.items():
        for excluded_name in set(rule.exclude) - rules.keys():
            raise ValueError(
                f"the audience {name} excludes '{excluded_name}', which is not an audience."
            )
    sorter = TopologicalSorter({name: rule.exclude for name, rule in rules.items()})
    try:
        return list(sorter.static_order())
    except CycleError as error:
        raise ValueError(f"`exclude` forms a cycle: {', '.join(error.args[1])}.") from None


def collect_relevant_rules(rules: Mapping[str, Rule], audience: str) -> dict[str, Rule]:
    """Return the rules that affect the members of `audience`, by name.

    These are its own rule, every rule with a control group, and all that they transitively exclude.
    """
    relevant_rules: dict[str, Rule] = {}
    pending_names = [name for name, rule in rules.items() if name == audience or rule.control]
    while pending_names:
        if (name := pending_names.pop()) not in relevant_rules:
            relevant_rules[name] = rules[name]
            pending_names += rules[name].exclude
    return relevant_rules


def requires_person_resolution(rules: Mapping[str, Rule]) -> bool:
    """Return whether any rule has `control` or `exclude`, which need ids resolved to persons."""
    return any(rule.control or rule.exclude for rule in rules.values())
