"""Models that `gpt train` makes, opened by transformers."""

import pytest
from helpers import corpus_file
from numpy.testing import assert_allclose
from referee import our_logprobs, their_logprobs, theirs

from gptcli.checkpoint.loading import load_model

TEXT = "il gatto è un felino. la regina"


@pytest.mark.parametrize(
    ("flags", "kind"),
    [
        (["--steps", 40], "Llama"),
        (["--steps", 40, "--preset", "gpt2"], "GPT2"),
        (["--steps", 40, "--tokenizer", "char", "--lines"], "Llama"),
        (["--steps", 40, "--tokenizer", "word"], "Llama"),
        (["--from", "pythia-70m", "--steps", 2], "GPTNeoX"),
        (["--from", "distilgpt2", "--steps", 2], "GPT2"),
        (["--from", "smollm2", "--steps", 1, "--batch", 1], "Llama"),
    ],
)
def test_transformers_opens_the_folder(gpt, tmp_path, flags, kind):
    assert gpt("train", corpus_file(size=20_000), *flags, "-o", "m").status == 0
    ours, (model, tokenizer) = load_model("m"), theirs(str(tmp_path / "m"))
    ids = ours.tokenizer.encode(TEXT)
    assert type(model).__name__.startswith(kind)
    assert tokenizer.eos_token_id in ours.end_ids
    assert tokenizer(TEXT).input_ids == ids and tokenizer.decode(ids) == ours.tokenizer.decode(ids)
    assert_allclose(
        our_logprobs(ours, ids),
        their_logprobs(model, ids),
        atol=2e-2 if kind == "GPTNeoX" else 2e-3,
    )
