"""Exact PCA for archives of image descriptors too large for memory.

Names are imported on first use, so that serving a model needs only NumPy.
"""

import importlib
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

_HOMES = {
    "api": "convert describe evaluate fit info ingest moments project reconstruct reduce reindex "
    "remove report search verify",
    "errors": "InputError PcadistError",
    "jobfile": "run",
    "jobs.result": "Result",
    "linalg.moments": "Moments",
    "model": "Model load",
    "retrieval.index": "Index open_index",
}
_HOME_OF = {name: home for home, names in _HOMES.items() for name in names.split()}
__all__ = list(_HOME_OF)

if TYPE_CHECKING:
    from pcadist.api import *  # noqa: F403
    from pcadist.errors import InputError as InputError
    from pcadist.errors import PcadistError as PcadistError
    from pcadist.jobfile import run as run
    from pcadist.jobs.result import Result as Result
    from pcadist.linalg.moments import Moments as Moments
    from pcadist.model import Model as Model
    from pcadist.model import load as load
    from pcadist.retrieval.index import Index as Index
    from pcadist.retrieval.index import open_index as open_index


def __getattr__(name: str) -> Any:
    if name in ("opencv", "sklearn"):
        return importlib.import_module(f"pcadist.{name}")
    if name not in _HOME_OF:
        raise AttributeError(f"module 'pcadist' has no attribute {name!r}")
    value = globals()[name] = getattr(importlib.import_module(f"pcadist.{_HOME_OF[name]}"), name)
    return value


def __dir__() -> list[str]:
    return [*__all__, "opencv", "sklearn"]
