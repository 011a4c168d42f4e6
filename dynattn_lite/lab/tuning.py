"""Choosing β and m on validation texts, so that no test text has a say."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import pandas as pd

from ..defences import DefensiveDropout, DynamicAttention, KnownWords, ProTransformer
from . import metrics
from .data import Data
from .experiments import Attack, Experiment, Predict, Replay
from .metrics import Estimate
from .profiles import Profile
from .runner import Lab
from .variants import HideRare, LatentNoise, Proofread, RareAndAttended
from .victims import Victim
from .victims.service import Defence

GRID = [DynamicAttention(beta, m) for m in ((0.1, 0.2), (0.2, 0.4)) for beta in (0, 0.2, 0.4, 0.6, 0.8)]
MAX_DROP = 0.01


class Choice(NamedTuple):
    setting: DynamicAttention
    trials: pd.DataFrame


def choose_setting(lab: Lab, profile: Profile, victim: Victim, seed: int = 0, data: Data | None = None) -> Choice:
    """Of the settings that cost at most a point of accuracy, the one that TextFooler's texts fool least.

    If every setting costs more, the most accurate one. If TextFooler finds no text, the gentlest.
    `data` is the corpus, for a victim that was trained on none.
    """
    if (corpus := data or victim.data) is None:
        raise ValueError(f"{victim.name} is used as it is, so name the corpus whose validation texts choose a setting")
    data = corpus.part("validation")
    attack = Attack(victim, data, profile.recipe("textfooler"), n=profile.validation // 5, seed=seed)
    plan: dict[object, Experiment] = {"none": Predict(victim, data, n=profile.validation, seed=seed)}
    for setting in GRID:
        plan[setting, "clean"] = Predict(victim, data, (setting,), n=profile.validation, draws=2, seed=seed)
        plan[setting, "adversarial"] = Replay(attack, (setting,), draws=4, successes_only=True)
    records = lab.run(plan)
    baseline = metrics.accuracy(records["none"])
    changes = [metrics.accuracy(records[setting, "clean"]) - baseline for setting in GRID]
    fooled = [metrics.transfer_success(records[setting, "adversarial"]) for setting in GRID]
    best = best_of(changes, fooled, [strength([setting]) for setting in GRID])
    index = pd.MultiIndex.from_tuples([(f"{s.m[0]:.0%}–{s.m[1]:.0%}", f"{s.beta:g}") for s in GRID], names=["m", "β"])
    return Choice(GRID[best], pd.DataFrame({"change in ACC": changes, "ASR_S": fooled}, index))


def is_affordable(change: Estimate) -> bool:
    return change.value >= -MAX_DROP - 1e-9


def best_of(changes: Sequence[Estimate], fooled: Sequence[Estimate], harshness: Sequence[Any] = ()) -> int:
    """The place of the least fooled of the affordable settings, or else of the most accurate.

    With no adversarial text nothing speaks for a harsh one, so the least `harshness` takes the place of the least
    fooled. By default, that is the size of the change in accuracy, either way, and then its uncertainty.
    """
    places = list(range(len(changes)))
    affordable = [i for i in places if is_affordable(changes[i])]
    if not any(each.n for each in fooled):
        harshness = harshness or [(abs(each.value), each.high - each.low) for each in changes]
        places.sort(key=lambda i: harshness[i])
        if affordable:
            return next(i for i in places if i in affordable)
    if affordable:
        return min(affordable, key=lambda i: fooled[i].value)
    return max(places, key=lambda i: changes[i].value)


def strength(setting: Sequence[Defence]) -> float:
    """Rises with each field that makes a defence harsher. It orders settings of one kind, and no others."""
    return sum(map(_strength, setting))


def _strength(defence: Defence) -> float:
    match defence:
        case DynamicAttention(beta=beta, m=m, keep=keep, layers=layers):
            return (1 - beta) * (sum(m) / 2 - keep) * (1 - 0.5 ** len(layers) if layers else 1)
        case RareAndAttended(count=count, setting=setting):
            return count * _strength(setting)
        case DefensiveDropout(rate=more) | LatentNoise(size=more) | HideRare(count=more):
            return more
        case ProTransformer(gamma=less) | Proofread(odds=less):
            return 1 / less
        case KnownWords(words=words):
            return 1 / len(words)
    return 1
