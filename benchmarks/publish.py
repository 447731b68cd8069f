"""Rewrite the tables and the chart of docs/benchmarks.md from the results that are at hand."""

import json
import re

import matplotlib
from matplotlib.figure import Figure

from benchmarks.harness import RESULTS, ROOT
from benchmarks.headline import CASES

PAGE = ROOT / "docs/benchmarks.md"
GAP = 1.5
DOORS = {"cli": "bare process", "python": "bare", "cluster": "bare"}  # and the baseline of each


def title(name):
    rows, width, dtype, codec = CASES[name].shape
    count = f"{rows // 10**6}M" if rows >= 10**6 else f"{rows // 1000}k"
    return f"{count} × {width:,} {dtype}, {codec} → {CASES[name].components}"


def times(ratio):
    return f"{ratio:.1f}×"


def headline(cases):
    yield "Input", "Tool", "Seconds", "Against pcadist", "Peak GB", "Error"
    for name, tools in cases.items():
        ours = tools["pcadist"]["seconds"]
        for tool in sorted(tools, key=lambda tool: (tool != "pcadist", tools[tool]["seconds"])):
            each = tools[tool]
            over = "" if each["finished"] else "over "
            yield (
                title(name) if tool == "pcadist" else "",
                "**pcadist**" if tool == "pcadist" else tool,
                f"{over}{each['seconds']:.1f}",
                "" if tool == "pcadist" else f"{over}{each['seconds'] / ours:.2f}×",
                f"{each['peak_gb']:.2f}",
                f"{each['error']:.0e}" if each["finished"] else "stopped",
            )


def split(cases):
    yield (
        "Input",
        "Floor in seconds: BLAS + reading + writing",
        "CPU: BLAS",
        "Codec",
        "Kernel",
        "Other",
    )
    for name, each in cases.items():
        parts = each["floor_seconds"].values()
        floor = " + ".join(f"{part:.1f}" for part in parts) + f" = **{sum(parts):.1f}**"
        yield title(name), floor, *(f"{share}%" for share in each.get("cpu_percent", {}).values())


def growth(cases):
    yield "Input", "A tenth of the rows", "All of them"
    for name, each in cases.items():
        if "growth" in each:
            runs = each["growth"].values()
            yield title(name), *(f"{run['seconds']:.2f} s, {run['peak_gb']} GB" for run in runs)


def plain(*columns):
    """A table of one row a case, from (heading, key, format) for each column."""

    def table(cases):
        yield "", *(heading for heading, _, _ in columns)
        for name, each in cases.items():
            yield name, *(form.format(each[key]) if key in each else "" for _, key, form in columns)

    return table


def formats(cases):
    yield "File", "`reduce`, seconds", "From Zarr", "Its bare read", "Against the slower"
    for name, each in cases.items():
        # Text is a quarter of the rows, and is held against its parser alone.
        zarr = 0 if name.endswith(".csv") else each["zarr"]
        seconds = [
            f"{value:.2f}" if value else "" for value in (each["seconds"], zarr, each["bare_read"])
        ]
        yield name, *seconds, f"{each['seconds'] / max(zarr, each['bare_read']):.2f}×"


def front(cases):
    def cell(fit):
        return f"{1000 * fit['seconds']:,.1f} ms, {fit['error']:.0e}" if fit else ""

    tools = max(cases.values(), key=len)
    yield "Rows", *tools
    for name, fits in cases.items():
        yield name, *(cell(fits.get(tool)) for tool in tools)


def matrix(cases):
    def cell(figures, door):
        if door not in figures:
            return ""
        ratio = figures[door] / max(figures[DOORS[door]], 0.001)
        return f"{figures[door]:.2f} ({'**' * (ratio > GAP)}{times(ratio)}{'**' * (ratio > GAP)})"

    yield "", "Small: CLI", "Python", "Cluster", "Large: CLI", "Python", "Cluster"
    for name in dict.fromkeys(case.split(" | ")[0] for case in cases):
        sizes = [cases.get(f"{name} | {size}", {}) for size in ("small", "large")]
        yield name, *(cell(figures, door) for figures in sizes for door in DOORS)


SECONDS = "Seconds", "seconds", "{}"
PEAK = "Peak GB", "peak_gb", "{}"
# By the name in the page's markers: the suite, and its table.
TABLES = {
    "headline": ("headline", headline),
    "split": ("split", split),
    "growth": ("split", growth),
    "large": ("large", plain(SECONDS, PEAK, ("Of the syrk rate", "percent_of_syrk", "{}%"),
                             ("Worst residual / λ", "worst_residual", "{}"))),
    "reindex": ("reindex", plain(SECONDS, ("Rows read", "rows_read", "{:,}"),
                                 ("Stored moments / source", "state_percent", "{}%"))),
    "formats": ("formats", formats),
    "front": ("front", front),
    "small": ("small", plain(("Milliseconds", "ms", "{:g}"), ("scikit-learn", "peer_ms", "{:g}"))),
    "retrieval": ("retrieval", plain(SECONDS, ("The peer", "peer", "{}"))),
    "cluster": ("cluster", plain(SECONDS, ("MB on the network", "network_mb", "{}"))),
    "overheads": ("overheads", plain(("Measured", "finding", "{}"))),
    "matrix": ("matrix", matrix),
}  # fmt: skip


def markdown(rows):
    heading, *body = rows
    lines = [heading, ["---"] * len(heading), *body]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def chart(cases):
    heights = [len(tools) for tools in cases.values()]
    figure = Figure(figsize=(8, 0.24 * sum(heights) + 0.5 * len(cases)), layout="constrained")
    panels = figure.subplots(len(cases), 2, height_ratios=heights, squeeze=False, sharey="row")
    for (name, tools), pair in zip(cases.items(), panels, strict=True):
        order = sorted(tools, key=lambda tool: -tools[tool]["seconds"])
        colours = ["#0b6e99" if tool == "pcadist" else "#b8bec4" for tool in order]
        for axes, key, unit in zip(pair, ("seconds", "peak_gb"), ("s", "GB"), strict=True):
            labels = [
                f"{'over ' * (not tools[tool]['finished'])}{tools[tool][key]:.3g} {unit}"
                for tool in order
            ]
            bars = axes.barh(order, [tools[tool][key] for tool in order], color=colours)
            axes.bar_label(bars, labels, padding=3)
            axes.margins(x=0.3)
            axes.set_xticks([])
            axes.tick_params(left=False)
            axes.spines[["top", "right", "bottom"]].set_visible(False)
        pair[0].set_title(title(name), loc="left", fontsize=10, fontweight="bold")
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "pcadist"}):
        figure.savefig(PAGE.with_suffix(".svg"), metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    results = {file.stem: json.loads(file.read_text())["cases"] for file in RESULTS.glob("*.json")}

    def rewritten(match):
        suite, table = TABLES[match[1]]
        if suite not in results:
            return match[0]
        return f"<!-- {match[1]} -->\n{markdown(table(results[suite]))}<!-- end -->"

    PAGE.write_text(
        re.sub(r"<!-- (\w+) -->\n.*?<!-- end -->", rewritten, PAGE.read_text(), flags=re.S)
    )
    if "headline" in results:
        chart(results["headline"])
