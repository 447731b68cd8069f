"""The failures that pcadist explains. Each message says what, where and what to do."""

import importlib
from types import ModuleType


class PcadistError(Exception):
    """A job could not finish, through no fault of its input."""

    exit_status = 1


class InputError(PcadistError, ValueError):
    """The data, a file or an option is wrong."""

    exit_status = 2


class AmbiguousIdsError(InputError):
    """Several columns could name the rows. A job that can do without ids may go on."""


class StorageError(PcadistError):
    """An object store refused a request, or stopped answering."""


class SourceChangedError(PcadistError):
    """Rows were rewritten between the listing and the end of the job."""

    @classmethod
    def at(cls, place: str) -> "SourceChangedError":
        return cls(
            f"{place} changed while the job was running, so nothing was published. "
            "Run the command again once the source is at rest."
        )


class PrecisionError(PcadistError):
    """The arithmetic in use cannot keep the accuracy guarantee on this data."""


class DamagedArtefactError(PcadistError):
    """A stored intermediate result is unreadable. Delete it, and it can be made again."""

    def __init__(self, message: str, name: str) -> None:
        super().__init__(message, name)
        self.name = name

    def __str__(self) -> str:
        return str(self.args[0])


def require(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or name the command that installs it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise InputError(
            f"This needs {module}, which cannot be imported ({error}). Install the extra "
            f'pcadist[{extra}]: in a checkout of pcadist, run pip install ".[{extra}]"'
        ) from error
