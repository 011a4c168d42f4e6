"""A sweep's records as measures per setting, and what the paper's maps claim."""

import operator
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
import pandas as pd

from ...defences import DynamicAttention
from .. import metrics
from ..experiments import Sweep
from ..metrics import Estimate
from .paper import paper_rows, paper_table
from .scorecard import Claim
from .threat_claims import ON, ruin

Setting = DynamicAttention | None  # None is the undefended model
# The paper's maps of accuracy and of M. It has one figure for the tweets, which its text also cites for T5.
FIGURES = {
    "fine": ("Fig. 3", "Fig. 4"),
    "prefix": ("Fig. 8", "Fig. 9"),
    "prompt": ("Fig. 10", "Fig. 11"),
    "gpt": ("Fig. 12", "Fig. 13"),
    "twitter": ("Fig. 14", "Fig. 14"),
}
_SHORTFALL = 0.05  # a range counts as the best unless another has an M that is so much higher


class Grid:
    """Each text's scores under each setting: accuracy for a classifier, and BLEU for a generator."""

    def __init__(self, sweep: Sweep, records: pd.DataFrame) -> None:
        self.settings, self.generates = sweep.settings, sweep.victim.task is not None
        self.score = "BLEU" if self.generates else "accuracy"
        self.titles = {
            "adversarial": f"{self.score} on adversarial texts",
            "clean": f"{self.score} on clean texts",
            "M": "M, the sum of both scores",
        }
        self._column = {setting: place for place, setting in enumerate((None, *self.settings))}
        blank = [np.nan] * len(self._column)
        self._scores = {}
        for name in ("adversarial", "clean"):
            rows = []
            for row in records.get(name, [None] * len(records)):
                rows.append(row if isinstance(row, list) else blank)
            self._scores[name] = pd.DataFrame(rows, index=records["text"])

    def at(self, setting: Setting) -> dict[str, Estimate]:
        """The score on adversarial texts, the score on clean ones, and their sum M."""
        return self._measures({name: scores[self._column[setting]] for name, scores in self._scores.items()})

    def change(self, setting: DynamicAttention, measure: str) -> Estimate:
        """A setting's score less the undefended model's, paired text by text."""
        return self.at(setting)[measure] - self.at(None)[measure]

    def at_beta(self, beta: float) -> list[DynamicAttention]:
        return [each for each in self.settings if each.beta == beta]

    def best(self, among: Sequence[DynamicAttention] = (), texts: slice = slice(None)) -> DynamicAttention:
        """The setting with the highest M."""
        total = sum(scores.iloc[texts].mean().fillna(0) for scores in self._scores.values())
        return max(among or self.settings, key=lambda setting: total[self._column[setting]])  # type: ignore[index]

    def held_out(self, among: Sequence[DynamicAttention] = ()) -> dict[str, Estimate]:
        """What choosing by M is worth: each half of the texts is scored at the other half's best setting."""
        for_even = self._column[self.best(among, slice(1, None, 2))]
        for_odd = self._column[self.best(among, slice(0, None, 2))]
        per_text = {}
        for name, scores in self._scores.items():
            is_even = np.arange(len(scores)) % 2 == 0
            per_text[name] = scores[for_even].where(is_even, scores[for_odd])
        return self._measures(per_text)

    def shortfall(self, setting: DynamicAttention, rival: DynamicAttention | None = None) -> Estimate:
        """A setting's M less a rival's. By default, less the held-out M of the best range at the same β."""
        ours = self.at(setting)
        theirs = self.at(rival) if rival else self.held_out(self.at_beta(setting.beta))
        parts = [ours["adversarial"], ours["clean"], theirs["adversarial"], theirs["clean"]]
        difference = metrics.joint(lambda a, b, c, d: a + b - c - d, *parts)
        return metrics.cautious(difference, min(part.n for part in parts))

    def means(self, setting: Setting) -> dict[str, float]:
        """As `at`, without the intervals."""
        found = {name: scores[self._column[setting]].mean() for name, scores in self._scores.items()}
        return found | {"M": sum(found.values())}

    def _measures(self, per_text: dict[str, pd.Series]) -> dict[str, Estimate]:
        average = metrics.mean if self.generates else metrics.share
        adversarial, clean = average(per_text["adversarial"]), average(per_text["clean"])
        return {"adversarial": adversarial, "clean": clean, "M": metrics.joint(operator.add, adversarial, clean)}


def claims(name: str, grid: Grid, papers: DynamicAttention, attack: str) -> Iterator[Claim]:
    """What the paper's text and tables say of its setting, for ``t5`` or a name in `FIGURES`."""
    if papers not in grid.settings:
        return
    if name == "t5":
        yield from _generator_claims(grid, papers, attack)
    elif name in FIGURES:
        yield from _classifier_claims(name, grid, papers, attack)


def _classifier_claims(name: str, grid: Grid, papers: DynamicAttention, attack: str) -> Iterator[Claim]:
    corpus, kind, subject = "amazon", name, name
    if name == "twitter":
        corpus, kind, subject = "twitter", "fine", "fine, twitter"
    accuracy_figure, m_figure = FIGURES[name]
    claim = partial(Claim, data=corpus, victim=kind, attack=attack, subject=subject)

    if len(grid.at_beta(papers.beta)) > 1:
        yield claim(
            ref=m_figure,
            says="the paper's range of m is the best at its β",
            paper=0,
            ours=grid.shortfall(papers),
            limit=-_SHORTFALL,
            against="tuned",
            measure="M",
            doubt=_better_range(grid, papers),
        )
    fooled = paper_rows(corpus)["ASR_S"]
    if (kind, attack, ON) in fooled.index:
        yield claim(
            ref=accuracy_figure,
            says="dynamic attention raises accuracy on adversarial examples",
            paper=1 - fooled[kind, attack, ON],
            ours=grid.change(papers, "adversarial"),
            measure="ACC under transfer",
            doubt=ruin(grid.change(papers, "clean")),
        )


def _better_range(grid: Grid, papers: DynamicAttention) -> str:
    """The doubt that a range is the best. Half the texts can choose a poor rival, so it must match every other."""
    for rival in grid.at_beta(papers.beta):
        if rival != papers and not grid.shortfall(papers, rival).low > -_SHORTFALL:
            low, high = rival.m
            return f"m from {low:.0%} to {high:.0%} may be better by more than {_SHORTFALL}"
    return ""


def _generator_claims(grid: Grid, papers: DynamicAttention, attack: str) -> Iterator[Claim]:
    french = paper_table("table_vii").query("task == 'french'").set_index("defence")
    if attack in french:
        yield Claim(
            "Fig. 14",
            says="dynamic attention raises BLEU on adversarial examples",
            paper=french[attack][ON] - french[attack]["none"],
            ours=grid.change(papers, "adversarial"),
            data="french",
            victim="t5",
            attack=attack,
            measure="BLEU",
            subject="T5",
        )
