import re
import runpy

import pytest
from helpers import ROOT

from docs import blocks, commands, help_examples, needs_download, type_in
from gptcli.training.settings import read_settings


def test_the_command_reference_is_current():
    reference = runpy.run_path(str(ROOT / "docs/make_reference.py"))["reference"]()
    assert (ROOT / "docs/commands.md").read_text(encoding="utf-8") == reference, "run `make docs`"


def test_the_examples_in_the_help_run(monkeypatch):
    monkeypatch.setenv("GPT_MODEL", "demo")
    type_in(line for line in help_examples() if not needs_download(line) and "--time" not in line)


def test_the_tour_runs():
    type_in(line for line in commands("docs/tour.md") if not needs_download(line))


def test_both_tours_have_the_same_commands():
    assert commands("docs/tour.it.md") == commands("docs/tour.md")


@pytest.mark.filterwarnings("ignore::gptcli.errors.Note")
def test_the_python_examples_run(tmp_path):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    names = {}
    exec("\n".join(blocks("docs/python.md", "python")), names)
    assert names["report"].steps == 50


def test_the_example_settings_are_valid():
    assert all(
        read_settings(path).given()
        for path in (ROOT / "examples").glob("*.yaml")
        if path.stem != "grammar"
    )


def test_links_lead_somewhere():
    for page in (ROOT / "README.md", *(ROOT / "docs").glob("*.md")):
        for target in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text(encoding="utf-8")):
            assert (page.parent / target).exists(), f"{page.name}: {target}"
