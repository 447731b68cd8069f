"""scikit-learn's PCA over pcadist's engine. docs/python.md lists the differences."""

import os
from typing import Any, Self

import numpy as np

from pcadist.dataflow.lookups import gather
from pcadist.dataflow.segments import Recipe
from pcadist.errors import InputError, require
from pcadist.jobs.context import start_job
from pcadist.jobs.fitting import Fitting
from pcadist.jobs.solve import Problem, moments_of, solve, solve_moments
from pcadist.linalg.moments import Moments
from pcadist.model import Model, output_dtype
from pcadist.options import FitOptions, ReadOptions, RunOptions
from pcadist.sources.derived import ModelledSource

require("sklearn", "sklearn")

from sklearn import decomposition  # noqa: E402
from sklearn.utils.validation import check_array, check_is_fitted, validate_data  # noqa: E402


def _is_stored(data: Any) -> bool:
    """Whether scikit-learn's validation would load it whole, or not understand it."""
    return (
        isinstance(data, str | os.PathLike)
        or hasattr(data, "numblocks")
        or type(data).__module__.startswith("zarr.")
    )


class PCA(decomposition.PCA):
    """Exact PCA of arrays, Dask and Zarr arrays, and paths. The solver options have no effect."""

    moments_: Moments | None

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.array_api_support = False
        return tags

    def fit(self, X: Any, y: Any = None) -> Self:
        return self._learn(X, first=True, in_steps=False)

    def partial_fit(self, X: Any, y: Any = None) -> Self:
        """Add rows. The result is that of `fit` on all the rows so far."""
        return self._learn(X, first=not hasattr(self, "moments_"), in_steps=True)

    def fit_transform(self, X: Any, y: Any = None) -> Any:
        return self.fit(X).transform(X)

    def transform(self, X: Any) -> Any:
        check_is_fitted(self)
        if not _is_stored(X):
            return self.model_.transform(self._validated(X, reset=False))
        if hasattr(X, "numblocks"):
            return self.model_.transform(X)
        with start_job(RunOptions(), X) as job:
            rows = job.open(X, ReadOptions(), ids="unused")
            shared, dtype = job.share(self.model_), output_dtype(rows.dtype)
            return gather(
                job.runner, ModelledSource(rows, self.model_, shared, dtype=dtype, skip=False)
            )

    def inverse_transform(self, X: Any) -> Any:
        check_is_fitted(self)
        return self.model_.inverse_transform(X if hasattr(X, "numblocks") else check_array(X))

    def _validated(self, data: Any, reset: bool) -> np.ndarray:
        # The engine finds NaN as it goes, which saves a pass.
        array: np.ndarray = validate_data(self, data, reset=reset, ensure_all_finite=False)
        return array

    def _options(self, rows_so_far: int | None) -> FitOptions:
        size, whiten = self.n_components, bool(self.whiten)
        if size is None or (isinstance(size, int | np.integer) and size > 0):
            count = None if size is None else min(int(size), rows_so_far or int(size))
            return FitOptions(components=count, whiten=whiten)
        if isinstance(size, float | np.floating):
            return FitOptions(variance=float(size), whiten=whiten)
        raise InputError(
            f"n_components takes a count, a share of the variance or None, not {size!r}."
        )

    def _learn(self, data: Any, first: bool, in_steps: bool) -> Self:
        self._validate_params()
        data = data if _is_stored(data) else self._validated(data, reset=first)
        with start_job(RunOptions(), data) as job:
            rows, before = (
                job.open(data, ReadOptions(), ids="unused"),
                None if first else self.moments_,
            )
            if not in_steps:
                fitting = Fitting.of(job, rows, self._options(None), ReadOptions())
                solution = solve(job, rows, fitting.problem)
            elif before is None and not first:
                raise InputError(
                    "fit kept no covariance of rows this wide. Use partial_fit from the first batch on."
                )
            else:
                moments = moments_of(job, rows, Recipe((), skip=False, extremes=False))[0]
                moments = before + moments if before else moments
                fitting = Fitting(
                    rows, options := self._options(moments.count), Problem.of(options, skip=False)
                )
                solution = solve_moments(job, moments, fitting.problem)
            rows.check_unchanged()
        self.moments_ = solution.moments
        self._adopt(fitting.model(solution), output_dtype(rows.dtype))
        return self

    def _adopt(self, model: Model, dtype: np.dtype) -> None:
        self.model_, count = model, model.n_samples
        self.n_features_in_, self.n_components_ = model.dimensions, model.n_components
        self.n_samples_ = self.n_samples_seen_ = count
        self.mean_, self.components_ = model.mean.astype(dtype), model.components.astype(dtype)
        self.explained_variance_ = model.explained_variance.astype(dtype)
        self.explained_variance_ratio_ = model.explained_variance_ratio.astype(dtype)
        self.singular_values_ = np.sqrt(model.eigenvalues * count).astype(dtype)
        left_out = min(count, model.dimensions) - model.n_components
        rest = (
            max(model.total_variance - float(model.eigenvalues.sum()), 0)
            * count
            / max(count - 1, 1)
        )
        self.noise_variance_ = rest / left_out if left_out else 0.0
