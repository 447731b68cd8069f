"""crc32c, in the form of Zarr's codec: four little-endian bytes after the data."""

import google_crc32c
import numpy as np

from pcadist.storage.folder import Buffer

CHECKSUM_BYTES = 4


def checksum(*parts: Buffer) -> bytes:
    value = 0
    for part in parts:
        value = google_crc32c.extend(value, np.frombuffer(part, np.uint8))
    return value.to_bytes(CHECKSUM_BYTES, "little")


def strip_checksum(data: memoryview) -> memoryview:
    """The data without its checksum. Raises ValueError if the two disagree."""
    body = data[:-CHECKSUM_BYTES]
    if checksum(body) != data[-CHECKSUM_BYTES:]:
        raise ValueError("it fails its crc32c checksum")
    return body
