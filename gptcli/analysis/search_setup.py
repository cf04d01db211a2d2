"""Telling whether the vectors in a search index are those that this model would give."""

import hashlib
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from gptcli.analysis.search_files import digest_of, stamped
from gptcli.analysis.search_index import Entry, SearchIndex
from gptcli.checkpoint.folder import Folder
from gptcli.checkpoint.loading import Checkpoint
from gptcli.engine.ops import widened
from gptcli.errors import note

_METHOD = 1  # raise it when passages are cut or embedded in another way
_MODEL_FILES = (".safetensors", ".json", ".txt", ".model")
_RUN_FILES = ("resume.safetensors", "history.safetensors", "run.json")  # no vector depends on these


def choose_setup(
    index: SearchIndex, name: Path, model: Checkpoint, options: Mapping[str, Any]
) -> None:
    """Each model has its own vectors in the index, so a forgotten -m destroys nothing."""
    given = {key: x for key, x in sorted(options.items()) if x is not None and x is not False}
    given = {key: x for key, x in given.items() if x not in ("float32", [])}
    # The weights in memory count too: their file may have been replaced since they were read.
    sample = widened(model.transformer.weights["blocks.0.attn.out.weight"])[0].tolist()
    setup = digest_of(repr([_METHOD, given, sample, *_model_digests(model.folder, index)]))
    index.setup, others = setup, index.setups()
    if setup in others:
        return
    description = ", ".join([ascii(model.name)[1:-1], *(f"{k}={x!r}" for k, x in given.items())])
    if others:
        listed = "; ".join(dict.fromkeys(others.values()))
        note(
            f"{name} has the vectors of another model or of other options ({listed}), so the "
            "files are embedded again."
        )
    index.add_setup(os.fsencode(model.folder.path.resolve()), description)


def _model_digests(folder: Folder, index: SearchIndex) -> Iterator[str]:
    """Of a model's files. The index remembers them, since weights take seconds to read."""
    known = index.files()
    for each in folder.with_bases():
        # A sentence model keeps its later steps in folders such as 1_Pooling.
        for path in sorted([*each.path.glob("*"), *each.path.glob("[0-9]_*/*")]):
            if path.suffix not in _MODEL_FILES or path.name in _RUN_FILES or not path.is_file():
                continue
            file = stamped(path.name, str(path.resolve()), path.stat())
            if not file.is_as_in(known):
                with path.open("rb") as stream:
                    digest = hashlib.file_digest(stream, "sha256").hexdigest()
                known[file.path] = Entry(file.stamp, digest, 0)
                index.add([], [(file.path, known[file.path])])
            yield known[file.path].digest
