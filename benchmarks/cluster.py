"""Scaling over workers, the scheduler's cost for each task, and planning a huge archive."""

import os
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import psutil
import zarr
from distributed import Client, LocalCluster

import pcadist as api
from benchmarks import data
from benchmarks.harness import DATA, chosen, pcadist, ram_folder, record, timed
from pcadist.plan import fits, passes

CHUNK_ROWS, WIDTH, COMPONENTS = 4096, 768, 32


@contextmanager
def running_cluster(workers):
    """Single-threaded workers, each held to a core of its own."""
    loopback = {"host": "127.0.0.1", "dashboard_address": None, "worker_dashboard_address": None}
    scheduler = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(
            n_workers=workers,
            threads_per_worker=1,
            scheduler_kwargs=scheduler,
            silence_logs=50,
            **loopback,
        ) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        for pid, core in zip(
            client.run(os.getpid).values(), sorted(os.sched_getaffinity(0)), strict=False
        ):
            for thread in psutil.Process(pid).threads():
                os.sched_setaffinity(thread.id, {core})
        yield client


@contextmanager
def repeated(chunks):
    """An archive of any length that fits the page cache: its chunks are links to 200 real ones."""
    original = data.archive(1_000_000, WIDTH, codec="raw")
    with tempfile.TemporaryDirectory(dir=DATA) as folder:
        shape = (chunks * CHUNK_ROWS, WIDTH)
        zarr.create_array(
            folder, shape=shape, chunks=(CHUNK_ROWS, WIDTH), dtype="f4", compressors=None
        )
        for number in range(chunks):
            os.makedirs(f"{folder}/c/{number}")
            os.link(original / f"c/{number % 200}/0", f"{folder}/c/{number}/0")
        yield folder


def scaling():
    with repeated(2800) as source:

        def job(*where):
            with ram_folder() as folder:
                return {
                    "seconds": round(
                        timed(
                            pcadist("reduce", source, folder / "o", "-k", COMPONENTS, *where)
                        ).seconds,
                        1,
                    )
                }

        record("cluster", "threads", job())
        for workers in (1, 2):
            with running_cluster(workers) as client:
                before = psutil.net_io_counters(pernic=True)["lo"].bytes_sent
                figures = job("--scheduler", client.scheduler.address)
                moved = psutil.net_io_counters(pernic=True)["lo"].bytes_sent - before
            record(
                "cluster",
                f"{workers} worker{'s' * (workers > 1)}",
                figures | {"network_mb": round(moved / 1e6)},
            )


def task_cost():
    """One task for each chunk, so that the scheduler's share can be seen."""

    def so_far(dask_scheduler):
        return time.thread_time(), dask_scheduler.n_tasks

    with repeated(600) as source, running_cluster(2) as client, ram_folder() as folder:
        before = client.run_on_scheduler(so_far)
        with (
            mock.patch.object(passes, "TASK_SECONDS", (0.01, 0.01)),
            mock.patch.object(fits, "STATE_RATIO", 0),
        ):
            api.reduce(source, folder / "o", components=COMPONENTS, client=client)
        seconds, tasks = (
            new - old for new, old in zip(client.run_on_scheduler(so_far), before, strict=True)
        )
    finding = f"{1000 * seconds / tasks:.2f} ms a task, over {tasks} tasks"
    record("overheads", "The scheduler's CPU time", {"finding": finding})


def planning():
    with ram_folder() as folder:
        source = folder / "a.zarr"
        zarr.create_array(
            source, shape=(10**9, WIDTH), chunks=(1000, WIDTH), dtype="f4", zarr_format=2
        )
        for number in range(10**6):  # planning lists chunks and reads none
            os.mknod(Path(source, f"{number}.0"))
        done = timed(pcadist("reduce", source, folder / "o", "-k", 128, "--dry-run"))
    segments = 10**9 // done.facts["plan"]["segment_rows"]
    finding = f"{done.seconds:.1f} s and {done.peak_bytes / 1e6:.0f} MB, for {segments:,} segments"
    record("overheads", "Planning 10⁹ × 768 in a million chunks", {"finding": finding})


if __name__ == "__main__":
    for part in chosen({"scaling": scaling, "task_cost": task_cost, "planning": planning}).values():
        part()
