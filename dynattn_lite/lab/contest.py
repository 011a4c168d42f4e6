"""Defences of any kind, against attackers who know that a model may be random."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Any

import pandas as pd

from . import metrics, tuning
from .attacks import Recipe
from .data import Data
from .experiments import Attack, Experiment, Predict, Replay
from .runner import Lab
from .variants import is_random
from .victims import Victim
from .victims.service import Defence

Setting = tuple[Defence, ...]
TRIES = 10  # for ASR_M, and for judging an attack's last text
_TRANSFER_DRAWS = 4


@dataclass(frozen=True)
class Contest:
    """One victim and one set of texts. `n` of them are attacked, and `clean` measure accuracy."""

    victim: Victim
    data: Data
    n: int
    clean: int
    seed: int = 0

    def predict(self, setting: Setting = ()) -> Predict:
        draws = 3 if self._is_random(setting) else 1
        return Predict(self.victim, self.data, setting, n=max(self.clean, self.n), draws=draws, seed=self.seed)

    def attack(self, recipe: Recipe, setting: Setting = ()) -> Attack:
        """Asking twice tells nothing about a model that does not draw, so its attackers all ask once."""
        recipe = recipe if self._is_random(setting) else replace(recipe, draws=1, confirm=0)
        return Attack(self.victim, self.data, recipe, setting, n=self.n, seed=self.seed)

    def judge(self, attack: Attack, setting: Setting = ()) -> Replay:
        """An attack's last texts, on fresh draws."""
        return Replay(attack, setting, draws=TRIES if self._is_random(setting) else 1)

    def transfer(self, recipe: Recipe, setting: Setting) -> Replay:
        """Texts that fooled the undefended model, for ASR_S."""
        draws = _TRANSFER_DRAWS if self._is_random(setting) else 1
        return Replay(self.attack(recipe), setting, draws=draws, successes_only=True)

    def resubmit(self, recipe: Recipe, setting: Setting, tries: int = TRIES, successes_only: bool = True) -> Replay:
        """The same, sent again and again with other punctuation at the end, for ASR_M."""
        return Replay(self.attack(recipe), setting, draws=tries, successes_only=successes_only, vary=True)

    def plan(
        self, name: str, setting: Setting, attackers: Mapping[str, Recipe], queried: Collection[str] = ()
    ) -> dict[tuple[str, ...], Experiment]:
        """A defence's whole test: clean texts, every attacker's transferred texts, and the queries of some of them."""
        plan: dict[tuple[str, ...], Experiment] = {("ACC", name): self.predict(setting)}
        for attacker, recipe in attackers.items():
            if setting:
                plan["ASR_S", name, attacker] = self.transfer(recipe, setting)
                plan["ASR_M", name, attacker] = self.resubmit(recipe, setting)
            if attacker in queried:
                plan["query", name, attacker] = self.judge(self.attack(recipe, setting), setting)
        return plan

    def try_out(
        self, lab: Lab, recipe: Recipe, candidates: Mapping[str, Sequence[Setting]], plain: Victim | None = None
    ) -> pd.DataFrame:
        """What each setting of each defence costs, and how it meets transferred texts.

        `chosen` marks each defence's setting by the rule of `tuning.best_of`, which means something on validation
        texts alone. The cost is counted from the `plain` victim, which by default is this one.
        """
        plan: dict[Any, Experiment] = {"none": replace(self, victim=plain or self.victim).predict()}
        for setting in (setting for settings in candidates.values() for setting in settings):
            plan[setting, "clean"] = self.predict(setting)
            plan[setting, "transfer"] = self.transfer(recipe, setting)
        records = lab.run(plan)
        baseline, rows = metrics.accuracy(records["none"]), {}
        for name, settings in candidates.items():
            accuracy = [metrics.accuracy(records[setting, "clean"]) for setting in settings]
            changes = [each - baseline for each in accuracy]
            fooled = [metrics.transfer_success(records[setting, "transfer"]) for setting in settings]
            harshness: list[tuple[float, float]] = []
            if not any(each.n for each in fooled):  # what a setting does to the answers compares any two kinds
                own = lab.run({"none": self.predict()})["none"]
                harshness = [(_shift(records[each, "clean"], own), tuning.strength(each)) for each in settings]
            best = tuning.best_of(changes, fooled, harshness)
            for place, setting in enumerate(settings):
                rows[name, place] = {
                    "setting": setting,
                    "ACC": accuracy[place],
                    "change in ACC": changes[place],
                    "ASR_S": fooled[place],
                    "chosen": place == best,
                }
        return pd.DataFrame(list(rows.values()), pd.MultiIndex.from_tuples(rows))

    def _is_random(self, setting: Setting) -> bool:
        return is_random(setting, self.victim.model)


def _shift(defended: pd.DataFrame, undefended: pd.DataFrame) -> float:
    """How far a defence moves the true label's probability, on average."""
    pairs = zip(defended["p_true"], undefended["p_true"], strict=True)
    return fmean(abs(draw - before[0]) for draws, before in pairs for draw in draws)


def chosen(trials: pd.DataFrame) -> pd.DataFrame:
    """Each defence's chosen row of `Contest.try_out`."""
    return trials[trials["chosen"]].droplevel(1).drop(columns="chosen")
