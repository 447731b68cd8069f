"""A plain pass: apply a function to each segment of a source."""

from collections.abc import Callable, Sequence
from typing import Any

from pcadist.dataflow.graph import Runner, split
from pcadist.plan.passes import FLOAT32, Extent, plan_pass
from pcadist.sources.base import Source


def scan(
    runner: Runner,
    label: str,
    source: Source,
    function: Callable[..., Any],
    *arguments: Any,
    task_bytes: int = 0,
    flops_a_row: float = 0,
    long_tasks: bool = False,
    merge: Callable[[list[Any]], Any] | None = None,
) -> list[Any]:
    """The results of function(part, its rows in pieces, *arguments), in order or merged into one."""
    sweep = plan_pass(source.extent, runner.machine, task_bytes, flops_a_row, long_tasks=long_tasks)
    graph = runner.graph(label, sweep)
    spans = split(source, (source.start, source.stop), sweep, runner.machine.slots)
    tasks = [graph.read(function, source.part(*span), *arguments) for span in spans]
    return runner.run(graph, graph.fold(merge, tasks) if merge else tasks)


def for_each(
    runner: Runner,
    label: str,
    function: Callable[..., Any],
    batches: Sequence[Sequence[Any]],
    *arguments: Any,
    task_bytes: int,
) -> list[Any]:
    """The results of function(batch, *arguments), for work that reads no rows."""
    extent = Extent(len(batches), 1, FLOAT32, row_seconds=1.0)
    graph = runner.graph(label, plan_pass(extent, runner.machine, task_bytes, 0))
    tasks = [graph.add(function, batch, *arguments) for batch in batches]
    graph.weights.update({task.key: len(batch) for task, batch in zip(tasks, batches, strict=True)})
    return runner.run(graph, tasks)
