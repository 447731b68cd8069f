"""describe, and the pages that show pictures."""

import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image

import pcadist
from pcadist.retrieval.describers import describer_of
from tests.support import assert_close, draw_picture, leftovers, normalized, read


def draw_many(folder, seeds, **options):
    for seed in seeds:
        draw_picture(f"{folder}/{seed}.png", seed, **options)


def test_vlad_is_what_its_definition_says(cli):
    draw_many("p", range(6))
    cli("describe p a.zarr --words 8")
    words = describer_of(
        pcadist.fit("a.zarr", components=2).provenance["description"], ""
    ).vocabulary
    grey = np.asarray(Image.open("p/3.png").convert("L"))
    points = normalized(cv2.SIFT_create().detectAndCompute(grey, None)[1], "rootsift")
    sums = np.zeros((8, 128))
    for point in points:
        nearest = np.linalg.norm(words - point, axis=1).argmin()
        sums[nearest] += point - words[nearest]
    assert_close(
        read("a.zarr/descriptors")[3],
        normalized(sums.reshape(1, -1), "power,intra:128,l2")[0],
        2e-3,
    )


def test_the_vocabulary_is_seeded_and_stays_with_the_archive(cli):
    draw_many("p/first", range(6))
    made = cli("describe p a.zarr --words 8")["vocabulary_hash"]
    assert cli("describe p a.zarr --words 8")["rows_added"] == 0
    assert cli("describe p b.zarr --words 8 --threads 1")["vocabulary_hash"] == made
    assert cli("describe p c.zarr --words 8 --seed 1")["vocabulary_hash"] != made
    cli("reindex a.zarr index -k 4")
    cli.refuses("reindex c.zarr index", saying="another vocabulary")
    draw_many("p/second", range(6, 9))
    cli.refuses("describe p a.zarr --append --words 9", saying="--words")
    assert cli("describe p a.zarr --append")["rows_added"] == 3
    assert cli("describe p d.zarr --vocabulary index")["vocabulary_hash"] == made
    assert_close(read("d.zarr/descriptors"), read("a.zarr/descriptors"), 1e-6)
    cli("reindex a.zarr index")
    draw_picture("query.bmp", 7)
    assert cli("search index query.bmp")["results"][0]["matches"][0]["id"] == "second/7.png"
    assert not leftovers()


def test_a_moved_folder_is_no_change_but_other_pictures_under_old_names_are_refused(cli):
    draw_many("p", range(3))
    cli("describe p a.zarr --method pixels")
    shutil.move("p", "moved")
    assert cli("describe moved a.zarr --append")["rows_added"] == 0
    draw_picture("other/1.png", 50)
    cli.refuses("describe other a.zarr --append", saying="'1.png'")


def test_pictures_are_read_as_a_viewer_shows_them(cli):
    upright, folder = draw_picture(None, 0).convert("L"), Path("p/Ünï çödé")
    folder.mkdir(parents=True)
    upright.save(folder / "0 plain.PNG")
    turned = Image.Exif()
    turned[0x0112] = 6
    upright.rotate(90, expand=True).save(folder / "1 turned.png", exif=turned)
    for ending in ("png", "tif"):
        Image.fromarray(np.asarray(upright).astype(np.uint16) * 257).save(
            folder / f"2 深い.{ending}"
        )
    Image.merge(
        "LA", [Image.new("L", upright.size), upright.point(lambda value: 255 - value)]
    ).save(folder / "3 alpha.png")
    cli("describe p a.zarr --method pixels --gain 0.5 --bias -3")
    assert_close(read("a.zarr/descriptors"), np.tile(np.ravel(upright) * 0.5 - 3, (5, 1)), 1e-6)
    assert read("a.zarr/ids")[2] == "Ünï çödé/2 深い.png"


def test_blank_unreadable_and_huge_pictures(cli):
    draw_many("p", range(4))
    Image.new("L", (64, 64), 9).save("p/blank.png")
    draw_picture("p/cut.jpg", 9)
    Path("p/cut.jpg").write_bytes(Path("p/cut.jpg").read_bytes()[:1500])
    cli.refuses("describe p a.zarr --words 4", saying=["cut.jpg", "--invalid skip"])
    facts = cli("describe p a.zarr --words 4 --invalid skip")
    assert (facts["rows"], facts["featureless"], facts["unreadable"]) == (
        5,
        ["blank.png"],
        ["cut.jpg"],
    )
    assert not read("a.zarr/descriptors")[4].any()
    draw_picture("p/cut.jpg", 9)
    assert cli("describe p a.zarr --append")["rows_added"] == 1
    Path("p/huge.pgm").write_bytes(b"P5 10000 9000 255 ")
    cli.refuses("describe p a.zarr --append", saying=["huge.pgm", "80,000,000 pixels"])


@pytest.mark.parametrize(
    ("options", "saying"),
    [
        ("--method pixels", "--size 128x96"),
        ("--method pixels --words 8", "does not apply"),
        ("--gain 2", "does not apply"),
        ("--method pixels --size 600x600", "smaller --size"),
        ("--words 2000", "too few"),
    ],
)
def test_options_that_cannot_work(cli, options, saying):
    draw_picture("p/a.png", 0)
    draw_picture("p/b.png", 1, size=(50, 50))
    cli.refuses("describe p a.zarr", options, saying=saying)


def test_rows_of_pixels_can_be_drawn_again(cli):
    draw_many("p/deep", range(5))
    cli("describe p a.zarr --method pixels --color --size 32x24 --gain 0.01 --bias 1")
    cli("reduce a.zarr out.zarr")
    cli("reconstruct out.zarr out.zarr back.zarr --pictures drawn")
    np.testing.assert_array_equal(
        Image.open("drawn/deep/2.png.png"), Image.open("p/deep/2.png").resize((32, 24))
    )


def test_pages_are_self_contained_and_names_stay_text(cli):
    name = '<img src=x onerror="alert(1)">'
    draw_many(name, range(4))
    draw_picture(f"{name}/{name}.png", 5)
    pcadist.describe(name, f"{name}.zarr", method="pixels")
    pcadist.reindex(f"{name}.zarr", "index", components=2)
    pcadist.search("index", f"{name}/1.png", html="sheet.html")
    cli("report index report.html")
    for page, images in [("sheet.html", 6), ("report.html", 7)]:
        text = Path(page).read_text()
        assert text.count("<img") == text.count('src="data:image/') == images
        assert "&lt;img src=x" in text
        assert "://" not in text


def test_a_report_plots_data_only_when_there_is_some(cli):
    rows = np.random.default_rng(0).random((300, 5))
    np.save("a.npy", rows)
    for count in (1, 3):
        pcadist.fit(rows, "m.npz", components=count, overwrite=True)
        cli("report m.npz bare.html")
        cli("report m.npz full.html --source a.npy")
        assert "300 rows, as projected" in Path("full.html").read_text()
        assert "as projected" not in Path("bare.html").read_text()


def test_describing_on_a_cluster(client):
    draw_many("p", range(8))
    pcadist.describe("p", "threads.zarr", words=4)
    pcadist.describe("p", "cluster.zarr", words=4, client=client)
    assert_close(read("cluster.zarr/descriptors"), read("threads.zarr/descriptors"), 1e-6)
