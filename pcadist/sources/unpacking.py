"""Compressed streams inside a file, unpacked once to scratch storage and read there in parallel."""

import secrets
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import IO

from isal import isal_zlib

from pcadist.sources.files import File
from pcadist.storage.artefacts import Shelf

STEP_BYTES = 1 << 20
# What surrounds a deflate stream, in zlib's codes. A bare one has no header and no checksum.
ZLIB, GZIP, BARE = 15, 31, -15


def inflate(stream: IO[bytes], most: int, framing: int = ZLIB) -> Iterator[bytes]:
    """The deflate stream that starts here, which may unpack to `most` bytes."""
    inflater = isal_zlib.decompressobj(framing)
    while not inflater.eof:
        packed = inflater.unconsumed_tail or stream.read(STEP_BYTES)
        piece = inflater.decompress(packed, 2 * STEP_BYTES)
        most -= len(piece)
        if most < 0 or not (packed or piece or inflater.eof):
            raise ValueError("it does not unpack to the size in its header")
        yield piece


def unpack(pieces: Iterator[bytes], shelf: Shelf) -> File:
    """Each piece is stored while the next is being inflated."""

    def ahead() -> Iterator[bytes]:
        coming = background.submit(next, pieces, None)
        while (piece := coming.result()) is not None:
            coming = background.submit(next, pieces, None)
            yield piece

    name = f"unpacked-{secrets.token_hex(8)}"
    with ThreadPoolExecutor(1) as background:
        shelf.folder.write_stream(name, ahead(), durable=False)
    return File(shelf.folder / name)
