"""One comparison of the paper's defences, as a figure and as tables. `theirs` is from `paper_rows`."""

from collections.abc import Sequence

import pandas as pd
from matplotlib.figure import Figure

from ..analysis.results import Results
from .plots import panels
from .tables import table
from .wording import word

DEFENCES = ("none", "dynamic attention", "tuned", "dropout", "fusion")
_TITLES = {
    "ACC": "Clean accuracy (higher is better)",
    "ASR_S": "Ready-made texts that work (lower is safer)",
    "ACC under attack": "Accuracy under queries (higher is safer)",
}


def figure(ours: Results, theirs: pd.DataFrame, victim: str, defences: Sequence[str] = DEFENCES[:4]) -> Figure:
    """One victim, averaged over the attacks. Clean accuracy is there too, so that damage cannot pass for defence."""
    measured = ours.grid(victim=victim, measure=_TITLES).reindex(list(defences))
    reported = _of(theirs, victim, _attacks(ours)).groupby("defence").mean()
    paper = {title: reported[name] for name, title in _TITLES.items() if name in reported and len(reported)}
    return panels({title: measured[name] for name, title in _TITLES.items()}, paper)


def full_table(ours: Results, theirs: pd.DataFrame, victim: str, title: str = "", ref: str = "") -> None:
    """One victim's every measure, folded, with the paper's value under each of ours."""
    its, attacks, title = ours.only(victim=victim), _attacks(ours), title or word(victim)
    blocks = {attack: its.grid("measure", "defence", attack=attack) for attack in attacks}
    paper = {attack: _of(theirs, victim, [attack]).droplevel("attack").T for attack in attacks}
    clean = {"no attack": blocks[attacks[0]].loc[["ACC"]]}
    rows = pd.concat(clean | {attack: block.drop("ACC") for attack, block in blocks.items()})
    table(
        rows[[name for name in DEFENCES if name in rows]],
        f"{title}: every measure, attack by attack. A blank was not measured.",
        paper=pd.concat({"no attack": paper[attacks[0]]} | paper),
        ref=ref,
        folded_under=f"The full table for {title}",
    )


def _of(theirs: pd.DataFrame, victim: str, attacks: Sequence[str]) -> pd.DataFrame:
    return theirs[theirs.index.isin([victim], "victim") & theirs.index.isin(attacks, "attack")].droplevel("victim")


def _attacks(ours: Results) -> list[str]:
    return list(filter(None, ours["attack"].unique()))
