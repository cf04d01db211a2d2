import csv
import re
from pathlib import Path
from xml.etree import ElementTree

import pytest
from helpers import SHAPES, saved_model, small_text, texts, uncoloured
from hypothesis import given, settings, strategies
from rich.cells import cell_len

from gptcli.views.escaping import token_text


def commands(text):
    return [
        ["tokenize", "--", text],
        ["tokenize", "--steps", "--", text],
        ["generate", "-n", 3, "--probs", 2, "--", text],
        ["generate", "-n", 3, "--samples", 2, "--", text],
        ["attend", "--", text],
        ["attend", "--all", "--", text],
        ["attend", "--words", "--bos", "--no-sink", "--", text],
        ["attend", "--position", 0, "--", text],
        ["embed", "--", text],
        ["embed", "--tokens", "--", text],
        ["embed", "--", text, "il re"],
        ["embed", "--word", "re", "--", text + " re", "il re"],
        ["embed", f"--near={text}"],
        ["embed", f"--search={text}", "--", text + "x", "il re"],
        ["embed", "--map", "--", text + "x", "re", "gatto"],
        ["inspect", "next", "--temperature", 1, "--temperature", 2, "--top-k", 3, "--", text],
        ["inspect", "score", "--bos", "--", text],
        ["inspect", "score", "--bos", "--words", "--", text],
        ["inspect", "score", "--bos", "--by-position", "--", text],
        ["inspect", "trace", "--", text],
        ["inspect", "lens", "--", text],
        ["inspect", "why", "--target", ".", "--", text],
        ["inspect", "patch", "--target", ".", "--", text + " e a", text + " e e"],
        ["inspect", "learn", "--bos", "--", text],
    ]


WITHOUT_TEXT = [
    ["inspect"],
    ["inspect", "positions"],
    ["inspect", "positions", "--kind", "sinusoidal", "--width", 513, "--context", 1],
    ["inspect", "cost", "--preset", "gpt3"],
    ["inspect", "heads"],
    ["inspect", "training"],
    ["inspect", "training", "--map", "re", "uomo", "gatto"],
]
CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202e]")


def with_flags(command, *flags):
    at = 2 if command[0] == "inspect" else 1
    return [*command[:at], *flags, *command[at:]]


def assert_drawn(gpt, command, width):
    result = gpt(*command, columns=width)
    drawing = uncoloured(result.out)
    assert result.status == 0, result.err
    assert drawing.strip() and not CONTROL.search(drawing)
    assert max(map(cell_len, drawing.split("\n"))) <= width
    return drawing


@pytest.mark.parametrize("index", range(len(commands(""))))
@settings(max_examples=12)
@given(text=texts, width=strategies.integers(20, 160))
def test_each_view_draws_any_text_at_any_width(gpt, index, text, width):
    assert_drawn(gpt, commands(text)[index], width)
    assert not CONTROL.search(gpt(*commands(text)[index]).out)


@pytest.mark.parametrize("width", [12, 40, 80, 200])
@pytest.mark.parametrize("command", WITHOUT_TEXT, ids=str)
def test_views_of_a_model_fit(gpt, command, width):
    assert_drawn(gpt, command, width)


@pytest.mark.parametrize(
    "command", commands(small_text(260))[2:], ids=lambda command: " ".join(map(str, command))[:30]
)
def test_a_long_text_stays_readable(gpt, command):
    saved_model("m", SHAPES["gpt2"])
    assert assert_drawn(gpt, with_flags(command, "-m", "m"), 80).count("\n") < 70


@pytest.mark.parametrize("command", commands("=1+1 </script><b>&") + WITHOUT_TEXT[1:], ids=str)
def test_text_stays_text_in_files(gpt, command):
    if "--samples" in command:
        command = [word for word in command if word not in ("--samples", 2)]
    for name in ("v.svg", "v.html", "v.csv", "v.json"):
        assert gpt(*with_flags(command, "-o", name)).status == 0
    svg, page = (Path(name).read_text(encoding="utf-8") for name in ("v.svg", "v.html"))
    assert {e.tag.split("}")[1] for e in ElementTree.fromstring(svg).iter()}.isdisjoint(
        {"b", "script"}
    )
    assert "<b>" not in page and page.count("</script>") == page.count("<script ")
    assert not re.search(r"https?://(?!www\.w3\.org)", svg + page)
    with Path("v.csv").open(encoding="utf-8", newline="") as file:
        assert not any(cell.startswith(("=", "+", "@")) for row in csv.reader(file) for cell in row)


def test_markup_is_shown_as_typed(gpt):
    assert "[red]x[/INST] :smile:" in assert_drawn(
        gpt, ["inspect", "next", "[red]x[/INST] :smile:"], 80
    )
    gpt("attend", "-i", "[red]\x1b[2J").refused(1, "[red]\\x1b[2J")


def test_grids_line_up_with_wide_characters(gpt):
    rows = assert_drawn(gpt, ["attend", "--words", "人 生 שלום il"], 80).split("\n")[3:9]
    assert len({cell_len(row) for row in rows}) == 1


@pytest.mark.parametrize(
    ("label", "shown"),
    [(" è", "␣è"), ("\n\t", "↵⇥"), ("\x1b", "\\x1b"), ("\u00a0", "\\xa0"), ("\u0301", "◌\u0301")],
)
def test_tokens_are_readable(label, shown):
    assert token_text(label) == shown
