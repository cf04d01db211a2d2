"""What the tour claims of pretrained models. test_tour.py has the rest."""

import re

import numpy as np
import pytest
from helpers import CORPUS

import gptcli
from docs import Tour


@pytest.fixture
def tour(gpt):
    return Tour(gpt)


def name(head):
    return f"{head['layer']}.{head['head']}"


def test_each_tokenizer_favours_its_own_language(tour):
    english, italian = (
        {each["model"]: each["count"] for each in found["models"]}
        for found in tour.section(1).run("tokenize")
    )
    assert english["gpt2"] < english["minilm"] < english["demo"]
    assert italian["gpt2"] > italian["minilm"] > italian["demo"]
    tour.says(*(counts[m] for m in ("gpt2", "demo", "minilm") for counts in (english, italian)))


def test_gpt2_stops_at_three_pieces(tour):
    assert len(tour.section(2).run("-m gpt2")[0]["tokens"]) == 3


def test_cosines_and_sums(tour):
    _, felino, pizza = tour.section(3).run("-m minilm")[0]["similarity"][0]
    tour.says(f"{felino:.2f}", f"{pizza:.2f}")
    assert tour.run("-m gpt2")[0]["neighbors"][0]["token"] == " queen"


def test_minilm_takes_the_peach_for_a_fish(tour):
    by_word, by_sentence = tour.section(4).run("-m minilm")
    (_, other_sense, same_sense), baseline = by_word["similarity"][0], by_word["baseline"][-1]
    _, fish, peach = by_sentence["similarity"][0]
    assert other_sense >= same_sense > 2 * baseline and fish > peach
    tour.says(*(f"{x:.2f}" for x in (other_sense, baseline, same_sense, fish, peach)))


def test_search_needs_no_shared_word(tour):
    (found,) = tour.section(5).run('--search "insurance')
    for match in found["matches"]:
        assert found["query"] not in match["text"]
        assert re.search("assicura|polizza", match["text"])


def test_a_folder_is_searched_and_its_vectors_are_kept(tour):
    pet, pipe = tour.section(5).run("--index")
    assert pet["matches"][0]["text"].startswith("Cani e gatti")
    assert "un tubo" in pipe["matches"][0]["text"]
    assert (pet["files"], pet["embedded"], pipe["embedded"]) == (3, pet["searched"], 0)
    tour.says(pet["searched"])


def test_who_looks_where(tour):
    gpt2, minilm = tour.section(6).run("--words")
    assert not np.triu(gpt2["attention"], 1).any() and np.triu(minilm["attention"], 1).mean() > 0.01
    assert gpt2["sink_share"] > 0.5


def test_gpt2s_positions_are_learned(tour):
    assert tour.section(7).run("-m gpt2")[0]["kind"] == "learned"


def test_fine_tuning_changes_predictions_more_than_neighbours(tour):
    (report,) = tour.section(10).run("gpt train")
    (scores,) = tour.run("inspect score")
    before, after = (sum(word["bits"] for word in m["words"][-3:]) for m in scores["models"])
    words = [word["word"] for word in scores["models"][0]["words"]]
    assert " ".join(words[-3:]) == "massimale di polizza"
    assert " ".join(words) not in CORPUS.read_text(encoding="utf-8")
    assert report["steps"] == 10 and after < before / 2
    assert [found["neighbors"][0]["token"] for found in tour.run("--near")] == ["pizza", "pizza"]
    old, new = (gptcli.load(model).weights["embed.weight"] for model in ("distilgpt2", "tuned"))
    assert 0 < np.linalg.norm(new - old) < 0.05 * np.linalg.norm(old)


def test_induction_heads_do_the_copying(tour):
    whole, ablated = tour.section(11).run("inspect heads")
    five = sorted(whole["heads"], key=lambda head: -head["induction"])[:5]
    flag = ",".join(map(name, sorted(five, key=lambda head: (head["layer"], head["head"]))))
    tour.says(f"{whole['repeat_loss']:.1f}", f"{ablated['repeat_loss']:.1f}")
    copied, _ = tour.run("generate")
    (broken,) = tour.run(f"--temperature 0 --ablate {flag}")
    assert copied["text"] == " vorn dax mip"
    assert not set(copied["text"].split()) & set(broken["text"].split())


def test_why_mary(tour):
    (why,) = tour.section(12).run("inspect why")
    heads = [part for part in why["components"] if part["kind"] == "head"]
    heads.sort(key=lambda head: -head["contribution"])
    tour.says(*map(name, [*heads[:3], heads[-1]]))
    assert sum(head["contribution"] for head in heads[:3]) > why["logit_difference"] / 2
    assert max(why["tokens"], key=lambda token: token["attribution"])["token"] == " Mary"
    assert [token for token in why["tokens"] if token["token"] == " John"][1]["low"] > 1


def test_where_the_answer_travels(tour):
    effects = np.array(tour.section(12).run("inspect patch")[0]["effects"])
    giver, last = effects[:, 6], effects[:, -1]
    assert giver[:8].min() > 0.8 and last[:8].max() < 0.1 and last[9] > 0.5 > giver[9]
    best = tour.run("--to John")[0]["heads"][:2]
    assert {head["layer"] for head in best} == {7, 8}
    tour.says(7, 9, *map(name, best))


def test_steering_makes_kind_words_likelier():
    def chances(model):
        logits = model.run("I think you are")[-1]
        words = [" wonderful", " beautiful", " amazing", " lovely", " stupid", " wrong"]
        return (logits - np.logaddexp.reduce(logits))[[ids[0] for ids in model.encode(words)]]

    gain = chances(gptcli.load("gpt2", steer="Love - Hate")) - chances(gptcli.load("gpt2"))
    assert gain[:4].min() > 0 > gain[4:].max()


def test_words_after_the_gap_decide_what_fills_it(tour):
    tables = tour.section(13).run("inspect next")
    assert [table["candidates"][0]["token"] for table in tables] == ["phone", "money"]
    (lens,), (why,) = tour.run("inspect lens"), tour.run("inspect why")
    assert (lens["target"], lens["settled"]) == ("phone", len(lens["layers"]) - 1)
    tour.says(lens["settled"])
    assert max(why["tokens"], key=lambda token: token["attribution"] or 0)["token"] == "call"
