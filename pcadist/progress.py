"""How a job tells whoever started it how far it is. By default nobody listens."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar

Advance = Callable[[int], None]
Listener = Callable[[str, int | None], AbstractContextManager[Advance]]


@contextmanager
def _silent(label: str, total: int | None) -> Iterator[Advance]:
    yield lambda amount: None


listener: ContextVar[Listener] = ContextVar("pcadist.progress", default=_silent)


def phase(label: str, total: int | None = None) -> AbstractContextManager[Advance]:
    """A stretch of work; call what this yields with each amount finished."""
    return listener.get()(label, total or None)


@contextmanager
def reported_to(new: Listener) -> Iterator[None]:
    token = listener.set(new)
    try:
        yield
    finally:
        listener.reset(token)


def silenced() -> AbstractContextManager[None]:
    return reported_to(_silent)
