import json
import os
import shutil
import stat
import tempfile
from dataclasses import replace
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from helpers import ROOT, SHAPES, random_model, saved_model
from hypothesis import given, settings, strategies
from safetensors.numpy import load_file, save_file

from gptcli.checkpoint import hub
from gptcli.checkpoint.folder import Folder
from gptcli.checkpoint.loading import load_model


def edit(path, **changes):
    Path(path).write_text(json.dumps(json.loads(Path(path).read_text()) | changes))


def edit_tensors(folder, change):
    tensors = load_file(path := Path(folder) / "model.safetensors")
    change(tensors)
    save_file(tensors, path)


def logits(gpt, model):
    return gpt("inspect", "next", "il gatto", "-m", model, "--json").json["candidates"]


@pytest.mark.parametrize("dtype", [np.float32, np.float16, ml_dtypes.bfloat16])
@pytest.mark.parametrize("shape", SHAPES)
def test_saving_then_loading_changes_nothing(shape, dtype):
    loaded = load_model(str(saved_model("m", SHAPES[shape], dtype)))
    assert loaded.config == SHAPES[shape]
    for name, weight in random_model(SHAPES[shape], dtype).weights.items():
        rounding = 1e-7 if shape == "gemma2" and weight.ndim == 1 else 0  # stored less 1
        assert np.abs(loaded.transformer.weights[name] - weight).max() <= rounding, name


def test_a_model_saved_in_format_1_still_opens_whole(gpt):
    folder = ROOT / "tests" / "fixtures" / "format-1"
    expected = json.loads((folder.parent / "format-1.json").read_text())
    scored = gpt("inspect", "score", expected["text"], "-m", folder, "--json").json
    assert [token["id"] for token in scored["tokens"]] == expected["ids"]
    assert [token["logprob"] for token in scored["tokens"][1:]] == pytest.approx(
        expected["logprobs"], abs=1e-4
    )
    history = gpt("inspect", "training", "-m", folder, "--map", "il", "la", "gatto", "--json").json
    assert history["metrics"][-1]["step"] == history["frames"][-1]["step"] == 60


def test_shards(gpt):
    whole, sharded = saved_model("whole"), saved_model("sharded")
    tensors = load_file(sharded / "model.safetensors")
    (sharded / "model.safetensors").unlink()
    weight_map = {name: f"part-{i % 2}.safetensors" for i, name in enumerate(tensors)}
    for shard in set(weight_map.values()):
        save_file(
            {name: tensors[name] for name in tensors if weight_map[name] == shard}, sharded / shard
        )
    (index := sharded / "model.safetensors.index.json").write_text(
        json.dumps({"weight_map": weight_map})
    )
    assert logits(gpt, sharded) == logits(gpt, whole)
    for outside in ("../whole/model.safetensors", str((whole / "model.safetensors").absolute())):
        index.write_text(json.dumps({"weight_map": {"x": outside}}))
        gpt("inspect", "-m", sharded).refused(1, "not a safetensors file in its folder")


def test_vocab_json_with_merges_txt(gpt):
    folder = saved_model("m", SHAPES["gpt2"])
    before = logits(gpt, folder)
    load_model("m").tokenizer.backend.model.save(str(folder))
    (folder / "tokenizer.json").unlink()
    edit(
        folder / "tokenizer_config.json",
        tokenizer_class="GPT2Tokenizer",
        added_tokens_decoder={
            "290": {"content": "<|im_start|>", "special": True},
            "291": {"content": "<|im_end|>", "special": True},
        },
    )
    assert logits(gpt, folder) == before


def test_stored_truncation_and_padding_are_turned_off(gpt):
    folder = saved_model("m")
    before, backend = (
        gpt("tokenize", "il gatto mangia il topo", "-m", "m").out,
        load_model("m").tokenizer.backend,
    )
    backend.enable_truncation(2)
    backend.enable_padding(length=40)
    backend.save(str(folder / "tokenizer.json"))
    (folder / "model.safetensors").unlink()  # tokenize never needs it
    assert gpt("tokenize", "il gatto mangia il topo", "-m", "m").out == before


def test_end_tokens_are_the_union_of_three_files():
    folder = saved_model("m", eos_token="<|im_end|>")
    edit(folder / "config.json", eos_token_id=[5, 6])
    (folder / "generation_config.json").write_text('{"eos_token_id": 7}')
    assert load_model("m").end_ids == {5, 6, 7, 291}


@pytest.mark.parametrize(
    ("shape", "change", "word"),
    [
        ("default", {"model_type": "mamba"}, "mamba"),
        ("pythia", {"rope_scaling": {"rope_type": "yarn", "factor": 2}}, "partial_rotary_factor"),
        ("default", {"rope_parameters": {"rope_type": "longrope", "factor": 2}}, "longrope"),
        ("default", {"partial_rotary_factor": 0.5}, "partial_rotary_factor"),
        ("default", {"hidden_act": "mish"}, "mish"),
        ("default", {"quantization_config": {"bits": 4}}, "quantization_config"),
        ("default", {"is_causal": False}, "is_causal"),
        ("default", {"num_hidden_layers": 10**12}, "layers.2"),
        ("default", {"num_hidden_layers": 1}, "layers.1"),
        ("default", {"intermediate_size": 10**9}, "gate_proj"),
        ("default", {"gptcli_format": 2}, "Upgrade"),
        ("default", {"sliding_window": 8}, "sliding_window"),
        ("gemma2", {"use_bidirectional_attention": True}, "use_bidirectional_attention"),
        ("gemma2", {"layer_types": ["chunked_attention"] * 2}, "layer_types"),
        ("gemma2", {"layer_types": ["sliding_attention"]}, "fewer than 2"),
        ("gemma2", {"sliding_window": -1}, "window"),
        ("gemma2", {"num_hidden_layers": 10**12}, "number of layers"),
        ("gemma2", {"model_type": "gemma3_text"}, "attn_logit_softcapping"),
        ("mpnet", {"relative_attention_num_buckets": 64}, "relative_attention_num_buckets"),
        ("gpt2", {"add_cross_attention": True}, "add_cross_attention"),
        ("bert", {"position_embedding_type": "relative_key"}, "relative_key"),
    ],
)
def test_a_setting_that_changes_the_arithmetic_is_refused(gpt, shape, change, word):
    edit(saved_model("m", SHAPES[shape]) / "config.json", **change)
    gpt("attend", "il gatto", "-m", "m").refused(1, word)


@pytest.mark.parametrize(
    ("damage", "word"),
    [
        (lambda data: data[:-100], "cut short"),
        (lambda data: b"", "cut short"),
        (lambda data: (2**60).to_bytes(8, "little") + data[8:], "damaged"),
        (lambda data: data.replace(b'"shape":[300,16]', b'"shape":[999,99]'), "damaged"),
        (lambda data: b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
    ],
)
def test_damaged_weights(gpt, damage, word):
    weights = saved_model("m") / "model.safetensors"
    weights.write_bytes(damage(weights.read_bytes()))
    gpt("attend", "il gatto", "-m", "m").refused(1, "model.safetensors", word)


def test_pickled_weights_are_never_opened(gpt):
    (saved_model("m") / "model.safetensors").rename("m/pytorch_model.bin")
    gpt("generate", "", "-m", "m").refused(1, "pickled")


@pytest.mark.parametrize(
    "command",
    [
        ["generate"],
        ["attend"],
        ["embed"],
        ["inspect", "score"],
        ["inspect", "lens"],
        ["inspect", "next"],
    ],
)
@pytest.mark.parametrize("columns", [None, 80])
def test_weights_that_are_not_numbers(gpt, command, columns):
    edit_tensors(
        saved_model("m"),
        lambda tensors: tensors["model.layers.0.self_attn.q_proj.weight"].fill(np.nan),
    )
    result = gpt(*command, "il gatto", "-m", "m", columns=columns)
    assert result.status == 1 and "not numbers" in result.err


json_values = strategies.sampled_from(
    [None, -1, 0, 1, 3, 10**30, 0.5, float("nan"), "", "x", [], [1], {}, {"a": 1}, True]
)


@settings(max_examples=150)
@given(strategies.data())
def test_a_damaged_folder_is_read_or_refused_cleanly(gpt, data):
    with tempfile.TemporaryDirectory() as scratch:
        folder = shutil.copytree(ROOT / "tests" / "fixtures" / "format-1", Path(scratch) / "m")
        file = data.draw(strategies.sampled_from(sorted(f.name for f in folder.iterdir())))
        contents, how = (
            (folder / file).read_bytes(),
            data.draw(strategies.sampled_from(["key", "key", "cut", "byte", "gone"])),
        )
        at = data.draw(strategies.integers(0, min(len(contents), 1500) - 1))
        if how == "key" and file.endswith(".json"):
            edit(
                folder / file,
                **{
                    data.draw(strategies.sampled_from(list(json.loads(contents)))): data.draw(
                        json_values
                    )
                },
            )
        elif how == "gone":
            (folder / file).unlink()
        else:
            (folder / file).write_bytes(
                contents[:at] + (b"" if how == "cut" else b"7" + contents[at + 1 :])
            )
        for command in (
            ["generate", "il", "-n", "2"],
            ["inspect"],
            ["inspect", "training"],
            ["inspect", "training", "--map", "il", "la", "re"],
        ):
            result = gpt(*command, "-m", folder, columns=80)
            assert result.status == 0 or "Error: " in result.err
        result = gpt("train", "--resume", "-o", folder, columns=80)
        assert result.status == 0 or "Error: " in result.err


def test_a_save_counts_whole_or_not_at_all(monkeypatch):
    folder, real = Folder(Path()), Path.replace

    def save(text):
        with folder.saving() as scratch:
            for name in ("a", "b"):
                (scratch / name).write_text(text)
                if text == "failing":
                    raise OSError

    def contents():
        return [folder.file(name).read_text() for name in ("a", "b")]

    save("old")
    with pytest.raises(OSError):
        save("failing")
    assert contents() == ["old", "old"]

    def one_move_only(source, target):
        monkeypatch.setattr(Path, "replace", lambda *_: 1 / 0)
        return real(source, target)

    monkeypatch.setattr(Path, "replace", one_move_only)
    with pytest.raises(ZeroDivisionError):
        save("new")
    assert contents() == ["new", "new"]


@pytest.mark.skipif(os.name == "nt", reason="POSIX permissions")
def test_files_get_the_usual_permissions(gpt):
    with Folder(Path()).saving() as scratch:
        save_file({"x": np.ones(1)}, scratch / "model.safetensors")
    assert gpt("inspect", "trace", "il", "--activation", "embed", "-o", "a.safetensors").status == 0
    Path("plain").touch()
    assert (
        len(
            {
                stat.S_IMODE(Path(name).stat().st_mode)
                for name in ("plain", "model.safetensors", "a.safetensors")
            }
        )
        == 1
    )


def test_finding_a_model(gpt, monkeypatch):
    assert "built-in demo" in gpt("inspect").err
    saved_model("models/mine")
    assert gpt("inspect", "-m", "mine", "--json").json["width"] == 16
    gpt("inspect", "-m", "minee").refused(1, "Did you mean mine?")
    gpt("inspect", "-m", "models/other").refused(1, "no model")
    monkeypatch.setenv("GPT_MODEL", "mine")
    assert "$GPT_MODEL" in gpt("inspect").err
    saved_model("models/demo")
    gpt("inspect", "-m", "demo").refused(2, "ambiguous")


def test_a_hub_owner_may_also_be_a_folder_here(gpt, monkeypatch):
    saved_model("google/mine")
    monkeypatch.setattr(hub, "fetch", lambda name, weights: Folder(Path("google/mine")))
    assert gpt("inspect", "-m", "google/bert-tiny").status == 0
    gpt("inspect", "-m", "google/minee").refused(1, "Did you mean google/mine?")


def test_a_pad_token_past_the_table_is_text(gpt):
    folder = saved_model("m", replace(SHAPES["default"], vocab_size=292))
    before, backend = logits(gpt, folder), load_model("m").tokenizer.backend
    backend.add_special_tokens(["[PAD]"])
    backend.save(str(folder / "tokenizer.json"))
    assert logits(gpt, folder) == before
    assert gpt("attend", "[PAD]", "--allow-special", "-m", "m", "--json").json["tokens"][0] == "["


def test_a_base_model_with_no_output_layer_embeds(gpt):
    flags = ["il gatto", "-m", saved_model("m")]
    before = gpt("embed", *flags).out
    edit_tensors("m", lambda tensors: tensors.pop("lm_head.weight"))
    assert gpt("embed", *flags).out == before and gpt("inspect", "trace", *flags).status == 0
    gpt("generate", *flags).refused(1, "output layer")


def test_a_tied_table_that_is_stored_twice(gpt):
    folder, table = saved_model("m", SHAPES["gpt2"]), "transformer.wte.weight"
    before, count = logits(gpt, folder), gpt("inspect", "-m", "m", "--json").json["parameters"]
    edit_tensors("m", lambda tensors: tensors.update({"lm_head.weight": tensors[table].copy()}))
    assert logits(gpt, folder) == before
    assert gpt("inspect", "-m", "m", "--json").json["parameters"] == count
    edit_tensors("m", lambda tensors: tensors["lm_head.weight"][before[0]["id"]].fill(0))
    assert logits(gpt, folder)[0] != before[0] and not load_model("m", thorough=True).config.tied
