import copy

import numpy as np
import pytest
import torch
import transformers
from helpers import ROOT, small_text
from numpy.testing import assert_allclose
from referee import our_logprobs, their_logprobs, theirs
from sentence_transformers import SentenceTransformer

import gptcli
from gptcli.checkpoint.loading import load_model
from gptcli.checkpoint.locate import ALIASES
from gptcli.generation.sampling import Sampling
from gptcli.model.transformer import forward, unembed
from gptcli.text.chat import encode_chat

DECODERS = ["gpt2", "distilgpt2", "smollm2", "pythia-70m"]
ENCODERS = ["bert-base-multilingual-cased", "all-MiniLM-L6-v2", "minilm"]
ITALIAN = (ROOT / "docs" / "tour.it.md").read_text(encoding="utf-8")
AWKWARD = "Karadžić, 人生の意味は 😀  l'uomo\n\n  1234 e\u0301\tfine "


@pytest.mark.parametrize("name", DECODERS)
def test_a_decoder(gpt, name):
    ours, (model, tokenizer) = load_model(name), theirs(name)
    for text in (ITALIAN, AWKWARD):
        assert (
            list(map(int, gpt("tokenize", "-m", name, stdin=text).out.split()))
            == tokenizer(text).input_ids
        )

    ids = ours.tokenizer.encode(ITALIAN)[:700]
    expected = their_logprobs(model, ids)
    if (gap := np.abs(our_logprobs(ours, ids) - expected).max()) > 2e-3:
        # Only transformers' own float32 rounding, measured against its float64, excuses more.
        exact = their_logprobs(copy.deepcopy(model).double(), ids)
        assert gap < 2 * np.abs(expected - exact).max()

    prompt = tokenizer("C'era una volta un re che", return_tensors="pt")
    greedy = model.generate(**prompt, do_sample=False, max_new_tokens=40)[
        0, prompt.input_ids.shape[1] :
    ].tolist()
    flags = [
        "generate",
        "C'era una volta un re che",
        "-m",
        name,
        "--temperature",
        0,
        "-n",
        40,
        "--json",
    ]
    for sample in (gpt(*flags).json, *gpt(*flags, "--samples", 3).objects):
        assert sample["ids"] == [token for token in greedy if token not in ours.end_ids]
        assert sample["text"] == tokenizer.decode(sample["ids"])


@pytest.mark.parametrize("name", ["gpt2", "smollm2", *ENCODERS])
def test_attention_and_hidden_states(gpt, name):
    model, tokenizer = theirs(name, transformers.AutoModel)
    text = small_text(200) + AWKWARD.strip()
    with torch.no_grad():
        expected = model(
            **tokenizer(text, return_tensors="pt"),
            output_attentions=True,
            output_hidden_states=True,
        )
    shown = gpt("attend", text, "-m", name, "--json").json
    assert shown["ids"] == tokenizer(text).input_ids
    assert_allclose(shown["attention"], torch.cat(expected.attentions), atol=2e-4)
    *streams, _ = gptcli.load(name).activations(text, "*resid_post").values()
    for ours, hidden in zip(streams, expected.hidden_states[1:], strict=False):
        assert_allclose(ours, hidden[0], atol=2e-5 * float(hidden.abs().max()) + 1e-4)
    if name in ("gpt2", "smollm2", ENCODERS[0]):
        vector = gpt("embed", text, "-m", name, "--json").json["vector"]
        assert_allclose(vector, expected.last_hidden_state[0].mean(0), atol=1e-3)


@pytest.mark.parametrize("name", ENCODERS[1:])
def test_sentence_vectors(name):
    lines = [line[:200] for line in small_text().splitlines()] + [AWKWARD.strip()]
    assert_allclose(
        gptcli.load(name).embed(lines), SentenceTransformer(ALIASES[name]).encode(lines), atol=2e-5
    )


def test_masked_words():
    name = "FacebookAI/roberta-base"
    ours, (model, tokenizer) = load_model(name), theirs(name, transformers.AutoModelForMaskedLM)
    ids = tokenizer("Rome is the <mask> of Italy. " + AWKWARD, return_tensors="pt").input_ids
    logits = unembed(ours.transformer, forward(ours.transformer, ids.numpy()))
    with torch.no_grad():
        assert_allclose(logits, model(ids).logits, atol=1e-3)


def test_sentence_vectors_with_a_bias_by_distance():
    name, lines = "sentence-transformers/all-mpnet-base-v2", ["cat", small_text(500), AWKWARD]
    assert_allclose(
        gptcli.load(name).embed(lines), SentenceTransformer(name).encode(lines), atol=2e-5
    )


@pytest.mark.parametrize("include_prompt", [True, False])
def test_a_sentence_models_own_settings(include_prompt):
    peer = SentenceTransformer(
        ALIASES["all-MiniLM-L6-v2"],
        prompts={"query": "Represent this question: "},
        default_prompt_name="query",
        truncate_dim=100,
    )
    peer.max_seq_length, peer[1].include_prompt = 24, include_prompt
    peer.save("m")
    lines, ours = ["gatto", "the cat sleeps", small_text(300)], gptcli.load("m")
    with pytest.raises(gptcli.GptError, match="24 tokens"):
        ours.embed(lines)
    with pytest.warns(UserWarning, match="Cut 1 of"):
        vectors = ours.embed(lines, truncate=True)
    assert_allclose(vectors, SentenceTransformer("m").encode(lines), atol=2e-5)


def test_a_sentence_model_that_reads_through_a_chat_template_is_refused(gpt):
    SentenceTransformer(ALIASES["smollm2"]).save("m")
    gpt("embed", "gatto", "-m", "m").refused(1, "chat template")


@pytest.mark.parametrize("system", [[], [{"role": "system", "content": "Sii breve."}]])
def test_chat_prompts(system):
    turns = [("user", "Ciao! 😀"), ("assistant", " Salve.\n"), ("user", "Perché {{ 1 }}?")]
    messages = system + [{"role": role, "content": content} for role, content in turns]
    expected = theirs("smollm2")[1].apply_chat_template(messages, add_generation_prompt=True)
    assert encode_chat(load_model("smollm2").tokenizer, messages) == expected["input_ids"]


@pytest.mark.parametrize("seed", range(20))
def test_the_sampling_filters(seed):
    random = np.random.default_rng(seed)
    logits, seen = 3 * random.standard_normal(500, np.float32), random.integers(0, 500, 60).tolist()
    ours = Sampling(
        random.uniform(0.3, 2),
        int(random.integers(5, 200)),
        random.uniform(0.5, 1),
        random.uniform(0, 0.1),
        random.uniform(1, 2),
    )
    filters = transformers.LogitsProcessorList(
        [
            transformers.RepetitionPenaltyLogitsProcessor(ours.repeat_penalty),
            transformers.TemperatureLogitsWarper(ours.temperature),
            transformers.TopKLogitsWarper(ours.top_k),
            transformers.TopPLogitsWarper(ours.top_p),
            transformers.MinPLogitsWarper(ours.min_p),
        ]
    )
    expected = filters(torch.tensor([seen]), torch.tensor(logits)[None]).softmax(-1)[0]
    assert_allclose(ours.distribution(logits, seen).over(len(logits)), expected, atol=1e-5)
