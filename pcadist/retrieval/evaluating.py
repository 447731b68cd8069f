"""evaluate: one fit, then retrieval quality for each number of components and whitening."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np

from pcadist.dataflow.graph import Bundle
from pcadist.dataflow.lookups import take
from pcadist.dataflow.scan import for_each, scan
from pcadist.errors import InputError
from pcadist.jobs.context import Job, start_job
from pcadist.jobs.fitting import Fitting
from pcadist.jobs.result import Result
from pcadist.linalg import ranking
from pcadist.linalg.normalize import scale_to_unit_length
from pcadist.linalg.projection import Centring
from pcadist.model import Model
from pcadist.options import EvaluateOptions, FitOptions, ReadOptions, RunOptions, flag
from pcadist.plan.passes import BASE_BYTES, FLOAT64, MB, check_driver_holds
from pcadist.retrieval.labels import label_numbers
from pcadist.sources.base import Source, batched
from pcadist.sources.derived import valid_rows
from pcadist.sources.subsets import OnlyRows, WithoutRows

MOST_COMPONENTS = 512
LEAST_ROWS = 10
QUERY_BLOCK = 64
POWERS = (0.0, 0.5, 1.0)
# A smaller setting is recommended if it comes this near the best score, or reaches this recall.
NEAR_BEST, GOOD_RECALL = 0.01, 0.9


def evaluate(
    source: Any, *, how: EvaluateOptions, fit: FitOptions, read: ReadOptions, run: RunOptions
) -> Result:
    with start_job(run, source) as job:
        rows = job.open(source, read, ids="unused" if how.labels is None else "welcome")
        if rows.rows < LEAST_ROWS:
            raise InputError(
                f"{rows.name} has {rows.rows} rows, and evaluate needs {LEAST_ROWS} or more."
            )
        labels = None if how.labels is None else label_numbers(how.labels, rows)
        queries, pool = _choose_rows(rows.rows, labels, how, fit.seed)
        fitted_on = rows if how.in_sample else WithoutRows(rows, queries)
        most = (
            None
            if fit.variance
            else fit.components or min(MOST_COMPONENTS, fitted_on.rows - 1, rows.width)
        )
        held = BASE_BYTES + len(pool) * (20 * len(queries) + 12 * (most or MOST_COMPONENTS))
        check_driver_holds(
            "Evaluating",
            held + 24 * len(queries) * rows.width,
            job.runner.machine,
            "lower --pool or --queries",
        )
        plain = replace(
            fit, components=most, whiten=False, whiten_power=None, rotate=False, l2=False
        )
        model = Fitting.of(job, fitted_on, plain, read).run(job)
        trial = _Trial(job, rows, model, queries, pool, labels, read.invalid == "skip")
        table = _table(job, trial, model, fit)
        reduced = [each for each in table if each["components"] < rows.width]
        best, baseline = (
            _recommend(reduced or table, labels is not None),
            trial.unreduced_score(),
        )
        if best["bytes"] >= rows.extent.row_bytes and best["score"] <= baseline:
            job.notes.append(
                "The unreduced rows take no more space than that setting, and score as well."
            )
        return job.result(
            "evaluate",
            model,
            rows=rows.rows,
            metric=f"recall@{ranking.RECALL_AT}" if labels is None else "mAP",
            queries=len(trial.queries),
            pool=len(pool),
            held_out=not how.in_sample,
            baseline={
                "components": rows.width,
                "bytes": rows.extent.row_bytes,
                "score": baseline,
            },
            table=table,
            recommended={**best, "flags": _flags(best, fit)},
        )


def _choose_rows(
    count: int, labels: np.ndarray | None, how: EvaluateOptions, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """The queries, and the rows searched, which include them."""
    random = np.random.default_rng(seed)
    wanted = min(how.queries, count if how.in_sample else count // 5)
    if labels is None:
        queries = related = random.choice(count, wanted, replace=False)
    else:
        queries = random.permutation(np.flatnonzero(np.bincount(labels)[labels] > 1))[:wanted]
        if not len(queries) or not labels.any():
            raise InputError(
                "With these --labels all rows match, or no two do. Give labels that group the rows."
            )
        related = random.permutation(np.flatnonzero(np.isin(labels, labels[queries])))[
            : how.pool // 2
        ]
    pool = np.union1d(queries, related)
    others = random.choice(count, min(count, how.pool), replace=False)
    others = others[~np.isin(others, pool)][: how.pool - len(pool)]
    return np.sort(queries), np.union1d(pool, others)


class _Trial:
    """The pool's projections, and its unreduced distances from each query."""

    def __init__(
        self,
        job: Job,
        rows: Source,
        model: Model,
        queries: np.ndarray,
        pool: np.ndarray,
        labels: np.ndarray | None,
        skip: bool,
    ) -> None:
        raw = take(job.runner, rows, queries)
        valid = np.isfinite(raw).all(axis=1)
        # In units of the data's own spread, so that float32 neither overflows nor underflows.
        unit = np.sqrt(model.total_variance * np.mean(model.scale**2)) or 1.0
        arrays = Bundle(mean=model.mean, unit=np.array([unit]))
        arrays["queries"] = _standardizer(model.normalize, arrays)(raw[valid])
        arrays["weights"] = (model.matrix() * (unit / (np.sqrt(model.total_variance) or 1))).astype(
            np.float32
        )
        task_bytes = 16 * MB + 2 * sum(each.nbytes for each in arrays.values())
        flops = 2 * rows.width * (len(queries) + model.n_components)
        parts = scan(
            job.runner,
            "Measuring distances",
            OnlyRows(rows, pool),
            _measure,
            model.normalize,
            job.share(arrays),
            skip,
            task_bytes=task_bytes,
            flops_a_row=flops,
        )
        job.count_rows(len(queries) + len(pool))
        self.queries = np.searchsorted(pool, queries[valid])
        self.projected = np.concatenate([projected for projected, _ in parts])
        self._blank = np.flatnonzero(~np.isfinite(self.projected[:, 0]))
        self._unreduced = self._without_self(
            np.hstack([squares for _, squares in parts]), slice(None)
        )
        self._labels = None if labels is None else labels[pool]
        self._limits = ranking.recall_limits(self._unreduced)

    def unreduced_score(self) -> float:
        return self._score(lambda block: self._unreduced[block])

    def score(self, factors: np.ndarray, unit_length: bool) -> float:
        vectors = self.projected[:, : len(factors)] * factors.astype(np.float32)
        if unit_length:
            scale_to_unit_length(vectors)
        lengths = np.vecdot(vectors, vectors)

        def squares(block: slice) -> np.ndarray:
            asking = vectors[self.queries[block]]
            return self._without_self(ranking.squared_distances(asking, vectors, lengths), block)

        return self._score(squares)

    def _score(self, squares: Callable[[slice], np.ndarray]) -> float:
        scores: list[float] = []
        for block in (
            slice(at, at + QUERY_BLOCK) for at in range(0, len(self.queries), QUERY_BLOCK)
        ):
            if self._labels is None:
                scores += ranking.recalls(
                    squares(block), self._unreduced[block], self._limits[block]
                )
            else:
                scores += ranking.average_precisions(
                    squares(block), self._labels[self.queries[block]], self._labels
                )
        return float(np.mean(scores or [0]))

    def _without_self(self, squares: np.ndarray, block: slice) -> np.ndarray:
        squares[np.arange(len(squares)), self.queries[block]] = squares[:, self._blank] = np.inf
        return squares


def _standardizer(steps: tuple[str, ...], arrays: Bundle) -> Callable[[np.ndarray], np.ndarray]:
    centre = Centring(steps, arrays["mean"], arrays["unit"], FLOAT64)
    return lambda rows: (centre(rows) / arrays["unit"]).astype(np.float32)


def _measure(
    part: Source,
    pieces: Iterator[np.ndarray],
    steps: tuple[str, ...],
    shared: Callable[[], Bundle],
    skip: bool,
) -> tuple[np.ndarray, np.ndarray]:
    arrays, first, projected, squares = shared(), part.start, [], []
    standardize = _standardizer(steps, arrays)
    for rows in batched(pieces, part.piece_rows()):
        valid_rows(part, first, rows, skip)
        centred, first = standardize(rows), first + len(rows)
        projected.append(centred @ arrays["weights"].T)
        squares.append(
            ranking.squared_distances(arrays["queries"], centred, np.vecdot(centred, centred))
        )
    return np.concatenate(projected), np.hstack(squares)


def _table(job: Job, trial: _Trial, model: Model, fit: FitOptions) -> list[dict[str, Any]]:
    most = model.n_components
    sizes = sorted({2**power for power in range(3 if most > 32 else 0, most.bit_length())} | {most})
    powers = [fit.whitening] if fit.whiten or fit.whiten_power is not None else POWERS
    settings = list(product(sizes, [True] if fit.l2 else [False, True], powers))
    shares = model.eigenvalues[: model.rank] / model.eigenvalues[:1].sum()

    def row(batch: list[tuple[int, bool, float]]) -> dict[str, Any]:
        ((size, unit_length, power),) = batch
        with np.errstate(invalid="ignore"):
            score = trial.score(shares[:size] ** (-power / 2), unit_length)
        return {
            "components": size,
            "whiten_power": power,
            "l2": unit_length,
            "bytes": 4 * size,
            "score": score,
        }

    with job.here() as here:
        task_bytes = len(trial.projected) * (4 * most + 16 * QUERY_BLOCK)
        return for_each(
            here.runner,
            "Scoring settings",
            row,
            [[each] for each in settings],
            task_bytes=task_bytes,
        )


def _recommend(table: list[dict[str, Any]], labelled: bool) -> dict[str, Any]:
    enough = max(each["score"] for each in table) - NEAR_BEST
    good = [
        each
        for each in table
        if each["score"] >= (enough if labelled else min(enough, GOOD_RECALL))
    ]
    return min(good, key=lambda each: (each["components"], -each["score"]))


def _flags(setting: dict[str, Any], fit: FitOptions) -> str:
    flags = [f"-k {setting['components']}"]
    flags += [f"{flag('normalize')} {','.join(fit.steps)}"] * bool(fit.steps)
    flags += [f"{flag('scale')} {fit.scale}"] * (fit.scale != "none")
    power = setting["whiten_power"]
    flags += ["--whiten" if power == 1 else f"--whiten-power {power:g}"] * bool(power)
    return " ".join(flags + ["--l2"] * setting["l2"])
