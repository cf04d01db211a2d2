"""Time every command, view and Python call on three models. Prints Markdown.

A cell is: seconds / peak MB of the process / share of the machine's limit.
"""

import argparse
import contextlib
import shlex
import sys
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import permutations
from pathlib import Path

from floor import Floor, Work, floor_of, limits
from measure import GPT, HERE, Refused, script, timed

SHORT, EXAMPLES = "il gatto e il", HERE.parent / "examples"
NEW_TOKENS = 32
STREAM, NEXT, EVERY = Work(logits="none"), Work(), Work(logits="all")
WRITING, FOUR_TOKENS = Work(new_tokens=NEW_TOKENS - 1), Work(new_tokens=3)

WITH_TEXT = {
    "tokenize": None,
    "tokenize --steps": None,
    f"generate -n {NEW_TOKENS} --ignore-eos": WRITING,
    "attend": STREAM,
    "attend --position 1": None,
    "attend --head 0.0 -o page.html": None,
    "attend --to e": STREAM,
    "embed": STREAM,
    "embed --tokens": None,
    "inspect next": NEXT,
    "inspect next --ablate 0.0": NEXT,
    "inspect score": EVERY,
    "inspect trace": NEXT,
    "inspect trace -o page.html": None,
    "inspect lens": NEXT,
    "inspect why --target a": None,  # it measures as many tokens as fit a fixed budget
    "inspect learn": Work(passes=4, logits="all"),
}
WITHOUT = [
    "inspect",
    "inspect positions",
    "inspect cost",
    "inspect heads",
    "inspect training",
    "inspect patch 'il re e' 'il re a' --target a",
    "inspect heads --head 1.0",
    "inspect why --pairs pairs.csv",
    "inspect why --pairs pairs.csv --ablate 1.0 --ablate-with pairs.csv",
    "inspect patch --pairs pairs.csv --to logits",
    "inspect circuit --pairs pairs.csv",
    "inspect neuron 1.7 -i examples/condominio",
    "inspect probe -i examples/pesca.csv",
    "inspect score --chat -i examples/campeggio.jsonl",
    "embed --search gatto -i examples/condominio",
    "embed --near gatto",
    "embed --analogy 're - uomo + donna'",
    "embed --map re uomo gatto",
    "export -o model.gguf",
    "export -o model.gguf --quantize q8_0",
]
CALLS = {
    "tokenize": None,
    "generate": WRITING,
    "attend": STREAM,
    "embed": STREAM,
    "next": NEXT,
    "score": EVERY,
    "lens": NEXT,
    "activations": STREAM,
}
WITH_LINES = {
    "tokenize": None,
    "embed -o vectors.npy": STREAM,
    "embed --search gatto": STREAM,
    "inspect next --top 1": NEXT,
    "inspect score": EVERY,
    "generate -n 4 --ignore-eos": FOUR_TOKENS,
}
CALLS_WITH_LINES = {"embed_many": STREAM, "generate_many": FOUR_TOKENS}


@dataclass(frozen=True)
class Case:
    """A model, and a file of one or more texts for it."""

    model: str
    floor: Floor
    path: Path
    texts: int
    tokens: int  # in all

    def command(self, words: str, work: Work | None) -> str:
        return cell(
            [*GPT, *shlex.split(words), "-m", self.model, "-i", self.path], self._least(work)
        )

    def call(self, name: str, work: Work | None) -> str:
        job = [
            sys.executable,
            HERE / "calls.py",
            "seconds",
            self.model,
            name,
            self.path,
            NEW_TOKENS,
        ]
        return cell(job, self._least(work), times_itself=True)

    def _least(self, work: Work | None) -> float:
        return self.floor.seconds(work, self.texts, self.tokens / self.texts) if work else 0


def cell(command: list[object], least: float = 0, *, times_itself: bool = False) -> str:
    """Run a command. `least` is the time that the machine's limits allow, if that is known."""
    try:
        run = timed(*command)
    except Refused:
        return "refused"
    seconds = run.json if times_itself else run.seconds
    share = f" / {least / seconds:.0%}" if least else ""
    return f"{seconds:.{2 if seconds >= 0.1 else 4}f} / {run.megabytes:,.0f}{share}"


def case(model: str, floor: Floor, texts: Iterable[str]) -> Case:
    """The texts are never held all at once: a child's peak memory starts at this process's."""
    with tempfile.NamedTemporaryFile("w", encoding="utf-8", dir=".", delete=False) as file:
        count = 0
        for text in texts:
            file.write(f"\n{text}" if count else text)
            count += 1
    tokens = script("calls", "count", model, file.name, count).json
    return Case(model, floor, Path(file.name), count, tokens)


def table(*header: str) -> None:
    print(f"\n| {' | '.join(header)} |\n{'|---' * len(header)}|")


def row(name: str, cells: Iterable[str]) -> None:
    print(f"| `{name}` | {' | '.join(cells)} |", flush=True)


def texts(floors: dict[str, Floor], options: argparse.Namespace) -> None:
    """A few tokens, and as many as leave room for the new ones."""
    cases = [
        case(model, floor, [text])
        for model, floor in floors.items()
        for tokens in [min(floor.context, options.tokens) - NEW_TOKENS]
        for long in [script("calls", "start", model, options.corpus, tokens)]
        for text in (SHORT, options.corpus.read_text(encoding="utf-8")[: long.json])
    ]
    header = [f"{each.model}, {each.tokens:,} tokens" for each in cases]
    table("Command", *header)
    for words, work in WITH_TEXT.items():
        row(words, (each.command(words, work) for each in cases))
    table("Python call", *header)
    for name, work in CALLS.items():
        row(name, (each.call(name, work) for each in cases))


def models(floors: dict[str, Floor], options: argparse.Namespace) -> None:
    pairs = (f"{a} e {b} e {a} e,{b} e {a} e {b} e,{b},{a}" for a, b in permutations("aeio", 2))
    Path("pairs.csv").write_text("\n".join(["clean,corrupt,target,versus", *pairs]))
    Path("examples").symlink_to(EXAMPLES)
    table("Command", *floors)
    for words in WITHOUT:
        row(words, (cell([*GPT, *shlex.split(words), "-m", model]) for model in floors))


def lines(floors: dict[str, Floor], options: argparse.Namespace) -> None:
    """One line of six words, and many."""
    words = options.corpus.read_text(encoding="utf-8").split()

    def line(number: int) -> str:
        start = number % (len(words) - 6)
        return " ".join(words[start : start + 6])

    cases = [
        case(model, floor, map(line, range(count)))
        for model, floor in floors.items()
        for count in (1, 100_000 if model == "demo" else options.lines)
    ]
    table("Lines", *(f"{each.model}, {each.texts:,}" for each in cases))
    for command, work in WITH_LINES.items():
        row(f"{command} --lines", (each.command(f"{command} --lines", work) for each in cases))
    for name, work in CALLS_WITH_LINES.items():
        row(name, (each.call(name, work) for each in cases))


PARTS = {part.__name__: part for part in (texts, models, lines)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=lambda name: Path(name).resolve())
    parser.add_argument("parts", nargs="*", help=f"some of: {', '.join(PARTS)}")
    parser.add_argument("--models", nargs="+", default=["demo", "gpt2", "smollm2"])
    parser.add_argument("--lines", type=int, default=1000, help="for each model but the demo")
    parser.add_argument("--tokens", type=int, default=2048, help="the most in a long text")
    options = parser.parse_args()
    print("Limits: {gflops:.0f} GFLOP/s and {bandwidth:.0f} GB/s.".format(**limits()))
    floors = {model: floor_of(model) for model in options.models}
    for model, floor in floors.items():
        print(f"{model}: {floor.bytes_each * (floor.blocks + floor.output) / 1e6:,.0f} MB.")
        timed(*GPT, "generate", "-m", model, "-n", 8, "--samples", 2)  # read files, compile kernels
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        for name in options.parts or PARTS:
            PARTS[name](floors, options)


if __name__ == "__main__":
    main()
