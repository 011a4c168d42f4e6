"""The strongest setting of dynamic attention that a model can afford."""

import math
import warnings
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from itertools import chain, zip_longest
from numbers import Real
from typing import Any, NamedTuple

import pandas as pd

from ...api import defend
from ...defences import DynamicAttention
from ..analysis.checks import InvalidEvaluationWarning
from ..analysis.choice import best_of, loses_clearly
from ..attacks import Recipe
from ..contest import Contest, Draws, Runner
from ..data import OwnData, labelled, shuffled
from ..metrics import Estimate
from ..runner.in_memory import InMemory
from ..support.validation import check_count
from ..victims import Victim
from .comparison import compare
from .settings import CHOOSING_DRAWS

# Each ladder runs from gentle to harsh, and is left at its first rung that costs too much. Trying
# every rung would take longer, and would let a harsh one through on luck.
_BETAS = (0.8, 0.6, 0.4, 0.2, 0)
LADDERS = [
    [DynamicAttention(beta, (0.1, 0.2)) for beta in _BETAS],
    [DynamicAttention(beta, (0.2, 0.4)) for beta in _BETAS],
]
LAST_RESORT = DynamicAttention(0.9, (0.1, 0.2))
ATTACK = Recipe("greedy", max_queries=80)
ATTACKED_TEXTS = 60
ATTACKED_WORDS = 40  # a longer text would take most of the attack's queries to rank its words
CONFIRMING_DRAWS = 4
LEAST_SUCCESSES = 10
LEAST_PER_CLASS = 20  # with fewer texts, a loss of 16 points of recall is still not a clear one


class TooFewTextsWarning(UserWarning):
    """The texts cannot tell the settings apart, so the one returned is a guess."""


class Trial(NamedTuple):
    setting: DynamicAttention
    change: Estimate  # in clean accuracy
    fooled: Estimate  # ASR_S
    affordable: bool
    by_class: Mapping[str, Estimate]  # the change in each class's recall


class Calibration(NamedTuple):
    """`best` is affordable unless no trial is. `doubts` are the reasons, in words, not to trust it."""

    best: Trial
    trials: list[Trial]
    doubts: list[str]


def calibrate(
    model: Any, tokenizer: Any, texts: Iterable[str], labels: Iterable[Any], max_drop: float = 0.01, *, seed: int = 0
) -> DynamicAttention:
    """The strongest setting found that costs at most `max_drop` of clean accuracy, and no class clearly more.

    Args:
        model: An undefended classifier. It is left as it was.
        tokenizer: Its tokenizer.
        texts: Texts that the model was not trained on, and that you will not test on.
        labels: Each text's class, as an index or as one of the model's label names.
        max_drop: The share of accuracy that may be lost: 0.01 is one point.
        seed: Chooses the draws, and the texts to attack.

    Returns:
        The setting, to pass to `defend`.

    Raises:
        ValueError: Even the gentlest setting costs too much, or the best one is clearly worse than no defence.

    Warns:
        TooFewTextsWarning: The texts are too few to tell, so the setting may cost more than `max_drop`, or not help.

    >>> setting = calibrate(model, tokenizer, texts, labels)
    >>> handle = defend(model, setting, tokenizer=tokenizer)
    """
    check_max_drop(max_drop)
    check_count("seed", seed, least=0)
    classes = [model.config.id2label[index] for index in range(model.config.num_labels)]
    if len(classes) < 2:
        raise ValueError("the model has one output, and calibration needs a classifier of two or more classes")
    data = OwnData.of(shuffled(labelled(texts, labels, classes), seed), classes, "validation")
    defend(model, LAST_RESORT, tokenizer=tokenizer).remove()  # a model that cannot be defended fails now
    if not data.rows:
        raise ValueError("every text is repeated with labels that contradict each other")

    victim = Victim("in memory")
    with _evaluating(model, tokenizer):
        lab = InMemory(model, tokenizer)
        found = search(lab, victim, data, max_drop=max_drop, seed=seed)
        _check_cost(found, max_drop)
        gain = _gain_under_queries(lab, contest(victim, data, seed), found.best.setting)

    doubts = list(found.doubts)
    loss = f"under a query attack, the best setting changes accuracy by {gain}"
    if gain.high < 0:
        raise ValueError(f"dynamic attention is worse than no defence on this model: {loss}")
    if gain.value < 0:
        doubts.append(loss)
    if doubts:
        warnings.warn(f"too few texts to tell: {'; '.join(doubts)}", TooFewTextsWarning, stacklevel=2)
    return found.best.setting


def search(lab: Runner, victim: Victim, data: OwnData, max_drop: float, seed: int) -> Calibration:
    """`Contest.try_out` on the `LADDERS`, and on the `LAST_RESORT` if no rung of theirs is affordable."""
    validation = contest(victim, data, seed)

    def climb(ladders: list[list[DynamicAttention]]) -> pd.DataFrame:
        candidates = {place: [(rung,) for rung in ladder] for place, ladder in enumerate(ladders)}
        return validation.try_out(lab, ATTACK, candidates, max_drop=max_drop, ladders=True, every_class=True)

    tried = climb(LADDERS)
    if not tried["affordable"].any():
        tried = pd.concat([tried, climb([[LAST_RESORT]])])

    trials = []
    for row in tried.to_dict("records"):
        (setting,) = row["setting"]
        cost = {"change": row["change in ACC"], "by_class": row["change by class"]}
        trials.append(Trial(setting, fooled=row["ASR_S"], affordable=row["affordable"], **cost))
    best = trials[-1]
    if tried["affordable"].any():
        best = trials[best_of(tried)]
    return Calibration(best, trials, _doubts(best, data, max_drop))


def contest(victim: Victim, data: OwnData, seed: int) -> Contest:
    """All the texts measure accuracy. The attacked ones are cut short, and taken from each class in turn."""
    by_label = defaultdict(list)
    for row in data.rows:
        by_label[row.label].append(row)
    in_turn = [row for row in chain(*zip_longest(*by_label.values())) if row is not None]
    attacked = OwnData.of(in_turn[:ATTACKED_TEXTS], data.classes, data.split).shortened(ATTACKED_WORDS)
    n, clean = len(attacked.rows), len(data.rows)
    return Contest(victim, data, n=n, clean=clean, seed=seed, draws=CHOOSING_DRAWS, attacked=attacked)


def check_max_drop(max_drop: Any) -> None:
    if isinstance(max_drop, bool) or not isinstance(max_drop, Real) or not 0 <= float(max_drop) < 1:
        raise ValueError(f"max_drop is a share, at least 0 and below 1 (0.01 is one point), not {max_drop!r}")


def texts_needed(max_drop: float) -> int:
    """The rule of three: if none of n texts is lost, the true loss is under 3/n with 95% confidence."""
    return math.ceil(round(3 / max(max_drop, 0.001), 6))


def in_points(share: float) -> str:
    if share == 0.01:
        return "1 point"
    return f"{100 * share:g} points"


@contextmanager
def _evaluating(model: Any, tokenizer: Any) -> Iterator[None]:
    """Put the model in evaluation mode, and afterwards back as it was."""
    pad_token_id = model.config.pad_token_id
    modes = {module: module.training for module in model.modules()}
    try:
        if pad_token_id is None:  # a decoder needs it to find each text's last token in a batch
            model.config.pad_token_id = tokenizer.pad_token_id
        model.eval()
        yield
    finally:
        model.config.pad_token_id = pad_token_id
        for module, training in modes.items():
            module.training = training


def _check_cost(found: Calibration, max_drop: float) -> None:
    """Raise if no setting is affordable. With too few texts, only a class's clear loss is reason enough."""
    refusal = f"no setting costs as little as max_drop={max_drop}: the gentlest changes"
    for name, change in found.best.by_class.items():
        if loses_clearly(change, max_drop):
            raise ValueError(f"{refusal} the recall of {name!r} by {change}")
    if not found.best.affordable and not found.doubts:
        raise ValueError(f"{refusal} accuracy by {found.best.change}")


def _gain_under_queries(lab: Runner, validation: Contest, setting: DynamicAttention) -> Estimate:
    """The search met transfer attacks alone. Here the attacker queries the defended model, and repeats each success."""
    with warnings.catch_warnings(action="ignore", category=InvalidEvaluationWarning):
        results = compare(
            lab,
            validation.victim,
            validation.attacked,
            defences={"none": (), "best": setting},
            attacks=[ATTACK],
            measures=["ACC under attack"],
            attackers={"confirms": {"confirm": CONFIRMING_DRAWS}},
            draws=Draws(judged=CONFIRMING_DRAWS),
            seed=validation.seed,
        )
    return results.change("ACC under attack", "best")


def _doubts(best: Trial, data: OwnData, max_drop: float) -> list[str]:
    doubts = []
    needed = texts_needed(max_drop)
    # Repeats are left out, and a few of them should not turn enough texts into too few.
    if best.change.n < 0.95 * needed:
        doubts.append(f"a limit of {in_points(max_drop)} takes {needed} distinct texts, and there are {best.change.n}")
    counts = Counter(row.label for row in data.rows)
    rarest = min(range(len(data.classes)), key=lambda label: counts[label])
    if counts[rarest] < LEAST_PER_CLASS:
        doubts.append(
            f"the class {data.classes[rarest]!r} has {counts[rarest]} texts, "
            f"and checking its recall takes {LEAST_PER_CLASS}"
        )
    if best.fooled.n < LEAST_SUCCESSES:
        doubts.append(f"only {best.fooled.n} adversarial examples were found, and ranking takes {LEAST_SUCCESSES}")
    return doubts
