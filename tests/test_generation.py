from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from helpers import SHAPES, saved_model
from hypothesis import given, strategies

from gptcli.checkpoint.loading import as_batch, load_model
from gptcli.errors import Note
from gptcli.generation import decoder
from gptcli.generation.conversation import Conversation
from gptcli.generation.generate import GenerationSettings, generate, prompt_of, stream
from gptcli.generation.sampling import Sampling
from gptcli.model.transformer import forward
from gptcli.running.weights import packed

pytestmark = pytest.mark.filterwarnings("ignore::gptcli.errors.Note")
LOGITS = np.log(np.array([0.05, 0.5, 0.15, 0.3], np.float32))
TEMPLATE = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n"
    "{{ m.content }}<|im_end|>{% endfor %}<|im_start|>"
)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, [0.05, 0.5, 0.15, 0.3]),
        ({"temperature": 0}, [0, 1, 0, 0]),
        ({"temperature": 1e-6}, [0, 1, 0, 0]),
        ({"temperature": 1e-320}, [0, 1, 0, 0]),
        ({"temperature": 0.5}, [0.0025, 0.25, 0.0225, 0.09]),
        ({"top_k": 2}, [0, 0.5, 0, 0.3]),
        ({"top_k": 99}, [0.05, 0.5, 0.15, 0.3]),
        ({"top_p": 0.85}, [0, 0.5, 0.15, 0.3]),
        ({"top_p": 1e-9}, [0, 1, 0, 0]),
        ({"min_p": 0.5}, [0, 0.5, 0, 0.3]),
        ({"repeat_penalty": 2}, [0.05, 0.25, 0.15, 0.3]),
        ({"top_k": 2, "top_p": 0.6}, [0, 1, 0, 0]),
    ],
)
def test_filters(options, expected):
    sampling = Sampling(**{"temperature": 1, "top_k": 0} | options)
    assert sampling.distribution(LOGITS, [1]).over(4) == pytest.approx(
        np.array(expected) / sum(expected), abs=1e-6
    )


def test_sampled_frequencies_match_the_printed_table(gpt):
    flags = ["il", "--temperature", "1.3", "--top-k", "8", "--top-p", "0.9", "--json"]
    table = gpt("inspect", "next", *flags).json["candidates"]
    drawn = Counter(
        each["ids"][0]
        for each in gpt("generate", *flags, "-n", 1, "--samples", 4000, "--seed", 1).objects
    )
    assert set(drawn) == {row["id"] for row in table if row["probability"]}
    for row in table:
        assert drawn[row["id"]] / 4000 == pytest.approx(row["probability"], abs=0.025)


@pytest.mark.parametrize("shape", ["default", "gpt2"])
def test_greedy_decoding_past_the_context_equals_a_loop_with_no_cache(shape, monkeypatch):
    monkeypatch.setattr(decoder, "_ROOM", 3)
    model = load_model(str(saved_model("m", replace(SHAPES[shape], context=16))))
    window, expected = model.tokenizer.encode("il gatto"), []
    for _ in range(60):
        window = window if len(window) <= 16 else window[-8:]
        expected.append(
            int(model.logits(forward(model.transformer, as_batch(window))[0, -1]).argmax())
        )
        window.append(expected[-1])
    with pytest.warns(Note, match="context of 16"):
        (sample,) = generate(
            model,
            [prompt_of(model, "il gatto")],
            GenerationSettings(60, Sampling(0), ignore_eos=True),
        )
    assert sample.ids == expected


prompts = strategies.lists(
    strategies.sampled_from(["il gatto ", "la regina ", "sono andato a pesca. " * 9, "😀"]),
    max_size=4,
).map("".join)


@given(
    strategies.lists(prompts, min_size=2, max_size=4),
    strategies.integers(0, 99),
    strategies.sampled_from([(), ["\n"]]),
)
def test_a_batched_sample_equals_the_single_one(demo, texts, seed, stop):
    settings = GenerationSettings(40, stop=stop, seed=seed)
    together = generate(demo, [prompt_of(demo, text) for text in texts], settings)
    for text, sample in zip(texts, together, strict=True):
        *pieces, alone = stream(demo, prompt_of(demo, text), settings)
        assert sample.ids == alone.ids
        assert sample.text == "".join(piece.text for piece in pieces)


@pytest.mark.parametrize("count", [1, 2, 4, 5, 6, 7, 70])
def test_a_cache_sized_for_few_tokens_gives_the_start_of_a_longer_text(gpt, count):
    def ids(count):
        flags = ["-n", count, "--temperature", 0, "--ignore-eos", "--json"]
        return gpt("generate", "il gatto", *flags).json["ids"]

    assert ids(count) == ids(90)[:count]


def test_stop_texts_may_span_tokens(gpt):
    flags = ["generate", "il gatto", "--temperature", 0, "-n", 20]
    whole = gpt(*flags, "--json").json
    assert (whole["finish_reason"], len(whole["ids"]), whole["prompt"]) == (
        "length",
        20,
        "il gatto",
    )
    stop = whole["text"][4:12]
    assert gpt(*flags, "--stop", stop, "--stop", "zzz").out == whole["text"][:4] + "\n"
    assert gpt(*flags, "--stop", stop, "--json").json["finish_reason"] == "stop"
    assert gpt(*flags, "--stop", whole["text"][-3:] + "zzz").out == whole["text"] + "\n"


def test_the_end_of_text_and_padded_ids(gpt):
    saved_model("m")
    flags = [
        "generate",
        "",
        "-m",
        "m",
        "--temperature",
        50,
        "--top-k",
        0,
        "-n",
        3000,
        "--seed",
        0,
        "--json",
    ]
    assert gpt(*flags).json["finish_reason"] == "eos"
    endless = gpt(*flags, "--ignore-eos")
    assert 0 in endless.json["ids"] and max(endless.json["ids"]) == 291
    assert endless.err.count("context") == 1
    gpt("tokenize", "--decode", "295", "-m", "m").refused(2, "0 to 291")


def test_seeds_repeat_and_samples_differ(gpt):
    flags = ["generate", "", "--samples", 4, "-n", 30, "--seed"]
    lines = gpt(*flags, 1).out
    assert lines == gpt(*flags, 1).out != gpt(*flags, 2).out
    assert len(set(lines.splitlines())) == 4


def test_the_table_behind_each_token_marks_the_chosen_one(gpt):
    sample = gpt(
        "generate", "il", "-n", 12, "--probs", 1, "--temperature", 3, "--seed", 0, "--json"
    ).json
    assert [[row["id"] for row in step if row["chosen"]] for step in sample["steps"]] == [
        [i] for i in sample["ids"]
    ]


def test_int8_stays_close(gpt):
    exact, rounded = (
        gpt("inspect", "score", "il gatto mangia il topo", "--json", *more).json["loss"]
        for more in ([], ["--quantize", "int8"])
    )
    assert 0 < abs(exact - rounded) < 0.05


def test_a_conversation_reuses_its_cache_and_drops_whole_old_turns():
    model = load_model(str(saved_model("m", chat_template=TEMPLATE)))
    settings = GenerationSettings(6, Sampling(0), ignore_eos=True)
    talk = Conversation(model, settings, "sii breve")
    for turn in range(9):
        seen = list(talk.prompt(f"domanda {turn}").window.ids)
        *_, reply = talk.reply(f"domanda {turn}")
        *_, afresh = stream(
            model, replace(prompt_of(model, ""), window=decoder.Window([*seen])), settings
        )
        assert reply.ids == afresh.ids
    text = model.tokenizer.decode(seen)
    assert text.startswith("<|im_start|>system\nsii breve<|im_end|><|im_start|>user\ndomanda")
    assert "domanda 0" not in text and "domanda 7" in text


def test_chat_template_jinja_beats_the_config(gpt):
    (saved_model("m", chat_template=TEMPLATE) / "chat_template.jinja").write_text(
        "{{ raise_exception('this one') }}"
    )
    gpt("generate", "--chat", "ciao", "-m", "m").refused(1, "this one")
    gpt("generate", "--chat", "ciao").refused(1, "no chat template")


@pytest.mark.parametrize(
    "command",
    [
        ["generate"],
        ["inspect", "next"],
        ["inspect", "score"],
        ["inspect", "lens"],
        ["inspect", "learn"],
    ],
)
def test_an_encoder_does_not_predict(gpt, command):
    gpt(*command, "il gatto", "-m", saved_model("m", SHAPES["bert"])).refused(1, "encoder")


@pytest.mark.parametrize("pack", [False, True])
@pytest.mark.parametrize("lengths", [(150, 141), range(200, 0, -7)], ids=["stretches", "groups"])
def test_prompts_read_on_several_threads(tmp_path, monkeypatch, pack, lengths):
    monkeypatch.setenv("OMP_NUM_THREADS", "3")
    monkeypatch.setattr(decoder, "_SHORTEST_STRETCH", 7)
    monkeypatch.setattr(decoder, "LARGE", 0)
    model = load_model(str(saved_model(tmp_path / "m", SHAPES["llama3"]))).resident()
    texts = [list(range(300 - length, 300)) for length in lengths]
    expected = [model.logits(forward(model.transformer, as_batch(ids))[0, -1]) for ids in texts]
    model = replace(model, transformer=packed(model.transformer)) if pack else model
    logits = decoder.Decoder(model).logits(list(map(decoder.Window, texts)))
    assert logits == pytest.approx(np.array(expected), abs=1e-4)


@pytest.mark.timeout(20)
def test_a_stretch_that_fails_leaves_none_waiting(demo, monkeypatch):
    monkeypatch.setattr(decoder, "_SHORTEST_STRETCH", 7)
    monkeypatch.setattr(decoder, "LARGE", 0)

    def refuse_the_first(model, ids, *, cache, padding):
        if not cache.length:
            raise MemoryError
        return forward(model, ids, cache=cache, padding=padding)

    monkeypatch.setattr(decoder, "forward", refuse_the_first)
    with pytest.raises(MemoryError):
        decoder.Decoder(demo).logits([decoder.Window(list(range(100)))])
