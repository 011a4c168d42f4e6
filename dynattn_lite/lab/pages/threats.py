"""Tables IV, V and VIII: their measures, their figure and their claims.

A row is ``(victim, attack, defence)``, where the victim is named by its tuning or by its corpus.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from itertools import product
from typing import Any

import matplotlib.pyplot as plt
import pandas as pd

from ...defences import DynamicAttention
from .. import metrics
from ..experiments import Attack, Experiment, Predict, Replay
from ..keys import check_name
from ..scorecard import Claim, paper_table
from ..victims.service import Defence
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
}
_OTHER_MODELS = {"gpt": "With GPT-2", "larger": "With the larger BERT"}
# Each claim is a difference in one measure between two rows. The paper's sign fills the braces.
_CLAIMS = [
    ("dynamic attention lowers ASR_S", "ASR_S", "dynamic attention", "none"),
    ("dynamic attention lowers ASR_D", "ASR_D", "dynamic attention", "none"),
    ("dynamic attention raises Query", "Query", "dynamic attention", "none"),
    ("dynamic attention's ASR_S is {} dropout's", "ASR_S", "dynamic attention", "dropout"),
    ("fusion's ASR_D is {} dynamic attention's", "ASR_D", "fusion", "dynamic attention"),
]
_LEAST_CLAIMED_FALL = 0.05  # the paper claims a lower ASR_Q for some victims only


def paper_rows(name: str) -> pd.DataFrame:
    """The rows of ``table_iv`` or ``table_v``, or else those of a corpus, by tuning.

    A corpus has its fine-tuned rows twice, because both of our fine-tuned BERTs stand in for the paper's one.
    """
    source, victim = ("table_iv", "tuning") if name in ("table_iv", "amazon") else ("table_v", "data")
    rows = paper_table(source)
    if name != source:
        if victim == "data":
            rows = rows[rows["data"] == name].assign(data="fine")
        rows = pd.concat([rows, rows[rows[victim] == "fine"].assign(**{victim: "larger"})])
    return rows.set_index([victim, "attack", "defence"]).sort_index()


def plan(
    name: str,
    clean: Predict,
    attacks: Sequence[Attack],
    defences: Mapping[str, tuple[Defence, ...]],
    unqueried: Collection[str] = (),
) -> tuple[dict[Any, Experiment], list[tuple[str, str, str]]]:
    """One victim's experiments and rows: the given undefended ones, under each defence and threat model.

    The defences named in `unqueried` are spared the query attack, which is most of the cost.
    """
    for label in unqueried:
        check_name("defence", label, defences)
    experiments: dict[Any, Experiment] = {}
    rows = []
    for label, defence in defences.items():
        experiments[name, label] = replace(clean, defence=defence)
        for static in attacks:
            rows.append(row := (name, static.recipe.name, label))
            if label not in unqueried:
                query = experiments[*row, "query"] = replace(static, defence=defence)
                experiments[*row, "dynamic"] = Replay(query, defence, draws=5)
            experiments[*row, "static"] = Replay(static, defence, draws=10, successes_only=True)
    return experiments, rows


def results(records: Mapping[Any, pd.DataFrame], rows: Sequence[tuple[str, str, str]]) -> pd.DataFrame:
    """Every measure of every row. Those of the query attack are blank where it was not run."""
    found = {}
    for row in rows:
        static = records[*row, "static"]
        found[row] = {
            "ACC": metrics.accuracy(records[row[0], row[2]]),
            "ASR_S": metrics.transfer_success(static),
            "ASR_M": metrics.resubmission_success(static),
        }
        if (query := records.get((*row, "query"))) is not None:
            found[row] |= {
                "ASR_D": metrics.transfer_success(records[*row, "dynamic"]),
                "ASR_Q": metrics.attack_success(query),
                "Query": metrics.queries(query),
                "Query, successes": metrics.queries(query, successes_only=True),
                "ACC under attack": metrics.accuracy(records[*row, "dynamic"]),
            }
    return pd.DataFrame(found).T


def averaged(ours: pd.DataFrame) -> pd.DataFrame:
    """A row for each victim and defence, with each text's results averaged over the attacks.

    A measure that some attack lacks is blank: a mean over the others would not be comparable.
    """
    by_row = ours.groupby(level=[0, 2], sort=False)
    return by_row.agg(lambda attacks: metrics.pooled(attacks) if attacks.notna().all() else None)


def draw(ours: pd.DataFrame, theirs: pd.DataFrame, victim: str) -> None:
    """One victim, attack by attack."""
    paper = theirs.loc[victim] if victim in theirs.index else None
    _panels(ours.loc[victim], paper, ("ASR_S", "ASR_D", "ASR_Q", "ACC under attack"), _attacks(ours), ORDER)


def compare(ours: pd.DataFrame, theirs: pd.DataFrame, victims: Sequence[str], defences: Sequence[str]) -> None:
    """Several victims, from tables whose rows are ``(victim, defence)``."""
    _panels(ours, theirs, ("ACC", "ASR_S", "ASR_Q", "ACC under attack"), victims, defences)


def _panels(
    ours: pd.DataFrame,
    theirs: pd.DataFrame | None,
    measures: Sequence[str],
    groups: Sequence[str],
    defences: Sequence[str],
) -> None:
    _, axes = plt.subplots(2, 2, figsize=(8, 5.6))
    for ax, measure in zip(axes.flat, measures, strict=True):
        paper = theirs[measure].unstack() if theirs is not None and measure in theirs else None
        block = ours[measure].unstack().loc[list(groups), list(defences)]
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
            line += f", and changes accuracy under the query attack by {after - none['ACC under attack']}"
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


def claims(ref: str, ours: pd.DataFrame, theirs: pd.DataFrame) -> list[Claim]:
    def both(cell: tuple[str, str], measure: str, one: str, other: str) -> list[Any]:
        return [each[measure][*cell, one] - each[measure][*cell, other] for each in (theirs, ours)]

    found = []
    cells = [row[:2] for row in ours.index if row[2] == "none" and row in theirs.index]
    for cell in dict(cells).items():  # ACC is the same under every attack
        paper, measured = both(cell, "ACC", "dynamic attention", "none")
        # "No cost" is an absence, so the alternative needs a size: five points worse than the paper found.
        words = f"{cell[0]}: dynamic attention keeps clean accuracy"
        found.append(Claim(ref, words, paper, measured, null=paper - 0.05))
    for (words, measure, *pair), cell in product(_CLAIMS, cells):
        if all(pd.notna(ours[measure][*cell, name]) for name in pair):
            found.append(_signed(ref, " ".join(cell), words, *both(cell, measure, *pair)))
    for cell in cells:
        paper, measured = both(cell, "ASR_Q", "dynamic attention", "none")
        if paper <= -_LEAST_CLAIMED_FALL:
            found.append(Claim(ref, f"{' '.join(cell)}: dynamic attention lowers ASR_Q", paper, measured))
    return found


def claims_on_queries(ref: str, ours: pd.DataFrame, theirs: pd.DataFrame) -> list[Claim]:
    """Which victim, and which defence, does better under queries. Each averages the attacks that both sides ran."""
    shared = ours.index.intersection(theirs.index)
    if shared.empty:
        return []
    measured = averaged(ours.loc[shared])["ASR_Q"]
    paper = theirs.loc[shared, "ASR_Q"].groupby(level=[0, 2]).mean()
    found = []
    for tuning in shared.unique(0):
        pairs = {"dropout's ASR_Q is {} dynamic attention's": ((tuning, "dropout"), (tuning, "dynamic attention"))}
        if tuning not in ("fine", "larger") and "fine" in shared.unique(0):
            pairs["undefended, ASR_Q is {} fine-tuning's"] = ((tuning, "none"), ("fine", "none"))
        for words, (one, other) in pairs.items():
            if measured[[one, other]].notna().all():
                differences = (each[one] - each[other] for each in (paper, measured))
                found.append(_signed(ref, tuning, words, *differences))
    return found


def verdicts(claims: Sequence[Claim]) -> pd.DataFrame:
    """A row for each kind of claim and a column for each victim, with the attacks' verdicts counted."""
    found: dict[str, dict[str, Counter[str]]] = {}
    for each in claims:
        subject, named, words = each.claim.partition(": ")
        if named:
            found.setdefault(words, {}).setdefault(subject.split()[0], Counter())[each.verdict] += 1
    rows = {words: {victim: _counted(tally) for victim, tally in row.items()} for words, row in found.items()}
    return pd.DataFrame(list(rows.values()), list(rows))


def _signed(ref: str, subject: str, words: str, paper: float, measured: metrics.Estimate) -> Claim:
    return Claim(ref, f"{subject}: {words.format('below' if paper < 0 else 'above')}", paper, measured)


def _counted(tally: Counter[str]) -> str:
    return ", ".join(f"{count}\N{NO-BREAK SPACE}{verdict}" for verdict, count in tally.most_common())


def _attacks(ours: pd.DataFrame) -> list[str]:
    return list(ours.index.unique(1))
