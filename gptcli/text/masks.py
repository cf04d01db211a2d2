"""Texts with gaps for an encoder to fill: "Paris is the [MASK] of France."."""

import re

from gptcli.errors import GptError
from gptcli.text.stretches import Span
from gptcli.text.tokenizer import Tokenizer
from gptcli.text.tokens import Encoded, Tokens, encoded

MASK = "[MASK]"  # understood for every model, beside its own spelling


def mask_token(tokenizer: Tokenizer) -> tuple[str, int]:
    """The model's own spelling, and its id."""
    for spelling in filter(None, (tokenizer.named("mask_token"), MASK, "<mask>")):
        if (token := tokenizer.backend.token_to_id(spelling)) is not None:
            return spelling, token
    raise GptError("This model's tokenizer has no mask token.")


def with_masks(tokenizer: Tokenizer, text: str) -> str:
    """Each mask becomes its token. Any other special spelling is read as it is in any text."""
    spelling, mask = mask_token(tokenizer)
    gaps = [m.span() for m in re.finditer(f"{re.escape(spelling)}|{re.escape(MASK)}", text)]
    if not gaps or isinstance(text, Encoded):
        return text
    ids, ending = tokenizer.added_around()
    spans: list[Span | None] = [None] * len(ids)
    start = 0
    for gap in [*gaps, None]:
        # The space before a mask belongs to the hidden word, as in the token " capital".
        for stretch in tokenizer.encode_long(
            [text[start : gap[0]].rstrip() if gap else text[start:]]
        ):
            ids += stretch.ids
            spans += [
                (start + stretch.origin + a, start + stretch.origin + b) for a, b in stretch.spans
            ]
        if gap:
            ids, spans, start = [*ids, mask], [*spans, gap], gap[1]
    ids, spans = ids + ending, spans + [None] * len(ending)
    return encoded(Tokens(text, ids, tokenizer.labels(ids), spans))
