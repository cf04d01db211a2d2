"""Conversations against transformers' chat templates, and LoRA against peft."""

import json
import re
import typing
from pathlib import Path

import numpy as np
import peft
import pytest
import torch
import transformers
from chats import CHATML, chat_file, turns
from helpers import ROOT
from numpy.testing import assert_allclose
from referee import our_logprobs, their_logprobs

import gptcli
from docs import commands, type_in
from gptcli.checkpoint.loading import load_model
from gptcli.checkpoint.locate import ALIASES, locate
from gptcli.checkpoint.vocabulary import read_tokenizer, write_tokenizer
from gptcli.text.answers import Transcriber, give_template
from gptcli.text.conversations import example_of
from gptcli.text.records import Record

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
SIZES = {"hidden_size": 24, "num_hidden_layers": 2, "num_attention_heads": 4, "vocab_size": 310}
GROUPED = {"intermediate_size": 34, "num_key_value_heads": 2}
FAMILIES = {
    "gpt2": {},
    "llama": GROUPED | {"tie_word_embeddings": True},
    "arcee": GROUPED | {"head_dim": 6},
    "qwen2": GROUPED,
    "qwen3": GROUPED | {"head_dim": 10},
    "gpt_neox": {"intermediate_size": 34, "rotary_pct": 0.7},
}
IDS = np.random.default_rng(0).integers(0, 300, 40).tolist()
CONVERSATIONS = [
    turns("Dov'è la lavatrice?", "È dietro il market, e costa 4 euro."),
    turns("2+2?", "4", "e 人生 😀?\n", "  42\n\n", system="Sii breve."),
    turns("Scrivi del codice.", "def f():\n\treturn {{ 12345 }}"),
]


def base_model(kind):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(
        kind, **SIZES, **FAMILIES[kind], max_position_embeddings=160, bos_token_id=0, eos_token_id=0
    )
    model = transformers.AutoModelForCausalLM.from_config(config)
    for name, weight in model.named_parameters():
        weight.data = 0.2 * torch.randn_like(weight) + (weight.ndim == 1 and "bias" not in name)
    model.save_pretrained("base")
    write_tokenizer(
        Path("base"), read_tokenizer(locate(str(ROOT / "tests/fixtures/format-1"))), 160
    )
    return opened("base")


def opened(path):
    return transformers.AutoModelForCausalLM.from_pretrained(path).eval()


def pefts_adapter(kind, **settings):
    """Saves adapter/, with all that it trains moved at random. Gives what peft reloads."""
    config = peft.LoraConfig(**{"task_type": "CAUSAL_LM", "r": 4, "lora_alpha": 6} | settings)
    model = peft.get_peft_model(base_model(kind), config)
    for weight in model.parameters():
        if weight.requires_grad:
            weight.data += 0.1 * torch.randn_like(weight)
    model.save_pretrained("adapter")
    return peft.PeftModel.from_pretrained(opened("base"), "adapter").eval()


def assert_same(name, theirs):
    assert_allclose(our_logprobs(load_model(name), IDS), their_logprobs(theirs, IDS), atol=2e-4)


def transcript(tokenizer, messages):
    return Transcriber(tokenizer)(example_of(Record("a", 1, {"messages": messages})))


@pytest.mark.parametrize("name", ["smollm2", "gpt2", "pythia-70m"])
def test_tokens_equal_apply_chat_template(name):
    """The last two have no template, and get ours."""
    ours = read_tokenizer(locate(name, weights=False))
    if give_template(ours):
        write_tokenizer(Path(), ours, 1024)
    # AutoTokenizer would lose SmolLM2's rule for digits; see referee.py.
    theirs = transformers.PreTrainedTokenizerFast.from_pretrained(
        ALIASES[name] if name == "smollm2" else "."
    )
    for messages in CONVERSATIONS:
        assert transcript(ours, messages).ids == theirs.apply_chat_template(messages)["input_ids"]


def test_the_tokens_that_count_are_those_that_transformers_marks():
    ours = read_tokenizer(locate("smollm2", weights=False))
    ours.settings = {**ours.settings, "chat_template": CHATML}
    theirs = transformers.PreTrainedTokenizerFast.from_pretrained(ALIASES["smollm2"])
    said = "{{ m.content }}<|im_end|>"
    marked = f"{{% generation %}}{said}{{% endgeneration %}}"
    theirs.chat_template = CHATML.replace(
        said, f"{{% if m.role == 'assistant' %}}{marked}{{% else %}}{said}{{% endif %}}"
    )
    for messages in CONVERSATIONS:
        mask = theirs.apply_chat_template(messages, return_assistant_tokens_mask=True)
        counted = [at for answer in transcript(ours, messages).answers for at in answer]
        assert counted == np.flatnonzero(mask["assistant_masks"]).tolist()


@pytest.mark.parametrize("kind", FAMILIES)
def test_peft_opens_our_adapter_and_gives_the_merged_models_logits(kind):
    before = their_logprobs(base_model(kind), IDS)
    gptcli.train(chat_file(), "m", from_="base", lora=3, steps=8, lr=0.02)
    theirs = peft.AutoPeftModelForCausalLM.from_pretrained("m/adapter").eval()
    assert np.abs(their_logprobs(theirs, IDS) - before).max() > 0.1
    assert_same("m", theirs)
    assert_same("m/adapter", opened("m"))


@pytest.mark.parametrize("use_dora", [False, True])
@pytest.mark.parametrize("kind", FAMILIES)
def test_we_open_pefts_adapter_of_every_family(kind, use_dora):
    assert_same("adapter", pefts_adapter(kind, target_modules="all-linear", use_dora=use_dora))


ENDS = {
    "gpt2": ("wte", "lm_head"),
    "llama": ("embed_tokens", "lm_head"),
    "qwen2": ("embed_tokens", "lm_head"),
    "gpt_neox": ("embed_in", "lm_head"),
}
VARIANTS = [
    ("llama", {}),
    ("llama", {"use_rslora": True, "lora_dropout": 0.5}),
    ("llama", {"rank_pattern": {"q_proj": 2}, "alpha_pattern": {r"layers\.1\..*v_proj": 20}}),
    ("llama", {"use_rslora": True, "rank_pattern": {"v_proj": 7}, "alpha_pattern": {"proj": 1}}),
    ("llama", {"layers_to_transform": [1], "layers_pattern": "layers"}),
    ("llama", {"target_modules": r".*\.mlp\..*_proj", "exclude_modules": ["up_proj"]}),
    ("llama", {"modules_to_save": ["norm", "o_proj"]}),
    ("llama", {"modules_to_save": ["mlp"]}),
    ("llama", {"modules_to_save": ["embed_tokens"], "ensure_weight_tying": True}),
    ("llama", {"modules_to_save": ["lm_head"], "ensure_weight_tying": True}),
    ("llama", {"target_modules": ["embed_tokens"], "ensure_weight_tying": True}),
    ("llama", {"target_modules": ["lm_head"], "ensure_weight_tying": True}),
    ("llama", {"target_modules": ["embed_tokens", "lm_head"], "use_dora": True}),
    ("llama", {"task_type": None}),
    ("qwen2", {"bias": "all"}),
    ("qwen2", {"bias": "lora_only"}),
    ("qwen2", {"lora_bias": True}),
    ("gpt2", {"target_modules": ["wpe", "c_fc"]}),
    *(
        (kind, {key: list(names)})
        for kind, (table, head) in ENDS.items()
        for key in ("target_modules", "modules_to_save")
        for names in ([table], [head], [table, head])
    ),
]


@pytest.mark.parametrize(("kind", "settings"), VARIANTS, ids=str)
def test_we_open_pefts_variants(kind, settings):
    assert_same("adapter", pefts_adapter(kind, **settings))


def initialisations():
    choices = typing.get_args(typing.get_type_hints(peft.LoraConfig)["init_lora_weights"])[1]
    return [False, *typing.get_args(choices)]


@pytest.mark.parametrize("name", initialisations())
def test_each_initialisation_is_followed_or_refused(name):
    """Some of them change the base model's weights as the adapter loads."""
    pefts_adapter("llama")
    change_settings(init_lora_weights=name)
    try:
        load_model("adapter")
    except gptcli.GptError as error:
        assert name not in (False, "gaussian") and "init_lora_weights" in error.message
    else:
        assert_same("adapter", peft.PeftModel.from_pretrained(opened("base"), "adapter").eval())


def change_settings(**changes):
    path = Path("adapter/adapter_config.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def test_each_key_of_the_config_is_tested_or_harmless_or_refused():
    tested = {key for _, settings in VARIANTS for key in settings}
    tested |= {"r", "lora_alpha", "init_lora_weights", "base_model_name_or_path"}
    harmless = {
        *("peft_version", "auto_mapping", "inference_mode"),  # not of the arithmetic
        "fan_in_fan_out",  # peft corrects it by the kind of layer
        "eva_config",  # of the first values
        *("megatron_core", "qalora_group_size"),  # used only with keys that are refused
    }
    pefts_adapter("llama")
    saved = json.loads(Path("adapter/adapter_config.json").read_text())
    assert saved.keys() == peft.LoraConfig().to_dict().keys()
    for key in sorted(saved.keys() - tested - harmless):
        change_settings(**saved | {key: "on"})
        with pytest.raises(gptcli.GptError, match=re.escape(f"sets {key} to on")):
            load_model("adapter")


def test_the_guide_runs_with_its_training_cut_short():
    lines = commands("docs/fine-tuning.md")
    type_in(f"{line} --steps 3" if line.startswith("gpt train") else line for line in lines)
