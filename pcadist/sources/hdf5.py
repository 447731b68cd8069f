"""HDF5, and MATLAB's v7.3 files, which are HDF5 with the axes reversed."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from pcadist.errors import InputError, require
from pcadist.options import ReadOptions
from pcadist.sources.base import (
    NAMES,
    Reading,
    Source,
    as_names,
    choose_ids,
    choose_matrix,
    matrix_shape,
    token_of,
)
from pcadist.sources.binary import BinarySource
from pcadist.sources.files import File, FileSource
from pcadist.sources.hdf5_chunks import ChunkReader, plain_filters
from pcadist.sources.memory import ArraySource

BLOCK_BYTES = 8 << 20


@contextmanager
def _open(file: File) -> Iterator[Any]:
    h5py = require("h5py", "formats")
    with file.open("HDF5") as stream:
        # The library's own driver is much faster than one that calls back into Python.
        where = stream if file.place.is_remote else file.place.url
        with h5py.File(where, "r", locking=False) as root:
            yield root


class Hdf5Source(FileSource):
    """A dataset that is chunked, perhaps compressed, or of a type that only the library reads."""

    def __init__(
        self,
        file: File,
        dataset: Any,
        columns: bool,
        matlab: bool,
        names: bool = False,
        filters: list[int] | None = None,
    ) -> None:
        """With `filters`, chunks are decoded outside the library."""
        shape = dataset.shape[::-1] if matlab else dataset.shape
        rows, width = (
            (dataset.size, 1) if names else matrix_shape(str(file), shape, dataset.dtype, columns)
        )
        self._path, self._matlab = dataset.name, matlab
        self._axis = shape.index(rows) if names else len(shape) - 1 if columns else 0
        self._stored_axis = len(shape) - 1 - self._axis if matlab else self._axis
        chunk_rows = dataset.chunks[self._stored_axis] if dataset.chunks else 1
        row_bytes = width * dataset.dtype.itemsize
        step = chunk_rows * max(1, BLOCK_BYTES // (chunk_rows * row_bytes))
        bounds = np.append(np.arange(0, rows, step), rows)
        super().__init__(
            file, bounds, width, NAMES if names else dataset.dtype, [self._path, columns]
        )
        self._filters = filters
        self.band_bytes = min(step, rows) * row_bytes
        self.chunk_bytes += 3 * math.prod(dataset.chunks or ()) * dataset.dtype.itemsize

    def read(self, reading: Reading) -> Iterator[np.ndarray]:
        step = (
            max(1, reading.band_bytes // (self.width * self.dtype.itemsize))
            if reading.band_bytes
            else self.rows
        )
        with _open(self.file) as root:
            dataset, axis = root[self._path], self._stored_axis
            fetch = (
                (lambda start, stop: dataset[(slice(None),) * axis + (slice(start, stop),)])
                if self._filters is None
                else ChunkReader(dataset, axis, self._filters)
            )
            for first, last, _ in self.blocks:
                for start in range(first, last, step):
                    stored = fetch(start, min(start + step, last))
                    self.file.check_unchanged()
                    rows = np.moveaxis(stored.T if self._matlab else stored, self._axis, 0)
                    rows = rows.reshape(len(rows), -1)
                    yield (
                        as_names(rows)
                        if self.dtype == NAMES
                        else rows.astype(self.dtype, copy=False)
                    )


def open_hdf5(file: File, options: ReadOptions, matlab: bool = False) -> Source:
    h5py = require("h5py", "formats")
    columns = options.samples == "columns"
    with _open(file) as root:
        datasets: dict[str, Any] = {}

        def collect(name: str, node: Any) -> None:
            if (
                isinstance(node, h5py.Dataset)
                and node.shape is not None
                and not name.startswith("#")
            ):
                datasets[name] = node

        root.visititems(collect)
        shapes = {
            name: each.shape[::-1] if matlab else each.shape
            for name, each in datasets.items()
            if each.dtype.kind in "biuf" and not _is_matlab_text(each)
        }
        name = choose_matrix(str(file), shapes, options.dataset)
        dataset = datasets.pop(name)
        matrix_shape(f"{name} in {file}", shapes[name], dataset.dtype, columns)
        whole = _check_whole(file, dataset, options)
        source: Source
        offset = dataset.id.get_offset()
        direct = whole and dataset.id.get_type() == h5py.h5t.py_create(dataset.dtype)
        if direct and offset is not None:
            source = BinarySource(
                file, offset, shapes[name], dataset.dtype, options, fortran=matlab
            )
        else:
            filters = plain_filters(dataset) if direct else None
            source = Hdf5Source(file, dataset, columns, matlab, filters=filters)
        beside = {
            other: each
            for other, each in datasets.items()
            if each.parent == dataset.parent
            and (
                each.shape[-1] == source.rows
                if _is_matlab_text(each)
                else max(each.shape, default=0) == each.size == source.rows
            )
        }
        text = [
            other
            for other, each in beside.items()
            if each.dtype.kind in "SO" or _is_matlab_text(each)
        ]
        if chosen := choose_ids(str(file), list(beside), text, options.id_column):
            if matlab:
                token = token_of(chosen, file.entry.token)
                source.ids = ArraySource.of_names(_matlab_names(root, beside[chosen]), token)
            else:
                source.ids = Hdf5Source(
                    file, beside[chosen], columns=False, matlab=False, names=True
                )
    return source


def _check_whole(file: File, dataset: Any, options: ReadOptions) -> bool:
    """Whether every chunk was written. Unless absent ones may be filled, they must be."""
    if dataset.is_virtual or dataset.external:
        raise InputError(
            f"{dataset.name} in {file} keeps its numbers in other files, where a loss would read "
            "as zeros. Give those files as the source."
        )
    whole = _is_whole(dataset)
    if not whole and options.missing_chunks == "error":
        raise InputError(
            f"Some chunks of {dataset.name} in {file} were never written. Write the file again or, "
            "if they stand for the fill value, pass --missing-chunks fill."
        )
    return whole


def _is_whole(dataset: Any) -> bool:
    if not dataset.chunks:
        return bool(dataset.id.get_storage_size())
    grid = (-(-size // chunk) for size, chunk in zip(dataset.shape, dataset.chunks, strict=True))
    return bool(dataset.id.get_num_chunks() == math.prod(grid))


def _is_matlab_text(dataset: Any) -> bool:
    return bool(dataset.attrs.get("MATLAB_class") in (b"char", "char"))


def _matlab_names(root: Any, dataset: Any) -> list[str]:
    def spell(codes: np.ndarray) -> str:
        return codes.astype("<u2").tobytes().decode("utf-16-le").rstrip(" \0")

    values = dataset[...]
    if _is_matlab_text(dataset):
        return [spell(row) for row in values.T]
    if values.dtype == object:  # a cell array
        return [spell(root[cell][...]) for cell in values.flat]
    return [f"{value:.17g}" if values.dtype.kind == "f" else str(value) for value in values.flat]
