"""Tokens to draw at random, where an experiment needs input that means nothing."""

import numpy as np

from gptcli.arrays import Ids
from gptcli.text.tokenizer import Tokenizer

_COMMON = 20_000


def common_tokens(tokenizer: Tokenizer) -> Ids:
    """Vocabularies list commoner tokens first. The rarest were seldom trained, and behave oddly."""
    common = np.arange(min(tokenizer.vocab_size, _COMMON))
    return np.setdiff1d(common, list(tokenizer.specials.values()))


def substitutes(tokenizer: Tokenizer, ids: Ids, count: int, seed: int) -> Ids:
    """[count, time]: random tokens, each unlike the token of `ids` at its position."""
    common = common_tokens(tokenizer)
    drawn = np.random.default_rng(seed).integers(len(common), size=(len(ids), count)).T
    return np.where(common[drawn] == ids, common[drawn - 1], common[drawn])
