"""The gradient of every activation, with PyTorch's autograd as the referee."""

import numpy as np
import pytest
import torch
from helpers import DECODERS, SHAPES, random_model
from numpy.testing import assert_allclose

import gptcli.engine.torch.ops  # noqa: F401 (it answers the ops for tensors)
from gptcli.analysis.activations import tracking
from gptcli.engine.autograd import gradients, value_of
from gptcli.model.taps import activation_names
from gptcli.model.transformer import Transformer, forward, unembed

IDS = np.random.default_rng(0).integers(0, 300, (2, 70))


@pytest.mark.parametrize("shape", DECODERS)
def test_every_activation_has_autograds_gradient(shape):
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
