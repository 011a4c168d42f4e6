"""Choosing β and m on validation texts, so that no test text has a say."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import pandas as pd

from ..defences import DynamicAttention
from . import metrics
from .data import Data
from .experiments import Attack, Experiment, Predict, Replay
from .metrics import Estimate
from .profiles import Profile
from .runner import Lab
from .victims import Victim

GRID = [DynamicAttention(beta, m) for m in ((0.1, 0.2), (0.2, 0.4)) for beta in (0, 0.2, 0.4, 0.6, 0.8)]
MAX_DROP = 0.01


class Choice(NamedTuple):
    setting: DynamicAttention
    trials: pd.DataFrame


def choose_setting(lab: Lab, profile: Profile, victim: Victim, seed: int = 0, data: Data | None = None) -> Choice:
    """Of the settings that cost at most a point of accuracy, the one that TextFooler's texts fool least.

    If every setting costs more, the most accurate one. `data` is the corpus, for a victim that was trained on none.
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
    best = best_of(changes, fooled)
    index = pd.MultiIndex.from_tuples([(f"{s.m[0]:.0%}–{s.m[1]:.0%}", f"{s.beta:g}") for s in GRID], names=["m", "β"])
    return Choice(GRID[best], pd.DataFrame({"change in ACC": changes, "ASR_S": fooled}, index))


def is_affordable(change: Estimate) -> bool:
    return change.value >= -MAX_DROP - 1e-9


def best_of(changes: Sequence[Estimate], fooled: Sequence[Estimate]) -> int:
    """The place of the least fooled of the affordable settings, or else of the most accurate."""
    if affordable := [i for i, change in enumerate(changes) if is_affordable(change)]:
        return min(affordable, key=lambda i: fooled[i].value)
    return max(range(len(changes)), key=lambda i: changes[i].value)
