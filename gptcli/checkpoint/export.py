"""The files that take a model to llama.cpp and Ollama."""

import re
import shlex
from dataclasses import dataclass
from pathlib import Path

from gptcli.checkpoint.gguf import Quantization, write_gguf
from gptcli.checkpoint.loading import Checkpoint
from gptcli.checkpoint.modelfile import modelfile_text, write_modelfile
from gptcli.errors import GptError, note
from gptcli.files import replacing


@dataclass(frozen=True)
class Export:
    gguf: Path
    modelfile: Path | None  # None if Ollama could not follow the chat template

    @property
    def ollama_create(self) -> str | None:
        """The shell command that adds the model to Ollama, under a name that Ollama allows."""
        if not self.modelfile:
            return None
        name = re.sub(r"[^\w.-]+", "-", self.gguf.stem, flags=re.ASCII).strip(".-")[:80] or "model"
        return shlex.join(["ollama", "create", name, "-f", str(self.modelfile)])


def export(model: Checkpoint, path: Path, quantize: Quantization | None) -> Export:
    with replacing(path) as scratch:
        write_gguf(model, scratch, quantize)
    try:
        text = modelfile_text(model, path)
    except GptError as error:  # llama.cpp reads Jinja, so the GGUF file is of use by itself
        note(f"No Modelfile is written for Ollama. {error.message}")
        return Export(path, None)
    return Export(path, write_modelfile(text, path))
