"""Figures, as files and in notebooks. tests/slow/test_browser.py opens them in a browser."""

import base64
import html
import pickle
import re
import sys
import zlib
from pathlib import Path
from types import SimpleNamespace
from xml.etree import ElementTree

import numpy as np
import pytest
from helpers import SHAPES, corpus_file, saved_model
from hypothesis import given, strategies

import gptcli
from gptcli.analysis import whole_pass
from gptcli.model.taps import activation_names, inside_layer
from gptcli.views import catalog, notebook
from gptcli.views.figures.catalog import _FIGURES
from gptcli.views.figures.wiring import Wiring
from gptcli.views.packing import packed
from gptcli.views.svg import theme
from gptcli.views.svg.axes import linear_axis
from gptcli.views.svg.lettering import text_width, wrapped
from gptcli.views.view import View

pytestmark = pytest.mark.filterwarnings("ignore::gptcli.errors.Note")

TEXT = "il gatto mangia il"
HOSTILE = "il re </script><img src=x onerror=alert(1)>\"'&\x1b\x07\u202e]]> {{7*7}}"
SPELLED = "il re </script><img src=x onerror=alert(1)>\"'&\\x1b\\x07\\u202e]]> {{7*7}}"
TEMPLATE = "{% for m in messages %}<|im_start|>{{ m.role }} {{ m.content }}<|im_end|>{% endfor %}"
SVG = "{http://www.w3.org/2000/svg}"

# For each kind of result, a call that gives one from a model and a text.
OF_A_TEXT = {
    "Activations": lambda m, text: m.activations(text),
    "Attention": lambda m, text: m.attend(text),
    "Attribution": lambda m, text: m.why(text, "."),
    "ChatScore": lambda m, text: m.score_chat([{"question": text, "answer": text}]),
    "Circuit": lambda m, text: m.circuit(text + " e a", text + " e e", "."),
    "Cuttings": lambda m, text: gptcli.compare_tokenizers(text, [m, "demo"]),
    "Explanation": lambda m, text: m.explain(text),
    "FileSearch": lambda m, text: m.search(text, Path(corpus_file(size=300)), passages=True),
    "HeadSearch": lambda m, text: m.find_heads(text, to="re"),
    "LearningStep": lambda m, text: m.learn(text),
    "Lens": lambda m, text: m.lens(text),
    "Merges": lambda m, text: m.merges(text),
    "Neighbours": lambda m, text: m.near(text),
    "Patching": lambda m, text: m.patch(text + " e a", text + " e e", "."),
    "Prediction": lambda m, text: m.next(text),
    "Sample": lambda m, text: m.generate(text, max_tokens=3, probs=2),
    "Score": lambda m, text: m.score(text),
    "Search": lambda m, text: m.search(text, [text, "il re"]),
    "Similarities": lambda m, text: m.compare([text, "il re"], word="re"),
    "TokenVectors": lambda m, text: m.token_vectors(text),
    "Tokens": lambda m, text: m.tokenize(text),
    "Trace": lambda m, text: m.trace(text),
    "WordMap": lambda m, text: m.map([text, "re", "gatto"]),
}
OF_A_MODEL = {
    "Cost": lambda m, _: m.cost(),
    "Drift": lambda m, _: gptcli.drift(["re", "regina", "gatto"], m.name),
    "HeadCircuits": lambda m, _: m.head("1.0"),
    "HeadHistory": lambda m, _: gptcli.head_history(trained(snapshots=2).model),
    "HeadScores": lambda m, _: m.heads(),
    "History": lambda m, _: gptcli.history(m.name),
    "Neuron": lambda m, text: m.neuron("1.0", [text]),
    "PositionCode": lambda m, _: m.positions(),
    "Probe": lambda m, _: m.probe([("il re " * n, "<img src>"[n % 2 :]) for n in range(1, 11)]),
    "Summary": lambda m, _: m.summary(),
    "Trained": lambda m, _: trained(),
}


def trained(**settings):
    return gptcli.train(corpus_file(), "trained", steps=3, width=16, **settings)


def words_in(svg):
    """All that an SVG says, without the spaces at which lines may break."""
    texts = ElementTree.fromstring(svg).iter(f"{SVG}text")
    return "".join("".join(each.text for each in texts).split())


def says(svg, phrase):
    return "".join(phrase.split()) in words_in(svg)


def caption_of(page):
    header = re.search("<header>.*</header>", page, re.S)[0]
    return html.unescape(re.sub("<[^>]*>", "", header))


def read(name):
    return Path(name).read_text(encoding="utf-8")


def test_every_result_and_view_is_covered():
    assert {*OF_A_TEXT, *OF_A_MODEL} == catalog._VIEWS.keys()
    assert {kind.__name__ for kind in View.__subclasses__()} == _FIGURES.keys()


@pytest.mark.parametrize("kind", [*OF_A_TEXT, *OF_A_MODEL])
def test_a_result_shows_itself_with_its_caption(kind):
    name = saved_model("tiny", SHAPES["gpt2"]) if kind in OF_A_TEXT else "demo"
    model = gptcli.load(name, ablate="0.1")
    result = (OF_A_TEXT | OF_A_MODEL)[kind](model, HOSTILE)
    assert type(result).__name__ == kind and len(repr(result)) < 240
    ((mime, shown),) = result._repr_mimebundle_().items()
    if mime == "text/html":
        assert shown.count("<") == 5  # the frame and its picture: the page is inside an attribute
        shown = base64.b64decode(re.search('base64,([^"]*)', shown)[1]).decode()
    is_new = kind in ("HeadHistory", "Trained")
    assert says(shown, f"Model {'trained' if is_new else model.name}")
    assert says(shown, SPELLED) == (kind in OF_A_TEXT)
    assert says(shown, "head 0.1 ablated") or is_new or kind in ("Cuttings", "Drift", "History")
    elements = list(ElementTree.fromstring(shown).iter())
    assert {each.tag.removeprefix(SVG) for each in elements}.isdisjoint({"script", "img"})
    assert not any("id" in each.attrib for each in elements)  # two in a notebook would clash

    if kind != "Activations":
        result.save("page.html")
        page = read("page.html")
        assert (SPELLED in caption_of(page)) == (kind in OF_A_TEXT)
        assert re.search(r"<title>.{10,} · (tiny|demo|trained)", page)
        assert "<img src" not in page and page.count("</script>") == 2
        assert not re.search("[\x00-\x08\x0b-\x1f\u202e]", page)


@pytest.mark.parametrize(
    ("command", "phrases"),
    [
        (["attend", TEXT, "--no-sink"], ["no sink", "“il”"]),
        (["attend", TEXT, "--layer", 0, "--layer", 2, "--words"], ["layers 0, 2", "word merged"]),
        (["attend", TEXT, "--ablate", "1.0", "--ablate", "2.1"], ["heads 1.0, 2.1 ablated"]),
        (
            ["inspect", "lens", TEXT, "--steer", "re - uomo", "--steer-strength", 3],
            ["“re - uomo” × 3 before the middle layer"],
        ),
        (["inspect", "trace", TEXT, "--steer", "re", "--steer-layer", 0], ["before layer 0"]),
        (["inspect", "score", TEXT, "--quantize", "int8", "--bos"], ["int8", "a start token"]),
        (["inspect", "score", TEXT, "--rope-scale", 2, "--window", 2], ["× 2", "window of 2"]),
        (["inspect", "next", TEXT, "--top-p", 0.5, "--repeat-penalty", 2], ["top-p 0.5", "ty 2"]),
        (["inspect", "lens", TEXT, "--target", "astronauta"], ["the first stands for it"]),
        (["generate", TEXT, "-n", 2, "--seed", 4], ["temperature 0.8; top-k 40; seed 4", TEXT]),
        (["embed", "--map", "re", "gatto", "astronauta"], ["astronauta = ␣a + s"]),
        (["embed", "re", "astronauta"], ["split into several tokens"]),
        (["embed", "la " * 200, "--truncate"], ["Cut 1 of the texts", "600 characters"]),
        (["tokenize", TEXT, "--count"], [TEXT]),
        (["tokenize", "--decode", 300, 301], ["300 301"]),
    ],
    ids=lambda value: " ".join(map(str, value))[:40],
)
def test_the_caption_names_what_changed_the_numbers(gpt, command, phrases):
    for name in ("f.html", "f.svg"):
        assert gpt(*command, "-o", name).status == 0
    for phrase in ["Model demo", *phrases]:
        assert phrase in caption_of(read("f.html")) and says(read("f.svg"), phrase)
    assert "built-in" not in read("f.svg")


@pytest.mark.parametrize(
    "command",
    [
        ["generate", TEXT, "-n", 2],
        ["inspect", "score", TEXT],
        ["inspect", "score", TEXT, "--by-position"],
    ],
    ids=str,
)
def test_a_comparison_names_every_model(gpt, command):
    assert gpt(*command, "-m", "demo", "-m", saved_model("m"), "-o", "f.svg").status == 0
    assert says(read("f.svg"), "Model demo, m") and says(read("f.svg"), TEXT)


def test_a_plain_run_claims_no_change(gpt):
    assert gpt("inspect", "next", TEXT, "-o", "f.html").status == 0
    assert 'class="change"' not in read("f.html")


def test_chat_and_precision_are_named_as_they_were_used():
    model = gptcli.load(saved_model("m", chat_template=TEMPLATE), chat=True, precision="bfloat16")
    model.next("il re").save("f.svg")
    assert says(read("f.svg"), "the chat template")
    assert says(read("f.svg"), "bfloat16") == (model._checkpoint.transformer.precision != "float32")


def test_each_of_many_results_quotes_its_own_text():
    model = gptcli.load("demo")
    given = ["il re", model.encode("la regina")]
    assert [x.origin.inputs["Text"] for x in model.next(given)] == ["il re", "la regina"]
    trace = pickle.loads(pickle.dumps(model.trace(TEXT)))
    assert trace.origin.inputs == {"Text": TEXT}


def test_sampling_from_python_names_its_defaults(gpt):
    gptcli.load("demo").generate(TEXT, seed=1, max_tokens=4).save("call.svg")
    assert gpt("generate", TEXT, "--seed", 1, "-n", 4, "-o", "command.svg").status == 0
    assert read("call.svg") == read("command.svg")


@pytest.mark.parametrize("shape", SHAPES)
def test_the_diagram_holds_every_stage_once(shape):
    config = gptcli.load(saved_model("m", SHAPES[shape])).config
    wiring = Wiring(config)
    stages = {inside_layer(name) for name in activation_names(config)}
    same_as_norm = {"resid_mid"} if config.post_norm else set()
    drawn = {node.name for node in wiring.nodes if node.label} - {"ids", "probabilities"}
    assert drawn == stages - same_as_norm
    assert len({(node.step, node.lane) for node in wiring.nodes}) == len(wiring.nodes)
    assert {wire.end for wire in wiring.wires} == {node.name for node in wiring.nodes} - {"ids"}


def test_a_pass_that_is_too_large_is_refused_before_it_runs(gpt, monkeypatch):
    config = gptcli.load("demo").config
    for module in ("analysis.whole_pass", "analysis.trace", "views.figures.trace"):
        monkeypatch.setattr(f"gptcli.{module}.MOST_VALUES", whole_pass.values_in(config, 3))
    trace = gptcli.load("demo").trace(TEXT)
    assert says(trace._repr_mimebundle_()["image/svg+xml"], "blocks.0.attn.q")
    with pytest.raises(gptcli.GptError, match="that is 3 tokens"):
        trace.save("f.html")
    monkeypatch.setattr("gptcli.analysis.trace.forward", None)
    gpt("inspect", "trace", TEXT, "-o", "f.html").refused(1, "4 tokens", "that is 3 tokens")
    assert not Path("f.html").exists()


def test_a_page_too_large_for_a_notebook_becomes_a_picture(monkeypatch):
    monkeypatch.setattr(notebook, "MOST_CHARACTERS", 1000)
    assert gptcli.load("demo").attend(TEXT)._repr_mimebundle_().keys() == {"image/svg+xml"}


def test_training_shows_a_bar_in_a_notebook(monkeypatch):
    shown = []

    def display(bundle, **_):
        shown.append(bundle["text/html"])
        return SimpleNamespace(update=display)

    shell = SimpleNamespace(kernel=None)
    ipython = SimpleNamespace(get_ipython=lambda: shell, display=SimpleNamespace(display=display))
    monkeypatch.setitem(sys.modules, "IPython", ipython)
    gptcli.train(corpus_file(), "m", steps=4, width=16)
    assert 'value="0.000"' in shown[0] and 'value="1.000"' in shown[-1] and "step 4" in shown[-1]
    del shell.kernel, shown[:]  # IPython in a terminal
    gptcli.train("corpus.txt", "again", steps=4, width=16)
    assert not shown


@given(strategies.lists(strategies.floats(-1e9, 1e9, width=32), min_size=1))
def test_packed_numbers_are_right_to_their_last_digit(numbers):
    values = np.array(numbers, np.float32)
    pack = packed(values, 3)
    planes = np.frombuffer(zlib.decompress(base64.b64decode(pack["data"])), np.uint8)
    planes = planes.reshape(-1, len(values)).astype(np.int64)
    folded = sum(plane << 8 * place for place, plane in enumerate(planes))
    step = 10.0 ** -pack["decimals"]
    assert np.abs(((folded >> 1) ^ -(folded & 1)) * step - values).max() <= step * 0.5001


@given(strategies.lists(strategies.floats(-1e6, 1e6, width=32), min_size=1))
def test_ticks_are_round_and_cover_the_values(values):
    axis = linear_axis(values, 5)
    step = axis.ticks[1] - axis.ticks[0]
    assert f"{step:.2e}"[:4] in ("1.00", "2.00", "5.00") and len(axis.ticks) <= 8
    assert all(-1e-5 <= axis.share(value) <= 1 + 1e-5 for value in values)


def test_whole_numbers_get_whole_ticks():
    assert linear_axis([0, 2], 10).ticks == [0, 1, 2]


@given(strategies.text("il gatto人生の意味WM🙂"), strategies.integers(30, 300))
def test_wrapping_keeps_all_the_text_and_fits(text, width):
    lines = wrapped(text, width)
    assert "".join(lines).replace(" ", "") == text.replace(" ", "")
    assert max(map(text_width, lines)) <= width + 0.1


@pytest.mark.parametrize("mode", ["light", "dark"])
def test_text_has_enough_contrast_on_all_that_it_stands_on(mode):
    def channels(colour):
        return np.frombuffer(bytes.fromhex(getattr(colour, mode)[1:]), np.uint8) / 255

    def contrast(*pair):
        linear = (np.where(x < 0.04045, x / 12.92, ((x + 0.055) / 1.055) ** 2.4) for x in pair)
        low, high = sorted(x @ [0.2126, 0.7152, 0.0722] for x in linear)
        return (high + 0.05) / (low + 0.05)

    paper, ink = channels(theme.PAPER), channels(theme.INK)
    heat = [
        paper + level * (channels(end) - paper)
        for end in (theme.POSITIVE, theme.NEGATIVE)
        for level in np.linspace(0, 1, 11)
    ]
    assert min(contrast(ink, x) for x in [*heat, *map(channels, theme.TINTS)]) >= 4.5
    for text in (theme.QUIET, theme.ALERT):
        assert min(contrast(channels(text), channels(x)) for x in (theme.PAPER, theme.WASH)) >= 4.5
    assert min(contrast(channels(mark), paper) for mark in theme.SERIES) >= 3


def test_colours_and_marks_are_distinct():
    assert len({colour.light for colour in theme.NAMED.values()}) == len(theme.NAMED)
    assert len({theme.mark(group) for group in range(theme.DISTINCT_MARKS + 1)}) == 61
