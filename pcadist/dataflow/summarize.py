"""The first pass: summarise the segments that are missing, and merge all in a tree."""

import secrets
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pcadist.dataflow.graph import FAN_IN, Graph, Runner, StoppedError, split
from pcadist.dataflow.segments import Recipe, cover, precision_of
from pcadist.errors import PrecisionError
from pcadist.linalg.accumulate import Accumulator, ByteAccumulator, TileAccumulator
from pcadist.linalg.moments import Moments, merge
from pcadist.linalg.normalize import normalize
from pcadist.linalg.strips import Diagonal, Strip
from pcadist.plan.fits import FitPlan
from pcadist.plan.passes import Span
from pcadist.sources.base import Source, batched
from pcadist.sources.derived import valid_rows
from pcadist.storage.artefacts import Shelf

# Moments themselves, or their name on the shelf.
Held = Moments | str


@dataclass(frozen=True)
class Summarizer:
    plan: FitPlan
    recipe: Recipe
    shelf: Shelf | None
    checkpoint_every: float

    @property
    def exactness(self) -> int:
        return 8 if self.plan.exact_bytes else self.plan.precision.itemsize

    def name(self, source: Source, strip: Span, rows: Span) -> str:
        return self.recipe.name(source, strip, rows, self.exactness) if self.shelf else ""

    def fetch(self, held: Held) -> Moments:
        if isinstance(held, Moments):
            return held
        assert self.shelf
        return Moments.from_arrays(self.shelf.get(held))

    def merged(self, parts: list[Held]) -> Moments:
        return merge(map(self.fetch, parts), consume=isinstance(parts[0], str))

    def store(self, moments: Moments, name: str) -> None:
        if self.shelf:
            self.shelf.put(name, moments.to_arrays())


@dataclass(frozen=True)
class Summary:
    strips: list[list[Held]]  # for each strip, the few parts that remain to be merged
    kept: list[str]  # the stored segments that together cover the source


def summarize(
    runner: Runner,
    source: Source,
    how: Summarizer,
    count_rows: Callable[[int], None],
    *,
    for_index: bool,
) -> Summary:
    """For an index, segments are also cut and merged so as to serve later runs."""
    plan, graph = how.plan, runner.graph("Summarising", how.plan.sweep)
    names = how.shelf.names() if how.shelf else set()
    strips, kept = [], []
    for strip in plan.strips:
        leaves = _leaves(graph, source, how, strip, names, runner.machine.slots, for_index)
        if for_index:
            leaves = _compact(graph, source, how, strip, leaves)
        kept += [leaf.name for leaf in leaves]
        values = [leaf.value for leaf in leaves]
        strips.append(graph.fold(_merge, values, how, until=FAN_IN if plan.resident else 1))
    count_rows(sum(graph.weights.values()))
    results = iter(runner.run(graph, [value for values in strips for value in values]))
    parts = [[next(results) for _ in values] for values in strips]
    return Summary(parts, kept)


@dataclass(frozen=True)
class _Leaf:
    rows: Span
    name: str
    value: Any  # the name, or the task that makes it


def _leaves(
    graph: Graph,
    source: Source,
    how: Summarizer,
    strip: Span,
    names: set[str],
    slots: int,
    for_index: bool,
) -> list[_Leaf]:
    segments = cover(source, how.recipe, strip, how.exactness, names)
    missing = sum(rows[1] - rows[0] for rows, name in segments if name is None)
    task_rows = graph.sweep.task_rows
    if not graph.sweep.brief:
        share = -(-missing * len(how.plan.strips) // slots)
        task_rows = min(task_rows, max(share, 4 * how.plan.tile_rows))
    sweep = replace(
        graph.sweep, task_rows=min(task_rows, how.plan.kept_rows) if for_index else task_rows
    )
    leaves = []
    for (start, stop), name in segments:
        if name:
            leaves.append(_Leaf((start, stop), name, name))
            continue
        # The rows that the next append will rewrite stand alone, so that it costs only them.
        settled = min(max(source.settled_rows, start), stop) if for_index else stop
        for span in filter(lambda span: span[0] < span[1], [(start, settled), (settled, stop)]):
            for rows in split(source, span, sweep, slots):
                task = graph.read(_summarize, source.part(*rows), how, strip)
                leaves.append(_Leaf(rows, how.name(source, strip, rows), task))
    return leaves


def _compact(
    graph: Graph, source: Source, how: Summarizer, strip: Span, leaves: list[_Leaf]
) -> list[_Leaf]:
    """Merge small neighbours, so that years of appends leave no more segments than one fit."""
    groups: list[list[_Leaf]] = []
    for leaf in leaves:
        if (
            groups
            and leaf.rows[1] <= source.settled_rows
            and groups[-1][-1].rows[1] - groups[-1][0].rows[0] < how.plan.kept_rows
        ):
            groups[-1].append(leaf)
        else:
            groups.append([leaf])
    compacted = []
    for group in groups:
        if len(group) == 1:
            compacted.append(group[0])
            continue
        rows = group[0].rows[0], group[-1].rows[1]
        name = how.recipe.name(source, strip, rows, min(precision_of(leaf.name) for leaf in group))
        values = graph.fold(_merge, [leaf.value for leaf in group], how, until=FAN_IN)
        compacted.append(_Leaf(rows, name, graph.combine(_merge, values, how, name)))
    return compacted


def _merge(parts: list[Held], how: Summarizer, name: str | None = None) -> Held:
    total = how.merged(parts)
    if name or how.plan.spill:
        name = name or f"merged-{secrets.token_hex(8)}"
        how.store(total, name)
    return name if name and how.plan.spill else total


def _accumulator(source: Source, how: Summarizer, strip: Span) -> Accumulator:
    plan, recipe = how.plan, how.recipe
    scatter = (Diagonal if recipe.diagonal else Strip).zeros(source.width, *strip)
    if plan.exact_bytes:
        return ByteAccumulator(scatter, recipe.extremes, source.dtype)
    return TileAccumulator(
        scatter,
        recipe.extremes,
        plan.precision,
        min(plan.tile_rows, source.rows),
        plan.strassen_edge,
    )


def _summarize(part: Source, pieces: Iterator[np.ndarray], how: Summarizer, strip: Span) -> Held:
    plan, recipe = how.plan, how.recipe
    name = how.name(part, strip, (part.start, part.stop))
    if how.shelf and how.shelf.folder.holds(name):
        return name  # made by a worker that has died since
    accumulator = _accumulator(part, how, strip)
    normalized = np.empty((plan.piece_rows, part.width), plan.precision) if recipe.steps else None
    position, skipped = part.start, 0
    stored: str | None = None

    def checkpoint() -> Moments:
        """Store the rows so far as a segment of their own, in place of the last such."""
        nonlocal stored
        moments = replace(accumulator.moments(), skipped=skipped)
        previous, stored = stored, how.name(part, strip, (part.start, position))
        how.store(moments, stored)
        if how.shelf and previous not in (None, stored):
            how.shelf.folder.delete([str(previous)])
        return moments

    def add(rows: np.ndarray) -> bool:
        return accumulator.add(
            rows if normalized is None else normalize(rows, recipe.steps, normalized[: len(rows)])
        )

    due = time.monotonic() + how.checkpoint_every
    try:
        for rows in batched(pieces, plan.piece_rows):
            if not add(rows):
                valid = valid_rows(part, position, rows, recipe.skip)
                if valid.any() and not add(rows[valid]):
                    raise PrecisionError(
                        f"Values near {part.place_of(position).lower()} are too large to square. "
                        "Rescale the data, or use --normalize."
                    )
                skipped += len(rows) - int(valid.sum())
            position += len(rows)
            if how.shelf and time.monotonic() > due:
                began = time.monotonic()
                checkpoint()
                # However short the interval, most of the time goes to the rows.
                due = time.monotonic() + max(how.checkpoint_every, 2 * (time.monotonic() - began))
    except StoppedError:
        if position > part.start:
            checkpoint()
        raise
    moments = checkpoint()
    return name if plan.spill else moments
