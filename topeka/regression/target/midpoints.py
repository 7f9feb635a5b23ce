"""Converts a numeric band, such as 25–34 or 65+, to one representative number."""

import numpy as np

from topeka.regression.columns import Vector

OPEN_BAND_FACTOR = 1.15  # an open band such as 65+ counts as this multiple of its lower bound


def compute_midpoints(lower_bounds: Vector, upper_bounds: Vector) -> Vector:
    """Return each band's midpoint, or OPEN_BAND_FACTOR times the lower bound of an open band."""
    return np.where(
        upper_bounds == np.inf, lower_bounds * OPEN_BAND_FACTOR, (lower_bounds + upper_bounds) / 2
    )
