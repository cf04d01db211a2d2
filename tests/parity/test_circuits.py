"""Path patching, mean ablation and edge scores against PyTorch hooks, and GPT-2's known circuit."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from helpers import DATA, SHAPES, needs_data, saved_model
from numpy.testing import assert_allclose
from pairs import random_pairs
from parity.test_devices import assert_alike, device  # noqa: F401

import gptcli

pytestmark = pytest.mark.filterwarnings("ignore::gptcli.errors.Note")

PAIRS, HEADS, D = random_pairs(), 4, 8
SIZES = {"vocab_size": 310, "hidden_size": HEADS * D, "num_attention_heads": HEADS}
SIZES |= {"num_hidden_layers": 3, "bos_token_id": 0, "eos_token_id": 0}
GROUPED = {"num_key_value_heads": 2, "intermediate_size": 40, "head_dim": D}
LLAMA = "model.layers", "input_layernorm", "self_attn.o_proj", "mlp.down_proj", "model.norm"
# Each family's settings; its blocks, first norm, heads' and MLP's last matrices, and final norm.
FAMILIES = {
    "gpt2": ({}, ("transformer.h", "ln_1", "attn.c_proj", "mlp.c_proj", "transformer.ln_f")),
    "gpt_neox": (
        {"intermediate_size": 40},
        (
            *("gpt_neox.layers", "input_layernorm", "attention.dense", "mlp.dense_4h_to_h"),
            "gpt_neox.final_layer_norm",
        ),
    ),
    "llama": (GROUPED, LLAMA),
    "qwen3": (GROUPED, LLAMA),
}


class Referee:
    """A tiny model of transformers', with random weights. It runs one whole text at a time."""

    def __init__(self, family):
        settings, (blocks, self.norm, self.out, self.down, end) = FAMILIES[family]
        config = transformers.AutoConfig.for_model(family, **SIZES, **settings)
        torch.manual_seed(0)
        model = transformers.AutoModelForCausalLM.from_config(config, attn_implementation="eager")
        for weight in model.eval().requires_grad_(False).parameters():
            weight += 0.3 * torch.randn_like(weight)
        model.save_pretrained("m")
        shutil.copy(saved_model("words") / "tokenizer.json", "m")
        self.family, self.model, self.end = family, model, model.get_submodule(end)
        self.blocks = model.get_submodule(blocks)

    def part(self, layer, name):
        return self.blocks[layer].get_submodule(name)

    def lead(self, pair, text, before=(), after=()):
        """Hooks are (module, function): of what enters it, or of what leaves it."""
        handles = [m.register_forward_pre_hook(lambda _, x, f=f: f(x[0])) for m, f in before]
        handles += [m.register_forward_hook(lambda _, x, y, f=f: f(y)) for m, f in after]
        logits = self.model(torch.tensor([pair[text]])).logits[0, -1]
        for handle in handles:
            handle.remove()
        return logits[pair["target"]] - logits[pair["versus"]]

    def entering(self, pair, text, module):
        seen = []
        self.lead(pair, text, [(module, seen.append)])
        return seen[0]

    def change(self, pair, layer, head):
        """What a head writes in the clean run, less in the corrupt one."""
        out = self.part(layer, self.out)
        clean, corrupt = (self.entering(pair, text, out) for text in ("clean", "corrupt"))
        return out(torch.where(torch.arange(HEADS * D) // D == head, clean, corrupt)) - out(corrupt)

    def projection(self, layer, kind, head):
        """The module that makes a head's q, k or v, and the columns of it."""
        if self.family == "gpt2":
            name, block = "attn.c_attn", "qkv".index(kind) * HEADS + head
        elif self.family == "gpt_neox":
            name, block = "attention.query_key_value", 3 * head + "qkv".index(kind)
        else:
            name, block = f"self_attn.{kind}_proj", head if kind == "q" else head // 2
        return self.part(layer, name), slice(block * D, (block + 1) * D)

    def shifted(self, pair, change, layer, kind, head, logits=False):
        """The corrupt run, in which that input alone reads the stream plus `change`."""
        norm, (module, columns) = self.part(layer, self.norm), self.projection(layer, kind, head)
        streams = []

        def reread(y):
            y = y.clone()
            y[..., columns] = module.forward(norm.forward(streams[0] + change))[..., columns]
            return y

        before = [(norm, streams.append), *[(self.end, lambda x: x + change)] * logits]
        return self.lead(pair, "corrupt", before, [(module, reread)])


@pytest.mark.parametrize("family", FAMILIES)
def test_path_patching_and_edge_scores(family):
    theirs, ours = Referee(family), gptcli.load("m")
    changes = [theirs.change(pair, 0, 3) for pair in PAIRS]
    scores = {(x.from_, x.to): x.score for x in ours.circuit(pairs=PAIRS, edges=999, steps=1).edges}
    for kind in "qkv":
        # In transformers, heads 2 and 3 can only be given new keys and values together.
        is_shared = family in ("llama", "qwen3") and kind != "q"
        to = [f"1.{head}.{kind}" for head in (2, 3)[: 1 + is_shared]]
        for logits in (False, True):
            runs = zip(PAIRS, changes, strict=True)
            expected = np.mean([theirs.shifted(*run, 1, kind, 2, logits) for run in runs])
            found = ours.patch(pairs=PAIRS, to=[*to, *["logits"] * logits])
            assert found.patched[0, 3] == pytest.approx(expected, abs=1e-4)
            assert found.patched[0, 3] != pytest.approx(found.corrupt, abs=3e-4)

        size = torch.zeros((), requires_grad=True)  # one step is the slope in the corrupt run
        for pair, change in zip(PAIRS, changes, strict=True):
            (theirs.shifted(pair, size * change, 1, kind, 2) / len(PAIRS)).backward()
        assert sum(scores["0.3", x] for x in to) == pytest.approx(size.grad.item(), 1e-3, 1e-5)


@pytest.mark.parametrize("family", FAMILIES)
def test_mean_ablation(family):
    theirs = Referee(family)

    def replacing(module, columns):
        seen = torch.cat([theirs.entering(pair, "corrupt", module)[0] for pair in PAIRS])
        is_off = torch.isin(torch.arange(seen.shape[1]), torch.tensor(columns))
        return module, lambda x: torch.where(is_off, seen.mean(0), x)

    hooks = [
        replacing(theirs.part(0, theirs.out), range(D, 2 * D)),
        replacing(theirs.part(2, theirs.out), range(HEADS * D)),
        replacing(theirs.part(1, theirs.down), range(999)),
        replacing(theirs.part(2, theirs.down), [7]),
    ]
    expected = [theirs.lead(pair, "clean", hooks) for pair in PAIRS]
    texts = [pair["corrupt"] for pair in PAIRS]
    found = gptcli.load("m", ablate="0.1,2.*,mlp1,mlp2.7", ablate_with=texts).why(pairs=PAIRS)
    assert_allclose(
        [found.logit_difference, found.spread], [np.mean(expected), np.std(expected, ddof=1)], 1e-3
    )


@pytest.mark.parametrize("shape", ["gpt2", "qwen3", "pythia"])
def test_another_device_gives_the_cores_numbers(shape, device):  # noqa: F811
    folder, texts = saved_model("m", SHAPES[shape]), [pair["clean"] for pair in PAIRS]

    def results(name):
        model = gptcli.load(folder, device=name, ablate="0.1,mlp1.2", ablate_with=texts)
        for result in (
            model.why(pairs=PAIRS),
            model.patch(pairs=PAIRS, by="k"),
            model.patch(pairs=PAIRS, by="v", to="1.2,mlp1,logits"),
            model.circuit(pairs=PAIRS, edges=8, steps=2),
        ):
            result.save("result.json")
            yield json.loads(Path("result.json").read_bytes())

    assert_alike(list(results(device)), list(results("cpu")))


@needs_data
def test_the_indirect_object_circuit(gpt):
    sizes = [part for size in (100, 200, 500, 1000) for part in ("--edges", size)]
    flags = ["-m", "gpt2", "--bos", "--pairs", DATA / "ioi.jsonl", "--json"]
    found = gpt("inspect", "circuit", *flags, *sizes).json
    assert [found["clean"], found["corrupt"]] == pytest.approx([3.578, -3.627], abs=1e-3)
    assert found["total_edges"] == 32_491
    assert [(edge["from"], edge["to"], edge["score"] > 0) for edge in found["edges"][:4]] == [
        ("9.9", "logits", True),
        ("embed", "mlp0", True),
        ("10.7", "logits", False),
        ("9.6", "logits", True),
    ]
    assert [size["circuit"] for size in found["sizes"]] == pytest.approx(
        [-0.30, 1.55, 3.21, 3.97], abs=0.01
    )
