"""Models that `gpt train` makes, opened by transformers and by llama.cpp."""

import random
import unicodedata
from itertools import islice
from pathlib import Path

import llama_cpp
import pytest
from helpers import corpus_file, small_text
from numpy.testing import assert_allclose
from referee import our_logprobs, their_logprobs, theirs

from gptcli.checkpoint.loading import load_model
from gptcli.checkpoint.locate import DEMO

TEXT = "il gatto è un felino. la regina"


@pytest.mark.parametrize(
    ("flags", "kind"),
    [
        (["--steps", 40], "Llama"),
        (["--steps", 40, "--preset", "gpt2"], "GPT2"),
        (["--steps", 40, "--tokenizer", "char", "--lines"], "Llama"),
        (["--steps", 40, "--tokenizer", "word"], "Llama"),
        (["--from", "pythia-70m", "--steps", 2], "GPTNeoX"),
        (["--from", "distilgpt2", "--steps", 2], "GPT2"),
        (["--from", "smollm2", "--steps", 1, "--batch", 1], "Llama"),
    ],
)
def test_transformers_opens_the_folder(gpt, tmp_path, flags, kind):
    assert gpt("train", corpus_file(size=20_000), *flags, "-o", "m").status == 0
    ours, (model, tokenizer) = load_model("m"), theirs(str(tmp_path / "m"))
    ids = ours.tokenizer.encode(TEXT)
    assert type(model).__name__.startswith(kind)
    assert tokenizer.eos_token_id in ours.end_ids
    assert tokenizer(TEXT).input_ids == ids and tokenizer.decode(ids) == ours.tokenizer.decode(ids)
    assert_allclose(
        our_logprobs(ours, ids),
        their_logprobs(model, ids),
        atol=2e-2 if kind == "GPTNeoX" else 2e-3,
    )


@pytest.mark.parametrize(
    "flags", [None, ["--lines"], ["--width", 96, "--layers", 2], ["--vocab-size", 257]]
)
def test_llama_cpp_gives_the_same_ids_and_greedy_text(gpt, flags):
    name = str(DEMO) if flags is None else "m"
    assert (
        flags is None
        or gpt("train", corpus_file(size=60_000), "--steps", 150, *flags, "-o", "m").status == 0
    )
    assert gpt("export", "-m", name, "-o", "m.gguf").status == 0
    peer, ours = (
        llama_cpp.Llama("m.gguf", n_ctx=256, type_k=0, type_v=0, verbose=False),
        load_model(name),
    )
    for text in (small_text(), "Perché?  l'uomo's 1234 人生 😀\n\n  fine "):
        assert peer.tokenize(text.encode()) == ours.tokenizer.encode(text)
    greedy = ["--temperature", 0, "-n", 24, "--ignore-eos", "--json"]
    written = peer.generate(peer.tokenize(b"la regina"), temp=0)
    assert gpt("generate", "la regina", "-m", name, *greedy).json["ids"] == [*islice(written, 24)]


def test_other_shapes_are_refused(gpt):
    for number, (flags, word) in enumerate(
        [
            (["--preset", "gpt2"], "default architecture"),
            (["--positions", "none"], "default architecture"),
            (["--tokenizer", "char"], "bpe"),
        ]
    ):
        assert gpt("train", corpus_file(), "--steps", 2, *flags, "-o", number).status == 0
        gpt("export", "-o", "m.gguf").refused(1, word)


def test_words_with_marks_have_the_same_ids_everywhere(gpt, tmp_path):
    words = [
        "हिन्दी",
        "किताब",
        "में",
        "कहानी",
        "है",
        "كَتَبَ",
        "الوَلَدُ",
        "ภาษาไทย",
        "it's",
        "12",
        "(ciao),",
        "fine.\n",
    ]
    text = " ".join(random.Random(0).choices(words, k=3000))
    Path("c.txt").write_text(text := unicodedata.normalize("NFC", text), encoding="utf-8")
    assert gpt("train", "c.txt", "--steps", 20, "-o", "m").status == 0
    assert gpt("export", "-o", "m.gguf").status == 0
    text += "  Perché?\n\n  IT'S 人生 😀 \t\n"
    ids = list(map(int, gpt("tokenize", stdin=text).out.split()))
    assert len(ids) < 1.6 * 3000 and ids == theirs(str(tmp_path / "m"))[1](text).input_ids
    assert ids == llama_cpp.Llama("m.gguf", verbose=False).tokenize(text.encode())


def test_llama_cpp_knows_a_borrowed_tokenizers_end(gpt):
    assert gpt("train", corpus_file(), "--tokenizer", "gpt2", "--steps", 2).status == 0
    assert gpt("export", "-o", "m.gguf").status == 0
    assert llama_cpp.Llama("m.gguf", verbose=False).token_eos() == 50256
