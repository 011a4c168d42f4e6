"""One comparison of the paper's defences, as a figure and as a table. `theirs` is from `paper_rows`."""

from collections.abc import Sequence

import pandas as pd
from matplotlib.figure import Figure

from ..analysis.results import Results
from .plots import panels
from .tables import table
from .wording import with_beta, word

DEFENCES = ("none", "dynamic attention", "tuned", "dropout", "fusion")
_TITLES = {
    "ACC": "Clean accuracy (higher is better)",
    "ASR_S": "Transfer attack success, ASR_S (lower is safer)",
    "ACC under attack": "Accuracy under query attack (higher is safer)",
}


def figure(ours: Results, theirs: pd.DataFrame, victim: str) -> Figure:
    """One victim, averaged over the attacks. Clean accuracy is there too, so that damage cannot pass for defence."""
    its = ours.only(victim=victim)
    names = _names(its)
    bars, diamonds = {}, {}
    for measure, title in _TITLES.items():
        # A defence may have met fewer attacks than the undefended model, and the bars must share theirs.
        attacks = _attacks(its.only(measure=measure, defence="dropout")) or _attacks(its)
        measured = its.grid(measure=measure, attack=attacks)[measure]
        bars[title] = measured.filter(DEFENCES[:4]).rename(names)
        reported = _of(theirs, victim, attacks).groupby("defence").mean().rename(index=names)
        if measure in reported and len(reported):
            diamonds[title] = reported[measure]
    return panels(bars, diamonds)


def full_table(ours: Results, theirs: pd.DataFrame, victim: str, title: str = "", ref: str = "") -> None:
    """One victim's every measure, folded, with the paper's value under each of ours."""
    its, attacks = ours.only(victim=victim), _attacks(ours)
    blocks: dict[str, pd.DataFrame] = {}
    paper: dict[str, pd.DataFrame] = {}
    for attack in attacks:
        block = its.grid("measure", "defence", attack=attack)
        reported = _of(theirs, victim, [attack]).droplevel("attack").T
        blocks.setdefault("no attack", block.loc[["ACC"]])
        paper.setdefault("no attack", reported)
        blocks[attack] = block.drop("ACC")
        paper[attack] = reported

    rows, names, title = pd.concat(blocks), _names(its), title or word(victim)
    table(
        rows.filter(DEFENCES).rename(columns=names),
        f"{title}: every measure, attack by attack, with 95% intervals. A blank was not measured.",
        paper=pd.concat(paper).rename(columns=names),
        ref=ref,
        folded_under=f"The full table for {title}",
    )


def _names(one_victim: Results) -> dict[str, str]:
    """The paper's β differs between victims, so dynamic attention is named by its own."""
    accuracy = one_victim.one("ACC", defence="dynamic attention")
    setting, *_ = accuracy.experiment.defence
    return {"dynamic attention": with_beta(setting)}


def _of(theirs: pd.DataFrame, victim: str, attacks: Sequence[str]) -> pd.DataFrame:
    return theirs[theirs.index.isin([victim], "victim") & theirs.index.isin(attacks, "attack")].droplevel("victim")


def _attacks(ours: Results) -> list[str]:
    return list(filter(None, ours["attack"].unique()))
