"""Arrays that are already in memory."""

import secrets
from collections.abc import Iterator
from typing import Self

import numpy as np

from pcadist.sources.base import NAMES, Blocks, Reading, Source, as_names, matrix_shape


class ArraySource(Source):
    divisible = True

    def __init__(
        self, array: np.ndarray, name: str = "the array", token: int | None = None
    ) -> None:
        """Without a token, nothing made from this array is ever taken for done: it may change."""
        super().__init__(name, len(array), int(np.prod(array.shape[1:])), array.dtype, "memory")
        self.array = array
        self._token = secrets.randbits(64) if token is None else token

    @classmethod
    def of_numbers(cls, array: np.ndarray, columns: bool) -> "ArraySource":
        matrix_shape("The array", array.shape, array.dtype, columns)
        return cls(np.moveaxis(array, -1, 0) if columns else array)

    @classmethod
    def of_names(cls, names: object, token: int | None = None) -> "ArraySource":
        source = cls(as_names(names), "the ids", token)
        assert source.dtype == NAMES
        return source

    def list_blocks(self) -> Blocks:
        return Blocks.of([self.start, self.stop], [self._token])

    def part(self, start: int, stop: int) -> Self:
        part = super().part(start, stop)
        part.array = self.array[start - self.start : stop - self.start]
        return part

    def read(self, reading: Reading) -> Iterator[np.ndarray]:
        if self.array.ndim == 2:
            yield self.array
            return
        for first in range(0, self.rows, self.piece_rows()):
            yield self.array[first : first + self.piece_rows()].reshape(-1, self.width)
