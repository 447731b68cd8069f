"""CSV, TSV and space-separated text, parsed once by Arrow into scratch storage."""

import io
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import chain, islice
from typing import IO, Any

import numpy as np

from pcadist.errors import InputError, require
from pcadist.options import ReadOptions
from pcadist.sources.base import Source
from pcadist.sources.files import File, SpooledSource
from pcadist.sources.text_dialect import BLANKS, Dialect, detect, line_error
from pcadist.storage.artefacts import Shelf

BATCH_CHARACTERS = 4 << 20
PARSERS = 3
MAX_LINE = 16 << 20
SAMPLE_LINES = 200
SAMPLE_CHARACTERS = 1 << 19
Piece = tuple[np.ndarray, list[str] | None]


def open_text(file: File, options: ReadOptions, scratch: Callable[[], Shelf]) -> Source:
    require("pyarrow.csv", "formats")
    with file.open("text") as stream:
        try:
            text = io.TextIOWrapper(stream, encoding="utf-8-sig")
            sample = _sample(file, text)
            dialect = detect(str(file), [line.rstrip("\n") for line in sample], options)
            batches = chain(["".join(sample[dialect.skipped_lines :])], _batches(file, text))
            pieces = _parse(file, dialect, batches)
            if dialect.id_field is not None:
                pieces = _refusing_totals(file, pieces)
            if options.samples == "columns":
                pieces = iter([(np.concatenate([rows for rows, _ in pieces]).T, None)])
            source = SpooledSource(
                file, scratch(), pieces, [str(replace(dialect, notes=())), options.samples]
            )
        except UnicodeDecodeError as error:
            raise InputError(
                f'{file} is not UTF-8 text ({error.reason}). Save it again as UTF-8: "CSV UTF-8" '
                "in a spreadsheet."
            ) from error
    source.notes = dialect.notes
    return source


def _read_line(file: File, text: IO[str]) -> str:
    line = text.readline(MAX_LINE)
    if len(line) == MAX_LINE:
        raise InputError(
            f"{file} has a line of over {MAX_LINE:,} characters. Save one row to a line."
        )
    if "\0" in line:
        raise UnicodeDecodeError("utf-8", b"\0", 0, 1, "it has zero bytes, as UTF-16 does")
    return line


def _sample(file: File, text: IO[str]) -> list[str]:
    lines: list[str] = []
    size = 0
    while len(lines) < (SAMPLE_LINES if size < SAMPLE_CHARACTERS else 8) and (
        line := _read_line(file, text)
    ):
        lines.append(line)
        size += len(line)
    return lines


def _batches(file: File, text: IO[str]) -> Iterator[str]:
    while batch := text.read(BATCH_CHARACTERS):
        yield batch + _read_line(file, text)


def _parse(file: File, dialect: Dialect, batches: Iterator[str]) -> Iterator[Piece]:
    """A few batches are parsed ahead, while the caller stores the earlier ones."""
    line = dialect.skipped_lines + 1
    with ThreadPoolExecutor(PARSERS) as pool:
        started = ((batch, pool.submit(_parse_batch, dialect, batch)) for batch in batches)
        ahead = deque(islice(started, PARSERS))
        while ahead:
            batch, parsing = ahead.popleft()
            if (pieces := parsing.result()) is None:
                raise _diagnose(file, dialect, batch, line)
            ahead.extend(islice(started, 1))
            yield from pieces
            line += batch.count("\n")


def _parse_batch(dialect: Dialect, batch: str) -> list[Piece] | None:
    table = _read_table(dialect, batch)
    # Rows of nothing but separators parse as nulls, and must go.
    if table is None or table.column(str(dialect.numbers[0])).null_count:
        tidied = "\n".join(filter(None, map(dialect.tidy, batch.split("\n"))))
        if not tidied:
            return []
        if (table := _read_table(dialect, tidied)) is None:
            return None
    pieces = []
    for part in filter(len, table.to_batches()):
        rows = part.select(list(map(str, dialect.numbers))).to_tensor(null_to_nan=True).to_numpy()
        names = None if dialect.id_field is None else part.column(str(dialect.id_field)).to_pylist()
        pieces.append((rows, names and [name.strip() for name in names]))
    return pieces


def _refusing_totals(file: File, pieces: Iterator[Piece]) -> Iterator[Piece]:
    """A spreadsheet's row of totals would pass for one more named row."""
    sums, count = np.zeros(1), 0
    for rows, names in pieces:
        with np.errstate(all="ignore"):
            sums, count = sums + rows.sum(axis=0), count + len(rows)
        yield rows, names
    if count > 4 and names and sums.any() and np.allclose(sums / 2, rows[-1], 1e-3, 0):
        raise InputError(
            f"The last row of {file}, {names[-1]!r}, is the sum of the others. Delete it if it is "
            "a row of totals, or move it up if it is a descriptor."
        )


def _read_table(dialect: Dialect, batch: str) -> Any:
    import pyarrow
    from pyarrow import csv

    types = dict.fromkeys(map(str, dialect.numbers), pyarrow.float64())
    types |= dict.fromkeys(map(str, dialect.empty), pyarrow.null())
    if dialect.id_field is not None:
        types[str(dialect.id_field)] = pyarrow.string()
    data = batch.encode()
    try:
        return csv.read_csv(
            pyarrow.BufferReader(data),
            csv.ReadOptions(
                column_names=list(map(str, range(dialect.fields))),
                block_size=len(data) + 1,
                use_threads=False,
            ),
            csv.ParseOptions(delimiter=dialect.delimiter),
            csv.ConvertOptions(
                column_types=types,
                include_columns=list(types),
                null_values=BLANKS,
                decimal_point=dialect.decimal,
            ),
        )
    except pyarrow.ArrowInvalid:
        return None


def _diagnose(file: File, dialect: Dialect, batch: str, first: int) -> InputError:
    for number, line in enumerate(batch.split("\n"), first):
        if (cells := dialect.split(line)) and (fault := dialect.fault(cells)):
            return line_error(str(file), number, fault)
    return file.damaged(f"the table cannot be parsed from line {first} on; look for a stray quote")
