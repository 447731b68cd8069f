"""MATLAB's .mat files. SciPy lists the variables; the matrix is read where it lies."""

import math
import struct
from collections.abc import Callable
from typing import IO, Any

import numpy as np

from pcadist.errors import require
from pcadist.options import ReadOptions
from pcadist.sources.base import Source, choose_ids, choose_matrix, matrix_shape, token_of
from pcadist.sources.binary import BinarySource
from pcadist.sources.files import File, SpooledSource
from pcadist.sources.hdf5 import open_hdf5
from pcadist.sources.memory import ArraySource
from pcadist.sources.unpacking import inflate, unpack
from pcadist.storage.artefacts import Shelf

_NOT_NUMBERS = ("char", "cell", "struct", "object", "function", "opaque", "sparse", "unknown")
# The codes of the format's version 5.
_STORED = dict(enumerate(["i1", "u1", "i2", "u2", "i4", "u4", "f4"], 1)) | {
    9: "f8",
    12: "i8",
    13: "u8",
}
_CLASSES = dict(enumerate(["f8", "f4", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8"], 6))
_COMPRESSED, _COMPLEX = 15, 0x800


def open_mat(file: File, options: ReadOptions, scratch: Callable[[], Shelf]) -> Source:
    matlab = require("scipy.io", "formats").matlab
    with file.open("a MATLAB file") as stream:
        version = matlab.matfile_version(stream)[0]
        if version == 2:
            return open_hdf5(file, options, matlab=True)
        listed = matlab.whosmat(stream)
        shapes = {name: shape for name, shape, kind in listed if kind not in _NOT_NUMBERS}
        name = choose_matrix(str(file), shapes, options.dataset)
        columns = options.samples == "columns"
        rows = shapes[name][-1 if columns else 0]
        beside = {
            other: kind
            for other, shape, kind in listed
            if other != name and max(shape, default=0) == math.prod(shape) == rows
        }
        text = [other for other, kind in beside.items() if kind in ("char", "cell")]
        chosen = choose_ids(str(file), list(beside), text, options.id_column)

        def load(variable: str) -> Any:
            return matlab.loadmat(stream, variable_names=[variable])[variable]

        source: Source
        if version:
            position = [each[0] for each in listed].index(name)
            source = _open_variable(file, stream, position, shapes[name], options, scratch)
        else:
            array = load(name)
            matrix_shape(f"{name} in {file}", array.shape, array.dtype, columns)
            pieces = [(array.T if columns else array, None)]
            source = SpooledSource(file, scratch(), pieces, [name, columns])
        if chosen:
            cells = (np.asarray(cell).item() if np.size(cell) else "" for cell in load(chosen).flat)
            names = [
                f"{cell:.17g}" if isinstance(cell, float) else str(cell).rstrip() for cell in cells
            ]
            source.ids = ArraySource.of_names(names, token_of(chosen, file.entry.token))
    return source


def _open_variable(
    file: File,
    stream: IO[bytes],
    position: int,
    shape: tuple[int, ...],
    options: ReadOptions,
    scratch: Callable[[], Shelf],
) -> BinarySource:
    stream.seek(126)
    order = "<" if stream.read(2) == b"IM" else ">"
    for _ in range(position):
        stream.seek(_tag(stream, order)[1], 1)
    start, data = stream.tell(), file
    if _tag(stream, order)[0] == _COMPRESSED:
        data = unpack(inflate(stream, 16 * math.prod(shape) + 4096), scratch())
    inner = start if data is file else 0
    with data.place.parent.open(data.place.name) as variable:
        variable.seek(inner + 16)
        (flags,) = struct.unpack(order + "I4x", variable.read(8))
        for _ in ("dimensions", "name"):
            end = _tag(variable, order)[1] + variable.tell()
            variable.seek(end + (inner - end) % 8)
        kind, length = _tag(variable, order)
        offset = variable.tell()
    # MATLAB stores whole numbers in a smaller type than their class.
    dtype = np.dtype(complex if flags & _COMPLEX else _CLASSES.get(flags & 0xFF, object))
    matrix_shape(str(file), shape, dtype, columns=False)
    stored = np.dtype(order + _STORED[kind])
    if length != math.prod(shape) * stored.itemsize:
        raise file.damaged(f"a header claims {shape}, which is not what its variable holds")
    copy = None if data is file else (data, start)
    return BinarySource(file, offset, shape, stored, options, fortran=True, copy=copy, wanted=dtype)


def _tag(stream: IO[bytes], order: str) -> tuple[int, int]:
    """An element's type and length. A short one has both in one word."""
    (word,) = struct.unpack(order + "I", stream.read(4))
    if word >> 16:
        return word & 0xFFFF, word >> 16
    return word, struct.unpack(order + "I", stream.read(4))[0]
