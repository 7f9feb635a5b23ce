"""Minimises the ridge cost ‖Xθ − y‖² / 2n + θᵀ·diag(penalty)·θ / 2, from XᵀX and Xᵀy alone.

Every step uses the exact gradient over all rows, in a time that does not depend on the row count.
Both optimizers yield θ and its cost at each step. They work on standardised columns, which is
Jacobi preconditioning.
"""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from topeka.regression.columns import Vector
from topeka.regression.least_squares.moments import NormalEquations

Steps = Iterator[tuple[Vector, float]]

MAX_CONJUGATE_STEPS = 5_000
MAX_FIXED_RATE_STEPS = 100_000
MAX_STALLED_STEPS = 3  # consecutive steps without a decrease in the cost
GRADIENT_EPSILON = 1e-12  # a gradient below this fraction of the initial one is rounding error
CURVATURE_EPSILON = 1e-14  # below it, the columns are collinear in the search direction


@dataclass(frozen=True, eq=False)
class Cost:
    """The ridge cost as a function of standardised θ."""

    equations: NormalEquations
    penalty: Vector | float = 0.0

    @cached_property
    def scale(self) -> Vector:
        """The factors that convert standardised θ to the design's units.

        They are zero for constant columns.
        """
        is_varying = self.equations.variances > 0
        return is_varying / np.sqrt(
            np.where(is_varying, self.equations.variances + self.penalty, 1)
        )

    @cached_property
    def xy(self) -> Vector:
        return self.scale * self.equations.xy

    def multiply_hessian(self, direction: Vector) -> Vector:
        """Return the product of the cost's Hessian and `direction`."""
        theta = self.scale * direction
        return self.scale * (self.equations.multiply_xx(theta) + self.penalty * theta)

    def compute_gradient(self, theta: Vector) -> Vector:
        return self.multiply_hessian(theta) - self.xy

    def compute_value(self, theta: Vector, gradient: Vector) -> float:
        """Return the cost at `theta`, given the `gradient` at that point."""
        return max(float(self.equations.yy + theta @ (gradient - self.xy)) / 2, 0.0)

    def is_stationary(self, theta: Vector, tolerance: float) -> bool:
        """Return whether the gradient at `theta` is close to zero.

        Its norm must be at most `tolerance` times the standard deviation of the target.
        """
        return bool(
            np.linalg.norm(self.compute_gradient(theta)) <= tolerance * np.sqrt(self.equations.yy)
        )


def iterate_conjugate_gradient(cost: Cost, tolerance: float) -> Steps:
    """Yield θ and its cost at each step of the conjugate gradient method (Hestenes and Stiefel).

    It stops when the gradient's norm falls to `tolerance` times its initial value.
    """
    theta = np.zeros(len(cost.xy))
    gradient = -cost.xy
    direction = cost.xy
    initial_squared_norm = squared_norm = float(gradient @ gradient)
    yield theta, cost.compute_value(theta, gradient)
    for _ in range(MAX_CONJUGATE_STEPS):
        product = cost.multiply_hessian(direction)
        curvature = float(direction @ product)
        has_converged = squared_norm <= tolerance**2 * initial_squared_norm
        if has_converged or curvature <= CURVATURE_EPSILON * (direction @ direction):
            return
        rate = squared_norm / curvature
        theta, gradient = theta + rate * direction, gradient + rate * product
        previous_squared_norm = squared_norm
        squared_norm = float(gradient @ gradient)
        if (
            previous_squared_norm < GRADIENT_EPSILON**2 * initial_squared_norm
            and squared_norm > 100 * previous_squared_norm
        ):
            return  # rounding error is diverging along collinear columns
        direction = squared_norm / previous_squared_norm * direction - gradient
        yield theta, cost.compute_value(theta, gradient)


def iterate_gradient_descent(cost: Cost, rate: float | None, seed: int) -> Steps:
    """Yield θ and its cost at each step θ ← θ − rate·∇Cost, until the cost stops decreasing.

    The initial θ is drawn with the random `seed`, and there are at most 100,000 steps. If `rate` is
    None, it is the reciprocal of the Hessian's largest eigenvalue.
    """
    theta = np.random.default_rng(seed).normal(size=len(cost.xy)) * np.sqrt(cost.equations.yy)
    rate = rate or 1 / _estimate_largest_eigenvalue(cost, theta)
    gradient = cost.compute_gradient(theta)
    stalled_step_count = 0
    yield theta, cost.compute_value(theta, gradient)
    for _ in range(MAX_FIXED_RATE_STEPS):
        previous_gradient = gradient
        step = -rate * gradient
        theta = theta + step
        gradient = cost.compute_gradient(theta)
        yield theta, cost.compute_value(theta, gradient)
        # This is exact for a quadratic. Subtracting two costs would lose half of θ's digits.
        cost_decrease = -float(step @ (previous_gradient + gradient)) / 2
        has_decreased = cost_decrease > GRADIENT_EPSILON * CURVATURE_EPSILON * cost.equations.yy
        stalled_step_count = 0 if has_decreased else stalled_step_count + 1
        if stalled_step_count == MAX_STALLED_STEPS:
            return


def _estimate_largest_eigenvalue(cost: Cost, direction: Vector) -> float:
    """Estimate the Hessian's largest eigenvalue by power iteration from `direction`.

    The result is at least 1, because the Hessian has a unit diagonal.
    """
    for _ in range(30):
        direction = cost.multiply_hessian(direction / (np.linalg.norm(direction) or 1))
    return max(float(np.linalg.norm(direction)), 1.0)


def minimise_cost(cost: Cost, tolerance: float) -> Vector:
    """Return the standardised θ that minimises `cost`, by the conjugate gradient method."""
    return deque(iterate_conjugate_gradient(cost, tolerance), maxlen=1)[0][0]
