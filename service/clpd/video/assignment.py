"""Linear assignment by shortest augmenting paths (the Hungarian method)."""

import numpy as np

from clpd.common.arrays import Array


def solve_assignment(costs: Array, max_cost: float = 1.0) -> list[tuple[int, int]]:
    """Return the (row, column) pairs of a minimum-cost partial assignment.

    Args:
        costs: (rows, columns). Infinity forbids a pair.
        max_cost: The cost of leaving a row unassigned. Only cheaper pairs are returned.
    """
    row_count, column_count = costs.shape
    # Each row has a further column of its own, which stands for no assignment.
    unassigned = np.where(np.eye(row_count, dtype=bool), max_cost, np.inf)
    padded = np.hstack([np.where(costs < max_cost, costs, np.inf), unassigned])
    prices = np.zeros(padded.shape[1])  # the columns' dual variables
    owners = np.full(padded.shape[1], -1)
    for row in range(row_count):
        _augment(padded, prices, owners, row)
    pairs = enumerate(owners[:column_count].tolist())
    return sorted((row, column) for column, row in pairs if row >= 0)


def _augment(costs: Array, prices: Array, owners: Array, new_row: int) -> None:
    """Assign `new_row` along the cheapest chain of reassignments, found by Dijkstra's algorithm."""
    distances = costs[new_row] - prices
    predecessors = np.full(len(prices), -1)
    is_visited = np.zeros(len(prices), bool)
    while owners[column := int(np.where(is_visited, np.inf, distances).argmin())] >= 0:
        is_visited[column] = True
        reduced_costs = costs[owners[column]] - prices
        detours = distances[column] + reduced_costs - reduced_costs[column]
        is_shorter = (detours < distances) & ~is_visited
        distances[is_shorter], predecessors[is_shorter] = detours[is_shorter], column
    prices[is_visited] += distances[is_visited] - distances[column]
    while (previous := int(predecessors[column])) >= 0:
        owners[column], column = owners[previous], previous
    owners[column] = new_row
