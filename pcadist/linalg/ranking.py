"""Scores of a ranking, from squared distances: a query a row, infinity for what is left out."""

import numpy as np

RECALL_AT = 10


def squared_distances(queries: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Good for ranking centred rows; not for their last digits."""
    squares = (-2 * queries) @ rows.T
    squares += np.vecdot(rows, rows)
    squares += np.vecdot(queries, queries)[:, None]
    return squares


def recall(squares: np.ndarray, true_squares: np.ndarray, true_limits: np.ndarray) -> float:
    """The share of the nearest rows that are truly among the nearest, a tie counting as such."""
    count = min(RECALL_AT, squares.shape[1] - 1)
    found = np.argpartition(squares, count - 1, axis=1)[:, :count]
    return float(np.mean(np.take_along_axis(true_squares, found, 1) <= true_limits[:, None]))


def recall_limits(true_squares: np.ndarray) -> np.ndarray:
    last = min(RECALL_AT, true_squares.shape[1] - 1) - 1
    return np.partition(true_squares, last, axis=1)[:, last].copy()


def mean_average_precision(squares: np.ndarray, asked: np.ndarray, labels: np.ndarray) -> float:
    """`asked` is the queries' labels. A relevant row ranks after all that tie with it."""
    precisions = []
    for row, label in zip(squares, asked, strict=True):
        relevant = np.sort(row[(labels == label) & np.isfinite(row)])
        if len(relevant):
            ranks = np.searchsorted(np.sort(row[row <= relevant[-1]]), relevant, "right")
            precisions.append(np.mean(np.searchsorted(relevant, relevant, "right") / ranks))
    return float(np.mean(precisions)) if precisions else 0.0
