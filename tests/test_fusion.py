"""Compiled formulas against NumPy in float64, which runs the same source."""

from functools import partial

import numpy as np
import pytest
from helpers import DECODERS, SHAPES, compiled, random_model
from hypothesis import given, strategies
from numpy.testing import assert_allclose, assert_array_equal

from gptcli.engine.autograd import gradients, track
from gptcli.engine.cpu.fusion import fused, native
from gptcli.model.activations import ACTIVATIONS
from gptcli.model.attention import attention_pattern
from gptcli.model.norms import layer_norm, rms_norm
from gptcli.model.taps import no_tap
from gptcli.model.transformer import Transformer, forward
from gptcli.running.batching import pad_left
from gptcli.running.gradients import loss_and_gradients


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
        assert doubled(x).sum() == 12
        calls.clear()
        assert doubled(x).sum() == 12 and doubled(x[:1]).sum() == 6 and not calls
    assert doubled(x).sum() == 12 and calls == [np.ndarray]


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


@pytest.mark.parametrize(
    ("formula", "shapes"),
    [
        *((function, [(3, 40)]) for function in ACTIVATIONS.values()),
        (rms_norm, [(3, 40), (40,), 1e-5]),
        (layer_norm, [(3, 40), (40,), (40,), 1e-5]),
        (partial(attention_pattern, tap=no_tap), [(3, 40), 0.5, (3, 40)]),
    ],
)
def test_the_models_own_formulas_are_all_compiled(formula, shapes):
    arguments = [np.ones(x, np.float32) if isinstance(x, tuple) else x for x in shapes]
    arrays = [place for place, x in enumerate(shapes) if isinstance(x, tuple)]
    assert native.compile_forward(formula, arguments)
    assert native.compile_backward(formula, arguments, arrays)


STEPS = [
    np.negative,
    np.tanh,
    np.abs,
    lambda x: x**2,
    lambda x: 1 / (1 + x * x),
    lambda x: np.where(x > 0.3, x, 0.1 * x),
    lambda x: np.minimum(1, x) + (x > 0),
    lambda x: x - x.mean(axis=0),
    lambda x: x - x.mean(axis=0, keepdims=True),
    lambda x: x * np.sum(x, -1, keepdims=True) / x.shape[-1],
    lambda x: x / (1 + (x * x).max(axis=-1, keepdims=True)),
    lambda x: x / (1 + (x * x).max()),
    lambda x: x if x.sum() > 0 else 2 * x,
    lambda x: x + np.arange(x.shape[-1], dtype="f"),
    lambda x: x[..., ::-1],
]


@given(strategies.lists(strategies.sampled_from(STEPS), min_size=1, max_size=4))
def test_any_formula_and_its_gradient_are_the_same_in_a_long_job(steps):
    @fused
    def formula(x):
        for step in steps:
            x = step(x) + 0.5 * x
        return x

    def outcome():
        y = formula(tracked := track(x))
        return formula(x), *gradients(y, dy, [tracked])

    x, dy = np.random.default_rng(0).standard_normal((2, 5, 21), np.float32)
    expected = outcome()
    with compiled():
        for ours, truth in zip(outcome(), expected, strict=True):
            assert_allclose(ours, truth, atol=2e-5 * np.abs(truth).max())


def test_tanh_is_exact_near_zero_too():
    x = np.concatenate(
        [np.logspace(-20, 3, 9999, dtype="f"), -np.logspace(-20, 3, 9999, dtype="f")]
    )
    loop = native.compile_forward(np.tanh, [x])
    assert_allclose(loop(x), np.tanh(x.astype(np.float64)), rtol=6e-7)
