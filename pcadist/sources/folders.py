"""Which files a folder or a glob stands for."""

import re
from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase
from pathlib import PurePosixPath

from pcadist.errors import InputError
from pcadist.sources.binary import BINS, VECS
from pcadist.storage import Folder, locate
from pcadist.storage.workspace import JOURNAL, WORK_SUFFIX, work_folder

HDF5 = (".h5", ".hdf5", ".hdf", ".he5")
PARQUET = (".parquet", ".pq")
TABLES = (".csv", ".tsv", ".tab")
PLAIN_TEXT = (".txt", ".dat")  # which a folder may also hold as notes
ENDINGS = (".npy", ".npz", *VECS, *BINS, *HDF5, ".mat", *PARQUET, *TABLES, *PLAIN_TEXT)
_NOTES = re.compile(r"(readme|source|notes?|.*licen[cs]e.*)\.txt", re.I)


def ending(place: Folder) -> str:
    return PurePosixPath(place.name).suffix.lower()


def in_natural_order(names: Iterable[str]) -> list[str]:
    from natsort import natsorted, ns

    return natsorted(sorted(names), alg=ns.IGNORECASE)


def is_zarr(place: Folder) -> bool:
    return any(map(place.holds, ("zarr.json", ".zarray", ".zgroup")))


def visible_children(folder: Folder) -> list[str]:
    names = (name for name in folder.children() if not name.startswith(".") and name != "__MACOSX")
    return in_natural_order(name for name in names if not name.endswith(WORK_SUFFIX))


def expand(pattern: str) -> list[Folder]:
    """The places that a path, a URL or a glob of either names."""
    place = locate(pattern)
    if place.is_taken():
        return [place]
    if wildcard := re.search(r"[*?\[]", place.url):
        cut = place.url.rindex("/", 0, wildcard.start())
        if found := list(_match(locate(place.url[:cut] or "/"), place.url[cut + 1 :].split("/"))):
            return found
        raise InputError(f"No file matches {pattern}. Check the pattern.")
    raise absent(place, pattern)


def absent(place: Folder, name: str) -> InputError:
    if work_folder(place).holds(JOURNAL):
        return InputError(
            f"{name} is being replaced, or that was interrupted. Run that command again."
        )
    return InputError(f"{name} does not exist, or is an empty folder. Check the path.")


def _match(folder: Folder, parts: list[str]) -> Iterator[Folder]:
    if not parts:
        yield locate(folder.url)
        return
    if parts[0] == "**":
        yield from _match(folder, parts[1:] or ["*"])
    for name in visible_children(folder):
        if parts[0] == "**":
            yield from _match(folder / name, parts)
        elif fnmatchcase(name, parts[0]):
            yield from _match(folder / name, parts[1:])


def descriptor_files(folder: Folder) -> list[Folder]:
    """The descriptor files and Zarr arrays in a folder and below it, in natural order."""
    found = list(_search(folder))
    found = [place for place in found if ending(place) not in PLAIN_TEXT] or found
    if not found:
        raise InputError(
            f"{folder} is no Zarr array or group, and holds no descriptor files "
            f"({', '.join(ENDINGS)}). Check the path; for pictures, use pcadist describe."
        )
    return found


def _search(folder: Folder) -> Iterator[Folder]:
    for name in visible_children(folder):
        place = folder / name
        if folder.holds(name):
            if ending(place) in ENDINGS and not _NOTES.fullmatch(name):
                yield place
        elif is_zarr(place):
            yield place
        else:
            yield from _search(place)
