"""The route for fewer rows than dimensions: eigenvectors of X Xᵀ, lifted through Xᵀ."""

import numpy as np

from pcadist.errors import PrecisionError
from pcadist.linalg.krylov import CHECK_RESIDUAL
from pcadist.linalg.precision import ROUNDING_ALLOWANCE, probed_norms

LIFT_PROBES = 8


def check_lift(values: np.ndarray, weights: np.ndarray, lifted: np.ndarray) -> None:
    """Hold eigenpairs of the Gram matrix against the rows themselves.

    `weights` is the eigenvectors followed by probes, and `lifted` is weights @ X. Products of
    lifted rows are therefore products with the true Gram matrix, not with its float32 copy.
    """
    count = len(values)
    vectors, probes, images = weights[:count], weights[count:], lifted[:count]
    residuals = probed_norms(lifted[count:] @ images.T - (probes @ vectors.T) * values)
    strays = np.abs(np.vecdot(images, images) - values)
    if not np.all(
        (residuals <= CHECK_RESIDUAL[0] * values) & (strays <= ROUNDING_ALLOWANCE * values)
    ):
        raise PrecisionError("float32 products of the rows are too coarse.")


def orthonormalize_in_order(rows: np.ndarray) -> np.ndarray:
    """Orthonormal rows, each spanning with those before it what the given ones span.

    The order matters: a lifted vector's error lies mostly along the stronger components.
    """
    overlap = rows @ rows.T
    lengths = np.sqrt(overlap.diagonal())
    if lengths.min() > 0:
        overlap = overlap / lengths / lengths[:, None]
        # Diagonally dominant, so well conditioned: Cholesky is as good as Householder, and faster.
        if np.abs(overlap).sum(axis=1).max() < 1.5:
            return (np.linalg.inv(np.linalg.cholesky(overlap)) / lengths) @ rows
    return np.ascontiguousarray(np.linalg.qr(rows.T)[0].T)
