"""Compiled formulas against NumPy in float64, which runs the same source."""

import numpy as np
import pytest
from helpers import DECODERS, SHAPES, random_model
from hypothesis import given, strategies
from numpy.testing import assert_allclose, assert_array_equal

from gptcli.fusion import compiled, fused
from gptcli.model.batching import pad_left
from gptcli.model.scoring import loss_and_gradients
from gptcli.model.transformer import Transformer, forward


@fused
def exp(x):
    return np.exp(x)


@fused
def everything(x, state, row, each, number, absent, *, by):
    state *= by
    state += np.maximum(x, 0) * (x > each)
    y = (x - x.max(axis=-1, keepdims=True)) * number + row
    size = np.sqrt((y * y).mean(axis=-1, keepdims=True) + 1)
    y /= size
    return y, absent, size


def in_float64(model):
    return Transformer(model.config, {n: w.astype(np.float64) for n, w in model.weights.items()})


def test_a_formula_is_compiled_once_and_only_when_asked():
    calls = []

    @fused
    def doubled(x):
        calls.append(type(x))
        return x + x

    x = np.ones((2, 3), np.float32)
    with compiled():
        assert doubled(x).sum() == 12 and doubled(x[0]).sum() == 6
    assert np.ndarray not in calls and len(calls) == 1
    assert doubled(x).sum() == 12 and calls[-1] is np.ndarray


@np.errstate(all="ignore")
def test_exp_is_within_two_roundings():
    x = np.linspace(-86, 88, 1_000_003, dtype=np.float32)
    edges = np.array([-np.inf, -1e30, -200, 0, 89, 1e30, np.inf, np.nan], np.float32)
    with compiled():
        assert_allclose(exp(x), np.exp(x.astype(np.float64)), rtol=1.2e-7)
        assert_array_equal(exp(edges), np.exp(edges))


@given(
    strategies.lists(strategies.integers(1, 3), max_size=3),
    strategies.integers(1, 70),
    strategies.sampled_from([1, 2]),
)
def test_any_shape_gives_numpys_result_and_touches_nothing_else(outer, width, step):
    random = np.random.default_rng(width)
    x, padded, row, each = (
        random.standard_normal(shape, np.float32)
        for shape in ([*outer, width * step], [*outer, width + 2], width, [*outer, 1])
    )
    x, expected = x[..., ::step], padded.astype(np.float64)
    wanted = everything(x.astype(np.float64), expected[..., 1:-1], row, each, 0.5, None, by=2)
    with compiled():
        y, absent, size = everything(x, padded[..., 1:-1], row, each, 0.5, None, by=2)
    assert absent is None and y.dtype == size.dtype == np.float32
    for ours, truth in ((y, wanted[0]), (size, wanted[2]), (padded, expected)):
        assert_allclose(ours, truth, atol=1e-5, strict=False)


@pytest.mark.parametrize("shape", SHAPES)
def test_the_compiled_forward_pass(shape):
    model = random_model(SHAPES[shape])
    ids, padding = pad_left([range(150), range(37)])
    with compiled():
        ours = forward(model, ids, padding=padding)
    truth = forward(in_float64(model), ids, padding=padding)
    assert_allclose(ours[:, -37:], truth[:, -37:], atol=1e-4)


@pytest.mark.parametrize("shape", DECODERS)
def test_compiled_gradients(shape):
    model, rows = random_model(SHAPES[shape]), [np.arange(83), np.arange(200, 220)]
    with compiled():
        loss, gradients = loss_and_gradients(model, rows, 0.01)
    true_loss, truth = loss_and_gradients(in_float64(model), rows, 0.01)
    assert loss == pytest.approx(true_loss, rel=1e-5)
    for name, gradient in gradients.items():
        assert gradient.dtype == np.float32
        assert_allclose(gradient, truth[name], atol=1e-4 * np.abs(truth[name]).max() + 1e-7)
