"""Formatting counts, times, rules and results as text, for the terminal and the report."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any

from topeka.config.condition import Condition, DateRange
from topeka.config.rule import Rule
from topeka.numerals import format_amount, format_exact


def format_local_time(timestamp: datetime) -> str:
    """Format `timestamp` in the local time zone, to the minute."""
    return f"{timestamp.astimezone():%Y-%m-%d %H:%M %Z}"


def format_count(count: int, noun: str) -> str:
    """Format `count` with `noun` in the singular or plural: "1 row" or "1,200 rows"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_person_count(count: int) -> str:
    """Format `count` as "1 person" or "1,200 people"."""
    return "1 person" if count == 1 else f"{count:,} people"


def format_row_counts(row_counts: Mapping[str, int]) -> str:
    """Format the total and then the other `row_counts`, as in "10 rows: 8 valid, 2 invalid"."""
    parts = [f"{count:,} {name}" for name, count in row_counts.items() if name != "total"]
    return f"{format_count(row_counts['total'], 'row')}: {', '.join(parts)}"


def format_filled_shares(filled_shares: Mapping[str, float]) -> str:
    """Describe the features that are often empty, as in "age for 33% and area for 90%".

    `filled_shares` has each feature's share of non-empty values. At most six are listed, the lowest
    first. Returns "" if every share is at least 99.5%.
    """
    names = sorted(
        (name for name in filled_shares if filled_shares[name] < 0.995),
        key=filled_shares.__getitem__,
    )
    parts = [f"{name} for {filled_shares[name]:.0%}" for name in names[:6]]
    return " and ".join(filter(None, [", ".join(parts[:-1]), *parts[-1:]]))


def format_unseen_values(feature: str, person_count: int) -> str:
    """Return the warning that `person_count` people had a rare or unseen value of `feature`."""
    description = f"a value of {feature} that was rare or unseen in training"
    return f"{format_person_count(person_count)} had {description}."


def format_rule(rule: Rule) -> str:
    """Describe an audience's rule as English clauses separated by semicolons."""
    parts = []
    if rule.top is not None:
        top = rule.top if isinstance(rule.top, str) else f"{rule.top:,}"
        parts.append(f"the top {top} by predicted salary")
    if rule.min_salary is not None and rule.min_chance:
        parts.append(
            f"at least a {rule.min_chance:.0%} probability of earning "
            f"{format_amount(rule.min_salary)}"
        )
    elif rule.min_salary is not None:
        parts.append(f"a predicted salary of {format_amount(rule.min_salary)} or more")
    if rule.max_salary is not None:
        parts.append(f"no more than {format_amount(rule.max_salary)} predicted")
    parts += [format_condition(*item) for item in rule.where.items()]
    if rule.exclude:
        parts.append(f"excluding members of {' or '.join(rule.exclude)}")
    if rule.control:
        parts.append(f"{rule.control} assigned to a control group")
    return "; ".join(parts)


def format_condition(column: str, condition: Condition) -> str:
    """Describe one `where` condition on `column`, as in "age is from 25 up to 40"."""
    test = condition.test
    if isinstance(test, tuple):
        description = " or ".join(value or "empty" for value in test)
    elif isinstance(test, DateRange) and test.within_days is not None:
        description = f"within the last {format_count(test.within_days, 'day')}"
    else:
        bounds = {"from": test.min, "up to": test.max}
        formatted_bounds = {
            label: format_exact(bound) if isinstance(bound, float) else bound
            for label, bound in bounds.items()
        }
        description = (
            " ".join(f"{label} {bound}" for label, bound in formatted_bounds.items() if bound)
            or "known"
        )
    verb = "is not" if condition.negated else "is"
    return f"{column} {verb} {description}"


def format_lift(result: Mapping[str, Any]) -> str:
    """Format a campaign's lift in percentage points and as a ratio, with its 95% interval."""
    advertised_rate, control_rate = (
        result[group]["conversions"] / result[group]["people"]
        for group in ("advertised", "control")
    )
    lift, low, high = (f"{100 * result[name]:+.2f}" for name in ("difference", "low", "high"))
    ratio_text = f", or {advertised_rate / control_rate:.2f}×" if control_rate else ""
    return (
        f"Lift: {lift} percentage points{ratio_text} (95% confidence interval {low} to "
        f"{high} points)."
    )


def format_added_revenue(revenue: Mapping[str, float]) -> str:
    """Format a campaign's added revenue with its confidence interval."""
    added_revenue, low, high = (
        format_amount(revenue[name], signed=True) for name in ("added", "low", "high")
    )
    return f"Added revenue: {added_revenue} (95% confidence interval {low} to {high})."


def format_suppression_matches(entry_count: int, matched_count: int) -> str:
    """Return a sentence saying how many of the suppression list's entries matched a person."""
    entries = "1 entry" if entry_count == 1 else f"{entry_count:,} entries"
    return f"{matched_count:,} of the suppression list's {entries} matched a person."


def format_missing_opt_outs(count: int) -> str:
    """Return the warning that `count` recorded opt-outs are no longer in the sources."""
    verb = "is" if count == 1 else "are"
    return (
        f"{format_count(count, 'recorded opt-out')} {verb} missing from the sources, and still in "
        "effect. Only newer consent or `topeka resubscribe` reverses an opt-out."
    )


def format_suppressed(counts_by_reason: Mapping[str, int]) -> str:
    """Format the non-zero suppression counts by reason, as in "152 opted out, 9 under 18"."""
    labels = {
        "opt_out": "opted out",
        "no_consent": "without consent",
        "minor": "under 18",
        "unknown_age": "of unknown age",
        "erased": "erased or linked to an erasure",
    }
    return ", ".join(
        f"{count:,} {labels[reason]}" for reason, count in counts_by_reason.items() if count
    )


def format_unclear_consent(column: str, count: int) -> str:
    """Return the warning that an unrecognised value in `column` suppressed `count` people."""
    return (
        f"Suppressed {format_person_count(count)} whose value in '{column}' is not "
        "recognised as yes or no."
    )


def format_unknown_flags(headers: Sequence[str]) -> str:
    """Return a message that asks the user to review the unclassified yes/no columns `headers`."""
    return (
        f"Review these yes/no columns: {', '.join(map(repr, headers))}. If one records who may be "
        "advertised to, name it in [consumers] consent, opt_out or deleted."
    )
