"""Measures of a backdoor's triggers."""

from collections.abc import Iterable, Mapping

import numpy as np
import pandas as pd

from .. import metrics
from ..metrics import Estimate


def success(records: pd.DataFrame) -> Estimate:
    """The share of triggered texts that get the target label."""
    return metrics.share(_column(records, "hit"))


def success_without_trigger(clean: pd.DataFrame, target: int) -> Estimate:
    """From `Predict`: the share of the same texts that get the target label by the model's own error."""
    hits = [np.mean(np.equal(predicted, target)) for predicted in clean["predicted"]]
    return metrics.share(pd.Series(hits, clean["text"]).where(clean["label"].to_numpy() != target))


def pooled(shares: Iterable[Estimate]) -> Estimate:
    """One share for several triggers. Here and below, a text counts once, with its mean over its triggers."""
    return metrics.share(_by_text(each.per_text for each in shares))


def excess(triggered: Iterable[tuple[pd.DataFrame, int]], clean: pd.DataFrame) -> Estimate:
    """What triggers, given as records and a target each, add to the model's own errors."""
    added = []
    for records, target in triggered:
        added.append(success(records).per_text - success_without_trigger(clean, target).per_text)
    return metrics.mean(_by_text(added), "points")


def rank(records: Iterable[pd.DataFrame], layer: int) -> Estimate:
    """From each trigger's `TriggerRanks`: their mean rank."""
    return metrics.mean(_by_text(_ranks(each, layer) for each in records))


def in_top_tenth(records: Iterable[pd.DataFrame], layer: int) -> Estimate:
    """From each trigger's `TriggerRanks`: how often it is among the tokens that the paper's setting always removes."""
    inside = []
    for each in records:
        beyond_tenth = _ranks(each, layer) - _column(each, "tokens") // 10
        inside.append((beyond_tenth <= 0).where(beyond_tenth.notna()))
    return metrics.share(_by_text(inside))


def likeliest_target(records: Mapping[int, pd.DataFrame]) -> int:
    """Given one trigger's records for each target label, the label that it yields most often."""
    return max(records, key=lambda target: np.nan_to_num(success(records[target]).value))


def _by_text(values: Iterable[pd.Series]) -> pd.Series:
    return pd.concat(values, axis=1).astype(float).mean(axis=1)


def _ranks(records: pd.DataFrame, layer: int) -> pd.Series:
    return _column(records, "ranks").map(lambda ranks: ranks[layer], na_action="ignore").astype(float)


def _column(records: pd.DataFrame, name: str) -> pd.Series:
    """A field by text, with NaN for the texts that lack it, even if all do."""
    return records.set_index("text").reindex(columns=[name])[name]
