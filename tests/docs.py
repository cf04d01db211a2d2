"""The commands that the docs and the help tell people to type."""

import os
import re
import subprocess
import sys
from pathlib import Path

from helpers import ROOT


def blocks(page, language="sh"):
    text = (ROOT / page).read_text(encoding="utf-8")
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.S | re.M)


def commands(page):
    lines = (line for block in blocks(page) for line in block.replace("\\\n", " ").splitlines())
    return [line for line in lines if re.search(r"(^|\| )gpt ", line)]


def help_examples():
    return re.findall(
        r"^    ((?:echo .*)?gpt .*)$", (ROOT / "docs/commands.md").read_text(encoding="utf-8"), re.M
    )


def needs_download(command):
    return bool(re.search(r"(-m|--from) (gpt2|distilgpt2|smollm2|minilm|bert-|tuned)", command))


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
