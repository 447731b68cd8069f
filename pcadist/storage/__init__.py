"""Where bytes live: disks and object stores, keyed artefacts, the array writer, publication."""

import os

from pcadist.storage.disk import DiskFolder
from pcadist.storage.folder import Folder

__all__ = ["INDEX_MARKER", "Folder", "locate"]

INDEX_MARKER = "pcadist-index.json"


def locate(path: str | os.PathLike[str] | Folder) -> Folder:
    """The place that a path or URL names, in a form that means the same on any worker."""
    if isinstance(path, Folder):
        return path
    text = os.fspath(path).removeprefix("file://")
    if "://" not in text:
        return DiskFolder(os.path.realpath(os.path.expanduser(text)))
    from pcadist.storage.bucket import BucketFolder

    return BucketFolder.from_url(text)
