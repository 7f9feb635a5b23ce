"""Plots the linear model and its gradient descent."""

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from topeka.regression.formula import Formula, LinearTerm
from topeka.regression.linear.coefficients import Coefficients
from topeka.regression.training_data.rows import TrainingRows
from topeka.report.figures.axes import (
    BLUE,
    GREY,
    ORANGE,
    ChartData,
    compute_histogram,
    create_figure,
    draw_heatmap,
    format_number,
    truncate_text,
)


def plot_cost_curve(cost: ChartData) -> Figure:
    figure, axes = create_figure("The linear model's cost during gradient descent", "Step", "Cost")
    axes.plot(cost["steps"], cost["costs"], ".-", color=BLUE)
    axes.xaxis.set_major_locator(MaxNLocator(8, integer=True))
    axes.set_ylim(bottom=0)
    return figure


def plot_linear_model(
    linear_model: Formula, feature_names: list[str], rows: TrainingRows
) -> Figure:
    """Plot the linear model over the data, for its one or two strongest numeric features.

    The other features are held at their means.
    """
    x_values, y_values = [*(rows.columns[name] for name in feature_names), rows.target][:2]
    counts, x_edges, y_edges = compute_histogram(x_values, y_values, 18)
    lines = [
        line for name in feature_names if isinstance(line := linear_model.terms[name], LinearTerm)
    ]
    predictions = linear_model.intercept + lines[0].compute_effect(np.array(x_edges))
    if len(feature_names) == 1:
        figure, axes = create_figure(
            "The fitted line over the data", truncate_text(feature_names[0]), "Salary"
        )
        draw_heatmap(figure, counts, x_edges, y_edges, "People")
        axes.plot(x_edges, predictions, color=ORANGE)
        return figure
    figure, axes = create_figure(
        "The linear model (lines) over the data (cells)", *map(truncate_text, feature_names)
    )
    weight_sums, salary_sums = (
        np.histogram2d(x_values, y_values, (x_edges, y_edges), weights=row_weights)[0]
        for row_weights in (rows.weights, rows.weights * rows.target)
    )
    draw_heatmap(
        figure,
        salary_sums / np.where(np.isnan(counts), np.nan, weight_sums),
        x_edges,
        y_edges,
        "Mean actual salary",
    )
    predictions = predictions + lines[1].compute_effect(np.array(y_edges))[:, None]
    if np.ptp(predictions):
        axes.clabel(
            axes.contour(x_edges, y_edges, predictions, 6, colors=ORANGE), fmt=format_number
        )
    return figure


def plot_theta_path(
    coefficients: Coefficients, names: list[str], rows: TrainingRows, min_cost: float
) -> Figure:
    """Plot the gradient descent path of two coefficients on the contours of the cost.

    The coefficients are the slopes of the two features in `names` or, if it has one, the intercept
    and that slope. At a distance δ from the optimum, the cost is `min_cost` + δᵀ·Hessian·δ / 2.
    With two slopes, the intercept is held at its optimum.
    """
    design = np.array([rows.columns[name] for name in names])
    normalized_weights = rows.weights / rows.weights.sum()
    if len(names) == 2:
        design -= (design @ normalized_weights)[:, None]
    else:
        names = ["intercept", *names]
        design = np.vstack([np.ones(len(rows)), design])
    x_label, y_label = (f"θ for {truncate_text(name)}" for name in names)
    figure, axes = create_figure("θ's path on the cost's contours", x_label, y_label)
    path = np.array([coefficients.paths[name] for name in names])
    optimum = path[:, -1]
    extents = 1.2 * np.abs(path - optimum[:, None]).max(axis=1)
    steps = np.linspace(-1, 1, 61)
    delta = np.array(np.meshgrid(*(steps * (extent or 1) for extent in extents)))
    excess_cost = (
        np.einsum("iab,ij,jab->ab", delta, (design * normalized_weights) @ design.T, delta) / 2
    )
    if excess_cost.max() > 0:
        levels = excess_cost.max() * np.linspace(0.06, 0.9, 9) ** 2
        axes.contour(
            *(delta + optimum[:, None, None]), excess_cost, levels, colors=GREY, linewidths=0.7
        )
    axes.plot(*path, ".-", color=BLUE)
    axes.plot(*path[:, 0], "o", color=BLUE, label="Start")
    label = f"Minimum, at a cost of {format_number(min_cost)}"
    axes.plot(*optimum, "*", color=ORANGE, markersize=13, label=label)
    axes.legend(loc="upper left", frameon=True)
    return figure
