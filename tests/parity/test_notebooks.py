"""The tour's notebooks, from the first cell to the last, in a real kernel."""

from pathlib import Path

import nbformat
import pytest
from helpers import ROOT
from nbclient import NotebookClient
from nbclient.exceptions import CellExecutionError

PICTURES = {"text/html", "image/svg+xml"}


def run(notebook):
    """From the docs folder of what looks like a clone, with this interpreter as the kernel."""
    Path("docs").mkdir()
    NotebookClient(notebook, timeout=600, resources={"metadata": {"path": "docs"}}).execute()
    return [cell for cell in notebook.cells if cell.cell_type == "code"]


@pytest.mark.parametrize("name", ["tour.ipynb", "tour.it.ipynb"])
def test_every_result_draws_itself(name):
    Path("examples").symlink_to(ROOT / "examples")
    nbformat.validate(notebook := nbformat.read(ROOT / "docs" / name, as_version=4))
    _, _, *cells = run(notebook)  # the first two only set things up
    for cell in cells:
        shown = [output.data for output in cell.outputs if "data" in output]
        assert shown, cell.source
        for data in shown:
            assert PICTURES & data.keys() or data["text/plain"].startswith("array("), cell.source
    assert len(nbformat.writes(notebook)) < 10_000_000


def test_the_first_cell_says_what_to_set_outside_a_clone():
    with pytest.raises(CellExecutionError, match=r"is missing\. Set SOURCE"):
        run(nbformat.read(ROOT / "docs/tour.ipynb", as_version=4))
