"""Which stored summaries still describe the source, and which rows they leave uncovered."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from pcadist.plan.passes import Span
from pcadist.sources.base import Source
from pcadist.storage.artefacts import make_key


@dataclass(frozen=True)
class Recipe:
    """All, beside the rows, that decides a segment's moments."""

    steps: tuple[str, ...]
    skip: bool
    extremes: bool
    diagonal: bool = False
    epoch: int = 0  # raised to disown every summary stored so far

    def name(self, source: Source, strip: Span, rows: Span, precision: int) -> str:
        key = make_key(vars(self), source.key(*rows))
        return "-".join(map(str, ["moments", *strip, *rows, precision, key]))


class Segment(NamedTuple):
    rows: Span
    name: str | None  # of its stored moments; None if it is yet to be read


def cover(
    source: Source, recipe: Recipe, strip: Span, precision: int, names: Iterable[str]
) -> list[Segment]:
    """All the rows in order, as valid stored segments and the gaps between them.

    `precision` is the bytes of a float; stored moments of that precision or better will do.
    """
    stored = defaultdict(list)
    for name in names:
        fields = name.split("-")
        if len(fields) == 7 and fields[0] == "moments" and all(map(str.isdecimal, fields[1:6])):
            top, bottom, start, stop, exactness = map(int, fields[1:6])
            if (top, bottom) == strip and exactness >= precision and start < stop <= source.rows:
                stored[start].append((exactness, stop, name))
    segments, position = [], 0
    for start in sorted(stored):
        if start < position:
            continue
        for exactness, stop, name in sorted(stored[start], reverse=True):
            if name == recipe.name(source, strip, (start, stop), exactness):
                segments += [Segment((position, start), None), Segment((start, stop), name)]
                position = stop
                break
    segments.append(Segment((position, source.rows), None))
    return [segment for segment in segments if segment.rows[0] < segment.rows[1]]


def precision_of(name: str) -> int:
    return int(name.split("-")[5])
