"""Dense steps and prompts, on a tiny model that sentence-transformers itself saves."""

import json
from pathlib import Path

import pytest
import torch
from helpers import SHAPES, saved_model
from numpy.testing import assert_allclose
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer.modules import Dense, Normalize

from gptcli.analysis.embedding import embed
from gptcli.checkpoint.loading import load_model
from gptcli.errors import GptError

LINES = ["il gatto mangia il topo", "il re dorme", "una pesca"]


def sentence_model(**prompts):
    torch.manual_seed(0)
    model = SentenceTransformer(
        str(saved_model("base", SHAPES["bert"], pad_token="<|im_end|>")), prompts=prompts
    )
    model.append(Dense(16, 12))
    model.append(Dense(12, 12, activation_function=torch.nn.GELU(), use_residual=True))
    model.append(Dense(12, 20, bias=False, activation_function=None, use_residual=True))
    model.append(Normalize())
    model.save("m", create_model_card=False)
    return model


def ours(prompt=None):
    (found,) = embed(load_model("m"), [LINES], prompt=prompt)
    return found.vectors


def test_dense_steps_and_prompts():
    model = sentence_model(query="chi ", document="testo: ", title="titolo: ")
    assert_allclose(ours(), model.encode(LINES), atol=1e-5)
    assert_allclose(ours("query"), model.encode_query(LINES), atol=1e-5)
    assert_allclose(ours("document"), model.encode_document(LINES), atol=1e-5)
    assert_allclose(ours("title"), model.encode(LINES, prompt_name="title"), atol=1e-5)
    with pytest.raises(GptError, match="query, document, title"):
        ours("question")


def test_a_documents_prompt_may_be_called_passage():
    model = sentence_model(passage="brano: ")
    assert_allclose(ours("document"), model.encode(LINES, prompt_name="passage"), atol=1e-5)
    assert_allclose(ours("query"), model.encode(LINES), atol=1e-5)


@pytest.mark.parametrize(
    ("change", "word"),
    [
        ({"activation_function": "torch.nn.modules.activation.Mish"}, "Mish"),
        ({"module_input_name": "token_embeddings"}, "token_embeddings"),
        ({"out_features": 13}, "does not hold the tensors"),
    ],
)
def test_a_dense_step_that_cannot_be_followed_is_refused(gpt, change, word):
    sentence_model()
    file = Path("m/2_Dense/config.json")
    file.write_text(json.dumps(json.loads(file.read_text()) | change))
    gpt("embed", "il gatto", "-m", "m").refused(1, word)
