"""Signs that an evaluation is invalid, read from its records."""

from collections.abc import Iterator, Mapping
from typing import Any

import pandas as pd

from ...defences import DynamicAttention
from ..experiments.base import Experiment
from ..experiments.queries import Predict, Replay
from ..support.keys import digest
from ..variants.randomness import Chance, what_draws

LEAST_SUCCESSES = 20  # with fewer, a share's 95% interval can be over 40 points wide
_LEAST_TEXTS = 5


class InvalidEvaluationWarning(UserWarning):
    """An evaluation's figures may mislead."""


def problems(experiments: Mapping[Any, Experiment], records: Mapping[Any, pd.DataFrame]) -> list[str]:
    """One sentence for each frozen draw, defence with no effect, and attack with too few successes."""
    pairs = {(digest(each), each.n): (each, records[key]) for key, each in experiments.items()}.values()
    undefended = {_question(each): frame for each, frame in pairs if not each.defence}
    found = [
        problem
        for experiment, frame in pairs
        for problem in _problems(experiment, frame, undefended.get(_question(experiment)))
    ]
    return list(dict.fromkeys(found))


def _problems(experiment: Experiment, frame: pd.DataFrame, undefended: pd.DataFrame | None) -> Iterator[str]:
    if isinstance(experiment, Replay) and experiment.victim.task is None and not experiment.attack.defence:
        successes = (frame["outcome"] == "success").sum()
        if successes < LEAST_SUCCESSES:
            attack = experiment.attack
            rule = f" under the {attack.recipe.adaptive} rule" if attack.recipe.adaptive else ""
            kind = "" if attack.data.split == "all" else f"{attack.data.split} "
            yield (
                f"{attack.recipe.name}{rule} fooled the undefended {attack.victim.name} on {successes} of {attack.n} "
                f"{kind}texts, so rates over its successes say little."
            )
    if not isinstance(experiment, Predict | Replay) or not experiment.defence or "p_true" not in frame:
        return
    # A probability that rounds to 0 or 1 hides any change.
    unsure = frame["p_true"].dropna().loc[lambda texts: texts.map(lambda draws: 0.01 < draws[0] < 0.99).astype(bool)]
    if len(unsure) < _LEAST_TEXTS or any(len(set(draws)) > 1 for draws in unsure):
        return
    name = f"{' with '.join(type(each).__name__ for each in experiment.defence)} on {experiment.victim.name}"
    before = undefended["p_true"].reindex(unsure.index) if undefended is not None and "p_true" in undefended else None
    if before is not None and before.str[0].equals(unsure.str[0]):
        yield f"{name} had no effect: every answer equals the undefended model's."
    elif experiment.draws > 1 and _should_vary(experiment):
        yield f"{name} gave each text the same answer on every draw: the draw is frozen, or m has no room to vary."


def _should_vary(experiment: Experiment) -> bool:
    draws = what_draws(experiment.defence, experiment.victim.model) & ~Chance.PERHAPS  # a doubt is no fault
    return bool(draws) or all(isinstance(each, DynamicAttention) for each in experiment.defence)


def _question(experiment: Experiment) -> str:
    return digest(type(experiment).__name__, experiment.victim, experiment.data, experiment.source)
