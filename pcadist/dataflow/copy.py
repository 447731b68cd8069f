"""The writing pass: fill whichever chunks of a staged array are missing from a source."""

from collections.abc import Collection, Iterator
from itertools import groupby

import numpy as np

from pcadist.dataflow.graph import Runner, split
from pcadist.plan.passes import Pass, plan_pass
from pcadist.sources.base import Source
from pcadist.storage.arrays import ArrayWriter


def plan_copy(runner: Runner, source: Source, writer: ArrayWriter, shared_bytes: int = 0) -> Pass:
    chunk_bytes = (
        writer.chunk_rows * writer.width * max(writer.dtype.itemsize, 128 * writer.dtype.hasobject)
    )
    extent = source.extent.with_remote(writer.folder.is_remote)
    return plan_pass(
        extent, runner.machine, (2 + writer.folder.is_remote) * chunk_bytes, 0, shared_bytes
    )


def copy_rows(
    runner: Runner,
    label: str,
    source: Source,
    writer: ArrayWriter,
    sweep: Pass,
    leave: Collection[int] = (),
) -> list[range]:
    """Write every chunk but those to `leave` and those already whole. Returns the rows written."""
    present = {entry.key for entry in writer.folder.walk()}
    wanted = [chunk for chunk in range(writer.chunks) if chunk not in leave]
    left_over = [chunk for chunk in wanted if writer.key(chunk) in present]
    # What a killed run left is believed only once its checksum has been read.
    graph = runner.graph("Checking earlier work", sweep)
    checks = [
        graph.add(_whole_chunks, writer, left_over[at : at + 64])
        for at in range(0, len(left_over), 64)
    ]
    whole = {chunk for chunks in runner.run(graph, checks) for chunk in chunks}

    graph, tasks, written = runner.graph(label, sweep), [], []
    for run in _runs([chunk for chunk in wanted if chunk not in whole]):
        spans = split(source, writer.span(run), sweep, runner.machine.slots)
        # A chunk has one writer, so the cuts move up to the chunks' edges.
        edges = sorted({run.start, *(-(-stop // writer.chunk_rows) for _, stop in spans)})
        for chunks in map(range, edges, edges[1:]):
            tasks.append(graph.read(_write, source.part(*writer.span(chunks)), writer, chunks))
            written.append(range(*writer.span(chunks)))
    runner.run(graph, tasks)
    return written


def _runs(numbers: list[int]) -> Iterator[range]:
    for _, group in groupby(enumerate(numbers), lambda pair: pair[1] - pair[0]):
        run = [number for _, number in group]
        yield range(run[0], run[-1] + 1)


def _whole_chunks(writer: ArrayWriter, chunks: list[int]) -> list[int]:
    return list(filter(writer.is_whole, chunks))


def _write(part: Source, pieces: Iterator[np.ndarray], writer: ArrayWriter, chunks: range) -> None:
    writer.write(chunks, pieces)
