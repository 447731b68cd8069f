"""Writing an array of an index's new generation, carrying over all that has not changed."""

import itertools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from pcadist.errors import DamagedArtefactError, InputError
from pcadist.jobs.context import Job
from pcadist.jobs.outputs import fill, writer_for
from pcadist.plan.passes import Span
from pcadist.sources.base import Blocks, Source
from pcadist.sources.joined import JoinedSource
from pcadist.sources.zarr_group import open_own_array
from pcadist.storage import Folder
from pcadist.storage.artefacts import Shelf

LISTING = "source-listing"
# Chunks keep their size, so that they can be carried over, until the ideal is this much larger.
RECHUNK_RATIO = 4


def write_carrying_over(
    job: Job,
    label: str,
    source: Source,
    folder: Folder,
    previous: Folder | None,
    attributes: dict[str, Any],
    shared_bytes: int = 0,
) -> int:
    """Write the source's rows to `folder`; returns how many were taken from the source itself."""
    writer, rows = writer_for(folder, source), source
    same: list[Span] = []
    linked: list[int] = []
    if previous:
        try:
            same = _unchanged(source, previous)
            old = open_own_array(previous)
            old.blocks  # noqa: B018  (lists the chunks, and raises if one is lost)
        except (DamagedArtefactError, InputError) as error:
            job.notes.append(f"The last generation could not be carried over. {error}")
            same = []
    if same:
        rows = JoinedSource(source.name, _splice(source, old, same))
        size = old.layout.chunk[0]
        if writer.chunk_rows < RECHUNK_RATIO * size:
            writer = replace(writer, chunk_rows=size)
            for start, stop in same:
                is_end_of_both = stop == source.rows == old.rows
                linked += range(
                    -(-start // size), writer.chunks if is_end_of_both else stop // size
                )
    written = fill(job, label, writer, rows, shared_bytes, leave=linked)
    if previous:
        folder.copy_from(previous, map(writer.key, linked))
    listing = {"identity": np.array(source.identity), **vars(source.blocks)}
    Shelf(folder).put(LISTING, listing, durable=True)
    writer.write_metadata(attributes)
    return sum(map(len, written)) - _overlap(written, same)


def _unchanged(source: Source, previous: Folder) -> list[Span]:
    listing = Shelf(previous).get(LISTING)
    if str(listing["identity"]) != source.identity:
        return []
    return source.blocks.shared_with(Blocks(listing["bounds"], listing["tokens"]))


def _splice(new: Source, old: Source, same: Sequence[Span]) -> list[Source]:
    edges = [0, *(edge for span in same for edge in span), new.rows]
    spans = enumerate(itertools.pairwise(edges))
    return [
        (old if at % 2 else new).part(start, stop) for at, (start, stop) in spans if start < stop
    ]


def _overlap(written: Sequence[range], same: Sequence[Span]) -> int:
    starts, stops = np.array(same, np.int64).reshape(-1, 2).T
    return sum(
        int(np.sum(stops.clip(rows.start, rows.stop) - starts.clip(rows.start, rows.stop)))
        for rows in written
    )
