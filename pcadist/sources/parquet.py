"""Parquet with a list column. A block is a row group."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from pcadist.errors import InputError, require
from pcadist.options import ReadOptions
from pcadist.sources.base import NAMES, Reading, Source, as_names, choose_dataset, choose_ids
from pcadist.sources.binary import mixed_widths
from pcadist.sources.files import File, FileSource


@contextmanager
def _open(file: File) -> Iterator[Any]:
    parquet = require("pyarrow.parquet", "formats")
    with file.open("Parquet") as stream:
        # With a buffer, a row group is read page by page, however large it is.
        yield parquet.ParquetFile(
            stream if file.place.is_remote else file.place.url,
            buffer_size=4 << 20 if file.place.is_remote else 1 << 16,
            pre_buffer=False,
            page_checksum_verification=True,
        )


class ParquetSource(FileSource):
    chunk_bytes = 64 << 20

    def __init__(self, file: File, table: Any, column: str, width: int, dtype: np.dtype) -> None:
        groups = [table.metadata.row_group(index).num_rows for index in range(table.num_row_groups)]
        self._column, self._starts = column, np.cumsum([0, *groups])
        super().__init__(file, np.unique(self._starts), width, dtype, column)
        self.row_seconds = width * 1e-8

    def read(self, reading: Reading) -> Iterator[np.ndarray]:
        with _open(self.file) as table:
            for start, stop, _ in self.blocks:
                group = int(np.searchsorted(self._starts, start, "right")) - 1
                first = int(self._starts[group])
                step = min(self.piece_rows(), 65536)
                for batch in table.iter_batches(step, [group], [self._column], use_threads=False):
                    if first + len(batch) > start:
                        wanted = batch.column(0)[max(start - first, 0) : stop - first]
                        self.file.check_unchanged()
                        yield self._convert(wanted, max(start, first))
                    first += len(batch)
                    if first >= stop:
                        break
                else:
                    raise self.file.damaged(f"row group {group} ends early, at row {first}")

    def _convert(self, column: Any, first: int) -> np.ndarray:
        if self.dtype == NAMES:
            return as_names(
                np.array(["" if name is None else name for name in column.to_pylist()], object)
            )
        present = np.ones(len(column), bool)
        if column.null_count:
            present = column.is_valid().to_numpy(zero_copy_only=False)
        if hasattr(column, "offsets"):
            widths = np.diff(_numbers(column.offsets))
            if (wrong := np.flatnonzero(present & (widths != self.width))).size:
                raise mixed_widths(self.file, first + wrong[0], widths[wrong[0]], self.width)
        values = column.flatten()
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


def _numbers(array: Any) -> np.ndarray:
    # to_numpy, which makes nulls NaN, also imports pandas: a quarter of a second.
    return array.to_numpy(zero_copy_only=False) if array.null_count else np.from_dlpack(array)


def open_parquet(file: File, options: ReadOptions) -> Source:
    arrow = require("pyarrow", "formats")
    if options.samples == "columns":
        raise InputError(f"In {file} each list is one sample. Leave out --samples columns.")
    with _open(file) as table:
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
    with _open(file) as table:
        plain = {
            field.name: field.type
            for field in table.schema_arrow
            if not arrow.types.is_nested(field.type)
        }
        text = [name for name, kind in plain.items() if "string" in str(kind)]
        chosen = choose_ids(str(file), list(plain), text, options.id_column)
        return ParquetSource(file, table, chosen, 1, NAMES) if chosen else None
