"""Mutated input ends in a result or a refusal: never a traceback, a hang or a huge allocation."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import scipy.io

import pcadist
from tests import test_formats, test_text
from tests.support import make_rows, store

ROUNDS = os.environ.get("PCADIST_FUZZ_ROUNDS", "300")
FIT = "reduce {} out/a.zarr -k 1 --threads 1"
TARGETS = {
    **{
        name: FIT.format(name)
        for name in (
            "a.npy",
            "a.fvecs",
            "a.fbin",
            "named.npz",
            "named-packed.npz",
            "plain.mat",
            "packed.mat",
            "named.parquet",
            "excel.csv",
            "titled.csv",
            "aligned.txt",
        )
    },
    # Without its names: the HDF5 library never returns from some damaged heaps of text.
    "named.hdf5": FIT.format("named.hdf5") + " --id-column none",
    "v2.zarr/.zarray": FIT.format("v2.zarr"),
    "v3.zarr/zarr.json": FIT.format("v3.zarr"),
    "v3.zarr/c/0/0": FIT.format("v3.zarr"),
    "m.npz": "project m.npz v2.zarr out/a.zarr",
    "index/commits/1.json": "verify index",
    "job.toml": "run job.toml --dry-run",
    "labels.csv": "evaluate named.npz --labels labels.csv -k 1",
}


@pytest.mark.parametrize("name", TARGETS)
def test_mutations(name):
    np.savez_compressed("named-packed.npz", x=make_rows(20, 3))
    for file in ("plain.mat", "packed.mat"):
        scipy.io.savemat(file, {"X": make_rows(20, 3)}, do_compression=file == "packed.mat")
    for each in ("a.npy", "a.fvecs", "a.fbin", "named.npz", "named.hdf5", "named.parquet"):
        test_formats.written(each)
    for each, text in test_text.SAME.items():
        Path(each).write_text(text)
    store("v2.zarr", make_rows(20, 4), (10, 2), zarr_format=2)
    store("v3.zarr", make_rows(20, 4), (5, 4), shards=(10, 4))
    pcadist.fit("v2.zarr", "m.npz")
    pcadist.reindex("v2.zarr", "index")
    Path("job.toml").write_text(
        'command = "reduce"\nsource = "v2.zarr"\nout = "b"\ncomponents = 2\nmemory = "1GB"\n'
    )
    Path("labels.csv").write_text(
        "".join(f"{each},{at % 9}\n" for at, each in enumerate(test_formats.NAMES))
    )
    command = [
        sys.executable,
        Path(__file__).with_name("fuzzer.py"),
        name,
        ROUNDS,
        *TARGETS[name].split(),
    ]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout.splitlines()[-1] + done.stderr[-3000:]
