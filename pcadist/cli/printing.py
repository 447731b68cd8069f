"""A job's result as a few lines for a person."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

Facts = Mapping[str, Any]
SHOWN_IDS = 20


def printable(value: Any) -> str:
    """Users' text, with whatever a terminal would act on spelt out."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in str(value))


def summary(facts: Facts) -> Iterator[str]:
    for step in facts.get("steps", [facts]):
        planned = step.get("dry_run") and "rows_removed" not in step
        yield from map(printable, _plan(step) if planned else _WORDING[step["command"]](step))
        yield from (printable(f"Note: {note}") for note in step["notes"])


def _table(rows: Sequence[Sequence[Any]]) -> Iterator[str]:
    cells = [["-" if cell is None else str(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        yield "  " + "  ".join(map(str.ljust, row, widths)).rstrip()


def _spell(name: str, value: Any) -> str:
    from pcadist.plan.passes import human_bytes

    if isinstance(value, Mapping):
        return (
            ", ".join(
                f"{key}={each}" for key, each in value.items() if each not in (None, "", 0, "none")
            )
            or "defaults"
        )
    if isinstance(value, bool):
        return "yes" if value else "no"
    if name.endswith("_bytes"):
        return human_bytes(value)
    if isinstance(value, float):
        return f"{value:.2%}" if name == "retained_variance" else f"{value:.4g}"
    return f"{value:,}" if isinstance(value, int) else str(value)


def _fields(facts: Facts, names: str = "") -> Iterator[str]:
    """The named facts that are present; by default, all."""
    present = [name for name in names.split() or facts if facts.get(name) is not None]
    return _table(
        [
            (name.removesuffix("_bytes").replace("_", " "), _spell(name, facts[name]))
            for name in present
        ]
    )


def _plan(facts: Facts) -> Iterator[str]:
    yield f"Plan for {facts['command']}; nothing was written."
    sizes = {name: facts.get(name) for name in ("rows", "dimensions", "components", "changed")}
    yield from _fields(sizes | facts.get("plan", {}))


def _job(facts: Facts) -> Iterator[str]:
    ends = facts["dimensions"], facts["components"]
    verb = {"fit": "Fitted", "project": "Projected", "reconstruct": "Reconstructed"}.get(
        facts["command"], "Reduced"
    )
    start, end = ends[::-1] if facts["command"] == "reconstruct" else ends
    yield f"{verb} {facts['rows']:,} rows from {start:,} to {end:,} dimensions in {facts['seconds']:.1f} s."
    yield from _fields(facts, "retained_variance model_id source out model pictures")
    if facts["command"] == "demo":
        yield (
            f"Open the report in a browser: {facts['report']}"
            if facts["report"]
            else "With the extra pcadist[report], the demo also draws a report."
        )


def _reindex(facts: Facts) -> Iterator[str]:
    if facts["changed"]:
        model = "a new model" if facts["refit"] else "the pinned model"
        yield f"Committed generation {facts['generation']} with {model} in {facts['seconds']:.1f} s."
    else:
        yield f"Nothing changed: generation {facts['generation']} stays in service."
    shown = {**facts, "pruned": ", ".join(map(str, facts["pruned"])) or None}
    names = "rows rows_read rows_projected components drift whitening_drift model_id vectors pruned"
    yield from _fields(shown, names)


def _ingest(facts: Facts) -> Iterator[str]:
    yield f"Added {facts['rows_added']:,} rows in {facts['seconds']:.1f} s."
    yield from _fields(facts, "archive rows dimensions dtype method vocabulary_hash")
    yield from _listed("no features", facts.get("featureless", []))
    yield from _listed("unreadable", facts.get("unreadable", []))


def _listed(label: str, names: Sequence[str]) -> Iterator[str]:
    yield from (f"  {label}: {name}" for name in names[:SHOWN_IDS])
    if names[SHOWN_IDS:]:
        yield f"  {label}: {len(names) - SHOWN_IDS:,} more; --json lists all"


def _remove(facts: Facts) -> Iterator[str]:
    yield f"Receipt: {'would remove' if facts['dry_run'] else 'removed'} {facts['rows_removed']:,} rows."
    yield from _fields(facts, "archive created rows_before rows request_digest")
    yield from _listed("removed", facts["ids_removed"])
    yield from _listed("not found", facts["ids_not_found"])


def _info(facts: Facts) -> Iterator[str]:
    yield f"{facts['kind'].capitalize()}: {facts['path']}"
    shown = {**facts.get("provenance", {}), **facts}
    if values := facts.get("eigenvalues"):
        shown["eigenvalues"] = ", ".join(f"{value:.9g}" for value in values[:5]) + ", ..." * bool(
            values[5:]
        )
    names = (
        "generation rows dimensions components dtype has_ids retained_variance eigenvalues options "
        "description model_id vectors model digest source source_digest created versions"
    )
    yield from _fields(shown, names)
    for each in facts.get("removals", ()):
        when, request = each["created"], each["request_digest"]
        yield f"Removed {each['rows_removed']:,} rows at {when} (request {request})."
    if "history" in facts:
        yield "History:"
        heading = [
            "generation",
            "when",
            "rows",
            "model id",
            "refit",
            "drift",
            "source digest",
            "pcadist",
            "vectors",
        ]
        yield from _table([heading, *map(_generation, facts["history"])])


def _generation(each: Facts) -> list[Any]:
    return [
        each["generation"],
        each["created"][:19] + "Z",
        f"{each['rows']:,}",
        each["model_id"],
        "yes" if each["refit"] else "no",
        None if each["drift"] is None else f"{each['drift']:.4f}",
        each["source_digest"],
        each["versions"]["pcadist"],
        "kept" if each["kept"] else "pruned",
    ]


def _verify(facts: Facts) -> Iterator[str]:
    yield f"{facts['path']} is whole{', and agrees with its source' * facts['recomputed']}."
    yield from _fields(facts, "kind rows generation generations_verified model_id")


def _search(facts: Facts) -> Iterator[str]:
    for result in facts["results"]:
        yield f"Query {result['query']}"
        yield from _table(
            [
                (f"{each['distance']:.6g}", f"row {each['row']}", each["id"] or "")
                for each in result["matches"]
            ]
        )
    yield f"Searched {facts['rows']:,} rows of the model {facts['model_id']} in {facts['seconds']:.1f} s."
    yield from _fields(facts, "html")


def _evaluate(facts: Facts) -> Iterator[str]:
    held = (
        "held out of the fit" if facts["held_out"] else "that were in the fit, which flatters PCA"
    )
    yield f"{facts['metric']} among {facts['pool']:,} rows, for {facts['queries']:,} queries {held}:"
    by_size: dict[tuple[int, int], dict[str, str]] = {}
    for each in facts["table"]:
        heading = f"whiten {each['whiten_power']:g}{' + L2' * each['l2']}"
        by_size.setdefault((each["components"], each["bytes"]), {})[heading] = (
            f"{each['score']:.3f}"
        )
    headings, baseline, best = (
        list(next(iter(by_size.values()))),
        facts["baseline"],
        facts["recommended"],
    )
    rows = [[k, f"{size:,}", *scores.values()] for (k, size), scores in by_size.items()]
    unreduced = [
        "unreduced",
        f"{baseline['bytes']:,}",
        f"{baseline['score']:.3f}",
        *[""] * (len(headings) - 1),
    ]
    yield from _table([["k", "bytes", *headings], *rows, unreduced])
    score = f"{facts['metric']} {best['score']:.3f}"
    yield f"Recommended: {best['flags']} ({score}, {best['bytes']:,} bytes a vector)"


def _convert(facts: Facts) -> Iterator[str]:
    yield f"Converted a model from {facts['from']} to {facts['to']}."
    yield from _fields(facts, "dimensions components model_id out")


def _report(facts: Facts) -> Iterator[str]:
    yield f"Open the report in a browser: {facts['page']}"


_WORDING = {
    **dict.fromkeys(("demo", "fit", "project", "reconstruct", "reduce"), _job),
    **dict.fromkeys(("describe", "ingest"), _ingest),
    "convert": _convert,
    "evaluate": _evaluate,
    "info": _info,
    "reindex": _reindex,
    "remove": _remove,
    "report": _report,
    "search": _search,
    "verify": _verify,
}
