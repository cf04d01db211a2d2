"""Known results, found by computation. The heads' roles are from Wang et al., arXiv 2211.00593."""

import pytest
from referee import IOI


@pytest.fixture
def gpt2(gpt):
    return lambda *arguments: gpt(*arguments, "-m", "gpt2", "--json").json


def test_size_and_tokens(gpt2):
    assert gpt2("inspect")["parameters"] == 124_439_808
    assert gpt2("tokenize", "sono andato a pesca")["ids"] == [
        1559,
        78,
        290,
        5549,
        257,
        279,
        3798,
        64,
    ]


def test_next_token(gpt2):
    def table(*flags):
        return {
            c["token"]: c["probability"]
            for c in gpt2("inspect", "next", "AI is cool", "--top", 5, *flags)["candidates"]
        }

    assert table() == pytest.approx(
        {",": 0.2767, ".": 0.2183, " and": 0.0831, " but": 0.0470, "!": 0.0264}, abs=1e-4
    )
    assert table("--temperature", 0.8)[","] == pytest.approx(0.3918, abs=1e-4)
    assert table("--top-k", 50)[","] == pytest.approx(0.3078, abs=1e-4)


def test_greedy_text_and_loss(gpt2):
    prompt = "Alan Turing theorized that computers would one day become"
    assert (
        gpt2("generate", prompt, "--temperature", 0, "-n", 8)["text"]
        == " the most powerful machines on the planet."
    )
    assert gpt2("inspect", "score", "Hello world!", "--bos")["loss"] == pytest.approx(
        5.3319, abs=1e-4
    )


def test_analogy(gpt2):
    assert [
        n["token"] for n in gpt2("embed", "--analogy", "king - man + woman")["neighbors"][:2]
    ] == [" queen", " princess"]


def test_previous_token_and_induction_heads(gpt2):
    found = gpt2("inspect", "heads")

    def best(score):
        return [
            (f"{h['layer']}.{h['head']}", h[score])
            for h in sorted(found["heads"], key=lambda h: -h[score])
        ]

    assert best("previous_token")[0] == ("4.11", pytest.approx(0.99, abs=0.02))
    five, (_, sixth) = dict(best("induction")[:5]), best("induction")[5]
    assert (
        five == dict.fromkeys(["5.1", "5.5", "6.9", "7.2", "7.10"], pytest.approx(0.89, abs=0.06))
        and sixth < 0.6
    )
    assert (
        gpt2("inspect", "heads", "--ablate", ",".join(five))["repeat_loss"]
        > 5 * found["repeat_loss"]
    )


def test_the_heads_that_write_the_name(gpt2):
    why = gpt2("inspect", "why", IOI, "--target", " Mary", "--versus", " John")
    heads = [
        c["name"]
        for c in sorted(why["components"], key=lambda c: -c["contribution"])
        if c["kind"] == "head"
    ]
    assert why["logit_difference"] == pytest.approx(2.873, abs=1e-3)
    assert heads[:3] == ["9.9", "9.6", "10.0"] and heads[-2:] == ["11.10", "10.7"]


def test_minilm(gpt):
    def cosines(*texts):
        return gpt("embed", *texts, "-m", "minilm", "--json").json["similarity"][0][1:]

    assert cosines("gatto", "felino", "cane", "pizza", "martello") == pytest.approx(
        [0.55, 0.34, 0.26, 0.18], abs=0.006
    )
    assert cosines("sono andato a pesca", "ho preso una trota al fiume") == pytest.approx(
        [0.74], abs=0.006
    )


def test_a_target_is_the_token_that_would_follow(gpt2):
    spaced = gpt2("inspect", "lens", "World War II ended in", "--target", 1945)
    assert (spaced["target"], spaced["layers"][-1]["target_rank"]) == (" 1945", 2)
    bare = gpt2(
        "inspect", "lens", "The war lasted from the year 1732 to the year 17", "--target", 45
    )
    assert bare["target"] == "45"


def test_an_analogy_lists_no_spelling_of_its_inputs(gpt2):
    assert gpt2("embed", "--analogy", "wider - wide + cool")["neighbors"][0]["token"] == " cooler"
