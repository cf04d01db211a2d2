"""model/ runs unchanged on PyTorch's tensors once its ops are answered. Autograd is the referee."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from helpers import DECODERS, SHAPES, random_model
from numpy.testing import assert_allclose

from gptcli.analysis.activations import tracking
from gptcli.engine import ops
from gptcli.engine.autograd import gradients, value_of
from gptcli.model.taps import activation_names
from gptcli.model.transformer import Transformer, forward, unembed

IDS = np.random.default_rng(0).integers(0, 300, (2, 70))


def attend(q, k, v, mask, scale, tap):
    k, v = (x.repeat_interleave(q.shape[1] // x.shape[1], 1) for x in (k, v))
    scores = tap("attn.attn_scores", q @ k.mT * scale + torch.tensor(mask.copy()))
    return tap("attn.pattern", scores.softmax(-1)) @ v


def rotate(x, rotations):
    pairs = torch.view_as_complex(x.unflatten(-1, (-1, 2)).contiguous())
    return torch.view_as_real(pairs * torch.tensor(rotations)).flatten(-2)


def activate(x, value, *, function):
    y = {
        "relu": F.relu,
        "relu2": lambda x: F.relu(x).square(),
        "silu": F.silu,
        "gelu": F.gelu,
        "gelu_tanh": lambda x: F.gelu(x, approximate="tanh"),
    }[function.__name__](x)
    return y if value is None else y * value


ANSWERS = {
    "lookup": lambda table, ids: F.embedding(torch.tensor(ids), table),
    "linear": F.linear,
    "split": torch.split,
    "rms_norm": lambda x, gain, eps: F.rms_norm(x, x.shape[-1:], gain, eps),
    "layer_norm": lambda x, gain, bias, eps: F.layer_norm(x, x.shape[-1:], gain, bias, eps),
    "rotate": rotate,
    "attend": attend,
    "activate": activate,
}


@pytest.mark.parametrize("shape", DECODERS)
def test_every_activation_has_autograds_gradient(shape, monkeypatch):
    monkeypatch.setitem(ops.ENGINES, torch.Tensor, ANSWERS)
    model, kept = random_model(SHAPES[shape]), {}
    names = list(activation_names(model.config))

    def keep(name):
        return lambda x: kept.setdefault(name, torch.as_tensor(x).requires_grad_().clone())

    twin = Transformer(model.config, {n: torch.tensor(w) for n, w in model.weights.items()})
    taps = {name: keep(name) for name in names}
    theirs = unembed(twin, forward(twin, IDS, taps=taps), taps)
    seed = np.random.default_rng(1).standard_normal(theirs.shape, np.float32)
    expected = torch.autograd.grad(theirs, [kept[name] for name in names], torch.tensor(seed))

    taps, tracked = tracking(names)
    ours = unembed(model, forward(model, IDS, taps=taps), taps)
    assert_allclose(value_of(ours), theirs.detach(), atol=1e-4)
    found = gradients(ours, seed, [tracked[name] for name in names])
    for name, gradient, wanted in zip(names, found, expected, strict=True):
        assert_allclose(gradient, wanted, atol=1e-4 * wanted.abs().max().item(), err_msg=name)
