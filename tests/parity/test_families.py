"""Tiny checkpoints with random weights and unusual settings, made by transformers itself."""

import shutil
from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import numpy as np
import peft
import pytest
import torch
import transformers
from helpers import ROOT, corpus_file
from numpy.testing import assert_allclose
from referee import our_logprobs, their_logprobs

import gptcli
from docs import blocks
from gptcli.checkpoint.configs import write_config
from gptcli.checkpoint.families import FAMILIES
from gptcli.checkpoint.loading import as_batch, load_model
from gptcli.checkpoint.saving import write_model
from gptcli.checkpoint.weights import their_tensors
from gptcli.model.transformer import forward, unembed
from gptcli.running.gradients import loss_and_gradients
from gptcli.running.weights import trainable

SIZES = {
    "vocab_size": 310,
    "hidden_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 6,
    "max_position_embeddings": 160,
    "bos_token_id": 0,
    "eos_token_id": 0,
}
MLP = {"intermediate_size": 70}
LLAMA3 = {
    "rope_type": "llama3",
    "rope_theta": 500.0,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}
YARN = {
    "rope_type": "yarn",
    "rope_theta": 100.0,
    "factor": 4.0,
    "original_max_position_embeddings": 40,
}
NEWER = MLP | {"num_key_value_heads": 2, "pad_token_id": None}  # a pad's row would get no gradient
GEMMA = NEWER | {"head_dim": 12, "sliding_window": 9, "query_pre_attn_scalar": 5}
DECODERS = [
    ("gpt2", {}),
    ("gpt2", {"n_inner": 50, "scale_attn_weights": False, "activation_function": "relu"}),
    (
        "gpt2",
        {
            "scale_attn_by_inverse_layer_idx": True,
            "reorder_and_upcast_attn": True,
            "tie_word_embeddings": False,
            "layer_norm_epsilon": 0.1,
        },
    ),
    (
        "llama",
        MLP | {"num_key_value_heads": 2, "rope_parameters": LLAMA3, "tie_word_embeddings": True},
    ),
    (
        "llama",
        MLP
        | {
            "attention_bias": True,
            "mlp_bias": True,
            "head_dim": 12,
            "hidden_act": "gelu",
            "rope_parameters": {"rope_type": "linear", "factor": 3.0, "rope_theta": 100.0},
        },
    ),
    (
        "llama",
        MLP | {"rope_parameters": {"rope_type": "dynamic", "factor": 4.0, "rope_theta": 99.0}},
    ),
    ("arcee", MLP | {"num_key_value_heads": 3}),
    ("qwen2", MLP | {"num_key_value_heads": 1, "sliding_window": 4, "rms_norm_eps": 0.01}),
    ("qwen3", MLP | {"num_key_value_heads": 2, "head_dim": 20, "tie_word_embeddings": True}),
    ("qwen3", MLP | {"num_key_value_heads": 6, "head_dim": 4, "attention_bias": True}),
    (
        "qwen2",
        NEWER
        | {"use_sliding_window": True, "sliding_window": 70, "max_window_layers": 1}
        | {"rope_parameters": YARN},
    ),
    (
        "mistral",
        NEWER
        | {"sliding_window": 7, "head_dim": 16}
        | {"rope_parameters": YARN | {"beta_fast": 4, "beta_slow": 0.5, "truncate": False}},
    ),
    ("gemma2", GEMMA | {"attn_logit_softcapping": 1.5, "final_logit_softcapping": 3.0}),
    (
        "gemma3_text",
        GEMMA
        | {"num_hidden_layers": 4, "sliding_window_pattern": 3, "attention_bias": True}
        | {"rope_scaling": {"rope_type": "linear", "factor": 8.0}, "rope_local_base_freq": 50.0},
    ),
    (
        "gemma3_text",
        GEMMA
        | {"layer_types": ["full_attention", "sliding_attention"], "tie_word_embeddings": False}
        | {"final_logit_softcapping": 4.0, "hidden_activation": "silu"}
        | {
            "rope_parameters": {
                "full_attention": YARN | {"mscale": 2.0, "mscale_all_dim": 0.5},
                "sliding_attention": {"rope_type": "linear", "factor": 2.0, "rope_theta": 30.0},
            }
        },
    ),
    (
        "smollm3",
        NEWER
        | {"num_hidden_layers": 3, "no_rope_layer_interval": 2, "mlp_bias": True}
        | {"use_sliding_window": True, "sliding_window": 11}
        | {"rope_parameters": YARN | {"attention_factor": 1.4}},
    ),
    ("olmo2", NEWER | {"attention_bias": True, "rms_norm_eps": 0.01}),
    ("gpt_neox", MLP),
    (
        "gpt_neox",
        MLP
        | {
            "use_parallel_residual": False,
            "rotary_pct": 0.5,
            "rotary_emb_base": 300,
            "attention_bias": False,
            "hidden_act": "gelu_fast",
            "tie_word_embeddings": True,
        },
    ),
]
ENCODERS = [
    ("bert", MLP | {"hidden_act": "gelu_new", "type_vocab_size": 3, "layer_norm_eps": 0.01}),
    ("bert", MLP | {"hidden_act": "relu", "tie_word_embeddings": False}),
    ("roberta", MLP | {"hidden_act": "relu", "type_vocab_size": 1}),
    ("xlm-roberta", MLP | {"pad_token_id": 3, "tie_word_embeddings": False}),
    ("camembert", MLP | {"pad_token_id": 0, "layer_norm_eps": 0.01}),
    ("distilbert", {"hidden_dim": 70, "activation": "relu", "sinusoidal_pos_embds": True}),
    ("mpnet", MLP | {"hidden_act": "silu", "pad_token_id": 2}),
]
IDS = np.random.default_rng(0).integers(0, 300, 150).tolist()


def checkpoint(
    kind, settings, auto=transformers.AutoModelForCausalLM, dtype=torch.float32, **saving
):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(kind, **deepcopy(SIZES | settings))
    model = auto.from_config(config)
    for name, weight in model.named_parameters():
        is_gain = weight.ndim == 1 and "bias" not in name and "gemma" not in kind  # it adds the 1
        weight.data = 0.2 * torch.randn_like(weight) + is_gain
    model.to(dtype).save_pretrained("m", **saving)
    for name in ("tokenizer.json", "tokenizer_config.json"):
        shutil.copy(ROOT / "tests" / "fixtures" / "format-1" / name, "m")
    return auto.from_pretrained("m", dtype=torch.float32, attn_implementation="eager").eval()


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize(("kind", "settings"), DECODERS)
def test_log_probabilities_from_shards(kind, settings, dtype):
    model = checkpoint(kind, settings, dtype=dtype, max_shard_size="40KB")
    assert_allclose(our_logprobs(load_model("m"), IDS), their_logprobs(model, IDS), atol=2e-4)


@pytest.mark.parametrize(("kind", "settings"), DECODERS)
def test_gradients_equal_autograd(kind, settings):
    model = checkpoint(kind, settings)
    model(torch.tensor([IDS]), labels=torch.tensor([IDS])).loss.backward()
    ours = trainable(load_model("m").transformer)
    _, gradients = loss_and_gradients(ours, [np.array(IDS)], 1 / (len(IDS) - 1))
    family = replace(write_config(ours.config)[0], gain_offset=0)  # gradients have none
    renamed = dict(their_tensors(family, ours.config, gradients.get))
    expected = {
        name.replace("lm_head", "embed_out") if kind == "gpt_neox" else name: w.grad
        for name, w in model.named_parameters()
    }
    assert renamed.keys() == expected.keys()
    for name, gradient in expected.items():
        assert_allclose(renamed[name], gradient, atol=2e-5, rtol=1e-3, err_msg=name)


@pytest.mark.parametrize(("kind", "settings"), DECODERS)
def test_what_we_save_transformers_reads(kind, settings):
    model, ours = checkpoint(kind, settings), load_model("m")
    Path("ours").mkdir()
    write_model(Path("ours"), ours.transformer, ours.tokenizer, [0])
    again = transformers.AutoModelForCausalLM.from_pretrained("ours", attn_implementation="eager")
    assert type(again) is type(model)
    assert_allclose(their_logprobs(again, IDS), their_logprobs(model, IDS), atol=1e-4)


def test_the_text_model_inside_one_that_also_takes_pictures():
    eyes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 2, "image_size": 32}
    text = SIZES | GEMMA | {"sliding_window_pattern": 2}
    settings = {"text_config": text, "vision_config": eyes | {"num_hidden_layers": 1}}
    model = checkpoint("gemma3", settings | {"mm_tokens_per_image": 1})
    assert_allclose(our_logprobs(load_model("m"), IDS), their_logprobs(model, IDS), atol=2e-4)


@pytest.mark.parametrize("kind", ["mistral", "gemma2", "gemma3_text", "smollm3", "olmo2"])
def test_generating_past_the_window_and_fine_tuning(gpt, kind):
    model = checkpoint(kind, next(settings for name, settings in DECODERS if name == kind))
    prompts = ["il gatto mangia il topo e il re dorme a casa", "il re"]
    flags = ["-m", "m", "--lines", "--temperature", 0, "-n", 30, "--json"]
    samples = gpt("generate", *flags, stdin="\n".join(prompts)).objects
    tokenizer = load_model("m").tokenizer
    for prompt, sample in zip(map(tokenizer.encode, prompts), samples, strict=True):
        scores = their_logprobs(model, prompt + sample["ids"])[len(prompt) - 1 : -1]
        assert scores[:, : tokenizer.vocab_size].argmax(-1).tolist() == sample["ids"] != []

    before, opened = their_logprobs(model, IDS), transformers.AutoModelForCausalLM.from_pretrained
    for name, how in (("full", ["--lora", 0]), ("lora", ["--lora", 2])):
        run = gpt("train", corpus_file(), "--from", "m", "-o", name, "--steps", 4, *how)
        assert run.status == 0, run.err
        ours = our_logprobs(load_model(name), IDS)
        assert np.abs(ours - before).max() > 2e-3
        tuned = opened(name, attn_implementation="eager")
        assert type(tuned) is type(model)
        assert_allclose(ours, their_logprobs(tuned, IDS), atol=2e-4)
    adapted = peft.PeftModel.from_pretrained(model, "lora/adapter")
    assert_allclose(ours, their_logprobs(adapted, IDS), atol=2e-4)


def test_capped_logits_on_the_pytorch_engine():
    model = checkpoint("gemma2", GEMMA | {"final_logit_softcapping": 3.0})
    logits = gptcli.load("m", device="torch-cpu").run(IDS)
    expected = model(torch.tensor([IDS])).logits[0, :, : logits.shape[1]]
    assert_allclose(logits, expected.detach(), atol=2e-4)


def test_the_family_that_the_docs_add():
    model = checkpoint("gemma", NEWER | {"head_dim": 12})
    with patch.dict(FAMILIES):
        exec(blocks("docs/architecture.md", "python")[1], {})
        assert_allclose(our_logprobs(load_model("m"), IDS), their_logprobs(model, IDS), atol=2e-4)


@pytest.mark.parametrize("auto", [transformers.AutoModel, transformers.AutoModelForMaskedLM])
@pytest.mark.parametrize(("kind", "settings"), ENCODERS)
def test_an_encoder_reads_a_pair(kind, settings, auto):
    model, ours = checkpoint(kind, settings, auto), load_model("m").transformer
    ids, types = as_batch(max(token, 4) for token in IDS), as_batch([0] * 100 + [1] * 50)  # no pad
    inputs = {"input_ids": torch.tensor(ids)}
    if getattr(model.config, "type_vocab_size", 0) > 1:
        inputs["token_type_ids"] = torch.tensor(types)
    stream = forward(ours, ids, token_types=types)
    assert ours.config.mlm_head == (auto is transformers.AutoModelForMaskedLM)
    assert not ours.config.predicts
    with torch.no_grad():
        assert_allclose(stream, model.base_model(**inputs).last_hidden_state, atol=1e-4)
        if ours.config.mlm_head:
            assert_allclose(unembed(ours, stream), model(**inputs).logits, atol=2e-4)


def test_rope_scale_is_linear_scaling(gpt):
    flags = ["inspect", "score", "il gatto mangia il topo", "-m", "m", "--json"]
    checkpoint("llama", MLP)
    stretched = gpt(*flags, "--rope-scale", 2.5).json
    model = checkpoint(
        "llama",
        MLP | {"rope_parameters": {"rope_type": "linear", "factor": 2.5, "rope_theta": 1e4}},
    )
    ids = torch.tensor([[token["id"] for token in stretched["tokens"]]])
    assert stretched["loss"] == pytest.approx(model(ids, labels=ids).loss.item(), abs=1e-5)
