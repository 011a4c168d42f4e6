"""A sweep's records as measures per setting, and what the paper's maps claim."""

import operator
from collections.abc import Iterator, Sequence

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
_SHORTFALL = 0.05  # "best" denies that another range is better, so the alternative needs a size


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
        self._scores = {
            name: pd.DataFrame(
                [row if isinstance(row, list) else blank for row in records.get(name, [None] * len(records))],
                index=records["text"],
            )
            for name in ("adversarial", "clean")
        }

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
        columns = [self._column[self.best(among, slice(other, None, 2))] for other in (1, 0)]
        is_even = np.arange(len(self._scores["clean"])) % 2 == 0
        return self._measures({name: s[columns[0]].where(is_even, s[columns[1]]) for name, s in self._scores.items()})

    def shortfall(self, setting: DynamicAttention) -> Estimate:
        """A setting's M, less the held-out M of the best range at the same β."""
        ours, best = self.at(setting), self.held_out(self.at_beta(setting.beta))
        parts = [each[name] for each in (ours, best) for name in self._scores]
        return metrics.cautious(metrics.joint(lambda a, b, c, d: a + b - c - d, *parts), min(p.n for p in parts))

    def means(self, setting: Setting) -> dict[str, float]:
        """As `at`, without the intervals."""
        found = {name: scores[self._column[setting]].mean() for name, scores in self._scores.items()}
        return found | {"M": sum(found.values())}

    def _measures(self, per_text: dict[str, pd.Series]) -> dict[str, Estimate]:
        found = {name: (metrics.mean if self.generates else metrics.share)(each) for name, each in per_text.items()}
        return found | {"M": metrics.joint(operator.add, *found.values())}


def claims(name: str, grid: Grid, papers: DynamicAttention, attack: str) -> Iterator[Claim]:
    """What the paper's text and tables say of its setting, for ``t5`` or a name in `FIGURES`."""
    if papers not in grid.settings:
        return
    if name == "t5":
        yield from _generator_claims(grid, papers, attack)
    elif name in FIGURES:
        yield from _classifier_claims(name, grid, papers, attack)


def _classifier_claims(name: str, grid: Grid, papers: DynamicAttention, attack: str) -> Iterator[Claim]:
    corpus, kind = ("twitter", "fine") if name == "twitter" else ("amazon", name)
    (accuracy, total), about = FIGURES[name], (True, corpus, kind, attack, ON)
    subject = f"{kind}, {corpus}" if name == "twitter" else kind
    if len(grid.at_beta(papers.beta)) > 1:
        says = "the paper's range of m is the best at its β"
        yield Claim(total, says, 0, grid.shortfall(papers), -_SHORTFALL, *about, "tuned", "M", subject)
    if (row := (kind, attack, ON)) in (fooled := paper_rows(corpus)["ASR_S"]).index:
        says, doubt = "the paper's setting rescues adversarial texts", ruin(grid.change(papers, "clean"))
        rescued = grid.change(papers, "adversarial")
        yield Claim(accuracy, says, 1 - fooled[row], rescued, 0, *about, "none", "ACC under transfer", subject, doubt)


def _generator_claims(grid: Grid, papers: DynamicAttention, attack: str) -> Iterator[Claim]:
    french = paper_table("table_vii").query("task == 'french'").set_index("defence")
    if attack in french:
        says = "the paper's setting raises BLEU on adversarial texts"
        effect, gain = french[attack][ON] - french[attack]["none"], grid.change(papers, "adversarial")
        yield Claim("Fig. 14", says, effect, gain, 0, True, "french", "t5", attack, measure="BLEU", subject="T5")
