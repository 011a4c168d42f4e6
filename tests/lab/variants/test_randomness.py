"""Which defences count as random, against what they do on a real model."""

from dataclasses import dataclass

import pandas as pd
import pytest
import tiny
import torch

from dynattn_lite import Defence, DefensiveDropout, DynamicAttention, KnownWords, ProTransformer, defend
from dynattn_lite.lab import Predict, Recipe, Victim, variants
from dynattn_lite.lab.analysis import checks
from dynattn_lite.lab.serving import serve
from dynattn_lite.lab.variants import (
    HideRare,
    Keyed,
    LabDefence,
    LatentNoise,
    RandomTokens,
    Vote,
    is_random,
)

FIXED, PATIENT = {"beta": 0, "m": (0.3, 0.3)}, Recipe("pwws", draws=16, confirm=8)
SOURCES = {
    "keys": lambda keys: (keys % 1000)[:, None] / 1000,
    "nothing": lambda keys: torch.ones(len(keys), 1, device=keys.device),
}


@dataclass(frozen=True)
class Mine(DynamicAttention):
    """Draws for one word alone, and in one layer."""

    source: str = "nothing"
    word: str = "w1"
    layer: int = 1

    def ranker(self, tokenizer, input_ids, text, keys):
        found = input_ids == tokenizer.convert_tokens_to_ids(self.word)

        def rank(scores, rows, layer):
            if layer != self.layer or not found.any():
                return scores
            return scores + 9 * found[rows] * SOURCES[self.source](keys)

        return rank


class Fixed(Mine):
    draws_at_random = False


class Drawing(Mine):
    draws_at_random = True


@dataclass(frozen=True)
class Undeclared(LabDefence):
    def around(self, service):
        return service.classifying(lambda classify, rows: classify(rows) + torch.rand(len(rows), 2))


@dataclass(frozen=True)
class Dimmed(Defence):
    def weigh_keys(self, scores, layer):
        return layer.uniform()


@dataclass(frozen=True)
class Dice(Defence):
    def weigh_keys(self, scores, layer):
        return torch.rand_like(scores)


@pytest.fixture
def service():
    service = serve(tiny.model(), tiny.tokenizer(), training=tiny.training("a good film", *tiny.training()))
    return service


BUILT_IN = [
    (DynamicAttention(),),
    (DynamicAttention(**FIXED),),
    (DefensiveDropout(),),
    (ProTransformer(),),
    (KnownWords(["w1"]),),
    (RandomTokens(**FIXED),),
    (LatentNoise(0.5),),
    (HideRare(2),),
    (DefensiveDropout(), Vote()),
    (DynamicAttention(), Keyed()),
    (RandomTokens(**FIXED), Keyed()),
    (LatentNoise(0.5), Keyed()),
]


def test_every_built_in_defence_does_as_it_says(service):
    assert {type(each).__name__ for setting in BUILT_IN for each in setting} > {*variants.__all__} - {
        "LabDefence",
        "is_random",
    }
    for setting in BUILT_IN:
        answers = set()
        for seed in range(6):
            with service.defended(setting):  # anew, or a shortcut would remember its answer
                answers.add(tuple(service.ask([tiny.text(30)], [seed])[0].tolist()))
        assert (len(answers) > 1) == is_random(setting), setting


def test_a_vote_needs_any_draw_and_a_key_needs_one_from_keys(service):
    def ask(*setting):
        with service.defended(setting):
            service.ask(["w1 w2 w3 w4 w5 w6 w7"])

    ask(Mine(**FIXED, source="keys"), Keyed())
    ask(Undeclared(), Vote())
    for beside in (Vote(), Keyed()):
        with pytest.raises(ValueError, match="random defence"):
            ask(Fixed(**FIXED), beside)
    with pytest.raises(ValueError, match="from `keys`"):
        ask(Keyed(), Dice())
    assert is_random([Undeclared(), Keyed()])
    assert not is_random([Fixed(), Keyed()])


@pytest.mark.parametrize(
    ("setting", "passes"),
    [
        ((HideRare(2),), 1),
        ((HideRare(2), Undeclared()), 4),
        ((HideRare(2), Fixed(**FIXED)), 4),  # it may read the hidden words
    ],
)
def test_no_shortcut_freezes_a_draw(service, setting, passes):
    rows = []
    service.model.register_forward_hook(lambda _model, _inputs, output: rows.extend(output.logits))
    with service.defended(setting[::-1]):
        service.ask(["w1 w3 w5 w7"] * 4, range(4))
    assert len(rows) == passes


def test_a_frozen_draw_is_named_only_where_one_is_declared(small_bert, sample):
    def problems(*setting):
        frame = pd.DataFrame({"p_true": [[0.7, 0.7]] * 9})
        return checks.problems({0: Predict(Victim(small_bert), sample, setting, n=9, draws=2)}, {0: frame})

    assert "frozen" in problems(Drawing(**FIXED), KnownWords(["film"]))[0]
    assert not problems(Mine(**FIXED), KnownWords(["film"]))
    assert not problems(Undeclared())


def test_a_users_defence_is_random_unless_its_own_class_says_not():
    class Steady(Dimmed):
        draws_at_random = False

    class Shaken(Steady):
        def at_dropout(self, x, site):
            return x * torch.rand(())

    class NoisyMean(ProTransformer):
        def mix_values(self, maps, values):
            return maps @ values * torch.rand(())

    assert [is_random([kind()]) for kind in (Dimmed, Steady, Shaken, NoisyMean)] == [1, 0, 1, 1]
    assert is_random([Mine(**FIXED)])
    assert not is_random([Fixed(**FIXED)])
    assert is_random([Fixed(m=(0.1, 0.2))])  # its ranker draws nothing, but m is still drawn


def test_the_lab_takes_a_users_defence_as_it_is(lab, victim, sample):
    records = lab.run(Predict(victim, sample, Dimmed(), n=3, draws=2))
    assert [len(set(draws)) for draws in records["p_true"]] == [2, 2, 2]


def test_only_a_service_applies_a_lab_defence_and_it_applies_the_hooks_too(service):
    class Both(Dimmed, LabDefence):
        pass

    with pytest.raises(TypeError, match="Vote overrides none"):
        defend(service.model, Vote())
    stock = service.ask([tiny.text(9)])[0]
    with service.defended((Both(),)):
        tiny.assert_differs(service.ask([tiny.text(9)])[0], stock)
