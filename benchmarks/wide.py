"""Time every command and view on three models, with a few tokens and with many. Prints Markdown."""

import contextlib
import json
import sys
import tempfile
from pathlib import Path

from measure import GPT, script, timed

SHORT = "il gatto mangia il"
MODELS = {"demo": 120, "gpt2": 1024, "smollm2": 500}  # tokens in the long text
WITH_TEXT = [
    "tokenize",
    "generate -n 32 --ignore-eos",
    "attend",
    "attend --position 1",
    "embed",
    "inspect next",
    "inspect score",
    "inspect trace",
    "inspect lens",
    "inspect why --target a",
    "inspect learn",
]
WITHOUT = [
    "inspect",
    "inspect positions",
    "inspect cost",
    "inspect heads",
    "embed --near gatto",
    "embed --map re uomo gatto",
]
MANY_LINES = [
    "tokenize",
    "embed -o vectors.npy",
    "embed --search gatto",
    "inspect next --top 1",
    "inspect score",
    "generate -n 4",
]


def table(*header: str) -> None:
    print(f"\n| {' | '.join(header)} |\n{'|---' * len(header)}|")


def row(name: str, cells: list[object]) -> None:
    print(f"| `{name}` | {' | '.join(map(str, cells))} |", flush=True)


def main(corpus: Path) -> None:
    text, long = corpus.read_text(encoding="utf-8"), {}
    for model, tokens in MODELS.items():
        count = json.loads(
            timed(*GPT, "tokenize", "-m", model, "--count", "--json", text[:4000]).last_line
        )["count"]
        long[model] = text[: int(0.9 * 4000 * tokens / count)]
    cases = [(model, each) for model in MODELS for each in (SHORT, long[model])]
    header = [f"{model}, {size}" for model in MODELS for size in ("short", "long")]

    table("Command", *header)
    for command in WITH_TEXT:
        row(
            command,
            [timed(*GPT, *command.split(), "-m", model, "--", each) for model, each in cases],
        )
    for command in [*WITHOUT, "inspect patch il_re_e il_re_a --target a"]:
        words = [word.replace("_", " ") for word in command.split()]
        row(
            command.split(" il_")[0],
            [cell for model in MODELS for cell in (timed(*GPT, *words, "-m", model), "")],
        )

    table("Python call", *header)
    calls = [script("ours", "api", *case).json for case in cases]
    for name in calls[0]:
        row(name, [f"{1000 * each[name]:,.1f} ms" for each in calls])

    words = text.split()
    starts = (i % (len(words) - 6) for i in range(100_000))
    Path("lines.txt").write_text(
        "\n".join(" ".join(words[i : i + 6]) for i in starts), encoding="utf-8"
    )
    table("100,000 lines of six words", "demo")
    for command in MANY_LINES:
        row(
            f"{command} --lines",
            [timed(*GPT, *command.split(), "-m", "demo", "--lines", "-i", "lines.txt")],
        )


if __name__ == "__main__":
    source = Path(sys.argv[1]).resolve()
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        main(source)
