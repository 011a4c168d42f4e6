"""Signs that an evaluation is invalid, read from its records."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from ...defences import DynamicAttention
from ..experiments.base import Experiment
from ..experiments.queries import Predict, Replay
from ..support.keys import digest
from ..variants.randomness import is_known_to_draw

LEAST_SUCCESSES = 20  # with fewer, a share's 95% interval can be over 40 points wide
_LEAST_TEXTS = 5


class InvalidEvaluationWarning(UserWarning):
    """An evaluation's figures may mislead."""


class ClassLossWarning(InvalidEvaluationWarning):
    """A defence clearly lowers one class's accuracy, which the average over all classes can hide."""


def problems(experiments: Mapping[Any, Experiment], records: Mapping[Any, pd.DataFrame]) -> list[str]:
    """One sentence for each frozen draw, defence with no effect, and attack with too few successes."""
    distinct = {(digest(each), each.n): (each, records[key]) for key, each in experiments.items()}
    undefended = {_question(each): frame for each, frame in distinct.values() if not each.defence}
    found = []
    for experiment, frame in distinct.values():
        found.append(_few_successes(experiment, frame))
        found.append(_constant_answers(experiment, frame, undefended.get(_question(experiment))))
    return list(dict.fromkeys(filter(None, found)))


def _few_successes(experiment: Experiment, frame: pd.DataFrame) -> str | None:
    if not isinstance(experiment, Replay) or experiment.victim.task is not None or experiment.attack.defence:
        return None
    successes = (frame["outcome"] == "success").sum()
    if successes >= LEAST_SUCCESSES:
        return None
    attack = experiment.attack
    name, texts = attack.recipe.name, "texts"
    if attack.recipe.adaptive:
        name += f" under the {attack.recipe.adaptive} rule"
    if attack.data.split != "all":
        texts = f"{attack.data.split} texts"
    return (
        f"{name} fooled the undefended {attack.victim.name} on {successes} of {attack.n} {texts}, "
        "so rates over its successes say little."
    )


def _constant_answers(experiment: Experiment, frame: pd.DataFrame, undefended: pd.DataFrame | None) -> str | None:
    """A defence whose answers never vary either does nothing, or has its draw frozen, or draws nothing by design."""
    if not isinstance(experiment, Predict | Replay) or not experiment.defence or "p_true" not in frame:
        return None
    answers = frame["p_true"].dropna()
    # A probability that rounds to 0 or 1 hides any change.
    unsure = answers[answers.map(lambda draws: 0.01 < draws[0] < 0.99).astype(bool)]
    if len(unsure) < _LEAST_TEXTS or any(len(set(draws)) > 1 for draws in unsure):
        return None

    defences = " with ".join(type(each).__name__ for each in experiment.defence)
    name = f"{defences} on {experiment.victim.name}"
    if undefended is not None and "p_true" in undefended:
        before = undefended["p_true"].reindex(unsure.index)
        if before.str[0].equals(unsure.str[0]):
            return f"{name} had no effect: every answer equals the undefended model's."
    if experiment.draws > 1 and _should_vary(experiment):
        return f"{name} gave each text the same answer on every draw: the draw is frozen, or m has no room to vary."
    return None


def _should_vary(experiment: Experiment) -> bool:
    only_attention = all(isinstance(each, DynamicAttention) for each in experiment.defence)
    return only_attention or is_known_to_draw(experiment.defence)


def _question(experiment: Experiment) -> str:
    """What an experiment asks, whichever defence answers."""
    asked = experiment.victim, experiment.data, experiment.source, getattr(experiment, "max_edits", None)
    return digest(type(experiment).__name__, *asked)
