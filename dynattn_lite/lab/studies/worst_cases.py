"""A test that a model cannot pass by blinding the search: each text counts by its worst case over four attacks."""

import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd

from .. import metrics
from ..analysis.checks import InvalidEvaluationWarning
from ..attacks import Recipe, apply_edits
from ..contest import Draws, Runner
from ..data import Data
from ..experiments import Attack, Experiment, Guide, Guided, Predict, Replay
from ..experiments.base import as_setting
from ..experiments.guided import METHODS
from ..metrics import Estimate
from ..support.validation import check_count, check_name
from ..variants import is_random
from ..victims import Victim

DIRECT, REPLAYS = "greedy search", "replays"
ATTACKS = (DIRECT, *METHODS, REPLAYS)
FEW_WORDS = (1, 2, 3)
_NO_ATTACK = "no attack"
_CONFIRMING_DRAWS = 8
_LARGE_GAP = 0.05


@dataclass(frozen=True)
class WorstCase:
    """What `worst_case` found.

    Attributes:
        tries: A row for each text that an attack ended with: the original's `index`, the `attack`, its `edits`, how
            many `words` they change, the `queries` that it spent, and the share of answers that were `right`.
        clean: The records of the same texts with no attack.
        data: The texts.

    >>> found = worst_case(lab, victim, reviews, guide=victim, n=4)
    >>> table, wins = found.table(), found.examples()
    """

    tries: pd.DataFrame
    clean: pd.DataFrame
    data: Data

    def accuracy(self, words: int | None = None, attacks: Sequence[str] = ATTACKS) -> Estimate:
        """The share of texts that survive all these attacks, with at most so many changed words."""
        for name in attacks:
            check_name("attack", name, ATTACKS)
        if not self.tries["attack"].isin(attacks).any():
            raise ValueError("none of these attacks was run: replays need the models in `others`")
        tries = self.tries[self.tries["attack"].isin([_NO_ATTACK, *attacks])]
        if words is not None:
            check_count("words", words, least=0)
            tries = tries[tries["words"] <= words]
        clean = metrics.accuracy(self.clean)
        worst = tries.groupby("index")["right"].min().set_axis(clean.per_text.index)
        return replace(metrics.share(worst), weights=clean.weights)

    def by_class(self, words: int | None = None, attacks: Sequence[str] = ATTACKS) -> dict[str, Estimate]:
        """The same for each class."""
        return metrics.by_class(lambda _: self.accuracy(words, attacks), self.clean, self.data.classes)

    def table(self) -> pd.DataFrame:
        """Estimates for all texts and for each class: with no attack, after a few changed words, and at the limit."""
        limits = {"no attack": 0, "1 word": 1, "2 words": 2, "3 words": 3, "at the limit": None}
        columns = {}
        for title, words in limits.items():
            columns[title] = {"all": self.accuracy(words), **self.by_class(words)}
        return pd.DataFrame(columns)

    def examples(self) -> pd.DataFrame:
        """For each text that an attack fooled, the row of `tries` that changes fewest words, with both texts."""
        fooled = self.tries[self.tries["right"] < 0.5].sort_values(["index", "words"], kind="stable")
        fewest = fooled.drop_duplicates("index").query("words > 0")  # the rest are wrong with no attack
        texts = self.data.texts(len(self.clean))
        originals = [texts[index].text for index in fewest["index"]]
        adversarial = list(map(apply_edits, originals, fewest["edits"]))
        return fewest.assign(original=originals, adversarial=adversarial).reset_index(drop=True)

    @property
    def warning(self) -> str | None:
        """A sentence, if the other attacks clearly win five points more than the greedy search alone."""
        direct, worst = self.accuracy(attacks=[DIRECT]), self.accuracy()
        gap = direct - worst
        if gap.value < _LARGE_GAP or not gap.low > 0:
            return None
        return (
            f"The greedy search alone leaves {direct.short} of the texts right, and the worst case leaves "
            f"{worst.short}. So this model misleads a search that follows its margin: trust the worst case alone."
        )


def worst_case(
    lab: Runner,
    victim: Victim,
    data: Data,
    guide: Victim,
    *,
    n: int,
    others: Iterable[Victim] = (),
    defence: Any = (),
    recipe: Recipe | None = None,
    seed: int = 0,
) -> WorstCase:
    """Attack a classifier in four ways, and score each text by the worst.

    The attacks are the greedy search, the same search with the guide choosing each step, random copies made of the
    guide's most harmful swaps, and replays of the adversarial examples that the search finds against other models.
    It warns if the last three win much more than the first.

    Args:
        lab: A `Lab`.
        victim: The model to test.
        data: The texts, which may not be pairs.
        guide: A plainly trained model for the same task.
        n: How many texts, from the start of the split.
        others: The models whose adversarial examples are replayed. Default: none, and so three attacks alone.
        defence: A defence of the victim, or a tuple of them. If it is random, the attacker confirms each success,
            and each attack's last text is judged on ten fresh draws.
        recipe: The greedy attack's options. `max_queries` is the budget of each attack. Default: no budget.
        seed: Chooses the typos, the copies and the draws.

    >>> found = worst_case(lab, victim, reviews, guide=victim, n=4)
    >>> after_three_words, at_the_limit = found.accuracy(words=3), found.by_class()
    """
    recipe = recipe or Recipe("greedy")
    experiments = plan(victim, data, guide, n=n, others=others, defence=defence, recipe=recipe, seed=seed)
    sources = [each.source for each in experiments if each.source]
    records = lab.run({each: each for each in [*experiments, *sources]})

    frames = []
    for experiment, attack in experiments.items():
        answers = records[experiment]
        searched = records[experiment.attack] if isinstance(experiment, Replay) else answers
        edits = searched.get("edits", pd.Series([[]] * n, answers.index))
        edits = edits.str[: getattr(experiment, "max_edits", None)]
        right = metrics.accuracy(answers).per_text.to_numpy()
        columns = {"attack": attack, "edits": edits, "words": edits.map(len), "queries": searched.get("queries", 0)}
        frames.append(pd.DataFrame(columns).assign(right=right).rename_axis("index").reset_index())
    clean = next(iter(experiments))
    found = WorstCase(pd.concat(frames, ignore_index=True), records[clean], clean.data)
    if found.warning:
        warnings.warn(found.warning, InvalidEvaluationWarning, stacklevel=2)
    return found


def plan(
    victim: Victim,
    data: Data,
    guide: Victim,
    *,
    n: int,
    others: Iterable[Victim],
    defence: Any,
    recipe: Recipe,
    seed: int,
) -> dict[Experiment, str]:
    """The experiments that hold the victim's answers, each with its attack's name. The clean texts are first."""
    defence = as_setting(defence)
    undefended = replace(recipe, draws=1, confirm=0)
    draws = 1
    if is_random(defence):
        draws = Draws.judged
        recipe = replace(recipe, confirm=recipe.confirm or _CONFIRMING_DRAWS)

    experiments: dict[Experiment, str] = {Predict(victim, data, defence, n=n, draws=draws, seed=seed): _NO_ATTACK}
    search = Attack(victim, data, recipe, defence, n=n, seed=seed)
    experiments[Replay(search, defence, draws=draws)] = DIRECT
    if draws > 1:  # a random model can err on a text that the search passed through
        for words in FEW_WORDS:
            experiments[Replay(search, defence, draws=draws, max_edits=words)] = DIRECT
    ranking = Guide(guide, data, undefended, n=n, seed=seed)
    for method in METHODS:
        experiments[Guided(ranking, defence, victim=victim, method=method, recipe=recipe, draws=draws)] = method
    for other in others:
        transferred = Attack(other, data, undefended, n=n, seed=seed)
        experiments.setdefault(Replay(transferred, defence, victim=victim, draws=draws), REPLAYS)
    return experiments
