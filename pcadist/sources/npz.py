"""NumPy's .npz: a zip of .npy files."""

import struct
import zipfile
from collections import deque
from collections.abc import Callable, Iterator
from typing import IO

import numpy as np
from isal import isal_zlib

from pcadist.options import ReadOptions
from pcadist.sources.base import Source, choose_ids, choose_matrix, matrix_shape, token_of
from pcadist.sources.binary import BinarySource, read_npy_header
from pcadist.sources.files import File
from pcadist.sources.memory import ArraySource
from pcadist.sources.unpacking import BARE, STEP_BYTES, inflate, unpack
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
        beside = {other: each[2] for other, each in headers.items() if each[0] == (rows,)}
        text = [other for other, each in beside.items() if each.kind in "SUO"]
        chosen = choose_ids(str(file), list(beside), text, options.id_column)
        info = archive.getinfo(name + ".npy")
        with archive.open(info) as member:
            read_npy_header(member)
            offset, copy = member.tell(), None
            if offset + rows * width * dtype.itemsize != info.file_size:
                raise file.damaged(
                    f"the header of {name} claims {shape}, which is not what it holds"
                )
        stream.seek(info.header_offset + 26)
        start = stream.seek(sum(struct.unpack("<HH", stream.read(4))), 1)
        pieces = _checked(_contents(stream, archive, info), info)
        if info.compress_type == zipfile.ZIP_STORED:
            deque(pieces, 0)
            offset += start
        else:
            copy = unpack(pieces, scratch()), start
        source = BinarySource(file, offset, shape, dtype, options, fortran=fortran, copy=copy)
        if chosen:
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


def _contents(
    stream: IO[bytes], archive: zipfile.ZipFile, info: zipfile.ZipInfo
) -> Iterator[bytes]:
    """The member at which the stream stands. zipfile is slower on NumPy's two kinds."""
    if info.compress_type == zipfile.ZIP_DEFLATED:
        yield from inflate(stream, info.file_size, BARE)
        return
    member = stream if info.compress_type == zipfile.ZIP_STORED else archive.open(info)
    for left in range(info.file_size, 0, -STEP_BYTES):
        if not (piece := member.read(min(left, STEP_BYTES))):
            return
        yield piece


def _checked(pieces: Iterator[bytes], info: zipfile.ZipInfo) -> Iterator[bytes]:
    checksum = 0
    for piece in pieces:
        checksum = isal_zlib.crc32(piece, checksum)
        yield piece
    if checksum != info.CRC:
        raise ValueError(f"{info.filename} fails its CRC")
