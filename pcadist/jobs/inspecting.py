"""Saying what a path holds."""

import zipfile
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from pcadist.jobs.context import start_job
from pcadist.jobs.result import Result
from pcadist.model import MODEL_FILE, Model, load
from pcadist.options import Path, ReadOptions, RunOptions
from pcadist.sources.folders import ENDINGS, ending
from pcadist.storage import Folder, locate
from pcadist.storage.arrays import DESCRIPTORS, read_facts
from pcadist.storage.index import IndexFolder

_HISTORY = (
    "generation created rows rows_skipped model_id refit drift whitening_drift source "
    "source_digest versions"
)


def kind_of(place: Folder) -> str:
    """index, archive, reduced, reconstructed, model, or source for what others wrote."""
    if IndexFolder(place).exists():
        return "index"
    if not place.is_file():
        kind = read_facts(place).get("kind")
        return kind if kind in ("archive", "reduced", "reconstructed") else "source"
    if ending(place) == ".npz":
        with suppress(zipfile.BadZipFile), place.parent.open(place.name) as file:
            members = set(zipfile.ZipFile(file).namelist())
            return "model" if {"metadata.npy", "components.npy"} <= members else "source"
    return "source" if ending(place) in set(ENDINGS) - {".npz"} else "model"


def info(path: Path, *, read: ReadOptions) -> Result:
    place = locate(path)
    kind, model = kind_of(place), None
    facts: dict[str, Any] = {"kind": kind, "path": str(place)}
    with start_job(RunOptions(threads=1), None) as job:
        if kind == "index":
            index = IndexFolder(place)
            commit = index.in_service()
            facts |= {name: commit[name] for name in ("generation", "rows", "dtype", "has_ids")}
            facts |= {name: str(place / commit[name]) for name in ("vectors", "model")}
            facts["history"], model = history_of(index), load(place / commit["model"])
        elif kind == "model":
            model = load(place)
            facts["rows"] = model.n_samples
        else:
            rows = job.open(path, read)
            facts |= {"rows": rows.rows, "shape": [rows.rows, rows.width], "dtype": rows.dtype.name}
            facts |= {
                "has_ids": bool(rows.ids),
                "blocks": len(rows.blocks.tokens),
                "digest": rows.key(),
            }
            if kind in ("reduced", "reconstructed"):
                model = load(place / MODEL_FILE)
                facts |= {
                    name: read_facts(place)[name] for name in ("source", "source_digest", "created")
                }
            else:
                facts |= {"dimensions": rows.width, "description": _brief(rows.description)}
            if kind == "archive":
                facts["removals"] = read_facts(place / DESCRIPTORS)["removals"]
        return job.result("info", model, **facts, **(model_details(model) if model else {}))


def history_of(index: IndexFolder) -> list[dict[str, Any]]:
    return [
        {name: commit[name] for name in _HISTORY.split()} | {"kept": index.has_vectors(commit)}
        for commit in index.history()
    ]


def model_details(model: Model) -> dict[str, Any]:
    provenance = {name: value for name, value in model.provenance.items() if name != "key"}
    provenance["description"] = _brief(provenance.get("description"))
    return {"eigenvalues": model.eigenvalues.tolist(), "provenance": provenance}


def _brief(description: Mapping[str, Any] | None) -> dict[str, Any] | None:
    if description is None:
        return None
    return {name: value for name, value in description.items() if name != "vocabulary"}
