"""Staging a source's rows as an array, and publishing it as Zarr, .npy or .fvecs."""

import io
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from pcadist.dataflow.copy import copy_rows, plan_copy
from pcadist.dataflow.lookups import first_difference, read_in_full
from pcadist.errors import InputError
from pcadist.jobs.context import Job
from pcadist.model import MODEL_FILE, Model, load
from pcadist.options import OutputOptions
from pcadist.plan.passes import plan_chunk_rows
from pcadist.sources.base import NAMES, Reading, Source
from pcadist.sources.folders import ending
from pcadist.sources.opening import open_stored
from pcadist.storage import Folder
from pcadist.storage.arrays import IDS, METADATA, ArrayWriter, our_attributes, read_facts
from pcadist.storage.checksum import checksum

FILE_ENDINGS = (".npy", ".fvecs")
ID_CHUNK_ROWS = 16_384


def writer_for(folder: Folder, source: Source, *, growing: bool = False) -> ArrayWriter:
    if source.dtype == NAMES:
        return ArrayWriter(folder, source.rows, 1, NAMES, ID_CHUNK_ROWS)
    block_rows = 1 if source.divisible else int(np.diff(source.blocks.bounds[:2])[0])
    row_bytes = source.width * source.dtype.itemsize
    chunk_rows = plan_chunk_rows(
        source.rows, row_bytes, block_rows, remote=folder.is_remote, growing=growing
    )
    return ArrayWriter(folder, source.rows, source.width, source.dtype, chunk_rows)


def model_bytes(components: int, dimensions: int) -> int:
    """A model, its matrix as it is made and as it is used."""
    return 20 * components * dimensions


def fill(
    job: Job,
    label: str,
    writer: ArrayWriter,
    source: Source,
    shared_bytes: int = 0,
    leave: Sequence[int] = (),
) -> list[range]:
    """Write the staged array's missing chunks; returns the rows that this took."""
    writer.folder.create()
    sweep = plan_copy(job.runner, source, writer, shared_bytes)
    return copy_rows(job.runner, label, source, writer, sweep, set(leave))


@dataclass(frozen=True)
class Output:
    """Where projected or reconstructed rows go."""

    place: Folder
    options: OutputOptions

    def __post_init__(self) -> None:
        if ending(self.place) == ".fvecs" and self.options.dtype not in (None, "float32"):
            raise InputError(
                f"An .fvecs file holds float32, not {self.options.dtype}. Leave out --dtype."
            )

    @property
    def is_file(self) -> bool:
        return ending(self.place) in FILE_ENDINGS

    @property
    def ids_file(self) -> Folder:
        return self.place.parent / f"{self.place.name}.ids.txt"

    def dtype(self, natural: np.dtype) -> np.dtype:
        return np.dtype(
            self.options.dtype or ("float32" if ending(self.place) == ".fvecs" else natural)
        )

    def finished_model(self, job: Job, key: str) -> Model | None:
        """The model inside, if this very job has been done here and is still whole."""
        if read_facts(self.place).get("key") == key:
            with suppress(InputError):
                stored = open_stored(self.place)
                for array in filter(None, (stored, stored.ids)):
                    read_in_full(job.runner, array)
                return load(self.place)
        return None

    def is_copy_of(self, job: Job, rows: Source) -> bool:
        """A plain file cannot carry its job's key, so only its contents can show it done."""
        if self.options.overwrite or not (self.is_file and self.place.is_file()):
            return False
        with suppress(InputError, FileNotFoundError):
            stored = open_stored(self.place)
            if (stored.rows, stored.width, stored.dtype) != (rows.rows, rows.width, rows.dtype):
                return False
            if rows.ids:
                names = self.ids_file.parent.read(self.ids_file.name)
                if checksum(names) != checksum(*_id_lines(rows.ids)):
                    return False
            return (
                first_difference(
                    job.runner, rows, stored, 0, max(np.finfo(rows.dtype).eps.item(), 1e-5)
                )
                is None
            )
        return False

    def check_free(self) -> None:
        place = self.place
        if not place.is_taken():
            return
        is_array = place.holds(".zarray") or (
            place.holds(METADATA) and b'"group"' not in bytes(place.read(METADATA))
        )
        if not (place.is_file() if self.is_file else is_array):
            raise InputError(
                f"{place} already exists and is not an earlier output, so not even --overwrite "
                "replaces it. Choose another path, or delete it yourself."
            )
        if not self.options.overwrite:
            raise InputError(
                f"{place} already exists. Pass --overwrite to replace it, or choose another path."
            )

    def write(
        self, job: Job, kind: str, key: str, source: Source, model: Model, /, **facts: Any
    ) -> None:
        """Stage the rows, and publish them if their source has not changed meanwhile."""
        staged = job.work.stage(f"{key}-{model.id}")
        writer = writer_for(staged, source)
        label = "Projecting" if kind == "reduced" else "Reconstructing"
        written = fill(job, label, writer, source, model_bytes(*model.components.shape))
        job.count_rows(sum(map(len, written)))
        if source.ids:
            ids = writer_for(staged / IDS, source.ids)
            fill(job, "Copying ids", ids, source.ids)
            ids.write_metadata(our_attributes("ids"))
        if not self.is_file:
            staged.write(MODEL_FILE, model.to_bytes(), durable=True)
        facts |= {"key": key, "model_id": model.id, "has_ids": bool(source.ids)}
        writer.write_metadata(our_attributes(kind, **facts))
        source.check_unchanged()
        self.check_free()
        if self.is_file:
            self._publish_file(job, open_stored(staged))
        else:
            job.work.publish(staged)

    def _publish_file(self, job: Job, rows: Source) -> None:
        if rows.ids:
            job.work.publish_file(self.ids_file, _id_lines(rows.ids))
        job.work.publish_file(
            self.place, _npy(rows) if ending(self.place) == ".npy" else _fvecs(rows)
        )
        if not rows.ids:
            self.ids_file.parent.delete([self.ids_file.name])


def _id_lines(ids: Source) -> Iterator[bytes]:
    for piece in ids.read(Reading()):
        text = "\n".join(piece[:, 0]) + "\n"
        if text.count("\n") != len(piece) or "\r" in text:
            raise InputError(
                "An id holds a line break, which a list of ids cannot. Write a Zarr output."
            )
        yield text.encode()


def _npy(source: Source) -> Iterator[Any]:
    header = io.BytesIO()
    fields = {
        "descr": source.dtype.str,
        "fortran_order": False,
        "shape": (source.rows, source.width),
    }
    np.lib.format.write_array_header_1_0(header, fields)
    yield header.getvalue()
    for rows in source.read(Reading()):
        yield rows.reshape(-1).view(np.uint8).data


def _fvecs(source: Source) -> Iterator[Any]:
    for rows in source.read(Reading()):
        lines = np.empty((len(rows), 1 + source.width), "<f4")
        lines[:, 1:], lines.view("<i4")[:, 0] = rows, source.width
        yield lines.reshape(-1).view(np.uint8).data
