"""The rows as figures, sentences and tables."""

from collections.abc import Mapping, Sequence

import matplotlib.pyplot as plt
import pandas as pd

from ....defences import DynamicAttention
from ...victims.spec import TUNINGS
from ..display import say, table
from ..plots import bars
from ..wording import in_words
from .measures import averaged

ORDER = ["none", "dynamic attention", "tuned", "dropout", "fusion"]
_PANELS = {
    "ACC": "no attack (higher is better)",
    "ASR_S": "static transfer (lower is safer)",
    "ASR_D": "dynamic transfer (lower is safer)",
    "ASR_Q": "query attack (lower is safer)",
    "ACC under attack": "after the query attack (higher is safer)",
    "accuracy": "clean, or queried (higher is better)",
}
_BARS_IN_HALF_A_PAGE = 20
_OTHER_MODELS = {"gpt": "With GPT-2", "larger": "With the larger BERT"}


def draw(ours: pd.DataFrame, theirs: pd.DataFrame, victim: str) -> None:
    """One victim, attack by attack. Clean accuracy is there too, so that damage cannot pass for defence."""
    attacks = _attacks(ours)

    def with_clean(rows: pd.DataFrame) -> pd.DataFrame:
        clean = rows["ACC"].dropna().groupby(level=1).first()  # the same under every attack
        rows = rows.assign(accuracy=rows.get("ACC under attack", float("nan")))
        return pd.concat([rows, pd.concat({"clean": clean.to_frame("accuracy")})])

    paper = with_clean(theirs.loc[victim]) if victim in theirs.index else None
    groups = dict.fromkeys(("ASR_S", "ASR_D", "ASR_Q"), attacks) | {"accuracy": ["clean", *attacks]}
    _panels(with_clean(ours.loc[victim]), paper, groups, ORDER)


def compare(ours: pd.DataFrame, theirs: pd.DataFrame, victims: Sequence[str], defences: Sequence[str]) -> None:
    """Several victims, from tables whose rows are ``(victim, defence)``."""
    _panels(ours, theirs, dict.fromkeys(("ACC", "ASR_S", "ASR_Q", "ACC under attack"), victims), defences)


def _panels(
    ours: pd.DataFrame, theirs: pd.DataFrame | None, groups: Mapping[str, Sequence[str]], defences: Sequence[str]
) -> None:
    """A panel for each measure, with the groups of bars that it is given."""
    measures = list(groups)
    side_by_side = max(map(len, groups.values())) * len(defences) <= _BARS_IN_HALF_A_PAGE
    _, axes = plt.subplots(2, 2, figsize=(8, 5.6)) if side_by_side else plt.subplots(4, figsize=(8, 8.6))
    for ax, measure in zip(axes.flat, measures, strict=True):
        paper = theirs[measure].unstack() if theirs is not None and measure in theirs else None
        block = ours[measure].unstack().loc[list(groups[measure]), list(defences)]
        bars(block, paper, label=measure, ax=ax, legend=measure == measures[0])
        ax.set_title(_PANELS[measure])


def findings(ours: pd.DataFrame, victim: str, setting: DynamicAttention) -> str:
    """A list in Markdown: what each defence costs and buys. A text's results are averaged over the attacks."""
    pooled = averaged(ours).loc[victim]
    lines = ["With each text's results averaged over the attacks:", ""]
    for name, words in [
        ("dynamic attention", in_words(setting)),
        ("tuned", "The tuned setting"),
        ("dropout", "Dropout"),
    ]:
        row, none = pooled.loc[name], pooled.loc["none"]
        line = f"- **{words}** changes clean accuracy by {row['ACC'] - none['ACC']}. "
        line += f"It lets through {row['ASR_S']} of statically transferred texts"
        if pd.notna(after := row["ACC under attack"]):
            line += f". Under the query attack, it changes ASR_Q by {row['ASR_Q'] - none['ASR_Q']}"
            line += f", and accuracy by {after - none['ACC under attack']}"
        lines.append(f"{line}.")
    return "\n".join(lines)


def heading(victim: str) -> str:
    other = _OTHER_MODELS.get(victim, f"On {victim}")
    return f"With {victim} tuning" if victim in TUNINGS else other


def show(ours: pd.DataFrame, theirs: pd.DataFrame | None, victim: str) -> None:
    """One victim's tables, with the paper's value under each of ours."""
    say(f"**{heading(victim)}**")
    resubmitted = averaged(ours.loc[[victim], ["ASR_M"]]).loc[victim].add_suffix(", mean of attacks")
    for place, attack in enumerate(_attacks(ours)):
        block = ours.loc[victim].loc[attack].loc[ORDER]
        paper = theirs.loc[victim].loc[attack] if theirs is not None and (victim, attack) in theirs.index else None
        if place == 0:
            table(block[["ACC"]].join(resubmitted).T, paper=None if paper is None else paper[["ACC"]].T)
        table(block.drop(columns=["ACC", "ASR_M"]).rename_axis(columns=attack), paper=paper)


def _attacks(ours: pd.DataFrame) -> list[str]:
    return list(ours.index.unique(1))
