"""Parquet with a list column. A block is a row group."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any

import numpy as np

from pcadist.errors import InputError, require
from pcadist.options import ReadOptions
from pcadist.sources.base import NAMES, Reading, Source, as_names, choose_dataset, choose_ids
from pcadist.sources.binary import mixed_widths
from pcadist.sources.files import File, FileSource
from pcadist.sources.parquet_pages import plain_rows


@contextmanager
def _open(file: File) -> Iterator[tuple[Any, IO[bytes]]]:
    parquet = require("pyarrow.parquet", "formats")
    with file.open("Parquet") as stream:
        # With a buffer, a row group is read page by page, however large it is.
        table = parquet.ParquetFile(
            stream if file.place.is_remote else file.place.url,
            buffer_size=4 << 20 if file.place.is_remote else 1 << 16,
            pre_buffer=False,
            page_checksum_verification=True,
        )
        yield table, stream


class ParquetSource(FileSource):
    chunk_bytes = 64 << 20

    def __init__(self, file: File, table: Any, column: str, width: int, dtype: np.dtype) -> None:
        groups = [table.metadata.row_group(index).num_rows for index in range(table.num_row_groups)]
        self._column, self._starts = column, np.cumsum([0, *groups])
        self._leaf = [path[0] for path in table.reader.column_paths].index(column)
        super().__init__(file, np.unique(self._starts), width, dtype, column)
        self.row_seconds = width * 2e-9

    def read(self, reading: Reading) -> Iterator[np.ndarray]:
        with _open(self.file) as (table, stream):
            for start, stop, _ in self.blocks:
                group = int(np.searchsorted(self._starts, start, "right")) - 1
                first = int(self._starts[group])
                for rows in self._group(table, stream, group, start - first, stop - first):
                    self.file.check_unchanged()
                    yield rows

    def _group(
        self, table: Any, stream: IO[bytes], group: int, start: int, stop: int
    ) -> Iterator[np.ndarray]:
        # In a bucket, each page's header would cost a request.
        if self.dtype != NAMES and not self.file.place.is_remote:
            pieces = plain_rows(stream, table.metadata, group, self._leaf, self.width, start, stop)
            for first, rows in pieces:
                yield from self._through_arrow(table, group, start, first)
                yield rows.astype(self.dtype, copy=False)
                start = first + len(rows)
        yield from self._through_arrow(table, group, start, stop)

    def _through_arrow(self, table: Any, group: int, start: int, stop: int) -> Iterator[np.ndarray]:
        if start == stop:
            return
        first, step = 0, min(self.piece_rows(), 65536, stop)
        for batch in table.iter_batches(step, [group], [self._column], use_threads=False):
            # Earlier rows too: a list that is too long shows only after the page it began in.
            self._check_widths(batch.column(0), self._starts[group] + first)
            if first + len(batch) > start:
                wanted = batch.column(0)[max(start - first, 0) : stop - first]
                yield self._convert(wanted, self._starts[group] + max(start, first))
            first += len(batch)
            if first >= stop:
                return
        raise self.file.damaged(f"row group {group} ends early, after {first} rows")

    def _check_widths(self, column: Any, first: int) -> None:
        if hasattr(column, "offsets"):
            widths = np.diff(_numbers(column.offsets))
            if (wrong := np.flatnonzero(_present(column) & (widths != self.width))).size:
                raise mixed_widths(self.file, first + wrong[0], widths[wrong[0]], self.width)

    def _convert(self, column: Any, first: int) -> np.ndarray:
        if self.dtype == NAMES:
            return as_names(
                np.array(["" if name is None else name for name in column.to_pylist()], object)
            )
        present, values = _present(column), _flattened(column, self.width)
        if (values.null_count or not present.all()) and self.dtype.kind != "f":
            raise InputError(
                f"{self.name} has null values in rows {first} to {first + len(column) - 1}. Remove "
                "them, or store floats, where --invalid skip can leave them out."
            )
        rows = _numbers(values).reshape(-1, self.width)
        if present.all():
            return rows
        padded = np.full((len(column), self.width), np.nan, self.dtype)
        padded[present] = rows
        return padded


def _present(column: Any) -> np.ndarray:
    if column.null_count:
        return column.is_valid().to_numpy(zero_copy_only=False)
    return np.ones(len(column), bool)


def _flattened(column: Any, width: int) -> Any:
    if column.null_count:
        return column.flatten()
    # flatten imports Arrow's compute functions, which takes as long as a small job.
    first = column.offsets[0].as_py() if hasattr(column, "offsets") else column.offset * width
    return column.values[first : first + len(column) * width]


def _numbers(array: Any) -> np.ndarray:
    # to_numpy, which makes nulls NaN, also imports pandas: a quarter of a second.
    return array.to_numpy(zero_copy_only=False) if array.null_count else np.from_dlpack(array)


def open_parquet(file: File, options: ReadOptions) -> Source:
    arrow = require("pyarrow", "formats")
    if options.samples == "columns":
        raise InputError(f"In {file} each list is one sample. Leave out --samples columns.")
    with _open(file) as (table, _):
        lists = {
            field.name: field.type.value_type
            for field in table.schema_arrow
            if arrow.types.is_nested(field.type)
            and hasattr(field.type, "value_type")
            and (
                arrow.types.is_floating(field.type.value_type)
                or arrow.types.is_integer(field.type.value_type)
            )
        }
        name = choose_dataset(
            str(file), {key: f"(list of {kind})" for key, kind in lists.items()}, options.dataset
        )
        batches = table.iter_batches(64, columns=[name])
        width = next((len(row) for batch in batches for row in batch.column(0) if row.is_valid), 0)
        if not width:
            raise InputError(
                f"{name} in {file} is empty, or begins with an empty list. Mend the file."
            )
        dtype = np.dtype(lists[name].to_pandas_dtype())
        source = ParquetSource(file, table, name, width, dtype)
    source.ids = open_parquet_ids(file, options)
    return source


def open_parquet_ids(file: File, options: ReadOptions) -> Source | None:
    arrow = require("pyarrow", "formats")
    with _open(file) as (table, _):
        plain = {
            field.name: field.type
            for field in table.schema_arrow
            if not arrow.types.is_nested(field.type)
        }
        text = [name for name, kind in plain.items() if "string" in str(kind)]
        chosen = choose_ids(str(file), list(plain), text, options.id_column)
        return ParquetSource(file, table, chosen, 1, NAMES) if chosen else None
