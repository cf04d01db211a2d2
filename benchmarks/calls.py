"""The wide benchmark's jobs that need a model. Each has a process, and so a peak, of its own."""

import json
import sys
import time
import warnings
from pathlib import Path
from statistics import fmean

from measure import median_seconds, serve

import gptcli
from gptcli.checkpoint.loading import load_model
from gptcli.errors import GptError
from gptcli.model.cache import cache_bytes
from gptcli.model.parameters import weight_shapes
from gptcli.text.tokens import shared_start


def sizes(name: str) -> dict[str, int]:
    model = load_model(name)
    config = model.config
    matrices = [s for n, s in weight_shapes(config).items() if n.startswith("blocks") and s[1:]]
    return {
        "blocks": sum(rows * columns for rows, columns in matrices),
        "output": config.vocab_size * config.width,
        "bytes_each": model.transformer.weights["embed.weight"].itemsize,
        "attention": 4 * config.layers * config.heads * config.head_width,
        "cache": cache_bytes(config, 1),
        "context": config.context,
        "causal": config.causal,
    }


def start(name: str, corpus: str, tokens: str) -> int:
    """How many characters the corpus's first tokens take."""
    text = Path(corpus).read_text(encoding="utf-8")[: 20 * int(tokens)]
    return load_model(name).tokenizer.split(text).spans[int(tokens)][0]


def count(name: str, path: str, texts: str) -> int:
    parts = Path(path).read_text(encoding="utf-8").split("\n", int(texts) - 1)
    return sum(map(len, load_model(name).tokenizer.encode_many(parts)))


def pair_lengths(name: str, path: str) -> dict[str, float]:
    """Their number, and their mean tokens: in all, and from the first difference on."""
    model, lines = gptcli.load(name, bos=True), Path(path).read_text(encoding="utf-8").splitlines()
    pairs = [model.encode([x["clean"], x["corrupt"]]) for x in map(json.loads, lines)]
    length = fmean(len(clean) for clean, _ in pairs)
    shared = fmean(shared_start(*pair) for pair in pairs)
    return {"count": len(pairs), "length": length, "tail": length - shared}


def seconds(name: str, call: str, path: str, new_tokens: str) -> float:
    """With the model loaded. A call that takes under three seconds is timed again, once warm."""
    model, text = gptcli.load(name), Path(path).read_text(encoding="utf-8")
    job = {
        "attend": lambda: model.attend(text, heads=[0]),
        "activations": lambda: model.activations(text, "*.resid_post"),
        "generate": lambda: model.generate(text, max_tokens=int(new_tokens), ignore_eos=True),
        "embed_many": lambda: model.embed(text.split("\n")),
        "generate_many": lambda: model.generate_many(
            text.split("\n"), max_tokens=4, ignore_eos=True
        ),
    }.get(call, lambda: getattr(model, call)(text))
    started = time.perf_counter()
    job()
    first = time.perf_counter() - started
    return first if first > 3 else median_seconds(job, 3 if first < 1 else 1)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    try:
        serve(globals())
    except GptError as error:
        sys.exit(f"Error: {error}")
