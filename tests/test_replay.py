from copy import deepcopy
from dataclasses import replace

import ml_dtypes
import numpy as np
import pytest
from helpers import DECODERS, SHAPES, compiled, random_model
from numpy.testing import assert_allclose

from gptcli.engine.cpu.replay import record
from gptcli.engine.stand_in import Unsupported
from gptcli.generation import stepper
from gptcli.generation.caches import gather
from gptcli.model.cache import Cache
from gptcli.model.transformer import forward
from gptcli.running.batching import pad_left
from gptcli.running.weights import packed


def in_bfloat16(model):
    narrow = {n: w.astype(ml_dtypes.bfloat16) for n, w in model.weights.items() if w.ndim == 2}
    return replace(model, weights=model.weights | narrow)


LAYOUTS = {
    "numpy": lambda model: model,
    "fused": lambda model: model,
    "widened": in_bfloat16,
    "kernel": lambda model: packed(in_bfloat16(model)),
    "int8": lambda model: packed(model, int8=True),
}


@pytest.mark.parametrize("lengths", [[5], [9, 1, 4]])
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("shape", DECODERS)
def test_replayed_steps_equal_the_forward_pass(monkeypatch, shape, layout, lengths):
    monkeypatch.setattr(stepper, "_STEPS", 5)
    monkeypatch.setattr(stepper, "_is_faithful", {})
    model = LAYOUTS[layout](random_model(SHAPES[shape]))
    ids, padding = pad_left([range(length) for length in lengths])
    forward(model, ids, cache=(read := Cache(model.config, *ids.shape)), padding=padding)
    ours, padding = gather([(read, row, length) for row, length in enumerate(lengths)], 12)
    truth, steps = deepcopy(ours), None
    tolerance = 2e-3 if layout == "int8" else 2e-5
    with compiled(layout == "fused"):
        for ids in np.random.default_rng(0).integers(0, 300, (12, len(lengths), 1)):
            if not (steps and steps.follows(ours)):
                steps = stepper.Stepper(model, ours, padding)
            expected = forward(model, ids, cache=truth, padding=padding)
            assert_allclose(steps.step(ids), expected, atol=tolerance * np.abs(expected).max())
    assert stepper._is_faithful == {model.config: True}
    assert ours.length == truth.length == ours.capacity
    assert_allclose(ours.store, truth.store, atol=tolerance * np.abs(truth.store).max())


def test_a_replay_follows_its_arguments_and_runs_none_of_the_python():
    runs = []

    def function(x):
        runs.append(1)
        y = np.cumsum(x.T[::-1], axis=0).astype(np.float32)
        y[0] = x[:, 0]
        y *= 2
        return np.where(y > 0, y.T.reshape(y.shape), y / y.max()) - y.mean(axis=-1, keepdims=True)

    x = np.zeros((3, 4))
    result, again = record(function, x)
    x[...] = np.random.default_rng(0).standard_normal(x.shape)
    again()
    assert runs == [1]
    assert_allclose(result, function(x))


@pytest.mark.parametrize(
    "function",
    [
        np.ascontiguousarray,
        lambda x: x if x.max() > 0 else -x,
        lambda x: x * float(x[0, 0]),
        lambda x: np.array(x.tolist()),
        lambda x: x[x > 0],
        lambda x: np.add(x, 1, out=np.ones((3, 4))),
    ],
)
def test_what_a_replay_would_miss_is_refused(function):
    with pytest.raises(Unsupported):
        record(function, np.zeros((3, 4)))
