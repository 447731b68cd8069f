"""The commands and their arguments. Nothing heavy is imported until one runs."""

import json as json_text
from collections.abc import Callable
from typing import Annotated, Any, Literal

from cyclopts import App, Group, Parameter

import pcadist
from pcadist import options, progress
from pcadist.cli import printing
from pcadist.cli.progress import listener
from pcadist.errors import InputError
from pcadist.registry import job

app = App(
    name="pcadist",
    help="Exact PCA for archives of image descriptors too large for memory. Try: pcadist demo",
    version=pcadist.__version__,
    help_format="plaintext",
    default_parameter=Parameter(
        negative=(),
        show_default=lambda value: str(value) if value else None,
        short_alias=lambda field, used: "-k" if field.name == "components" else None,
    ),
    suppress_keyboard_interrupt=False,
    result_action="return_value",
)


def _flat(title: str) -> Parameter:
    return Parameter(name="*", group=Group.create_ordered(title))


def _help(text: str) -> Parameter:
    return Parameter(help=text)


Index = Annotated[options.IndexOptions, _flat("Index")]
Describe = Annotated[options.DescribeOptions, _flat("How to describe")]
Evaluate = Annotated[options.EvaluateOptions, _flat("How to evaluate")]
Fit = Annotated[options.FitOptions, _flat("What to fit")]
Read = Annotated[options.ReadOptions, _flat("How to read")]
Run = Annotated[options.RunOptions, _flat("Where to run")]
Output = Annotated[options.OutputOptions, _flat("What comes out")]
FIT, READ, RUN = options.FitOptions(), options.ReadOptions(), options.RunOptions()
INDEX, OUTPUT = options.IndexOptions(), options.OutputOptions()
DESCRIBE, EVALUATE = options.DescribeOptions(), options.EvaluateOptions()

Json = Annotated[bool, _help("Print one JSON object in place of the summary.")]
Source = Annotated[str, _help("A Zarr array or group, a file, a folder or a glob; local or a URL.")]
Model = Annotated[str, _help("A model file, or an output that holds one.")]
Out = Annotated[str, _help("A Zarr array, or a file that ends in .npy or .fvecs.")]
Append = Annotated[bool, _help("Add what is new to an existing archive.")]
DryRun = Annotated[bool, _help("Say what would happen, and write nothing.")]
Overwrite = Annotated[bool, _help("Replace an existing output.")]


def _execute(function: Callable[..., Any], arguments: dict[str, Any]) -> None:
    as_json = arguments.pop("json")
    with progress.reported_to(listener()):
        result = function(**arguments)
    print(
        json_text.dumps(dict(result)) if as_json else "\n".join(printing.summary(result)),
        flush=True,
    )


@app.command
def demo(
    directory: str = "pcadist-demo",
    /,
    *,
    json: Json = False,
    run: Run = RUN,
    output: Output = OUTPUT,
) -> None:
    """Make a sample archive, reduce it, and show the result."""
    arguments = dict(locals())
    from pcadist.demo import demo

    _execute(demo, arguments)


@app.command
def reduce(
    source: Source,
    out: Out,
    /,
    *,
    model: Annotated[
        str | None, _help("Where to put a copy of the model. By default, beside OUT.")
    ] = None,
    json: Json = False,
    fit: Fit = FIT,
    read: Read = READ,
    run: Run = RUN,
    output: Output = OUTPUT,
) -> None:
    """Fit a model and project the source with it."""
    _execute(job("reduce"), locals())


@app.command
def fit(
    source: Source,
    model: Annotated[str, _help("The file to write, such as model.npz.")],
    /,
    *,
    json: Json = False,
    fit: Fit = FIT,
    read: Read = READ,
    run: Run = RUN,
    output: Output = OUTPUT,
) -> None:
    """Fit a model."""
    _execute(job("fit"), locals())


@app.command
def project(
    model: Model,
    source: Source,
    out: Out,
    /,
    *,
    components: Annotated[int | None, _help("Crop the model to this many components.")] = None,
    json: Json = False,
    read: Read = READ,
    run: Run = RUN,
    output: Output = OUTPUT,
) -> None:
    """Project a source with a fitted model."""
    _execute(job("project"), locals())


@app.command
def reconstruct(
    model: Model,
    reduced: Source,
    out: Out,
    /,
    *,
    pictures: Annotated[
        str | None, _help("For a model of pixels: also draw each row into this folder.")
    ] = None,
    json: Json = False,
    read: Read = READ,
    run: Run = RUN,
    output: Output = OUTPUT,
) -> None:
    """Back-project reduced rows."""
    _execute(job("reconstruct"), locals())


@app.command
def reindex(
    source: Source,
    index: str,
    /,
    *,
    json: Json = False,
    policy: Index = INDEX,
    fit: Fit = FIT,
    read: Read = READ,
    run: Run = RUN,
    output: Output = OUTPUT,
) -> None:
    """Bring an index up to date, reading only what changed."""
    _execute(job("reindex"), locals())


@app.command
def run(
    job_file: str,
    /,
    *,
    dry_run: DryRun = False,
    overwrite: Overwrite = False,
    json: Json = False,
    run: Run = RUN,
) -> None:
    """Run the job described in a TOML file. Options given here outrank the file's."""
    flags = {
        name: True for name, given in (("dry_run", dry_run), ("overwrite", overwrite)) if given
    }
    _execute(pcadist.run, {"path": job_file, "json": json, **flags, **options.changed_fields(run)})


@app.command(usage="Usage: pcadist ingest [OPTIONS] SOURCE... ARCHIVE")
def ingest(
    *paths: Annotated[str, _help("One source or more, and then the archive.")],
    append: Append = False,
    ids: Annotated[str | None, _help("A file that names the rows, one on each line.")] = None,
    json: Json = False,
    read: Read = READ,
    run: Run = RUN,
    output: Output = OUTPUT,
) -> None:
    """Copy descriptors of any format into a checksummed Zarr archive."""
    arguments = dict(locals())
    if len(arguments.pop("paths")) < 2:
        raise InputError("ingest needs a source and an archive: pcadist ingest SOURCE... ARCHIVE")
    _execute(job("ingest"), {"source": paths[:-1], "archive": paths[-1], **arguments})


@app.command
def remove(
    archive: str,
    /,
    *,
    ids: Annotated[str, _help("A file with one id on each line.")],
    dry_run: DryRun = False,
    json: Json = False,
    run: Run = RUN,
) -> None:
    """Delete rows from an archive by name, and print a receipt."""
    _execute(job("remove"), locals())


@app.command
def describe(
    images: Annotated[str, _help("A folder of pictures, or a glob in quotes.")],
    archive: str,
    /,
    *,
    append: Append = False,
    invalid: Annotated[
        Literal["error", "skip"], _help("What to do with a picture that cannot be read.")
    ] = "error",
    json: Json = False,
    how: Describe = DESCRIBE,
    run: Run = RUN,
    output: Output = OUTPUT,
) -> None:
    """Turn pictures into an archive of descriptors."""
    _execute(job("describe"), locals())


@app.command
def search(
    index: Annotated[str, _help("An index, or an output of reduce or project.")],
    /,
    *queries: Annotated[str, _help("Pictures, folders of them, or files of descriptors.")],
    top: Annotated[int, _help("How many neighbours to find for each query.")] = 10,
    generation: Annotated[int | None, _help("By default, the newest.")] = None,
    html: Annotated[str | None, _help("Write a contact sheet to this file.")] = None,
    images: Annotated[
        str | None, _help("Where the indexed pictures are, if they have moved.")
    ] = None,
    json: Json = False,
    read: Read = READ,
    run: Run = RUN,
) -> None:
    """Find the exact nearest neighbours of pictures or descriptors."""
    _execute(job("search"), locals())


@app.command
def evaluate(
    source: Source,
    /,
    *,
    json: Json = False,
    how: Evaluate = EVALUATE,
    fit: Fit = FIT,
    read: Read = READ,
    run: Run = RUN,
) -> None:
    """Measure retrieval quality against k and whitening, and recommend a setting."""
    _execute(job("evaluate"), locals())


@app.command
def report(
    model: Annotated[str, _help("A model file, an output or an index.")],
    page: str,
    /,
    *,
    source: Annotated[
        str | None, _help("Rows to plot. By default, those of the output or index.")
    ] = None,
    json: Json = False,
    read: Read = READ,
) -> None:
    """Write one self-contained HTML page about a model."""
    _execute(job("report"), locals())


@app.command
def convert(
    model: str,
    out: str,
    /,
    *,
    to: Annotated[
        Literal["pcadist", "opencv", "faiss"] | None, _help("By default, what OUT's ending says.")
    ] = None,
    overwrite: Overwrite = False,
    json: Json = False,
) -> None:
    """Convert a model between the files of pcadist, OpenCV and faiss."""
    _execute(job("convert"), locals())


@app.command
def info(path: str, /, *, json: Json = False, read: Read = READ) -> None:
    """Say what a model, an output, an archive, an index or any source holds."""
    _execute(job("info"), locals())


@app.command
def verify(
    path: str,
    /,
    *,
    source: Annotated[str | None, _help("Also recompute the rows from this source.")] = None,
    json: Json = False,
    read: Read = READ,
    run: Run = RUN,
) -> None:
    """Read a model, an archive, an output or an index in full, and prove it whole."""
    _execute(job("verify"), locals())
