"""The same jobs done with other tools. Each imports only what its user would."""

import time
from pathlib import Path

from measure import median_seconds, serve

GPT2, SMOLLM2 = "openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"
MINILM = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"


def _load(name: str, dtype: str = "float32", **options: str) -> tuple:
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    torch.set_grad_enabled(False)
    return AutoModelForCausalLM.from_pretrained(
        name, dtype=dtype, **options
    ), AutoTokenizer.from_pretrained(name)


def has_bfloat16() -> bool:
    """Whether the processor multiplies bfloat16 itself. Emulated, it is many times slower."""
    import torch

    wide = torch.ones(512, 512)
    narrow = wide.bfloat16()
    return median_seconds(lambda: narrow @ narrow, 9) < median_seconds(lambda: wide @ wide, 9)


def attend(text: str) -> float:
    model, tokenizer = _load(GPT2, attn_implementation="eager")
    layers = model(**tokenizer(text, return_tensors="pt"), output_attentions=True).attentions
    return float(sum(layers).mean())


def transformers_speeds(kind: str) -> dict[str, float]:
    model, tokenizer = _load(SMOLLM2, kind)
    ids = tokenizer(Path("prompt.txt").read_text(encoding="utf-8"), return_tensors="pt").input_ids[
        :, :512
    ]
    prefill = median_seconds(lambda: model(ids, logits_to_keep=1))
    batch = ids[:, :8].repeat(8, 1)
    samples = median_seconds(
        lambda: model.generate(batch, min_new_tokens=32, max_new_tokens=32, do_sample=True), 1
    )
    return {"prefill": 512 / prefill, "samples": 8 * 32 / samples}


def llama_cpp_speeds(kind: str) -> dict[str, float]:
    import llama_cpp

    from gptcli.cores import thread_count

    gguf = "smollm2.gguf"
    if kind == "int8":
        options = llama_cpp.llama_model_quantize_default_params()
        options.ftype = llama_cpp.LLAMA_FTYPE_MOSTLY_Q8_0
        llama_cpp.llama_model_quantize(gguf.encode(), (gguf := f"{gguf}.q8").encode(), options)
    model = llama_cpp.Llama(
        gguf, n_ctx=1024, n_threads=thread_count(), n_threads_batch=thread_count(), verbose=False
    )
    ids = model.tokenize(Path("prompt.txt").read_bytes())[:512]

    def decode() -> float:  # with no sampling at all, which favours the peer
        model.reset()
        model.eval(ids[:8])
        started = time.perf_counter()
        for token in ids[8:136]:
            model.eval([token])
        return 128 / (time.perf_counter() - started)

    return {
        "decode": sorted(decode() for _ in range(5))[2],
        "prefill": 512 / median_seconds(lambda: (model.reset(), model.eval(ids))),
    }


def tiktoken_count(path: str) -> dict[str, float]:
    """With GPT-2's vocabulary from the same cache. Only the encoding is timed."""
    import json

    import tiktoken
    from tiktoken_ext.openai_public import r50k_pat_str

    from gptcli.checkpoint.locate import locate
    from gptcli.text.tokenizer import BYTE_OF

    vocabulary = json.loads(locate("gpt2").file("tokenizer.json").read_bytes())["model"]["vocab"]
    ranks = {bytes(map(BYTE_OF.get, piece)): rank for piece, rank in vocabulary.items()}
    encoding = tiktoken.Encoding(
        "gpt2", pat_str=r50k_pat_str, mergeable_ranks=ranks, special_tokens={}
    )
    text, started = Path(path).read_text(encoding="utf-8"), time.perf_counter()
    return {"count": len(encoding.encode_ordinary(text)), "seconds": time.perf_counter() - started}


def embed_lines(path: str, precision: str) -> float:
    from sentence_transformers import SentenceTransformer

    model = SentenceTransformer(MINILM, model_kwargs={"dtype": precision})
    lines = Path(path).read_text(encoding="utf-8").splitlines()
    model.encode(lines[:32])
    started = time.perf_counter()
    model.encode(lines)
    return len(lines) / (time.perf_counter() - started)


def patch_heads(clean: str, corrupt: str) -> float:
    """The usual loop: one forward pass with a hook for each head."""
    model, tokenizer = _load(GPT2)
    good, bad = (tokenizer(text, return_tensors="pt") for text in (clean, corrupt))
    outputs, kept = [block.attn.c_proj for block in model.transformer.h], {}
    hooks = [
        each.register_forward_pre_hook(lambda m, x: kept.update({m: x[0].clone()}))
        for each in outputs
    ]
    model(**good)
    for hook in hooks:
        hook.remove()
    started = time.perf_counter()
    for output in outputs:
        for head in range(12):

            def swap(
                module: object, inputs: tuple, at: slice = slice(64 * head, 64 * head + 64)
            ) -> None:
                inputs[0][..., at] = kept[module][..., at]

            with output.register_forward_pre_hook(swap):
                model(**bad, logits_to_keep=1)
    return time.perf_counter() - started


if __name__ == "__main__":
    serve(globals())
