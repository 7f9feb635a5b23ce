"""Compute the coordinates of the report's charts, which the templates draw as SVG."""

# matplotlib does not draw these charts, because some change on every scoring run, which would then
# take 0.3 s more CPU time for the import and 0.06 s more for each chart.

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from topeka.numerals import format_compact_number

LEFT, RIGHT, TOP, BOTTOM = 48, 384, 10, 170
MARGIN = 26  # on the left, where there is no y axis

Ticks = list[tuple[float, str]]


@dataclass(frozen=True)
class LineChart:
    """The SVG coordinates of a line chart's points, ticks and optional marker."""

    points: list[tuple[float, float]]
    x_ticks: Ticks
    y_ticks: Ticks
    marker: tuple[float, float] | None


def build_line_chart(
    xs: Sequence[float],
    ys: Sequence[float],
    format_y_label: Callable[[float], str] = format_compact_number,
    x_labels: Sequence[str] = (),
    marker: tuple[float, float] | None = None,
) -> LineChart:
    """Compute the SVG coordinates of a line chart whose y axis includes zero.

    If `x_labels` is given, it has one label for each x, and the first and last are the only x
    ticks. `marker` is an (x, y) point to highlight, and is omitted if it is outside the range of
    `xs`.
    """
    x_low = min(xs)
    x_high = max(xs) if max(xs) > x_low else x_low + 1
    y_tick_values = compute_tick_values(min(0, *ys), max(0, *ys, marker[1] if marker else 0))
    scale_x = _make_scale(x_low, x_high, LEFT, RIGHT)
    scale_y = _make_scale(y_tick_values[0], y_tick_values[-1], BOTTOM, TOP)

    if x_labels:
        x_ticks = [(scale_x(xs[index]), x_labels[index]) for index in {0, len(xs) - 1}]
    else:
        is_year_axis = 1000 < x_low < x_high < 3000  # years must not be abbreviated to "2.02k"
        format_x_label = "{:g}".format if is_year_axis else format_compact_number
        x_ticks = [
            (scale_x(x), format_x_label(x))
            for x in compute_tick_values(x_low, x_high)
            if x_low <= x <= x_high
        ]
    marker_point = None
    if marker and x_low <= marker[0] <= x_high:
        marker_point = scale_x(marker[0]), scale_y(marker[1])
    return LineChart(
        points=[(scale_x(x), scale_y(y)) for x, y in zip(xs, ys, strict=True)],
        x_ticks=x_ticks,
        y_ticks=[(scale_y(y), format_y_label(y)) for y in y_tick_values],
        marker=marker_point,
    )


@dataclass(frozen=True)
class IntervalChart:
    """The SVG x coordinates of an estimate, its interval and the axis ticks."""

    low: float
    estimate: float
    high: float
    ticks: Ticks


def build_interval_chart(low: float, estimate: float, high: float) -> IntervalChart:
    """Compute the SVG coordinates of `estimate` and its interval, on an axis that includes zero."""
    tick_values = compute_tick_values(min(low, 0), max(high, 0))
    scale_x = _make_scale(tick_values[0], tick_values[-1], MARGIN, RIGHT)
    return IntervalChart(
        scale_x(low),
        scale_x(estimate),
        scale_x(high),
        [(scale_x(x), format_compact_number(x + 0.0)) for x in tick_values],
    )


def _make_scale(low: float, high: float, start: int, end: int) -> Callable[[float], float]:
    """Return the linear map from the values `low`–`high` to the coordinates `start`–`end`."""
    return lambda value: round(start + (value - low) / (high - low) * (end - start), 1)


def compute_tick_values(low: float, high: float, max_interval_count: int = 5) -> list[float]:
    """Return round numbers that span `low` to `high` in up to about `max_interval_count` steps."""
    from matplotlib.ticker import MaxNLocator  # slow to import, and most commands draw nothing

    locator = MaxNLocator(max_interval_count, steps=[1, 2, 5, 10])
    return [float(value) for value in locator.tick_values(low, high if high > low else low + 4)]
