"""The guided attacks, against a bag of words that tells the attacker nothing until it is fooled."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from test_greedy import WEIGHTS, BagOfWords, attack, review, weighty_words

from dynattn_lite.lab import Recipe, apply_edits
from dynattn_lite.lab.attacks import guided
from dynattn_lite.lab.attacks.scoring import Scorer
from dynattn_lite.lab.serving import Client


class Flat(BagOfWords):
    """Its margin has the bag's sign, and always the same size."""

    def ask(self, texts, seeds=None):
        return [30 * answer.sign() * torch.tensor([0, 1, 0.01]) for answer in super().ask(texts, seeds)]


def scorer(model, **options):
    return Scorer(Recipe("greedy", **options), Client(model, 0), 1)


def ranking_of(text, seed=0, **options):
    record = guided.rank_swaps(scorer(BagOfWords(-6), **options), text, read=(0, len(text)), neighbours={}, seed=seed)
    return record["ranking"]


def run(method, model, text, max_swaps, **options):
    if method == "search":
        return guided.guided_search(scorer(model, **options), text, ranking_of(text), max_swaps)
    return guided.random_copies(scorer(model, **options), text, ranking_of(text), max_swaps, seed=0)


def test_the_guide_ranks_on_after_its_first_swap_has_fooled_it():
    text = review(20)
    lost = [set(WEIGHTS) - set(weighty_words(apply_edits(text, [swaps[0]]))) for swaps in ranking_of(text)]
    assert lost[:4] == [{"superb"}, {"charming"}, {"decent"}, set()]


@pytest.mark.parametrize("method", ["search", "copies"])
def test_they_fool_a_model_that_blinds_the_greedy_search(method):
    text = review(20)
    assert attack(Flat(-0.5), text)["outcome"] == "failure"
    record = run(method, Flat(-0.5), text, max_swaps=4)
    assert (record["outcome"], len(record["edits"])) == ("success", 3)
    assert not weighty_words(apply_edits(text, record["edits"]))


@pytest.mark.parametrize("method", ["search", "copies"])
@given(words=st.integers(3, 40), max_swaps=st.integers(0, 4), budget=st.integers(1, 200))
def test_they_keep_to_the_words_and_the_queries_that_they_may_use(method, words, max_swaps, budget):
    text, model = review(words), BagOfWords(100)
    record = run(method, model, text, max_swaps, max_queries=budget)
    assert record["outcome"] == "failure" and len(model.asked) <= record["queries"] <= budget
    for asked in [*model.asked, apply_edits(text, record["edits"])]:
        assert sum(map(str.__ne__, text.split(), asked.split())) <= max_swaps


@pytest.mark.parametrize("text", ["", "?!", "a of the to in", "电影很好看" * 9])
def test_a_text_with_nothing_to_swap_survives(text):
    for method in ("search", "copies"):
        assert run(method, BagOfWords(1), text, max_swaps=1) == {"queries": 1, "edits": [], "outcome": "failure"}
