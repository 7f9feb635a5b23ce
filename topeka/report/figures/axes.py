"""The colours, axes, labels and heatmaps that the training charts share."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator

from topeka.numerals import format_amount
from topeka.regression.columns import Matrix, Vector
from topeka.regression.disclosure_control.disclosure import MIN_GROUP_SIZE
from topeka.report.plots import compute_tick_values

ChartData = Mapping[str, Any]  # see evaluation/charts.py
BLUE, ORANGE, GREY = "#2563a8", "#d9622b", "#8a8f98"


def format_number(value: float, _: object = None) -> str:
    # Longer labels would overflow.
    return format_amount(value, digits=4) if abs(value) < 1e8 else f"{value:.4g}"


def truncate_text(text: str, max_length: int = 40) -> str:
    text = " ".join(text.split())
    return text if len(text) <= max_length else text[: max_length - 1] + "…"


def configure_ticks(axes: Axes, max_tick_count: int = 6) -> None:
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator(max_tick_count, steps=[1, 2, 5, 10]))
        axis.set_major_formatter(FuncFormatter(format_number))


def create_figure(title: str, x_label: str, y_label: str) -> tuple[Figure, Axes]:
    figure = Figure(figsize=(7, 4.6), dpi=100)
    axes = figure.add_axes((0.15, 0.12, 0.75, 0.79))
    axes.set(title=title, xlabel=x_label, ylabel=y_label)
    configure_ticks(axes)
    return figure, axes


def compute_histogram(
    x: Vector, y: Vector, max_bin_count: int
) -> tuple[Matrix, list[float], list[float]]:
    """Return a 2D histogram of the central 98% of `x` and `y`: the counts, x edges and y edges.

    The edges are round numbers. A bin with fewer than five rows is NaN, so that it is not drawn.
    """
    bin_count = int(np.clip(np.sqrt(len(x) / 2), 3, max_bin_count))
    ranges = (np.quantile(values, [0.01, 0.99]) for values in (x, y))
    x_edges, y_edges = (compute_tick_values(low, high, bin_count) for low, high in ranges)
    counts = np.histogram2d(x, y, (x_edges, y_edges))[0]
    return np.where(counts >= MIN_GROUP_SIZE, counts, np.nan), x_edges, y_edges


def draw_heatmap(
    figure: Figure, values: Matrix, x_edges: list[float], y_edges: list[float], label: str
) -> None:
    axes = figure.axes[0]
    mesh = axes.pcolormesh(x_edges, y_edges, values.T, cmap="YlGnBu")
    figure.colorbar(mesh, label=label, fraction=0.08, format=FuncFormatter(format_number))
    axes.set(xlim=axes.get_xlim(), ylim=axes.get_ylim())
