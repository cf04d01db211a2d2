from dataclasses import replace
from functools import partial

import ml_dtypes
import numpy as np
import pytest
from helpers import DECODERS, SHAPES, random_model, saved_model
from numpy.testing import assert_allclose

from gptcli.checkpoint.loading import load_model
from gptcli.engine import ops
from gptcli.engine.autograd import gradients, track
from gptcli.engine.cpu import products, tiles
from gptcli.errors import GptError
from gptcli.model.forward_state import Dropout
from gptcli.model.taps import activation_names, capture
from gptcli.model.transformer import Transformer, forward
from gptcli.running.gradients import loss_and_gradients
from gptcli.training.optimizer import orthogonalized

# One row is longer than an attention tile; the other is padded to match.
ROWS = [np.random.default_rng(0).integers(0, 300, length) for length in (71, 9)]


def check_against_finite_differences(weights, loss, gradients):
    random = np.random.default_rng(1)
    for name, weight in weights.items():
        direction, step = random.standard_normal(weight.shape), 1e-7
        weight += step * direction
        above = loss()
        weight -= 2 * step * direction
        below = loss()
        weight += step * direction
        assert np.vdot(gradients[name], direction) == pytest.approx(
            (above - below) / (2 * step), rel=1e-5, abs=1e-6
        ), name


@pytest.mark.parametrize("shape", DECODERS)
def test_every_weight_of_every_decoder(shape):
    model = random_model(SHAPES[shape], np.float64)
    run = partial(loss_and_gradients, model, ROWS, 0.1)
    check_against_finite_differences(model.weights, lambda: run()[0], run()[1])


def test_attention_tiles_shared_among_threads(monkeypatch):
    model = random_model(SHAPES["llama3"], np.float64)
    run = partial(loss_and_gradients, model, ROWS, 0.1)
    alone = run()[0]
    monkeypatch.setenv("OMP_NUM_THREADS", "3")
    monkeypatch.setattr(tiles, "_MANY_SCORES", 0)
    monkeypatch.setattr(tiles, "_TILE", 16)
    assert run()[0] == pytest.approx(alone)
    check_against_finite_differences(model.weights, lambda: run()[0], run()[1])


def test_through_dropout_and_taps():
    config = SHAPES["default"]
    edits = {
        "blocks.0.attn.z": lambda z: z * np.array([[1], [0], [1], [1]]),
        "blocks.0.attn.pattern": lambda pattern: pattern**2,
        "blocks.1.resid_pre": lambda x: x * 1.0 + np.tanh(x.mean(axis=1, keepdims=True)),
    }
    model = Transformer(config, random_model(config, np.float64).weights, edits)

    def run():
        return loss_and_gradients(model, ROWS, 0.1, Dropout(0.25, np.random.default_rng(3)))

    check_against_finite_differences(model.weights, lambda: run()[0], run()[1])


def test_an_encoder():
    model, ids = random_model(SHAPES["bert"], np.float64), ROWS[0][None]
    seed = np.random.default_rng(2).standard_normal((1, ids.size, 16)) / 10
    tracked = {name: track(weight) for name, weight in model.weights.items()}
    found = gradients(forward(replace(model, weights=tracked), ids), seed, [*tracked.values()])
    check_against_finite_differences(
        model.weights,
        lambda: np.vdot(forward(model, ids), seed),
        dict(zip(tracked, found, strict=True)),
    )


@pytest.mark.parametrize("shape", DECODERS)
def test_nothing_is_promoted_to_float64(shape):
    model = random_model(SHAPES[shape])
    taps, kept = capture(activation_names(model.config))
    forward(model, ROWS[0][None], taps=taps)
    dropout = Dropout(0.1, np.random.default_rng(0))
    _, gradients = loss_and_gradients(model, ROWS, 0.1, dropout)
    assert {array.dtype.name for array in (*kept.values(), *gradients.values())} == {"float32"}


def test_dropout_keeps_the_average():
    dropped = ops.keep_mask(np.ones(200_000, np.float32), 0.3, np.random.default_rng(0))
    assert (dropped == 0).mean() == pytest.approx(0.3, abs=0.01)
    assert dropped.mean() == pytest.approx(1, abs=0.01)


@pytest.mark.parametrize("shape", [(2, 24, 64), (2, 64, 24)])
def test_muon_evens_out_singular_values_and_keeps_their_directions(shape):
    matrices = np.random.default_rng(0).standard_normal(shape, np.float32)
    left, _, right = np.linalg.svd(matrices, full_matrices=False)
    inner = left.mT @ orthogonalized([matrices[:1], matrices])[1] @ right.mT
    np.testing.assert_allclose(inner, np.broadcast_to(np.eye(24), inner.shape), atol=0.25)
    assert not orthogonalized([np.zeros(shape, np.float32)])[0].any()


def test_a_freshly_loaded_model_has_the_same_gradients():
    loaded = load_model(str(saved_model("m", SHAPES["gpt2"], ml_dtypes.bfloat16))).transformer
    copied = replace(loaded, weights={n: w.astype(np.float32) for n, w in loaded.weights.items()})
    (_, ours), (_, truth) = (loss_and_gradients(each, ROWS, 0.1) for each in (loaded, copied))
    assert all(truth[name].any() for name in truth if name.endswith("weight"))
    for name, gradient in truth.items():
        assert_allclose(ours[name], gradient, atol=1e-4)


def test_weights_that_are_not_asked_for_cost_no_product(monkeypatch):
    model, calls, real = random_model(SHAPES["default"]), [], products.matmul
    _, every = loss_and_gradients(model, ROWS, 0.1)
    monkeypatch.setattr(products, "matmul", lambda a, b: calls.append(1) or real(a, b))
    _, found = loss_and_gradients(model, ROWS, 0.1, names=[name := "blocks.1.mlp.down.weight"])
    assert np.array_equal(found.pop(name), every[name]) and not found
    assert len(calls) == 2 * 4 + 1 + 2  # forward; then through the output layer, and for the weight


FORMULAS = [
    lambda x: -(x**3) / (2 + np.cos(x)) - np.sin(x),
    lambda x: np.sqrt(np.abs(x)) * np.log1p(np.square(x)) + np.log(np.exp(x) + 1) * 2**x,
    lambda x: np.logaddexp(x, x[0]) + np.expm1(x) * np.log2(2 + np.tanh(x)),
    lambda x: (
        np.where(x > 0, x, 0.1 * x) + np.maximum(x, x[:, :1]) + np.minimum(0, x) + x.clip(-1, 1)
    ),
    lambda x: (
        x / x.max() + x.min(axis=0) + x.mean(axis=(0, 2))[:, None] + np.sum(x, 1, keepdims=True)
    ),
    lambda x: (x - x.var(axis=-1, keepdims=True)) / x.std(),
    lambda x: (x @ x[0].T).transpose(2, 0, 1).reshape(3, -1) + x[..., [0, 0, 1]].mT.reshape(3, 6),
    lambda x: np.concatenate([x, np.ones((2, 3, 1)), x.copy()[..., ::2]], axis=-1),
    lambda x: ops.split(x, [1, 3], -1)[1] * ops.sigmoid(x[..., :3]) * ops.normal_cdf(x[..., 1:]),
]


@pytest.mark.parametrize("formula", FORMULAS)
def test_everyday_numpy_has_the_right_gradient(formula):
    x = np.random.default_rng(0).standard_normal((2, 3, 4))
    seed = np.random.default_rng(2).standard_normal(formula(x).shape)
    (found,) = gradients(formula(tracked := track(x)), seed, [tracked])
    check_against_finite_differences({"x": x}, lambda: np.vdot(formula(x), seed), {"x": found})


@pytest.mark.parametrize(
    ("formula", "name"),
    [
        (np.arctan, "arctan"),
        (np.sort, "sort"),
        (np.array, "asarray"),
        (lambda x: x * float(x[0]), "float"),
        (lambda x: x.tolist(), "tolist"),
        (lambda x: x.__imul__(2), "in place"),
        (lambda x: x.__setitem__(0, 1), "in place"),
        (lambda x: x.sum(where=[True, False]), "sum"),
        (lambda x: x.astype(int), "astype"),
        (lambda x: np.add(1, 1) * np.clip(0, a_min=x, a_max=9), "clip"),
    ],
)
def test_a_call_with_no_known_derivative_is_refused_by_name(formula, name):
    with pytest.raises(GptError, match=name):
        formula(track(np.ones(2)))


def test_only_a_tracked_value_has_a_gradient_and_only_once():
    y = (x := track(np.ones(2))) * 2
    with pytest.raises(GptError, match="track"):
        gradients(y, np.ones(2), [np.ones(2)])
    assert gradients(y, np.ones(2), [x])[0].tolist() == [2, 2]
    with pytest.raises(GptError, match="already"):
        gradients(y, np.ones(2), [x])


def test_a_formula_that_has_drifted_from_its_derivative_is_refused():
    @ops.with_derivative(lambda y, x: [lambda dy: 2 * x * dy])
    def square(x):
        return x**3

    with pytest.raises(GptError, match="`square` no longer fits"):
        square(track(np.ones(2)))
