"""A conversation as the model's own chat template spells it."""

import atexit
import json
import re
import subprocess
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from subprocess import DEVNULL, PIPE
from typing import TypedDict

from gptcli.cores import after_fork
from gptcli.errors import GptError
from gptcli.text.tokenizer import Tokenizer

_PRIVATE_USE = range(0xF0000, 0x110000)  # code points to which Unicode gives no meaning
_MOST_ADDED = 10**6  # characters that a template may add to the messages
_ONE_AT_A_TIME = threading.Lock()


class Message(TypedDict):
    role: str
    content: str


def encode_chat(
    tokenizer: Tokenizer, messages: Sequence[Message], *, reply: bool | None = None
) -> list[int]:
    """Only the template can write special tokens."""
    used = set("".join(message["content"] for message in messages))
    cut = next((c for c in map(chr, _PRIVATE_USE) if c not in used), "\0")
    if tokenizer.specials and not tokenizer.allow_special:
        # Each special spelling in a message gets a cut inside, and the parts are encoded apart.
        spelled = re.compile("|".join(map(re.escape, tokenizer.specials)))
        messages = [
            {**m, "content": spelled.sub(lambda s: s[0][0] + cut + s[0][1:], m["content"])}
            for m in messages
        ]
    parts = render_chat(tokenizer, messages, reply=reply).split(cut)
    return [token for ids in tokenizer.encode_bare(parts, special=True) for token in ids]


def has_chat_template(tokenizer: Tokenizer) -> bool:
    return bool(tokenizer.settings.get("chat_template"))


def chat_template(tokenizer: Tokenizer) -> str:
    template = tokenizer.settings.get("chat_template")
    if isinstance(template, list):  # several, by name
        template = next((t.get("template") for t in template if t.get("name") == "default"), None)
    if not isinstance(template, str):
        raise GptError("This model has no chat template. Drop --chat, or try -m smollm2.")
    return template


def render_chat(
    tokenizer: Tokenizer, messages: Sequence[Message], *, reply: bool | None = None
) -> str:
    """`reply` adds the start of the assistant's turn. By default it does if none comes last."""
    source = chat_template(tokenizer)
    roles = ("bos_token", "eos_token", "pad_token", "unk_token")
    names = {role: spelling for role in roles if (spelling := tokenizer.named(role))}
    given = {
        "messages": messages,
        "add_generation_prompt": messages[-1]["role"] != "assistant" if reply is None else reply,
        "tools": None,
        "documents": None,
    }
    request = json.dumps([source, given | names])
    with _ONE_AT_A_TIME:
        worker = _worker()
        assert worker.stdin and worker.stdout
        try:
            print(request, file=worker.stdin, flush=True)
            answer = json.loads(worker.stdout.readline(2 * len(request) + _MOST_ADDED))
        except BaseException as error:  # it would answer the next request with this one's rest
            _stop(worker)
            _worker.cache_clear()
            if not isinstance(error, ValueError | OSError):
                raise
            answer = {"error": "it took too much time or memory"}
    if "error" in answer:
        raise GptError(f"The model's chat template failed: {answer['error'][:200]}")
    return str(answer["text"])


@cache
def _worker() -> subprocess.Popen[str]:
    # -P keeps the current directory, which may be a model's folder, off the import path.
    command = [sys.executable, "-P", str(Path(__file__).with_name("template_worker.py"))]
    worker = subprocess.Popen(command, stdin=PIPE, stdout=PIPE, stderr=DEVNULL, text=True)
    atexit.register(_stop, worker)
    return worker


def _forget_worker() -> None:
    """It answers the parent, and must outlive this process."""
    global _ONE_AT_A_TIME
    _ONE_AT_A_TIME = threading.Lock()
    atexit.unregister(_stop)
    _worker.cache_clear()


after_fork(_forget_worker)


def _stop(worker: subprocess.Popen[str]) -> None:
    with suppress(OSError), worker:
        worker.kill()
