"""Every option, declared once. The CLI, job files and Python functions all build these records.

A field's docstring is its `--help` text.
"""

import difflib
import inspect
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields, is_dataclass
from typing import Any, Literal, TypeVar

from pcadist.errors import InputError

Result = TypeVar("Result")


def _require(holds: bool, message: str) -> None:
    if not holds:
        raise InputError(message)


def _at_least(least: int, **values: float | None) -> None:
    for name, value in values.items():
        _require(
            value is None or value >= least, f"{flag(name)} must be {least} or more, not {value}."
        )


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


@dataclass(frozen=True, kw_only=True)
class FitOptions:
    components: int | None = None
    """How many components to keep. With neither this nor --variance: all."""
    variance: float | None = None
    """Keep the fewest components that retain this share of the variance, such as 0.9."""
    scale: Literal["none", "std", "range"] = "none"
    """Divide each feature by its standard deviation or its range."""
    mean: Any = None
    """A file with the mean to centre on, in place of the rows' own."""
    normalize: str = ""
    """Per-row steps, in order and with commas between: rootsift, power, intra:128, l2."""
    whiten: bool = False
    """Give every component unit variance."""
    whiten_power: float | None = None
    """Whiten in part: divide by variance^(T/2), with T from 0 to 1."""
    rotate: bool = False
    """Apply a seeded random rotation after whitening."""
    l2: bool = False
    """Scale each output row to unit length."""
    seed: int = 0
    """Seed of the rotation."""

    def __post_init__(self) -> None:
        _at_least(1, components=self.components)
        _at_least(0, seed=self.seed)
        _require(
            self.components is None or self.variance is None,
            "--components and --variance both decide how many components to keep. Give only one.",
        )
        _require(
            self.variance is None or 0 < self.variance <= 1,
            f"--variance is a share above 0 and at most 1 (0.9 for 90%), not {self.variance}.",
        )
        _require(
            0 <= self.whitening <= 1, f"--whiten-power runs from 0 to 1, not {self.whiten_power}."
        )
        _require(
            not (self.whiten and self.whiten_power == 0),
            "--whiten asks for whitening and --whiten-power 0 for none. Give only one.",
        )
        for step in self.steps:
            _require(
                bool(re.fullmatch(r"rootsift|power|l2|intra:[1-9][0-9]*", step)),
                f"--normalize has no step {step!r}. Choose from rootsift, power, l2 and "
                "intra:SIZE (as in intra:128), with commas between.",
            )

    @property
    def steps(self) -> tuple[str, ...]:
        steps = (step.strip().lower() for step in self.normalize.split(","))
        return tuple(step for step in steps if step not in ("", "none"))

    @property
    def whitening(self) -> float:
        return float(self.whiten if self.whiten_power is None else self.whiten_power)


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    samples: Literal["rows", "columns"] = "rows"
    """Whether each row or each column of the source is one descriptor."""
    dataset: str | None = None
    """Which matrix to read, where a file or group holds several."""
    id_column: str | None = None
    """The column or dataset that names the rows: its name, its number from 0, last, or none."""
    header: Literal["auto", "yes", "no"] = "auto"
    """Whether a text file's first row names its columns."""
    invalid: Literal["error", "skip"] = "error"
    """What to do with a row that holds NaN or infinity, or a picture that cannot be read."""
    missing_chunks: Literal["error", "fill"] = "error"
    """Whether an absent Zarr chunk is lost data or stands for the fill value."""


@dataclass(frozen=True, kw_only=True)
class RunOptions:
    workers: int | None = None
    """Start a cluster of this many local processes. By default, threads in this process."""
    scheduler: Any = None
    """Address or scheduler file of a running Dask cluster. By default, DASK_SCHEDULER_ADDRESS."""
    threads: int | None = None
    """Threads in this process, or in each of --workers. By default, every core is used once."""
    memory: str | int | None = None
    """The most that any one process may hold, such as 4GB. By default, its own limit."""
    checkpoint_every: float = 60
    """About the most seconds of work that a kill may lose."""
    scratch: str | None = None
    """Where a fit with no output path keeps large matrices. Workers must see it."""
    wait: float = 60
    """Seconds to wait for a first worker, or for another job to release the output."""

    def __post_init__(self) -> None:
        _at_least(1, workers=self.workers, threads=self.threads)
        _at_least(0, wait=self.wait, checkpoint_every=self.checkpoint_every)
        _require(
            self.workers is None or self.scheduler is None,
            "--workers starts a cluster and --scheduler joins one. Give only one.",
        )
        _require(
            self.threads is None or self.scheduler is None,
            "The workers of a running cluster have their threads already. Leave out --threads.",
        )


@dataclass(frozen=True, kw_only=True)
class OutputOptions:
    dtype: Literal["float16", "float32", "float64"] | None = None
    """Type of the rows written. By default float32, or float64 for float64 input."""
    overwrite: bool = False
    """Replace an existing output, once the new one is complete."""
    dry_run: bool = False
    """Print the plan and write nothing."""


@dataclass(frozen=True, kw_only=True)
class IndexOptions:
    refit: Literal["never", "auto", "always"] = "never"
    """When to replace the model: auto does so above --max-drift."""
    max_drift: float = 0.01
    """The share of the variance that a refit may stand to win back before one is due."""
    keep: int | None = None
    """Delete the vectors of all but this many generations. By default, none are deleted."""
    grace: float = 3600
    """Seconds for which --keep spares a generation after its successor appears."""
    purge: bool = False
    """Refit, then delete every older generation, model and summary at once."""

    def __post_init__(self) -> None:
        _at_least(1, keep=self.keep)
        _at_least(0, max_drift=self.max_drift, grace=self.grace)


@dataclass(frozen=True, kw_only=True)
class DescribeOptions:
    method: Literal["vlad", "pixels"] | None = None
    """How a picture becomes a row. By default vlad, or what the archive appended to has."""
    words: int | None = None
    """vlad: size of the vocabulary. By default 64."""
    vocabulary: str | None = None
    """vlad: an archive or index whose vocabulary to use."""
    seed: int | None = None
    """vlad: seed of the vocabulary. By default 0."""
    color: bool | None = None
    """pixels: keep red, green and blue. By default, grey."""
    size: str | None = None
    """pixels: resize to WIDTHxHEIGHT, such as 64x48."""
    gain: float | None = None
    """pixels: multiply each value by this."""
    bias: float | None = None
    """pixels: then add this."""

    def __post_init__(self) -> None:
        _at_least(1, words=self.words)
        _at_least(0, seed=self.seed)
        _require(
            self.vocabulary is None or (self.words is None and self.seed is None),
            "--vocabulary takes the words of another archive; --words and --seed are for new ones.",
        )
        _require(
            self.size is None or bool(re.fullmatch(r"[1-9][0-9]*(x[1-9][0-9]*)?", self.size)),
            f"--size is WIDTHxHEIGHT in pixels, such as 64x48, not {self.size!r}.",
        )


def call_with_options(job: Callable[..., Result], /, *arguments: Any, **options: Any) -> Result:
    """Call a job, sorting flat options into its own parameters and the records that it takes."""
    parameters = inspect.signature(job).parameters
    records: dict[str, Any] = {
        name: each.annotation for name, each in parameters.items() if is_dataclass(each.annotation)
    }
    known = [name for name in parameters if name not in records]
    keywords = {name: options[name] for name in known if name in options}
    if "run" in records and (client := options.pop("client", None)) is not None:
        _require(options.get("scheduler") is None, "Give client= or scheduler=, not both.")
        options["scheduler"] = client
    for parameter, record in records.items():
        keywords[parameter] = build(record, options)
        known += [field.name for field in fields(record)]
    for name in options.keys() - {*known, "client"}:
        nearest = difflib.get_close_matches(name, known, n=1, cutoff=0)[0]
        nearest = "components" if name == "k" and "components" in known else nearest
        raise InputError(f"{job.__name__} has no option {name!r}. Did you mean {nearest!r}?")
    return job(*arguments, **keywords)


def build(record: Any, options: Mapping[str, Any]) -> Any:
    """Make a record from those of the options that are its fields, checking their types."""
    given = {field: options.get(field.name) for field in fields(record)}
    return record(
        **{
            field.name: checked(field.name, value, field.type)
            for field, value in given.items()
            if value is not None
        }
    )


def checked(name: str, value: Any, annotation: Any) -> Any:
    if annotation is Any:
        return value
    import msgspec
    import numpy as np

    if name == "normalize" and isinstance(value, list | tuple):
        value = ",".join(map(str, value))
    elif name == "dtype" and isinstance(value, type | np.dtype):
        value = np.dtype(value).name
    elif isinstance(value, np.generic):
        value = value.item()
    elif hasattr(value, "__fspath__") or (name in ("id_column", "size") and type(value) is int):
        value = str(value)
    try:
        return msgspec.convert(value, annotation)
    except msgspec.ValidationError as error:
        expected = str(
            getattr(annotation, "__name__", "") if type(annotation) is type else annotation
        )
        raise InputError(
            f"{name} cannot be {value!r}; it takes {expected.replace('typing.', '')}."
        ) from error
