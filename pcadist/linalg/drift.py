"""How far data has moved from a model, from its moments alone. docs/reindexing.md derives it."""

import numpy as np


def drift(
    components: np.ndarray, along: np.ndarray, shift: np.ndarray, total: float, best: float
) -> float:
    """The share of the energy about the model's mean that a refit would win back.

    `along` is P C Pᵀ, `shift` leads from the model's mean to the data's, `total` is tr C, and
    `best` is the sum of C's top eigenvalues.
    """
    moved, caught = shift @ shift, np.sum((components @ shift) ** 2)
    gain = (moved - caught) + (best - np.trace(along))
    return max(float(gain / (total + moved)), 0.0) if total + moved else 0.0


def whitening_drift(along: np.ndarray, eigenvalues: np.ndarray) -> float:
    """How far the covariance of the whitened rows is from the identity, for each component."""
    rank, deviations = len(eigenvalues), np.sqrt(eigenvalues)
    whitened = along[:rank, :rank] / deviations / deviations[:, None]
    return float(np.linalg.norm(whitened - np.eye(rank)) / np.sqrt(max(rank, 1)))
