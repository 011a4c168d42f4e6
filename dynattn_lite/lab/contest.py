"""The experiments that test defences of any kind on one victim, and the one search for a defence's setting."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Protocol

import pandas as pd

from ..defences import Defence
from . import metrics
from .analysis import choice
from .analysis.checks import ClassLossWarning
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
        transfer: For an adversarial example that was made against the undefended model.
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
        for name in ("clean", "transfer", "judged", "tries"):
            check_count(name, getattr(self, name))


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
        if (recipe.draws > 1 or recipe.confirm) and not is_random(setting):
            recipe = replace(recipe, draws=1, confirm=0)
        return Attack(self.victim, self.attacked or self.data, recipe, setting, n=self.n, seed=self.seed)

    def judge(self, attack: Attack, setting: Setting = ()) -> Replay:
        """An attack's last texts, on fresh draws."""
        return Replay(attack, setting, draws=self._times(self.draws.judged, setting))

    def transfer(self, recipe: Recipe, setting: Setting) -> Replay:
        """Texts that fooled the undefended model, for ASR_S."""
        draws = self._times(self.draws.transfer, setting)
        return Replay(self.attack(recipe), setting, draws=draws, successes_only=True)

    def resubmit(self, recipe: Recipe, setting: Setting, successes_only: bool = True) -> Replay:
        """The same, sent again and again, for ASR_M."""
        tries, vary = self.draws.tries, self.draws.vary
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
        every_class: bool = False,
    ) -> pd.DataFrame:
        """What each setting of each defence costs, and its ASR_S under a transfer attack. Use validation texts.

        A row is a defence and a setting's place. A setting is `affordable` if it costs at most `max_drop` of accuracy.
        Of those, the one with the lowest ASR_S is `chosen`. If none is affordable, the most accurate is, and if the
        attack finds no adversarial example, the gentlest.

        That is the book's rule. With `every_class`, as in `calibrate`, a setting is also not affordable if a class
        clearly loses more than `max_drop` of its recall. Without it, choosing such a setting gives a warning.

        The cost is counted from the `plain` victim, which by default is this one. With `ladders`, each defence's
        settings grow harsher, and are left at the first that costs too much.
        """
        baseline = replace(self, victim=plain or self.victim).predict()
        measure = partial(
            self._trials, lab, recipe=recipe, baseline=baseline, max_drop=max_drop, every_class=every_class
        )
        tables = {}
        for name, settings in candidates.items():
            if ladders:
                rows = []
                for setting in settings:
                    rows += measure([setting])
                    if not rows[-1]["affordable"]:
                        break
            else:
                rows = measure(settings)
            trials = pd.DataFrame(rows)
            best = self._best(lab, trials)
            tables[name] = trials.assign(chosen=trials.index == best)
            for label, change in rows[best]["change by class"].items():
                if not every_class and choice.loses_clearly(change, max_drop):
                    loss = f"The setting chosen for {name!r} changes the recall of {label!r} by {change}."
                    warnings.warn(loss, ClassLossWarning, stacklevel=2)
        return pd.concat(tables)

    def _trials(
        self,
        lab: Runner,
        settings: Sequence[Setting],
        *,
        recipe: Recipe,
        baseline: Predict,
        max_drop: float,
        every_class: bool,
    ) -> list[dict[str, Any]]:
        """A row of `try_out` for each setting."""
        plan: dict[Any, Experiment] = {"baseline": baseline}
        for place, setting in enumerate(settings):
            plan[place, "clean"] = self.predict(setting)
            plan[place, "transfer"] = self.transfer(recipe, setting)
        records = lab.run(plan)

        classes = baseline.data.classes
        accuracy_before = metrics.accuracy(records["baseline"])
        recall_before = metrics.by_class(metrics.accuracy, records["baseline"], classes)
        rows = []
        for place, setting in enumerate(settings):
            accuracy = metrics.accuracy(records[place, "clean"])
            recall = metrics.by_class(metrics.accuracy, records[place, "clean"], classes)
            change = accuracy - accuracy_before
            by_class = {name: recall[name] - recall_before[name] for name in recall}
            affordable = choice.is_affordable(change, max_drop)
            if every_class and any(choice.loses_clearly(each, max_drop) for each in by_class.values()):
                affordable = False
            rows.append(
                {
                    "setting": setting,
                    "ACC": accuracy,
                    "change in ACC": change,
                    "change by class": by_class,
                    "ASR_S": metrics.transfer_success(records[place, "transfer"]),
                    "affordable": affordable,
                }
            )
        return rows

    def _best(self, lab: Runner, trials: pd.DataFrame) -> int:
        if any(each.n for each in trials["ASR_S"]):
            return choice.best_of(trials)
        # The attack found no adversarial example, so the settings are ranked by how little they disturb the model.
        settings = [*trials["setting"], ()]
        *defended, undefended = lab.run(dict(enumerate(map(self.predict, settings)))).values()
        return choice.best_of(trials, [choice.shift(records, undefended) for records in defended])

    def _times(self, draws: int, setting: Setting) -> int:
        return 1 if self.draws.once_if_fixed and not is_random(setting) else draws


def chosen(trials: pd.DataFrame) -> pd.DataFrame:
    """Each defence's chosen row of `Contest.try_out`."""
    return trials[trials["chosen"]].droplevel(1).drop(columns=["change by class", "affordable", "chosen"])
