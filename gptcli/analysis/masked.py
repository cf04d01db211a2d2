"""Where an encoder is asked to predict, and which token a user's word is in that place."""

from gptcli.checkpoint.loading import CHARACTERS_A_TOKEN, Checkpoint
from gptcli.errors import UsageError, check_index, note
from gptcli.text.lines import described
from gptcli.text.masks import MASK, mask_token, with_masks
from gptcli.text.tokens import Tokens
from gptcli.text.words import in_a_sentence


def read_masked(model: Checkpoint, text: str, *, needed: bool = True) -> tuple[Tokens, list[int]]:
    """The tokens, and the positions of the masks among them."""
    is_too_long = len(text) > CHARACTERS_A_TOKEN * model.config.context  # `read` refuses it
    tokens = model.read(text if is_too_long else with_masks(model.tokenizer, text))
    spelling, mask = mask_token(model.tokenizer)
    positions = [at for at, token in enumerate(tokens.ids) if token == mask]
    if needed and not positions:
        raise UsageError(
            f"{model.name} is an encoder: it fills a gap, and {described(text)} has none. Write "
            f"{' or '.join(dict.fromkeys([MASK, spelling]))} in place of a word."
        )
    return tokens, positions


def token_at(model: Checkpoint, tokens: Tokens, position: int, word: str | int) -> int:
    """The token that spells a word in this place. If it takes several, the first."""
    tokenizer = model.tokenizer
    if isinstance(word, int):
        return check_index("token", word, tokenizer.vocab_size)
    is_piece = word in tokenizer.specials or word.startswith("##")  # as the tables spell them
    if is_piece and (token := tokenizer.backend.token_to_id(word)) is not None:
        return int(token)
    start, _ = tokens.spans[position] or (0, 0)
    is_spaced = tokens.text[max(start - 1, 0) : start].isspace()
    (ids,) = tokenizer.encode_bare([in_a_sentence(tokenizer, word) if is_spaced else word])
    if not (word and ids):
        raise UsageError(f"{word!r} is not a token.")
    if len(ids) > 1:
        labels = tokenizer.labels(ids)
        note(f"{word!r} is {labels}, and a mask hides one token, so the first stands for it.")
    return ids[0]
