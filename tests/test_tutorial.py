import re
from pathlib import Path

import h5py
import nbformat
import pytest
from nbclient import NotebookClient

from eas_neuro.backends import lava_installed

ROOT = Path(__file__).parents[1]
SMALL_BUDGET = """
RECORDINGS = {"train": 2, "val": 1}
BUDGET = {"steps": 60, "settings": {"validations": 1, "bfloat16": False}}
"""


@pytest.fixture
def notebook():
    return nbformat.read(ROOT / "examples" / "tutorial.ipynb", as_version=4)


def test_it_is_stored_without_outputs(notebook):
    assert not any(cell.get("outputs") or cell.get("execution_count") for cell in notebook.cells)


@pytest.mark.skipif(not lava_installed(), reason="needs Lava")
def test_it_goes_from_a_checkpoint_to_a_netx_file(notebook, tmp_path):
    (parameters,) = (cell for cell in notebook.cells if cell.metadata.get("tags") == ["parameters"])
    parameters.source += SMALL_BUDGET
    NotebookClient(notebook, timeout=600, resources={"metadata": {"path": tmp_path}}).execute()
    nbformat.write(notebook, tmp_path / "executed.ipynb")

    shown = [
        out.data for cell in notebook.cells for out in cell.get("outputs", ()) if "data" in out
    ]
    with_tables = [each["text/plain"] for each in shown if "<table" in each.get("text/html", "")]
    assert len(with_tables) == 8 and max(map(len, with_tables)) < 800
    assert any("image/png" in each for each in shown)
    assert "It fits Oheo Gulch" in with_tables[-2]
    assert re.match(r"chip-sim matches cpu: 0 differences in [\d,]{3,} spikes", with_tables[-1])
    with h5py.File(tmp_path / "tutorial" / "student.net") as netx:
        assert len(netx["layer"]) > 2 and netx["test/input"][()].any()
    assert "student.eas.h5" in (tmp_path / "tutorial" / "report.html").read_text(encoding="utf-8")
