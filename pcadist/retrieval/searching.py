"""search: exact nearest neighbours, streamed over an index's chunks."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from pcadist.dataflow.lookups import gather, take
from pcadist.dataflow.scan import scan
from pcadist.errors import InputError
from pcadist.jobs.context import Job, start_job
from pcadist.jobs.result import Result
from pcadist.linalg.neighbours import NOBODY, ROW_BLOCK, Nearest, Searcher, merge_nearest
from pcadist.model import Model, output_dtype
from pcadist.options import Path, ReadOptions, RunOptions
from pcadist.plan.passes import BASE_BYTES, MB, check_driver_holds
from pcadist.retrieval import described, pages
from pcadist.retrieval.describers import describer_of
from pcadist.retrieval.pictures import Picture, find_pictures, stays_inside
from pcadist.sources.base import Source, batched
from pcadist.sources.derived import ModelledSource
from pcadist.sources.folders import is_zarr
from pcadist.sources.opening import as_rows
from pcadist.storage import Folder, locate

# What a match takes as a Python record and then as JSON.
MATCH_BYTES = 500
SHEET_QUERIES = 200


@dataclass(frozen=True)
class Generation:
    model: Model
    place: Folder
    generation: int | None  # None for the output of reduce or project


class _Queries(NamedTuple):
    vectors: np.ndarray
    names: list[Any]
    pictures: list[Picture | None]


def search_in(
    opened: Generation,
    queries: Any,
    top: int,
    html: Path | None,
    images: Path | None,
    read: ReadOptions,
    run: RunOptions,
) -> Result:
    if top < 1:
        raise InputError(f"--top must be 1 or more, not {top}.")
    page = pages.check_page(html) if html else None
    with start_job(run, None) as job:
        vectors = job.open(opened.place, ReadOptions())
        top = min(top, vectors.rows)
        asked = _gather(job, opened, queries, read, top)
        nearest = _nearest(job, vectors, asked.vectors, top)
        results = _results(job, vectors, asked.names, nearest)
        if page:
            root = images or vectors.pictures
            pages.write(
                page,
                "contact-sheet.html",
                model=opened.model,
                generation=opened.generation,
                total=len(results),
                results=_with_thumbnails(results, asked.pictures, root),
            )
        facts = {"rows": vectors.rows, "generation": opened.generation, "results": results}
        return job.result("search", opened.model, **facts, html=page and str(page))


def _gather(job: Job, index: Generation, queries: Any, read: ReadOptions, top: int) -> _Queries:
    are_paths = isinstance(queries, list | tuple) and all(
        isinstance(each, str | os.PathLike) for each in queries
    )
    parts, pictures = [], []
    for query in queries if are_paths else [queries]:
        is_path = isinstance(query, str | os.PathLike)
        if is_path and not is_zarr(locate(query)) and (found := find_pictures(query)):
            pictures += found
            continue
        if pictures:
            parts.append(_of_pictures(job, index, pictures))
            pictures = []
        rows = job.open(as_rows(query), replace(read, invalid="error"))
        needed = BASE_BYTES + rows.rows * (top * MATCH_BYTES + 64 * index.model.n_components)
        remedy = "search in batches or lower --top"
        check_driver_holds(f"Answering {rows.rows:,} queries", needed, job.runner.machine, remedy)
        names = rows.ids.to_array()[:, 0].tolist() if rows.ids else list(range(rows.rows))
        parts.append(_Queries(_project(job, index.model, rows), names, [None] * rows.rows))
    parts += [_of_pictures(job, index, pictures)] if pictures else []
    if not parts:
        raise InputError("There is nothing to search for. Give pictures, or a file of descriptors.")
    return _Queries(
        np.concatenate([part.vectors for part in parts]),
        [name for part in parts for name in part.names],
        [picture for part in parts for picture in part.pictures],
    )


def _project(job: Job, model: Model, rows: Source) -> np.ndarray:
    projected = ModelledSource(
        rows, model, lambda: model, dtype=output_dtype(rows.dtype), skip=False
    )
    return gather(job.runner, projected) if rows.inputs() else projected.to_array()


def _of_pictures(job: Job, index: Generation, pictures: list[Picture]) -> _Queries:
    describer = describer_of(index.model.provenance.get("description"), index.place)
    with job.here() as here:
        # Query pictures lie with the person asking, where a cluster may not see them.
        shelf, batches = described.describe_all(here, pictures, describer, skip=False)
        vectors = _project(
            here, index.model, described.DescribedSource(pictures, describer, shelf, batches)
        )
    blank = [name for batch in batches for name in batch.featureless]
    job.notes += [f"{name} has no features, so its matches mean nothing." for name in blank]
    return _Queries(vectors, list(map(str, pictures)), list(pictures))


def _nearest(job: Job, vectors: Source, queries: np.ndarray, top: int) -> Nearest:
    task_bytes = (
        24 * MB + 24 * queries.size + 160 * len(queries) * top + 32 * ROW_BLOCK * vectors.width
    )
    job.count_rows(vectors.rows)
    # Few and long tasks, since each begins with no distance to rule rows out by.
    nearest: list[Nearest] = scan(
        job.runner, "Searching", vectors, _search, queries, top,
        task_bytes=task_bytes, flops_a_row=2 * queries.size, long_tasks=True, merge=merge_nearest,
    )  # fmt: skip
    return nearest[0]


def _search(part: Source, pieces: Iterator[np.ndarray], queries: np.ndarray, top: int) -> Nearest:
    searcher, first = Searcher(queries, top), part.start
    for rows in batched(pieces, ROW_BLOCK):
        searcher.add(first, rows)
        first += len(rows)
    return searcher.nearest()


def _results(job: Job, vectors: Source, names: list[Any], nearest: Nearest) -> list[dict[str, Any]]:
    found, ids = np.unique(nearest.rows[nearest.rows != NOBODY]), {}
    if vectors.ids and len(found):
        ids = dict(zip(found.tolist(), take(job.runner, vectors.ids, found)[:, 0], strict=True))
    answers = zip(names, nearest.rows.tolist(), np.sqrt(nearest.squares).tolist(), strict=True)
    return [
        {
            "query": name,
            "matches": [
                {"row": row, "id": ids.get(row), "distance": distance}
                for row, distance in zip(rows, distances, strict=True)
                if row != NOBODY
            ],
        }
        for name, rows, distances in answers
    ]


def _with_thumbnails(
    results: list[dict[str, Any]], queries: list[Picture | None], root: Path | None
) -> list[dict[str, Any]]:
    shown = results[:SHEET_QUERIES]
    names = {match["id"] for result in shown for match in result["matches"]}
    small = {
        name: pages.thumbnail(Picture(locate(root), name))
        for name in names
        if root and name and stays_inside(name)
    }
    return [
        {
            "query": result["query"],
            "picture": query and pages.thumbnail(query),
            "matches": [
                {**match, "picture": small.get(match["id"])} for match in result["matches"]
            ],
        }
        for result, query in zip(shown, queries, strict=False)
    ]
