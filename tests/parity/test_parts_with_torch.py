"""Heads, neurons and probes against transformers, published findings, and the PyTorch engine."""

import numpy as np
import pytest
import torch
from helpers import ROOT, SHAPES, TINY, corpus_file, saved_model, small_text
from numpy.testing import assert_allclose
from parity.test_devices import assert_alike, device  # noqa: F401
from referee import theirs
from transformers import AutoModelForCausalLM

import gptcli

pytestmark = pytest.mark.filterwarnings("ignore::gptcli.errors.Note")
NAMES = "Mary John Tom James Dan Martin Amy Joseph Jim Peter Paul Alice".split()  # noqa: SIM905


@pytest.fixture(scope="module")
def gpt2():
    return gptcli.load("gpt2")


def named(heads, way, count):
    best = sorted(heads, key=lambda head: -getattr(head, way))[:count]
    return {f"{head.layer}.{head.head}" for head in best}


def test_gpt2s_heads_are_as_wang_et_al_found(gpt2):
    mover, against = gpt2.head("9.9", NAMES), gpt2.head("10.7", NAMES)
    assert (mover.copying, mover.suppression, against.copying, against.suppression) == (1, 0, 0, 1)
    assert mover.eigenvalue_score > 0.95 and against.eigenvalue_score < -0.95
    assert named(mover.earlier, "q", 1) == {"8.10"} and "7.3" in named(mover.earlier, "q", 4)
    assert named(mover.later, "q", 2) == {"10.7", "11.10"}


def test_gpt2s_induction_head_takes_its_keys_from_the_previous_token_head(gpt2):
    induction = gpt2.head("5.5", NAMES)
    assert named(induction.earlier, "k", 1) == {"4.11"}
    assert gpt2.head("0.1", NAMES).matching == 1  # a duplicate-token head


@torch.no_grad()
def test_circuits_with_grouped_rotary_heads_against_transformers():
    """Head 1.3 shares the second of two key heads. Every matrix here is written out in full."""
    config, path = SHAPES["llama3"], saved_model("m", SHAPES["llama3"])
    ours = gptcli.load(path).head("1.3", top=3)
    other = AutoModelForCausalLM.from_pretrained(path, attn_implementation="eager")
    (first, second), ids = other.model.layers, torch.arange(1, 290)
    pairs = torch.stack([0 * ids, ids], 1)
    x = second.input_layernorm(other(pairs, output_hidden_states=True).hidden_states[1][:, 1])
    x = x - x.mean(0)

    def rows(layer, name, head):
        return getattr(layer.self_attn, f"{name}_proj").weight.view(-1, 4, 16)[head]

    def ov(layer, head):
        return layer.self_attn.o_proj.weight.view(16, 4, 4)[:, head] @ rows(layer, "v", head // 2)

    cos, sin = (part[0].mean(0) for part in other.model.rotary_emb(x, torch.arange(1, 65)[None]))
    q = rows(second, "q", 3).T
    qk = (q * cos + torch.cat([-q[:, 2:], q[:, :2]], 1) * sin) @ rows(second, "k", 1)
    scores = x @ qk @ x.T * config.score_scale(1)
    logits = other.lm_head(x @ ov(second, 3).T * other.model.norm.weight)[:, :292]
    logits -= logits.mean(1, keepdim=True)
    for reading, writing in zip(ours.qk, ours.ov, strict=True):
        for listed, (values, indices), offset in (
            (reading.keys, scores[reading.id - 1].topk(3), 1),
            (writing.promotes, logits[writing.id - 1].topk(3), 0),
        ):
            assert [each.id for each in listed] == (indices + offset).tolist()
            assert_allclose([each.effect for each in listed], values, atol=1e-4)
    assert ours.copying == int((logits.topk(5)[1] == ids[:, None]).sum()) / len(ids)
    values = torch.linalg.eigvals(logits[:, ids].double())
    assert_allclose(ours.eigenvalue_score, values.sum().real / values.abs().sum(), atol=1e-3)

    gain = second.input_layernorm.weight
    qk = gain[:, None] * qk * gain
    for found in ours.earlier:
        write = ov(first, found.head) * first.input_layernorm.weight
        reads = qk.T, qk, ov(second, 3) * gain
        expected = [(read @ write).norm() / read.norm() / write.norm() for read in reads]
        assert_allclose([found.q, found.k, found.v], expected, atol=1e-4)


@torch.no_grad()
def test_a_neuron_of_gpt2_against_a_hook(gpt2):
    (other, tokenizer), texts, seen = theirs("gpt2"), small_text(400).split("\n"), []
    mlp = other.transformer.h[3].mlp
    with mlp.act.register_forward_hook(lambda *call: seen.append(call[2][0, 1:, 1204])):
        for text in texts:
            other.transformer(torch.tensor([[50256, *tokenizer.encode(text)]]))
    found = gpt2.neuron("3.1204", texts)
    peaks = sorted((float(x.max()) for x in seen), reverse=True)
    assert_allclose([x.activation for x in found.examples], peaks, atol=1e-4)
    direction = mlp.c_proj.weight[1204]
    logits = other.lm_head((direction - direction.mean()) * other.transformer.ln_f.weight)
    assert [x.id for x in found.promotes] == logits.topk(10)[1].tolist()


@pytest.mark.parametrize("shape", ["gpt2", "qwen3", "pythia"])
def test_the_views_are_alike_on_any_device(gpt, shape, device):  # noqa: F811
    model = saved_model("m", SHAPES[shape])
    for command in (
        ["heads", "--head", "1.3"],
        ["neuron", "1.3", "-i", corpus_file(size=2000), "--top", 3],
        ["probe", "-i", ROOT / "examples" / "pesca.csv"],
    ):
        ours, core = (
            gpt("inspect", *command, "-m", model, "--json", "--device", place).json
            for place in (device, "cpu")
        )
        assert_alike(ours, core, 0.02 if command[0] == "probe" else 2e-3)


def test_answers_and_snapshots_are_alike_on_any_device(gpt, device):  # noqa: F811
    flags = [ROOT / "examples" / "sorting.txt", "--lines", "--answer-after", "=", *TINY[:6]]
    flags += ["--steps", 8, "--snapshots", 2, "--precision", "float32", "--json"]
    reports, histories = [], []
    for place in (device, "cpu"):
        reports.append(gpt("train", *flags, "-o", place, "--device", place).json)
        done = gpt("inspect", "training", "--heads", "-m", place, "--device", place, "--json")
        histories.append(done.json)
    assert_alike(*histories, 0.01)
    assert np.isclose(*(report["val_loss"] for report in reports), rtol=0.01)
    assert_alike(*(report["val_accuracy"] for report in reports), 0.02)
