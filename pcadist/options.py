"""Every option, declared once. The CLI, job files and Python functions all build these records.

A field's docstring is its `--help` text.
"""

import difflib
import inspect
import os
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, fields, is_dataclass
from functools import partial
from typing import Any, Literal, TypeVar, get_args

from pcadist.errors import InputError

Outcome = TypeVar("Outcome")
Path = str | os.PathLike[str]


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
    """What to do with a row that holds NaN or infinity."""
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
        _require(
            self.gain != 0 and all(abs(value or 0) < 1e30 for value in (self.gain, self.bias)),
            "--gain and --bias must be finite, and a --gain of 0 would make all rows alike.",
        )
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


@dataclass(frozen=True, kw_only=True)
class EvaluateOptions:
    labels: Any = None
    """What makes rows relevant to each other: a file of labels, or the ids' folder, name or id."""
    queries: int = 500
    """The most rows to use as queries."""
    pool: int = 50_000
    """The most rows to search among; a seeded sample, where there are more."""
    in_sample: bool = False
    """Leave the queries in the fit. This flatters PCA."""

    def __post_init__(self) -> None:
        _at_least(1, queries=self.queries)
        _at_least(2 * self.queries, pool=self.pool)


def option_names(job: Callable[..., Any]) -> list[str]:
    """A job's parameters, with each record replaced by its fields."""
    names = []
    for name, parameter in inspect.signature(job).parameters.items():
        record = parameter.annotation
        names += [field.name for field in fields(record)] if is_dataclass(record) else [name]
    return names + ["client"] * ("scheduler" in names)


def nearest(name: str, known: Iterable[str]) -> str:
    name = "components" if name in ("k", "n_components") else name
    return difflib.get_close_matches(name.lower(), list(known), n=1, cutoff=0)[0]


def bind(job: Callable[..., Outcome], /, *arguments: Any, **options: Any) -> partial[Outcome]:
    """A job ready to call, with flat options checked and sorted into the records that it takes."""
    known = option_names(job)
    for name in options:
        if name not in known:
            guess = nearest(name, known)
            raise InputError(f"{job.__name__} has no option {name!r}. Did you mean {guess!r}?")
    if options.get("client") is not None:
        _require(options.get("scheduler") is None, "Give client= or scheduler=, not both.")
        options["scheduler"] = options["client"]
    keywords = {}
    for name, parameter in inspect.signature(job).parameters.items():
        if is_dataclass(parameter.annotation):
            keywords[name] = build(parameter.annotation, options)
        elif options.get(name) is not None:
            keywords[name] = _checked(name, options[name], parameter.annotation)
    return partial(job, *arguments, **keywords)


def build(record: Any, options: Mapping[str, Any]) -> Any:
    """Make a record from those of the options that are its fields, checking their types."""
    given = [field for field in fields(record) if options.get(field.name) is not None]
    return record(
        **{each.name: _checked(each.name, options[each.name], each.type) for each in given}
    )


def changed_fields(record: Any) -> dict[str, Any]:
    """The options of a record that are not at their defaults."""
    values = {field: getattr(record, field.name) for field in fields(record)}
    return {
        field.name: value
        for field, value in values.items()
        if (value is not None if field.default is None else value != field.default)
    }


def _checked(name: str, value: Any, annotation: Any) -> Any:
    if annotation is Any:
        return value
    if os.PathLike[str] in get_args(annotation):
        is_path = isinstance(value, str | os.PathLike) or type(value) in get_args(annotation)
        _require(is_path, f"{name} cannot be {value!r}; it takes a path.")
        return value
    import msgspec
    import numpy as np

    if name == "normalize" and isinstance(value, list | tuple):
        value = ",".join(map(str, value))
    elif name == "dtype" and isinstance(value, type | np.dtype):
        value = np.dtype(value).name
    elif isinstance(value, np.generic):
        value = value.item()
    elif isinstance(value, os.PathLike) or (name in ("id_column", "size") and type(value) is int):
        value = str(value)
    try:
        return msgspec.convert(value, annotation)
    except msgspec.ValidationError as error:
        expected = inspect.formatannotation(annotation)
        raise InputError(f"{name} cannot be {value!r}; it takes {expected}.") from error
