"""HDF5 chunks decoded outside the library, which lets only one thread in at a time."""

import io
import itertools
from typing import Any

import numpy as np

from pcadist.sources.unpacking import inflate

_DEFLATE, _SHUFFLE = 1, 2


def plain_filters(dataset: Any) -> list[int] | None:
    """The dataset's filters, if it is chunked and they are all known here."""
    settings = dataset.id.get_create_plist()
    filters = [settings.get_filter(at)[0] for at in range(settings.get_nfilters())]
    return filters if dataset.chunks and filters in ([], [_DEFLATE], [_SHUFFLE, _DEFLATE]) else None


class ChunkReader:
    """For one thread. Each result is valid until the next call."""

    def __init__(self, dataset: Any, axis: int, filters: list[int]) -> None:
        self._dataset, self._axis, self._filters = dataset, axis, filters
        # h5py would ask the library again each time.
        self._shape, self._chunk, self._dtype = dataset.shape, dataset.chunks, dataset.dtype
        self._plain = np.empty(self._chunk, self._dtype)
        self._band = np.empty(0, self._dtype)

    def __call__(self, start: int, stop: int) -> np.ndarray:
        """start:stop along the axis, and all of the others."""
        lows, highs = [0] * len(self._shape), list(self._shape)
        lows[self._axis], highs[self._axis] = start, stop
        shape = np.subtract(highs, lows)
        if self._band.size < shape.prod():
            self._band = np.empty(shape.prod(), self._dtype)
        band = self._band[: shape.prod()].reshape(shape)
        along = [
            [
                (at, slice(max(low - at, 0), high - at), slice(max(at - low, 0), at + size - low))
                for at in range(low - low % size, high, size)
            ]
            for low, high, size in zip(lows, highs, self._chunk, strict=True)
        ]
        for cell in itertools.product(*along):
            corner, inside, place = zip(*cell, strict=True)
            part = self._decode(corner)[inside]
            # As whole runs: NumPy copies short rows number by number.
            runs = np.dtype((np.void, part.shape[-1] * part.itemsize))
            band[place].view(runs)[...] = part.view(runs)
        return band

    def _decode(self, corner: tuple[int, ...]) -> np.ndarray:
        chunk, fetch = self._plain, self._dataset.id.read_direct_chunk
        raw = chunk.reshape(-1).view(np.uint8)
        skipped, data = fetch(corner) if self._filters else fetch(corner, out=raw)
        filters = [each for at, each in enumerate(self._filters) if not skipped >> at & 1]
        if _DEFLATE in filters:
            data = b"".join(inflate(io.BytesIO(data), len(raw)))
        if len(data) != len(raw):
            raise ValueError(f"the chunk at {corner} is not whole")
        if _SHUFFLE not in filters:
            return np.frombuffer(data, self._dtype).reshape(self._chunk)
        for at, plane in enumerate(np.frombuffer(data, np.uint8).reshape(chunk.itemsize, -1)):
            raw[at :: chunk.itemsize] = plane
        return chunk
