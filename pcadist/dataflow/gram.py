"""The graphs of the Gram route: the n x n matrix in strips, and lifting its eigenvectors."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from pcadist.dataflow.graph import Bundle, Runner, split
from pcadist.linalg.products import Multiplier
from pcadist.linalg.projection import Centring
from pcadist.linalg.strips import PANEL, PRODUCT_COLUMNS, Strip
from pcadist.plan.fits import FitPlan
from pcadist.plan.passes import Pass, Span
from pcadist.sources.base import Source, batched
from pcadist.storage.artefacts import Shelf


@dataclass(frozen=True)
class Standardizer:
    """Makes the rows of the matrix X whose Gram matrix is solved. A skipped row becomes zeros."""

    plan: FitPlan
    steps: tuple[str, ...]
    has_invalid: bool
    shared: Callable[[], Bundle]  # mean, lost, scale and deviation; for lifting, weights too

    def tiles(
        self, pieces: Iterator[np.ndarray], sizes: Iterator[np.ndarray]
    ) -> Iterator[np.ndarray]:
        """Fill each of the given buffers in turn, and yield it; the last may be cut short."""
        arrays, precision = self.shared(), self.plan.precision
        centre = Centring(
            self.steps, arrays["mean"], arrays["deviation"], precision, arrays["lost"]
        )
        scale = arrays["scale"].astype(precision) if np.any(arrays["scale"] != 1) else None
        tile, filled = None, 0
        for rows in batched(pieces, self.plan.piece_rows):
            while len(rows):
                tile = next(sizes) if tile is None else tile
                count = min(len(rows), len(tile) - filled)
                out = centre(rows[:count], tile[filled : filled + count])
                if scale is not None:
                    out /= scale
                if self.has_invalid:
                    out[~np.isfinite(rows[:count]).all(axis=1)] = 0
                rows, filled = rows[count:], filled + count
                if filled == len(tile):
                    yield tile
                    tile, filled = None, 0
        if tile is not None:
            yield tile[:filled]

    def buffers(self, width: int, first_rows: int = 0) -> Iterator[np.ndarray]:
        if first_rows:
            yield np.empty((first_rows, width), self.plan.precision)
        tile = np.empty((self.plan.tile_rows, width), self.plan.precision)
        while True:
            yield tile


def gram_panels(
    runner: Runner,
    source: Source,
    how: Standardizer,
    shelf: Shelf | None,
    key: str,
    count_rows: Callable[[int], None],
) -> list[Strip | str]:
    """Each panel, or its name on the shelf."""
    graph, stored = (
        runner.graph("Multiplying rows", how.plan.sweep),
        shelf.names() if shelf else set(),
    )
    wanted: list[Any] = []
    for start, stop in how.plan.strips:
        names = [_name(key, top) for top in range(start, stop, PANEL)]
        if stored.issuperset(names):
            wanted.append(names)
        else:
            wanted.append(
                graph.read(
                    _multiply_rows, source.part(start, source.rows), how, (start, stop), shelf, key
                )
            )
    count_rows(sum(graph.weights.values()))
    return [panel for strip in runner.run(graph, wanted) for panel in strip]


def _name(key: str, top: int) -> str:
    return f"gram-{top}-{key}"


def _multiply_rows(
    part: Source,
    pieces: Iterator[np.ndarray],
    how: Standardizer,
    span: Span,
    shelf: Shelf | None,
    key: str,
) -> list[Strip | str]:
    strip = Strip.zeros(how.plan.size, *span, dtype=how.plan.precision)
    tiles = how.tiles(pieces, how.buffers(part.width, span[1] - span[0]))
    band, position = next(tiles), span[1]
    multiply = Multiplier(how.plan.strassen_edge)
    for tile in tiles:
        strip.add_columns(band, tile, span[0], position, multiply)
        position += len(tile)
    strip.add_own_columns(band, band, multiply)
    results: list[Strip | str] = []
    for top, values in strip.panels():
        panel = Strip(strip.size, top, top + len(values), values.reshape(-1))
        if shelf:
            shelf.put(_name(key, top), panel.to_arrays())
        results.append(_name(key, top) if how.plan.spill else panel)
    return results


def lift(runner: Runner, source: Source, how: Standardizer, sweep: Pass) -> np.ndarray:
    """weights @ X."""
    graph = runner.graph("Lifting components", sweep)
    spans = split(source, (0, source.rows), sweep, runner.machine.slots)
    shares = [graph.read(_lift, source.part(*span), how) for span in spans]
    lifted: np.ndarray = runner.run(graph, graph.fold(add_arrays, shares))[0]
    return lifted


def _lift(part: Source, pieces: Iterator[np.ndarray], how: Standardizer) -> np.ndarray:
    weights = how.shared()["weights"]
    total, position = np.zeros((len(weights), part.width)), part.start
    for tile in how.tiles(pieces, how.buffers(part.width)):
        own = np.ascontiguousarray(weights[:, position : position + len(tile)])
        for first in range(0, part.width, PRODUCT_COLUMNS):
            columns = slice(first, first + PRODUCT_COLUMNS)
            total[:, columns] += own @ tile[:, columns]
        position += len(tile)
    return total


def add_arrays(arrays: list[np.ndarray]) -> np.ndarray:
    total: np.ndarray = arrays[0] + arrays[1]  # a new array: a task must not change its inputs
    for array in arrays[2:]:
        total += array
    return total
