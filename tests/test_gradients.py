from functools import partial

import numpy as np
import pytest
from helpers import DECODERS, SHAPES, random_model

from gptcli.model import attention, ops
from gptcli.model.scoring import loss_and_gradients
from gptcli.model.tape import recording
from gptcli.model.taps import ablate, activation_names, capture, chain, steer
from gptcli.model.transformer import Transformer, forward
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
    monkeypatch.setattr(attention, "_MANY_SCORES", 0)
    monkeypatch.setattr(attention, "_TILE", 16)
    assert run()[0] == pytest.approx(alone)
    check_against_finite_differences(model.weights, lambda: run()[0], run()[1])


def test_through_dropout_ablation_and_steering():
    config = SHAPES["default"]
    edits = chain(ablate(config, [(0, 1)]), steer(1, np.ones(config.width)))
    model = Transformer(config, random_model(config, np.float64).weights, edits)

    def run():
        return loss_and_gradients(
            model, ROWS, 0.1, partial(ops.dropout, rate=0.25, random=np.random.default_rng(3))
        )

    check_against_finite_differences(model.weights, lambda: run()[0], run()[1])


def test_an_encoder():
    model, ids = random_model(SHAPES["bert"], np.float64), ROWS[0][None]
    seed = np.random.default_rng(2).standard_normal((1, ids.size, 16)) / 10
    with recording() as tape:
        stream = forward(model, ids)
    gradients = dict(
        zip(model.weights, tape.gradients(stream, seed, list(model.weights.values())), strict=True)
    )
    check_against_finite_differences(
        model.weights, lambda: np.vdot(forward(model, ids), seed), gradients
    )


@pytest.mark.parametrize("shape", DECODERS)
def test_nothing_is_promoted_to_float64(shape):
    model = random_model(SHAPES[shape])
    taps, kept = capture(activation_names(model.config))
    forward(model, ROWS[0][None], taps=taps)
    dropout = partial(ops.dropout, rate=0.1, random=np.random.default_rng(0))
    _, gradients = loss_and_gradients(model, ROWS, 0.1, dropout)
    assert {array.dtype.name for array in (*kept.values(), *gradients.values())} == {"float32"}


def test_dropout_keeps_the_average():
    dropped = ops.dropout(np.ones(200_000, np.float32), 0.3, np.random.default_rng(0))
    assert (dropped == 0).mean() == pytest.approx(0.3, abs=0.01)
    assert dropped.mean() == pytest.approx(1, abs=0.01)


@pytest.mark.parametrize("shape", [(2, 24, 64), (2, 64, 24)])
def test_muon_evens_out_singular_values_and_keeps_their_directions(shape):
    matrices = np.random.default_rng(0).standard_normal(shape, np.float32)
    left, _, right = np.linalg.svd(matrices, full_matrices=False)
    inner = left.mT @ orthogonalized(matrices) @ right.mT
    np.testing.assert_allclose(inner, np.broadcast_to(np.eye(24), inner.shape), atol=0.25)
    assert not orthogonalized(np.zeros(shape, np.float32)).any()
