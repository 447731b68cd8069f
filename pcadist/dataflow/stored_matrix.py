"""A matrix that no one process can hold: its strips stay on storage, and tasks multiply them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from pcadist import progress
from pcadist.dataflow.gram import add_arrays
from pcadist.dataflow.graph import Bundle, Runner
from pcadist.linalg.operators import StripMatrix
from pcadist.linalg.strips import Strip
from pcadist.plan.fits import FitPlan
from pcadist.storage.artefacts import Shelf


def load_strip(shelf: Shelf, name: str) -> Strip:
    return Strip.from_arrays(shelf.get(name))


def _load(shelf: Shelf, names: list[str]) -> Iterator[Strip]:
    return (load_strip(shelf, name) for name in names)


@dataclass(frozen=True)
class StoredMatrix:
    runner: Runner
    plan: FitPlan
    shelf: Shelf
    names: list[str]
    scratch: Callable[[], Shelf]

    @property
    def size(self) -> int:
        return self.plan.size

    def multiply(self, vectors: np.ndarray) -> np.ndarray:
        graph = self.runner.graph("Multiplying", self.plan.sweep)
        shared = self.runner.share(Bundle(vectors=vectors), self.scratch)
        tasks = min(len(self.names), self.runner.machine.processes * self.plan.sweep.threads)
        shares = [
            graph.add(_multiply, self.shelf, self.names[at::tasks], shared) for at in range(tasks)
        ]
        with progress.silenced():
            product: np.ndarray = self.runner.run(graph, graph.fold(add_arrays, shares))[0]
        return np.require(product, requirements="W")

    def dense(self) -> np.ndarray:
        return StripMatrix(self.size, _load(self.shelf, self.names)).dense()


def _multiply(shelf: Shelf, names: list[str], shared: Callable[[], Bundle]) -> np.ndarray:
    vectors = shared()["vectors"]
    return StripMatrix(vectors.shape[1], _load(shelf, names)).multiply(vectors)
