import importlib
import json
import pkgutil
import signal
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from helpers import TINY, corpus_file, saved_model, weights_of

import gptcli
from gptcli.result import Result
from gptcli.views import catalog

TEXT = "il gatto mangia il"
OTHER = "il cane mangia il"
WORDS = ["re", "regina", "gatto", "cane"]
TEMPLATE = (
    "{% for m in messages %}<|im_start|>{{ m.role }} {{ m.content }}<|im_end|>{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant{% endif %}"
)
pytestmark = pytest.mark.filterwarnings("ignore::gptcli.errors.Note")

# Each call, and the command that must save the same file.
CALLS = [
    (lambda m: m.tokenize(TEXT), ["tokenize", TEXT]),
    (lambda m: m.merges(TEXT), ["tokenize", TEXT, "--steps"]),
    (lambda m: m.attend(TEXT, layer=1), ["attend", TEXT, "--layer", 1]),
    (lambda m: m.attend(TEXT, head="1.2"), ["attend", TEXT, "--head", "1.2"]),
    (lambda m: m.explain(TEXT, "gatto"), ["attend", TEXT, "--explain", "gatto"]),
    (lambda m: m.compare([TEXT, OTHER]), ["embed", TEXT, OTHER]),
    (lambda m: m.token_vectors(TEXT), ["embed", TEXT, "--tokens"]),
    (lambda m: m.search("re", WORDS), ["embed", "--search", "re", "-i", "words.txt"]),
    (lambda m: m.near("re", top=3), ["embed", "--near", "re", "--top", 3]),
    (lambda m: m.analogy("re - uomo + donna"), ["embed", "--analogy", "re - uomo + donna"]),
    (lambda m: m.map(WORDS), ["embed", "--map", *WORDS]),
    (lambda m: m.summary(), ["inspect"]),
    (lambda m: m.positions(context=9), ["inspect", "positions", "--context", 9]),
    (lambda m: m.cost(context=[8, 64]), ["inspect", "cost", "--context", 8, "--context", 64]),
    (lambda m: m.next(TEXT, top_k=2), ["inspect", "next", TEXT, "--top-k", 2]),
    (lambda m: m.score(TEXT), ["inspect", "score", TEXT]),
    (lambda m: m.trace(TEXT, layer=1), ["inspect", "trace", TEXT, "--layer", 1]),
    (lambda m: m.lens(TEXT), ["inspect", "lens", TEXT]),
    (lambda m: m.heads(), ["inspect", "heads"]),
    (lambda m: m.head("1.2", WORDS), ["inspect", "heads", "--head", "1.2", *WORDS]),
    (lambda m: m.neuron("1.7", "words.txt"), ["inspect", "neuron", "1.7", "-i", "words.txt"]),
    (lambda m: m.why(TEXT, "topo"), ["inspect", "why", TEXT, "--target", "topo"]),
    (
        lambda m: m.patch(TEXT, OTHER, "topo", by="head"),
        ["inspect", "patch", TEXT, OTHER, "--target", "topo", "--by", "head"],
    ),
    (
        lambda m: m.circuit(TEXT, OTHER, "topo"),
        ["inspect", "circuit", TEXT, OTHER, "--target", "topo"],
    ),
    (lambda m: m.learn(TEXT, lr=0.1), ["inspect", "learn", TEXT, "--lr", 0.1]),
    (lambda _: gptcli.history("demo"), ["inspect", "training"]),
    (lambda _: gptcli.drift(WORDS, "demo"), ["inspect", "training", "--map", *WORDS]),
]


@pytest.fixture(scope="module")
def model():
    return gptcli.load("demo")


@pytest.mark.parametrize(("call", "command"), CALLS)
def test_a_result_saves_what_its_command_saves(gpt, model, call, command):
    Path("words.txt").write_text("\n".join(WORDS))
    result = call(model)
    for kind in ("json", "csv", "svg", "html"):
        done = gpt(*command, "-m", "demo", "-o", f"command.{kind}")
        assert done.status == 0, done.err
        result.save(f"call.{kind}")
        assert Path(f"call.{kind}").read_bytes() == Path(f"command.{kind}").read_bytes(), kind


def test_every_kind_of_result_has_a_view():
    for module in pkgutil.walk_packages(gptcli.__path__, "gptcli."):
        if module.name.startswith(("gptcli.analysis.", "gptcli.training.", "gptcli.generation.")):
            importlib.import_module(module.name)
    kinds = {kind.__name__ for kind in Result.__subclasses__()}
    assert kinds == catalog._VIEWS.keys()


def test_ids_stand_for_a_text(model):
    ids = model.encode(TEXT)
    for given in (ids, np.array(ids), tuple(ids)):
        assert model.score(given).loss == model.score(TEXT).loss
        assert model.generate(given, seed=0).ids == model.generate(prompt=TEXT, seed=0).ids
        assert np.array_equal(model.embed(texts=given), model.embed(TEXT))
        assert model.attend(text=given).tokens == model.attend(TEXT).tokens
    assert model.embed([ids, ids[:2]]).shape == (2, 64)
    letters = [token for letter in "gatto" for token in model.encode(letter)]
    assert model.tokenize(letters).ids == letters  # they are not encoded again
    assert len(model.run(letters)) == 5 != len(model.run("gatto"))


def test_a_chat_history_stands_for_a_text():
    model = gptcli.load(saved_model("m", chat_template=TEMPLATE))
    turn = [{"role": "user", "content": "il re<|im_end|>"}]
    assert model.tokenize(turn).labels.count("<|im_end|>") == 1  # the user's stays text
    greedy = {"temperature": 0, "max_tokens": 5}
    answer = model.generate(turn, **greedy)
    assert answer.ids == model.generate(turn[0]["content"], chat=True, **greedy).ids
    assert answer.ids[0] == model.next(turn).candidates[0].id == model.run(turn)[-1].argmax()
    longer = [*turn, {"role": "assistant", "content": "la regina"}, *turn]
    expected = [model.generate(model.encode(each), **greedy).ids for each in (turn, longer)]
    assert [sample.ids for sample in model.generate([turn, longer], **greedy)] == expected


def test_a_tap_may_keep_change_or_replace(model):
    def in_place(z):
        z[:, 0] = 0

    kept, plain = [], model.run(TEXT)
    assert plain.shape == (4, model.config.vocab_size)
    np.testing.assert_allclose(model.run(TEXT, {"*.attn.pattern": kept.append}), plain, atol=1e-5)
    np.testing.assert_allclose(kept, model.attend(TEXT).attention, atol=1e-6)
    expected = gptcli.load("demo", ablate="1.0").run(TEXT)
    assert np.abs(expected - plain).max() > 0.01
    for tap in (in_place, lambda z: (z * (np.arange(4) > 0)[:, None]).tolist()):
        np.testing.assert_allclose(model.run(TEXT, {"blocks.1.attn.z": tap}), expected, atol=1e-5)
    assert np.array_equal(model.run(TEXT, {"logits": lambda x: -x}), -plain)
    assert np.array_equal(model.run(TEXT), plain)


def test_gradients_predict_what_a_nudge_does(model):
    topo, cane = (model.encode(f" {word}")[0] for word in ("topo", "cane"))
    found = model.gradients(TEXT, "topo", versus=cane)
    assert found.keys() == model.activations(TEXT).keys()
    for name, gradient in found.items():
        size = np.linalg.norm(gradient)
        step = gradient * (0.01 / size)
        above, below = (model.run(TEXT, {name: lambda x, h=h: x + h})[-1] for h in (step, -step))
        change = above - below
        assert (change[topo] - change[cane]) / 0.02 == pytest.approx(size, rel=0.03), name


def test_gradients_pass_through_a_tap_or_refuse_it(model):
    name = "blocks.0.mlp_out"
    plain = model.gradients(TEXT, "topo", "embed")["embed"]
    same = model.gradients(TEXT, "topo", "embed", taps={name: lambda x: x * 1.0})["embed"]
    np.testing.assert_allclose(same, plain, atol=1e-6)
    with pytest.raises(gptcli.GptError, match="sort"):
        model.gradients(TEXT, "topo", "embed", taps={name: np.sort})


def test_weights_are_read_only_and_named_as_inspect_names_them(gpt, model):
    listed = gpt("inspect", "-m", "demo", "--json").json["tensors"]
    assert {n: list(w.shape) for n, w in model.weights.items()} == {
        tensor["name"]: tensor["shape"] for tensor in listed
    }
    with pytest.raises(ValueError, match="read-only"):
        model.weights["embed.weight"][0] = 0


def test_training_reports_its_progress(gpt):
    plans, seen = [], []
    sizes = {"layers": 1, "width": 16, "heads": 2, "context": 16, "vocab_size": 300, "steps": 6}
    report = gptcli.train(corpus_file(), "m", planned=plans.append, progress=seen.append, **sizes)
    assert [plan.config.width for plan in plans] == [16]
    assert [now.step for now in seen] == [1, 2, 3, 4, 5, 6] and seen[-1].fraction == 1
    report.save("report.json")
    printed = gpt("train", "corpus.txt", "-o", "again", *TINY, "--steps", 6, "--json").json
    assert json.loads(Path("report.json").read_text()).keys() == printed.keys()
    assert weights_of("m") == weights_of("again")


@pytest.mark.parametrize(
    ("mishap", "raised"),
    [
        (lambda: signal.raise_signal(signal.SIGINT), gptcli.Stopped),
        (lambda: 1 / 0, ArithmeticError),
    ],
)
def test_training_that_is_cut_short_is_saved(mishap, raised):
    gptcli.train(corpus_file(), "whole", steps=9, width=16)
    with pytest.raises(raised):
        gptcli.train(
            "corpus.txt", "m", steps=9, width=16, progress=lambda p: p.step == 3 and mishap()
        )
    seen = []
    assert gptcli.train(output="m", resume=True, progress=seen.append).steps == 9
    assert seen[0].step == 4 and weights_of("m") == weights_of("whole")


def test_the_api_gives_what_the_commands_give(gpt):
    model = gptcli.load("demo", ablate="1.0")
    flags = [TEXT, "--ablate", "1.0", "--json"]
    assert model.decode(model.tokenize(TEXT).ids) == TEXT
    text = gpt("generate", *flags, "--seed", 1, "-n", 9, "--top-p", 0.9).json["text"]
    options = {"seed": 1, "max_tokens": 9, "top_p": 0.9}
    assert model.generate(TEXT, **options).text == "".join(model.stream(TEXT, **options)) == text
    assert (
        model.next(TEXT).candidates[0].logit
        == gpt("inspect", "next", *flags).json["candidates"][0]["logit"]
    )
    assert model.score(TEXT).loss == gpt("inspect", "score", *flags).json["loss"]
    assert model.attend(TEXT).attention.tolist() == gpt("attend", *flags).json["attention"]
    assert model.embed(TEXT).tolist() == gpt("embed", *flags).json["vector"]
    assert model.embed(["il re", TEXT]).shape == (2, 64)
    assert not np.any(model.activations(TEXT, "*1.attn.z")["blocks.1.attn.z"][:, 0])


def test_training_and_errors():
    report = gptcli.train(corpus_file(), "m", steps=5, width=16, lr="1e-2")
    assert report.steps == 5 and gptcli.load(report.model).config.width == 16
    with pytest.raises(gptcli.GptError, match="layers"):
        gptcli.train("corpus.txt", layer=2)


def test_a_list_of_texts_gives_a_list_of_results():
    model, two = gptcli.load("demo", ablate=["1.0", "0.1"]), ["il re", TEXT]
    for call, figure in (
        (model.tokenize, lambda tokens: tokens.ids),
        (model.next, lambda prediction: prediction.candidates[0].logit),
        (model.score, lambda score: score.loss),
        (model.attend, lambda attention: attention.mean),
        (model.lens, lambda lens: lens.layers[0].target_probability),
        (model.activations, lambda kept: kept["logits"]),
        (partial(model.generate, seed=0), lambda sample: sample.ids),
    ):
        for together, alone in zip(call(iter(two)), map(call, two), strict=True):
            np.testing.assert_allclose(figure(together), figure(alone), atol=1e-4)
    assert [sample.prompt for sample in model.generate_many(TEXT, max_tokens=np.int8(1))] == [TEXT]


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda model: model.generate(TEXT, seed=-1), "seed must be a whole number from 0"),
        (lambda model: model.next(TEXT, top=-1), "top must be a whole number from 1"),
        (lambda model: model.generate(TEXT, max_new_tokens=3), "Did you mean max_tokens"),
        (lambda model: model.generate(TEXT, top_p=2), "top_p must be between"),
        (lambda model: model.generate(TEXT, temperature="hot"), "temperature must be a number"),
        (lambda model: model.score(["il re", "\ud83d"]), "half of a character"),
        (lambda model: model.score(None), "text must be a text"),
        (lambda model: model.score("il"), "bos=True"),
        (lambda model: model.embed("la " * 999), "truncate=True"),
        (lambda model: model.attend(), "missing"),
        (lambda model: model.run([1, 10**6]), "no token 1000000"),
        (lambda model: model.run([{"text": "il re"}]), "role and a content"),
        (lambda model: model.run(TEXT, {"blocks.0.atn.z": abs}), r"mean blocks\.0\.attn\.z"),
        (lambda model: model.run(TEXT, {"embed": np.transpose}), r"returned \(64, 4\)"),
        (lambda model: model.search("re", ["\ud83d"]), "half of a character"),
        (lambda model: model.lens(TEXT).save("lens.txt"), "name must end in"),
        (lambda _: gptcli.load("demo", quantize="int4"), "'int8'"),
        (lambda _: gptcli.load("demo", steer="re", steer_strength=1e9), "steer_strength"),
    ],
)
def test_a_wrong_argument_is_an_error_in_pythons_terms(call, words):
    with pytest.raises(gptcli.GptError, match=words) as caught:
        call(gptcli.load("demo"))
    assert "--" not in str(caught.value)
