"""Finding the descriptors, and the names beside them, in a Zarr array or group."""

from collections.abc import Iterator
from typing import Any

from pcadist.errors import InputError
from pcadist.options import ReadOptions
from pcadist.sources.base import choose_ids, choose_matrix
from pcadist.sources.zarr_array import ZarrSource
from pcadist.sources.zarr_layout import parse_layout, read_metadata
from pcadist.storage import Folder
from pcadist.storage.arrays import DESCRIPTORS, IDS, read_facts


def open_zarr(folder: Folder, metadata: dict[str, Any], options: ReadOptions) -> ZarrSource:
    facts = read_facts(folder)
    if metadata.get("node_type") != "group":
        if options.dataset:
            raise InputError(f"{folder} is a single array, not a group. Leave out --dataset.")
        source = ZarrSource(folder, metadata, options)
        beside = {IDS: _required(folder / IDS)} if facts.get("has_ids") else {}
    else:
        if facts.get("kind") == "archive":
            arrays = {DESCRIPTORS: _required(folder / DESCRIPTORS)}
            if read_facts(folder / DESCRIPTORS).get("has_ids"):
                arrays[IDS] = _required(folder / IDS)
        else:
            arrays = dict(_arrays_below(folder, ""))
        shapes = {name: tuple(each.get("shape", ())) for name, each in arrays.items()}
        usual = DESCRIPTORS if DESCRIPTORS in shapes else None
        name = choose_matrix(str(folder), shapes, options.dataset or usual)
        source = ZarrSource(folder / name, arrays[name], options)
        # While an append commits, an archive's ids are ahead of its descriptors.
        beside = {
            other: arrays[other]
            for other, shape in shapes.items()
            if (shape == (source.rows,) and other.rpartition("/")[0] == name.rpartition("/")[0])
            or (other == IDS and name == usual and len(shape) == 1)
        }
    text = [
        name for name, each in beside.items() if parse_layout(folder / name, each).dtype == object
    ]
    if chosen := choose_ids(str(folder), list(beside), text, options.id_column):
        source.ids = ZarrSource(folder / chosen, beside[chosen], options, names=True)
        if source.ids.rows < source.rows or (source.ids.rows > source.rows and not facts):
            raise InputError(
                f"{folder} has {source.rows} rows but {source.ids.rows} ids. "
                "Restore it from a copy, or pass --id-column none."
            )
        source.ids.stop = source.rows
    source.places = (folder,)
    source.description = facts.get("description")
    source.pictures = source.layout.attributes["pcadist"].get("pictures") if facts else None
    return source


def open_own_array(folder: Folder) -> ZarrSource:
    """One array that pcadist wrote, of numbers or of ids."""
    metadata = _required(folder)
    return ZarrSource(folder, metadata, ReadOptions(), names=metadata.get("data_type") == "string")


def _required(folder: Folder) -> dict[str, Any]:
    if metadata := read_metadata(folder):
        return metadata
    raise InputError(f"{folder}/zarr.json is missing. Restore it from a copy.")


def _arrays_below(folder: Folder, prefix: str) -> Iterator[tuple[str, dict[str, Any]]]:
    for name in folder.children():
        metadata = read_metadata(folder / name)
        if metadata and metadata.get("node_type") == "group":
            yield from _arrays_below(folder / name, f"{prefix}{name}/")
        elif metadata:
            yield prefix + name, metadata
