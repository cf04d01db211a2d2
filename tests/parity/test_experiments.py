"""Ablation, patching, steering and attribution, against the same edits as PyTorch hooks."""

import pytest
import torch
from numpy.testing import assert_allclose
from referee import IOI, theirs

import gptcli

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


def test_gradient_times_input(gpt):
    model, tokenizer = theirs("gpt2")
    embeddings = model.transformer.wte(torch.tensor([tokenizer(IOI).input_ids]))
    logits = model(inputs_embeds=embeddings).logits[0, -1]
    (gradient,) = torch.autograd.grad(logits[MARY] - logits[JOHN], embeddings)
    shares = [token["attribution"] for token in gpt("inspect", "why", IOI, *NAMES).json["tokens"]]
    assert shares == pytest.approx((gradient * embeddings).sum(-1)[0].tolist(), abs=1e-3)


def test_gradients_of_attention_patterns():
    model, tokenizer = theirs("gpt2")
    output = model(**tokenizer(IOI, return_tensors="pt"), output_attentions=True)
    logits = output.logits[0, -1]
    expected = torch.autograd.grad(logits[MARY] - logits[JOHN], output.attentions)
    found = gptcli.load("gpt2").gradients(IOI, "Mary", "*.attn.pattern", versus="John")
    assert_allclose(list(found.values()), torch.cat(expected), atol=2e-3)
