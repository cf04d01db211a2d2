"""Masked words, pairs and folder search, against transformers and sentence-transformers."""

from pathlib import Path

import pytest
import torch
import transformers
from helpers import ROOT
from numpy.testing import assert_allclose
from referee import theirs
from sentence_transformers import SentenceTransformer

import gptcli
from gptcli.checkpoint.locate import ALIASES

pytestmark = pytest.mark.filterwarnings("ignore::gptcli.errors.Note")

DISTILBERT, SENTENCES = "distilbert/distilbert-base-uncased", ALIASES["all-MiniLM-L6-v2"]
GAPS = "[MASK] is the [MASK] of France, perché sì: un[MASK]able  [MASK]."


@pytest.fixture(autouse=True)
def tensors_stay_apart(monkeypatch):
    """As on a GPU, where NumPy cannot read a tensor."""
    monkeypatch.setattr(torch.Tensor, "__array__", None)


@pytest.mark.parametrize(
    ("name", "device"), [(DISTILBERT, "torch-cpu"), ("FacebookAI/roberta-base", "cpu")]
)
def test_masked_words(name, device):
    (model, tokenizer), ours = (
        theirs(name, transformers.AutoModelForMaskedLM),
        gptcli.load(name, device=device),
    )
    text = GAPS.replace("[MASK]", tokenizer.mask_token)
    inputs = tokenizer(text, return_tensors="pt")
    with torch.no_grad():
        output = model(**inputs, output_hidden_states=True)
    logits = output.logits[0]
    for found in ours.next([GAPS, text]):
        assert found.tokens.ids == inputs.input_ids[0].tolist() and len(found.masks) == 4
        for gap in found.masks:
            best = logits[gap.position].softmax(-1).topk(10)
            assert [each.id for each in gap.candidates] == best.indices.tolist()
            assert_allclose([x.probability for x in gap.candidates], best.values.numpy(), atol=1e-4)

    why = ours.why(GAPS, "capital", "city", measure=1)
    assert why.mask == found.masks[1].position
    capital, city = (
        tokenizer(word, add_special_tokens=False).input_ids[0] for word in (" capital", " city")
    )
    lead = float(logits[why.mask, capital] - logits[why.mask, city])
    assert sum(part.contribution for part in why.components) == pytest.approx(lead, abs=2e-3)
    lens = ours.lens(GAPS, position=why.mask, target="capital")
    chance = float(logits[why.mask].softmax(-1)[capital])
    assert lens.layers[-1].target_probability == pytest.approx(chance, abs=1e-4)


@pytest.mark.parametrize("device", ["cpu", "torch-cpu"])
def test_a_pair(gpt, device):
    model, tokenizer = theirs(SENTENCES, transformers.AutoModel)
    pair = "Where is the cat?", "It sleeps, perché sì."
    with torch.no_grad():
        expected = model(
            **(inputs := tokenizer(*pair, return_tensors="pt")), output_attentions=True
        )
    shown = gpt(
        "attend", pair[0], "--pair", pair[1], "-m", SENTENCES, "--device", device, "--json"
    ).json
    assert shown["ids"] == inputs.input_ids[0].tolist() and inputs.token_type_ids.any()
    assert_allclose(shown["attention"], torch.cat(expected.attentions).numpy(), atol=2e-4)


def test_a_search_uses_the_vectors_of_sentence_transformers(gpt):
    prompts = {"query": "question: ", "document": "a passage of the manual: "}
    model = SentenceTransformer(SENTENCES, prompts=prompts)
    model.max_seq_length = 48  # so that paragraphs must be cut, with room left for the prompt
    model.save("m")
    query, folder = "who pays for a flood", ROOT / "examples" / "condominio"
    Path("lines.txt").write_text("the insurer pays\nthe lift is broken")
    asked = model.encode_query(query, convert_to_tensor=True)
    for flags in (
        ["-i", folder, "--index", "index", "--device", "torch-cpu"],
        ["-i", folder, "--index", "index"],
        ["-i", "lines.txt"],
    ):
        found = gpt("embed", "-m", "m", "--search", query, *flags, "--top", 99, "--json").json
        texts = [match["text"] for match in found["matches"]]
        assert len(texts) == found["searched"]
        assert max(len(model.tokenizer(prompts["document"] + t).input_ids) for t in texts) <= 48
        cosines = model.similarity(asked, model.encode_document(texts, convert_to_tensor=True))[0]
        assert_allclose([m["similarity"] for m in found["matches"]], cosines.numpy(), atol=2e-5)
