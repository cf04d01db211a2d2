"""Which of a conversation's tokens the assistant writes. The chat template decides."""

import json
from dataclasses import dataclass

from gptcli.errors import GptError
from gptcli.text.chat import Message, encode_chat, has_chat_template, render_chat
from gptcli.text.conversations import Example
from gptcli.text.tokenizer import Tokenizer
from gptcli.text.tokens import shared_start

# It needs no new token, so any model can learn it. END is the end-of-text token.
_PLAIN_TEMPLATE = (
    "{{ END }}{% for message in messages %}"
    "{{ message.role | capitalize }}{{ ':\\n' }}{{ message.content }}"
    "{{ END if message.role == 'assistant' else '\\n' }}"
    "{% endfor %}{% if add_generation_prompt %}{{ 'Assistant:\\n' }}{% endif %}"
)
_MOST_UNSHARED = 8  # tokens that a template may add to prompt a reply, but not to a past one


@dataclass(frozen=True)
class Transcript:
    ids: list[int]
    answers: list[range]  # the positions of each answer's tokens, and of the one that ends it

    def __len__(self) -> int:
        """Up to the end of the last answer, since nothing after it matters."""
        return self.answers[-1].stop


def give_template(tokenizer: Tokenizer) -> bool:
    """Whether it had none."""
    if has_chat_template(tokenizer):
        return False
    end = tokenizer.named("eos_token") if tokenizer.named_id("eos_token") is not None else None
    if not (end := end or tokenizer.backend.id_to_token(tokenizer.start_id or 0)):
        raise GptError("This tokenizer has no end-of-text token with which to end an answer.")
    template = _PLAIN_TEMPLATE.replace("END", json.dumps(end))
    tokenizer.settings = {**tokenizer.settings, "chat_template": template}
    return True


def plainly(example: Example) -> str:
    """The text that the plain template makes, for a tokenizer to be learned from."""
    return "".join(f"{m['role'].capitalize()}:\n{m['content']}\n" for m in example.messages)


class Transcriber:
    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer = tokenizer
        trial = [Message(role="user", content="?"), Message(role="assistant", content="\ufdd1")]
        after = render_chat(tokenizer, trial).rpartition("\ufdd1")[2]
        found = [(after.index(s), token) for s, token in tokenizer.specials.items() if s in after]
        if not found:
            raise GptError(
                "This model's chat template does not end an answer with a special token."
            )
        self.end_id = min(found)[1]

    def __call__(self, example: Example) -> Transcript:
        """An answer is all that follows the template's prompt for it, up to its end token."""
        messages, answers = example.messages, []
        try:
            ids = encode_chat(self._tokenizer, messages, reply=False)
            prompts = [
                encode_chat(self._tokenizer, messages[:n], reply=True) for n in example.answers
            ]
        except GptError as error:
            raise example.error(error.message.rstrip(".")) from None
        for prompt in prompts:
            start = max(shared_start(prompt, ids), 1)
            if len(prompt) - start > _MOST_UNSHARED or self.end_id not in ids[start:]:
                raise example.error("the chat template changes or drops some of these turns")
            answers.append(range(start, ids.index(self.end_id, start) + 1))
        return Transcript(ids, answers)
