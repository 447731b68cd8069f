"""Running graphs on a `distributed` cluster: one that is running, or local processes."""

import asyncio
import logging
import os
import queue
import secrets
import time
import warnings
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager
from functools import cached_property, partial
from typing import Any

import dask
from dask.task_spec import Task, TaskRef
from distributed import Client, KilledWorker, LocalCluster

from pcadist import progress
from pcadist.dataflow import resources, worker
from pcadist.dataflow.graph import Graph, Runner, Shared
from pcadist.errors import InputError, PcadistError
from pcadist.options import RunOptions
from pcadist.plan.passes import Machine, Pass
from pcadist.storage import Folder
from pcadist.storage.artefacts import Shelf

LOOPBACK = "127.0.0.1"
RESUME = "Finished work is kept: run the same command again."


def _done(result: Any) -> None:
    """Lets the driver watch a task finish without keeping its result alive."""


class ClusterRunner(Runner):
    def __init__(self, options: RunOptions, scheduler: Any) -> None:
        self._options, self._scheduler = options, scheduler
        self._stack = ExitStack()
        self._unchecked: list[tuple[Sequence[Folder], Folder | None]] = []

    @cached_property
    def machine(self) -> Machine:
        options, limit = self._options, resources.memory_limit()
        budget = resources.parse_size(options.memory)
        own = int(resources.USABLE_SHARE * limit)
        if options.workers:
            share = own // (options.workers + 1) if budget is None else budget
            return Machine(options.workers, self._local_threads, share, share, in_driver=False)
        with self._explained():
            workers = self._wait_for_workers()
        least = min(
            int(resources.USABLE_SHARE * (each["memory_limit"] or limit)) for each in workers
        )
        threads = min(each["nthreads"] for each in workers)
        memory, own = (least, own) if budget is None else (min(budget, least), budget)
        return Machine(len(workers), threads, memory, own, in_driver=False)

    @property
    def _local_threads(self) -> int:
        return self._options.threads or max(1, resources.cores() // (self._options.workers or 1))

    @cached_property
    def _client(self) -> Any:
        if isinstance(self._scheduler, Client):
            return self._scheduler
        target = self._start_local_cluster() if self._options.workers else self._scheduler
        where: dict[str, Any] = {"address": target}
        if isinstance(target, str | os.PathLike):
            target = os.fspath(target)
            if os.path.exists(target) or ":" not in target:
                where = {"scheduler_file": self._wait_for_file(target)}
        try:
            client = Client(**where, set_as_default=False, timeout=max(self._options.wait, 1))
        except (OSError, ValueError, KeyError, TypeError, RuntimeError) as error:
            raise PcadistError(
                f"No Dask scheduler answered at {target} within {self._options.wait:g} s ({error}). "
                "Check the address and the TLS settings, or raise --wait."
            ) from error
        self._stack.callback(client.close, timeout=5)
        return client

    def _start_local_cluster(self) -> Any:
        # The nanny's limits on threads would otherwise stay in this process's environment.
        environment = dict(os.environ)
        self._stack.callback(
            lambda: [os.environ.pop(name) for name in os.environ.keys() - environment.keys()]
        )
        # The sampling profiler would take turns with the tasks for the GIL.
        self._stack.enter_context(dask.config.set({"distributed.worker.profile.enabled": False}))
        cluster = LocalCluster(
            n_workers=self._options.workers,
            threads_per_worker=self._local_threads,
            memory_limit=0,  # the plan keeps to --memory; spilling and pausing would only stall
            host=LOOPBACK,
            dashboard_address=None,
            worker_dashboard_address=None,
            scheduler_kwargs={"dashboard": False, "dashboard_address": f"{LOOPBACK}:0"},
            silence_logs=logging.CRITICAL,
            # A terminal sends Ctrl-C to the workers too, and it is the driver's to handle.
            preload="import signal\nsignal.signal(signal.SIGINT, signal.SIG_IGN)\n",
        )
        self._stack.callback(cluster.close)
        return cluster

    def _wait_for_file(self, path: str) -> str:
        deadline = time.monotonic() + self._options.wait
        while not (os.path.isfile(path) and os.path.getsize(path)):
            if time.monotonic() > deadline:
                raise InputError(
                    f"The scheduler file {path} did not appear within {self._options.wait:g} s. "
                    "Give the scheduler's file or its address (tcp://HOST:PORT), or raise --wait."
                )
            time.sleep(0.1)
        return path

    def _wait_for_workers(self) -> list[dict[str, Any]]:
        client, deadline = self._client, time.monotonic() + self._options.wait
        while not (workers := client.scheduler_info(n_workers=-1).get("workers")):
            if client.status != "running":
                raise CancelledError
            if time.monotonic() > deadline:
                raise PcadistError(
                    f"The cluster has had no workers for {self._options.wait:g} s. Start some, or "
                    f"raise --wait. {RESUME}"
                )
            time.sleep(0.2)
        return list(workers.values())

    def prepare(self, sources: Sequence[Folder], folder: Folder | None) -> None:
        self._unchecked.append((list(sources)[:16], folder))

    def _check_workers(self) -> None:
        def installed() -> str:  # nested, so that it travels by value to where pcadist is not
            try:
                from pcadist.dataflow.worker import build
            except ImportError as error:
                return f"not at all ({error})"
            return build()

        self._wait_for_workers()
        builds = self._ask_workers(installed) | {
            "the scheduler": self._client.run_on_scheduler(installed)
        }
        _refuse(
            {
                name: f"runs pcadist {found}"
                for name, found in builds.items()
                if found != worker.build()
            },
            f"The driver runs {worker.build()}. Install the same pcadist everywhere.",
        )
        while self._unchecked:
            sources, folder = self._unchecked.pop()
            marker = f"marker-{secrets.token_hex(8)}"
            if folder:
                folder.write(marker, b"!")
            try:
                obstacles = self._ask_workers(_find_obstacle, sources, folder, marker)
            finally:
                if folder:
                    folder.delete([marker])
            _refuse(
                obstacles,
                "Put the source and the output (or --scratch) on storage that every worker has at "
                "the same path, or in an object store whose credentials are in their environment.",
            )

    def _ask_workers(self, function: Callable[..., Any], *arguments: Any) -> dict[str, Any]:
        # A worker that leaves meanwhile is no obstacle.
        answers = self._client.run(function, *arguments, on_error="ignore")
        return {f"worker {address}": answer for address, answer in answers.items()}

    def graph(self, label: str, sweep: Pass) -> Graph:
        return Graph(label, sweep, partial(worker.guard, worker.build()))

    def compute(self, graph: Graph, keys: list[Any]) -> Mapping[Hashable, Any]:
        tasks, weights = dict(graph.tasks), {key: graph.weights.get(key, 0) for key in keys}
        for key in graph.weights.keys() - weights.keys():
            assert isinstance(key, tuple)
            watcher = (f"done-{key[0]}", key[1])
            tasks[watcher], weights[watcher] = (
                Task(watcher, _done, TaskRef(key)),
                graph.weights[key],
            )
        with self._explained(), progress.phase(graph.label, sum(weights.values())) as advance:
            if self._unchecked:
                self._check_workers()
            futures = dict(
                zip(weights, self._client.get(tasks, list(weights), sync=False), strict=True)
            )
            try:
                results = set(keys)
                for future in self._as_finished(list(futures.values())):
                    if future.status not in ("finished", "lost", "pending"):
                        future.result()
                    advance(weights[future.key])
                    if future.key not in results:
                        futures.pop(future.key).release()
                return dict(zip(keys, self._gather([futures[key] for key in keys]), strict=True))
            finally:
                for future in futures.values():
                    future.release()

    def _as_finished(self, futures: list[Any]) -> Iterator[Any]:
        finished: queue.SimpleQueue[Any] = queue.SimpleQueue()
        for future in futures:
            future.add_done_callback(finished.put)
        for _ in range(len(futures)):
            while True:
                try:
                    yield finished.get(timeout=1)
                    break
                except queue.Empty:
                    self._wait_for_workers()

    def _gather(self, futures: list[Any]) -> list[Any]:
        # A result that died with its worker is being made again, which takes a worker.
        for _ in self._as_finished([future for future in futures if not future.done()]):
            pass
        return list(self._client.gather(futures))

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "Sending large graph")  # listings of many chunks
                yield
        except KilledWorker as error:
            raise PcadistError(
                f"One task was running on {error.allowed_failures + 1} workers when they died. If "
                f"they ran out of memory, lower --memory. {RESUME}"
            ) from error
        except (CancelledError, asyncio.CancelledError, OSError, RuntimeError) as error:
            if getattr(error, "filename", None) or (
                isinstance(error, RuntimeError) and self._client.status == "running"
            ):
                raise
            raise PcadistError(f"The cluster was lost ({error!r}). {RESUME}") from error

    def share(self, value: Shared, scratch: Callable[[], Shelf]) -> Callable[[], Shared]:
        # Through storage: scattered data would die with its worker.
        shelf, name = scratch(), f"shared-{secrets.token_hex(8)}"
        shelf.folder.delete([other for other in shelf.names() if other.startswith("shared-")])
        shelf.put(name, value.to_arrays())
        return partial(worker.fetch_shared, type(value), shelf, name)

    def close(self) -> None:
        self._stack.close()


async def _find_obstacle(*arguments: Any) -> str | None:
    """Off the worker's event loop, which must go on sending heartbeats."""
    return await asyncio.to_thread(worker.find_obstacle, *arguments)


def _refuse(obstacles: Mapping[str, str | None], remedy: str) -> None:
    lines = [f"{name} {obstacle}" for name, obstacle in sorted(obstacles.items()) if obstacle]
    if lines:
        more = f"; and {len(lines) - 5} more" if lines[5:] else ""
        raise InputError(f"The cluster cannot run this job: {'; '.join(lines[:5])}{more}. {remedy}")
