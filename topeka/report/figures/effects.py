"""Plots each feature's effect on the predicted salary."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from topeka.evaluation.effects import Effect
from topeka.report.figures.axes import (
    BLUE,
    GREY,
    configure_ticks,
    format_number,
    truncate_text,
)

MAX_PANELS = 12


def plot_effects(effects: list[Effect], mean_prediction: float) -> Figure:
    """Plot a grid with one panel for each of the first 12 `effects`.

    A panel shows how the predicted salary differs from `mean_prediction` at each value of a
    feature.
    """
    shown_effects = effects[:MAX_PANELS]
    column_count = min(len(shown_effects), 3)
    row_count = -(-len(shown_effects) // column_count)
    figure = Figure(figsize=(max(4.6 * column_count, 7), 3 * row_count + 0.5), dpi=100)
    height = figure.get_figheight()
    subject = (
        "each feature"
        if shown_effects == effects
        else f"each of the top {len(shown_effects)} features"
    )
    figure.suptitle(
        f"Predicted salary by {subject}, against the mean of {format_number(mean_prediction)}",
        y=1 - 0.1 / height,
    )
    top = 1 - 0.5 / height
    for index, effect in enumerate(shown_effects):
        row, column = divmod(index, column_count)
        box = (
            (column + 0.39) / column_count,
            top * (1 - (row + 0.88) / row_count),
            0.58 / column_count,
        )
        _draw_effect_panel(figure.add_axes((*box, top * 0.77 / row_count)), effect)
    return figure


def _draw_effect_panel(axes: Axes, effect: Effect) -> None:
    hidden_note = f", {effect['hidden_levels']:,} not shown" if effect["hidden_levels"] else ""
    title = f"{truncate_text(effect['feature'], 24)} ({effect['importance']:.0%}{hidden_note})"
    axes.set_title(title, fontsize=9)
    configure_ticks(axes, 4)
    if effect["type"] == "number":
        axes.axhline(0, color=GREY, linewidth=0.7)
        axes.plot(effect["values"], effect["amounts"], color=BLUE)
        return
    positions = -np.arange(len(effect["levels"]))
    axes.hlines(positions, 0, effect["amounts"], color=BLUE, linewidth=7)
    axes.axvline(0, color=GREY, linewidth=0.7)
    axes.set(yticks=[], ylim=(-len(positions), 1))
    label_transform = axes.get_yaxis_transform()
    # Text is much faster to render than tick labels.
    for index, level in enumerate(effect["levels"]):
        axes.text(
            -0.02,
            -index,
            truncate_text(level, 22),
            size=7.5,
            ha="right",
            va="center",
            transform=label_transform,
        )
