"""Tables as people save them: the clean result, or the cause."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from tests.support import make_rows, read

ROWS = make_rows(30, 4, "f8").round(4)
NAMES = [f"img_{number}.jpg" for number in range(30)]
CLEAN = "".join(",".join(map(str, row)) + "\n" for row in ROWS.tolist())
GERMAN = CLEAN.replace(",", ";").replace(".", ",")

SAME = {
    "clean.csv": CLEAN,
    "UPPER.CSV": CLEAN,
    "tabs.tsv": CLEAN.replace(",", "\t"),
    "aligned.txt": "  " + CLEAN.replace(",", "   ").replace("\n", " \n  "),
    "padded.csv": CLEAN.replace(",", ", "),
    "semicolons.csv": GERMAN,
    "excel.csv": "\ufeff" + ("a;b;c;d\n" + GERMAN).replace("\n", "\r\n"),
    "old-mac.csv": CLEAN.replace("\n", "\r"),
    "titled.csv": "Export of 3 May 2024,,,\n\na,b,c,d\n" + CLEAN,
    "title-alone.csv": "Export,,,\n,,,\n" + CLEAN,
    "three-words.txt": "Descriptors of May\n" + CLEAN.replace(",", " "),
    "sep.csv": "sep=;\n" + GERMAN,
    "gaps.csv": CLEAN.replace("\n", "\n,,,\n\n", 3) + ",,,\n",
    "trailing.csv": CLEAN.replace("\n", ",\n"),
    "quoted.csv": '"' + CLEAN.replace(",", '","').replace("\n", '"\n"')[:-1],
    "pandas.csv": pd.DataFrame(ROWS).to_csv(),
    "pandas-bare.csv": pd.DataFrame(ROWS).to_csv(index=False),
    "savetxt.txt": "# a b c d\n"
    + "".join(" ".join(f"{x:.18e}" for x in row) + "\n" for row in ROWS),
}
REFUSED = {
    "ragged": (CLEAN + "1,2\n", ["Line 31", "2 values"]),
    "word": (CLEAN * 9 + "1,2,oops,4\n", ["Line 271", "oops"]),
    "hole": (CLEAN + "1,,3,4\n", ["Row 30", "NaN"]),
    "thousands": ("1,234;5\n12;7\n2,500;9\n", "decimals or thousands"),
    "totals": ("a,1,2\nb,3,5\nc,2,2\nd,1,0\nSumme,7,9\n", ["'Summe'", "sum of the others"]),
    "broken name": ('"a\nb",1,2\nc,3,5\nd,2,2\n', ["Line 1", "line break"]),
    "prose": ("Dear reader,\nno numbers here.\n", "not numeric"),
    "empty": ("", "empty"),
    "header?": ("0,1,2\n5,6,7\n8,9,1\n", "--header"),
}


@pytest.mark.parametrize("name", SAME)
def test_the_clean_result(cli, name):
    Path(name).write_bytes(SAME[name].encode())
    cli("ingest", name, "a.zarr")
    np.testing.assert_array_equal(read("a.zarr/descriptors"), ROWS)


@pytest.mark.parametrize("case", REFUSED)
def test_the_cause(cli, case):
    Path("a.csv").write_text(REFUSED[case][0])
    cli.refuses("ingest a.csv a.zarr", saying=REFUSED[case][1])


def test_other_encodings_are_named(cli):
    Path("a.csv").write_bytes(CLEAN.encode("utf-16"))
    cli.refuses("ingest a.csv a.zarr", saying="UTF-8")


def test_names_become_ids(cli):
    pd.DataFrame(ROWS, columns=list("abcd")).assign(file=NAMES, case="x").to_csv(
        "a.csv", index=False
    )
    cli.refuses("ingest a.csv a.zarr", saying=["--id-column", "file"])
    cli("ingest a.csv a.zarr --id-column file")
    assert read("a.zarr/ids").tolist() == NAMES
    np.testing.assert_array_equal(read("a.zarr/descriptors"), ROWS)
