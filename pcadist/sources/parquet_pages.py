"""Parquet's plain pages, taken as they lie.

Arrow rebuilds each list from two levels for every number, which takes longer than all the rest of
reading, and it cannot begin inside a row group. Where the levels show full lists of one width, the
numbers are already a matrix. All else is left to Arrow, and so is judging what is wrong.
"""

import io
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import IO, Any

import numpy as np
from isal import isal_zlib

from pcadist.errors import require
from pcadist.sources.unpacking import GZIP, inflate

# Arrow is quicker over smaller pages, and holds fewer copies of larger ones.
SMALLEST_PAGE, LARGEST_PAGE = 64 << 10, 16 << 20

_STORED = {
    "FLOAT": "<f4",
    "DOUBLE": "<f8",
    "INT32": "<i4",
    "INT64": "<i8",
    "FIXED_LEN_BYTE_ARRAY": "<f2",
}
_CODECS = ("UNCOMPRESSED", "SNAPPY", "ZSTD", "GZIP")
# The codes of parquet.thrift.
_DATA_V1, _DATA_V2 = 0, 3
_PLAIN, _RLE = 0, 3
# The levels packed in each byte, at one or two bits a level.
_LEVELS = {
    bits: np.uint8(np.arange(256)[:, None] >> np.arange(0, 8, bits) & (1 << bits) - 1)
    for bits in (1, 2)
}


@dataclass(frozen=True)
class _Page:
    count: int  # of numbers, nulls included
    plain: bool
    offset: int
    packed_bytes: int
    size: int
    checksum: int | None
    # Version 2 keeps its levels outside the compressed part, and may leave the rest uncompressed.
    level_bytes: tuple[int, int] | None
    compressed: bool


def plain_rows(
    stream: IO[bytes], metadata: Any, group: int, leaf: int, width: int, start: int, stop: int
) -> Iterator[tuple[int, np.ndarray]]:
    """Those of a group's rows start:stop that can be had so: each piece, after its first row."""
    # A page that is not understood here may be sound all the same.
    with suppress(LookupError, OSError, TypeError, ValueError):
        yield from _plain_rows(stream, metadata, group, leaf, width, start, stop)


def _plain_rows(
    stream: IO[bytes], metadata: Any, group: int, leaf: int, width: int, start: int, stop: int
) -> Iterator[tuple[int, np.ndarray]]:
    chunk, column = metadata.row_group(group).column(leaf), metadata.schema.column(leaf)
    if (
        chunk.num_values != metadata.row_group(group).num_rows * width
        or chunk.compression not in _CODECS
    ):
        return
    stored, present = np.dtype(_STORED[chunk.physical_type]), column.max_definition_level
    held, reached, row = np.empty(0, stored), 0, start
    for page in _pages(stream, chunk):
        first, reached = reached, reached + page.count
        if reached <= row * width:
            continue
        if not page.plain:  # writers begin with a dictionary, and give it up when it grows
            held, row = held[:0], -(-reached // width)
        elif max(page.size, page.packed_bytes) > LARGEST_PAGE or (
            page.size < SMALLEST_PAGE and reached < chunk.num_values
        ):
            return
        else:
            repeats, defined, data = _contents(stream, page, chunk.compression)
            if not (
                len(data) == page.count * stored.itemsize
                and _follows(repeats, b"\0" + b"\1" * (width - 1), 1, first, reached)
                and _follows(defined, bytes([present]), present, first, reached)
            ):
                return
            held = np.concatenate(
                [held, np.frombuffer(data, stored)[max(row * width - first, 0) :]]
            )
            if whole := min(len(held) // width, stop - row):
                yield row, held[: whole * width].reshape(whole, width)
                held, row = held[whole * width :], row + whole
        if row >= stop:
            return


def _pages(stream: IO[bytes], chunk: Any) -> Iterator[_Page]:
    offset = min(filter(None, [chunk.dictionary_page_offset, chunk.data_page_offset]))
    end = offset + chunk.total_compressed_size
    while offset < end:
        stream.seek(offset)
        header = _thrift_struct(stream)
        kind, size, packed_bytes, checksum = header[1], header[2], header[3], header.get(4)
        place = stream.tell(), packed_bytes, size, checksum
        offset = stream.tell() + packed_bytes
        if min(size, packed_bytes) < 0 or offset > end:
            raise ValueError("a page's header claims more than its column holds")
        if kind == _DATA_V1:
            own = header[5]
            yield _Page(
                own[1], (own[2], own[3], own[4]) == (_PLAIN, _RLE, _RLE), *place, None, True
            )
        elif kind == _DATA_V2:
            own = header[8]
            yield _Page(own[1], own[4] == _PLAIN, *place, (own[6], own[5]), own.get(7, True))


def _contents(stream: IO[bytes], page: _Page, codec: str) -> tuple[bytes, bytes, memoryview]:
    """A page's repetition levels, definition levels and numbers."""
    stream.seek(page.offset)
    data = memoryview(stream.read(page.packed_bytes))
    if page.checksum is not None and isal_zlib.crc32(data) != page.checksum % 2**32:
        raise ValueError(f"the page at byte {page.offset} fails its CRC")
    if page.level_bytes:
        middle, end = page.level_bytes[0], sum(page.level_bytes)
        numbers = _unpack(data[end:], page.size - end, codec) if page.compressed else data[end:]
        return bytes(data[:middle]), bytes(data[middle:end]), numbers
    data = _unpack(data, page.size, codec)
    middle = 4 + int.from_bytes(data[:4], "little")
    end = middle + 4 + int.from_bytes(data[middle : middle + 4], "little")
    return bytes(data[4:middle]), bytes(data[middle + 4 : end]), data[end:]


def _unpack(packed: memoryview, size: int, codec: str) -> memoryview:
    if codec == "UNCOMPRESSED":
        return packed
    if codec == "GZIP":
        return memoryview(b"".join(inflate(io.BytesIO(packed), size, GZIP)))
    # Arrow would leave the end of its buffer unwritten.
    if codec == "SNAPPY" and _varint(io.BytesIO(packed[:10])) != size:
        raise ValueError("a page does not unpack to the size in its header")
    return memoryview(require("pyarrow", "formats").decompress(packed, size, codec)).cast("B")


def _follows(encoded: bytes, pattern: bytes, highest: int, start: int, stop: int) -> bool:
    """Whether run-length encoded levels are start:stop of the endlessly repeated pattern."""
    stream, bits, period = io.BytesIO(encoded), highest.bit_length(), len(pattern)
    seen: dict[int, tuple[int, int]] = {}
    while start < stop:
        here, phase = stream.tell(), start % period
        if phase in seen:
            # The same bytes at the same point of the pattern are right again, and need no decoding.
            there, before = seen[phase]
            cycle, seen = encoded[there:here], {}
            times = min((stop - start) // (start - before), (len(encoded) - here) // len(cycle))
            while not encoded.startswith(cycle * times, here):
                times = times * 15 // 16
            stream.seek(len(cycle) * times, 1)
            start += times * (start - before)
            continue
        seen[phase] = here, start
        count, is_packed = divmod(_varint(stream), 2)
        if is_packed:
            packed = np.frombuffer(stream.read(count * bits), np.uint8)
            levels = _LEVELS[bits].take(packed, axis=0).tobytes()[: stop - start]
            count = len(levels)
        else:
            levels = stream.read(1) * min(count, stop - start, period)
        if not levels or not (pattern * (len(levels) // period + 2)).startswith(levels, phase):
            return False
        start += count
    return True


def _thrift_struct(stream: IO[bytes]) -> dict[int, Any]:
    """A struct in Thrift's compact protocol, by field number, of the types that page headers use."""
    fields: dict[int, Any] = {}
    number = 0
    while tag := stream.read(1)[0]:
        step, kind = divmod(tag, 16)
        number = number + step if step else _signed(stream)
        if kind in (1, 2):
            fields[number] = kind == 1
        elif kind in (4, 5, 6):
            fields[number] = _signed(stream)
        elif kind == 8:  # bytes, which only the statistics hold
            stream.seek(_varint(stream), 1)
        elif kind == 12:
            fields[number] = _thrift_struct(stream)
        else:
            raise ValueError(f"a page's header holds a field of type {kind}")
    return fields


def _signed(stream: IO[bytes]) -> int:
    value = _varint(stream)
    return value >> 1 ^ -(value & 1)


def _varint(stream: IO[bytes]) -> int:
    value = 0
    for shift in range(0, 70, 7):
        byte = stream.read(1)[0]
        value |= (byte & 127) << shift
        if byte < 128:
            return value
    raise ValueError("a number has no end")
