"""One comparison of the paper's defences, as figures, sentences and tables. `theirs` is from `paper_rows`."""

from collections.abc import Mapping, Sequence

import matplotlib.pyplot as plt
import pandas as pd

from ...defences import DynamicAttention
from ..analysis.results import Results
from ..victims.spec import TUNINGS
from .display import say, table
from .plots import bars
from .wording import in_words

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


def draw(ours: Results, theirs: pd.DataFrame, victim: str) -> None:
    """One victim, attack by attack. Clean accuracy is there too, so that damage cannot pass for defence."""
    its, attacks = ours.only(victim=victim), _attacks(ours)
    its = its.replace({"attack": {"": "clean"}, "measure": dict.fromkeys(("ACC", "ACC under attack"), "accuracy")})
    paper = None
    if victim in theirs.index:
        clean = theirs.loc[victim]["ACC"].dropna().groupby("defence").first()  # the same under every attack
        paper = pd.concat([theirs.loc[victim], pd.concat({"clean": clean.to_frame("accuracy")})])
    groups = dict.fromkeys(("ASR_S", "ASR_D", "ASR_Q"), attacks) | {"accuracy": ["clean", *attacks]}
    _panels(its.grid(["attack", "defence"]), paper, groups, ORDER)


def side_by_side(ours: Results, theirs: pd.DataFrame, by: str = "victim", defences: Sequence[str] = ORDER) -> None:
    """A group of bars for each value in a column, averaged over the attacks."""
    paper = theirs[theirs.index.isin(_attacks(ours), "attack")].groupby([by, "defence"]).mean()
    groups = dict.fromkeys(("ACC", "ASR_S", "ASR_Q", "ACC under attack"), tuple(ours[by].unique()))
    _panels(ours.grid([by, "defence"], measure=groups), None if paper.empty else paper, groups, defences)


def _panels(
    ours: pd.DataFrame, theirs: pd.DataFrame | None, groups: Mapping[str, Sequence[str]], defences: Sequence[str]
) -> None:
    """A panel for each measure, with the groups of bars that it is given."""
    measures = list(groups)
    fit = max(map(len, groups.values())) * len(defences) <= _BARS_IN_HALF_A_PAGE
    _, axes = plt.subplots(2, 2, figsize=(8, 5.6)) if fit else plt.subplots(4, figsize=(8, 8.6))
    for ax, measure in zip(axes.flat, measures, strict=True):
        paper = theirs[measure].unstack() if theirs is not None and measure in theirs else None
        block = ours[measure].unstack().reindex(index=groups[measure], columns=defences)
        bars(block, paper, label=measure, ax=ax, legend=measure == measures[0])
        ax.set_title(_PANELS[measure])


def findings(ours: Results, victim: str, setting: DynamicAttention) -> str:
    """A list in Markdown: what each defence costs and buys. A text's results are averaged over the attacks."""
    pooled = ours.grid(victim=victim)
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


def show(ours: Results, theirs: pd.DataFrame | None, victim: str, title: str = "") -> None:
    """One victim's tables, with the paper's value under each of ours."""
    say(f"**{title or heading(victim)}**")
    its = ours.only(victim=victim)
    for place, attack in enumerate(_attacks(ours)):
        paper = theirs.loc[victim].loc[attack] if theirs is not None and (victim, attack) in theirs.index else None
        if place == 0:
            summary = its.grid("measure", "defence", measure=["ACC", "ASR_M"]).rename(
                {"ASR_M": "ASR_M, mean of attacks"}
            )
            table(summary[ORDER], paper=None if paper is None else paper[["ACC"]].T)
        block = its.grid(attack=attack).loc[ORDER].drop(columns=["ACC", "ASR_M"])
        table(block.rename_axis(columns=attack), paper=paper)


def _attacks(ours: Results) -> list[str]:
    return list(filter(None, ours["attack"].unique()))
