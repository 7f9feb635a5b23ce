"""Formatting and rounding numbers for display."""


def format_amount(value: float, signed: bool = False, digits: int = 3) -> str:
    """Format `value` to `digits` significant digits, or as a whole number such as 52,340.

    The whole number is used if it has at least `digits` digits, and at most 15.
    With `signed`, a non-negative value gets a plus sign.
    """
    magnitude = abs(value)
    is_large = 10 ** (digits - 1) <= magnitude < 1e15
    text = f"{magnitude:,.0f}" if is_large else f"{magnitude:.{digits}g}"
    if value < 0:
        return f"−{text}"
    return f"+{text}" if signed else text


def format_exact(value: float) -> str:
    """Format a user-supplied number, such as a bound, to 12 significant digits: 100,000 or 0.25."""
    return f"{value:,.12g}"


def format_compact_number(value: float) -> str:
    """Format `value` with a magnitude suffix, for an axis label: 2.5k or 40M."""
    for magnitude, suffix in ((1e12, "T"), (1e9, "B"), (1e6, "M"), (1e3, "k")):
        if magnitude <= abs(value) < 1e15:
            return f"{value / magnitude:.4g}{suffix}"
    return f"{value:.4g}"


def round_to_significant_digits(value: float, digits: int = 3) -> float:
    """Round `value` to `digits` significant digits: 52,340 becomes 52,300."""
    return float(f"{value:.{digits}g}")
