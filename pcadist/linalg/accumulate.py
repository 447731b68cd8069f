"""Turn a stream of rows into Moments, in reused buffers."""

from dataclasses import replace

import numpy as np

from pcadist.linalg.moments import Centre, Moments, pool, widest
from pcadist.linalg.precision import PROBES, probe_vectors
from pcadist.linalg.products import Multiplier
from pcadist.linalg.projection import Shift
from pcadist.linalg.strips import Strip

# The probe sums this many rows in float32: few, so its rounding is unlike the product's.
PROBE_ROWS = 64
SHIFT_SAMPLE = 64
SETTLE_TILES = 32
# Products of bytes shifted to ±128 sum exactly in float32 over this many rows (2²⁴).
EXACT_BYTE_ROWS = 1024


class Accumulator:
    """What both kinds of accumulator share."""

    def __init__(self, scatter: Strip, track_extremes: bool) -> None:
        self.scatter = scatter
        self.extremes = (
            np.full((2, scatter.size), [[np.inf], [-np.inf]]) if track_extremes else None
        )

    def add(self, rows: np.ndarray) -> bool:
        """Count the rows, or none of them (and say so) if their sums are not finite."""
        raise NotImplementedError

    def moments(self) -> Moments:
        """The moments so far. They may share memory with this accumulator until the next add."""
        raise NotImplementedError

    def _track(self, rows: np.ndarray) -> None:
        if self.extremes is not None:
            self.extremes = widest(self.extremes, np.stack([rows.min(axis=0), rows.max(axis=0)]))


class TileAccumulator(Accumulator):
    """Shifts rows to near their mean in a tile, multiplies it, and adds the product in float64."""

    def __init__(
        self, scatter: Strip, track_extremes: bool, precision: np.dtype, tile_rows: int, edge: int
    ) -> None:
        super().__init__(scatter, track_extremes)
        size = scatter.size
        self._tile_rows, self._multiply = tile_rows, Multiplier(edge)
        self._tile = np.empty((tile_rows + PROBE_ROWS, size), precision)
        self._filled = 0
        self._shift, self._sums = np.zeros(size, precision), np.zeros(size)
        self._settled = Centre(0, np.zeros(size), np.zeros(size))
        self._unsettled: list[Centre] = []
        self._probes = probe_vectors(PROBES, size) if precision == np.float32 else None
        self._probed = np.zeros((PROBES, size))  # probes @ scatter, reached another way

    def add(self, rows: np.ndarray) -> bool:
        if self._filled + len(rows) > self._tile_rows:
            self._multiply_tile()
        if not self._filled:
            # The tile lies as the rows do, since turning them costs more than centring.
            by_columns, cells = abs(rows.strides[0]) < abs(rows.strides[1]), self._tile.ravel("K")
            self._tile = cells.reshape(self._tile.shape, order="F" if by_columns else "C")
            sample = rows[
                :: max(1, len(rows) // SHIFT_SAMPLE, len(rows) * 16 // self._tile_rows)
            ].astype(np.float64)
            # Relative to one row, so that a constant feature becomes exactly zero.
            self._shift[:] = sample[0] + (sample - sample[0]).mean(axis=0)
            self._subtract = Shift(self._shift)
        self._subtract(rows, self._tile[self._filled : self._filled + len(rows)])
        sums = self._sum_and_probe(len(rows))
        if not np.isfinite(sums[0]).all():
            return False
        self._sums += sums[0]
        if self._probes is not None:
            self._probed += sums[1:]
        self._filled += len(rows)
        self._track(rows)
        return True

    def moments(self) -> Moments:
        self._multiply_tile()
        self._settle()
        moments = Moments(self._settled, self.scatter, extremes=self.extremes)
        if self._probes is None:
            return moments
        # Each strip answers for its own columns of the probe, so strips' errors add up.
        own = slice(self.scatter.start, self.scatter.stop)
        rounding = np.zeros_like(self._probed)
        self.scatter.multiply(self._probes, rounding)
        rounding[:, own] -= self._probed[:, own]
        return replace(moments, rounding=rounding)

    def _sum_and_probe(self, count: int) -> np.ndarray:
        """Column sums of the rows just shifted; in float32, followed by (probes @ tᵀ) @ t."""
        rows = self._tile[self._filled :]
        if self._probes is None:
            return (np.ones(count) @ rows[:count])[None]
        groups = -(-count // PROBE_ROWS)
        rows[count : groups * PROBE_ROWS] = 0
        grouped = rows[: groups * PROBE_ROWS].reshape(groups, PROBE_ROWS, -1)
        weights = np.ones((groups, 1 + PROBES, PROBE_ROWS), np.float32)
        np.matmul(self._probes, grouped.mT, out=weights[:, 1:])
        return (weights @ grouped).sum(axis=0, dtype=np.float64)

    def _multiply_tile(self) -> None:
        if not self._filled:
            return
        tile = self._tile[: self._filled]
        self.scatter.add_product(tile, tile, self._multiply)
        self._unsettled.append(
            Centre(self._filled, self._shift.astype(np.float64), self._sums / self._filled)
        )
        self._filled, self._sums = 0, np.zeros_like(self._sums)
        if len(self._unsettled) == SETTLE_TILES:
            self._settle()

    def _settle(self) -> None:
        """Move the recent tiles' products from their own shifts to the common mean."""
        if not self._unsettled:
            return
        within = np.array([tile.offset * np.sqrt(tile.rows) for tile in self._unsettled])
        self._settled, between = pool([self._settled, *self._unsettled])
        self._unsettled = []
        left, right = np.vstack([-within, between]), np.vstack([within, between])
        self.scatter.add_product(left, right)
        if self._probes is not None:
            self._probed += (self._probes @ left.T) @ right


class ByteAccumulator(Accumulator):
    """For 8-bit rows, whose products float32 forms without any rounding."""

    def __init__(self, scatter: Strip, track_extremes: bool, dtype: np.dtype) -> None:
        super().__init__(scatter, track_extremes)
        self._shift = np.float32(128 if dtype.kind == "u" else 0)
        self._tile = np.empty((EXACT_BYTE_ROWS, scatter.size), np.float32)
        self._ones = np.ones(EXACT_BYTE_ROWS, np.float32)
        self._count, self._sums = 0, np.zeros(scatter.size)

    def add(self, rows: np.ndarray) -> bool:
        for first in range(0, len(rows), EXACT_BYTE_ROWS):
            run = rows[first : first + EXACT_BYTE_ROWS]
            tile = self._tile[: len(run)]
            tile[...] = run  # faster than converting on the way
            tile -= self._shift
            self._sums += self._ones[: len(run)] @ tile
            self.scatter.add_product(tile, tile)
        self._count += len(rows)
        self._track(rows)
        return True

    def moments(self) -> Moments:
        scatter = replace(self.scatter, data=self.scatter.data.copy())
        # Move to the nearest whole mean while all is still in integers; only the rest rounds.
        whole = np.round(self._sums / max(self._count, 1))
        rest = self._sums - self._count * whole
        scatter.add_product(-np.stack([whole, rest]), np.stack([self._sums, whole]))
        offset = rest / max(self._count, 1)
        scatter.add_product(-rest[None], offset[None])
        centre = Centre(self._count, whole + self._shift, offset)
        return Moments(centre, scatter, extremes=self.extremes)
