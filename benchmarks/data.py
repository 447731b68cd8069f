"""Seeded synthetic descriptors with a power-law spectrum, and their float64 eigenvalues."""

import numpy as np
import scipy.fft
import scipy.linalg
import zarr

from benchmarks.harness import DATA

CODECS = {
    "zstd": zarr.codecs.ZstdCodec(),
    "blosc": zarr.codecs.BloscCodec(cname="lz4", shuffle="shuffle"),
    "raw": None,
}


def descriptors(count, width, dtype="float32", seed=0):
    """Eigenvalues fall as 1/i; a cosine transform and random signs mix the directions."""
    rows = np.random.default_rng(seed).standard_normal((count, width), np.float32)
    rows *= np.arange(1, width + 1, dtype=np.float32) ** -0.5
    rows = scipy.fft.dct(rows, norm="ortho", axis=1, overwrite_x=True)
    rows *= np.random.default_rng(width).choice(np.float32([-1, 1]), width)
    if np.dtype(dtype) == np.uint8:  # like SIFT: small values, many of them zero
        return (
            (rows * (35 / rows[0].size ** -0.5 / np.log(width) ** 0.5) + 25)
            .clip(0, 255)
            .astype(dtype)
        )
    return (rows + np.float32(0.02)).astype(dtype, copy=False)


def archive(rows, width, dtype="float32", codec="zstd", chunks=None, shards=None, columns=False):
    """The path of such a Zarr array, made on first use. By default a chunk is about 16 MB."""
    chunks = chunks or (2 ** round(np.log2(16e6 / width / np.dtype(dtype).itemsize)), width)
    name = "-".join(
        map(str, [rows, width, dtype, codec, *chunks, *(shards or ()), *["columns"] * columns])
    )
    path = DATA / f"{name}.zarr"
    if not path.exists():
        flip = slice(None, None, -1 if columns else 1)
        array = zarr.create_array(
            path.with_suffix(".partial"),
            shape=(rows, width)[flip],
            chunks=chunks[flip],
            shards=shards,
            dtype=dtype,
            compressors=CODECS[codec],
            overwrite=True,
        )
        unit = (shards or chunks)[0]
        step = unit * max(1, 2**24 // width // unit)
        for first in range(0, rows, step):
            block = descriptors(min(step, rows - first), width, dtype, seed=first)
            array[(slice(first, first + step), slice(None))[flip]] = block.T if columns else block
        path.with_suffix(".partial").rename(path)
    return path


def _centred_blocks(path):
    array = zarr.open_array(path, mode="r")
    step = array.chunks[0] * (1 if array.shape[1] < 1024 else 8)
    starts = range(0, array.shape[0], step)
    mean_file = path.with_suffix(".mean.npy")
    if not mean_file.exists():
        np.save(
            mean_file,
            sum(array[at : at + step].sum(0, np.float64) for at in starts) / array.shape[0],
        )
    mean = np.load(mean_file)
    return (array[at : at + step] - mean for at in starts)


def _reference(path, count):
    """The top eigenvalues by LAPACK in float64, and the covariance where that is the smaller."""
    rows, width = zarr.open_array(path, mode="r").shape
    file = path.with_suffix(f".reference-{count}.npz")
    if not file.exists():
        if rows < width:
            centred = np.concatenate(list(_centred_blocks(path)))
            matrix, kept = centred @ centred.T / rows, {}
        else:
            matrix = sum(block.T @ block for block in _centred_blocks(path)) / rows
            kept = {"covariance": matrix}
        top = len(matrix) - count, len(matrix) - 1
        np.savez(file, values=scipy.linalg.eigvalsh(matrix, subset_by_index=top)[::-1], **kept)
    return np.load(file)


def error(path, components):
    """The worst relative error in the variance along a component."""
    reference = _reference(path, len(components))
    vectors = components / np.linalg.norm(components.astype(float), axis=1, keepdims=True)
    if "covariance" in reference:
        along = np.vecdot(vectors @ reference["covariance"], vectors)
    else:
        along = np.mean(
            np.concatenate([block @ vectors.T for block in _centred_blocks(path)]) ** 2, 0
        )
    return float(np.max(np.abs(along / reference["values"] - 1)))
