"""Parsing the pay periods and currencies that values name."""

import re
from collections import Counter

import numpy as np
import pyarrow.compute as pc

from topeka.sources.parsing.numbers import CURRENCY_PATTERN
from topeka.sources.raw_rows import Array, Mask, get_text_bytes

Unit = int | str  # a period, as the number of them in a year of full-time work, or a currency
ANNUAL_PERIOD = 1

_PERIODS = {
    r"hour(?:ly|s)?|hrs?": 2080,
    r"day|daily": 260,
    r"bi ?weekly|fortnight(?:ly)?|semi ?monthly": 26,
    r"week(?:ly)?|wk": 52,
    r"month(?:ly)?|mo": 12,
    r"year(?:ly|s)?|yrs?|annual(?:ly)?|annum|salar(?:y|ied)": ANNUAL_PERIOD,
}
PERIOD_PATTERN = rf"(?:\bper ?|\ban? |/ ?)?(?<![a-z])({'|'.join(_PERIODS)})\b"
# The one-letter codes of payroll systems.
_PERIOD_CODES = {"h": 2080, "w": 52, "m": 12, **dict.fromkeys("asy", ANNUAL_PERIOD)}
_CURRENCIES = {  # variants of the currency codes
    r"(us ?)?\$|(us )?dollars?": "usd",
    r"euros?|€": "eur",
    r"£|pounds?": "gbp",
    "¥": "jpy",
    "₹": "inr",
}
# Pay in a low-value currency is several times the number that it is in a high-value one, even
# where wages are low. That is not certain for the others, such as the yuan and the real.
HIGH_VALUE_CURRENCIES = frozenset({"usd", "eur", "gbp", "chf", "cad", "aud", "nzd", "sgd"})
LOW_VALUE_CURRENCIES = frozenset(
    {"inr", "jpy", "krw", "huf", "czk", "sek", "nok", "dkk", "hkd", "zar", "mxn"}
)
_UNIT_IN_AMOUNT = re.compile(f"{PERIOD_PATTERN}|({CURRENCY_PATTERN})", re.IGNORECASE)
_PLAIN_NUMBER_BYTES = b"0123456789.,-+ $"


def parse_unit(text: str) -> Unit | None:
    """Parse `text` as a pay period or a currency, or return None if it is neither.

    A pay period is returned as the number of periods in a year of full-time work, such as 12 for
    "monthly". A currency is returned as a lower-case string, such as "usd".
    """
    normalized_text = re.sub(
        r"^(per ?|an? |/)|[-_]| (rate|pay|wage|salary)$", "", text.strip().casefold()
    )
    units: dict[str, Unit] = {**_PERIODS, **_CURRENCIES}
    for pattern, unit in units.items():
        if re.fullmatch(pattern, normalized_text):
            return unit
    currency = re.match(rf"({CURRENCY_PATTERN})(?!\w)", normalized_text, re.IGNORECASE)
    return currency[1] if currency else _PERIOD_CODES.get(normalized_text)


def find_inconsistent_units(amounts: Array) -> Mask:
    """Return a mask of the `amounts` whose currency or pay period is not the most common one.

    An amount without a period is annual.
    """
    if not get_text_bytes(amounts).translate(None, _PLAIN_NUMBER_BYTES):
        return np.zeros(len(amounts), bool)
    templates = pc.replace_substring_regex(
        amounts.fill_null(""), r"\d[\d.,]*", "0"
    ).dictionary_encode()
    texts, row_counts = templates.dictionary.to_pylist(), np.bincount(templates.indices)
    units_by_text = [
        [parse_unit(period or currency) for period, currency in _UNIT_IN_AMOUNT.findall(text)]
        for text in texts
    ]
    is_inconsistent = np.zeros(len(texts), bool)
    for unit_type, default in ((str, None), (int, ANNUAL_PERIOD)):
        units = [
            next(
                (unit for unit in text_units if isinstance(unit, unit_type)),
                default if "0" in text else None,
            )
            for text_units, text in zip(units_by_text, texts, strict=True)
        ]
        counts = Counter[Unit | None]()
        for unit, count in zip(units, row_counts.tolist(), strict=True):
            counts[unit] += count if unit else 0
        is_inconsistent |= [unit not in (None, counts.most_common(1)[0][0]) for unit in units]
    return np.asarray(is_inconsistent[templates.indices])
