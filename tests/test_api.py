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
