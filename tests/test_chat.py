"""Chatting in the terminal, --chat on the views, and answers side by side."""

import json
import textwrap
from pathlib import Path

import pytest
from chats import chat_model, turns
from helpers import texts, uncoloured
from hypothesis import given, strategies
from rich.cells import cell_len
from safetensors.numpy import load_file, save_file

import gptcli
from gptcli.cli import generate
from gptcli.cli.chat import converse
from gptcli.views.wrapping import Wrapper

pytestmark = pytest.mark.filterwarnings("ignore::gptcli.errors.Note")
GREEDY = {"temperature": 0, "max_tokens": 6}
FLAGS = ["--temperature", 0, "-n", 6]


@pytest.fixture
def typing(monkeypatch):
    """These lines are typed, and then Ctrl-D. An exception stands for its key."""

    def script(*lines):
        left = [*lines, EOFError]

        def next_line(prompt):
            if isinstance(line := left.pop(0), str):
                return line
            raise line

        monkeypatch.setattr("builtins.input", next_line)
        monkeypatch.setattr(generate, "stdin_is_piped", lambda: False)
        monkeypatch.setattr("gptcli.cli.source.stdin_is_piped", lambda: False)

    return script


def talker(path="base", shape="llama3"):
    """It can write only a few letters, since a stray byte could not be saved."""
    weights = chat_model(path, shape) / "model.safetensors"
    letters, tensors = gptcli.load_tokenizer(path).encode("a e i o u b c d"), load_file(weights)
    (table,) = (w for w in tensors.values() if len(w) == 300)
    table[letters] *= 10
    save_file(tensors, weights)
    return path


def saved(name="a.jsonl"):
    lines = Path(name).read_text(encoding="utf-8").split("\n")[:-1]
    return [json.loads(line)["messages"] for line in lines]


def played(model, *questions, system=None):
    """The conversation that separate calls give."""
    said = []
    for question in questions:
        history = turns(*said, question, system=system)
        said += [question, gptcli.load(model).generate(history, **GREEDY).text]
    return turns(*said, system=system)


@pytest.mark.parametrize(
    ("lines", "questions", "system"),
    [
        (["uno", "", "due"], ["uno", "due"], None),
        (["uno", "due", "/undo", "tre"], ["uno", "tre"], None),
        (["uno", "due", "/retry"], ["uno", "due"], None),
        (["uno", "/clear", "due"], ["due"], None),
        (["uno", "/system Sii breve.", "due", "/clear", "tre"], ["tre"], "Sii breve."),
        (["/system Sii breve.", "/system", "uno"], ["uno"], None),
        (["uno\\", "due", "//tre"], ["uno\ndue", "/tre"], None),
        (["uno", KeyboardInterrupt, "due"], ["uno", "due"], None),
    ],
)
def test_commands_change_the_conversation(gpt, typing, lines, questions, system):
    typing(*lines, "/save a.jsonl", "/quit", "/save a.jsonl")
    done = gpt("generate", "--chat", "-m", talker(), *FLAGS)
    assert done.status == 0 and "Error" not in done.err
    assert saved() == [played("base", *questions, system=system)]


def test_mistakes_are_explained_and_lose_nothing(gpt, typing):
    mistakes = ["/hlep", "/save", "/save ~nobody-here/a.jsonl", "zq" * 300, "\udcff"]
    typing("/retry", "uno", *mistakes, "/help", "/save a.jsonl", "/save a.jsonl")
    done = gpt("generate", "--chat", "-m", talker(), *FLAGS)
    errors = [line for line in done.err.splitlines() if line.startswith("Error")]
    causes = ["no message", "/help", ".jsonl", "Cannot write", "context", "UTF-8"]
    assert all(cause in error for cause, error in zip(causes, errors, strict=True))
    assert "/undo" in done.out and saved() == [played("base", "uno")] * 2
    assert len(gptcli.load("base").score_chat("a.jsonl").answers) == 2


def test_what_training_would_refuse_is_not_saved():
    talk = gptcli.load(talker()).chat(**GREEDY)
    talk.turns = turns("uno", "")
    with pytest.raises(gptcli.GptError, match="empty"):
        talk.save("a.jsonl")
    assert not Path("a.jsonl").exists()


@pytest.mark.parametrize(
    ("then", "questions"),
    [("/retry", ["uno", "due"]), ("/undo", ["uno"]), ("tre", ["uno", "tre"])],
)
def test_a_stopped_reply_is_forgotten_by_every_model(typing, then, questions):
    names, stops = [talker("a"), talker("b", "gpt2")], ["due"]
    talks = [gptcli.load(name).chat(**GREEDY) for name in names]

    def reply(message):
        list(talks[0].reply(message))
        for _ in talks[1].reply(message):
            if message in stops:
                stops.clear()
                raise KeyboardInterrupt

    typing("uno", "due", then, "/save a.jsonl")
    converse(talks, reply)
    assert saved() == [played(name, *questions) for name in names]


def test_answers_side_by_side(gpt, typing):
    names = [talker("a"), talker("b", "gpt2")]
    flags = ["generate", "--chat", "-m", "a", "-m", "b", *FLAGS]
    both = gpt(*flags, "il re", "--json").json["models"]
    assert [(x["model"], x["text"]) for x in both] == [
        (name, played(name, "il re")[1]["content"]) for name in names
    ]
    assert [row.split("\t")[0] for row in gpt(*flags, "il re").out.split("\n")[:-1]] == names
    assert uncoloured(gpt(*flags, "il re", columns=80).out).split("\n")[1].split() == names
    assert uncoloured(gpt(*flags, "il re", columns=30).out).split("\n")[1] == "a"
    each_line = gpt(*flags, "--lines", "--json", stdin="uno\nil re\n").objects
    assert [x["text"] for x in each_line[1]["models"]] == [x["text"] for x in both]
    gpt(*flags, "il re", "--probs", 3).refused(2, "one -m")
    typing("uno", "due", "/save a.jsonl")
    assert gpt(*flags, columns=80).status == 0
    assert saved() == [played(name, "uno", "due") for name in names]


@pytest.mark.parametrize(
    "view",
    [
        "tokenize",
        "attend",
        "embed --tokens",
        "inspect next",
        "inspect lens",
        "inspect trace",
        "inspect learn",
        "inspect why --target a",
    ],
)
def test_chat_puts_the_text_inside_the_template(gpt, view):
    flags = [*view.split(), "-m", talker(), "--json"]
    spelled = "<|im_start|>user\nil re<|im_end|>\n<|im_start|>assistant\n"
    found = gpt(*flags, "--chat", "il re").json
    assert found == gpt(*flags, "--allow-special", spelled).json != gpt(*flags, "il re").json


def wrapped(pieces, width):
    wrapper = Wrapper(width)
    return "".join(map(wrapper.add, pieces)) + wrapper.finish()


WORDS = strategies.lists(strategies.text("aè,", min_size=1, max_size=9), max_size=30)


@given(WORDS, strategies.integers(10, 40), strategies.integers(1, 7))
def test_streamed_words_wrap_as_textwrap_wraps_them(words, width, size):
    text = " ".join(words)
    pieces = [text[start : start + size] for start in range(0, len(text), size)]
    assert wrapped(pieces, width) == textwrap.fill(text, width)


@given(strategies.lists(texts, max_size=5), strategies.integers(1, 20))
def test_wrapping_changes_only_spaces(pieces, width):
    assert "".join(wrapped(pieces, width).split()) == "".join("".join(pieces).split())


def test_indents_long_words_and_wide_characters():
    assert wrapped("def f():\n    return 1\n\nx", 20) == "def f():\n    return 1\n\nx"
    assert wrapped(f"a {'b' * 25} c", 10) == f"a\n{'b' * 25} c"  # the terminal folds it
    assert [cell_len(line) for line in wrapped("人生" * 6, 11).split("\n")] == [10, 10, 4]
    assert wrapped("costa 12\xa0euro", 10) == "costa\n12\xa0euro"
