"""A conversation as the model's own chat template spells it."""

import json
import re
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from typing import Any, NoReturn, TypedDict

from jinja2.exceptions import SecurityError
from jinja2.runtime import Context
from jinja2.sandbox import ImmutableSandboxedEnvironment

from gptcli.errors import GptError
from gptcli.text.tokenizer import Tokenizer

_BREAK = "\ufdd0"  # a code point that Unicode reserves for a program's internal use
_SECONDS = 2.0
_LARGEST = 10**7


class Message(TypedDict):
    role: str
    content: str


def encode_chat(tokenizer: Tokenizer, messages: Sequence[Message]) -> list[int]:
    """Ids up to the start of the reply. Only the template can write special tokens."""
    if tokenizer.specials and not tokenizer.allow_special:
        # Each special spelling in a message gets a break inside, and the parts are encoded apart.
        spelled = re.compile("|".join(map(re.escape, tokenizer.specials)))
        messages = [
            {**m, "content": spelled.sub(lambda s: s[0][0] + _BREAK + s[0][1:], m["content"])}
            for m in messages
        ]
    parts = _render(tokenizer, messages).split(_BREAK)
    return [token for ids in tokenizer.encode_bare(parts, special=True) for token in ids]


def chat_template(tokenizer: Tokenizer) -> str:
    template = tokenizer.settings.get("chat_template")
    if isinstance(template, list):  # several, by name
        template = next((t.get("template") for t in template if t.get("name") == "default"), None)
    if not isinstance(template, str):
        raise GptError("This model has no chat template. Drop --chat, or try -m smollm2.")
    return template


def _render(tokenizer: Tokenizer, messages: Sequence[Message]) -> str:
    source = chat_template(tokenizer)
    roles = ("bos_token", "eos_token", "pad_token", "unk_token")
    names = {role: spelling for role in roles if (spelling := tokenizer.named(role))}
    try:
        template = _Sandbox().from_string(source)
        with _deadline():
            return template.render(messages=messages, add_generation_prompt=True, **names)
    except Exception as error:  # a template is a stranger's program: it can fail in any way
        raise GptError(f"The model's chat template failed: {error or repr(error)}") from None


class _Sandbox(ImmutableSandboxedEnvironment):
    """The environment that templates expect from transformers, with bounds on sizes."""

    intercepted_binops = frozenset({"*", "**", "+"})

    def __init__(self) -> None:
        super().__init__(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        self.filters["tojson"] = lambda x, **how: json.dumps(x, **{"ensure_ascii": False, **how})
        self.globals["raise_exception"] = _refuse
        self.globals["strftime_now"] = lambda layout: datetime.now().strftime(layout)

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        a, b = (abs(x) if isinstance(x, int | float) else len(x) for x in (left, right))
        size = a + b if operator == "+" else a * b if operator == "*" else a ** min(b, 64)
        if size > _LARGEST:
            _refuse("it builds a value that is too large")
        return super().call_binop(context, operator, left, right)


def _refuse(reason: str) -> NoReturn:
    raise SecurityError(reason)


@contextmanager
def _deadline() -> Iterator[None]:
    """Jinja's sandbox lets a template loop for ever, so the clock is read at each line."""
    end, earlier = time.monotonic() + _SECONDS, sys.gettrace()

    def watch(*_: Any) -> Any:
        return watch if time.monotonic() < end else _refuse(f"it ran for over {_SECONDS:.0f} s")

    sys.settrace(watch)
    try:
        yield
    finally:
        sys.settrace(earlier)
