"""Which defences count as random, against what they do on a real model."""

import random
import secrets
from contextlib import nullcontext
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
import tiny
import torch

from dynattn_lite import Defence, DefensiveDropout, DynamicAttention, KnownWords, ProTransformer, defend
from dynattn_lite.lab import Predict, Recipe, Victim, variants
from dynattn_lite.lab.analysis import checks
from dynattn_lite.lab.contest import Contest
from dynattn_lite.lab.serving import models, serve
from dynattn_lite.lab.variants import (
    HideRare,
    Keyed,
    LabDefence,
    LatentNoise,
    Proofread,
    RandomTokens,
    RareAndAttended,
    Vote,
    is_random,
)

FIXED, PATIENT = {"beta": 0, "m": (0.3, 0.3)}, Recipe("pwws", draws=16, confirm=8)
SOURCES = {
    "keys": lambda keys: (keys % 1000)[:, None] / 1000,
    "copied keys": lambda keys: torch.from_dlpack(torch.utils.dlpack.to_dlpack(keys))[:, None] % 1000 / 1000,
    "torch": lambda _: torch.rand(()),
    "random": lambda _: random.random(),
    "numpy": lambda _: np.random.rand(),
    "its own generator": lambda _: secrets.randbelow(1000) / 1000,
    "a rare coin": lambda _: float(random.random() < 1e-9),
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


@dataclass(frozen=True)
class Undeclared(LabDefence):
    def around(self, service):
        return service.classifying(lambda classify, rows: classify(rows) + torch.rand(len(rows), 2))


@dataclass(frozen=True)
class Dimmed(Defence):
    def weigh_keys(self, scores, layer):
        return layer.uniform()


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
    (Proofread(10),),
    (RareAndAttended(2, DynamicAttention()),),
    (RareAndAttended(2, DynamicAttention(**FIXED)),),
    (DefensiveDropout(), Vote()),
    (DynamicAttention(), Keyed()),
    (RandomTokens(**FIXED), Keyed()),
    (LatentNoise(0.5), Keyed()),
]


def test_every_built_in_defence_does_as_it_says_and_no_model_is_loaded_to_ask(service, monkeypatch):
    monkeypatch.setattr(models, "load_tokenizer", lambda _: pytest.fail("a tokenizer was loaded"))
    assert {type(each).__name__ for setting in BUILT_IN for each in setting} > {*variants.__all__} - {
        "LabDefence",
        "is_random",
    }
    for setting in BUILT_IN:
        answers = set()
        for seed in range(6):
            with service.defended(setting):  # anew, or a shortcut would remember its answer
                answers.add(tuple(service.ask([tiny.text(30)], [seed])[0].tolist()))
        assert (len(answers) > 1) == is_random(setting, "a model") == is_random(setting), setting


@pytest.mark.parametrize("source", SOURCES)
def test_a_contest_keeps_its_draws_for_a_ranker_that_draws(small_bert, sample, source):
    contest = Contest(Victim(small_bert), sample, n=4, clean=4)
    setting, draws = (Mine(**FIXED, source=source, word="film"),), source != "nothing"
    assert contest.attack(PATIENT, setting).recipe == (PATIENT if draws else Recipe("pwws"))
    assert contest.predict(setting).draws == (3 if draws else 1)
    assert contest.transfer(PATIENT, setting).draws == (4 if draws else 1)
    assert contest.judge(contest.attack(PATIENT), setting).draws == (10 if draws else 1)


def test_any_token_and_any_layer_is_watched(service):
    for word in range(tiny.WORDS):
        assert is_random([Mine(**FIXED, source="torch", word=f"w{word}", layer=word % tiny.LAYERS)], service)
    assert not is_random([Mine(**FIXED, source="torch", layer=tiny.LAYERS)], service)


def test_what_cannot_be_watched_counts_as_random(service, tmp_path):
    assert is_random([Mine(**FIXED)])
    assert is_random([Mine(**FIXED)], str(tmp_path))
    assert is_random([Mine(**FIXED, source="a KeyError")], service)
    assert is_random([Undeclared()], service)
    assert is_random([Undeclared(), Keyed()], service)


@pytest.mark.parametrize(("source", "votes", "keyed"), [("keys", 1, 1), ("torch", 1, 0), ("nothing", 0, 0)])
def test_a_vote_needs_any_draw_and_a_key_needs_one_from_keys(service, source, votes, keyed):
    mine = Mine(**FIXED, source=source)
    for beside, works in [(Vote(), votes), (Keyed(), keyed)]:
        refused = pytest.raises(ValueError, match=r"random defence|from its `keys`")
        with nullcontext() if works else refused, service.defended((mine, beside)):
            service.ask([tiny.text(9)])
    assert is_random([mine, Keyed()], service) == (source == "torch")


@pytest.mark.parametrize(
    ("setting", "passes"),
    [
        ((HideRare(2), Mine(**FIXED, source="keys")), 4),
        ((HideRare(2), Undeclared()), 4),
        ((Proofread(10), Mine(**FIXED, source="numpy")), 4),
        ((Proofread(10), Undeclared()), 4),
        ((Proofread(10), Mine(**FIXED)), 1),
    ],
)
def test_no_shortcut_freezes_a_draw(service, setting, passes):
    rows = []
    service.model.register_forward_hook(lambda _model, _inputs, output: rows.extend(output.logits))
    with service.defended(setting[::-1]):
        service.ask(["w1 w3 w5 w7"] * 4, range(4))
    assert len(rows) == passes


def test_a_ranker_that_would_be_ignored_is_refused():
    with pytest.raises(TypeError, match="ignore RandomTokens"):
        RareAndAttended(2, RandomTokens())


def test_a_frozen_draw_is_named_only_where_one_was_seen(small_bert, sample):
    def problems(*setting):
        frame = pd.DataFrame({"p_true": [[0.7, 0.7]] * 9})
        return checks.problems({0: Predict(Victim(small_bert), sample, setting, n=9, draws=2)}, {0: frame})

    assert "frozen" in problems(Mine(**FIXED, source="keys", word="film"), KnownWords(["film"]))[0]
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

    class Renamed(ProTransformer):
        pass

    assert [is_random([kind()]) for kind in (Dimmed, Steady, Shaken, NoisyMean, Renamed)] == [1, 0, 1, 1, 0]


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
