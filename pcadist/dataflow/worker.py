"""What runs inside a cluster's workers, apart from the tasks themselves."""

import hashlib
import secrets
import threading
from collections.abc import Callable, Sequence
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

import pcadist
from pcadist.dataflow.threads import blas
from pcadist.errors import PcadistError
from pcadist.storage import Folder
from pcadist.storage.artefacts import Shelf

_once = threading.Lock()


@cache
def build() -> str:
    """The version, and a hash of the code: two checkouts of one version may differ."""
    digest = hashlib.sha256()
    for path in sorted(Path(pcadist.__file__).parent.rglob("*.py")):
        digest.update(path.read_bytes())
    return f"{pcadist.__version__}+{digest.hexdigest()[:8]}"


@cache
def _gate(threads: int) -> threading.Semaphore:
    return threading.Semaphore(threads)


class _SingleThreadedBlas:
    """Holds BLAS to one thread while any of our tasks runs. A worker with no nanny has no limit."""

    def __init__(self) -> None:
        self._running, self._lock = 0, threading.Lock()

    def __enter__(self) -> None:
        with self._lock:
            if not self._running:
                self._limit = blas().limit(limits=1)
            self._running += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._running -= 1
            if not self._running:
                self._limit.restore_original_limits()


_single_threaded_blas = _SingleThreadedBlas()


def guard(expected: str, threads: int, function: Callable[..., Any], *arguments: Any) -> Any:
    """Run a task, with no more at once than the plan has memory for."""
    if build() != expected:  # this worker joined after the checks
        raise PcadistError(
            f"A worker that joined runs pcadist {build()}, and the driver {expected}. "
            "Install the same pcadist everywhere."
        )
    with _once:
        gate = _gate(threads)
    with gate, _single_threaded_blas:
        return function(*arguments)


@lru_cache(maxsize=1)
def _load(kind: Any, shelf: Shelf, name: str) -> Any:
    return kind.from_arrays(shelf.get(name))


def fetch_shared(kind: Any, shelf: Shelf, name: str) -> Any:
    with _once:
        return _load(kind, shelf, name)


def find_obstacle(sources: Sequence[Folder], folder: Folder | None, marker: str) -> str | None:
    """Why this worker could not take part, if it could not."""
    doing = ""
    try:
        for source in sources:
            doing = f"see the source {source}"
            if not source.is_taken():
                return f"cannot {doing}"
        if folder:
            doing = f"see the output's work folder {folder}"
            # A folder of this name on the worker's own disk would lack the driver's marker.
            if not folder.holds(marker):
                return f"cannot {doing}"
            doing = f"write to {folder}"
            own = f"{marker}-{secrets.token_hex(4)}"
            folder.write(own, b"!")
            folder.delete([own])
    except (OSError, PcadistError) as error:
        return f"cannot {doing} ({error})"
    return None
