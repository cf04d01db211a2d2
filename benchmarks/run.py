"""Time gpt beside its peers, on the same cores in the same run. Prints Markdown.

The quality targets are for tinyshakespeare.txt. Close other programs first.
"""

import argparse
import contextlib
import json
import os
import random
import statistics
import tempfile
from dataclasses import replace
from functools import cache
from pathlib import Path

import floor
from floor import Work, floor_of
from measure import GPT, Timing, busy_cores, in_turns, script, timed

CLEAN = "When John and Mary went to the old shops, John gave the bag to"
SHORT = "sono andato a pesca"
LORA_STEPS = 16
IG_STEPS = 5


def row(work: str, ours: object, peer: object = "", ratio: float = 0, limit: str = "") -> None:
    print(
        f"| {work} | {ours} | {peer} | {f'{ratio:.2f}×' if ratio else ''} | {limit} |", flush=True
    )


def rates(
    work: str, ours: float, peer: float, who: str, most: float = 0, unit: str = "tokens/s"
) -> None:
    """`most` is the rate that the machine's limits allow. They are measured in float32 alone."""
    limit = f"{most:,.0f}: gpt {ours / most:.0%}, peer {peer / most:.0%}" if most else ""
    row(work, f"{ours:,.0f} {unit}", f"{who} {peer:,.0f}", ours / peer, limit)


def train(*flags: object) -> Timing:
    return timed(*GPT, "train", *flags, "--json")


@cache
def baseline(corpus: Path) -> float:
    """B: 2,000 times the median of 400 steps. `torch_training.py CORPUS` runs all 2,000."""
    seconds = script("torch_training", corpus, "--steps", 400).json["B"]
    row("B, nanoGPT's CPU recipe in PyTorch", "", f"{seconds:.1f} s")
    return seconds


@cache
def precisions() -> list[str]:
    """Those in which PyTorch is worth timing here."""
    return ["float32", "bfloat16"] if script("peers", "has_bfloat16").json else ["float32"]


def limits(corpus: Path) -> None:
    best = floor.limits()
    row("The machine's limits", f"{best['gflops']:.0f} GFLOP/s, {best['bandwidth']:.0f} GB/s")


def quality(corpus: Path) -> None:
    """On the customary last tenth."""
    data = corpus.read_bytes()
    Path("first.txt").write_bytes(data[: (cut := len(data) * 9 // 10)])
    Path("last.txt").write_bytes(data[cut:])
    for name, share in (("⅔ B", 2 / 3), ("⅓ B", 1 / 3), ("B / 5", 1 / 5), ("B / 8", 1 / 8)):
        run = train("first.txt", "--val", "last.txt", "--time", round(share * baseline(corpus), 1))
        row(f"Train for {name}", f"{run.json['val_bits_per_byte']:.3f} bits per byte; {run}")


def steps(corpus: Path) -> None:
    small = {"layers": 4, "heads": 4, "width": 128, "context": 64, "batch": 12, "steps": 150}
    large = {"layers": 6, "heads": 6, "width": 384, "context": 256, "batch": 8, "steps": 8}
    for shape, tokens in ((small, {"tokenizer": "char"}), (large | {"vocab_size": 4096}, {})):
        settings = shape | tokens | {"preset": "gpt2", "optimizer": "adamw"}
        flags = [f"--{name.replace('_', '-')}={value}" for name, value in shape.items()]
        torch = ["torch_training", corpus, *flags, "--bias", *([] if tokens else ["--compile"])]
        rows, length = shape["batch"], shape["context"]
        for kind in precisions():
            is_exact = kind == "float32"  # otherwise gpt chooses, as it does for a user
            own = json.dumps(settings | {"precision": kind if is_exact else None})
            ours, peer = in_turns(
                ["ours", "steps", corpus, own], torch if is_exact else [*torch, f"--{kind}"]
            )
            least = floor_of("steps").seconds(Work(passes=3, logits="all"), rows, length)
            rates(
                f"Training step, {shape['layers']}×{shape['width']}{', float32' * is_exact}",
                rows * length / ours["step_seconds"],
                peer["tokens_per_second"],
                f"PyTorch {kind}",
                is_exact * rows * length / least,
            )


def tune(corpus: Path) -> None:
    """LoRA on SmolLM2 beside peft, on the conversations that lie in the corpus's folder."""
    data, test = (corpus.with_name(f"{name}.jsonl") for name in ("policies", "policies-test"))
    if missing := [path.name for path in (data, test) if not path.exists()]:
        row("LoRA beside peft", f"skipped: the corpus's folder has no {' or '.join(missing)}")
        return
    settings = {"from_": "smollm2", "lora": 16, "batch": 8, "steps": LORA_STEPS}
    ours, *peers = in_turns(
        ["ours", "steps", data, json.dumps(settings)],
        *(["peft_tuning", data, kind, "--steps", LORA_STEPS] for kind in precisions()),
    )
    kind, peer = min(zip(precisions(), peers, strict=True), key=lambda x: x[1]["step_seconds"])
    who, tokens = f"peft {kind}", peer["step_tokens"]  # all of each conversation's, for both
    work = "LoRA step, SmolLM2, rank 16, 8 conversations"
    rates(work, tokens / ours["step_seconds"], tokens / peer["step_seconds"], who)
    mine, theirs = ours["megabytes"], peer["megabytes"]
    row("Its peak memory", f"{mine:,.0f} MB", f"{who} {theirs:,.0f} MB", theirs / mine)

    def exact(model: str) -> str:
        score = timed(*GPT, "inspect", "score", "--chat", "-m", model, "-i", test, "--json").json
        return f"{sum(x['exact'] for x in score['answers'])} of {len(score['answers'])} exact"

    whole = train(data, "--from", "smollm2", "-o", "tuned")
    five_passes = script("peft_tuning", data, kind, "--output", "adapter")
    row(
        f"Learn {data.name}, whole process",
        f"{exact('./tuned')}; {whole}",
        f"{who}, five passes: {exact('./adapter')}; {five_passes}",
        five_passes.seconds / whole.seconds,
    )


def first_answer(corpus: Path) -> None:
    ours, peer = (
        timed(*GPT, "attend", "-m", "gpt2", SHORT, runs=7),
        script("peers", "attend", SHORT, runs=3),
    )
    row("First answer: `attend -m gpt2`", ours, f"transformers {peer}", peer.seconds / ours.seconds)
    row("`gpt --help`", timed(*GPT, "--help", runs=7))


def decoding(corpus: Path) -> None:
    Path("prompt.txt").write_text(corpus.read_text(encoding="utf-8")[:6000], encoding="utf-8")
    timed(*GPT, "export", "-m", "smollm2", "-o", "smollm2.gguf")
    kinds = ("bfloat16", "int8")
    exact, llama, rounded, llama_q8, torch = in_turns(
        *(
            job
            for kind in kinds
            for job in (["ours", "speeds", kind], ["peers", "llama_cpp_speeds", kind])
        ),
        ["peers", "transformers_speeds", "float32"],
    )
    stored = floor_of("smollm2")
    most = {
        "decode": 1 / stored.step(1, 8 + 64),
        "samples": 8 * 32 / stored.seconds(Work(new_tokens=31), 8, 8),
        "prefill": 512 / stored.seconds(Work(), 1, 512),
    }
    most_rounded = {"decode": 1 / replace(stored, bytes_each=1).step(1, 8 + 64)}
    for work, key, ours, peer, who in (
        ("Decode 128 tokens, SmolLM2", "decode", exact, llama, "llama.cpp"),
        ("The same, int8", "decode", rounded, llama_q8, "llama.cpp Q8_0"),
        ("8 samples at once", "samples", exact, torch, "transformers float32"),
        ("Prefill 512 tokens", "prefill", exact, torch, "transformers float32"),
        ("The same", "prefill", exact, llama, "llama.cpp"),
    ):
        rates(work, ours[key], peer[key], who, (most_rounded if ours is rounded else most)[key])
    if "bfloat16" in precisions():
        ours, peer = in_turns(
            ["ours", "prefill", "bfloat16"], ["peers", "transformers_speeds", "bfloat16"]
        )
        work = "The same, `--precision bfloat16`"
        rates(work, ours["prefill"], peer["prefill"], "transformers bfloat16")


def busy(corpus: Path) -> None:
    """While other programs keep one core, then every core, busy."""
    writing = ["Once upon a time", "-n", 128, "--ignore-eos"]
    jobs = {
        "Decode, SmolLM2": ["generate", "-m", "smollm2", *writing],
        "Decode, GPT-2": ["generate", "-m", "gpt2", *writing],
        "Train": ["train", corpus, "--steps", 200],
        "Fine-tune Pythia": ["train", corpus, "--from", "pythia-70m", "--steps", 6],
    }
    for count in sorted({1, os.cpu_count() or 1}):
        with busy_cores(count):
            for work, job in jobs.items():
                runs = [
                    [timed(*GPT, *job, *more, "--json").json for more in ([], ["--threads", 1])]
                    for _ in range(3)
                ]
                ours, alone = (
                    statistics.median(run["tokens_per_second"] for run in own)
                    for own in zip(*runs, strict=True)
                )
                row(
                    f"{work}, {count} busy",
                    f"{ours:,.0f} tokens/s",
                    f"`--threads 1` {alone:,.0f}",
                    ours / alone,
                )


def tokenizing(corpus: Path) -> None:
    """The corpus's words at random. One in ten is respelled, so that new words keep coming."""
    words, choice = corpus.read_text(encoding="utf-8").split(" "), random.Random(0)
    with Path("large.txt").open("w", encoding="utf-8") as file:
        while file.tell() < 50e6:
            drawn = choice.choices(words, k=10_000)
            file.write(
                " ".join(
                    w + choice.choice(words)[:2] if i % 10 == 0 else w for i, w in enumerate(drawn)
                )
            )
    ours, peer = (
        timed(*GPT, "tokenize", "-m", "gpt2", "-i", "large.txt"),
        script("peers", "tiktoken_count", "large.txt"),
    )
    if (
        int(timed(*GPT, "tokenize", "-m", "gpt2", "--count", "-i", "large.txt").last_line)
        != peer.json["count"]
    ):
        raise SystemExit("gpt and tiktoken disagree on the number of tokens.")
    row(
        "Tokenize 50 MB, GPT-2",
        ours,
        f"tiktoken {peer.json['seconds']:.2f} s, {peer.megabytes:.0f} MB",
        peer.json["seconds"] / ours.seconds,
    )


def embedding(corpus: Path) -> None:
    lines = [line[:200] for line in corpus.read_text(encoding="utf-8").splitlines() if line.strip()]
    Path("lines.txt").write_text("\n".join(lines[:3000]), encoding="utf-8")
    length = script("calls", "count", "minilm", "lines.txt", 3000).json / 3000
    most = 3000 / floor_of("minilm").seconds(Work(logits="none"), 3000, length)
    for kind in precisions():
        ours, peer = (script(x, "embed_lines", "lines.txt", kind).json for x in ("ours", "peers"))
        work, who = f"Embed 3,000 lines, MiniLM, {kind}", f"sentence-transformers {kind}"
        rates(work, ours, peer, who, most * (kind == "float32"), "lines/s")


def experiments(corpus: Path) -> None:
    for where, corrupt in (
        ("11th", CLEAN.replace("John gave", "Mary gave")),
        ("first", CLEAN.replace("When", "After")),
    ):
        ours = script("ours", "patch_heads", CLEAN, corrupt).json
        peer = script("peers", "patch_heads", CLEAN, corrupt).json
        row(
            f"Patch GPT-2's 144 heads, 15 tokens, differing at the {where}",
            f"{ours:.2f} s",
            f"PyTorch hooks {peer:.2f} s",
            peer / ours,
        )
    delays = script("ours", "explore", CLEAN).json
    row(
        "`explore` on GPT-2",
        ", ".join(f"{name} {1000 * seconds:.0f} ms" for name, seconds in delays.items()),
    )


def circuit(corpus: Path) -> None:
    """On the pairs that lie in the corpus's folder, against the arithmetic that EAP-IG needs."""
    if not (data := corpus.with_name("ioi.jsonl")).exists():
        row("Circuit", f"skipped: the corpus's folder has no {data.name}")
        return
    command = ["inspect", "circuit", "-m", "gpt2", "--bos", "--pairs", data, "--steps", IG_STEPS]
    ours, gpt2 = timed(*GPT, *command, runs=3), floor_of("gpt2")
    count, length, tail = script("calls", "pair_lengths", "gpt2", data).json.values()
    # The clean run, each step forward and back (the first is the corrupt run), and the circuit's.
    passes, once = Work(1 + 2 * IG_STEPS + 1, "none"), Work(logits="none")
    whole = gpt2.seconds(passes, count, length)
    least = gpt2.seconds(once, count, length - tail) + gpt2.seconds(passes, count, tail)
    row(
        f"Circuit of {data.name} in GPT-2, whole process",
        ours,
        limit=f"{least:.1f} s: gpt {least / ours.seconds:.0%}; "
        f"{whole:.1f} s if each pair's shared start ran in every pass",
    )


PARTS = {
    f.__name__: f
    for f in (
        limits,
        quality,
        steps,
        tune,
        first_answer,
        decoding,
        busy,
        tokenizing,
        embedding,
        experiments,
        circuit,
    )
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("parts", nargs="*", help=f"some of: {', '.join(PARTS)}")
    options = parser.parse_args()
    corpus = options.corpus.resolve()
    print("| Work | gpt | Peer | Ratio | The machine's limit |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        for name in options.parts or PARTS:
            PARTS[name](corpus)


if __name__ == "__main__":
    main()
