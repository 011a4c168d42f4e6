"""The paper's settings of dynamic attention, and ours, which are chosen on validation texts."""

from typing import NamedTuple

import pandas as pd

from ...defences import Defence, DefensiveDropout, DynamicAttention
from ..contest import Contest, Draws, Runner, chosen
from ..data import Data
from ..victims import Victim
from .profiles import Profile

GRID = [DynamicAttention(beta, m) for m in ((0.1, 0.2), (0.2, 0.4)) for beta in (0, 0.2, 0.4, 0.6, 0.8)]
CHOOSING_DRAWS = Draws(clean=2, transfer=4)


def paper_setting(
    kind: str, beta: float | None = None, low: float | None = None, high: float | None = None
) -> DynamicAttention:
    """The paper's β and m for a kind of victim, with any that are given in their place."""
    theirs = (0.4, 0.2, 0.4) if kind == "prompt" else (0.0, 0.1, 0.2)
    beta, low, high = (one if one is not None else other for one, other in zip((beta, low, high), theirs, strict=True))
    return DynamicAttention(beta, (low, high))


def paper_defences(attention: DynamicAttention, rate: float = 0.1) -> dict[str, tuple[Defence, ...]]:
    """The four rows of the paper's tables, around one setting of dynamic attention."""
    dropout = DefensiveDropout(rate, decoder=attention.decoder)
    return {"none": (), "dynamic attention": (attention,), "dropout": (dropout,), "fusion": (attention, dropout)}


class Choice(NamedTuple):
    setting: DynamicAttention
    trials: pd.DataFrame


def choose_setting(lab: Runner, profile: Profile, victim: Victim, seed: int = 0, data: Data | None = None) -> Choice:
    """The setting in `GRID` that `Contest.try_out` chooses against TextFooler, on a corpus's validation texts.

    `data` is that corpus, for a victim that was trained on none.
    """
    if (corpus := data or victim.data) is None:
        raise ValueError(f"{victim.name} is used as it is, so name the corpus whose validation texts choose a setting")
    sizes = max(1, profile.validation // 5), profile.validation
    contest = Contest(victim, corpus.part("validation"), *sizes, seed, CHOOSING_DRAWS)
    trials = contest.try_out(lab, profile.recipe("textfooler"), {"tuned": [(each,) for each in GRID]})
    index = pd.MultiIndex.from_tuples([(f"m = {s.m[0]:.0%}–{s.m[1]:.0%}", f"β = {s.beta:g}") for s in GRID])
    return Choice(chosen(trials).setting["tuned"][0], trials[["change in ACC", "ASR_S"]].set_axis(index))
