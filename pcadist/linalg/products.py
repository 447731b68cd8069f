"""Large matrix products in fewer multiplications, by Winograd's form of Strassen's method.

Each level saves an eighth and rounds about three times as much, so this serves only float32 fits,
whose rounding is measured afterwards.
"""

import numpy as np

# Halving a smaller product costs more in additions than it saves.
SMALLEST = 800


def working_cells(edge: int, depth: int) -> int:
    """The numbers held while multiplying `edge` rows by as many, `depth` long."""
    return (2 * edge * depth + 4 * edge**2) // 3


class Multiplier:
    """For one thread. It reuses its buffers, since fresh memory would cost what is saved."""

    def __init__(self, edge: int = 0) -> None:
        """`edge` is the largest block to form by Strassen's method; 0 for plain products."""
        self.edge = edge
        self._buffers: dict[tuple[str, int], np.ndarray] = {}

    def __call__(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        """left @ rightᵀ, valid until the next call."""
        out = self._buffer("out", 0, (len(left), len(right)), left)
        with np.errstate():
            np.setbufsize(SMALLEST // 2)  # NumPy copies rows that are shorter than its buffer
            self._multiply(left, right, out, 0)
        return out

    def plainly(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        """The same in one call, which is syrk if both are one array."""
        out = self._buffer("out", 0, (len(left), len(right)), left)
        return np.matmul(left, right.T, out=out)

    def _buffer(
        self, name: str, level: int, shape: tuple[int, int], like: np.ndarray
    ) -> np.ndarray:
        key, size = (name + like.dtype.char, level), shape[0] * shape[1]
        if key not in self._buffers or len(self._buffers[key]) < size:
            self._buffers[key] = np.empty(size, like.dtype)
        by_columns = name != "out" and like.strides[0] < like.strides[1]
        return self._buffers[key][:size].reshape(shape, order="F" if by_columns else "C")

    def _multiply(self, left: np.ndarray, right: np.ndarray, out: np.ndarray, level: int) -> None:
        m, n, k = len(left) // 2, len(right) // 2, left.shape[1] // 2
        if not self.edge or 2 * min(m, n, k) < SMALLEST:
            np.matmul(left, right.T, out=out)
            return
        a11, a12, a21, a22 = (left[r : r + m, c : c + k] for r in (0, m) for c in (0, k))
        b11, b21, b12, b22 = (right[r : r + n, c : c + k] for r in (0, n) for c in (0, k))
        c11, c12, c21, c22 = (out[r : r + m, c : c + n] for r in (0, m) for c in (0, n))
        level += 1
        s, t = self._buffer("s", level, (m, k), left), self._buffer("t", level, (n, k), right)
        first = self._buffer("out", level, (m, n), left)

        self._multiply(np.subtract(a11, a21, out=s), np.subtract(b22, b12, out=t), c21, level)
        self._multiply(np.add(a21, a22, out=s), np.subtract(b12, b11, out=t), c22, level)
        self._multiply(np.subtract(s, a11, out=s), np.subtract(b22, t, out=t), c12, level)
        self._multiply(np.subtract(a12, s, out=s), b22, c11, level)
        self._multiply(a11, b11, first, level)
        c12 += first
        c21 += c12
        c12 += c22
        c22 += c21
        c12 += c11
        self._multiply(a22, np.subtract(t, b21, out=t), c11, level)
        c21 -= c11
        self._multiply(a12, b21, c11, level)
        c11 += first

        # What halving an odd size left over.
        if left.shape[1] % 2:
            for row, value in zip(out[: 2 * m], left[:, -1], strict=False):
                row[: 2 * n] += value * right[: 2 * n, -1]
        out[2 * m :] = left[2 * m :] @ right.T
        out[:, 2 * n :] = left @ right[2 * n :].T
