"""Symmetric matrices, held as the row panels of their upper triangle.

+-------------+
| p0          |    A panel is PANEL rows, from the diagonal to the right edge.
+---+---------+    A strip is a run of panels in one buffer: the unit that a
    | p1      |    task computes and that scratch storage holds. A matrix of
    +---+-----+    ordinary size is one strip.
        | p2  |
        +-----+
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import DTypeLike

from pcadist.linalg.products import Multiplier

PANEL = 512
# Products are formed this many columns at a time, so they are still in cache when added.
PRODUCT_COLUMNS = 2048
# A block on the diagonal up to this size is one syrk, which packs its rows the fewest times.
WHOLE_BLOCK = 3 * PANEL


def strip_cells(size: int, start: int, stop: int) -> int:
    """How many numbers the strip of rows start:stop holds."""
    return sum((min(top + PANEL, stop) - top) * (size - top) for top in range(start, stop, PANEL))


@dataclass(frozen=True, eq=False)
class Strip:
    size: int
    start: int
    stop: int
    data: np.ndarray

    @classmethod
    def zeros(cls, size: int, start: int, stop: int, dtype: DTypeLike = np.float64) -> "Strip":
        return cls(size, start, stop, np.zeros(strip_cells(size, start, stop), dtype))

    @classmethod
    def from_dense(cls, matrix: np.ndarray) -> "Strip":
        strip = cls.zeros(len(matrix), 0, len(matrix))
        for top, panel in strip.panels():
            panel[...] = matrix[top : top + len(panel), top:]
        return strip

    @staticmethod
    def from_arrays(arrays: Mapping[str, np.ndarray]) -> "Strip":
        size, start, stop, is_diagonal = arrays["strip"].tolist()
        return (Diagonal if is_diagonal else Strip)(size, start, stop, arrays["cells"])

    def to_arrays(self) -> dict[str, np.ndarray]:
        place = [self.size, self.start, self.stop, isinstance(self, Diagonal)]
        return {"strip": np.array(place, np.int64), "cells": self.data}

    def panels(self) -> Iterator[tuple[int, np.ndarray]]:
        """Each panel's first row, and a view of its numbers."""
        position = 0
        for top in range(self.start, self.stop, PANEL):
            height, width = min(PANEL, self.stop - top), self.size - top
            yield top, self.data[position : position + height * width].reshape(height, width)
            position += height * width

    def add_product(
        self, left: np.ndarray, right: np.ndarray, multiply: Multiplier | None = None
    ) -> None:
        """Add this strip's part of leftᵀ right, which must be symmetric."""
        multiply = multiply or Multiplier()
        own = left[:, self.start : self.stop].T
        self.add_own_columns(own, right[:, self.start : self.stop].T, multiply)
        self.add_columns(own, right[:, self.stop :].T, self.start, self.stop, multiply)

    def add_own_columns(
        self, left: np.ndarray, right: np.ndarray, multiply: Multiplier, skip: int = 0
    ) -> None:
        """Add left @ rightᵀ on the diagonal, `skip` rows into the strip."""
        top = self.start + skip
        if len(left) <= WHOLE_BLOCK:
            return self._add(multiply.plainly(left, right), top, top)
        half = -(-len(left) // (2 * PANEL)) * PANEL
        self.add_own_columns(left[:half], right[:half], multiply, skip)
        self.add_columns(left[:half], right[half:], top, top + half, multiply)
        self.add_own_columns(left[half:], right[half:], multiply, skip + half)

    def add_columns(
        self, left: np.ndarray, right: np.ndarray, top: int, first: int, multiply: Multiplier
    ) -> None:
        """Add left @ rightᵀ, whose corner is at row `top` and column `first`."""
        height, width = multiply.edge or PANEL, multiply.edge or PRODUCT_COLUMNS
        for row in range(0, len(left), height):
            for column in range(0, len(right), width):
                block = multiply(left[row : row + height], right[column : column + width])
                self._add(block, top + row, first + column)

    def _add(self, block: np.ndarray, row: int, column: int) -> None:
        with np.errstate():
            np.setbufsize(PANEL)  # NumPy copies rows that are shorter than its buffer
            for top, panel in self.panels():
                if row <= top < row + len(block):
                    upper = block[top - row :][:PANEL, max(top - column, 0) :]
                    panel[:, max(column - top, 0) :][:, : upper.shape[1]] += upper

    def multiply(self, vectors: np.ndarray, out: np.ndarray) -> None:
        """Add to `out` this strip's share of vectors @ matrix, its mirror image included."""
        vectors = vectors.astype(self.data.dtype, copy=False)
        for top, panel in self.panels():
            bottom = top + len(panel)
            out[:, top:bottom] += vectors[:, top:] @ panel.T
            out[:, bottom:] += vectors[:, top:bottom] @ panel[:, len(panel) :]

    def fill_dense(self, matrix: np.ndarray) -> None:
        for top, panel in self.panels():
            matrix[top : top + len(panel), top:] = panel
            matrix[top:, top : top + len(panel)] = panel.T

    def diagonal(self) -> np.ndarray:
        return np.concatenate([panel.diagonal() for _, panel in self.panels()])


@dataclass(frozen=True, eq=False)
class Diagonal(Strip):
    """The diagonal alone: feature variances, for a matrix that is never formed."""

    @classmethod
    def zeros(cls, size: int, start: int, stop: int, dtype: DTypeLike = np.float64) -> "Strip":
        return cls(size, start, stop, np.zeros(size, dtype))

    def add_product(
        self, left: np.ndarray, right: np.ndarray, multiply: Multiplier | None = None
    ) -> None:
        self.data[...] += np.einsum("ij,ij->j", left, right)

    def diagonal(self) -> np.ndarray:
        return self.data
