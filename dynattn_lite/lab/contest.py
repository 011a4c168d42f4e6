"""The experiments that test defences of any kind on one victim, and the search for a defence's setting."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, Protocol

import pandas as pd

from ..defences import Defence
from . import metrics
from .analysis import choice
from .attacks import Recipe
from .data import Data
from .experiments import Attack, Experiment, Predict, Replay
from .support.validation import check_count
from .variants import is_random
from .victims import Victim

Setting = tuple[Defence, ...]


class Runner(Protocol):
    """A `Lab`, or whatever else turns experiments into records."""

    def run(self, experiments: Mapping[Any, Experiment]) -> Mapping[Any, pd.DataFrame]: ...


@dataclass(frozen=True)
class Draws:
    """How often each text is sent to a defended model.

    Args:
        clean: For clean accuracy.
        transfer: For a text that was made against the undefended model.
        judged: For an attack's last text.
        tries: By the attacker who resubmits.
        vary: That attacker changes the last punctuation each time, for a defence that gives a text one answer.
        once_if_fixed: A model that draws nothing is asked once, except by that attacker.

    >>> defences = {"mine": DynamicAttention()}
    >>> table = compare(lab, victim, reviews, defences, n=20, measures="clean", draws=Draws(clean=10))
    """

    clean: int = 3
    transfer: int = 4
    judged: int = 10
    tries: int = 10
    vary: bool = True
    once_if_fixed: bool = True

    def __post_init__(self) -> None:
        for each in fields(self)[:4]:
            check_count(each.name, getattr(self, each.name))


PAPER_DRAWS = Draws(transfer=10, judged=5, vary=False, once_if_fixed=False)


@dataclass(frozen=True)
class Contest:
    """One victim and one set of texts. `n` of them are attacked, and `clean` measure accuracy.

    The attacks take their texts from `attacked`, if they are to have others, such as shorter ones.

    >>> contest = Contest(victim, reviews.part("validation"), n=20, clean=20)
    >>> trials = contest.try_out(lab, Recipe("pwws"), {"mine": [(DynamicAttention(beta),) for beta in (0.6, 0.4)]})
    >>> (setting,) = trials.setting[trials.chosen]
    """

    victim: Victim
    data: Data
    n: int
    clean: int
    seed: int = 0
    draws: Draws = Draws()
    attacked: Data | None = None

    def predict(self, setting: Setting = ()) -> Predict:
        draws = self._times(self.draws.clean, setting)
        return Predict(self.victim, self.data, setting, n=max(self.clean, self.n), draws=draws, seed=self.seed)

    def attack(self, recipe: Recipe, setting: Setting = ()) -> Attack:
        """Asking twice tells nothing about a model that does not draw, so its attackers all ask once."""
        if (recipe.draws > 1 or recipe.confirm) and not is_random(setting, self.victim.model):
            recipe = replace(recipe, draws=1, confirm=0)
        return Attack(self.victim, self.attacked or self.data, recipe, setting, n=self.n, seed=self.seed)

    def judge(self, attack: Attack, setting: Setting = ()) -> Replay:
        """An attack's last texts, on fresh draws."""
        return Replay(attack, setting, draws=self._times(self.draws.judged, setting))

    def transfer(self, recipe: Recipe, setting: Setting) -> Replay:
        """Texts that fooled the undefended model, for ASR_S."""
        draws = self._times(self.draws.transfer, setting)
        return Replay(self.attack(recipe), setting, draws=draws, successes_only=True)

    def resubmit(self, recipe: Recipe, setting: Setting, tries: int = 0, successes_only: bool = True) -> Replay:
        """The same, sent again and again, for ASR_M."""
        tries, vary = tries or self.draws.tries, self.draws.vary
        return Replay(self.attack(recipe), setting, draws=tries, successes_only=successes_only, vary=vary)

    def try_out(
        self,
        lab: Runner,
        recipe: Recipe,
        candidates: Mapping[Any, Sequence[Setting]],
        plain: Victim | None = None,
        *,
        max_drop: float = choice.MAX_DROP,
        ladders: bool = False,
    ) -> pd.DataFrame:
        """What each setting of each defence costs, and how it meets transferred texts. Use validation texts.

        A row is a defence and a setting's place. Of a defence's settings that cost at most `max_drop` of accuracy,
        the least fooled is `chosen`. If all cost more, the most accurate is, and if the attack finds no text, the
        gentlest. The cost is counted from the `plain` victim, which by default is this one. With `ladders`, each
        defence's settings grow harsher, and are left at the first that costs too much.
        """
        baseline = replace(self, victim=plain or self.victim).predict()

        def measured(settings: Sequence[Setting]) -> Iterator[dict[str, Any]]:
            plan: dict[Any, Experiment] = {"baseline": baseline}
            for place, setting in enumerate(settings):
                plan |= {(place, "clean"): self.predict(setting), (place, "transfer"): self.transfer(recipe, setting)}
            records = lab.run(plan)
            before = metrics.accuracy(records["baseline"])
            for place, setting in enumerate(settings):
                accuracy = metrics.accuracy(records[place, "clean"])
                row = {"setting": setting, "ACC": accuracy, "change in ACC": (change := accuracy - before)}
                fooled = metrics.transfer_success(records[place, "transfer"])
                yield row | {"ASR_S": fooled, "affordable": choice.is_affordable(change, max_drop)}

        def climbed(settings: Sequence[Setting]) -> Iterator[dict[str, Any]]:
            for setting in settings:
                yield (row := next(measured([setting])))
                if not row["affordable"]:
                    return

        found = {name: pd.DataFrame((climbed if ladders else measured)(each)) for name, each in candidates.items()}
        return pd.concat(
            {name: each.assign(chosen=each.index == self._best(lab, each)) for name, each in found.items()}
        )

    def _best(self, lab: Runner, trials: pd.DataFrame) -> int:
        if any(each.n for each in trials["ASR_S"]):
            return choice.best_of(trials)
        *clean, own = lab.run(dict(enumerate(map(self.predict, [*trials["setting"], ()])))).values()
        pairs = zip(clean, trials["setting"], strict=True)
        return choice.best_of(trials, [(choice.shift(each, own), choice.strength(setting)) for each, setting in pairs])

    def _times(self, draws: int, setting: Setting) -> int:
        return 1 if self.draws.once_if_fixed and not is_random(setting, self.victim.model) else draws


def chosen(trials: pd.DataFrame) -> pd.DataFrame:
    """Each defence's chosen row of `Contest.try_out`."""
    return trials[trials["chosen"]].droplevel(1).drop(columns=["affordable", "chosen"])
