"""The public functions. Keyword options are the CLI's flags, with underscores for hyphens."""

from typing import Any

from pcadist.errors import InputError
from pcadist.jobs.result import Result
from pcadist.linalg.moments import Moments
from pcadist.model import Model
from pcadist.options import Path, bind
from pcadist.registry import job


def _call(name: str, *arguments: Any, **options: Any) -> Result:
    result: Result = bind(job(name), *arguments, **options)()
    return result


def fit(source: Any, model: Path | None = None, **options: Any) -> Model:
    """Fit a model to a path, URL, NumPy, Zarr or Dask array. Given `model`, save it there."""
    if options.get("dry_run"):
        raise InputError("fit returns a model. For a plan, call reduce(..., dry_run=True).")
    result = _call("fit", source, model, **options)
    result.warn()
    assert result.model
    return result.model


def moments(source: Any, **options: Any) -> Moments:
    """The count, mean, covariance and correlation of the rows, in float64."""
    from pcadist.jobs import fitting

    return bind(fitting.moments, source, **options)()


def reduce(source: Any, out: Path, **options: Any) -> Result:
    """Fit a model and project the source with it."""
    return _call("reduce", source, out, **options)


def project(model: Model | Path, source: Any, out: Path, **options: Any) -> Result:
    """Project a source with a fitted model; `components=` crops it."""
    return _call("project", model, source, out, **options)


def reconstruct(model: Model | Path, reduced: Any, out: Path, **options: Any) -> Result:
    """Back-project reduced rows."""
    return _call("reconstruct", model, reduced, out, **options)


def reindex(source: Any, index: Path, **options: Any) -> Result:
    """Bring an index up to date with its source, reading only what changed."""
    return _call("reindex", source, index, **options)


def ingest(source: Any, archive: Path, **options: Any) -> Result:
    """Copy a source, or a list of paths, to a checksummed archive; `append=True` adds to one."""
    return _call("ingest", source, archive, **options)


def remove(archive: Path, ids: Any, **options: Any) -> Result:
    """Delete the rows with these names: a list, or a file with one on each line."""
    return _call("remove", archive, ids=ids, **options)


def describe(images: Path, archive: Path, **options: Any) -> Result:
    """Turn a folder of pictures into an archive of descriptors."""
    return _call("describe", images, archive, **options)


def search(index: Path, queries: Any, **options: Any) -> Result:
    """The exact nearest neighbours of pictures or raw descriptors."""
    return _call("search", index, queries, **options)


def evaluate(source: Any, **options: Any) -> Result:
    """Retrieval quality against the number of components and whitening."""
    return _call("evaluate", source, **options)


def report(model: Model | Path, page: Path, **options: Any) -> Result:
    """Write one HTML page about a model, an output or an index."""
    return _call("report", model, page, **options)


def convert(model: Model | Path, out: Path, **options: Any) -> Result:
    """Convert a model between the files of pcadist, OpenCV and faiss."""
    return _call("convert", model, out, **options)


def info(path: Path, **options: Any) -> Result:
    """What a model, an output, an archive, an index or any source holds."""
    return _call("info", path, **options)


def verify(path: Path, **options: Any) -> Result:
    """Read something in full, and raise InputError unless it is whole."""
    return _call("verify", path, **options)
