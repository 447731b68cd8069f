"""MATLAB's .mat files. Before v7.3 a variable is one stream of 2 GB at most, and is loaded whole."""

from collections.abc import Callable
from typing import Any

import numpy as np

from pcadist.errors import require
from pcadist.options import ReadOptions
from pcadist.sources.base import Source, choose_ids, choose_matrix, matrix_shape
from pcadist.sources.files import File, SpooledSource
from pcadist.sources.hdf5 import open_hdf5
from pcadist.storage.artefacts import Shelf

_NOT_NUMBERS = ("char", "cell", "struct", "object", "function", "opaque", "sparse", "unknown")


def open_mat(file: File, options: ReadOptions, scratch: Callable[[], Shelf]) -> Source:
    matlab = require("scipy.io", "formats").matlab
    with file.open("a MATLAB file") as stream:
        if matlab.matfile_version(stream)[0] == 2:
            return open_hdf5(file, options, matlab=True)
        variables = {name: (shape, kind) for name, shape, kind in matlab.whosmat(stream)}
        shapes = {
            name: shape for name, (shape, kind) in variables.items() if kind not in _NOT_NUMBERS
        }
        name = choose_matrix(str(file), shapes, options.dataset)

        def load(variable: str) -> Any:
            return matlab.loadmat(stream, variable_names=[variable])[variable]

        array, columns = load(name), options.samples == "columns"
        rows, _ = matrix_shape(f"{name} in {file}", array.shape, array.dtype, columns)
        if variables[name][1] == "double":  # MATLAB stores whole numbers in a smaller type
            array = array.astype(np.float64, copy=False)
        beside = {
            other: kind
            for other, (shape, kind) in variables.items()
            if other != name and max(shape, default=0) == np.prod(shape) == rows
        }
        text = [other for other, kind in beside.items() if kind in ("char", "cell")]
        names = None
        if chosen := choose_ids(str(file), list(beside), text, options.id_column):
            cells = (np.asarray(cell).item() if np.size(cell) else "" for cell in load(chosen).flat)
            names = [
                f"{cell:.17g}" if isinstance(cell, float) else str(cell).rstrip() for cell in cells
            ]
    pieces = [(np.moveaxis(array, -1, 0) if columns else array, names)]
    return SpooledSource(file, scratch(), pieces, [name, columns, chosen])
