"""Folders with no tokenizer.json, or with tokens added beside it, against transformers."""

import json
from pathlib import Path

import pytest
import sentencepiece
import transformers
from helpers import CORPUS, small_text

from gptcli.checkpoint.locate import locate

TEXT = small_text(3000) + " Perché Karadžić?  New York, 人生 😀 e\u0301 1945\n\n fine"


def assert_same_ids(gpt, name, text=TEXT):
    expected = transformers.AutoTokenizer.from_pretrained(name)(text).input_ids
    assert list(map(int, gpt("tokenize", "-m", name, stdin=text).out.split())) == expected
    assert gpt("tokenize", "-m", name, text, "--json").json["ids"] == expected


def folder_with(**files):
    Path("m").mkdir()
    for name, contents in files.items():
        Path(f"m/{name}.json").write_text(json.dumps(contents))


def test_vocab_txt(gpt):
    assert_same_ids(gpt, "dslim/bert-base-NER")
    assert gpt("attend", "Anna vive a Roma", "-m", "dslim/bert-base-NER").status == 0


@pytest.mark.parametrize(
    "settings",
    [{}, {"strip_accents": False}, {"do_lower_case": False, "tokenize_chinese_chars": False}],
)
def test_vocab_txt_with_settings(gpt, settings):
    folder_with(tokenizer_config={"tokenizer_class": "BertTokenizer", **settings})
    Path("m/vocab.txt").write_bytes(locate("dslim/bert-base-NER").file("vocab.txt").read_bytes())
    assert_same_ids(gpt, "m")


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"add_bos_token": True},
        {"add_bos_token": False, "add_eos_token": True, "legacy": True},
        {"add_prefix_space": False},
    ],
)
def test_tokenizer_model(gpt, settings):
    folder_with(tokenizer_config={"tokenizer_class": "LlamaTokenizer", **settings})
    sentencepiece.SentencePieceTrainer.train(
        input=CORPUS,
        model_prefix="m/tokenizer",
        model_type="bpe",
        vocab_size=700,
        byte_fallback=True,
        normalization_rule_name="identity",
        remove_extra_whitespaces=False,
        user_defined_symbols=["York"],
        minloglevel=2,
    )
    assert_same_ids(gpt, "m")


@pytest.mark.parametrize("older", [False, True])
def test_added_tokens_json(gpt, older):
    folder_with(
        tokenizer_config={"tokenizer_class": "GPT2Tokenizer", "pad_token": "[PAD]"},
        added_tokens={"New York": 50257, "[PAD]": 50258, "gatto": 50259},
    )
    backend = transformers.AutoTokenizer.from_pretrained("openai-community/gpt2").backend_tokenizer
    backend.model.save("m") if older else backend.save("m/tokenizer.json")
    assert_same_ids(gpt, "m")
