"""report: a model's spectrum, components, data and history on one page."""

import io
from collections.abc import Callable
from operator import methodcaller
from typing import Any

import numpy as np

from pcadist.dataflow.lookups import gather
from pcadist.errors import require
from pcadist.jobs.context import start_job
from pcadist.jobs.inspecting import history_of, kind_of, model_details
from pcadist.jobs.result import Result
from pcadist.model import Model, load
from pcadist.options import Path, ReadOptions, RunOptions
from pcadist.plan.passes import FLOAT64
from pcadist.retrieval import pages
from pcadist.retrieval.describers import Pixels, describer_of
from pcadist.retrieval.index import open_index
from pcadist.retrieval.pictures import encode
from pcadist.sources.base import Source
from pcadist.sources.derived import ModelledSource
from pcadist.sources.subsets import OnlyRows
from pcadist.storage import locate
from pcadist.storage.index import IndexFolder

# Runs of rows spread over the source: single rows would each cost a chunk.
SCATTER_RUNS, SCATTER_RUN_ROWS = 50, 100
INK = "#1f6fb2"


def report(model: Model | Path, page: Path, *, source: Any = None, read: ReadOptions) -> Result:
    require("matplotlib", "report")
    place, kind = (
        pages.check_page(page),
        "model" if isinstance(model, Model) else kind_of(locate(model)),
    )
    index = (
        open_index(model) if kind in ("index", "reduced") and not isinstance(model, Model) else None
    )
    fitted = model if isinstance(model, Model) else index.model if index else load(model)
    history = history_of(IndexFolder(locate(str(model)))) if kind == "index" else []
    with start_job(RunOptions(threads=1), None) as job:
        points = None
        if source is not None:
            rows = _sample(job.open(source, read, ids="unused"))
            points = gather(
                job.runner,
                ModelledSource(rows, fitted, job.share(fitted), dtype=FLOAT64, skip=True),
            )
        elif index:
            points = gather(job.runner, _sample(job.open(index.place, ReadOptions())))
        description = fitted.provenance.get("description")
        describer = describer_of(description, model) if description else None
        sections = {
            "Variance": _spectrum(fitted),
            "Components": _pictures(fitted, describer)
            if isinstance(describer, Pixels)
            else _loadings(fitted),
            "Data": {} if points is None else _scatter(points),
            "Drift": _drift(history) if history else {},
        }
        provenance = model_details(fitted)["provenance"]
        pages.write(
            place,
            "report.html",
            model=fitted,
            sections=sections,
            history=history,
            provenance=provenance,
            as_pictures=isinstance(describer, Pixels),
        )
        return job.result("report", fitted, page=str(place))


def _sample(rows: Source) -> Source:
    starts = np.linspace(0, rows.rows, SCATTER_RUNS, endpoint=False).astype(np.int64)
    return OnlyRows(
        rows, np.unique(np.add.outer(starts, np.arange(SCATTER_RUN_ROWS)).clip(max=rows.rows - 1))
    )


def _chart(
    title: str, across: str, up: str, draw: Callable[[Any], Any], *, counts: bool = True
) -> dict[str, str]:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(6, 3.4), dpi=160, layout="constrained")
    axes = figure.add_subplot(title=title, xlabel=across, ylabel=up)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
    axes.xaxis.get_major_locator().set_params(integer=counts, min_n_ticks=1)
    draw(axes)
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", metadata={"Software": None})
    return {title: pages.data_url(buffer.getvalue(), "png")}


def _spectrum(model: Model) -> dict[str, str]:
    numbers, rank = np.arange(1, model.n_components + 1), model.rank
    style = {"color": INK, "marker": "." if model.n_components <= 64 else None}
    charts = _chart(
        "Spectrum", "Component", "Eigenvalue",
        lambda axes: axes.semilogy(numbers[:rank], model.eigenvalues[:rank], **style) if rank else None,
    )  # fmt: skip

    def cumulative(axes: Any) -> None:
        axes.plot(numbers, 100 * np.cumsum(model.explained_variance_ratio), **style)
        axes.set_ylim(0, 102)

    if model.n_samples:
        charts |= _chart("Cumulative variance", "Components kept", "Retained (%)", cumulative)
    return charts


def _loadings(model: Model) -> dict[str, str]:
    charts: dict[str, str] = {}
    for number, component in enumerate(model.components[:4], 1):
        charts |= _chart(
            f"Component {number}",
            "Feature",
            "Weight",
            methodcaller("plot", component, color=INK, linewidth=0.8),
        )
    return charts


def _pictures(model: Model, pixels: Pixels) -> dict[str, str]:
    images = {"Mean": pixels.draw(model.mean, stretch=bool(model.normalize))}
    for number, component in enumerate(model.components[:13], 1):
        images[f"Component {number}"] = pixels.draw(component, stretch=True)
    return {name: pages.data_url(encode(image, "png"), "png") for name, image in images.items()}


def _scatter(points: np.ndarray) -> dict[str, str]:
    title = f"{len(points):,} rows, as projected"
    if points.shape[1] == 1:
        draw = methodcaller("hist", points[np.isfinite(points)], bins=40, color=INK)
        return _chart(title, "Output 1", "Rows", draw, counts=False)
    draw = methodcaller("scatter", *points.T[:2], s=5, alpha=0.45, color=INK, linewidths=0)
    return _chart(title, "Output 1", "Output 2", draw, counts=False)


def _drift(history: list[dict[str, Any]]) -> dict[str, str]:
    def draw(axes: Any) -> None:
        numbers = np.array([each["generation"] for each in history])
        drifts = np.array([each["drift"] for each in history], float)
        refits = np.array([each["refit"] for each in history])
        axes.plot(numbers, drifts, marker=".", color=INK, clip_on=False)
        axes.plot(
            numbers[refits],
            np.nan_to_num(drifts[refits]),
            "o",
            color="#d1495b",
            label="new model",
            clip_on=False,
        )
        axes.set_ylim(0, max(0.01, 1.1 * np.nan_to_num(drifts).max()))
        axes.legend(frameon=False)

    return _chart(
        "Drift of the model in service", "Generation", "Share a refit would win back", draw
    )
