"""The whole job, as a process, beside each peer in turns."""

import os
from dataclasses import dataclass

import numpy as np

from benchmarks import data
from benchmarks.harness import chosen, module, pcadist, ram_folder, record, timed, warm

ROUNDS = int(os.environ.get("BENCH_ROUNDS", 3))
# A peer is stopped at this many times pcadist's time, and runs once if it takes half of that.
PATIENCE = 8
NARROW = ("scikit-learn", "faiss", "dask.array", "dask-ml")


@dataclass
class Case:
    shape: tuple
    components: int
    peers: tuple


CASES = {
    "sift": Case((10_000_000, 128, "uint8", "zstd"), 64, NARROW),
    "embed-raw": Case((1_000_000, 768, "float32", "raw"), 128, NARROW),
    "embed-zstd": Case((1_000_000, 768, "float32", "zstd"), 128, NARROW),
    "vlad": Case((50_000, 8_192, "float32", "zstd"), 256, ("scikit-learn exact", *NARROW)),
    "wide": Case((10_000, 32_768, "float32", "zstd"), 512, ("scikit-learn",)),
}


def run_once(tool, source, count, limit):
    warm(source)
    with ram_folder() as folder:
        out = folder / "out.zarr"
        ours = pcadist("reduce", source, out, "-k", count)
        timing = timed(
            ours if tool == "pcadist" else module("peers", tool, source, out, count), limit
        )
        return timing, np.load(out / "model.npz")["components"] if timing.finished else None


def compare(case):
    source = data.archive(*case.shape)
    runs = {tool: [] for tool in ("pcadist", *case.peers)}
    components, limit = {}, 0
    for _ in range(ROUNDS):
        for tool, timings in runs.items():
            if not timings or (timings[0].finished and timings[0].seconds < limit / 2):
                timing, components[tool] = run_once(tool, source, case.components, limit)
                timings.append(timing)
                limit = limit or round(PATIENCE * max(timing.seconds, 5))
    return {
        tool: {
            "seconds": round(float(np.median([each.seconds for each in timings])), 2),
            "runs": len(timings),
            "finished": timings[0].finished,
            "peak_gb": round(max(each.peak_bytes for each in timings) / 1e9, 2),
            "error": None
            if components[tool] is None
            else float(f"{data.error(source, components[tool]):.2g}"),
        }
        for tool, timings in runs.items()
    }


if __name__ == "__main__":
    for name, case in chosen(CASES).items():
        figures = compare(case)
        record("headline", name, figures)
        for tool, each in figures.items():
            ratio = each["seconds"] / figures["pcadist"]["seconds"]
            ending = f"error {each['error']}" if each["finished"] else "stopped"
            print(
                f"  {tool:<20}{each['seconds']:8.1f} s {ratio:5.1f}x {each['peak_gb']:6.2f} GB  {ending}"
            )
