"""What the tour claims of the built-in model. parity/test_tour_with_downloads.py has the rest."""

from itertools import combinations, pairwise

import numpy as np
import pytest
from helpers import CORPUS

import gptcli
from docs import Tour, probabilities


@pytest.fixture
def tour(gpt):
    return Tour(gpt)


def test_a_common_word_becomes_one_token(tour):
    (steps,) = tour.section(2).run("-m demo")
    assert steps["tokens"] == [" massimale"] and len(steps["words"][0]["start"]) == 10
    assert CORPUS.read_text(encoding="utf-8").count("massimale") > 50


def test_the_sum_is_the_queen(tour):
    (nearest,) = tour.section(3).run("-m demo --analogy")
    assert nearest["neighbors"][0]["token"] == " regina"


def test_the_senses_of_pesca_part(tour):
    (found,) = tour.section(4).run("-m demo")
    (_, other_sense, same_sense), baseline = found["similarity"][0], found["baseline"][-1]
    assert np.array(found["by_layer"][0]) == pytest.approx(1, abs=1e-5)
    assert same_sense - 0.2 > other_sense > baseline
    tour.says(*(f"{x:.2f}" for x in (same_sense, other_sense, baseline)))


def test_a_head_takes_pesca_to_the_verb(tour):
    went, ate = tour.section(6).run("--from pesca")
    ranked = [{f"{h['layer']}.{h['head']}": h["weight"] for h in x["heads"]} for x in (went, ate)]
    (best,) = [head for head in ranked[0] if all(each[head] > 0.5 for each in ranked)]
    (apart,) = tour.run(f'ieri una pesca" --head {best}')
    row = apart["attention"][0][0][-1]
    assert apart["tokens"][np.argmax(row)] == " mangiato" != apart["tokens"][-3]
    tour.says(best, *(f"{x:.0%}" for x in (ranked[0][best], ranked[1][best], max(row))))
    (without,) = tour.run(f"--ablate {best}")
    assert [*probabilities(without)][:2] == [" dolce", " matura"]


def test_rope_depends_on_distance_alone(tour):
    (rope,) = tour.section(7).run("--kind rope")
    for a, b in combinations(rope["shifts"], 2):
        apart = [each["query_position"] - each["key_position"] for each in (a, b)]
        assert (a["score"] == pytest.approx(b["score"], abs=1e-4)) == (apart[0] == apart[1])


def test_the_prediction_forms_in_layer_1(tour):
    (lens,) = tour.section(8).run("inspect lens")
    assert [x["candidates"][0]["token"] for x in lens["layers"]] == [" gatto", " topo", " topo"]
    cold, hot = tour.run("inspect next")[0]["temperatures"]
    assert cold["entropy_bits"] + 1 < hot["entropy_bits"]


def test_the_cost_of_context(tour):
    (cost,) = tour.section(9).run("inspect cost")
    at = {each["context"]: each for each in cost["contexts"]}
    assert cost["parts"]["mlp"] / cost["parameters"] == pytest.approx(2 / 3, abs=0.01)
    assert at[4096]["attention_flops"] == pytest.approx(4 * at[2048]["attention_flops"], rel=0.01)
    assert at[2048]["attention_share"] < 0.02


def test_the_use_of_context(tour):
    (score,) = tour.section(9).run("--by-position")
    loss = {each["context"]: each["loss"] for each in score["by_position"]}
    assert all(longer < shorter for shorter, longer in pairwise(loss.values()))
    assert loss[32] - loss[128] < 0.1 * (loss[1] - loss[128])


def test_a_step_lowers_the_loss(tour):
    (step,) = tour.section(10).run("inspect learn")
    assert step["loss_after"] < step["loss_before"]


def test_embeddings_gather_into_clusters():
    kinds = [
        ("re", "regina", "uomo", "donna"),
        ("gatto", "cane", "felino"),
        ("pizza", "pasta", "pane"),
    ]
    kind_of = {word: number for number, words in enumerate(kinds) for word in words}
    first, *_, last = gptcli.drift(list(kind_of), "demo").maps.values()

    def spread(word_map):
        """The distance between words of a kind, as a share of that between kinds."""
        points, kind = word_map.coordinates[:, :2], np.array([kind_of[w] for w in word_map.words])
        a, b = np.triu_indices(len(points), 1)
        distances, alike = np.linalg.norm(points[a] - points[b], axis=1), kind[a] == kind[b]
        return distances[alike].mean() / distances[~alike].mean()

    assert spread(last) < 0.7 * spread(first)
