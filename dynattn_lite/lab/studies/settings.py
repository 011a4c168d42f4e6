"""The paper's settings of dynamic attention, and ours, which are chosen on validation texts."""

from itertools import product
from typing import NamedTuple

import pandas as pd

from ...defences import Defence, DefensiveDropout, DynamicAttention
from ..analysis.paper import PAPERS_TUNING
from ..contest import Contest, Draws, Runner, chosen
from ..data import Data
from ..victims import Victim
from .profiles import Profile

GRID = [DynamicAttention(beta, m) for m, beta in product([(0.1, 0.2), (0.2, 0.4)], [0, 0.2, 0.4, 0.6, 0.8])]
CHOOSING_DRAWS = Draws(clean=2, transfer=4)


def paper_setting(
    kind: str, beta: float | None = None, low: float | None = None, high: float | None = None
) -> DynamicAttention:
    """The paper's β and m for a kind of victim, with any that are given in their place."""
    theirs = DynamicAttention(0.0, (0.1, 0.2))
    if PAPERS_TUNING.get(kind, kind) == "prompt":
        theirs = DynamicAttention(0.4, (0.2, 0.4))
    if beta is None:
        beta = theirs.beta
    if low is None:
        low = theirs.m[0]
    if high is None:
        high = theirs.m[1]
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
    corpus = data or victim.data
    if corpus is None:
        raise ValueError(f"{victim.name} is used as it is, so name the corpus whose validation texts choose a setting")
    texts, attacked = corpus.part("validation"), max(1, profile.validation // 5)
    contest = Contest(victim, texts, n=attacked, clean=profile.validation, seed=seed, draws=CHOOSING_DRAWS)
    trials = contest.try_out(lab, profile.recipe("textfooler"), {"tuned": [(each,) for each in GRID]})
    (setting,) = chosen(trials).setting["tuned"]

    labels = []
    for each in GRID:
        low, high = each.m
        labels.append((f"m = {low:.0%}–{high:.0%}", f"β = {each.beta:g}"))
    return Choice(setting, trials[["change in ACC", "ASR_S"]].set_axis(pd.MultiIndex.from_tuples(labels)))
