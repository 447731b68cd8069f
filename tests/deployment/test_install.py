"""Installed away from the checkout, with no extras."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import ROOT


@pytest.mark.parametrize("way", ["wheel", "git"])
def test_the_demo_runs(way):
    subprocess.run([sys.executable, "-m", "venv", "env"], check=True)
    if way == "wheel":
        subprocess.run(
            [sys.executable, "-m", "build", "--wheel", "--outdir", "dist", ROOT], check=True
        )
    origin = next(Path("dist").iterdir()) if way == "wheel" else f"git+{ROOT.as_uri()}"
    subprocess.run(["env/bin/pip", "install", "--quiet", origin], check=True)
    facts = json.loads(subprocess.check_output(["env/bin/pcadist", "demo", "--json"]))
    assert (facts["rows"], facts["report"]) == (200_000, None)
    assert facts["retained_variance"] >= 0.9
    (installed,) = Path("env/lib").glob("*/site-packages/pcadist")
    assert (installed / "py.typed").exists()
    assert (installed / "retrieval/templates/report.html").exists()
