"""What `gpt export` writes. tests/parity/test_export.py runs such files in llama.cpp."""

import json
import re
import tracemalloc
from dataclasses import replace
from pathlib import Path

import gguf
import ml_dtypes
import numpy as np
import pytest
from helpers import SHAPES, TINY, corpus_file, saved_model
from safetensors.numpy import load_file, save_file

import gptcli
from gptcli.checkpoint.loading import load_model
from gptcli.errors import UsageError
from gptcli.model.config import Rope
from gptcli.text.chat import render_chat

GPT2 = replace(SHAPES["gpt2"], scale_by_depth=False)
CHATML = (
    "{% if messages[0].role != 'system' %}{{ '<|im_start|>system\\nDEFAULT<|im_end|>\\n' }}"
    "{% endif %}{% for m in messages %}"
    "{{ '<|im_start|>' + m.role + '\\n' + m.content + '<|im_end|>\\n' }}{% endfor %}"
    "{% if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}"
)


def exported(gpt, *flags, model="m"):
    done = gpt("export", "-m", model, "-o", "m.gguf", *flags)
    assert done.status == 0, done.err
    return done


def tensors():
    """Each one's type, and its numbers."""
    return {
        each.name: (each.tensor_type.name, np.array(gguf.dequantize(each.data, each.tensor_type)))
        for each in gguf.GGUFReader("m.gguf").tensors
    }


def field(name):
    return gguf.GGUFReader("m.gguf").get_field(name).contents()


def edit(path, **changes):
    Path(path).write_text(json.dumps(json.loads(Path(path).read_text()) | changes))


def write_pairs(name="pairs.jsonl"):
    pairs = ({"question": f"Chi mangia {n}?", "answer": f"Il gatto {n}."} for n in range(60))
    Path(name).write_text("\n".join(map(json.dumps, pairs)))
    return name


@pytest.mark.parametrize("name", ["default", "gpt2", "qwen2", "qwen3"])
def test_each_architecture_has_the_tensors_that_llama_cpp_knows(gpt, name):
    saved_model("m", GPT2 if name == "gpt2" else SHAPES[name])
    exported(gpt)
    architecture = field("general.architecture")
    assert architecture == name.replace("default", "llama")
    known = gguf.MODEL_TENSORS[gguf.MODEL_ARCH[architecture.upper()]]
    labels = {gguf.TENSOR_NAMES[kind].format(bid=layer) for kind in known for layer in (0, 1)}
    assert {label.rpartition(".")[0] for label in tensors()} <= labels
    assert {kind for kind, _ in tensors().values()} == {"F32"}


def test_llama_keeps_our_rotary_order_and_qwen_gets_the_hubs(gpt):
    saved_model("llama")
    exported(gpt, model="llama")
    ours = gptcli.load("llama").weights["blocks.1.attn.qkv.weight"][:16]
    assert np.array_equal(tensors()["blk.1.attn_q.weight"][1], ours)
    hubs = load_file(saved_model("m", SHAPES["qwen3"]) / "model.safetensors")
    exported(gpt)
    for label, name in (("attn_k", "k_proj"), ("attn_q_norm", "q_norm")):
        expected = hubs[f"model.layers.1.self_attn.{name}.weight"]
        assert np.array_equal(tensors()[f"blk.1.{label}.weight"][1], expected)


def test_gpt2s_square_matrix_is_out_by_in(gpt):
    saved_model("m", GPT2)
    exported(gpt)
    ours = gptcli.load("m").weights["blocks.0.attn.out.weight"]
    assert np.array_equal(tensors()["blk.0.attn_output.weight"][1], ours)


def test_rows_that_pad_the_table_are_left_out(gpt):
    saved_model("m")
    exported(gpt)
    sizes = {len(tensors()[name][1]) for name in ("token_embd.weight", "output.weight")}
    assert sizes == {len(field("tokenizer.ggml.tokens"))} == {292}


@pytest.mark.parametrize(("quantize", "error"), [("f16", 2**-11), ("q8_0", 1 / 200)])
def test_quantized_matrices_are_near_and_the_rest_is_exact(gpt, quantize, error):
    saved_model("m", replace(GPT2, width=64, head_width=16, mlp_width=40))
    exported(gpt)
    exact = tensors()
    exported(gpt, "--quantize", quantize)
    assert gguf.LlamaFileType(field("general.file_type")).name == f"MOSTLY_{quantize.upper()}"
    for name, (kind, numbers) in tensors().items():
        is_exact = numbers.ndim == 1 or name.startswith("position")
        is_wider = "ffn_down" in name or "token_embd" in name  # rows of 40 numbers; GPT-2's table
        rounded = "F16" if is_wider else quantize.upper()
        assert kind == ("F32" if is_exact else rounded)
        worst = np.abs(numbers - exact[name][1]).max()
        assert worst == 0 if is_exact else 0 < worst <= error * np.abs(numbers).max()


@pytest.mark.parametrize("stored", ["float16", "bfloat16"])
def test_weights_keep_their_stored_precision(gpt, stored):
    path, dtype = saved_model("m") / "model.safetensors", getattr(ml_dtypes, stored, np.float16)
    save_file({name: x.astype(dtype) for name, x in load_file(path).items()}, path)
    exported(gpt)
    kind, numbers = tensors()["blk.0.ffn_down.weight"]
    assert kind == stored.replace("float", "F").upper()
    assert np.array_equal(numbers, gptcli.load("m").weights["blocks.0.mlp.down.weight"])


@pytest.mark.parametrize(("number", "quantize"), [(1e6, "f16"), (np.nan, "q8_0")])
def test_a_number_that_cannot_be_rounded_is_refused_and_nothing_is_lost(gpt, number, quantize):
    weights = load_file(path := saved_model("m") / "model.safetensors")
    weights["lm_head.weight"][3, 3] = number
    save_file(weights, path)
    Path("m.gguf").write_text("earlier")
    gpt("export", "-m", "m", "-o", "m.gguf", "--quantize", quantize).refused(1, "lm_head.weight")
    assert Path("m.gguf").read_text() == "earlier"
    assert {path.name for path in Path().iterdir()} == {"m", "m.gguf"}


def test_memory_does_not_grow_with_the_model():
    deep = replace(SHAPES["qwen3"], layers=24, width=256, mlp_width=512)
    model = gptcli.load(saved_model("m", deep))
    model.export("m.gguf")  # its imports do not count
    tracemalloc.start()
    model.export("m.gguf", quantize="f16")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < Path("m.gguf").stat().st_size / 4


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        (SHAPES["gpt2"], "scale_by_depth=True"),
        (replace(GPT2, activation="gelu"), "activation=gelu."),
        (SHAPES["llama3"], "rope.llama3"),
        (replace(SHAPES["qwen2"], rope=Rope(stretch=2.0)), "rope.stretch=2.0"),
        (replace(SHAPES["qwen2"], head_width=6), "head_width=6"),
        (replace(SHAPES["qwen3"], activation="relu"), "activation=relu"),
        (replace(SHAPES["qwen3"], qkv_bias=True, out_bias=True), "qkv_bias=True"),
        (replace(SHAPES["default"], positions="none"), "positions=none"),
        (SHAPES["arcee"], "gated=False"),
        (SHAPES["pythia"], "parallel=True"),
        (SHAPES["microgpt"], "norm_gains=False"),
        (SHAPES["bert"], "encoder"),
    ],
)
def test_other_shapes_are_refused_by_name(gpt, config, cause):
    saved_model("m", config)
    gpt("export", "-m", "m", "-o", "m.gguf").refused(1, "Error: m ", cause)
    assert [path.name for path in Path().iterdir()] == ["m"]


def test_other_tokenizers_are_refused_by_name(gpt):
    assert gpt("train", corpus_file(), "--steps", 2, "--tokenizer", "char").status == 0
    gpt("export", "-o", "m.gguf").refused(1, "--tokenizer bpe")
    usual = json.loads((saved_model("m") / "tokenizer.json").read_text(encoding="utf-8"))
    changes = {
        "Lowercase": {"normalizer": {"type": "Lowercase"}},
        "ignore_merges": {"model": usual["model"] | {"ignore_merges": True}},
        "rstrip": {"added_tokens": [each | {"rstrip": True} for each in usual["added_tokens"]]},
    }
    for cause, change in changes.items():
        Path("m/tokenizer.json").write_text(json.dumps(usual | change))
        gpt("export", "-m", "m", "-o", "m.gguf").refused(1, cause)


def test_a_rule_for_words_that_ollama_may_lack_is_said(gpt):
    assert "qwen35" not in exported(gpt, model="demo").err
    Path("c.txt").write_text("\n".join(f"हिन्दी किताब {n} में" for n in range(300)), encoding="utf-8")
    assert gpt("train", "c.txt", *TINY, "--steps", 2, "-o", "m").status == 0
    assert "qwen35" in exported(gpt).err and field("tokenizer.ggml.pre") == "qwen35"


def test_wrong_requests(gpt):
    gpt("export", "-m", "demo", "-o", "m.bin").refused(2, ".gguf")
    gpt("export", "-m", "demo", "-o", "m.gguf", "--quantize", "q4").refused(2, "q8_0")
    gpt("export", "-m", "demo", "-o", "nowhere/m.gguf").refused(1, "nowhere/m.gguf")
    with pytest.raises(UsageError, match="'f16' or 'q8_0'"):
        gptcli.load("demo").export("m.gguf", quantize="int8")
    with pytest.raises(UsageError, match="without edits"):
        gptcli.load("demo", ablate="0.0").export("m.gguf")
    assert not any(Path().iterdir())


def test_a_borrowed_tokenizers_end_token_is_exported(gpt):
    (saved_model("bare") / "tokenizer_config.json").write_text("{}")  # as GPT-2's is
    assert gpt("train", corpus_file(), "--tokenizer", "bare", "--steps", 2, "-o", "m").status == 0
    Path("m/tokenizer_config.json").write_text('{"tokenizer_class": "PreTrainedTokenizerFast"}')
    exported(gpt)
    assert field("tokenizer.ggml.eos_token_id") == 0


def test_every_end_token_is_exported(gpt):
    saved_model("m", eos_token="<|im_end|>")
    edit("m/config.json", eos_token_id=[0, 50256])  # the second is not in this vocabulary
    exported(gpt)
    assert [field(f"tokenizer.ggml.{end}_token_id") for end in ("eos", "eot")] == [291, 0]
    stops = re.findall("^PARAMETER stop (.*)", Path("m.Modelfile").read_text(), re.M)
    assert stops == ['"<|im_end|>"', '"<|endoftext|>"']
    edit("m/config.json", eos_token_id=[0, 1, 2])
    gpt("export", "-m", "m", "-o", "m.gguf").refused(1, "has 4", "eos_token_id")


def test_a_lora_run_and_its_adapter_export_as_the_merged_model(gpt):
    saved_model("base", SHAPES["qwen3"])
    tuning = ["--from", "base", "--lora", 2, "--steps", 20, "-o", "m"]
    assert gpt("train", write_pairs(), *tuning).status == 0
    found = {}
    for name in ("base", "m", "m/adapter"):
        Path("m.Modelfile").unlink(missing_ok=True)
        exported(gpt, model=name)
        found[name] = tensors(), Path("m.Modelfile").read_text()
    (base, _), (merged, modelfile), (adapted, adapters) = found.values()
    assert "Assistant:" in modelfile and adapters == modelfile
    for name, (_, numbers) in merged.items():
        assert adapted[name][1] == pytest.approx(numbers, abs=1e-6)
        is_tuned = name.startswith("blk.") and numbers.ndim == 2
        assert np.array_equal(numbers, base[name][1]) != is_tuned


# The Modelfile


def go_strings(modelfile="m.Modelfile"):
    """The texts in its template, in order."""
    quoted = re.findall(r'\{\{ ("(?:[^"\\]|\\.)*") \}\}', Path(modelfile).read_text("utf-8"))
    return [json.loads(each.replace(r"\U0000", r"\u")) for each in quoted]


def test_a_model_with_no_template_continues_the_prompt(gpt):
    done = gpt("export", "-m", "demo", "-o", "la città (1).gguf")
    assert "ollama create la-citt-1 -f 'la città (1).Modelfile'\n" in done.err
    lines = Path("la città (1).Modelfile").read_text(encoding="utf-8").splitlines()
    assert lines[:2] == ["FROM ./la città (1).gguf", 'TEMPLATE """{{ .Prompt }}"""']


@pytest.mark.parametrize("default", ["Sii breve.", 'È {{ .X }} """ \u00a0 😀'])
def test_the_template_spells_a_chat_as_the_models_own_does(gpt, default):
    saved_model("m", chat_template=CHATML.replace("DEFAULT", default))
    exported(gpt)
    assert field("tokenizer.chat_template") == CHATML.replace("DEFAULT", default)
    before, after, opening, question, answer, closing = go_strings()
    turns = [("system", "S"), ("user", "A"), ("assistant", "B"), ("user", "C")]
    messages, rest = (
        [{"role": r, "content": c} for r, c in turns],
        f"A{answer}B{question}C{closing}",
    )
    tokenizer = load_model("m").tokenizer
    assert render_chat(tokenizer, messages) == f"{before}S{after}{rest}"
    assert render_chat(tokenizer, messages[1:]) == opening + rest and default in opening
    text = Path("m.Modelfile").read_text(encoding="utf-8")
    assert text.count('"""') == 2 and text.replace("\n", "").isprintable()


def test_ollama_is_left_to_add_a_start_token_that_the_tokenizer_adds(gpt):
    assert gpt("train", corpus_file(), *TINY, "--lines", "--steps", 2, "-o", "m").status == 0
    edit("m/tokenizer_config.json", chat_template="{{ bos_token }}" + CHATML)
    assert "will start" not in exported(gpt).err
    assert field("tokenizer.ggml.add_bos_token") and "<|endoftext|>" not in "".join(go_strings())
    edit("m/tokenizer_config.json", chat_template=CHATML)
    assert "will start each chat with <|endoftext|>" in exported(gpt).err


@pytest.mark.parametrize(
    ("turn", "said", "is_written"),
    [
        ("{{ loop.index }}. {{ m.content }}", "same way", False),
        ("{{ m.content | upper }}", "changes, drops or moves", False),
        ("{{ m.content if loop.last }}", "changes, drops or moves", False),
        ("{{ 1 / 0 }}", "template failed", False),
        ("{{ m.content | trim }}", "trims", True),
        ("{{ raise_exception('no') if m.role == 'system' else m.content }}", "no system", True),
    ],
)
def test_what_ollama_cannot_follow_is_said(gpt, turn, said, is_written):
    saved_model("m", chat_template="{% for m in messages %}[" + turn + "]{% endfor %}")
    done = exported(gpt)
    assert said in done.err and Path("m.gguf").exists()
    assert Path("m.Modelfile").exists() == ("ollama create" in done.err) == is_written


def test_an_edited_modelfile_is_kept(gpt):
    saved = gptcli.load("demo").export("m.gguf")
    assert saved.ollama_create == "ollama create m -f m.Modelfile"
    written = saved.modelfile.read_text()
    assert "differs" not in exported(gpt, "--quantize", "f16", model="demo").err
    saved.modelfile.write_text(edited := written + "SYSTEM Sii breve.\n")
    for _ in range(2):
        said = exported(gpt, model="demo").err
        assert "m.Modelfile differs" in said and "ollama create m -f m.2.Modelfile" in said
    kept = {path.name: path.read_text() for path in Path().glob("*Modelfile")}
    assert kept == {"m.Modelfile": edited, "m.2.Modelfile": written}
