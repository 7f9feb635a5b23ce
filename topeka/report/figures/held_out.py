"""Plots the model's accuracy on the held-out rows."""

from matplotlib.figure import Figure

from topeka.regression.fit_result import Fit
from topeka.report.figures.axes import (
    BLUE,
    GREY,
    ORANGE,
    ChartData,
    compute_histogram,
    create_figure,
    draw_heatmap,
    format_number,
)


def plot_predicted_against_actual(fit: Fit, held_out: ChartData) -> Figure:
    title = f"Predicted against actual, for {held_out['people']:,} held-out people"
    figure, axes = create_figure(title, "Predicted salary", "Actual salary")
    counts, x_edges, y_edges = compute_histogram(fit.held_out_predicted, fit.held_out.target, 36)
    draw_heatmap(figure, counts, x_edges, y_edges, "People")
    axes.plot(x_edges, x_edges, "--", color=GREY, label="Exactly right")
    deciles = held_out["tenths"]
    axes.errorbar(
        [decile["predicted"] for decile in deciles],
        [decile["actual"] for decile in deciles],
        [decile["actual_se"] for decile in deciles],
        fmt="o",
        markersize=4,
        color=ORANGE,
        label="Mean of each tenth",
    )
    axes.legend(loc="upper left")
    return figure


def plot_decile_lift(held_out: ChartData) -> Figure:
    figure, axes = create_figure(
        f"Lift: who really earns {format_number(held_out['threshold'])} or more",
        "Tenth of the held-out people, from the highest predicted salary",
        "Share who do (± one standard error)",
    )
    deciles = held_out["tenths"]
    positions = range(1, len(deciles) + 1)
    shares = [decile["reached"] for decile in deciles]
    standard_errors = [decile["reached_se"] for decile in deciles]
    bars = axes.bar(positions, shares, yerr=standard_errors, color=BLUE, ecolor=GREY)
    axes.bar_label(bars, [f"{decile['lift']:.1f}×" for decile in deciles], padding=2)
    axes.set_xticks(positions)
    axes.yaxis.set_major_formatter("{x:.0%}")
    return figure


def plot_calibration(held_out: ChartData) -> Figure:
    figure, axes = create_figure(
        f"Calibration: the probability of earning {format_number(held_out['threshold'])} or more",
        "Predicted probability, by tenth of the held-out people",
        "Share who do (± one standard error)",
    )
    deciles = held_out["tenths"]
    probabilities = [decile["chance"] for decile in deciles]
    shares = [decile["reached"] for decile in deciles]
    axis_limit = max([*probabilities, *shares, 0.1]) * 1.1
    axes.plot([0, axis_limit], [0, axis_limit], "--", color=GREY, label="Perfectly calibrated")
    axes.errorbar(
        probabilities, shares, [decile["reached_se"] for decile in deciles], fmt="o", color=BLUE
    )
    axes.legend(loc="upper left")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter("{x:.0%}")
    return figure
