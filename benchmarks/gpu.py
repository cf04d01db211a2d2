"""The two GPU rows of docs/gpu.md: `python benchmarks/gpu.py CORPUS [quality] [steps]`."""

import contextlib
import statistics
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from measure import GPT, script, timed

import gptcli

TARGET, BATCH = 2.12, 32


def quality(corpus: Path) -> None:
    """Whole processes. A peer that never reaches the target is timed to its best figure."""
    data = corpus.read_bytes()
    Path("first.txt").write_bytes(data[: (cut := len(data) * 9 // 10)])
    Path("last.txt").write_bytes(data[cut:])
    for mode in ("plain", "compiled"):
        started = time.time()
        best = script("torch_gpu", "to_quality", corpus, TARGET, mode).json
        seconds = best["clock"] - started
        print(f"nanoGPT, {mode}: {best['bits_per_byte']:.3f} bits per byte in {seconds:.1f} s")
    for flags in (["--steps", 200], ["--steps", 300], []):
        arguments = ["first.txt", "--val", "last.txt", "--device", "cuda", "--json", *flags]
        run = timed(*GPT, "train", *arguments, runs=3)
        figure = f"{run.json['val_bits_per_byte']:.3f} bits per byte"
        print(f"gpt train {' '.join(map(str, flags))}: {figure} in {run.seconds:.1f} s")


def steps(_: Path) -> None:
    """Made-up words, of Zipf's frequencies, fill GPT-2's vocabulary."""
    words = np.random.default_rng(0).zipf(1.05, 1_500_000) % 50_302
    Path("words.txt").write_text(" ".join(f"w{n}" for n in [*words, *range(50_302)]))
    peer = script("torch_gpu", "steps", BATCH).json["tokens_per_second"]
    print(f"PyTorch, compiled: {peer:,.0f} tokens/s")
    for optimizer, compiled in (("adamw", True), ("muon", True), ("adamw", False)):
        speed = BATCH * 1024 / _step_seconds(optimizer, compiled)
        print(f"gpt, {optimizer}, {compiled=}: {speed:,.0f} tokens/s, {speed / peer:.2f}×")


def _step_seconds(optimizer: str, compiled: bool) -> float:
    times: list[float] = []
    gptcli.train(
        "words.txt",
        preset="gpt2",
        layers=12,
        heads=12,
        width=768,
        context=1024,
        tokenizer="word",
        vocab_size=50_304,
        batch=BATCH,
        steps=50,
        dropout=0,
        optimizer=optimizer,
        device="cuda",
        compile=compiled,
        progress=lambda _: times.append(time.perf_counter()),
    )
    return statistics.median(np.diff(times))


if __name__ == "__main__":
    corpus = Path(sys.argv[1]).absolute()
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        for part in sys.argv[2:] or ("quality", "steps"):
            {"quality": quality, "steps": steps}[part](corpus)
