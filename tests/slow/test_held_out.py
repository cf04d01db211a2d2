"""The figure that a run reports, against its score on text of the same kind that it never saw."""

import math
import random
from pathlib import Path

import pytest
from helpers import DATA, needs_data

import gptcli

pytestmark = needs_data


def drawn(name, separator, size):
    """Units from the start of a corpus: two thirds in their order, and the others."""
    units = (DATA / name).read_text(encoding="utf-8")[:size].split(separator)[:-1]
    unseen = set(random.Random(1).sample(range(len(units)), len(units) // 3))
    return [
        [u + separator for n, u in enumerate(units) if (n in unseen) == x] for x in (False, True)
    ]


def bits_per_byte(texts):
    model = gptcli.load("m", bos=True)
    bits = sum(score.losses.sum() for score in model.score(texts)) / math.log(2)
    return bits / len("".join(texts).encode())


def reported(gpt, *arguments):
    return gpt("train", *arguments, "-o", "m", "--overwrite", "--json").json["val_bits_per_byte"]


def one_file(units):
    Path("c.txt").write_text("".join(units), encoding="utf-8")
    return "c.txt"


def test_one_file(gpt):
    seen, unseen = drawn("promessi-sposi.txt", "\n", 400_000)
    figure = reported(gpt, one_file(seen))
    assert figure == pytest.approx(bits_per_byte(["".join(unseen)]), rel=0.04)


def test_thousands_of_small_files(gpt):
    seen, unseen = drawn("tinyshakespeare.txt", "\n\n", 500_000)
    Path("speeches").mkdir()
    for number, speech in enumerate(seen):
        Path(f"speeches/{number:04}.txt").write_text(speech)
    figure = reported(gpt, "speeches")
    assert len(seen) > 2000 and figure == pytest.approx(bits_per_byte(unseen), rel=0.05)
    assert figure == pytest.approx(reported(gpt, one_file(seen)), rel=0.05)


def test_a_sorted_list(gpt):
    names = random.Random(1).sample(
        (DATA / "names.txt").read_text().splitlines(keepends=True), 20_000
    )
    figure = reported(gpt, one_file(sorted(names[:10_000])))
    truth = bits_per_byte(["".join(sorted(names[10_000:]))])
    assert truth < figure < 1.15 * truth  # the held-out lines lie twice as far apart


@pytest.mark.parametrize("edited", [False, True])
def test_repeated_text(gpt, edited):
    seen, unseen = drawn("tinyshakespeare.txt", "\n\n", 60_000)
    reported(gpt, one_file(seen))
    from_one_copy = bits_per_byte(["".join(unseen)])
    drafts = [
        f"[{copy}]" * (edited and n % 8 == 0) + u for copy in range(3) for n, u in enumerate(seen)
    ]
    figure, truth = reported(gpt, one_file(drafts)), bits_per_byte(["".join(unseen)])
    assert figure == pytest.approx(truth, rel=0.1) and truth < 1.03 * from_one_copy
