"""Write the tour's pages and notebooks from tour.yaml. A test checks that they are current."""

import json
import re
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

DOCS = Path(__file__).parent
NAMES = {"en": "tour", "it": "tour.it"}
Step = dict[str, Any]


def prose(text: str, *, for_notebook: bool) -> str:
    chosen = re.sub(r"\{\{(.*?)\|(.*?)\}\}", r"\2" if for_notebook else r"\1", text, flags=re.S)
    return "\n\n".join(
        textwrap.fill(paragraph, 100, break_long_words=False, break_on_hyphens=False)
        for paragraph in chosen.strip().split("\n\n")
    )


def page(steps: list[Step], language: str) -> str:
    parts = ["<!-- `make docs` writes this page from tour.yaml. -->"]
    for step in steps:
        parts.append(prose(step[language], for_notebook=False))
        if "sh" in step:
            parts.append(f"```sh\n{step['sh']}```")
        if image := step.get("image"):
            parts.append(f"![{image[language]}]({image['file']})")
    return "\n\n".join(filter(None, parts)) + "\n"


def cells(steps: list[Step], language: str) -> Iterator[tuple[dict[str, Any], str]]:
    for step in steps:
        yield {"cell_type": "markdown"}, prose(step[language], for_notebook=True)
        for code in step.get("py", []):
            yield {"cell_type": "code", "execution_count": None, "outputs": []}, code.strip()


def notebook(steps: list[Step], language: str) -> str:
    document = {
        "cells": [
            kind | {"id": f"cell-{number}", "metadata": {}, "source": text.splitlines(True)}
            for number, (kind, text) in enumerate(cells(steps, language))
        ],
        "metadata": {
            "kernelspec": {"display_name": "Python 3", "language": "python", "name": "python3"},
            "language_info": {"name": "python"},
        },
        "nbformat": 4,
        "nbformat_minor": 5,
    }
    return json.dumps(document, ensure_ascii=False, indent=1, sort_keys=True) + "\n"


def files() -> dict[Path, str]:
    steps = yaml.safe_load((DOCS / "tour.yaml").read_text(encoding="utf-8"))
    return {
        DOCS / f"{name}{suffix}": write(steps, language)
        for language, name in NAMES.items()
        for suffix, write in ((".md", page), (".ipynb", notebook))
    }


if __name__ == "__main__":
    for path, text in files().items():
        path.write_text(text, encoding="utf-8", newline="\n")
