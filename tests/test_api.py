from functools import partial

import numpy as np
import pytest
from helpers import corpus_file

import gptcli

TEXT = "il gatto mangia il"


def test_the_api_gives_what_the_commands_give(gpt):
    model = gptcli.load("demo", ablate="1.0")
    flags = [TEXT, "--ablate", "1.0", "--json"]
    assert model.decode(model.tokenize(TEXT).ids) == TEXT
    text = gpt("generate", *flags, "--seed", 1, "-n", 9, "--top-p", 0.9).json["text"]
    options = {"seed": 1, "max_tokens": 9, "top_p": 0.9}
    assert model.generate(TEXT, **options).text == "".join(model.stream(TEXT, **options)) == text
    assert (
        model.next(TEXT).candidates[0].logit
        == gpt("inspect", "next", *flags).json["candidates"][0]["logit"]
    )
    assert model.score(TEXT).loss == gpt("inspect", "score", *flags).json["loss"]
    assert model.attend(TEXT).attention.tolist() == gpt("attend", *flags).json["attention"]
    assert model.embed(TEXT).tolist() == gpt("embed", *flags).json["vector"]
    assert model.embed(["il re", TEXT]).shape == (2, 64)
    assert not np.any(model.activations(TEXT, "*1.attn.z")["blocks.1.attn.z"][:, 0])


@pytest.mark.filterwarnings("ignore::gptcli.errors.Note")
def test_training_and_errors():
    report = gptcli.train(corpus_file(), "m", steps=5, width=16, lr="1e-2")
    assert report.steps == 5 and gptcli.load(report.model).config.width == 16
    with pytest.raises(gptcli.GptError, match="layers"):
        gptcli.train("corpus.txt", layer=2)


def test_a_list_of_texts_gives_a_list_of_results():
    model, two = gptcli.load("demo", ablate=["1.0", "0.1"]), ["il re", TEXT]
    for call, figure in (
        (model.tokenize, lambda tokens: tokens.ids),
        (model.next, lambda prediction: prediction.candidates[0].logit),
        (model.score, lambda score: score.loss),
        (model.attend, lambda attention: attention.mean),
        (model.lens, lambda lens: lens.layers[0].target_probability),
        (model.activations, lambda kept: kept["logits"]),
        (partial(model.generate, seed=0), lambda sample: sample.ids),
    ):
        for together, alone in zip(call(iter(two)), map(call, two), strict=True):
            np.testing.assert_allclose(figure(together), figure(alone), atol=1e-4)
    assert [sample.prompt for sample in model.generate_many(TEXT, max_tokens=np.int8(1))] == [TEXT]


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda model: model.generate(TEXT, seed=-1), "seed must be a whole number from 0"),
        (lambda model: model.next(TEXT, top=-1), "top must be a whole number from 1"),
        (lambda model: model.generate(TEXT, max_new_tokens=3), "Did you mean max_tokens"),
        (lambda model: model.generate(TEXT, top_p=2), "top_p must be between"),
        (lambda model: model.generate(TEXT, temperature="hot"), "temperature must be a number"),
        (lambda model: model.score(["il re", "\ud83d"]), "half of a character"),
        (lambda model: model.score(None), "text must be a text"),
        (lambda model: model.score("il"), "bos=True"),
        (lambda model: model.embed("la " * 999), "truncate=True"),
        (lambda model: model.attend(), "missing"),
        (lambda _: gptcli.load("demo", quantize="int4"), "'int8'"),
        (lambda _: gptcli.load("demo", steer="re", steer_strength=1e9), "steer_strength"),
    ],
)
def test_a_wrong_argument_is_an_error_in_pythons_terms(call, words):
    with pytest.raises(gptcli.GptError, match=words) as caught:
        call(gptcli.load("demo"))
    assert "--" not in str(caught.value)
