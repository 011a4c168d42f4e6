"""An attack that is one class in a user's file."""

import random
from dataclasses import dataclass, replace

import numpy as np
import pytest
import torch

from dynattn_lite import DynamicAttention
from dynattn_lite.lab import Attack, Lab, Recipe, Replay, apply_edits, load_victim
from dynattn_lite.lab.attacks.engine.search import search
from dynattn_lite.lab.runner import estimate
from dynattn_lite.lab.serving import Client, serve

SENTENCE = "the film tells a good story about a small town and the people who live there with great warmth"


@dataclass(frozen=True)
class DeepWordBug(Recipe):
    name: str = "deepwordbug"

    def parts(self, tools):
        from textattack.attack_recipes import DeepWordBugGao2018

        return tools.stock(DeepWordBugGao2018)


@dataclass(frozen=True)
class Dice(Recipe):
    """Draws from every global generator, and waits for both models."""

    name: str = "dice"

    def parts(self, tools):
        from textattack.search_methods import GreedyWordSwapWIR
        from textattack.transformations import WordSwap

        class Roll(WordSwap):
            def _get_replacement_words(self, word):
                return [f"{word}{random.randrange(99)}x{np.random.randint(99)}x{int(torch.randint(99, ()))}"]

        return [tools.similar_sentence(0)], Roll(), GreedyWordSwapWIR("random")


@dataclass(frozen=True)
class Rewrite(Recipe):
    """Makes one text from nothing, without so many of the first words."""

    name: str = "rewrite"
    dropped: int = 1

    def parts(recipe, tools):
        from textattack.search_methods import GreedySearch
        from textattack.shared import AttackedText

        class Jump(GreedySearch):
            def perform_search(self, first):
                words = first.attacked_text.words[recipe.dropped :]
                return self.get_goal_results([AttackedText(" ".join(words))])[0][0]

        return [], DeepWordBug().parts(tools)[1], Jump()


@pytest.fixture(scope="module")
def service(victim):
    return serve(*load_victim(victim))


def test_a_stock_recipe_gets_the_goal_the_budget_replays_and_workers(victim, sample, service, lab, tmp_path):
    attack = Attack(victim, sample, DeepWordBug(), n=12)
    averaging = replace(attack, recipe=replace(attack.recipe, draws=4), defence=DynamicAttention(), n=3)
    found = lab.run({"attack": attack, "replay": Replay(attack), "averaging": averaging, "2": replace(attack, seed=2)})
    won = found["attack"].outcome == "success"
    assert won.any()
    for index, record in found["attack"][won].iterrows():
        text, label = sample.texts(12)[index]
        assert service.ask([apply_edits(text, record.edits)])[0].softmax(-1)[1 - label] > 0.6
        assert found["replay"].predicted[index] == [1 - label]
        assert len(record.edits) <= record.words // 5
    assert found["averaging"].queries.any() and (found["averaging"].queries % 4 == 0).all()
    assert found["2"].edits.tolist() != found["attack"].edits.tolist()
    by_workers = Lab(tmp_path / "workers", precision="float32", jobs=2).run(attack)
    assert by_workers.drop(columns="seconds").equals(found["attack"].drop(columns="seconds"))
    assert estimate.querying([replace(averaging, n=12)]) == 4 * estimate.querying([attack]) > 0


def test_draws_follow_the_seed_alone_even_side_by_side(victim, service):
    def attack(through, seed):
        return search(Dice(confidence=0.999999), Client(through, seed), SENTENCE, 1, None)["edits"]

    def next_draws(work):
        random.seed(0), np.random.seed(0), torch.manual_seed(0)
        work()
        return random.random(), np.random.random(), float(torch.rand(()))

    alone = [attack(service, seed) for seed in range(3)]
    shared = serve(*load_victim(victim), fills_batches=True)
    assert shared.for_each(lambda seed: attack(shared, seed), range(3)) == alone
    assert alone[0] != alone[1]
    assert next_draws(lambda: attack(service, 0)) == next_draws(lambda: None)


def test_a_text_made_from_nothing_is_recorded_and_held_to_the_budget(service):
    record = search(Rewrite(dropped=3), Client(service, 0), SENTENCE, 1, None)
    assert apply_edits(SENTENCE, record["edits"]) == SENTENCE.removeprefix("the film tells ")
    with pytest.raises(ValueError, match="changed 4 of a text's 19 words"):
        search(Rewrite(dropped=4), Client(service, 0), SENTENCE, 1, None)


def test_mistakes_are_named(service):
    @dataclass(frozen=True)
    class Borrowed(Recipe):
        name: str = "borrowed"

        def parts(self, tools):
            return tools.pwws()

    assert Borrowed().word_lists == () and Borrowed(lexicon="wordnet").word_lists == ("wordnet",)
    with pytest.raises(ValueError, match="give the recipe a lexicon"):
        search(Borrowed(), Client(service, 0), SENTENCE, 1, None)
    with pytest.raises(ValueError, match="name takes letters"):
        Borrowed("../mine")
    with pytest.raises(ValueError, match="unknown attack"):
        Recipe("borrowed")
