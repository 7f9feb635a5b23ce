"""Render a training run's charts for MLflow. They show aggregates, never individual rows."""

import warnings
from collections.abc import Iterator
from io import BytesIO
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

from topeka.errors import log
from topeka.regression.disclosure_control.disclosure import MIN_GROUP_SIZE
from topeka.regression.fit_result import Fit
from topeka.regression.linear.coefficients import Coefficients
from topeka.report.figures.axes import (
    ChartData,
)
from topeka.report.figures.effects import plot_effects
from topeka.report.figures.held_out import (
    plot_calibration,
    plot_decile_lift,
    plot_predicted_against_actual,
)
from topeka.report.figures.linear_model import plot_cost_curve, plot_linear_model, plot_theta_path

MAX_SAMPLE_ROWS = 20_000
STYLE: Any = {
    "text.parse_math": False,  # a $ in a column name is literal
    "text.usetex": False,
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titley": 1.0,  # a fixed position avoids measuring every label
    "legend.frameon": False,
}


def render_training_charts(
    fit: Fit, coefficients: Coefficients, charts: ChartData
) -> dict[str, bytes]:
    """Return the training charts as PNG bytes by file name, omitting those with too little data."""
    with mpl.rc_context(STYLE), warnings.catch_warnings(record=True) as caught_warnings:
        warnings.filterwarnings("always", "Glyph .* missing|Matplotlib currently does not support")
        png_files = {
            f"{name}.png": _encode_png(figure)
            for name, figure in _generate_figures(fit, coefficients, charts)
        }
    for message in {str(warning.message) for warning in caught_warnings}:  # such as missing glyphs
        log.info("Warning while rendering the training charts: %s", message)
    return png_files


def _generate_figures(
    fit: Fit, coefficients: Coefficients, charts: ChartData
) -> Iterator[tuple[str, Figure]]:
    """Yield the name and the figure of each chart for which there is enough data."""
    yield "cost", plot_cost_curve(charts["cost"])
    yield "effects", plot_effects(charts["effects"], charts["base"])
    feature_names = [
        name
        for name in coefficients.ranked_numeric_features[:2]
        if _count_persons_with_value(fit, name) >= MIN_GROUP_SIZE
    ]
    rows = fit.sample.subsample_rows(MAX_SAMPLE_ROWS)
    if feature_names:
        has_empty_value = np.isnan(np.sum([rows.columns[name] for name in feature_names], 0))
        rows = rows.filter_rows(~has_empty_value)
    if feature_names and len(rows):
        min_cost = fit.descent.costs[-1]
        yield "plane", plot_linear_model(fit.descent.formulas[-1], feature_names, rows)
        yield "theta_path", plot_theta_path(coefficients, feature_names, rows, min_cost)
    if held_out := charts["held_out"]:
        yield "predicted_against_actual", plot_predicted_against_actual(fit, held_out)
        yield "lift", plot_decile_lift(held_out)
        yield "calibration", plot_calibration(held_out)


def _count_persons_with_value(fit: Fit, feature: str) -> float:
    """Return the number of persons in the fit's sample who have a value for `feature`."""
    return float(fit.sample.person_counts[~fit.sample.get_empty_mask(feature)].sum())


def _encode_png(figure: Figure) -> bytes:
    file = BytesIO()
    FigureCanvasAgg(figure).print_png(file, pil_kwargs={"compress_level": 3})  # type: ignore[no-untyped-call]
    return file.getvalue()
