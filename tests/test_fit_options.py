"""Each "What to fit" option, on each route, against NumPy."""

import subprocess
import sys

import dask.array as da
import numpy as np
import pytest

import pcadist
from tests.support import (
    assert_close,
    assert_exact,
    make_rows,
    normalized,
    read,
    standardized,
    store,
)

OPTIONS = [
    {"scale": "std"},
    {"scale": "range"},
    {"normalize": "rootsift"},
    {"normalize": "power,intra:8,l2", "scale": "std"},
    {"mean": 0.25},
    {"mean": 0.25, "scale": "std", "whiten": True},
    {"whiten_power": 0.5, "l2": True},
    {"whiten": True, "rotate": True},
]
SHAPES = {"covariance": (400, 24), "gram": (60, 1032), "krylov": (1200, 1032)}


@pytest.mark.parametrize("route", SHAPES)
@pytest.mark.parametrize("options", OPTIONS, ids=str)
def test_options_match_numpy(route, options):
    rows = make_rows(*SHAPES[route])
    rows[:, 3], rows[5] = 0, 0  # a constant feature, and a row with nothing to normalise
    options = options | (
        {"mean": np.full(rows.shape[1], options["mean"])} if "mean" in options else {}
    )
    model = pcadist.reduce(store("a.zarr", rows), "out.zarr", components=6, **options).model
    assert_exact(model, rows, **options)
    expected = standardized(rows, **options) @ model.components.T
    expected /= model.explained_variance ** (
        options.get("whiten_power", options.get("whiten", 0)) / 2
    )
    expected = normalized(expected, "l2" * options.get("l2", False))
    if options.get("rotate"):
        assert_close(model.rotation @ model.rotation.T, np.eye(6), 1e-12)
        expected = expected @ model.rotation.T
    assert_close(read("out.zarr"), expected)


@pytest.mark.parametrize("route", SHAPES)
@pytest.mark.parametrize("share", [0.5, 0.97])
def test_variance_keeps_the_fewest_components(route, share):
    rows = make_rows(*SHAPES[route])
    values = np.linalg.svd(standardized(rows), compute_uv=False) ** 2
    model = pcadist.fit(rows, variance=share)
    assert model.n_components == 1 + np.argmax(np.cumsum(values) >= share * values.sum())
    assert_exact(model, rows)


@pytest.mark.parametrize("route", SHAPES)
def test_skipped_rows_are_left_out_and_stay_in_place(cli, route):
    rows = make_rows(*SHAPES[route])
    rows[31, 2], rows[32, 5] = np.nan, np.inf
    store("a.zarr", rows)
    cli.refuses("reduce a.zarr out.zarr -k 3", saying=["Row 31", "NaN", "--invalid skip"])
    assert cli("reduce a.zarr out.zarr -k 3 --invalid skip")["rows_skipped"] == 2
    assert_exact(pcadist.load("out.zarr"), np.delete(rows, [31, 32], axis=0))
    assert np.flatnonzero(np.isnan(read("out.zarr")).all(axis=1)).tolist() == [31, 32]
    cli.refuses("project out.zarr a.zarr two.npy", saying="Row 31")
    assert cli("project out.zarr a.zarr two.npy --invalid skip")["rows_skipped"] == 2


@pytest.mark.parametrize("name", ["mean.npy", "mean.txt", "mean.csv"])
def test_a_mean_from_a_file(cli, name):
    rows, mean = make_rows(90, 4), np.array([0.5, 1.5, -2.25, 0])
    np.save("mean.npy", mean)
    np.savetxt("mean.txt", mean)
    np.savetxt("mean.csv", mean[None], delimiter=",")
    cli("fit", store("a.zarr", rows), f"m.npz --mean {name}")
    assert_exact(pcadist.load("m.npz"), rows, mean=mean)


def test_cropping_equals_a_smaller_fit(cli):
    store("a.zarr", make_rows(300, 10))
    cli("fit a.zarr m.npz -k 8 --whiten --rotate")
    cli("project m.npz a.zarr cropped.zarr -k 3")
    cli("reduce a.zarr fitted.zarr -k 3 --whiten --rotate")
    assert_close(read("cropped.zarr"), read("fitted.zarr"), 1e-6)


def test_reconstruction_loses_just_the_dropped_variance(cli):
    rows = make_rows(500, 10, "f8")
    store("a.zarr", rows)
    cli("fit a.zarr m.npz --whiten")
    cli("project m.npz a.zarr small.zarr -k 4")
    cli("reconstruct m.npz small.zarr back.zarr")
    lost = np.mean(np.sum((read("back.zarr") - rows) ** 2, axis=1))
    assert lost == pytest.approx(pcadist.load("m.npz").eigenvalues[4:].sum())
    cli("fit a.zarr other.npz -k 4")
    cli.refuses("reconstruct other.npz small.zarr wrong.zarr", saying="was made by the model")


def test_moments_match_numpy_and_merge():
    rows = make_rows(700, 600, "f8")
    total = pcadist.moments(rows[:100]) + pcadist.moments(store("a.zarr", rows[100:]))
    assert total.count == 700
    assert_close(total.mean, rows.mean(axis=0), 1e-13)
    assert_close(total.covariance(), np.cov(rows.T, ddof=0), 1e-13)
    assert_close(total.correlation(), np.corrcoef(rows.T), 1e-13)


@pytest.mark.parametrize(
    ("given", "asked", "written"), [("u1", None, "f4"), ("f8", None, "f8"), ("f4", "float16", "f2")]
)
def test_output_types(given, asked, written):
    pcadist.reduce(make_rows(50, 4, given), "out.zarr", dtype=asked)
    assert read("out.zarr").dtype == written


def test_values_that_overflow_the_output_are_refused(cli):
    store("a.zarr", make_rows(50, 4) * 1e6)
    cli.refuses("reduce a.zarr out.zarr --dtype float16", saying="wider --dtype")


def test_dask_arrays_in_and_lazily_out():
    rows = make_rows(500, 8)
    array = da.from_array(rows, chunks=(70, 3))
    unknown = array[array[:, 0] > 0.3]
    model = pcadist.fit(unknown, components=8)
    assert_exact(model, rows[rows[:, 0] > 0.3])
    back = model.inverse_transform(model.transform(unknown))
    assert isinstance(back, da.Array)
    assert_close(back.compute(), rows[rows[:, 0] > 0.3])
    pcadist.project(model, array.T, "out.zarr", samples="columns")
    assert_close(read("out.zarr"), model.transform(rows))


def test_the_id_follows_what_decides_the_output():
    rows = make_rows(100, 6)
    variants = [
        {},
        {"whiten": True},
        {"l2": True},
        {"rotate": True},
        {"rotate": True, "seed": 1},
        {"components": 2},
    ]
    assert len({pcadist.fit(rows, **options).id for options in variants}) == len(variants)
    assert pcadist.fit(rows).id == pcadist.fit(rows.copy()).id


def test_serving_needs_only_numpy():
    rows = make_rows(50, 4)
    model = pcadist.fit(rows, "m.npz")
    with np.load("m.npz", allow_pickle=False) as arrays:
        assert {"mean", "scale", "components", "eigenvalues"} <= set(arrays)
    script = """
import sys
before = set(sys.modules)
import pcadist
print(pcadist.load("m.npz").transform([1.0, 2, 3, 4])[0])
print(*{name.split(".")[0] for name in set(sys.modules) - before} - sys.stdlib_module_names)
"""
    value, modules = subprocess.check_output([sys.executable, "-c", script], text=True).splitlines()
    assert float(value) == model.transform([1.0, 2, 3, 4])[0]
    assert set(modules.split()) == {"numpy", "pcadist"}
