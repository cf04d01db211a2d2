"""What the parity tests share."""

from functools import lru_cache

import torch
import transformers

from gptcli.checkpoint.loading import as_batch
from gptcli.checkpoint.locate import ALIASES
from gptcli.model.transformer import forward, unembed

IOI = "When John and Mary went to the shops, John gave the bag to"


@lru_cache(maxsize=1)
def theirs(name, kind=transformers.AutoModelForCausalLM):
    name = ALIASES.get(name) or name
    model = kind.from_pretrained(name, dtype=torch.float32, attn_implementation="eager")
    # AutoTokenizer rebuilds some tokenizers from a class's defaults, and so loses SmolLM2's rule
    # for digits. This class does as tokenizer.json says, as gpt does.
    reader = (
        transformers.PreTrainedTokenizerFast if "SmolLM2" in name else transformers.AutoTokenizer
    )
    return model.eval(), reader.from_pretrained(name)


def their_logprobs(model, ids):
    with torch.no_grad():
        return model(torch.tensor([ids])).logits[0].log_softmax(-1).numpy()


def our_logprobs(model, ids):
    logits = unembed(model.transformer, forward(model.transformer, as_batch(ids))[0])
    return torch.from_numpy(logits).log_softmax(-1).numpy()
