import math
from dataclasses import replace

import ml_dtypes
import numpy as np
import pytest
from helpers import DECODERS, SHAPES, random_model
from hypothesis import given, strategies
from numpy.testing import assert_allclose

from gptcli.engine.cpu.products import matmul, pack, widened
from gptcli.model.activations import ACTIVATIONS
from gptcli.model.cache import Cache
from gptcli.model.parameters import count_parameters
from gptcli.model.positions import sinusoids
from gptcli.model.taps import activation_names, capture
from gptcli.model.transformer import final_norm, forward, unembed
from gptcli.running.batching import pad_left

IDS = np.random.default_rng(0).integers(0, 300, (2, 150))
rows = strategies.lists(
    strategies.lists(strategies.integers(0, 299), min_size=1, max_size=80), min_size=1, max_size=4
)


@pytest.mark.parametrize("shape", DECODERS)
def test_cached_equals_uncached(shape):
    model = random_model(SHAPES[shape])
    cache = Cache(model.config, 2, 150)
    parts = [forward(model, part, cache=cache) for part in np.split(IDS, [70, 71, 72], axis=1)]
    assert_allclose(np.concatenate(parts, axis=1), forward(model, IDS), atol=1e-4)


@pytest.mark.parametrize("shape", SHAPES)
def test_only_an_encoder_sees_later_tokens(shape):
    model, changed = random_model(SHAPES[shape]), IDS.copy()
    changed[:, 100:] = 7
    same = np.array_equal(forward(model, IDS)[:, :100], forward(model, changed)[:, :100])
    assert same == model.config.causal


@given(strategies.sampled_from(list(SHAPES)), rows)
def test_a_padded_batch_equals_each_row_alone(shape, texts):
    model = random_model(SHAPES[shape])
    ids, padding = pad_left(texts)
    for text, stream in zip(texts, forward(model, ids, padding=padding), strict=True):
        assert_allclose(stream[-len(text) :], forward(model, np.array([text]))[0], atol=1e-4)


@pytest.mark.parametrize("shape", SHAPES)
def test_taps_fire_in_the_listed_order_and_change_nothing(shape):
    model = random_model(SHAPES[shape])
    taps, kept = capture(names := activation_names(model.config))
    stream = forward(model, IDS, taps=taps)
    (unembed if model.config.causal else final_norm)(model, stream, taps)
    assert list(kept) == list(names)
    assert_allclose(stream, forward(model, IDS), atol=1e-4)
    assert_allclose(kept["blocks.1.attn.pattern"].sum(axis=-1), 1, atol=1e-5)


@pytest.mark.parametrize("shape", ["llama3", "bert"])
def test_a_pattern_gathered_from_tiles_is_the_whole_one(shape):
    model, name = random_model(SHAPES[shape]), "blocks.1.attn.pattern"
    (by_tiles, gathered), (at_once, whole) = (
        capture([name]),
        capture([name, "blocks.1.attn.attn_scores"]),
    )
    assert_allclose(
        forward(model, IDS, taps=by_tiles), forward(model, IDS, taps=at_once), atol=1e-4
    )
    assert_allclose(gathered[name], whole[name], atol=1e-5)


def test_restarting_from_a_layer():
    model = random_model(SHAPES["default"])
    assert np.array_equal(
        forward(model, IDS, restart=(1, forward(model, IDS, depth=1))), forward(model, IDS)
    )


@pytest.mark.parametrize("positions", ["none", "rope", "learned", "sinusoidal"])
def test_one_layer_sees_order_only_with_positions(positions):
    model = random_model(replace(SHAPES["default"], layers=1, positions=positions))
    first, second = forward(model, np.array([[1, 2, 3, 4, 5], [4, 3, 1, 2, 5]]))[:, -1]
    assert np.allclose(first, second, atol=1e-5) == (positions == "none")


@pytest.mark.parametrize(
    ("name", "formula"),
    [
        ("gelu", lambda x: x * (1 + math.erf(x / math.sqrt(2))) / 2),
        (
            "gelu_tanh",
            lambda x: x * (1 + math.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))) / 2,
        ),
        ("silu", lambda x: x * (1 + math.tanh(x / 2)) / 2),
        ("relu2", lambda x: max(x, 0) ** 2),
    ],
)
def test_activations_match_their_formulas(name, formula):
    x = np.concatenate([np.linspace(-12, 12, 4001), [-1e4, -100, 100, 1e4]]).astype(np.float32)
    with np.errstate(over="ignore"):
        assert_allclose(ACTIVATIONS[name](x), [formula(float(v)) for v in x], rtol=3e-7, atol=3e-7)


def test_sinusoids_match_the_paper():
    table = sinusoids(np.arange(50), 8)
    assert table[37, 4] == pytest.approx(math.sin(37 / 10000 ** (4 / 8)))
    assert table[37, 5] == pytest.approx(math.cos(37 / 10000 ** (4 / 8)))


@pytest.mark.parametrize("dtype", [np.float32, np.float16, ml_dtypes.bfloat16])
@pytest.mark.parametrize("count", [1, 2, 5, 40])
def test_products_with_stored_weights_are_exact(dtype, count):
    random = np.random.default_rng(0)
    x, weight = (
        random.standard_normal((count, 67), np.float32),
        random.standard_normal((1031, 67)).astype(dtype),
    )
    exact = x.astype(np.float64) @ weight.astype(np.float64).T
    assert_allclose(matmul(x, weight.T), exact, atol=2e-5)
    assert_allclose(matmul(x, pack(weight).T), exact, atol=2e-5)
    error = matmul(x, pack(weight, int8=True).T) - exact
    assert 0 < error.std() < 0.01 * exact.std()


@pytest.mark.parametrize("dtype", [np.float32, np.float16, ml_dtypes.bfloat16])
def test_blas_and_the_kernel_agree_on_packed_weights(monkeypatch, dtype):
    random = np.random.default_rng(0)
    x = random.standard_normal((70, 67), np.float32)
    weight = pack(random.standard_normal((1031, 67)).astype(dtype))
    by_kernel = matmul(x, weight.T)
    monkeypatch.setattr("gptcli.engine.cpu.kernels.beats_blas", lambda *_: False)
    by_blas = matmul(x, weight.T)
    assert by_blas.dtype == np.float32
    assert_allclose(by_blas, by_kernel, atol=3e-5)


@pytest.mark.parametrize("width", [1, 31, 67, 576, 20_000])
def test_int8_products_neither_overflow_nor_lose_small_rows(width):
    random = np.random.default_rng(0)
    x = random.standard_normal((9, width), np.float32) * np.logspace(-9, 9, 9, dtype="f")[:, None]
    weight = random.standard_normal((7, width), np.float32)
    x[0], x[1], weight[0], weight[1] = 3, 0, 1, -1  # the largest sums that there can be, and none
    rounded = pack(weight, int8=True)
    exact = x.astype(np.float64) @ widened(rounded).T
    error = np.abs(matmul(x, rounded.T) - exact).max(axis=1)
    assert (error <= 2e-3 * np.abs(exact).max(axis=1)).all()


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
def test_int8_does_not_hide_what_is_not_a_number(bad):
    x = np.ones((2, 64), np.float32)
    x[1, 40] = bad
    y = matmul(x, pack(np.ones((5, 64), np.float32), int8=True).T)
    assert np.isfinite(y).tolist() == [[True] * 5, [False] * 5]


@pytest.mark.parametrize("shape", SHAPES)
def test_the_count_of_parameters(shape):
    assert count_parameters(SHAPES[shape]) == sum(
        w.size for w in random_model(SHAPES[shape]).weights.values()
    )


def test_int8_keeps_the_digits_that_meet_large_inputs():
    """As in GPT-2: a few inputs are huge, and their weights hardly differ from row to row."""
    random, sizes = np.random.default_rng(0), np.array([200] * 3 + [1] * 125, np.float32)
    x = random.standard_normal((20, 128), np.float32) * sizes
    weight = random.standard_normal((300, 128), np.float32) / sizes + 0.5
    plain, balanced = (pack(weight, int8=True, input_sizes=each) for each in (None, sizes))
    before, after = (np.std(matmul(x, each.T) - x @ weight.T) for each in (plain, balanced))
    assert after < before / 10
    assert np.allclose(widened(balanced[[7, 2]]), weight[[7, 2]], atol=0.03)
