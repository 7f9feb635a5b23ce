"""The sufficient statistics of least squares, XᵀX and Xᵀy, summable across batches and folds.

The design matrix has a dense part (a column of ones, the numeric features' columns and the target)
and one indicator column for each level of each categorical feature. The cross-products of the
indicators are counted, without building those columns densely.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from itertools import combinations
from operator import add
from typing import Any, Protocol

import numpy as np
from scipy import sparse

from topeka.regression.columns import Index, Matrix, Vector
from topeka.regression.training_data.rows import TrainingRows, Vocabulary
from topeka.spans import compute_spans

CHUNK_CELLS = 1 << 18  # dense cells that are built at a time, to stay in the CPU cache
MAX_DENSE_TABLE_CELLS = 1 << 18  # a larger contingency table is stored sparse
BLOCK_CELLS = 20_000  # one more block of XᵀX costs as much time as this many dense cells


class Design(Protocol):
    """A block of dense design-matrix columns, of which the last is the target."""

    @property
    def column_count(self) -> int: ...

    def fill_columns(self, rows: TrainingRows, table: Matrix, start: int) -> None:
        """Write the columns for `rows` into the zero-filled `table`, starting at column `start`."""


@dataclass(frozen=True, eq=False)
class Moments:
    """The weighted cross-products of the design matrix for a set of rows."""

    dense: Matrix  # dense × dense
    mixed: list[Matrix]  # levels × dense, for each category
    contingency_tables: dict[tuple[int, int], Any]  # levels × levels, for each pair of categories
    person_counts: list[Vector]  # at each level, for each category

    def __add__(self, other: Moments) -> Moments:
        return Moments(
            self.dense + other.dense,
            [a + b for a, b in zip(self.mixed, other.mixed, strict=True)],
            {
                pair: table + other.contingency_tables[pair]
                for pair, table in self.contingency_tables.items()
            },
            [a + b for a, b in zip(self.person_counts, other.person_counts, strict=True)],
        )

    @property
    def weight(self) -> float:
        return float(self.dense[0, 0])

    @property
    def coefficient_slices(self) -> list[slice]:
        """The slices of θ for the dense columns, and then for each categorical feature's levels."""
        return compute_spans([len(self.dense) - 2, *map(len, self.mixed)])

    def select_design(self, start: int, column_count: int) -> Moments:
        """Return the moments of the `column_count` dense columns that begin at index `start`.

        This extracts one design from moments that were computed for several designs together. The
        column of ones and the categorical features are retained.
        """
        column_indices = np.r_[0, start : start + column_count]
        mixed = [table[:, column_indices] for table in self.mixed]
        return Moments(
            self.dense[np.ix_(column_indices, column_indices)],
            mixed,
            self.contingency_tables,
            self.person_counts,
        )

    def change_basis(self, basis: Matrix) -> Moments:
        """Return the moments of the dense columns multiplied by the matrix `basis`."""
        mixed = [table @ basis for table in self.mixed]
        return Moments(
            basis.T @ self.dense @ basis, mixed, self.contingency_tables, self.person_counts
        )


def sum_folds(fold_moments: Sequence[Moments], excluded_fold: int | None = None) -> Moments:
    """Return the sum of `fold_moments` without `excluded_fold`.

    If the other folds are empty, as in a tiny sample, it returns the excluded fold's moments.
    """
    total_moments = reduce(
        add, (moments for fold, moments in enumerate(fold_moments) if fold != excluded_fold)
    )
    return (
        total_moments
        if total_moments.weight or excluded_fold is None
        else fold_moments[excluded_fold]
    )


def compute_fold_moments(
    designs: list[Design], vocabulary: Vocabulary, rows: TrainingRows
) -> list[Moments]:
    """Return each fold's moments of `designs` over `rows`, with the levels of `vocabulary`."""
    rows = rows.recode_categories(vocabulary)
    return [compute_moments(designs, rows.take_rows(span)) for span in rows.get_fold_slices()]


def compute_moments(designs: Sequence[Design], rows: TrainingRows) -> Moments:
    """Return the moments of `designs` over `rows`, accumulated in chunks."""
    width = 1 + sum(design.column_count for design in designs)
    level_counts = [len(keys) for keys in rows.keys.values()]
    starts = np.cumsum([0, *level_counts])
    dense = np.zeros((width, width))
    mixed = np.zeros((starts[-1], width))
    blocks = compute_spans((design.column_count for design in designs), start=1)
    chunk_size = max(CHUNK_CELLS // width, int(starts[-1]), 2048)
    for chunk_start in range(0, len(rows), chunk_size):
        chunk = rows.take_rows(slice(chunk_start, chunk_start + chunk_size))
        table = _build_dense_matrix(designs, chunk, width)
        with np.errstate(over="ignore", invalid="ignore"):  # the fit reports what overflowed
            weighted_table = table if chunk.weight is None else table * chunk.weight[:, None]
            dense[0] += chunk.weights @ table
            for block in blocks:  # no fit needs the products of one design with another
                dense[block, block] += table[:, block].T @ weighted_table[:, block]
            if level_counts:
                mixed += _build_indicator_matrix(chunk, starts) @ table
    dense[:, 0] = dense[0]
    codes = [rows.columns[name] for name in rows.keys]
    contingency_tables = {
        (a, b): build_contingency_table(
            codes[a], codes[b], (level_counts[a], level_counts[b]), rows.weight
        )
        for a, b in combinations(range(len(level_counts)), 2)
    }
    tables = np.split(mixed, starts[1:])[:-1]
    person_counts = [table[:, 0] for table in tables]
    if rows.weight is not None:
        person_counts = [
            np.bincount(x, rows.person_counts, level_count) * 1.0
            for x, level_count in zip(codes, level_counts, strict=True)
        ]
    return Moments(dense, tables, contingency_tables, person_counts)


def _build_dense_matrix(designs: Sequence[Design], rows: TrainingRows, width: int) -> Matrix:
    """Return the design matrix's dense part: a column of ones, then each design's columns."""
    table = np.zeros((len(rows), width))
    table[:, 0] = 1
    start = 1
    for design in designs:
        design.fill_columns(rows, table, start)
        start += design.column_count
    return table


def _build_indicator_matrix(rows: TrainingRows, starts: Index) -> Any:
    """Return a sparse levels × rows matrix that has each row's weight at each of its levels.

    `starts` has the index of each categorical feature's first level, and then the total level
    count.
    """
    feature_count = len(rows.keys)
    levels = np.empty((len(rows), feature_count), np.int32)
    for index, name in enumerate(rows.keys):
        np.add(rows.columns[name], np.int32(starts[index]), out=levels[:, index], casting="unsafe")
    weights = np.ones(levels.size) if rows.weight is None else np.repeat(rows.weight, feature_count)
    ends = np.arange(0, levels.size + 1, feature_count, dtype=np.int32)
    return sparse.csc_array((weights, levels.ravel(), ends), shape=(starts[-1], len(rows)))


def build_contingency_table(
    first_codes: Index, second_codes: Index, shape: tuple[int, int], weight: Vector | None
) -> Any:
    """Return the weighted contingency table of two categorical columns, sparse if it is large."""
    if shape[0] * shape[1] > MAX_DENSE_TABLE_CELLS:
        weight = np.ones(len(first_codes)) if weight is None else weight
        return sparse.csr_array(
            (weight, (first_codes.astype(np.int32), second_codes.astype(np.int32))), shape
        )
    cell_indices = np.multiply(first_codes, shape[1], dtype=np.intp)
    cell_indices += second_codes
    return np.bincount(cell_indices, weight, shape[0] * shape[1]).reshape(shape).astype(np.float64)


@dataclass(frozen=True, eq=False)
class NormalEquations:
    """The terms of the normal equations XᵀXθ = Xᵀy, centred and divided by the total weight.

    θ has the coefficients of the dense columns, and then those of the categorical levels.
    """

    multiply_xx: Callable[[Vector], Vector]  # θ ↦ XᵀXθ
    xy: Vector
    yy: float
    variances: Vector  # the diagonal of XᵀX, which is exactly zero for a constant column
    means: Vector
    target_mean: float


def build_normal_equations(moments: Moments) -> NormalEquations:
    """Return the centred normal equations of `moments`."""

    def get_cross_products(column_index: int) -> Vector:
        parts = [
            moments.dense[1:-1, column_index],
            *(table[:, column_index] for table in moments.mixed),
        ]
        return np.concatenate(parts) / moments.weight

    means = get_cross_products(0)
    width = len(moments.dense) - 2
    target_mean = float(moments.dense[0, -1] / moments.weight)
    squares = np.concatenate([np.diag(moments.dense)[1:-1] / moments.weight, means[width:]])
    variances = squares - means**2
    variances[variances <= 1e-12 * squares] = 0
    is_small = len(means) ** 2 <= BLOCK_CELLS * (8 + len(moments.contingency_tables))
    multiply_xx = (
        compute_covariance(moments).dot
        if is_small
        else partial(_multiply_by_blocks, moments, means)
    )
    target_mean_square = float(moments.dense[-1, -1] / moments.weight)
    xy, yy = get_cross_products(-1) - means * target_mean, target_mean_square - target_mean**2
    if yy <= 1e-13 * target_mean_square:  # a constant target, up to rounding error
        xy, yy = xy * 0, 0.0
    return NormalEquations(multiply_xx, xy, yy, variances, means, target_mean)


def compute_covariance(moments: Moments) -> Matrix:
    """Return the centred XᵀX per unit of weight, as a dense matrix."""
    spans = moments.coefficient_slices
    matrix = np.zeros((spans[-1].stop, spans[-1].stop))
    for span, table in zip(spans[1:], moments.mixed, strict=True):
        matrix[spans[0], span] = table[:, 1:-1].T
    for (a, b), table in moments.contingency_tables.items():
        matrix[spans[a + 1], spans[b + 1]] = table.toarray() if sparse.issparse(table) else table
    sums = np.concatenate([moments.dense[0, 1:-1], *(table[:, 0] for table in moments.mixed)])
    matrix = matrix + matrix.T + np.diag(sums)
    matrix[spans[0], spans[0]] = moments.dense[1:-1, 1:-1]
    means = sums / moments.weight
    return np.asarray(matrix / moments.weight - np.outer(means, means))


def _multiply_by_blocks(moments: Moments, means: Vector, theta: Vector) -> Vector:
    """Return the centred XᵀX times `theta` block by block, for when XᵀX is too large to build."""
    dense_theta, *level_thetas = (theta[span] for span in moments.coefficient_slices)
    padded_theta = np.concatenate([[0.0], dense_theta, [0.0]])
    dense_product = moments.dense @ padded_theta
    level_products = []
    for table, effects in zip(moments.mixed, level_thetas, strict=True):
        dense_product += effects @ table
        level_products.append(table @ padded_theta + table[:, 0] * effects)
    for (a, b), table in moments.contingency_tables.items():
        level_products[a] += table @ level_thetas[b]
        level_products[b] += level_thetas[a] @ table
    return np.asarray(
        np.concatenate([dense_product[1:-1], *level_products]) / moments.weight
        - means * (means @ theta)
    )
