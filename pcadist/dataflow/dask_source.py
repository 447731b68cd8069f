"""A Dask array as rows. Its chunks come to a task as dependencies, never through the driver."""

import secrets
from collections.abc import Hashable, Iterator, Mapping
from typing import Any, Self

import dask
import numpy as np

from pcadist.dataflow.graph import Runner
from pcadist.plan.passes import MB, Pass
from pcadist.sources.base import Blocks, Reading, Source, matrix_shape


class DaskSource(Source):
    def __init__(self, array: Any, columns: bool, runner: Runner) -> None:
        if np.isnan(array.shape).any():
            array = _with_known_chunks(array, runner)
        rows, width = matrix_shape("The Dask array", array.shape, array.dtype, columns)
        super().__init__("the Dask array", rows, width, array.dtype.newbyteorder("="), "dask")
        if columns:
            array = array.transpose(-1, *range(array.ndim - 1))
        if array.npartitions > array.numblocks[0]:
            array = array.rechunk({0: "auto", **dict.fromkeys(range(1, array.ndim), -1)})
        (array,) = dask.optimize(array)
        sizes = np.array(array.chunks[0])
        keys = [(array.name, at, *[0] * (array.ndim - 1)) for at in np.flatnonzero(sizes).tolist()]
        self._keys: list[Hashable] = list(keys)
        self._starts = np.append(0, np.cumsum(sizes[sizes > 0]))
        self._graph = _Local(array.__dask_graph__())
        # The graph cannot tell whether the files behind it have changed.
        self._token = secrets.randbits(64)
        self.chunk_bytes = max(64 * MB, 2 * int(sizes.max()) * width * array.dtype.itemsize)

    def list_blocks(self) -> Blocks:
        return Blocks.of(self._starts, np.full(len(self._keys), self._token, np.uint64))

    def part(self, start: int, stop: int) -> Self:
        part = super().part(start, stop)
        first = int(np.searchsorted(self._starts, start, "right")) - 1
        last = first + len(part.blocks.tokens)
        part._keys, part._starts = self._keys[first:last], self._starts[first : last + 1]
        return part

    def inputs(self) -> list[Hashable]:
        return self._keys

    def graph(self) -> Mapping[Hashable, Any]:
        return dict(self._graph.value)

    def read(self, reading: Reading) -> Iterator[np.ndarray]:
        for key, first, (start, stop, _) in zip(
            self._keys, self._starts, self.blocks, strict=False
        ):
            chunk = reading.supplied[key]
            chunk = np.ma.filled(chunk, np.nan) if np.ma.is_masked(chunk) else np.asarray(chunk)
            rows = chunk[start - first : stop - first].reshape(stop - start, self.width)
            yield rows.astype(self.dtype, copy=False)


class _Local:
    """A value that stays behind when its owner is sent to a worker."""

    def __init__(self, value: Any = None) -> None:
        self.value = value

    def __reduce__(self) -> tuple[Any, ...]:
        return _Local, ()


def _with_known_chunks(array: Any, runner: Runner) -> Any:
    from dask.array import Array

    graph = runner.graph("Measuring chunks", Pass(runner.machine.threads, 0, 0, 0))
    graph.tasks.update(array.__dask_graph__())
    edges = [
        [
            (array.name, *(at * (other == axis) for other in range(array.ndim)))
            for at in range(count)
        ]
        for axis, count in enumerate(array.numblocks)
    ]
    wanted = [graph.add(np.shape, dask.task_spec.TaskRef(key)) for keys in edges for key in keys]
    shapes = iter(runner.run(graph, wanted))
    chunks = tuple(tuple(next(shapes)[axis] for _ in keys) for axis, keys in enumerate(edges))
    return Array(array.dask, array.name, chunks, dtype=array.dtype)
