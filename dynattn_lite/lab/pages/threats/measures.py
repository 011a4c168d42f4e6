"""The experiments behind each row, their measures, and the paper's values."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import pandas as pd

from ....defences import Defence
from ... import metrics
from ...analysis.scorecard import paper_table, with_larger
from ...experiments.base import Experiment
from ...experiments.queries import Attack, Predict, Replay
from ...support.validation import check_name


def paper_rows(name: str) -> pd.DataFrame:
    """The rows of ``table_iv`` or ``table_v``, or else those of a corpus, by tuning and `with_larger`."""
    source, victim = ("table_iv", "tuning") if name in ("table_iv", "amazon") else ("table_v", "data")
    rows = paper_table(source)
    if name != source:
        if victim == "data":
            rows = rows[rows["data"] == name].assign(data="fine")
        rows = with_larger(rows, victim)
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
