"""Matrix products in bfloat16, and float32 where the processor has none."""

from dataclasses import replace

import ml_dtypes
import numpy as np
import pytest
from helpers import SHAPES, TINY, corpus_file, random_model, weights_of
from hypothesis import example, given, strategies
from numpy.testing import assert_allclose

from gptcli.engine.cpu import bfloat16
from gptcli.engine.cpu.products import matmul
from gptcli.engine.policy import rounded_to, usable_precision
from gptcli.running.gradients import loss_and_gradients

needs_it = pytest.mark.skipif(not bfloat16.is_available(), reason="the processor has no bfloat16")
SIZES = strategies.sampled_from([1, 2, 7, 8, 9, 15, 17, 31, 32, 33, 63, 65, 511, 513])
STORED = [np.float32, np.float16, ml_dtypes.bfloat16]


def rounded(x):
    return x.astype(np.float32).astype(ml_dtypes.bfloat16).astype(np.float64)


def surrounded(shape, dtype, is_transposed, seed):
    """A matrix amid NaNs, so that a number read from outside it spoils the result."""
    inner = np.random.default_rng(seed).standard_normal(shape)
    whole = np.pad(inner, 1, constant_values=np.nan).astype(dtype, order="CF"[is_transposed])
    return whole[1:-1, 1:-1]


@needs_it
@pytest.mark.parametrize("stored", STORED)
@given(SIZES, SIZES, SIZES, strategies.booleans(), strategies.booleans())
@example(33, 1025, 1027, False, True)
def test_the_kernel_rounds_its_operands_and_nothing_else(stored, rows, inner, columns, a_t, b_t):
    a, b = (
        surrounded((rows, inner), np.float32, a_t, 0),
        surrounded((inner, columns), stored, b_t, 1),
    )
    carried = b.view(np.uint16) if stored is ml_dtypes.bfloat16 else b
    around = np.full((rows + 2, columns + 2), 7, np.float32)
    bfloat16.product(carried.dtype.char)(a, carried, out=around[1:-1, 1:-1])
    assert_allclose(around, np.pad(rounded(a) @ rounded(b), 1, constant_values=7), atol=2e-4)


@needs_it
@pytest.mark.parametrize(
    ("left", "right"),
    [((301, 257), (257, 219)), ((219, 257), (257, 301)), ((2, 3, 41, 50), (2, 1, 50, 41))],
)
@pytest.mark.parametrize("stored", STORED)
def test_products_are_rounded_only_when_asked(left, right, stored):
    random = np.random.default_rng(0)
    a, b = random.standard_normal(left, np.float32), random.standard_normal(right).astype(stored)
    with rounded_to("bfloat16"):
        assert_allclose(matmul(a, b), rounded(a) @ rounded(b), atol=2e-4)
    if b.ndim == 2:
        assert_allclose(matmul(a, b), a @ b.astype(np.float64), atol=2e-4)


@needs_it
@pytest.mark.parametrize("shape", ["default", "gpt2", "qwen3"])
def test_gradients_stay_close_to_those_in_float32(shape):
    model = random_model(SHAPES[shape])
    rows = list(np.random.default_rng(0).integers(0, 300, (6, 150)))
    (loss, exact), (near, found) = (
        loss_and_gradients(each, rows, 1e-3)
        for each in (model, replace(model, precision="bfloat16"))
    )
    assert near == pytest.approx(loss, rel=1e-3) and near != loss
    for name, gradient in exact.items():
        assert np.linalg.norm(found[name] - gradient) < 0.1 * np.linalg.norm(gradient), name


@needs_it
def test_only_training_rounds_unasked(gpt):
    flags = ["inspect", "score", "-m", "demo", "-i", corpus_file(size=600), "--json"]
    usual, exact, near = (
        gpt(*flags, *more).json["loss"]
        for more in ([], ["--precision", "float32"], ["--precision", "bfloat16"])
    )
    assert usual == exact != near and near == pytest.approx(exact, rel=0.01)


@pytest.mark.filterwarnings("ignore::gptcli.errors.Note")
@pytest.mark.parametrize(
    ("features", "unasked", "asked"),
    [
        ({"avx512bf16": True, "sse4a": True}, "bfloat16", "bfloat16"),
        ({"avx512bf16": True}, "float32", "bfloat16"),
        ({"sse4a": True}, "float32", "float32"),
    ],
    ids=["AMD", "Intel", "older"],
)
def test_the_precision_follows_the_processor(pretend, features, unasked, asked):
    pretend(features)
    found = [usable_precision(each) for each in (None, "bfloat16", "float32")]
    assert found == [unasked, asked, "float32"]


def test_other_processors_train_in_float32_and_say_so(gpt, pretend):
    flags = ["train", corpus_file(), *TINY, "--steps", 10, "--json"]
    gpt(*flags, "--precision", "float32", "-o", "exact")
    pretend({})
    done = gpt(*flags, "--precision", "bfloat16", "-o", "m")
    assert "keeps float32" in done.err and done.json["precision"] == "float32"
    assert weights_of("m") == weights_of("exact")


@pytest.fixture
def pretend(monkeypatch):
    def processor_has(features):
        monkeypatch.setattr(bfloat16, "processor_features", lambda: features)
        bfloat16.is_available.cache_clear()

    yield processor_has
    bfloat16.is_available.cache_clear()
