"""Exported models in llama.cpp: the same ids, the same greedy tokens, and the same end."""

import json
import random
import shutil
import unicodedata
from dataclasses import replace
from itertools import islice, takewhile
from pathlib import Path

import llama_cpp
import numpy as np
import peft
import pytest
import torch
import transformers
from helpers import SHAPES, corpus_file, random_model, small_text
from llama_cpp.llama_chat_format import Jinja2ChatFormatter
from numpy.testing import assert_allclose
from referee import theirs

import gptcli
from gptcli.checkpoint.loading import load_model
from gptcli.checkpoint.saving import write_model
from gptcli.text.learning import learn_bpe
from gptcli.text.tokenizer import Tokenizer
from gptcli.text.word_rules import word_rule

pytestmark = pytest.mark.filterwarnings("ignore::gptcli.errors.Note")

AWKWARD = "Perché?  l'uomo's IT'S 1234 人生 😀 हिन्दी (ciao),\n\n  fine \t\n"


def exported(name, quantize=None):
    """The model here, and in llama.cpp with its cache in float32 too."""
    (ours := gptcli.load(name)).export("m.gguf", quantize=quantize)
    options = {"n_ctx": 256, "type_k": 0, "type_v": 0, "logits_all": True, "verbose": False}
    return ours, llama_cpp.Llama("m.gguf", n_threads=1, n_threads_batch=1, **options)


def assert_same_ids(name, peer):
    for text in (small_text(), AWKWARD):
        assert peer.tokenize(text.encode()) == load_model(name).tokenizer.encode(text)


def assert_same_greedy_tokens(ours, peer, prompt, length=24):
    written = peer.generate(peer.tokenize(prompt.encode()), temp=0)
    sample = ours.generate(prompt, temperature=0, max_tokens=length, ignore_eos=True)
    assert sample.ids == [*islice(written, length)]


def assert_same_answer(ours, peer, messages):
    """Through the template in the file, up to the token at which llama.cpp stops."""
    template = Jinja2ChatFormatter(peer.metadata["tokenizer.chat_template"], "", "")
    ids = peer.tokenize(template(messages=messages).prompt.encode(), add_bos=False, special=True)
    vocabulary = llama_cpp.llama_model_get_vocab(peer.model)
    written = islice(peer.generate(ids, temp=0), 60)
    answer = takewhile(lambda token: not llama_cpp.llama_vocab_is_eog(vocabulary, token), written)
    sample = ours.generate(messages, temperature=0, max_tokens=60)
    assert sample.finish_reason == "eos"
    assert peer.detokenize([*answer], special=True).decode() == sample.text


def their_logits(peer, ids):
    peer.reset()
    peer.eval(ids)
    return peer.scores[: len(ids)]


def user(text):
    return {"role": "user", "content": text}


@pytest.mark.parametrize(
    "flags",
    [
        None,
        ["--lines"],
        ["--width", 96, "--layers", 2],
        ["--vocab-size", 257],
        ["--preset", "gpt2"],
    ],
)
def test_trained_models(gpt, flags):
    name = "demo" if flags is None else "m"
    if flags:
        assert gpt("train", corpus_file(size=60_000), "--steps", 100, *flags, "-o", "m").status == 0
    ours, peer = exported(name)
    assert_same_ids(name, peer)
    assert_same_greedy_tokens(ours, peer, "la regina")


def test_a_model_that_was_given_the_plain_template(gpt):
    colours = {"mare": "blu", "prato": "verde", "sole": "giallo", "latte": "bianco"}
    pairs = (
        {"question": f"{n}. Com'è il {thing}?", "answer": f"È {colour}."}
        for n in range(30)
        for thing, colour in colours.items()
    )
    Path("pairs.jsonl").write_text("\n".join(map(json.dumps, pairs)))
    assert gpt("train", "pairs.jsonl", "--steps", 100, "-o", "m").status == 0
    assert_same_answer(*exported("m"), [user("7. Com'è il prato?")])


def test_gpt2():
    ours, peer = exported("gpt2")
    assert_same_ids("gpt2", peer)
    assert_same_greedy_tokens(ours, peer, "Alan Turing showed that")
    assert peer.token_eos() == 50256


def test_smollm2():
    ours, peer = exported("smollm2", "f16")
    assert_same_ids("smollm2", peer)
    assert_same_answer(ours, peer, [user("What is the capital of France?")])
    earlier = [
        {"role": "system", "content": "Answer in one sentence."},
        user("What is the capital of France?"),
        {"role": "assistant", "content": "Paris."},
    ]
    assert_same_answer(ours, peer, [*earlier, user("And of Italy?")])


def test_smollm2_in_8_bits():
    ours, peer = exported("smollm2", "q8_0")
    ids = peer.tokenize(b"The water cycle moves water between the sea, the air and the land. " * 2)
    exact, rounded = map(
        llama_cpp.Llama.logits_to_logprobs, (ours.run(ids), their_logits(peer, ids))
    )
    assert 0 < (np.exp(exact) * (exact - rounded)).sum(-1).mean() < 0.02  # KL divergence


def qwen_tokenizer():
    """With the rule for words that transformers gives Qwen, and merges that tell rules apart."""
    learned = learn_bpe([small_text() + AWKWARD * 9], 600).specification["model"]
    merges = [*map(tuple, learned["merges"])]
    backend = transformers.Qwen2Tokenizer(vocab=learned["vocab"], merges=merges).backend_tokenizer
    tokenizer = Tokenizer(backend, {"eos_token": "<|endoftext|>"})
    assert word_rule(tokenizer) == "qwen2"
    return tokenizer


@pytest.mark.parametrize(
    ("family", "sizes"),
    [
        ("qwen2", {"kv_heads": 2, "tied": True}),
        ("qwen3", {"head_width": 32}),
        ("gpt2", {"scale_by_depth": False, "tied": False, "mlp_width": 96}),
    ],
)
def test_random_weights(family, sizes):
    usual = {"vocab_size": 640, "width": 64, "head_width": 16, "mlp_width": 40, "norm_eps": 0.01}
    config = replace(SHAPES[family], **usual | sizes)
    if config.positions == "rope":
        config = replace(config, rope=replace(config.rope, theta=500.0))
    Path("m").mkdir()
    write_model(Path("m"), random_model(config), qwen_tokenizer(), [0])
    ours, peer = exported("m")
    assert_same_ids("m", peer)
    assert_same_greedy_tokens(ours, peer, "la regina")
    ids = peer.tokenize(small_text(200).encode())
    # llama.cpp looks GELU up in a table of float16.
    assert_allclose(their_logits(peer, ids), ours.run(ids), atol=2e-2 if family == "gpt2" else 1e-3)


def test_a_peft_adapter_is_merged(tmp_path):
    """It changes only some matrices of a model in bfloat16, so their precisions are mixed."""
    Path("base").mkdir()
    config = replace(SHAPES["qwen3"], vocab_size=640, width=64, head_width=16)
    write_model(Path("base"), random_model(config), qwen_tokenizer(), [0])
    opened = transformers.AutoModelForCausalLM.from_pretrained
    opened("base", dtype=torch.bfloat16).save_pretrained("half")
    shutil.copy("base/tokenizer.json", "half")
    lora = peft.LoraConfig(r=4, target_modules=["q_proj", "v_proj"], init_lora_weights=False)
    model = peft.get_peft_model(opened(tmp_path / "half", dtype=torch.float32), lora).eval()
    model.save_pretrained("adapter")
    _, peer = exported("adapter")
    ids = peer.tokenize(small_text(200).encode())
    expected = model(torch.tensor([ids])).logits[0, :, : peer.n_vocab()].detach()
    assert_allclose(their_logits(peer, ids), expected, atol=1e-3)
    assert not np.allclose(gptcli.load("half").run(ids), expected, atol=0.1)


def test_words_with_marks_have_the_same_ids_everywhere(gpt, tmp_path):
    words = [
        *("हिन्दी", "किताब", "में", "कहानी", "है", "كَتَبَ", "الوَلَدُ", "ภาษาไทย"),
        *("it's", "12", "(ciao),", "fine.\n"),
    ]
    text = " ".join(random.Random(0).choices(words, k=3000))
    Path("c.txt").write_text(text := unicodedata.normalize("NFC", text), encoding="utf-8")
    assert gpt("train", "c.txt", "--steps", 20, "-o", "m").status == 0
    text += "  Perché?\n\n  IT'S 人生 😀 \t\n"
    ids = list(map(int, gpt("tokenize", stdin=text).out.split()))
    assert len(ids) < 1.6 * 3000 and ids == theirs(str(tmp_path / "m"))[1](text).input_ids
    assert ids == exported("m")[1].tokenize(text.encode())


def test_llama_cpp_knows_a_borrowed_tokenizers_end(gpt):
    assert gpt("train", corpus_file(), "--tokenizer", "gpt2", "--steps", 2, "-o", "m").status == 0
    assert exported("m")[1].token_eos() == 50256
