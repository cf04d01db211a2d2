"""The Modelfile from which `ollama create` makes a model."""

from itertools import count
from pathlib import Path

from gptcli.checkpoint.gguf_vocabulary import end_tokens
from gptcli.checkpoint.go_template import go_template
from gptcli.checkpoint.loading import Checkpoint
from gptcli.errors import GptError, note
from gptcli.files import replacing
from gptcli.text.chat import has_chat_template


def modelfile_text(model: Checkpoint, gguf: Path) -> str:
    if not gguf.name.isprintable():
        raise GptError(f"Ollama cannot read the name {gguf.name!r}.")
    tokenizer = model.tokenizer
    template = go_template(tokenizer) if has_chat_template(tokenizer) else "{{ .Prompt }}"
    # A stop word is matched as text, so an ordinary token could also stop the words that hold it.
    spellings = {token: spelling for spelling, token in tokenizer.specials.items()}
    stops = [spellings[token] for token in end_tokens(model) if token in spellings]
    lines = [
        f"FROM ./{gguf.name}",
        f'TEMPLATE """{template}"""',
        *(f'PARAMETER stop "{stop}"' for stop in stops if stop.isprintable() and '"' not in stop),
        "PARAMETER repeat_penalty 1",  # Ollama's default of 1.1 would change even greedy answers
    ]
    return "\n".join(lines) + "\n"


def write_modelfile(text: str, gguf: Path) -> Path:
    """As NAME.Modelfile. One that differs may have been edited, so it stays, and this is NAME.2."""
    contents, usual = text.encode(), gguf.with_suffix(".Modelfile")
    path, numbers = usual, count(2)
    while path.exists() and not _holds(path, contents):
        path = gguf.with_suffix(f".{next(numbers)}.Modelfile")
    if path != usual:
        note(f"{usual} differs from this model's, and is left as it is. The new one is {path}.")
    if not path.exists():
        with replacing(path) as scratch:
            scratch.write_bytes(contents)
    return path


def _holds(path: Path, contents: bytes) -> bool:
    try:
        return path.stat().st_size == len(contents) and path.read_bytes() == contents
    except OSError:
        return False
