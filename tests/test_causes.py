"""Sets of pairs, ablation, path patching and circuits. parity/test_circuits.py has the referee."""

import json
import re
import runpy
import tracemalloc
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from helpers import ROOT, SHAPES, saved_model, uncoloured
from lesson import PAGE, Lesson
from numpy.testing import assert_allclose
from pairs import random_pairs

import gptcli
from docs import blocks
from gptcli.analysis import circuit, pairs
from gptcli.analysis.graph import Graph
from gptcli.model import transformer

pytestmark = pytest.mark.filterwarnings("ignore::gptcli.errors.Note")

ACCORDO = ROOT / "examples/accordo.jsonl"
PAIRS = random_pairs()
PLAIN_SUMS = ["default", "gpt2", "microgpt", "llama3", "qwen2", "qwen3", "pythia", "sinusoidal"]
GOOD = {"clean": "il gatto mangia il", "corrupt": "il re mangia il", "target": "topo"}


def tiny(shape="gpt2", **options):
    folder = Path(f"tiny-{shape}")
    return gptcli.load(folder if folder.exists() else saved_model(folder, SHAPES[shape]), **options)


def lead(model, pair, text="clean", taps=None):
    logits = model.run(pair[text], taps)[-1]
    return logits[pair["target"]] - logits[pair["versus"]]


def written(*records, name="pairs.jsonl"):
    lines = (x if isinstance(x, str) else json.dumps(x) for x in records)
    Path(name).write_text("\n".join(lines), encoding="utf-8")
    return name


@pytest.mark.parametrize("shape", PLAIN_SUMS)
def test_all_edges_give_the_clean_run_and_none_the_corrupt(shape):
    model = tiny(shape, ablate="0.1,mlp1.3", steer="a - e")
    found = model.circuit(pairs=PAIRS, edges=[0, 9, 10**6], steps=1)
    clean, corrupt = ([lead(model, x, text) for x in PAIRS] for text in ("clean", "corrupt"))
    none, few, every = (size.circuit for size in found.sizes)
    assert [none, every] == pytest.approx([np.mean(corrupt), np.mean(clean)], abs=1e-4)
    assert [found.corrupt, found.clean] == pytest.approx([none, every], abs=1e-4)
    assert found.clean_spread == pytest.approx(np.std(clean, ddof=1), abs=1e-4)
    assert few != pytest.approx(none, abs=1e-3) and few != pytest.approx(every, abs=1e-3)
    assert len(found.edges) == found.total_edges == (102 if shape == "pythia" else 110)


@pytest.mark.parametrize("shape", ["gpt2", "qwen3", "pythia", "microgpt"])
def test_a_score_is_the_slope_of_its_edge_patched_alone(shape, monkeypatch):
    """The embeddings are brought close together, so that the model is linear between them."""
    model, pair = tiny(shape), PAIRS[0]
    table, near, far = model.weights["embed.weight"].copy(), pair["clean"][3], pair["corrupt"][3]
    table[far] = table[near] + 0.01 * table[far]
    monkeypatch.setattr(transformer, "embed", lambda run, ids, *_: table[ids])
    scores = {(x.from_, x.to): x.score for x in model.circuit(**pair, edges=999, steps=2).edges}
    size = max(map(abs, scores.values()))
    for reader in ("1.2.q", "1.1.k", "1.3.v", "mlp1", "logits"):
        found = model.patch(**pair, to=reader)
        expected = [scores[f"0.{head}", reader] for head in range(4)]
        assert_allclose(found.patched[0] - found.corrupt, expected, 0.1, 2e-3 * size)


def test_the_edges_from_the_embedding_sum_to_the_gap():
    found = gptcli.load("demo").circuit(*GOOD.values(), "pane", edges=999, steps=60)
    total = sum(edge.score for edge in found.edges if edge.from_ == "embed")
    assert total == pytest.approx(found.clean - found.corrupt, rel=0.03)


@pytest.mark.parametrize("by", ["position", "head", "q", "k", "v", "mlp"])
def test_a_set_gives_the_mean_and_spread_of_its_pairs(by):
    model = tiny("llama3")
    found, each = model.patch(pairs=PAIRS, by=by), [model.patch(**x, by=by) for x in PAIRS]
    columns = found.patched.shape[1]
    gains = [
        np.pad(x.patched - x.corrupt, ((0, 0), (columns - len(x.patched[0]), 0))) for x in each
    ]
    gap = np.mean([x.clean - x.corrupt for x in each])
    assert_allclose(found.effects, np.mean(gains, axis=0) / gap, atol=1e-3)
    assert_allclose(found.spread, np.std(gains, axis=0, ddof=1) / abs(gap), atol=1e-3)


@pytest.mark.parametrize("shape", ["gpt2", "pythia", "qwen3"])
@pytest.mark.parametrize("by", ["position", "head", "k", "mlp"])
def test_patching_along_every_path_is_plain_patching(shape, by):
    model = tiny(shape)
    everywhere = model.patch(pairs=PAIRS, by=by, to="0.*,1.*,mlp0,mlp1,logits")
    assert_allclose(everywhere.patched, model.patch(pairs=PAIRS, by=by).patched, atol=1e-4)


def test_why_over_pairs_is_the_mean_of_each():
    model = tiny(ablate="1.*")
    prompts = [{name: x[name] for name in ("clean", "target", "versus")} for x in PAIRS]
    found, each = model.why(pairs=prompts), [model.why(*x.values()) for x in prompts]
    shares = np.array([[part.contribution for part in x.components] for x in each])
    assert_allclose([x.contribution for x in found.components], shares.mean(axis=0), atol=1e-4)
    assert_allclose([x.spread for x in found.components], shares.std(axis=0, ddof=1), atol=1e-4)
    assert found.logit_difference == pytest.approx(shares.sum(axis=1).mean(), abs=1e-4)
    assert found.accuracy == pytest.approx(np.mean(shares.sum(axis=1) > 0))
    assert found.unedited == pytest.approx(np.mean([lead(tiny(), x) for x in PAIRS]), abs=1e-4)


def test_batching_changes_no_result(monkeypatch):
    model, seen = tiny("pythia"), []
    whole = model.circuit(pairs=PAIRS, steps=2)
    monkeypatch.setattr(pairs, "_WINDOW", 2)
    monkeypatch.setattr(circuit, "_KEPT_BYTES", 0)
    apart = model.circuit(pairs=iter(PAIRS), steps=2, progress=seen.append)
    assert apart.circuit == pytest.approx(whole.circuit, abs=1e-4)
    assert_allclose(*([x.score for x in found.edges] for found in (apart, whole)), atol=1e-4)
    assert seen == sorted(seen) and seen[0] < 0.5 and seen[-1] == pytest.approx(1)


def test_memory_does_not_grow_with_the_pairs(monkeypatch):
    monkeypatch.setattr(pairs, "_WINDOW", 8)
    monkeypatch.setattr(circuit, "_KEPT_BYTES", 0)
    monkeypatch.setattr("gptcli.engine.cpu.threads.thread_count", lambda: 1)
    model, peaks = tiny(), []
    for count in (8, 16, 64):
        name = written(
            *[GOOD | {"corrupt": "il gatto mangia i1", "clean": "il gatto mangia i2"}] * count
        )
        tracemalloc.start()
        model.circuit(pairs=name, steps=1)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.3 * peaks[1]


@pytest.mark.parametrize("mean", [False, True])
def test_each_kind_of_part_can_be_ablated(mean):
    plain, texts = tiny("llama3"), [x["clean"] for x in PAIRS]
    places = {"blocks.0.attn.z": np.s_[:, 2], "blocks.1.attn.z": np.s_[:]}
    places |= {"blocks.0.mlp_out": np.s_[:], "blocks.1.mlp.post": np.s_[:, 5]}

    def replacing(name, at):
        seen = np.concatenate([x[name] for x in plain.activations(texts, name)])
        return lambda x: x.__setitem__(at, mean * seen[at].mean(axis=0))

    expected = plain.run(texts[0], {name: replacing(name, at) for name, at in places.items()})
    model = tiny("llama3", ablate="0.2, 1.*,MLP 0,mlp1.5", ablate_with=texts if mean else None)
    assert_allclose(model.run(texts[0]), expected, atol=1e-4)


def test_means_come_from_lines_records_or_pairs(gpt):
    def after(name):
        flags = ["--ablate", "mlp1", "--ablate-with", name, "--json"]
        return gpt("inspect", "next", "il re", *flags).json["candidates"][0]["logit"]

    texts = GOOD["clean"], GOOD["corrupt"]
    expected = after(written(texts[0], "", texts[1], name="lines.txt"))
    assert after(written(GOOD)) == pytest.approx(expected)
    assert after(written("Text,n", *(f"{x},1" for x in texts), name="t.csv")) == pytest.approx(
        expected
    )
    assert after(written("la pesca " * 200, name="long.txt")) != pytest.approx(expected)


@pytest.mark.parametrize(
    ("record", "words"),
    [
        (GOOD | {"corrupt": "il re"}, "have 4 and 2"),
        (GOOD | {"corrupt": GOOD["clean"]}, "same tokens"),
        (GOOD | {"clean": "il re " * 200}, "context"),
        (GOOD | {"target": ""}, "'target' is empty"),
        (GOOD | {"target": 12}, "in quotes"),
        (GOOD | {"versus": "pane"}, "every record has a 'versus'"),
        ({"clean": "il re", "target": "a"}, "no 'corrupt', only 'clean', 'target'"),
        ('{"clean": "il', "not valid JSON"),
    ],
)
def test_a_bad_pair_is_named_by_its_line(gpt, record, words):
    name = written(GOOD, "", record)
    gpt("inspect", "circuit", "--pairs", name).refused(1, "pairs.jsonl, line 3", words)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["why", "il re"], "--target"),
        (["why", "il re", "--pairs", ACCORDO], "takes the place"),
        (["why", "--pairs", ACCORDO, "--method", "integrated-gradients"], "one text"),
        (["circuit"], "--pairs"),
        (["circuit", "--pairs", ACCORDO, "--steps", 101], "at most 100"),
        (["patch", "--pairs", ACCORDO, "--to", "1.1.z"], "is not an input"),
        (["patch", "--pairs", ACCORDO, "--to", "0.1.q"], "nothing comes before"),
        (["next", "il", "--ablate", "mlp0.9999"], "no neuron 9999"),
        (["next", "il", "--ablate-with", ACCORDO], "needs --ablate"),
    ],
)
def test_wrong_usage(gpt, arguments, words):
    gpt("inspect", *arguments).refused(2, words)


def test_a_task_that_the_model_does_not_do_is_pointed_out(gpt):
    records = list(map(json.loads, ACCORDO.read_text(encoding="utf-8").splitlines()))
    swapped = written(*(x | {"target": x["versus"], "versus": x["target"]} for x in records))
    right, wrong = (
        gpt("inspect", "patch", "--pairs", x, "--by", "mlp") for x in (ACCORDO, swapped)
    )
    assert "wrong way round" in wrong.err and "wrong way round" not in right.err


def test_a_block_that_is_no_plain_sum_is_refused(monkeypatch):
    model, attention = tiny("llama3"), transformer.self_attention
    monkeypatch.setattr(transformer, "self_attention", lambda run, x: 2 * attention(run, x))
    for call in (model.why, model.circuit, lambda **x: model.patch(**x, to="logits")):
        with pytest.raises(gptcli.GptError, match="tiny-llama3 is no plain sum"):
            call(pairs=PAIRS)
    assert model.patch(pairs=PAIRS, by="head").effects.any()
    monkeypatch.setattr(transformer, "self_attention", lambda run, x: attention(run, 2 * x))
    with pytest.raises(gptcli.GptError, match=r"0\.3\.q does not read"):
        model.circuit(pairs=PAIRS)


@pytest.mark.parametrize(
    ("command", "limits"),
    [
        (["why"], "does not show"),
        (["patch"], "misses parts"),
        (["patch", "--by", "mlp", "--to", "logits"], "not through others"),
        (["circuit"], "not that they are the only way"),
    ],
)
def test_every_form_of_a_result(gpt, command, limits):
    rows = ["Clean;Corrupt;Target", *[";".join(GOOD.values())] * 2]
    command = ["inspect", *command, "--pairs", written(*rows, name="pairs.csv")]
    drawn = uncoloured(gpt(*command, columns=60).out)
    assert limits in " ".join(drawn.split()) and "over 2 pairs" in drawn and "±" in drawn
    assert max(map(len, drawn.splitlines())) <= 60
    gpt(*command, "-o", "rows.csv"), gpt(*command, "-o", "figure.svg")
    header, *saved = Path("rows.csv").read_text(encoding="utf-8").splitlines()
    assert header.endswith("spread") and len(saved) == len(gpt(*command).out.splitlines())
    assert "pairs.csv" in Path("figure.svg").read_text(encoding="utf-8")


def test_the_graph_draws_each_edge_and_no_node_on_another():
    found = gptcli.load("demo").circuit(pairs=ACCORDO, edges=60, steps=1)
    found.save("c.svg")
    svg = Path("c.svg").read_text(encoding="utf-8")
    assert all(f"{edge.from_} → {edge.to}: " in svg for edge in found.edges)
    places = np.array(re.findall(r'translate\((\S+) (\S+)\)" class="node', svg), float)
    apart = np.abs(places[:, None] - places).max(axis=2) + 999 * np.eye(len(places))
    assert len(places) > 5 and apart.min() > 50


def test_the_graph_of_gpt2s_shape():
    assert Graph(replace(SHAPES["gpt2"], layers=12, heads=12, kv_heads=12)).edges().sum() == 32_491


def test_the_lesson_on_the_demo(gpt):
    lesson = Lesson(gpt).section(2)
    (command,) = [line for line in blocks(PAGE) if "circuit -m demo" in line]
    assert gpt(*command.split()[1:]).status == 0 and Path("circuit.html").exists()
    exec(next(code for code in blocks(PAGE, "python") if ".circuit(" in code), names := {})
    first, second, *_ = names["circuit"].edges
    assert (first.from_, first.to, second.to) == ("embed", f"{second.from_}.v", "logits")
    lesson.says(second.from_)
    assert names["without"].logit_difference < names["without"].unedited / 2


def test_the_example_pairs_are_current():
    for path, text in runpy.run_path(str(ROOT / "examples/make_pairs.py"))["files"]():
        assert path.read_text(encoding="utf-8") == text
