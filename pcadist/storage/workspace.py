"""The place beside a target where one job at a time keeps its checkpoints and stages its result."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from pcadist.errors import InputError
from pcadist.storage.artefacts import Shelf
from pcadist.storage.folder import LOCK_FILE, Buffer, Folder

WORK_SUFFIX = ".pcadist-work"
JOURNAL = "publishing.json"


def work_folder(target: Folder) -> Folder:
    return target.parent / (target.name + WORK_SUFFIX)


def _create(folder: Folder, target: Folder) -> None:
    try:
        folder.create()
    except OSError as error:
        raise InputError(
            f"{target} cannot be written: {error.strerror} ({error.filename}). "
            "Choose a place where you can create files."
        ) from error


@dataclass(frozen=True)
class Workspace:
    folder: Folder
    target: Folder
    check_lock: Callable[[], None]

    def shelf(self, name: str) -> Shelf:
        (self.folder / name).create()
        return Shelf(self.folder / name)

    def stage(self, key: str) -> Folder:
        """Where to build the result of this key. What other keys left here is dropped."""
        name = f"staged-{key}"
        for other in self.folder.children():
            if other.startswith("staged-") and other != name:
                (self.folder / other).clear()
        (self.folder / name).create()
        return self.folder / name

    def publish(self, staged: Folder) -> None:
        """Replace the target. Once the journal is written, any later job here will finish this."""
        staged.make_durable()
        self.check_lock()
        self.folder.write_json(JOURNAL, {"staged": staged.name})
        self.finish_publication()

    def publish_file(self, place: Folder, pieces: Iterable[Buffer]) -> None:
        self.check_writable(place)
        self.check_lock()
        place.parent.write_stream(place.name, pieces)

    def check_writable(self, place: Folder) -> None:
        """For a file that is published beside the target, or elsewhere."""
        _create(place.parent, place)
        place.parent.drop_temporaries(place.name)

    def finish_publication(self) -> None:
        if self.folder.holds(JOURNAL):
            staged = self.folder / self.folder.read_json(JOURNAL)["staged"]
            self.target.replace_with(staged, self.check_lock)
            self.folder.delete([JOURNAL])

    def sweep(self) -> None:
        self.check_lock()
        self.folder.keep_only([LOCK_FILE])


@contextmanager
def workspace(target: Folder, wait: float, folder: Folder | None = None) -> Iterator[Workspace]:
    """Hold the target's workspace. Success empties it; failure keeps the work that was finished."""
    folder = folder or work_folder(target)
    _create(folder, target)
    with folder.lock(wait) as check_lock:
        work = Workspace(folder, target, check_lock)
        work.finish_publication()
        try:
            yield work
        except InputError:
            if all(entry.key == LOCK_FILE for entry in folder.walk()):
                work.sweep()
            raise
        work.sweep()
