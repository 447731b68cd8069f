"""A covariance of 8.6 GB inside --memory 4GB. It takes minutes and 12 GB of disk, so run it alone."""

import tempfile

import numpy as np
import zarr

from benchmarks import data
from benchmarks.harness import DATA, pcadist, record, timed, warm
from benchmarks.split import syrk_rate

ROWS, WIDTH, COMPONENTS = 40_000, 32_768, 512


def worst_residual(source, model):
    """The largest ‖Cv − λv‖ / λ, in float64 from the rows themselves."""
    array, vectors, values = (
        zarr.open_array(source, mode="r"),
        model["components"],
        model["eigenvalues"],
    )
    image, mean = np.zeros_like(vectors), model["mean"]
    for first in range(0, ROWS, 2048):
        block = array[first : first + 2048] - mean
        image += (vectors @ block.T) @ block
    return float(np.max(np.linalg.norm(image / ROWS - values[:, None] * vectors, axis=1) / values))


if __name__ == "__main__":
    source, rate = data.archive(ROWS, WIDTH), syrk_rate()
    warm(source)
    with tempfile.TemporaryDirectory(dir=DATA) as folder:
        done = timed(
            pcadist("reduce", source, f"{folder}/out.zarr", "-k", COMPONENTS, "--memory", "4GB")
        )
        residual = worst_residual(source, np.load(f"{folder}/out.model.npz"))
    figures = {
        "seconds": round(done.seconds),
        "peak_gb": round(done.peak_bytes / 1e9, 2),
        "percent_of_syrk": round(100 * ROWS * WIDTH**2 / done.seconds / rate),
        "worst_residual": float(f"{residual:.2g}"),
    }
    record("large", "40k x 32,768 -> 512", figures)
