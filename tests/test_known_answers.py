"""Published figures, and real files as people keep them."""

import json
import re

import h5py
import numpy as np
import pyarrow.parquet
import pytest
import scipy.io

import pcadist
from tests.support import SHARED, assert_close, assert_exact, assert_reduced, read, shared


def reference(name):
    return json.loads(shared(name).read_text())


@pytest.mark.parametrize(("share", "where"), [("0.9", ""), ("0.9", "--workers 2"), ("0.95", "")])
def test_dvd_sift(cli, share, where):
    known, source = reference("dvd-sift/dvd-sift.reference.json"), shared("dvd-sift/dvd-sift.zarr")
    facts = cli("reduce", source, f"out.zarr --variance {share} {where}")
    model = pcadist.load("out.zarr")
    assert facts["components"] == known["components_for_variance"][share]
    np.testing.assert_allclose(model.eigenvalues[:10], known["eigenvalues_top10"], rtol=1e-11)
    np.testing.assert_allclose(model.mean[:5], known["mean_first5"], rtol=1e-11)
    assert_reduced(read("out.zarr"), read(source), model)


def test_us_arrests_against_r():
    known, table = reference("r-usarrests/reference.json"), shared("r-usarrests/USArrests.tab")
    scaled, published = pcadist.fit(table, scale="std"), known["prcomp_scale_true"]
    np.testing.assert_allclose(np.sqrt(scaled.eigenvalues), published["sdev"], rtol=1e-6)
    assert_close(
        np.abs(scaled.components.T), np.abs(published["rotation_rows_are_variables"]), 1e-6
    )
    unscaled = known["princomp_unscaled_divisor_n"]["sdev"]
    np.testing.assert_allclose(np.sqrt(pcadist.fit(table).eigenvalues), unscaled, rtol=1e-6)


def test_smiths_tutorial():
    known = reference("smith-tutorial/reference.json")
    model = pcadist.fit(known["data"])
    signs = np.sign(np.vecdot(model.components, known["components"]))
    np.testing.assert_allclose(model.explained_variance, known["eigenvalues"], rtol=1e-8)
    assert_close(model.transform(known["data"]) * signs, known["scores"], 1e-8)


@pytest.mark.parametrize(
    "name",
    ["Lew", "Lottery", "Mavro", "Michelso", "NumAcc1", "NumAcc2", "NumAcc3", "NumAcc4", "PiDigits"],
)
def test_nist_certified_values(name):
    path = shared(f"nist-strd-univariate/{name}.txt")
    mean, deviation = (
        float(re.search(rf"{label} +(\S+)", path.read_text())[1])
        for label in ("(?:ybar:|mean +=)", "(?: s:|standardDeviation +=)")
    )
    values = np.array(re.findall(r"(?m)^ *(-?[0-9.]+)\s*$", path.read_text()), float)
    for source in (values[:, None], path)[: 1 if name == "NumAcc1" else 2]:
        moments = pcadist.moments(source)
        assert moments.mean[0] == pytest.approx(mean, rel=1e-14)
        assert np.sqrt(moments.covariance(ddof=1)[0, 0]) == pytest.approx(deviation, rel=1e-8)


@pytest.mark.parametrize(
    "name", sorted(str(each.relative_to(SHARED)) for each in SHARED.glob("zarr-zarrs/v*/*.zarr"))
)
def test_zarr_from_other_writers(cli, name):
    if codec := re.search("zfpy|pcodec", name):
        cli.refuses("ingest", shared(name), "a.zarr", saying=["codec", codec[0][:3]])
    else:
        cli("ingest", shared(name), "a.zarr")
        np.testing.assert_array_equal(read("a.zarr/descriptors"), np.arange(100).reshape(10, 10))


@pytest.mark.parametrize(
    "name",
    [
        "array_write_read.zarr/group/array",
        "sharded_array_write_read.zarr/group/array",
        "zarr_python_compat/float_v2_fv_null.zarr",
        "zarr_python_compat/int_v2_fv_null.zarr",
    ],
)
def test_sparse_zarr_from_other_writers(cli, name):
    path = shared(f"zarr-zarrs/{name}")
    if read(path).ndim < 2:
        return cli.refuses("ingest", path, "a.zarr", saying="two dimensions")
    cli("ingest", path, "a.zarr --missing-chunks fill --invalid skip")
    np.testing.assert_array_equal(read("a.zarr/descriptors"), read(path))


def vecs(dtype):
    def load(path):
        data = np.fromfile(path, np.uint8)
        return (
            data.reshape(-1, 4 + data[:4].view("<i4")[0] * np.dtype(dtype).itemsize)[:, 4:]
            .copy()
            .view(dtype)
        )

    return load


def hdf5(name):
    return lambda path: h5py.File(path)[name][...]


FILES = {
    "dvd-sift/dvd-sift.bvecs": vecs("u1"),
    "siftsmall-vecs/siftmicro_base.fvecs": vecs("<f4"),
    "siftsmall-vecs/siftsmall_query.fvecs": vecs("<f4"),
    "siftsmall-vecs/siftsmall_groundtruth.ivecs": vecs("<i4"),
    **{
        f"diskann-fbin/siftsmall_learn_256pts{end}.fbin": lambda path: np.fromfile(path, "<f4")[
            2:
        ].reshape(256, -1)
        for end in ("", "_2")
    },
    "annbench-hdf5/data.hdf5 --dataset train": hdf5("train"),
    "annbench-hdf5/data-with-attr.hdf5 --dataset train": hdf5("train"),
    "vgg16-h5/featureCNN.h5": hdf5("dataset_1"),
    "clip-retrieval-folder": lambda path: np.load(path / "img_emb/img_emb_0.npy"),
    "clip-retrieval-folder --dataset text_emb": lambda path: np.load(
        path / "text_emb/text_emb_0.npy"
    ),
    "parquet-text-embeddings/embeddings.parquet": lambda path: np.array(
        pyarrow.parquet.read_table(path)["embedding"].to_pylist()
    ),
    **{
        f"office-caltech-surf-mat/{name}_SURF_L10.mat": lambda path: scipy.io.loadmat(path)["fts"]
        for name in ("amazon", "Caltech10", "dslr", "webcam")
    },
    "ngt-sift-tsv/sift-dataset-5k.tsv": lambda path: np.loadtxt(path)[:, :128],
    "ngt-sift-tsv/sift-query-3.tsv": np.loadtxt,
}


@pytest.mark.parametrize("case", FILES)
def test_descriptor_files(cli, case):
    name, _, options = case.partition(" ")
    cli("reduce", shared(name), f"out.zarr -k 2 {options}")
    assert_reduced(read("out.zarr"), FILES[case](shared(name)), pcadist.load("out.zarr"))


def test_names_beside_real_vectors_become_ids(cli):
    path = shared("vgg16-h5/featureCNN.h5")
    cli("reindex", path, "index -k 4")
    assert list(pcadist.open_index("index").ids) == [
        name.decode() for name in hdf5("dataset_2")(path)
    ]
    cli("reindex", shared("ngt-sift-tsv/sift-dataset-5k.tsv"), "tsv -k 4")
    assert list(pcadist.open_index("tsv").ids) == list(map(str, range(100_001, 105_001)))
    cli.refuses("fit", shared("annbench-hdf5/data.hdf5"), "m.npz", saying=["--dataset", "train"])
    cli.refuses("ingest", shared("parquet-text-embeddings"), "a.zarr", saying="--id-column")


@pytest.mark.parametrize(
    "name", ["opencv-pca.yml", "opencv-pca.xml", "opencv-pca.json", "faiss-pca.vt"]
)
def test_peers_models_give_their_projections(cli, name):
    known = reference("peer-models/expected-projections.json")
    cli("convert", shared(f"peer-models/{name}"), "m.npz")
    assert_close(
        pcadist.load("m.npz").transform(known["input_rows"]), known[name.partition("-")[0]], 1e-5
    )


def test_orl_faces(cli):
    faces = shared("orl-faces")
    cli("describe", faces, "all.zarr --method pixels")
    cli("fit all.zarr m.npz -k 3")
    np.testing.assert_allclose(
        cli("info m.npz")["eigenvalues"], [2817055.33, 2069309.33, 1093052.66], rtol=1e-6
    )
    assert_exact(pcadist.load("m.npz"), read("all.zarr/descriptors"))
    cli("describe", faces / "*/[1-5].pgm", "train.zarr --method pixels")
    cli("reindex train.zarr index -k 40")
    results = cli("search index", faces / "*/[6-9].pgm", faces / "*/10.pgm", "--top 1")["results"]
    right = [
        each["query"].split("/")[-2] == each["matches"][0]["id"].split("/")[0] for each in results
    ]
    assert (sum(right), len(right)) == (177, 200)
