"""NumPy's .npz: a zip of .npy files."""

import struct
import zipfile
from collections.abc import Callable, Iterator
from typing import IO

import numpy as np

from pcadist.options import ReadOptions
from pcadist.sources.base import Source, choose_ids, choose_matrix, matrix_shape, token_of
from pcadist.sources.binary import BinarySource, read_npy_header
from pcadist.sources.files import SPOOL_BYTES, File, SpooledSource
from pcadist.sources.memory import ArraySource
from pcadist.storage.artefacts import Shelf


def open_npz(file: File, options: ReadOptions, scratch: Callable[[], Shelf]) -> Source:
    columns = options.samples == "columns"
    with file.open("a .npz file") as stream, zipfile.ZipFile(stream) as archive:
        headers = {}
        for info in archive.infolist():
            if info.filename.endswith(".npy"):
                with archive.open(info) as member:
                    headers[info.filename[:-4]] = read_npy_header(member)
        shapes = {name: each[0] for name, each in headers.items() if each[2].kind in "biuf"}
        name = choose_matrix(str(file), shapes, options.dataset)
        shape, fortran, dtype = headers[name]
        rows, width = matrix_shape(f"{name} in {file}", shape, dtype, columns)
        info = archive.getinfo(name + ".npy")
        source: Source
        with archive.open(info) as member:
            read_npy_header(member)
            header_bytes = member.tell()
            if header_bytes + rows * width * dtype.itemsize != info.file_size:
                raise file.damaged(
                    f"the header of {name} claims {shape}, which is not what it holds"
                )
            if info.compress_type == zipfile.ZIP_STORED:
                while member.read(1 << 20):  # zipfile compares the checksum at the end
                    pass
                stream.seek(info.header_offset + 26)
                start = info.header_offset + 30 + sum(struct.unpack("<HH", stream.read(4)))
                source = BinarySource(
                    file, start + header_bytes, shape, dtype, options, fortran=fortran
                )
            else:
                pieces = _inflate(member, shape, fortran, dtype, columns)
                source = SpooledSource(
                    file, scratch(), ((piece, None) for piece in pieces), [name, columns]
                )
        beside = {other: each[2] for other, each in headers.items() if each[0] == (rows,)}
        text = [other for other, each in beside.items() if each.kind in "SUO"]
        if chosen := choose_ids(str(file), list(beside), text, options.id_column):
            if beside[chosen].hasobject:
                source.notes = (
                    f"The names in {chosen} are pickled, so they were not read. Save them as text: "
                    "numpy.array(names, dtype=str)",
                )
            else:
                with archive.open(chosen + ".npy") as member:
                    names = np.lib.format.read_array(member, allow_pickle=False)
                source.ids = ArraySource.of_names(names, token_of(chosen, file.entry.token))
    return source


def _inflate(
    member: IO[bytes], shape: tuple[int, ...], fortran: bool, dtype: np.dtype, columns: bool
) -> Iterator[np.ndarray]:
    if fortran or columns:  # no row is whole before the end
        array = np.frombuffer(member.read(), dtype).reshape(shape, order="F" if fortran else "C")
        yield np.moveaxis(array, -1, 0) if columns else array
        return
    row_bytes = int(np.prod(shape[1:])) * dtype.itemsize
    while data := member.read(max(1, SPOOL_BYTES // row_bytes) * row_bytes):
        yield np.frombuffer(data, dtype).reshape(-1, *shape[1:])
