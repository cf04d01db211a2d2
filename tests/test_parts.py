"""Heads, neurons and probes: on planted weights, and against plain loops."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from helpers import ROOT, SHAPES, random_model, saved_model, small_text, uncoloured
from numpy.testing import assert_allclose

import gptcli
from gptcli.analysis import linear_probe
from gptcli.analysis.probe import wilson_interval
from gptcli.checkpoint.saving import write_model
from gptcli.text.learning import learn_words

pytestmark = pytest.mark.filterwarnings("ignore::gptcli.errors.Note")
PESCA = ROOT / "examples" / "pesca.csv"
WORDS = [f"w{number}" for number in range(30)]


def planted(plant):
    """Each token is one axis of the stream, and no block writes to it until `plant` says so."""
    sizes = {"vocab_size": 32, "width": 64, "heads": 4, "kv_heads": 2, "head_width": 32}
    model = random_model(replace(SHAPES["no-positions"], **sizes))
    for name, weight in model.weights.items():
        weight[...] = np.eye(32, 64) if "embed" in name else float(weight.ndim == 1)
    plant(model.weights)
    Path("planted").mkdir()
    write_model(Path("planted"), model, learn_words([" ".join(WORDS)], 32), [0])
    return gptcli.load("planted")


def test_planted_heads_copy_suppress_and_match():
    def plant(weights):
        qkv = weights["blocks.1.attn.qkv.weight"].reshape(8, 32, 64)  # 4 queries, 2 keys, 2 values
        out, tokens = weights["blocks.1.attn.out.weight"].reshape(64, 4, 32), np.eye(32, 64)
        qkv[2], qkv[3], qkv[5], qkv[7] = tokens, np.roll(tokens, 1, axis=0), tokens, tokens
        out[:, 0], out[:, 2], out[:, 3] = tokens.T, tokens.T, -tokens.T

    model = planted(plant)
    copier, suppressor, blank = (model.head(name, top=30) for name in ("1.2", "1.3", "1.0"))
    assert (copier.copying, copier.suppression, copier.matching) == (1, 0, 1)
    assert (suppressor.copying, suppressor.suppression) == (0, 1) and suppressor.matching < 0.05
    assert_allclose([copier.eigenvalue_score, suppressor.eigenvalue_score], [1, -1], atol=1e-4)
    assert (blank.copying, blank.suppression, blank.eigenvalue_score) == (0, 0, 0)  # other values
    assert all(row.promotes[0].token == row.token for row in copier.ov)
    (row,) = model.head("1.3", ["w7"]).qk
    assert (row.token, row.keys[0].token) == ("w7", "w8")


def test_a_planted_pair_composes_only_through_keys():
    def plant(weights):
        first, second = (weights[f"blocks.{n}.attn.qkv.weight"].reshape(8, 32, 64) for n in (0, 1))
        first[6] = second[3] = second[7] = np.eye(32, 64)
        second[5] = np.eye(32, 64, 32)  # the other half of the stream
        weights["blocks.0.attn.out.weight"].reshape(64, 4, 32)[:, 1] = np.eye(32, 64, 32).T

    model = planted(plant)
    writer, *others = model.head("1.3").earlier
    assert (writer.layer, writer.head, writer.q, writer.v) == (0, 1, 0, 0)
    assert writer.k == pytest.approx(32**-0.5) and not any(x.q or x.k or x.v for x in others)
    reader = model.head("0.1").later[0]
    assert (reader.layer, reader.head, reader.k) == (1, 3, pytest.approx(writer.k))


def test_a_planted_neuron_is_found_in_its_line():
    def plant(weights):
        weights["blocks.1.mlp.up.weight"][5, 2 + 7] = 1  # two special tokens come first
        weights["blocks.1.mlp.down.weight"][[2 + 20, 2 + 21], 5] = 1, -1

    model, lines = planted(plant), ["w1 w2 w3 " * 9] * 60
    lines[40], lines[10] = "w4 w7 w5", ""
    Path("corpus.txt").write_text("\n".join(lines))
    found = model.neuron("mlp1.5", "corpus.txt")
    first, second, *_ = found.examples
    assert (first.token, first.line, second.activation) == ("w7", 41, 0) and "w4 w7" in first.text
    assert (found.promotes[0].token, found.suppresses[0].token) == ("w20", "w21")
    alone = model.neuron("1.5", "corpus.txt", lines=True)
    assert (alone.tokens, alone.positive) == (58 * 27 + 3, 1 / alone.tokens)


@pytest.mark.parametrize("shape", ["gpt2", "llama3", "pythia"])
def test_a_neuron_in_batches_is_the_neuron_alone(shape):
    model = gptcli.load(saved_model("m", SHAPES[shape]))
    texts = [chr(97 + n) + small_text()[50 * n : 53 * n + 9] for n in range(26)]
    site = "blocks.1.mlp.post"
    alone = [model.activations([0, *model.encode(x)], site)[site][1:, 3] for x in texts]
    found, peaks = model.neuron("1.3", iter(texts), top=4), [x.max() for x in alone]
    assert [x.line - 1 for x in found.examples] == np.argsort(peaks)[::-1][:4].tolist()
    assert_allclose([x.activation for x in found.examples], sorted(peaks)[::-1][:4], atol=1e-4)
    assert found.mean == pytest.approx(np.concatenate(alone).mean(), abs=1e-5)


def test_a_neuron_reads_records_folders_pipes_and_long_lines(gpt):
    Path("texts").mkdir()
    Path("texts/a.jsonl").write_text('{"text": "il re"}\n\n{"text": "la\\npera è più dolce"}\n')
    Path("texts/b.png").write_bytes(b"\x89PNG\0")
    done = gpt("inspect", "neuron", "1.7", "-i", "texts", "--json")
    lowest = done.json["negative_examples"][0]
    assert (lowest["token"], lowest["line"]) == (" dolce", 3) and "b.png (not text)" in done.err
    piped = gpt("inspect", "neuron", "1.7", "--json", stdin="il gatto " * 300).json
    assert piped["tokens"] == 600  # over the context
    assert len({x["text"] for x in piped["examples"]}) == len(piped["examples"])


def test_the_probe_is_ridge_regression_on_other_folds():
    random = np.random.default_rng(0)
    labels = random.integers(3, size=90)
    x = (random.standard_normal((90, 40)) + np.eye(3, 40)[labels]) * random.uniform(0.1, 50, 40) + 9
    folds, right = linear_probe.stratified_folds(labels, random), 0
    for fold in range(5):
        known = folds != fold
        z, y = (x - x[known].mean(0)) / x[known].std(0), np.eye(3)[labels[known]]
        padded = np.vstack([z[known], 2 * np.eye(40)]), np.pad(y - y.mean(0), ((0, 40), (0, 0)))
        guesses = (z[~known] @ np.linalg.lstsq(*padded)[0] + y.mean(0)).argmax(1)
        right += (guesses == labels[~known]).sum()
    blocks = [(rows, x[rows]) for rows in np.array_split(np.arange(90), 4)]
    assert linear_probe.held_out_accuracies(lambda: blocks, labels[:, None], folds) == [right / 90]
    assert 30 < right < 80
    assert_allclose(wilson_interval(0.5, 100), [0.4038, 0.5962], atol=1e-4)


def test_a_probe_finds_the_layer_that_brings_the_label_to_the_last_token():
    def plant(weights):  # with no queries, it takes the mean of the text
        weights["blocks.1.attn.qkv.weight"].reshape(8, 32, 64)[6] = np.eye(32, 64)
        weights["blocks.1.attn.out.weight"].reshape(64, 4, 32)[:, 0] = np.eye(32, 64, 32).T

    model, random = planted(plant), np.random.default_rng(0)
    texts = [f"w{n % 2} {' '.join(random.choice(WORDS[3:], 3 + n % 3))} w2" for n in range(200)]
    found = model.probe([(text, n % 2) for n, text in enumerate(texts)])
    assert [x.accuracy for x in (found.embedding, *found.layers)] == [0.5, 0.5, 1]
    assert found.readable == found.layers[1:] and abs(found.layers[1].control - 0.5) < 0.04
    assert model.probe([(x, x[:2]) for x in texts], pool="mean").layers[1].accuracy == 1
    assert not model.probe(zip(texts, random.integers(2, size=200), strict=True)).readable


def test_the_sense_of_pesca_is_not_in_its_embedding(gpt):
    found = gpt("inspect", "probe", "-i", PESCA, "--json").json
    assert found["embedding"]["accuracy"] == 0.5 and found["layers"][0]["accuracy"] > 0.95
    assert all(abs(layer["control"] - 0.5) < 0.05 for layer in found["layers"])
    twice = PESCA.read_text() + PESCA.read_text().partition("\n")[2]
    piped = gpt("inspect", "probe", "--json", stdin=twice.replace(",", ";"))
    assert piped.json["layers"] == found["layers"] and "Left out 120" in piped.err


def test_neuron_1_7_of_the_demo_is_about_comparisons_and_milano():
    lines = [x for x in small_text(60_000).split("\n") if "più" in x or "milano" in x]
    found = gptcli.load("demo").neuron("1.7", lines)
    assert all(x.tokens[x.position - 1] == " più" for x in found.negative_examples[:3])
    assert found.suppresses[0].token == " della" and found.examples[0].token == " milano"


@pytest.mark.parametrize(
    ("record", "words"),
    [
        ('{"text": "il re"}', "no 'label'"),
        ('{"text": "il re", "label": null}', "'label' is empty"),
        ('{"text": " ", "label": 1}', "'text' is empty"),
        ('{"text": "il re", "label": [1, 2]}', "not one short label"),
        ('{"text": "il re", "label"', "not valid JSON"),
        (json.dumps({"text": "re " * 200, "label": 1}), "--truncate"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_record_is_named_by_its_line(gpt, record, words):
    good = "".join(json.dumps({"text": f"il {n}", "label": n % 2}) + "\n" for n in range(12))
    Path("set.jsonl").write_text(good + record)
    gpt("inspect", "probe", "-i", "set.jsonl").refused(1, "set.jsonl, line 13", words)


def test_what_cannot_be_asked_is_refused(gpt):
    def labels(count):
        return "text,label\n" + "".join(f"il {n},{n % count}\n" for n in range(120))

    gpt("inspect", "probe", stdin=labels(1)).refused(1, "two labels", "120 of '0'")
    gpt("inspect", "probe", stdin=labels(120)).refused(1, "line 102", "over 100")
    gpt("inspect", "neuron", "1.128", stdin="re").refused(2, "0 to 127")
    gpt("inspect", "neuron", "7", stdin="re").refused(2, "LAYER.NEURON")
    gpt("inspect", "neuron", "1.7", stdin=" \n").refused(1, "no text")
    gpt("inspect", "heads", "--head", "1.0,1.1").refused(2, "one head")
    gpt("inspect", "heads", "re").refused(2, "--head")


@pytest.mark.parametrize(
    "command", [["heads", "--head", "1.2"], ["neuron", "1.7"], ["probe"]], ids=lambda x: x[0]
)
def test_each_view_fits_says_its_limits_and_keeps_text_as_text(gpt, command):
    records = "".join(
        json.dumps({"text": f"[red]\x1b[2J {n}", "label": f"\x1b[2J{n % 2}"}) + "\n"
        for n in range(10)
    )
    drawn = gpt("inspect", *command, stdin=records, columns=50).out
    assert "\x1b[2J" not in drawn and max(map(len, uncoloured(drawn).split("\n"))) <= 50
    assert ", not " in " ".join(uncoloured(drawn).split("\n\n")[-1].split())
    rows = gpt("inspect", *command, stdin=records).out.splitlines()
    assert len({row.count("\t") for row in rows}) == 1
