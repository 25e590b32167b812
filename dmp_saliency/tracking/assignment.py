"""Optimal one-to-one assignment over a sparse list of scored pairs."""

import numpy as np
from scipy.sparse import csr_matrix
from scipy.sparse.csgraph import min_weight_full_bipartite_matching

COST_SCALE = 100_000
"""Costs are rounded to integers, since SciPy's solver can loop on rounding errors."""


def solve_assignment(rows: np.ndarray, columns: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Return the indices of the pairs in the matching with the greatest sum of squared scores.

    The arguments are (P,), with distinct pairs and `scores` in 0..1. Squaring prefers one good
    pair to two poor ones. Memory is linear in P.
    """
    if len(set(rows.tolist())) == len(set(columns.tolist())) == len(scores):
        return np.arange(len(scores))
    row_count, column_count = int(rows.max()) + 1, int(columns.max()) + 1
    # Each row has a column of its own with a score of 0, which stands for no match.
    every_row = np.arange(row_count)
    graph_rows = np.append(rows, every_row).astype(np.int32)
    graph_columns = np.append(columns, column_count + every_row).astype(np.int32)
    costs = np.rint(COST_SCALE * (2 - np.append(scores**2, np.zeros(row_count))))
    graph = csr_matrix((costs, (graph_rows, graph_columns)))
    assigned_columns = min_weight_full_bipartite_matching(graph)[1]
    return np.flatnonzero(assigned_columns[rows] == columns)
