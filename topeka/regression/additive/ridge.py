"""Small ridge regressions on the sample, with the penalty chosen by cross-validation.

The cost is ‖Xθ − y‖² + penalty·Σ shapeⱼ·θⱼ². One eigendecomposition for each fold tries every
penalty at once, and conjugate gradient then fits the best one on all folds.
"""

from collections.abc import Callable

import numpy as np

from topeka.regression.columns import Matrix, Vector
from topeka.regression.least_squares.descent import Cost, minimise_cost
from topeka.regression.least_squares.moments import Moments, build_normal_equations
from topeka.regression.training_data.rows import TrainingRows

PENALTIES = 10.0 ** np.arange(-1, 7.1, 0.5)  # in rows, for a column of unit variance


def fit_cross_validated_ridge(
    build_columns: Callable[[slice], Matrix],  # builds the design for a span of rows
    target: Vector,
    rows: TrainingRows,
    unpenalised_count: int = 0,  # how many of the first columns are not penalised
    min_penalty: float = 0,
) -> tuple[float, Vector, Vector]:
    """Fit a ridge regression of `target`, with the penalty of lowest cross-validated error.

    `rows` supplies the weights and the folds, and the penalty is at least `min_penalty`. Returns
    the intercept, the coefficients θ, and each row's out-of-fold prediction.
    """
    root_weights = np.sqrt(rows.weights / rows.weights.mean())
    spans = rows.get_fold_slices()

    def compute_cross_products(span: slice) -> Matrix:
        table = np.column_stack(
            [np.ones(len(root_weights[span])), build_columns(span), target[span]]
        )
        table *= root_weights[span, None]
        return np.asarray(table.T @ table)

    fold_products = np.array([compute_cross_products(span) for span in spans])
    total_products = fold_products.sum(axis=0)
    equations = build_normal_equations(Moments(total_products, [], {}, []))
    # Halfway to standardising: a column that varies little is expected to matter less. On 300
    # census rows, that gives an R² 0.01 higher than standardising fully.
    deviations = np.sqrt(equations.variances)
    penalty_shape = (
        deviations
        * deviations[unpenalised_count:].sum()
        / max(len(deviations) - unpenalised_count, 1)
    )
    penalty_shape[:unpenalised_count] = 1e-6 * equations.variances[:unpenalised_count]
    penalty_shape[penalty_shape == 0] = 1
    paths = np.array(
        [_compute_ridge_path(total_products - fold, penalty_shape) for fold in fold_products]
    )
    errors = ((fold_products @ paths) * paths).sum(axis=(0, 1))
    best_index = int(np.argmin(np.where(min_penalty <= PENALTIES, errors, np.inf)))
    cost = Cost(equations, PENALTIES[best_index] * penalty_shape / total_products[0, 0])
    theta = cost.scale * minimise_cost(cost, 1e-10)
    fold_predictions = [
        fold_theta[0] + build_columns(span) @ fold_theta[1:-1]
        for span, fold_theta in zip(spans, paths[..., best_index], strict=True)
    ]
    return (
        float(equations.target_mean - theta @ equations.means),
        theta,
        np.concatenate(fold_predictions),
    )


def _compute_ridge_path(products: Matrix, penalty_shape: Vector) -> Matrix:
    """Return the ridge solution for each of PENALTIES, as a column ⟨intercept, θ, −1⟩.

    `products` has the cross-products of the data rows ⟨1, x, y⟩, and `penalty_shape` has each
    coefficient's multiple of the penalty. The product of a returned column and a data row is that
    row's prediction error.
    """
    means = products[0] / (products[0, 0] or 1)
    centred_products, scale = products - np.outer(products[0], means), 1 / np.sqrt(penalty_shape)
    eigenvalues, axes = np.linalg.eigh(centred_products[1:-1, 1:-1] * np.outer(scale, scale))
    xy = axes.T @ (scale * centred_products[1:-1, -1])
    thetas = scale[:, None] * (axes @ (xy[:, None] / (np.abs(eigenvalues)[:, None] + PENALTIES)))
    return np.vstack([means[-1] - means[1:-1] @ thetas, thetas, -np.ones(len(PENALTIES))])
