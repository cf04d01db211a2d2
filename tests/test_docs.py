import json
import re
import runpy
from dataclasses import replace
from unittest.mock import patch

import numpy as np
import pytest
from helpers import ROOT, SHAPES, saved_model

import gptcli
from docs import blocks, commands
from gptcli.checkpoint.families import FAMILIES
from gptcli.model.activations import ACTIVATIONS
from gptcli.training.presets import PRESETS
from gptcli.training.settings import read_settings


def test_the_command_reference_is_current():
    reference = runpy.run_path(str(ROOT / "docs/make_reference.py"))["reference"]()
    assert (ROOT / "docs/commands.md").read_text(encoding="utf-8") == reference, "run `make docs`"


def test_the_tours_pages_and_notebooks_are_current():
    for path, text in runpy.run_path(str(ROOT / "docs/make_tour.py"))["files"]().items():
        assert path.read_text(encoding="utf-8") == text, f"{path.name}: run `make docs`"


def test_the_notebook_has_the_texts_of_the_commands():
    cells = json.loads((ROOT / "docs/tour.ipynb").read_text(encoding="utf-8"))["cells"]
    code = "".join("".join(cell["source"]) for cell in cells if cell["cell_type"] == "code")
    texts = re.findall(r'"[^"]+"', "\n".join(commands("docs/tour.md")))
    assert texts and [text for text in texts if text not in code] == []


@pytest.mark.filterwarnings("ignore::gptcli.errors.Note")
def test_the_python_examples_run(tmp_path):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    names = {}
    exec("\n".join(blocks("docs/python.md", "python")), names)
    assert names["report"].steps == len(names["losses"]) == 50


@pytest.mark.filterwarnings("ignore::gptcli.errors.Note")
def test_an_activation_can_be_added(tmp_path):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    with patch.dict(ACTIVATIONS), patch.dict(PRESETS["default"].features):
        exec(blocks("docs/architecture.md", "python")[0], {})
        model = gptcli.load("models/mish")
        kept = model.activations("il gatto mangia", "blocks.0.mlp.p*")
        gate, value, result = kept.values()
        assert result == pytest.approx(gate * np.tanh(np.log1p(np.exp(gate))) * value, abs=1e-5)
        assert model.score("il gatto mangia il topo").loss < np.log(model.config.vocab_size) / 2


def test_a_family_can_be_added():
    config = saved_model("m", SHAPES["llama3"]) / "config.json"
    llama = gptcli.load("m")
    gain = llama.weights["ln_final.weight"]
    config.write_text(config.read_text().replace('"llama"', '"gemma"'))
    with pytest.raises(gptcli.GptError, match="'gemma' is not supported"):
        gptcli.load("m")
    with patch.dict(FAMILIES):
        exec(blocks("docs/architecture.md", "python")[1], {})
        gemma = gptcli.load("m")
    assert gemma.config == replace(llama.config, embed_scale=4.0)
    assert np.array_equal(gemma.weights["ln_final.weight"], gain + 1)


def test_the_example_settings_are_valid():
    assert all(
        read_settings(path).given()
        for path in (ROOT / "examples").glob("*.yaml")
        if path.stem != "grammar"
    )


def test_links_lead_somewhere():
    for page in (ROOT / "README.md", *(ROOT / "docs").glob("*.md"), *ROOT.glob("docs/*.ipynb")):
        for target in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text(encoding="utf-8")):
            assert (page.parent / target).exists(), f"{page.name}: {target}"
