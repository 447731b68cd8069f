"""Pages taken as they lie give what was written, and whatever is irregular goes to Arrow."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pcadist.errors import InputError
from pcadist.sources import parquet, parquet_pages
from pcadist.sources.opening import open_stored
from pcadist.storage import locate
from tests.support import make_rows

SMALL_PAGES = {"data_page_size": 600, "write_batch_size": 50, "use_dictionary": False}
VERSIONS = ["1.0", "2.0"]


@pytest.fixture
def pages_of_any_size(monkeypatch):
    monkeypatch.setattr(parquet_pages, "SMALLEST_PAGE", 0)


@pytest.fixture
def converted(monkeypatch):
    """The lengths of the pieces that come from Arrow."""
    lengths, convert = [], parquet.ParquetSource._convert

    def counting(self, column, first):
        lengths.append(len(column))
        return convert(self, column, first)

    monkeypatch.setattr(parquet.ParquetSource, "_convert", counting)
    return lengths


def stored(column, path="a.parquet", **layout):
    pq.write_table(pa.table({"v": column}), path, **layout)
    return open_stored(locate(path))


@settings(max_examples=300)
@given(st.data())
def test_any_layout_gives_the_rows_written(tmp_path_factory, pages_of_any_size, converted, data):
    draw = data.draw
    count, width = draw(st.integers(1, 400)), draw(st.sampled_from([1, 2, 7, 8, 15, 16, 33, 130]))
    dtype = np.dtype(draw(st.sampled_from(["f2", "f4", "f8", "u1", "i2", "u4", "i8", "u8"])))
    noise = np.random.default_rng(0).bytes(count * width * dtype.itemsize)
    rows = np.frombuffer(noise, dtype).reshape(count, width)
    item = pa.field("item", pa.from_numpy_dtype(dtype), nullable=draw(st.booleans()))
    kind = draw(st.sampled_from([pa.list_(item), pa.large_list(item), pa.list_(item, width)]))
    schema = pa.schema(
        [
            ("place", pa.struct([("x", pa.int8()), ("y", pa.int8())])),
            pa.field("v", kind, nullable=draw(st.booleans())),
        ]
    )
    vectors = pa.FixedSizeListArray.from_arrays(rows.ravel(), width).cast(kind)
    layout = {
        "row_group_size": draw(st.sampled_from([90, 1000])),
        "data_page_size": draw(st.sampled_from([40, 700, 9000, 1 << 20])),
        "write_batch_size": draw(st.sampled_from([3, 64, 1024])),
        "data_page_version": draw(st.sampled_from(VERSIONS)),
        "compression": draw(st.sampled_from(["none", "snappy", "zstd", "gzip", "lz4"])),
        "use_dictionary": draw(st.booleans()),
        "dictionary_pagesize_limit": 500,
        "write_page_checksum": draw(st.booleans()),
        "write_page_index": draw(st.booleans()),
    }
    path = tmp_path_factory.mktemp("parquet") / "a.parquet"
    pq.write_table(pa.table([[{"x": 1, "y": 2}] * count, vectors], schema=schema), path, **layout)
    start = draw(st.integers(0, count - 1))
    stop = draw(st.integers(start + 1, count))

    converted.clear()
    got = open_stored(locate(path)).part(start, stop).to_array()
    assert (got.dtype, got.tobytes()) == (dtype, rows[start:stop].tobytes())
    if not layout["use_dictionary"] and layout["compression"] != "lz4":
        assert not converted


def test_arrow_reads_little_of_a_file_written_with_its_defaults(converted):
    rows = make_rows(9000, 300, "f4")
    source = stored(pa.FixedSizeListArray.from_arrays(rows.ravel(), 300))
    np.testing.assert_array_equal(source.to_array(), rows)
    assert 0 < sum(converted) < 2000


@pytest.mark.parametrize("version", VERSIONS)
@pytest.mark.parametrize("width", [3, 40])
def test_lists_that_make_up_for_each_other_are_refused(pages_of_any_size, version, width):
    for row in range(1, 199, 3):
        lists = make_rows(200, width).tolist()
        lists[row].append(lists[row + 1].pop())
        source = stored(lists, data_page_version=version, **SMALL_PAGES)
        with pytest.raises(InputError, match=f"Row {row} .*{width + 1} numbers"):
            source.to_array()


@pytest.mark.parametrize("version", VERSIONS)
@pytest.mark.parametrize("width", [1, 40])
def test_nulls_become_nan_in_their_place(pages_of_any_size, version, width):
    for null_list in (False, True):
        rows = make_rows(300, width)
        lists = rows.tolist()
        lists[170][-1], rows[170, -1] = None, np.nan
        if null_list:
            lists[20], rows[20] = None, np.nan
        source = stored(lists, data_page_version=version, **SMALL_PAGES)
        np.testing.assert_array_equal(source.to_array(), rows)
        np.testing.assert_array_equal(source.part(200, 300).to_array(), rows[200:])


@pytest.mark.parametrize("version", VERSIONS)
def test_a_flipped_bit_fails_its_pages_checksum(cli, version):
    lists = list(make_rows(3000, 40))
    stored(lists, data_page_version=version, use_dictionary=False, write_page_checksum=True)
    data = bytearray(Path("a.parquet").read_bytes())
    data[len(data) // 2] ^= 1
    Path("a.parquet").write_bytes(data)
    cli.refuses("fit a.parquet m.npz", saying=["a.parquet", "CRC"])


@pytest.mark.parametrize("version", VERSIONS)
@pytest.mark.parametrize("compression", ["none", "snappy"])
def test_damage_gives_the_rows_written_or_what_arrow_gives(monkeypatch, version, compression):
    def outcome(smallest_page):
        monkeypatch.setattr(parquet_pages, "SMALLEST_PAGE", smallest_page)
        try:
            return open_stored(locate("a.parquet")).to_array().tobytes()
        except InputError:
            return None

    rows = make_rows(90, 20, "f4")
    stored(list(rows), data_page_version=version, compression=compression, **SMALL_PAGES)
    whole = Path("a.parquet").read_bytes()
    for at in range(len(whole) * 3 // 4, len(whole) * 3 // 4 + 750):  # a whole page, past row 64
        data = bytearray(whole)
        data[at] ^= 1 << at % 8
        Path("a.parquet").write_bytes(data)
        assert outcome(0) in (outcome(1 << 30), rows.tobytes()), at
