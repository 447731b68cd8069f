"""The bare cost of a job's reading, BLAS and writing on every core, with nothing in between.

python -m benchmarks.bare SOURCE FOLDER READS FLOPS32 FLOPS64 BYTES
"""

import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import zarr
from threadpoolctl import threadpool_limits

CORES = len(os.sched_getaffinity(0))


def on_every_core(function, items):
    with threadpool_limits(1), ThreadPoolExecutor(CORES) as pool:
        list(pool.map(function, items))


def decode_pictures(folder):
    from PIL import Image

    on_every_core(lambda path: Image.open(path).convert("L").size, list(Path(folder).iterdir()))


def draw_plots(folder):
    from matplotlib.figure import Figure

    for name in ("spectrum", "cumulative", "components", "data"):
        figure = Figure(figsize=(6, 3.4), dpi=160, layout="constrained")
        figure.subplots().plot(range(50))
        figure.savefig(f"{folder}/{name}.png")


def read(source, passes):
    array = zarr.open_array(store_of(source), mode="r")
    unit = (array.shards or array.chunks)[0]
    step = unit * max(1, 2**24 // (unit * array.nbytes // array.shape[0]))
    on_every_core(
        lambda first: len(array[first : first + step]),
        list(range(0, array.shape[0], step)) * passes,
    )


def store_of(source):
    if "://" not in str(source):
        return source
    from obstore.store import from_url

    return zarr.storage.ObjectStore(from_url(source, client_options={"allow_http": True}))


def multiply(flops, dtype):
    def work(_):
        left, out = np.ones((512, 512), dtype), np.empty((512, 512), dtype)
        right = left.copy()
        for _ in range(round(flops / CORES / (2 * 512**3))):
            np.matmul(left, right, out=out)

    on_every_core(work, range(CORES))


def write(folder, count):
    piece = bytes(4 << 20)

    def one(first):
        with open(f"{folder}/{first}", "wb") as file:
            file.write(memoryview(piece)[: count - first])

    on_every_core(one, range(0, count, len(piece)))


def job(source, folder, reads, flops32, flops64, written):
    if Path(source).name == "pictures":
        decode_pictures(source)
    elif Path(source).name == "page.html":
        draw_plots(folder)
    else:
        read(source, reads)
    multiply(flops32, "f4")
    multiply(flops64, "f8")
    write(folder, written)


if __name__ == "__main__":
    job(*sys.argv[1:3], *map(int, sys.argv[3:]))
