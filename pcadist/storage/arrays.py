"""Writing Zarr v3 arrays a whole chunk at a time: uncompressed, with crc32c, none left out."""

from collections.abc import Iterable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np

from pcadist.errors import InputError
from pcadist.storage.checksum import CHECKSUM_BYTES, checksum, strip_checksum
from pcadist.storage.folder import Folder, Readable

FORMAT_VERSION = 1
METADATA = "zarr.json"
IDS = "ids"
DESCRIPTORS = "descriptors"


def our_attributes(kind: str, **facts: Any) -> dict[str, Any]:
    return {"pcadist": {"kind": kind, "format_version": FORMAT_VERSION, **facts}}


def read_facts(folder: Folder) -> dict[str, Any]:
    """What pcadist recorded in a Zarr array or group; nothing if another program wrote it."""
    try:
        facts: dict[str, Any] = folder.read_json(METADATA)["attributes"]["pcadist"]
        check_version(facts, folder)
    except InputError:
        raise
    except (FileNotFoundError, NotADirectoryError, ValueError, LookupError, TypeError):
        return {}
    return facts


def check_version(facts: Mapping[str, Any], place: Readable) -> None:
    if facts["format_version"] > FORMAT_VERSION:
        raise InputError(
            f"{place} has format version {facts['format_version']}, and this pcadist reads up to "
            f"{FORMAT_VERSION}. Upgrade pcadist."
        )


def write_group_metadata(folder: Folder, attributes: Mapping[str, Any]) -> None:
    folder.write_json(METADATA, {"zarr_format": 3, "node_type": "group", "attributes": attributes})


@dataclass(frozen=True)
class ArrayWriter:
    """A matrix chunked by rows or, where the dtype is object, a vector of names."""

    folder: Folder
    rows: int
    width: int
    dtype: np.dtype
    chunk_rows: int

    @property
    def chunks(self) -> int:
        return -(-self.rows // self.chunk_rows)

    @property
    def _holds_names(self) -> bool:
        return self.dtype == object

    def key(self, chunk: int) -> str:
        return f"c/{chunk}" if self._holds_names else f"c/{chunk}/0"

    def span(self, chunks: range) -> tuple[int, int]:
        return chunks.start * self.chunk_rows, min(chunks.stop * self.chunk_rows, self.rows)

    def write_metadata(self, attributes: Mapping[str, Any]) -> None:
        columns = [] if self._holds_names else [self.width]
        serializer = {"name": "bytes", "configuration": {"endian": "little"}}
        # NaN, so that a float chunk that goes missing cannot pass for zeros in other readers.
        fill = {"O": "", "f": "NaN", "b": False}.get(self.dtype.kind, 0)
        metadata = {
            "zarr_format": 3,
            "node_type": "array",
            "shape": [self.rows, *columns],
            "data_type": "string" if self._holds_names else self.dtype.name,
            "chunk_grid": {
                "name": "regular",
                "configuration": {"chunk_shape": [self.chunk_rows, *columns]},
            },
            "chunk_key_encoding": {"name": "default", "configuration": {"separator": "/"}},
            "fill_value": fill,
            "codecs": [
                {"name": "vlen-utf8", "configuration": {}} if self._holds_names else serializer,
                {"name": "crc32c"},
            ],
            "attributes": attributes,
        }
        self.folder.write_json(METADATA, metadata)

    def is_whole(self, chunk: int) -> bool:
        try:
            strip_checksum(self.folder.read(self.key(chunk)))
        except (FileNotFoundError, ValueError):
            return False
        return True

    def write(self, chunks: range, pieces: Iterable[np.ndarray]) -> None:
        """Cut the rows into these chunks. Each is stored while the next is being filled."""
        start, stop = self.span(chunks)
        buffers = [self._buffer() for _ in chunks[:2]]
        chunk, filled = chunks.start, 0
        storing: Future[None] | None = None
        with ThreadPoolExecutor(1, "pcadist-write") as background:
            for piece in pieces:
                while len(piece):
                    raw, rows = buffers[(chunk - chunks.start) % 2]
                    count = min(len(piece), self.chunk_rows - filled)
                    rows[filled : filled + count] = piece[:count]
                    piece, filled, start = piece[count:], filled + count, start + count
                    if filled == self.chunk_rows or start == stop:
                        rows[filled:] = "" if self._holds_names else 0
                        if storing:
                            storing.result()
                        storing = background.submit(self._store, chunk, raw, rows)
                        chunk, filled = chunk + 1, 0
            if storing:
                storing.result()
        assert start == stop, f"{self.folder}: rows {start} to {stop} never came"

    def _buffer(self) -> tuple[np.ndarray, np.ndarray]:
        shape = (self.chunk_rows, self.width)
        if self._holds_names:
            return np.empty(0), np.empty(shape, object)
        raw = np.empty(
            self.chunk_rows * self.width * self.dtype.itemsize + CHECKSUM_BYTES, np.uint8
        )
        return raw, raw[:-CHECKSUM_BYTES].view(self.dtype.newbyteorder("<")).reshape(shape)

    def _store(self, chunk: int, raw: np.ndarray, rows: np.ndarray) -> None:
        if self._holds_names:
            from numcodecs import VLenUTF8

            raw = np.frombuffer(
                bytearray(VLenUTF8().encode(rows)) + bytes(CHECKSUM_BYTES), np.uint8
            )
        raw[-CHECKSUM_BYTES:] = np.frombuffer(checksum(raw[:-CHECKSUM_BYTES]), np.uint8)
        self.folder.write(self.key(chunk), raw.data, durable=True)
