"""Small questions about a whole source: which rows differ, bear a name, or share one."""

from collections.abc import Collection, Iterator

import numpy as np

from pcadist import progress
from pcadist.dataflow.graph import Runner
from pcadist.dataflow.scan import scan
from pcadist.sources.base import Source, token_of
from pcadist.sources.subsets import Mismatches, OnlyRows

EXAMPLES = 10
# What finding duplicates holds for each name: its hash, twice, and the sort's working space.
BYTES_A_NAME = 64


def read_in_full(runner: Runner, source: Source) -> None:
    scan(runner, "Reading", source, _read)


def _read(part: Source, pieces: Iterator[np.ndarray]) -> None:
    for _ in pieces:
        pass


def take(runner: Runner, source: Source, rows: np.ndarray) -> np.ndarray:
    """The rows with these numbers, which must rise, in memory."""
    return gather(runner, OnlyRows(source, rows))


def gather(runner: Runner, source: Source) -> np.ndarray:
    """All the rows, in memory."""
    with progress.silenced():
        return np.concatenate(scan(runner, "Gathering rows", source, _keep))


def _keep(part: Source, pieces: Iterator[np.ndarray]) -> np.ndarray:
    return np.concatenate([piece.copy() for piece in pieces])


def first_difference(
    runner: Runner, source: Source, other: Source, offset: int = 0, tolerance: float = 0
) -> int | None:
    """The first of the source's rows that is not the one `offset` rows on in `other`."""
    found = scan(runner, "Comparing", Mismatches(source, other, offset, tolerance), _first_flagged)
    return min((row for row in found if row is not None), default=None)


def _first_flagged(part: Source, pieces: Iterator[np.ndarray]) -> int | None:
    first = part.start
    for flags in pieces:
        if flags.any():
            return first + int(flags.argmax())
        first += len(flags)
    return None


def rows_named(runner: Runner, ids: Source, names: Collection[str]) -> dict[int, str]:
    """Each row that bears one of the names, in order."""
    found = scan(runner, "Finding ids", ids, _rows_named, frozenset(names))
    return {row: name for some in found for row, name in some.items()}


def _rows_named(
    part: Source, pieces: Iterator[np.ndarray], wanted: frozenset[str]
) -> dict[int, str]:
    return {row: name for row, name in enumerate(_names(pieces), part.start) if name in wanted}


def _names(pieces: Iterator[np.ndarray]) -> Iterator[str]:
    return (name for piece in pieces for name in piece[:, 0].tolist())


def repeated_names(runner: Runner, ids: Source, first_new: int) -> tuple[int, list[str]]:
    """How many of the names from row `first_new` on belong to another row too; and a few."""
    shares = -(-ids.rows * BYTES_A_NAME * 4 // runner.machine.driver_memory)
    count = 0
    examples: list[int] = []
    for share in range(shares):
        found = scan(runner, "Checking ids", ids, _hashes, share, shares, first_new)
        hashes, counts = np.unique(
            np.concatenate([h for both in found for h in both]), return_counts=True
        )
        repeated = np.intersect1d(hashes[counts > 1], np.concatenate([new for _, new in found]))
        count, examples = count + len(repeated), [*examples, *repeated[:EXAMPLES].tolist()]
    if not count:
        return 0, []
    new = ids.part(first_new, ids.rows)
    names = scan(runner, "Naming duplicates", new, _hashing_to, frozenset(examples[:EXAMPLES]))
    return count, sorted(set().union(*names))


def _hashes(
    part: Source, pieces: Iterator[np.ndarray], share: int, shares: int, first_new: int
) -> list[np.ndarray]:
    hashes = np.fromiter(map(token_of, _names(pieces)), np.uint64, part.rows)
    return [
        each[each % shares == share] for each in np.split(hashes, [max(first_new - part.start, 0)])
    ]


def _hashing_to(part: Source, pieces: Iterator[np.ndarray], hashes: frozenset[int]) -> set[str]:
    return {name for name in _names(pieces) if token_of(name) in hashes}
