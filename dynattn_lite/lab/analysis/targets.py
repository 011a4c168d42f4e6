"""What the chapters on our own defences measure, and whether it meets their targets."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import pandas as pd

from .. import metrics
from ..metrics import Estimate
from .results import Results

MOST_FOOLED = {"ASR_S": 0.3, "ASR_M": 0.4}
LEAST_GAIN = 0.15


class Judgement(NamedTuple):
    target: str
    figure: Estimate
    verdict: str


def measures_of(results: Results) -> dict[str, pd.DataFrame]:
    """A table per measure, with a row per attack and a column per defence.

    In the row *all of them*, a text is lost if any query attack breaks it, or any transferred text in ten tries.
    """
    fooled, again, left = (results.grid("attack", "defence", measure=x) for x in ("ASR_S", "ASR_M", "ACC under attack"))
    fooled, again, survivors = fooled.drop(columns="none"), again.drop(columns="none"), {}
    for name in left.dropna(axis="columns"):
        kept = [each.per_text for each in left[name]]
        kept += [1 - each.per_text for each in again.get(name, ())]
        survivors[name] = metrics.share(pd.concat(kept, axis=1).min(axis=1))
    left.loc["all of them"] = pd.Series(survivors)
    clean = results.grid(measure="ACC")["ACC"]
    cost = clean.drop("none").map(lambda each: each - clean["none"])
    return {
        "clean accuracy": pd.DataFrame({"ACC": clean, "change": cost}, clean.index).T,
        "ASR_S": fooled,
        "ASR_M": again,
        "ACC under attack": left,
    }


def gains(results: Results, name: str, apart: str) -> pd.Series:
    """A defence's gain in accuracy over *none*: under each attacker, under all, and under all but the one `apart`."""
    pair = results.only(defence=["none", name])
    left = measures_of(pair)["ACC under attack"]
    rest = pair.only(attack=set(pair["attack"]) - {apart})
    left.loc[f"all but {apart}"] = measures_of(rest)["ACC under attack"].loc["all of them"]
    return left[name] - left["none"]


def leads(results: Results, name: str, rival: str) -> dict[str, Judgement]:
    """Whether a defence keeps more accuracy than its rival, under each attacker who queried both."""
    left = measures_of(results)["ACC under attack"].drop("all of them")[[name, rival]].dropna()
    return {attacker: judged(lead, least=0) for attacker, lead in (left[name] - left[rival]).items()}


def judgements(results: Results, name: str, apart: str) -> pd.DataFrame:
    """A defence's ASR_S, ASR_M and `gains`, each beside its verdict."""
    found, gain = measures_of(results), gains(results, name, apart)
    judged_by = {
        **{measure: found[measure][name].map(partial(judged, most=most)) for measure, most in MOST_FOOLED.items()},
        "gain": gain.map(partial(judged, least=LEAST_GAIN)),
    }
    columns: dict[str, pd.Series] = {}
    for measure, each in judged_by.items():
        parts = pd.DataFrame(each.tolist(), each.index)
        columns |= {f"{measure}, {parts.target.iloc[0]}": parts.figure, f"{measure}: verdict": parts.verdict}
    return pd.DataFrame(columns, gain.index)


def judged(ours: Estimate, least: float | None = None, most: float | None = None) -> Judgement:
    """The target in words, our figure, and a verdict that the whole interval must support."""
    bound, side = (least, 1) if most is None else (most, -1)
    assert bound is not None
    margins = [side * (end - bound) for end in (ours.low, ours.high)]
    verdict = "met" if min(margins) >= 0 else "missed" if max(margins) < 0 else "too close to call"
    target = f"{replace(ours, value=bound, n=1).short} or {'more' if most is None else 'less'}"
    return Judgement(target, ours, verdict)
