"""Excludes the rows that two categorical features identify jointly, although each level has at
least five persons.

If five of a department's six members have a degree that nobody else has, the department's
coefficient is the sixth member's salary. The levels form a graph, with an edge between two levels
that at least five persons share. A *bridge* is one of the few rows that alone connect a component
of that graph to the others.
"""

from itertools import combinations

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from topeka.errors import log
from topeka.regression.columns import Mask
from topeka.regression.disclosure_control.disclosure import MIN_GROUP_SIZE
from topeka.regression.least_squares.moments import build_contingency_table
from topeka.regression.training_data.rows import HELD_OUT_FOLD, Passes, TrainingRows, exclude_rows


def exclude_bridge_rows(sample: TrainingRows, passes: Passes) -> tuple[TrainingRows, Passes]:
    """Remove the rows whose salaries the coefficients of two categorical features would disclose.

    Such a row, a *bridge*, is one of fewer than five that link a group of levels to the other
    levels. Returns `sample` and `passes`, the iterator over all training batches, without those
    rows. The search covers the whole sample and the hold-out model's training folds, and repeats
    until it finds none.
    """
    while True:
        is_bridge = _find_bridge_rows(sample)
        training_fold_rows = sample.select_folds(range(HELD_OUT_FOLD))
        is_bridge[: len(training_fold_rows)] |= _find_bridge_rows(training_fold_rows)
        if not is_bridge.any():
            return sample, passes
        log.info(
            "Excluded %d training rows whose salaries the model's coefficients would disclose.",
            is_bridge.sum(),
        )
        sample, passes = (
            sample.filter_rows(~is_bridge),
            exclude_rows(passes, sample.hashes[is_bridge]),
        )


def _find_bridge_rows(rows: TrainingRows) -> Mask:
    """Return a mask of the rows that a pair of categorical features identifies jointly.

    For each pair, levels that at least five persons share are connected into groups. A row is
    marked if its two levels are in different groups, and fewer than five persons link one of those
    groups to all others.
    """
    is_bridge = np.zeros(len(rows), bool)
    person_counts = rows.person_counts
    for first_name, second_name in combinations(rows.keys, 2):
        height, width = shape = len(rows.keys[first_name]), len(rows.keys[second_name])
        contingency = sparse.coo_array(
            build_contingency_table(
                rows.columns[first_name], rows.columns[second_name], shape, person_counts
            )
        )
        first_nodes = contingency.row
        second_nodes = contingency.col + height
        is_edge = contingency.data >= MIN_GROUP_SIZE
        if is_edge.all():
            continue
        graph_shape = (height + width,) * 2
        graph = sparse.coo_array(
            (contingency.data[is_edge], (first_nodes[is_edge], second_nodes[is_edge])), graph_shape
        )
        component_count, components = connected_components(graph, directed=False)
        cross_counts = contingency.data * (components[first_nodes] != components[second_nodes])
        link_counts = sum(
            np.bincount(components[nodes], cross_counts, component_count)
            for nodes in (first_nodes, second_nodes)
        )
        internal_counts = np.bincount(
            components[first_nodes], contingency.data * is_edge, component_count
        )
        # An isolated level with few persons is suppressed anyway, and the largest component is
        # exempt.
        is_weakly_linked = (
            (link_counts < MIN_GROUP_SIZE)
            & (internal_counts > 0)
            & (np.arange(component_count) != internal_counts.argmax())
        )
        if is_weakly_linked.any():
            first_components = components[:height][rows.columns[first_name]]
            second_components = components[height:][rows.columns[second_name]]
            is_bridge |= (first_components != second_components) & (
                is_weakly_linked[first_components] | is_weakly_linked[second_components]
            )
    return is_bridge
