"""An audit's experiments, and the measures that come of them."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd

from ...defences import Defence, DefensiveDropout, DynamicAttention
from .. import metrics
from ..attacks import Recipe
from ..data.held import OwnData
from ..experiments.base import Experiment
from ..experiments.queries import Attack, Predict, Replay
from ..metrics import Estimate
from ..victims import Victim

AVERAGED_DRAWS = 4
TRIES = 10
ATTACKERS = {"query": 1, "averaging": AVERAGED_DRAWS}

Records = Mapping[Any, pd.DataFrame]
Measures = dict[str, Estimate]


def defences_around(calibrated: DynamicAttention) -> dict[str, tuple[Defence, ...]]:
    paper, dropout = DynamicAttention(), DefensiveDropout()
    return {
        "none": (),
        "paper": (paper,),
        "calibrated": (calibrated,),
        "dropout": (dropout,),
        "fusion": (paper, dropout),
    }


@dataclass(frozen=True)
class Evaluation:
    """Clean accuracy is measured on all of `data`, and its first `n` texts are attacked."""

    victim: Victim
    data: OwnData
    recipe: Recipe
    n: int
    seed: int

    def clean(self, defence: tuple[Defence, ...] = ()) -> Predict:
        return Predict(self.victim, self.data, defence, n=len(self.data.rows), draws=3, seed=self.seed)

    def plan(self, defences: Mapping[str, tuple[Defence, ...]]) -> dict[Any, Experiment]:
        static = Attack(self.victim, self.data, self.recipe, n=self.n, seed=self.seed)
        plan: dict[Any, Experiment] = {}
        for name, defence in defences.items():
            plan[name, "clean"] = self.clean(defence)
            plan[name, "static"] = Replay(static, defence, draws=TRIES, successes_only=True)
            for attacker, draws in ATTACKERS.items():
                # An undefended model always gives the same answer, so there is nothing to average.
                attack = replace(static, defence=defence, recipe=replace(self.recipe, draws=draws if defence else 1))
                plan[name, attacker] = attack
                plan[name, attacker, "replay"] = Replay(attack, defence, draws=5)
        return plan


def measures(records: Records, name: str) -> Measures:
    return {
        "accuracy": metrics.accuracy(records[name, "clean"]),
        "asr_s": metrics.transfer_success(records[name, "static"]),
        "asr_m": metrics.resubmission_success(records[name, "static"], TRIES),
        "asr_d": metrics.transfer_success(records[name, "query", "replay"]),
        "asr_q": metrics.attack_success(records[name, "query"]),
        "queries": metrics.queries(records[name, "query"]),
        "accuracy_under_attack": metrics.accuracy(records[name, "query", "replay"]),
        "asr_q_averaging": metrics.attack_success(records[name, "averaging"]),
        "queries_averaging": metrics.queries(records[name, "averaging"]),
        "accuracy_under_averaging": metrics.accuracy(records[name, "averaging", "replay"]),
    }
