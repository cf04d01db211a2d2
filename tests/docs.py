"""The commands that the docs and the help tell people to type."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

from helpers import ROOT


def _read(page):
    return (ROOT / page).read_text(encoding="utf-8")


def _blocks_in(text, language):
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.S | re.M)


def _commands_in(text):
    lines = "".join(_blocks_in(text, "sh")).replace("\\\n", " ").splitlines()
    return [line for line in lines if re.search(r"(^|\| )gpt ", line)]


def blocks(page, language="sh"):
    return _blocks_in(_read(page), language)


def commands(page):
    return _commands_in(_read(page))


def help_examples():
    return re.findall(
        r"^    ((?:echo .*)?gpt .*)$", (ROOT / "docs/commands.md").read_text(encoding="utf-8"), re.M
    )


def needs_download(command):
    return bool(
        re.search(r"(-m|--from) (gpt2|distilgpt2|smollm2|minilm|bert-|distilbert|tuned)", command)
    )


def probabilities(table):
    return {each["token"]: each["probability"] for each in table["candidates"]}


class Tour:
    """Runs the tour's own commands, so that a claim is checked on what the reader will type."""

    def __init__(self, gpt):
        self._gpt, self._section = gpt, None
        Path("examples").symlink_to(ROOT / "examples")

    def section(self, number):
        self._section = number
        return self

    def run(self, part=""):
        """The JSON of each of this section's commands that holds `part`."""
        found = []
        for line in _commands_in(self._text("docs/tour.md")):
            if part in line:
                before, _, command = line.rpartition(" | ")
                piped = subprocess.check_output(["bash", "-c", before]) if before else b""
                found.append(self._gpt(*shlex.split(command)[1:], "--json", stdin=piped).json)
        assert found, f"section {self._section} has no command with {part!r}"
        return found

    def says(self, *figures):
        """The section's prose gives these figures in this order, in both languages."""
        for page in ("docs/tour.md", "docs/tour.it.md"):
            prose = re.sub(r"```.*?```", "", self._text(page), flags=re.S).replace(",", ".")
            written = iter(re.findall(r"\d+(?:\.\d+)?%?", prose))
            assert all(str(figure) in written for figure in figures), (page, figures)

    def _text(self, page):
        return _read(page).split("\n## ")[self._section].partition("\n")[2]


def type_in(lines):
    """As a user would, from a copy of the project's folder."""
    Path("examples").symlink_to(ROOT / "examples")
    environment = os.environ | {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    }
    typed = [line for line in lines if "gpt explore" not in line]  # test_explore.py drives that one
    assert typed
    for line in typed:
        done = subprocess.run(
            ["bash", "-o", "pipefail", "-c", line],
            env=environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, f"{line}\n{done.stderr}"
