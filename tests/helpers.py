import os
import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import tokenizers
from hypothesis import strategies
from tokenizers import decoders, models, pre_tokenizers

from gptcli.checkpoint import families
from gptcli.checkpoint.saving import write_model
from gptcli.engine.policy import ENDLESS, job
from gptcli.model.config import Config, Rope
from gptcli.model.parameters import weight_shapes
from gptcli.model.transformer import Transformer
from gptcli.text.learning import learn_bpe
from gptcli.text.tokenizer import Tokenizer
from gptcli.training.presets import PRESETS

ROOT = Path(__file__).parent.parent
CORPUS = ROOT / "examples" / "corpus.txt"
DATA = Path(os.environ.get("GPT_DATA", "/nonexistent")).absolute()
needs_data = pytest.mark.skipif(not DATA.is_dir(), reason="set GPT_DATA to the folder of corpora")
GPT = [sys.executable, "-m", "gptcli"]
TINY = ["--layers", "1", "--width", "16", "--heads", "2", "--context", "16", "--vocab-size", "300"]

_BASE = Config(
    vocab_size=300, context=200, layers=2, width=16, heads=4, kv_heads=4, head_width=4, mlp_width=24
)
SHAPES = {
    "default": replace(_BASE, **PRESETS["default"].features),
    "gpt2": replace(_BASE, **PRESETS["gpt2"].features, scale_by_depth=True),
    "microgpt": replace(_BASE, **PRESETS["microgpt"].features),
    "arcee": _BASE,
    "llama3": replace(
        _BASE,
        gated=True,
        activation="silu",
        kv_heads=2,
        tied=True,
        rope=Rope(500, 1, 4, (1, 4, 32)),
    ),
    "qwen2": replace(_BASE, **families.QWEN2.features, activation="silu", kv_heads=1),
    "qwen3": replace(_BASE, **families.QWEN3.features, activation="silu", kv_heads=2, head_width=6),
    "pythia": replace(
        _BASE,
        **families.GPT_NEOX.features,
        qkv_bias=True,
        out_bias=True,
        parallel=True,
        activation="gelu",
        rope=Rope(fraction=0.5),
    ),
    "gemma2": replace(
        _BASE,
        **families.GEMMA2.features,
        activation="gelu_tanh",
        kv_heads=2,
        tied=True,
        embed_scale=4.0,
        window=3,
        window_layers=(True, False),
        score_width=6,
        score_cap=2.0,
    ),
    # OLMo 2's norms, with positions that no stock class combines with them.
    "mixed-layers": replace(
        _BASE,
        **families.OLMO2.features,
        activation="silu",
        kv_heads=2,
        window=6,
        window_layers=(False, True),
        rope_layers=(False, True),
        local_rope=Rope(50, stretch=4, yarn=(1, 8, 32, True), sharpening=1.2),
    ),
    "sinusoidal": replace(_BASE, positions="sinusoidal", embed_scale=3.0),
    "no-positions": replace(_BASE, positions="none"),
    "bert": replace(_BASE, **families.BERT.features, token_types=2, activation="gelu"),
    "mpnet": replace(
        _BASE,
        **families.MPNET.features,
        first_position=2,
        mlm_head=True,
        tied=True,
        activation="gelu",
    ),
}
DECODERS = [name for name, config in SHAPES.items() if config.causal]

# Any Unicode, with the awkward kinds made likely.
texts = strategies.lists(
    strategies.sampled_from(
        [
            " ",
            "  ",
            "\n",
            "\t",
            "il gatto",
            "è",
            "e\u0301",
            "人生",
            "😀",
            "ž",
            "שלום",
            "\u202e",
            "\x1b[31m",
            "\x9b",
            "!\x1c",
            "\x0c",
            "[red]",
            "[/INST]",
            "<script>",
            "=1+1",
            "<|endoftext|>",
            "'s",
            "12",
            "\u00a0",
            "\ufffd",
        ]
    )
    | strategies.text(
        strategies.characters(codec="utf-8", exclude_characters="\0\r\ufeff"),
        min_size=1,
        max_size=3,
    ),
    min_size=1,
    max_size=7,
).map("".join)


def random_model(config, dtype=np.float32, seed=0):
    random = np.random.default_rng(seed)
    weights = {
        name: (0.3 * random.standard_normal(shape) + (len(shape) == 1 and "weight" in name)).astype(
            dtype
        )
        for name, shape in weight_shapes(config).items()
    }
    return Transformer(config, weights)


def saved_model(path, config=SHAPES["default"], dtype=np.float32, **tokenizer_settings):
    path = Path(path)
    path.mkdir(parents=True)
    tokenizer = learn_bpe([small_text()], 290)  # fewer than the model's rows, as in a padded table
    tokenizer.backend.add_special_tokens(["<|im_start|>", "<|im_end|>"])
    tokenizer.settings = {**tokenizer.settings, **tokenizer_settings}
    write_model(path, random_model(config, dtype), tokenizer, [0])
    return path


def byte_fallback_tokenizer():
    """Of SentencePiece's kind: it puts a space in front, and spells strangers in bytes."""
    merges = [("▁", "."), ("▁", "a"), ("r", "e"), ("▁", "re"), ("▁", "▁"), ("a", "a")]
    pieces = ["<s>", *(f"<0x{byte:02X}>" for byte in range(256)), *"▁.,=0123456789areil"]
    vocabulary = {piece: i for i, piece in enumerate([*pieces, *map("".join, merges)])}
    backend = tokenizers.Tokenizer(models.BPE(vocabulary, merges, byte_fallback=True))
    backend.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    backend.decoder = decoders.Sequence([*steps, decoders.Strip(" ", left=1)])
    backend.add_special_tokens(["<s>"])
    return Tokenizer(backend, {"bos_token": "<s>"})


def small_text(size=6000):
    return CORPUS.read_text(encoding="utf-8")[:size]


def corpus_file(name="corpus.txt", size=6000):
    Path(name).write_text(small_text(size), encoding="utf-8")
    return name


def process(*arguments, **options):
    options = (
        {"capture_output": True, "timeout": 600}
        | ({} if "input" in options else {"stdin": subprocess.DEVNULL})
        | options
    )
    return subprocess.run([*GPT, *map(str, arguments)], **options)


def weights_of(folder):
    return (Path(folder) / "model.safetensors").read_bytes()


def uncoloured(text):
    return re.sub(r"\x1b\[[0-9;]*m", "", text)


def compiled(when=True):
    return job(_BASE, ENDLESS if when else 0)
