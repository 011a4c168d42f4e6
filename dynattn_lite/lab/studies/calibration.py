"""The strongest defence that a model can afford."""

import math
import warnings
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import takewhile
from numbers import Real
from typing import Any, NamedTuple

import pandas as pd

from ...api import defend
from ...defences import DynamicAttention, KnownWords
from ...defences.words import words_in
from ..analysis.choice import best_of
from ..attacks import Recipe
from ..contest import Contest, Runner
from ..data.held import OwnData, labelled, shuffled
from ..metrics import Estimate
from ..support.validation import check_count
from ..victims import Victim
from .informed import Informed
from .settings import CHOOSING_DRAWS

# Each ladder runs from gentle to harsh, and is left at its first rung that costs too much. Trying
# every rung would take longer, and would let a harsh one through on luck.
LADDERS = [[DynamicAttention(beta, m) for beta in (0.8, 0.6, 0.4, 0.2, 0)] for m in ((0.1, 0.2), (0.2, 0.4))]
LAST_RESORT = DynamicAttention(0.9, (0.1, 0.2))
COUNTS = (1, 2, 3, 5, 10, 20)  # the ladder of known words
# A list draws nothing, and a fixed m keeps it so: a pair then leaves no lucky draw to resubmit for.
BESIDE_A_LIST = [DynamicAttention(beta, (0.3, 0.3)) for beta in (0.8, 0.6, 0.4, 0.2, 0)]
PAIRED_LISTS = 2  # the gentlest: a harsher list leaves little of the limit for attention
ATTACK = Recipe("textfooler", "wordnet")
ATTACKED_TEXTS, ATTACKED_WORDS = 60, 40  # an attack's cost grows with the square of a text's length
LEAST_SUCCESSES = 10

Single = DynamicAttention | KnownWords
Setting = Single | tuple[Single, ...]


class TooFewTextsWarning(UserWarning):
    """The texts cannot tell the settings apart, so the one returned is a guess."""


class Trial(NamedTuple):
    setting: Any  # a rung of a ladder
    change: Estimate  # in clean accuracy
    fooled: Estimate  # ASR_S
    affordable: bool


class Calibration(NamedTuple):
    """`best` is affordable unless no trial is. `doubts` are the reasons, in words, not to trust it."""

    best: Trial
    trials: list[Trial]
    doubts: list[str]


def calibrate(
    model: Any,
    tokenizer: Any,
    texts: Iterable[str],
    labels: Iterable[Any],
    max_drop: float = 0.01,
    *,
    seed: int = 0,
    training_texts: Iterable[str] | None = None,
    combine: bool = False,
) -> Any:
    """The strongest defence found that costs at most `max_drop` of clean accuracy on these texts.

    Args:
        model: An undefended classifier. It is left as it was.
        tokenizer: Its tokenizer.
        texts: Texts that the model was not trained on, and that you will not test on.
        labels: Each text's class, as an index or as one of the model's label names.
        max_drop: The share of accuracy that may be lost: 0.01 is one point.
        seed: Chooses the draws, and the texts to attack.
        training_texts: What the model was fine-tuned on. Given these, `KnownWords` is tried too, and may be returned.
        combine: Also try known words and dynamic attention together, which needs `training_texts`. The result
            is then a tuple, which holds one defence if no pair does better.

    Raises:
        ValueError: Even the gentlest setting costs more than `max_drop`, or is clearly worse than no defence.

    Warns:
        TooFewTextsWarning: The texts are too few to tell, so the setting may cost more than `max_drop`, or not help.

    >>> defences = calibrate(model, tokenizer, texts, labels, training_texts=training_texts, combine=True)
    >>> handle = defend(model, *defences, tokenizer=tokenizer)
    """
    check_max_drop(max_drop)
    check_count("seed", seed, least=0)
    if combine and training_texts is None:
        raise ValueError("combine=True needs training_texts, to make the list of known words from")
    classes = [model.config.id2label[index] for index in range(model.config.num_labels)]
    if len(classes) < 2:
        raise ValueError("the model has one output, and calibration needs a classifier of two or more classes")
    data = OwnData.of(shuffled(labelled(texts, labels, classes), seed), classes, "validation")
    lists = [] if training_texts is None else _known_words(training_texts, data)
    defend(model, LAST_RESORT, *lists[:1], tokenizer=tokenizer).remove()  # a model that cannot be defended fails now
    if not data.rows:
        raise ValueError("every text is repeated with labels that contradict each other")
    padding, modes = model.config.pad_token_id, {module: module.training for module in model.modules()}
    try:
        if padding is None:  # a decoder needs it to find each text's last token in a batch
            model.config.pad_token_id = tokenizer.pad_token_id
        words = lists[0].words if lists else [word for row in data.rows for word in words_in(row.text)]
        attacker = Informed(model.eval(), tokenizer, data, words, seed)
        best, doubts = _choose(attacker, data, max_drop, seed, lists, combine)
    finally:
        model.config.pad_token_id = padding
        for module, training in modes.items():
            module.training = training
    if doubts:
        warnings.warn(f"too few texts to tell: {'; '.join(doubts)}", TooFewTextsWarning, stacklevel=2)
    return _parts(best) if combine else best


def _choose(
    attacker: Informed, data: OwnData, max_drop: float, seed: int, lists: list[KnownWords], combine: bool
) -> tuple[Setting, list[str]]:
    """The attacker who knows the defence has the first say. ASR_S decides among those that it cannot tell apart."""

    def climb(ladders: Sequence[Sequence[Setting]]) -> list[Trial]:
        return search(attacker, Victim("in memory"), data, max_drop, seed, ladders).trials

    def holds(setting: Setting, leader: tuple[Single, ...] = ()) -> bool:
        if attacker.gain(_parts(setting), over=leader, quick=True).high < 0:
            return False
        # A list has a known weakness, so a tie does not clear it.
        return attacker.gain(_parts(setting)).value > (-1e-9 if isinstance(setting, DynamicAttention) else 1e-9)

    # A list that can be turned against the model is no safer when it is harsher, or has attention beside it.
    lists = list(takewhile(holds, lists))
    affordable = [trial for trial in climb([*LADDERS, *filter(None, [lists])]) if trial.affordable]
    # A pair is the next rung after its list alone.
    paired = [known for known in lists[:PAIRED_LISTS] if combine and known in [each.setting for each in affordable]]
    if pairs := [[(known, attention) for attention in BESIDE_A_LIST] for known in paired]:
        affordable += [trial for trial in climb(pairs) if trial.affordable and isinstance(trial.setting, tuple)]
    # With no adversarial text at all, nothing speaks for any but the gentlest.
    blind = not any(each.fooled.n for each in affordable)
    ranked = affordable[:1] if blind else sorted(affordable, key=lambda each: each.fooled.value)
    leader = max([(), *(_parts(each.setting) for each in ranked)], key=lambda each: attacker.accuracy(each, True).value)
    for trial in ranked:
        if holds(trial.setting, leader):
            return trial.setting, _doubts(trial, max_drop)

    last = climb([[LAST_RESORT]])[0]
    left = [each for each in (last, *ranked) if each.affordable and isinstance(each.setting, DynamicAttention)]
    best = max(left, default=last, key=lambda each: attacker.accuracy((each.setting,)).value)
    doubts = _doubts(best, max_drop)
    if not best.affordable and not doubts:
        raise ValueError(
            f"no setting costs as little as max_drop={max_drop}{' and does no harm' if affordable else ''}: "
            f"the gentlest changes accuracy by {best.change}"
        )
    gain = attacker.gain((best.setting,))
    loss = f"against an attacker who knows it, the best setting changes accuracy by {gain.short} ({gain.interval})"
    if gain.high < 0:
        raise ValueError(f"every affordable setting is worse than no defence: {loss}")
    return best.setting, doubts + [loss] * (gain.value < -1e-9)


def search(
    lab: Runner, victim: Victim, data: OwnData, max_drop: float, seed: int, ladders: Sequence[Sequence[Any]] = LADDERS
) -> Calibration:
    """Of the affordable settings, the one that texts made against the undefended model fool least."""

    def climb(some: Sequence[Sequence[Any]]) -> pd.DataFrame:
        candidates = {place: list(map(_parts, ladder)) for place, ladder in enumerate(some)}
        return contest(victim, data, seed).try_out(lab, ATTACK, candidates, max_drop=max_drop, ladders=True)

    tried = climb(ladders)
    if not tried["affordable"].any():
        tried = pd.concat([tried, climb([[LAST_RESORT]])])
    rows = tried[["setting", "change in ACC", "ASR_S", "affordable"]].itertuples(index=False)
    trials = [Trial(setting if setting[1:] else setting[0], *rest) for setting, *rest in rows]
    best = trials[best_of(tried) if tried["affordable"].any() else -1]
    return Calibration(best, trials, _doubts(best, max_drop))


def contest(victim: Victim, data: OwnData, seed: int) -> Contest:
    sizes = min(ATTACKED_TEXTS, len(data.rows)), len(data.rows)
    return Contest(victim, data, *sizes, seed, CHOOSING_DRAWS, attacked=data.shortened(ATTACKED_WORDS))


def check_max_drop(max_drop: Any) -> None:
    if isinstance(max_drop, bool) or not isinstance(max_drop, Real) or not 0 <= float(max_drop) < 1:
        raise ValueError(f"max_drop is a share, at least 0 and below 1 (0.01 is one point), not {max_drop!r}")


def texts_needed(max_drop: float) -> int:
    """The rule of three: if none of n texts is lost, the true loss is under 3/n with 95% confidence."""
    return math.ceil(round(3 / max(max_drop, 0.001), 6))


def in_points(share: float) -> str:
    return f"{100 * share:g} point{'' if share == 0.01 else 's'}"


def _parts(setting: Setting) -> tuple[Single, ...]:
    return setting if isinstance(setting, tuple) else (setting,)


def _known_words(training_texts: Iterable[str], data: OwnData) -> list[KnownWords]:
    if isinstance(training_texts, str):
        raise TypeError("training_texts must be a list of texts, not one string")
    # A text that had counted its own words would seem to lose none of them.
    held_out = {tuple(words_in(row.text)) for row in data.rows}
    texts = [text for text in training_texts if not isinstance(text, str) or tuple(words_in(text)) not in held_out]
    if not texts:
        raise ValueError("training_texts holds no text beyond those to calibrate on, which must be new to the model")
    ladder = [KnownWords.from_texts(texts, COUNTS[0])]
    with suppress(ValueError):  # no word is that common
        for count in COUNTS[1:]:
            ladder.append(KnownWords.from_texts(texts, count))
    return ladder


def _doubts(best: Trial, max_drop: float) -> list[str]:
    doubts = []
    # Repeats are left out, and a few of them should not turn enough texts into too few.
    if best.change.n < 0.95 * (needed := texts_needed(max_drop)):
        doubts.append(f"a limit of {in_points(max_drop)} takes {needed} distinct texts, and there are {best.change.n}")
    if best.fooled.n < LEAST_SUCCESSES:
        doubts.append(f"only {best.fooled.n} adversarial texts were found, and ranking takes {LEAST_SUCCESSES}")
    return doubts
