"""Progress on stderr: bars on a terminal, and plain lines in a log."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from pcadist.progress import Advance, Listener

LINE_SECONDS = 10


def listener() -> Listener:
    return _bar if sys.stderr.isatty() else _lines


@contextmanager
def _lines(label: str, total: int | None) -> Iterator[Advance]:
    began = said = time.monotonic()
    done = 0

    def say(text: str) -> None:
        print(f"{label}: {text}", file=sys.stderr, flush=True)

    def advance(amount: int) -> None:
        nonlocal done, said
        done += amount
        if time.monotonic() - said > LINE_SECONDS:
            said = time.monotonic()
            say(f"{f'{done / total:.0%}' if total else f'step {done}'} after {said - began:.0f} s")

    say(f"{total:,} to go" if total else "started")
    yield advance
    say(f"done in {time.monotonic() - began:.1f} s")


@contextmanager
def _bar(label: str, total: int | None) -> Iterator[Advance]:
    from rich import progress
    from rich.console import Console

    columns = (
        progress.TextColumn("{task.description:<22}"),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeRemainingColumn(elapsed_when_finished=True),
    )
    with progress.Progress(*columns, console=Console(stderr=True), refresh_per_second=4) as bars:
        task = bars.add_task(label, total=total)
        yield lambda amount: bars.advance(task, amount)
        bars.update(task, total=total or 1, completed=total or 1)
