"""Labels: rows that share one are relevant to each other."""

import csv
import os
from itertools import product
from pathlib import PurePosixPath
from typing import Any
from unicodedata import normalize

import numpy as np

from pcadist.errors import InputError
from pcadist.sources.base import Source, as_names
from pcadist.sources.files import File
from pcadist.sources.folders import ending
from pcadist.sources.names import read_names
from pcadist.storage import locate

FROM_ID = {
    "folder": lambda name: str(PurePosixPath(name).parent),
    "name": lambda name: PurePosixPath(name).stem,
    "id": str,
}


def label_numbers(labels: Any, rows: Source) -> np.ndarray:
    """A number for each row; equal labels get equal numbers."""
    ids = rows.ids.to_array()[:, 0].tolist() if rows.ids else None
    if not isinstance(labels, str | os.PathLike):
        names = read_names(labels)
    elif labels in FROM_ID and not locate(labels).is_file():
        if ids is None:
            raise InputError(
                f"--labels {labels} needs ids, and {rows.name} has none. Give a file of labels."
            )
        names = list(map(FROM_ID[str(labels)], ids))
    elif ending(place := locate(labels)) == ".npy" and place.is_file():
        with File(place).open("a .npy file") as stream:
            names = as_names(np.lib.format.read_array(stream, allow_pickle=False))[:, 0].tolist()
    else:
        lines = read_names(labels)
        names = _by_id(lines, ids, labels) or lines
    if len(names) != rows.rows:
        raise InputError(
            f"--labels has {len(names)} labels, and {rows.name} has {rows.rows} rows. Give one "
            "label on each line with no header, or lines of id,label."
        )
    return np.unique(np.array(names, object), return_inverse=True)[1]


def _by_id(lines: list[str], ids: list[str] | None, file: Any) -> list[str] | None:
    """The labels in the order of the ids, if the lines are pairs of id and label."""
    # macOS spells the accents in file names otherwise than editors do.
    lines, ids = ([normalize("NFC", text) for text in texts] for texts in (lines, ids or []))
    for (key, value), delimiter in product([(0, 1), (1, 0)] if ids else [], ",;\t "):
        rows = csv.reader(lines, delimiter=delimiter)
        pairs = {cells[key].strip(): cells[value].strip() for cells in rows if cells[1:]}
        if not pairs.keys().isdisjoint(ids):
            if missing := [name for name in ids if name not in pairs]:
                raise InputError(
                    f"{file} has no label for {len(missing):,} of the rows, such as "
                    f"{missing[0]!r}. Label every row."
                )
            return [pairs[name] for name in ids]
    return None
