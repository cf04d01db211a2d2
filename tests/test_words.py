"""Which tokens a word or a target stands for."""

import unicodedata
from pathlib import Path

import pytest
from helpers import byte_fallback_tokenizer

from gptcli.text.words import continuations


def test_the_target_is_the_likelier_spelling(gpt):
    def followed(text, target):
        flags = [text, "--target", target, "--json"]
        named = gpt("inspect", "lens", *flags).json["target"]
        assert gpt("inspect", "why", *flags).json["target"] == named
        return named

    assert followed("il gatto mangia il", "topo") == " topo"
    assert followed("il gatto mangia il topo.\n", "il") == "il"
    assert followed("il gatto mangia il topo.", "il") == " il"
    assert followed("il gatto mangia il topo.\n", " il") == " il"


@pytest.mark.parametrize(
    ("text", "target", "expected"),
    [
        ("il re", ".", [["."], [" ."]]),
        ("3=", "7", [["7"]]),
        ("il re", "19", [["1", "9"], [" ", "1", "9"]]),
        ("il", "re", [["re"], [" re"]]),
        ("il", "<s>", [["<s>"]]),
    ],
)
def test_targets_in_a_vocabulary_that_puts_a_space_in_front(text, target, expected):
    tokenizer = byte_fallback_tokenizer()
    assert list(map(tokenizer.labels, continuations(tokenizer, text, target))) == expected


def test_a_bare_word_is_the_same_word_in_every_view(gpt):
    assert gpt("embed", "--tokens", "felino", "--json").json["tokens"] == [" felino"]
    assert gpt("embed", "felino").out == gpt("embed", " felino").out
    _, felino, pizza = gpt("embed", "gatto", "felino", "pizza", "--json").json["similarity"][0]
    assert felino > 0.7 > pizza
    found = gpt("embed", "--search", "felino", "--json", stdin="la pizza\nil gatto").json
    assert found["matches"][0]["text"] == "il gatto"
    said = gpt("embed", "Gatto", "zorro", "re").err
    assert "'Gatto' (try 'gatto'), 'zorro'." in said


def test_a_sum_takes_the_case_that_the_model_has_and_lists_no_input(gpt):
    result = gpt("embed", "--analogy", "Re − Uomo + Donna", "--json")
    assert result.json["neighbors"][0]["token"] == " regina" and "'donna'" in result.err
    everything = gpt("embed", "--near", "il", "--top", 2000, "--json").json["neighbors"]
    assert len(everything) > 500 and not {"il", " il"} & {each["token"] for each in everything}


def test_decomposed_accents_give_the_same_bits_per_byte(gpt):
    composed, decomposed = (
        gpt("inspect", "score", unicodedata.normalize(form, "è un caffè, però"), "--json").json
        for form in ("NFC", "NFD")
    )
    assert composed["bits_per_byte"] == decomposed["bits_per_byte"]


def test_a_line_that_is_too_long_is_named_or_cut(gpt, demo):
    long = "il" + " gatto" * 299
    Path("a.txt").write_text("il re\n")
    Path("b.txt").write_text(f"la regina\n\n{long}\n{'x' * 10**6}")
    flags = ["embed", "--lines", "-i", "a.txt", "-i", "b.txt", "--json"]
    assert all(word in gpt(*flags).err for word in ("b.txt, line 3", "300 tokens", "--truncate"))
    cut = gpt(*flags, "--truncate")
    assert "Cut 2 of" in cut.err and [each["text"] for each in cut.objects][:3] == [
        "il re",
        "la regina",
        long,
    ]
    start = gpt("embed", "il" + " gatto" * (demo.config.context - 1), "--json").json
    assert cut.objects[2]["vector"] == pytest.approx(start["vector"], abs=1e-3)
    assert "b.txt, line 3" in gpt("attend", "--lines", "-i", "b.txt").err
