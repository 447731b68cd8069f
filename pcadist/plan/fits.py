"""A fit's route, strips and tiles, and its memory term by term."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Literal

import numpy as np

from pcadist.errors import InputError
from pcadist.linalg import eigen, krylov
from pcadist.linalg.gram import LIFT_PROBES
from pcadist.linalg.precision import fits_float32
from pcadist.linalg.products import SMALLEST, working_cells
from pcadist.linalg.strips import PANEL, WHOLE_BLOCK, strip_cells
from pcadist.plan.passes import (
    BASE_BYTES,
    FLOAT32,
    FLOAT64,
    FLOPS,
    MB,
    THREAD_BYTES,
    Extent,
    Machine,
    Pass,
    Span,
    TooLittleMemoryError,
    check_driver_holds,
    human_bytes,
    plan_pass,
    rows_in_piece,
)

MAX_DIMENSIONS = 262_144
MAX_MATRIX_SIZE = 65_536  # the lesser of rows and dimensions
MAX_COMPONENTS = 16_384

MAX_STRIP_BYTES = 1024 * MB
SPILL_BYTES = 32 * MB  # a larger matrix passes between tasks through storage
STATE_RATIO = 40  # a kept segment's rows take this many times the space of its moments


@dataclass(frozen=True)
class FitPlan:
    route: Literal["covariance", "gram"]
    precision: np.dtype
    exact_bytes: bool  # 8-bit rows, whose float32 products do not round
    size: int  # of the matrix that is solved
    strips: tuple[Span, ...]
    piece_rows: int
    tile_rows: int
    strassen_edge: int  # the largest block formed by Strassen's method; 0 for none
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


def choose_precision(extent: Extent) -> np.dtype:
    """What to try first. On narrow or few rows, float32 and its check save too little."""
    worthwhile = (
        extent.width >= 32 and extent.rows * extent.width * min(extent.rows, extent.width) > 1e8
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
    refusal = None
    # Buffers grow with the budget, so a refusal goes on until it can name a budget that works.
    while True:
        try:
            plan = _plan_fit(extent, machine, components, precision, normalized, checkpoint_every)
            break
        except TooLittleMemoryError as error:
            allowed = refusal.allowed if refusal else error.allowed
            refusal = TooLittleMemoryError(error.what, error.needed, allowed, error.remedy)
            memory, driver_memory = (
                max(each, error.enough) for each in (machine.memory, machine.driver_memory)
            )
            machine = replace(machine, memory=memory, driver_memory=driver_memory)
    if refusal:
        raise refusal
    return plan


def _plan_fit(
    extent: Extent,
    machine: Machine,
    components: int | None,
    precision: np.dtype,
    normalized: bool,
    checkpoint_every: float,
) -> FitPlan:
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
        loading = strip * (plan.sweep.threads if machine.in_driver else 1)
        # Each product now reads the whole matrix back, so fewer and wider products are better.
        for block in (3 * plan.krylov_block, plan.krylov_block):
            held = BASE_BYTES + THREAD_BYTES * machine.threads + loading + 8 * 8 * block * plan.size
            if held + solver_bytes(plan.size, extent.width, count, block) <= machine.driver_memory:
                break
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
    buffers = (tile_rows + 64 + 2 * piece_rows) * row_bytes + 8 * 256 * width
    products = min(3 * whole, 12 * WHOLE_BLOCK**2)  # one in each precision
    edge = 0 if exact_bytes else _strassen_edge(width, tile_rows, precision, share // 8)
    buffers += 4 * working_cells(edge, tile_rows)
    task = max(strip + buffers + products, 2 * strip + products) + whole * exact_bytes
    flops = 0 if diagonal else width**2 * precision.itemsize / 4
    waiting = 0 if spill else 16 * whole  # results in the merge tree
    sweep = plan_pass(extent, machine, task, flops, waiting)
    least_rows = STATE_RATIO * whole // extent.row_bytes
    if whole > MB and sweep.task_rows < least_rows:
        # Fewer segments, but still as many for one thread as for another.
        at_once = -(-machine.processes * sweep.threads // len(strips))
        segments = at_once * max(1, round(extent.rows / least_rows / at_once))
        sweep = replace(sweep, task_rows=max(sweep.task_rows, -(-extent.rows // segments)))
    segments = -(-extent.rows // sweep.task_rows)
    return FitPlan(
        route="covariance",
        precision=precision,
        exact_bytes=exact_bytes,
        size=width,
        strips=tuple(strips),
        piece_rows=piece_rows,
        tile_rows=tile_rows,
        strassen_edge=edge,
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
    tile_rows = min(size, max(64, min(2048, min(256 * MB, share // 8) // row_bytes)))
    edge = _strassen_edge(size, extent.width, precision, share // 4)

    def task_bytes(span: Span) -> int:
        band = span[1] - span[0]
        products = strip_cells(size, *span) + working_cells(edge, extent.width) + WHOLE_BLOCK**2
        return (band + tile_rows + piece_rows) * row_bytes + products * precision.itemsize

    def suits(span: Span) -> bool:
        work = strip_cells(size, *span) * row_bytes / 2 / FLOPS
        room = min(share - THREAD_BYTES - 2 * extent.chunk_bytes, 2 * MAX_STRIP_BYTES)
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
        strassen_edge=edge,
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


def _strassen_edge(size: int, depth: int, precision: np.dtype, room: int) -> int:
    if precision != FLOAT32 or min(size // 2, depth) < SMALLEST:
        return 0
    edges = [
        edge
        for edge in (1024, 2048, 4096)
        if edge < size and 4 * working_cells(edge, depth) <= room
    ]
    return max(edges, default=0)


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


def _even_strips(size: int, step: int, suits: Callable[[Span], bool], least: int = 1) -> list[Span]:
    """The fewest strips of about equal area that all suit: `least`, or a multiple of `step`."""
    edges = np.append(np.arange(0, size, PANEL), size)
    areas = size**2 - (size - edges) ** 2
    for count in (least, *range(step, len(edges) + step, step)):
        nearest = np.abs(areas[:, None] - np.linspace(0, size**2, count + 1)).argmin(axis=0)
        points = np.unique(edges[nearest]).tolist()
        strips = list(pairwise(points))
        if all(map(suits, strips)):
            return strips
    # Equal areas make the lower strips tall: take as many panels at a time as suit.
    strips = [(0, int(edges[1]))]
    for edge in edges[2:].tolist():
        start, stop = strips[-1]
        strips[-1:] = [(start, edge)] if suits((start, edge)) else [(start, stop), (stop, edge)]
    return strips
