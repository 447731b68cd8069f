"""Scores of a ranking, from squared distances: a query a row, infinity for what is left out."""

import numpy as np

RECALL_AT = 10


def squared_distances(queries: np.ndarray, rows: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Less each query's own squared length, which no ranking needs. `lengths` is the rows'."""
    squares = (-2 * queries) @ rows.T
    squares += lengths
    return squares


def recalls(squares: np.ndarray, true_squares: np.ndarray, true_limits: np.ndarray) -> list[float]:
    """The share of the nearest rows that are truly among the nearest, a tie counting as such."""
    count, shares = min(RECALL_AT, squares.shape[1] - 1), []
    # The minima of runs of rows bound the last of the nearest, so few rows need sorting.
    starts = np.arange(0, squares.shape[1], max(1, squares.shape[1] // (8 * count)))
    bounds = np.sort(np.minimum.reduceat(squares, starts, axis=1))[:, count - 1]
    for row, truth, bound, limit in zip(squares, true_squares, bounds, true_limits, strict=True):
        near = np.flatnonzero(row <= bound)
        shares.append(
            float(np.mean(truth[near[np.argsort(row[near], kind="stable")[:count]]] <= limit))
        )
    return shares


def recall_limits(true_squares: np.ndarray) -> np.ndarray:
    last = min(RECALL_AT, true_squares.shape[1] - 1) - 1
    return np.partition(true_squares, last, axis=1)[:, last].copy()


def average_precisions(squares: np.ndarray, asked: np.ndarray, labels: np.ndarray) -> list[float]:
    """`asked` is the queries' labels. A relevant row ranks after all that tie with it."""
    precisions = []
    for row, label in zip(squares, asked, strict=True):
        relevant = np.sort(row[(labels == label) & np.isfinite(row)])
        if len(relevant):
            ranks = np.searchsorted(np.sort(row[row <= relevant[-1]]), relevant, "right")
            precisions.append(float(np.mean(np.searchsorted(relevant, relevant, "right") / ranks)))
    return precisions
