"""Ablation, patching, steering and attribution, against the same edits as PyTorch hooks."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from referee import IOI, theirs

import gptcli
from gptcli.analysis.random_tokens import substitutes
from gptcli.checkpoint.loading import load_model

CORRUPT = IOI.replace("John gave", "Mary gave")
NAMES = ["-m", "gpt2", "--target", "Mary", "--versus", "John", "--json"]
MARY, JOHN = 5335, 1757


def run(text, module=None, edit=None):
    """The logit difference, and what entered `module`. `edit` changes that in place."""
    model, tokenizer = theirs("gpt2")
    seen = []

    def hook(_, inputs):
        seen.append(inputs[0].clone())
        if edit:
            edit(inputs[0])

    handle = model.get_submodule(module or "lm_head").register_forward_pre_hook(hook)
    with torch.no_grad():
        logits = model(**tokenizer(text, return_tensors="pt")).logits[0, -1]
    handle.remove()
    return (logits[MARY] - logits[JOHN]).item(), seen[0]


def head(number):
    return ..., slice(64 * number, 64 * (number + 1))


def test_ablation(gpt):
    expected, _ = run(
        IOI, "transformer.h.9.attn.c_proj", lambda z: [z[head(n)].zero_() for n in (6, 9)]
    )
    assert gpt("inspect", "why", IOI, *NAMES, "--ablate", "9.9,9.6").json[
        "logit_difference"
    ] == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize(
    ("by", "cells"),
    [("head", [(0, 1), (5, 5), (9, 9), (11, 10)]), ("position", [(0, 9), (3, 2), (8, 9), (9, 13)])],
)
def test_patching(gpt, by, cells):
    patched = gpt("inspect", "patch", IOI, CORRUPT, *NAMES, "--by", by).json["patched"]
    for layer, place in cells:
        module = f"transformer.h.{layer}" + ".attn.c_proj" * (by == "head")
        at = head(place) if by == "head" else (slice(None), place)
        _, clean = run(IOI, module)
        expected, _ = run(CORRUPT, module, lambda x, at=at, clean=clean: x[at].copy_(clean[at]))
        assert patched[layer][place] == pytest.approx(expected, abs=1e-3)


def test_steering_through_cached_generation(gpt):
    model, tokenizer = theirs("gpt2")
    love, hate = (
        run(f"<|endoftext|> {word}", "transformer.h.6")[1][0, -1] for word in ("Love", "Hate")
    )
    handle = model.transformer.h[6].register_forward_pre_hook(
        lambda _, x: (x[0] + 0.7 * (love - hate), *x[1:])
    )
    expected = model.generate(
        **tokenizer("I think you", return_tensors="pt"), do_sample=False, max_new_tokens=15
    )
    handle.remove()
    flags = [
        "--steer",
        "Love - Hate",
        "--steer-layer",
        6,
        "--steer-strength",
        0.7,
        "--temperature",
        0,
        "-n",
        15,
    ]
    assert (
        gpt("generate", "I think you", "-m", "gpt2", *flags, "--json").json["ids"]
        == expected[0, 3:].tolist()
    )


def their_lead(**inputs):
    logits = theirs("gpt2")[0](**inputs, logits_to_keep=1).logits[:, -1]
    return logits[:, MARY] - logits[:, JOHN]


def text_and_substitutes(text):
    ids = np.array(theirs("gpt2")[1](text).input_ids)
    return torch.tensor(ids), torch.tensor(substitutes(load_model("gpt2").tokenizer, ids, 4, 0))


def test_occlusion(gpt):
    ids, others = text_and_substitutes(IOI)
    changed = torch.where(torch.eye(len(ids), dtype=torch.bool)[:, None], others, ids)
    with torch.no_grad():
        lost = their_lead(input_ids=ids[None]) - their_lead(input_ids=changed.flatten(0, 1))
    shares = [token["attribution"] for token in gpt("inspect", "why", IOI, *NAMES).json["tokens"]]
    assert shares == pytest.approx(lost.view(len(ids), -1).mean(1).tolist(), abs=1e-3)


def test_integrated_gradients(gpt):
    text, steps = "John and Mary: John thanked", 100
    inputs, baselines = map(theirs("gpt2")[0].transformer.wte, text_and_substitutes(text))
    expected = torch.zeros(len(inputs))
    for start in baselines:
        path = start + (torch.arange(steps)[:, None, None] + 0.5) / steps * (inputs - start)
        (gradient,) = torch.autograd.grad(their_lead(inputs_embeds=path).sum(), path)
        expected += (gradient.mean(0) * (inputs - start)).sum(-1).detach() / len(baselines)
    found = gpt("inspect", "why", text, *NAMES, "--method", "integrated-gradients").json
    assert found["completeness"]["holds"]
    assert [token["attribution"] for token in found["tokens"]] == pytest.approx(
        expected.tolist(), abs=0.03 * expected.abs().sum().item()
    )


def test_gradients_of_attention_patterns():
    model, tokenizer = theirs("gpt2")
    output = model(**tokenizer(IOI, return_tensors="pt"), output_attentions=True)
    logits = output.logits[0, -1]
    expected = torch.autograd.grad(logits[MARY] - logits[JOHN], output.attentions)
    found = gptcli.load("gpt2").gradients(IOI, "Mary", "*.attn.pattern", versus="John")
    assert_allclose(list(found.values()), torch.cat(expected), atol=2e-3)
