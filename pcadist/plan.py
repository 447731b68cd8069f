"""Shapes, a memory budget and a count of workers in; a frozen plan out. No data is touched."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from pcadist.errors import InputError
from pcadist.linalg import eigen, krylov
from pcadist.linalg.gram import LIFT_PROBES
from pcadist.linalg.precision import fits_float32
from pcadist.linalg.strips import PANEL, strip_cells

MB = 1 << 20
MAX_DIMENSIONS = 262_144
MAX_MATRIX_SIZE = 65_536  # the lesser of rows and dimensions
MAX_COMPONENTS = 16_384

BASE_BYTES = 150 * MB  # Python, NumPy, Dask and a format's library
THREAD_BYTES = 24 * MB  # BLAS's packing space, and pieces of rows on their way
REMOTE_BYTES = 96 * MB  # read-ahead and uploads in flight
MAX_STRIP_BYTES = 1024 * MB
SPILL_BYTES = 32 * MB  # a larger matrix passes between tasks through storage
# Column chunks that cannot be held together are decoded again, at most this often.
MAX_DECODES = 16
FLOPS = 6e10  # a cautious guess at one core, used only to size tasks
TASK_SECONDS = (1.0, 10.0)
TASKS_A_SLOT = 32
MAX_TASKS = 50_000
STATE_RATIO = 40  # a kept segment's rows take this many times the space of its moments

Span = tuple[int, int]
FLOAT32, FLOAT64 = np.dtype(np.float32), np.dtype(np.float64)


@dataclass(frozen=True)
class Extent:
    """A source, as far as planning cares."""

    rows: int
    width: int
    dtype: np.dtype
    chunk_bytes: int = 0
    band_bytes: int = 0
    row_seconds: float = 0.0
    remote: bool = False

    @property
    def row_bytes(self) -> int:
        return self.width * self.dtype.itemsize

    def with_remote(self, remote: bool) -> "Extent":
        return replace(self, remote=self.remote or remote)

    def seconds(self, flops_a_row: float) -> float:
        return self.rows * (flops_a_row / FLOPS + self.row_bytes / 2e9 + self.row_seconds)


@dataclass(frozen=True)
class Machine:
    processes: int
    threads: int  # in each process
    memory: int  # bytes, for each process that runs tasks
    driver_memory: int
    in_driver: bool  # whether tasks run in the driver's own process

    @property
    def slots(self) -> int:
        return self.processes * self.threads


@dataclass(frozen=True)
class Pass:
    """How one sweep over the rows runs."""

    threads: int  # tasks at once in a process
    band_bytes: int
    task_rows: int
    peak_bytes: int


@dataclass(frozen=True)
class FitPlan:
    route: Literal["covariance", "gram"]
    precision: np.dtype
    exact_bytes: bool  # 8-bit rows, whose float32 products do not round
    size: int  # of the matrix that is solved
    strips: tuple[Span, ...]
    piece_rows: int
    tile_rows: int
    sweep: Pass
    kept_rows: int  # the most rows in a segment that an index keeps
    spill: bool
    resident: bool  # whether the driver holds the matrix while solving
    matrix_bytes: int
    held_bytes: int  # what the driver holds beside the solver
    krylov_block: int
    passes: float
    peak_bytes: int
    scratch_bytes: int


def human_bytes(count: float) -> str:
    power = min(4, int(math.log10(max(count, 1) * 1.0005)) // 3)
    return (
        f"{count / 1000**power:,.{0 if count >= 100 * 1000**power or not power else 1}f} "
        + (("B", "kB", "MB", "GB", "TB")[power])
    )


def check_limits(extent: Extent, components: int | None) -> None:
    rows, width = extent.rows, extent.width
    size = min(rows, width)
    if width > MAX_DIMENSIONS or size > MAX_MATRIX_SIZE:
        raise InputError(
            f"{rows:,} rows of {width:,} dimensions are past the limit: at most "
            f"{MAX_DIMENSIONS:,} dimensions, and at most {MAX_MATRIX_SIZE:,} of either rows or "
            f"dimensions. The matrix would need {human_bytes(4 * size**2)}, and each component "
            f"{human_bytes(8 * width)}. Use shorter descriptors or, if the samples are the "
            "columns, --samples columns."
        )
    if components is not None:
        check_components(components, rows, width)


def check_components(components: int, rows: int, width: int) -> None:
    if components > min(rows, width):
        raise InputError(
            f"{components} components cannot come from {rows} rows of {width} dimensions. "
            f"Choose -k from 1 to {min(rows, width)}."
        )
    if components > MAX_COMPONENTS:
        raise InputError(
            f"{components:,} components are past the limit of {MAX_COMPONENTS:,}; solving for them "
            f"would need {human_bytes(solver_bytes(min(rows, width), width, components, 64))}. "
            "Choose fewer with -k or --variance."
        )


def solver_bytes(size: int, width: int, components: int, block: int) -> int:
    """The driver's working memory while it solves, and then while it saves the model."""
    if eigen.solves_densely(size, components, block):
        solving = 5 * size**2  # the matrix, LAPACK's copy, its workspace twice, the vectors
    else:
        block = max(block, krylov.safe_block(components))
        basis = krylov.basis_capacity(components, block)
        solving = (basis + 5 * block) * size + 6 * basis**2
    return 8 * max(solving, 4 * components * width)


def check_solver_fits(plan: FitPlan, machine: Machine, width: int, components: int) -> int:
    needed = plan.held_bytes + solver_bytes(plan.size, width, components, plan.krylov_block)
    remedy = "ask for fewer with -k or --variance"
    check_driver_holds(f"Solving for {components:,} components", needed, machine, remedy)
    return needed


def check_driver_holds(what: str, needed: int, machine: Machine, remedy: str) -> None:
    if needed > machine.driver_memory:
        raise _too_little(what, needed, machine.driver_memory, remedy)


def plan_pass(
    extent: Extent, machine: Machine, task_bytes: int, flops_a_row: float, shared_bytes: int = 0
) -> Pass:
    """The number of threads that gets through the rows soonest within the budget."""
    fixed = BASE_BYTES + shared_bytes
    task = task_bytes + THREAD_BYTES + extent.chunk_bytes
    task += (REMOTE_BYTES + extent.chunk_bytes) * extent.remote
    least_band = extent.band_bytes // MAX_DECODES
    choices = []
    for threads in range(1, machine.threads + 1):
        band = min(extent.band_bytes, (machine.memory - fixed) // threads - task)
        if band >= least_band:
            decodes = math.ceil(extent.band_bytes / band) if band else 1
            choices.append((threads / decodes, threads, band))
    if not choices:
        awkward = extent.chunk_bytes + least_band > max(task_bytes + shared_bytes, 32 * MB)
        raise _too_little(
            f"Reading chunks of {human_bytes(max(extent.chunk_bytes, extent.band_bytes))}"
            if awkward
            else "This job",
            fixed + task + least_band,
            machine.memory,
            "copy the source into small chunks of whole rows with pcadist ingest, where there is "
            "more memory"
            if awkward
            else "run where there is more",
        )
    _, threads, band = max(choices)
    slots, seconds = machine.processes * threads, extent.seconds(flops_a_row)
    # Long jobs get longer tasks, but enough of them for workers that join later.
    length = min(max(seconds / slots / TASKS_A_SLOT, TASK_SECONDS[0]), TASK_SECONDS[1])
    rounds = math.ceil(seconds / length / slots)
    tasks = min(rounds * slots, MAX_TASKS, math.ceil(seconds / 0.002))
    return Pass(threads, band, -(-extent.rows // tasks), fixed + threads * (task + band))


def choose_precision(extent: Extent) -> np.dtype:
    """What to try first. On narrow or few rows, float32 and its check save too little."""
    worthwhile = (
        extent.width >= 96 and extent.rows * extent.width * min(extent.rows, extent.width) > 1e9
    )
    return FLOAT32 if worthwhile and fits_float32(extent.dtype) else FLOAT64


def plan_fit(
    extent: Extent,
    machine: Machine,
    components: int | None,
    *,
    precision: np.dtype,
    normalized: bool,
    checkpoint_every: float,
) -> FitPlan:
    """`components` is None where --variance will decide it."""
    check_limits(extent, components)
    count = components or min(eigen.FIRST_GUESS, extent.rows, extent.width)
    if extent.rows < extent.width and extent.width > eigen.ALWAYS_DENSE:
        plan = _plan_gram(extent, machine, precision, checkpoint_every)
    else:
        plan = plan_moments(extent, machine, precision, normalized)
    strip = plan.precision.itemsize if plan.route == "gram" else 8
    strip *= max(strip_cells(plan.size, *span) for span in plan.strips)
    solving = solver_bytes(plan.size, extent.width, count, plan.krylov_block)
    room = machine.driver_memory if components else machine.driver_memory // 2
    if plan.spill and plan.held_bytes + solving > room:
        # Each product now reads the whole matrix back, so fewer and wider products are better.
        loading = strip * (plan.sweep.threads if machine.in_driver else 1)
        block = 3 * plan.krylov_block
        held = BASE_BYTES + THREAD_BYTES * machine.threads + loading + 8 * 8 * block * plan.size
        if held < plan.held_bytes:
            plan = replace(plan, resident=False, held_bytes=held, krylov_block=block)
    peaks = [plan.sweep.peak_bytes, check_solver_fits(plan, machine, extent.width, count)]
    if plan.route == "gram":
        peaks.append(plan_lift(extent, machine, plan, count).peak_bytes)
    if components is None:
        worst = solver_bytes(plan.size, extent.width, plan.size, plan.krylov_block)
        peaks.append(min(plan.held_bytes + 2 * worst, machine.driver_memory))
    return replace(plan, peak_bytes=max(peaks))


def plan_moments(
    extent: Extent,
    machine: Machine,
    precision: np.dtype,
    normalized: bool,
    *,
    diagonal: bool = False,
) -> FitPlan:
    """The covariance route up to the solver; with `diagonal`, the variances alone."""
    width = extent.width
    exact_bytes = extent.dtype.itemsize == 1 and not (normalized or diagonal) and width <= 2048
    precision = FLOAT32 if exact_bytes else precision
    whole = 8 * (width if diagonal else strip_cells(width, 0, width))
    spill = whole > SPILL_BYTES
    share = max(machine.memory - BASE_BYTES, 0) // machine.threads
    row_bytes = width * precision.itemsize
    piece_rows = rows_in_piece(row_bytes)
    wanted = (
        min(4096, max(min(256 * MB, share // 6) // row_bytes, 256))
        if width > 256 and not diagonal
        else 0
    )
    tile_rows = piece_rows * max(1, min(wanted, extent.rows + piece_rows) // piece_rows)
    strips: Sequence[Span] = [(0, width)]
    if spill:
        # Two strips meet in a merge. The count of workers has no say, so a resumed job agrees.
        most = min(MAX_STRIP_BYTES, max(share * 2 // 5, SPILL_BYTES))
        strips = _even_strips(width, 2, lambda span: 8 * strip_cells(width, *span) <= most)
    strip = 8 * max(strip_cells(width, *span) for span in strips) if spill else whole
    # Beside the tile: normalised and gathered pieces, and the tile means that await settling.
    buffers = (tile_rows + 64 + 2 * piece_rows) * row_bytes + 8 * 256 * width + min(whole, 12 * MB)
    task = max(strip + buffers, 2 * strip + 8 * MB) + whole * exact_bytes
    flops = 0 if diagonal else width**2 * precision.itemsize / 4
    waiting = 0 if spill else 16 * whole  # results in the merge tree
    sweep = plan_pass(extent, machine, task, flops, waiting)
    least_rows = STATE_RATIO * whole // extent.row_bytes
    segments = -(-machine.processes * sweep.threads // len(strips))
    sweep = replace(
        sweep,
        task_rows=max(sweep.task_rows, min(least_rows, -(-extent.rows // segments)) * (whole > MB)),
    )
    segments = -(-extent.rows // sweep.task_rows)
    return FitPlan(
        route="covariance",
        precision=precision,
        exact_bytes=exact_bytes,
        size=width,
        strips=tuple(strips),
        piece_rows=piece_rows,
        tile_rows=tile_rows,
        sweep=sweep,
        kept_rows=max(least_rows, extent.rows // 64, 1),
        spill=spill,
        resident=True,
        matrix_bytes=whole,
        held_bytes=BASE_BYTES + THREAD_BYTES * machine.threads + whole + strip,
        krylov_block=64,
        passes=len(strips),
        peak_bytes=sweep.peak_bytes,
        scratch_bytes=whole * (segments + (segments > 1) * (segments + 2) // 3 * spill),
    )


def _plan_gram(extent: Extent, machine: Machine, precision: np.dtype, seconds: float) -> FitPlan:
    size, row_bytes = extent.rows, extent.width * precision.itemsize
    share = max(machine.memory - BASE_BYTES, 0) // machine.threads
    piece_rows = rows_in_piece(row_bytes)
    tile_rows = min(size, max(64, min(1024, min(128 * MB, share // 8) // row_bytes)))

    def task_bytes(span: Span) -> int:
        band = span[1] - span[0]
        products = strip_cells(size, *span) + band * tile_rows
        return (band + tile_rows + piece_rows) * row_bytes + products * precision.itemsize

    def suits(span: Span) -> bool:
        work = strip_cells(size, *span) * row_bytes / 2 / FLOPS
        room = min(share - THREAD_BYTES - 2 * extent.chunk_bytes, 1.5 * MAX_STRIP_BYTES)
        return task_bytes(span) <= room and work <= max(seconds, 1)

    strips = _even_strips(size, machine.slots, suits, least=machine.slots)
    whole = strip_cells(size, 0, size) * precision.itemsize
    spill = whole > SPILL_BYTES
    sweep = plan_pass(
        extent, machine, max(map(task_bytes, strips)), size * extent.width, whole * (not spill)
    )
    return FitPlan(
        route="gram",
        precision=precision,
        exact_bytes=False,
        size=size,
        strips=tuple(strips),
        piece_rows=piece_rows,
        tile_rows=tile_rows,
        sweep=sweep,
        kept_rows=size,
        spill=spill,
        resident=True,
        matrix_bytes=whole,
        held_bytes=BASE_BYTES + THREAD_BYTES * machine.threads + whole,
        krylov_block=64,
        passes=2 + sum(size - start for start, _ in strips) / size,
        peak_bytes=sweep.peak_bytes,
        scratch_bytes=whole,
    )


def plan_lift(extent: Extent, machine: Machine, plan: FitPlan, components: int) -> Pass:
    """The Gram route's last pass. Each task's result is as large as the model, so few are made."""
    vectors, itemsize = components + LIFT_PROBES, plan.precision.itemsize
    result = 8 * vectors * extent.width
    task = (
        result
        + (plan.tile_rows + plan.piece_rows) * extent.width * itemsize
        + 2048 * vectors * itemsize
    )
    shared = 3 * result + 3 * 8 * vectors * extent.rows
    sweep = plan_pass(extent, machine, task, 2 * vectors * extent.width, shared)
    tasks = min(machine.processes * sweep.threads, 64)
    return replace(sweep, task_rows=max(-(-extent.rows // tasks), 64))


def plan_chunk_rows(
    rows: int, row_bytes: int, block_rows: int, *, remote: bool, growing: bool
) -> int:
    """Rows in a written chunk. The machine has no say, so a resumed job agrees."""
    total = rows * row_bytes
    if growing:  # an archive keeps its chunks for life
        target = min(max(total // 64, MB), 16 * MB if remote else 4 * MB)
    else:  # on an object store each chunk is a request, also when an index carries it over
        largest = 32 * MB if remote else min(max(total // 1024, 4 * MB), 32 * MB)
        target = min(max(total // 16, MB // 4), largest, total)
    wanted = max(1, target // row_bytes)
    if wanted >= rows:
        return wanted
    # Where edges meet those of the source's blocks, no block is decoded for two tasks.
    if block_rows <= wanted:
        return wanted // block_rows * block_rows
    least = -(-block_rows // wanted)
    parts = next((parts for parts in range(least, 2 * least + 1) if block_rows % parts == 0), least)
    return -(-block_rows // parts)


def rows_in_piece(row_bytes: int) -> int:
    """Enough rows to dwarf a NumPy call, and few enough to stay in cache."""
    return max(64, 2 * MB // row_bytes // 64 * 64)


def cut(span: Span, task_rows: int, edges: np.ndarray | None) -> Iterator[Span]:
    """Split a span evenly into tasks, each cut moved to the nearest of the edges if given."""
    start, stop = span
    cuts = (
        np.linspace(start, stop, -(-(stop - start) // task_rows) + 1).round().astype(np.int64)[1:-1]
    )
    if edges is not None:
        after = np.searchsorted(edges, cuts).clip(1, len(edges) - 1)
        cuts = np.where(
            edges[after] - cuts < cuts - edges[after - 1], edges[after], edges[after - 1]
        )
    points = sorted({start, stop, *cuts.clip(start, stop).tolist()})
    return itertools.pairwise(points)


def _even_strips(size: int, step: int, suits: Callable[[Span], bool], least: int = 1) -> list[Span]:
    """The fewest strips of about equal area that all suit: `least`, or a multiple of `step`."""
    edges = np.append(np.arange(0, size, PANEL), size)
    areas = size**2 - (size - edges) ** 2
    for count in (least, *range(step, len(edges) + step, step)):
        nearest = np.abs(areas[:, None] - np.linspace(0, size**2, count + 1)).argmin(axis=0)
        points = np.unique(edges[nearest]).tolist()
        strips = list(itertools.pairwise(points))
        if all(map(suits, strips)):
            return strips
    # Equal areas make the lower strips tall: take as many panels at a time as suit.
    strips = [(0, int(edges[1]))]
    for edge in edges[2:].tolist():
        start, stop = strips[-1]
        strips[-1:] = [(start, edge)] if suits((start, edge)) else [(start, stop), (stop, edge)]
    return strips


def _too_little(what: str, needed: int, allowed: int, remedy: str) -> InputError:
    # Rounded up, so that the figure works when it is typed back in.
    enough = math.ceil(needed * 1.1 / 1e7) * 10
    return InputError(
        f"{what} needs {human_bytes(needed)} of memory in one process, and "
        f"{human_bytes(allowed)} is allowed. Give it --memory {enough}MB, or {remedy}."
    )
