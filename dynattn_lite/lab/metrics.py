"""The paper's measures, as pure functions of records.

Each is a mean over texts. A text's draws are averaged first, because they are not independent samples.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import lru_cache
from types import SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd

from .support.bleu import bleu as sentence_bleu  # noqa: F401  (of one output against its reference)

_Z = 1.959964
_RESAMPLES = 2000
_PICKS_AT_ONCE = 2**20
_USUAL_TEXTS = 1000


@dataclass(frozen=True)
class Estimate:
    """A mean over n texts, with its 95% interval. With no texts, the value is NaN and prints as "no data".

    Subtracting one estimate from another gives their paired difference, which can be subtracted in turn.
    """

    value: float
    low: float
    high: float
    n: int
    unit: str = ""
    per_text: pd.Series = field(default_factory=lambda: pd.Series(dtype=float), repr=False, compare=False)
    # What `joint` made it from. Such an estimate has no values per text, since each part has its own denominator.
    parts: tuple[Estimate, ...] = field(default=(), repr=False, compare=False)
    combine: Callable[..., float] | None = field(default=None, repr=False, compare=False)

    def __sub__(self, other: Estimate) -> Estimate:
        difference = joint(operator.sub, self, other, unit="points" if self.unit == "%" else self.unit)
        if difference.unit != "points":
            return difference
        fewest = min(each.n for each in _means([difference]))
        return cautious(difference, fewest, limit=math.inf if self.parts or other.parts else 1)

    def number(self, value: float) -> str:
        if self.unit in ("%", "points"):
            return f"{100 * value:{'+' if self.unit == 'points' else ''}.1f}".replace("-", "−")
        return f"{value:.{0 if self.unit == 'queries' else 3}f}".replace("-", "−")

    @property
    def short(self) -> str:
        """The value alone."""
        return self.number(self.value) + {"%": "%", "points": " points"}.get(self.unit, "") if self.n else "no data"

    @property
    def interval(self) -> str:
        if math.isnan(self.low):
            return "no interval"
        return (" to " if self.low < 0 or self.unit == "points" else "–").join(map(self.number, (self.low, self.high)))

    def __str__(self) -> str:
        return f"{self.short} ({self.interval}, n={self.n})" if self.n else self.short


def share(per_text: Any) -> Estimate:
    """The mean of one value from 0 to 1 per text, with Wilson's interval. NaN leaves a text out."""
    values = pd.Series(per_text, dtype=float)
    n = int(values.count())
    return Estimate(float(values.mean()), *_wilson(float(values.mean()), n), n, "%", values)


def mean(per_text: Any, unit: str = "") -> Estimate:
    """The mean of one number per text, with a bootstrap interval. NaN leaves a text out."""
    values = pd.Series(per_text, dtype=float)
    low, high = _bootstrap(values.dropna().to_numpy()[:, None], lambda means: means[0])
    return Estimate(float(values.mean()), low, high, int(values.count()), unit, values)


def joint(combine: Callable[..., float], *parts: Estimate, unit: str = "") -> Estimate:
    """A function of several means over the same texts, such as a sum or a ratio, with a bootstrap interval.

    Texts are resampled for all parts at once, and each part keeps its own denominator. A part may itself be joint.
    """
    means = _means(parts)
    if not all(each.per_text.index.equals(means[0].per_text.index) for each in means):
        raise ValueError("a paired difference needs the same texts on both sides")
    found = Estimate(math.nan, math.nan, math.nan, 0, unit, parts=parts, combine=combine)
    if not all(part.n for part in parts):
        return found
    columns = np.column_stack([each.per_text for each in means]).astype(float)
    columns = columns[~np.isnan(columns).all(axis=1)]
    with np.errstate(divide="ignore", invalid="ignore"):  # a ratio may have nothing to divide by
        value = float(combine(*np.array([part.value for part in parts])))
        low, high = _bootstrap(columns, lambda resampled: _value_at(found, iter(resampled)))
    if not math.isfinite(value):
        return found
    found = replace(found, value=value, n=len(columns))
    return replace(found, low=low, high=high) if math.isfinite(high - low) else found


def cautious(difference: Estimate, fewest: int = 0, limit: float = 1) -> Estimate:
    """Widen a difference of shares: the bootstrap cannot imagine a kind of disagreement that it never saw.

    `fewest` is the number of texts on the smaller side, where the two sides count different ones.
    The widening stops at ±`limit`.
    """
    if math.isnan(difference.low):
        return difference
    value, margin = difference.value, _wilson(0, fewest or difference.n)[1]
    low, high = min(difference.low, max(-limit, value - margin)), max(difference.high, min(limit, value + margin))
    return replace(difference, low=low, high=high)


def pooled(estimates: Iterable[Estimate]) -> Estimate:
    """One measure over several experiments on the same texts. A text's values are averaged, and it counts once.

    Differences are pooled a side at a time.
    """
    parts = list(estimates)
    if any(part.parts for part in parts):
        if not all(part.combine is operator.sub for part in parts):
            raise ValueError("pooled takes means alone, or differences alone: pool each part first, then use joint")
        return pooled(part.parts[0] for part in parts) - pooled(part.parts[1] for part in parts)
    per_text = pd.concat([part.per_text for part in _means(parts)], axis=1).mean(axis=1)
    return share(per_text) if parts[0].unit == "%" else mean(per_text, parts[0].unit)


def accuracy(records: pd.DataFrame) -> Estimate:
    """ACC from `Predict`, or accuracy under attack from `Replay`: the share of right answers, over all texts."""
    if "predicted" not in records or records["predicted"].isna().any():
        raise ValueError("accuracy needs a prediction for every text: use Predict, or Replay without successes_only")
    return share(_each(records, lambda row: _right(row) / len(row.predicted)))


def accuracy_within(budget: float, attack: pd.DataFrame, replay: pd.DataFrame, clean: pd.DataFrame) -> Estimate:
    """Accuracy under an attack that gives up on any text that takes it more than so many queries.

    From an `Attack`, its `Replay`, and a `Predict` of at least the same texts.
    """
    after = accuracy(replay).per_text
    return share(after.where(attack["queries"].to_numpy() <= budget, accuracy(clean).per_text[after.index]))


def never_wrong(records: pd.DataFrame, tries: int) -> Estimate:
    """From `Replay`: the share of all texts whose first so many submissions are all answered rightly."""
    _check_tries(tries, records["predicted"])
    return share(_each(records, lambda row: _right(row, tries) == tries))


def attack_success(records: pd.DataFrame) -> Estimate:
    """ASR_Q from `Attack`: the share of attacked texts, which leaves out skipped ones, that met the goal."""
    return share(_each(records, lambda row: row.outcome == "success", _attacked(records)))


def queries(records: pd.DataFrame, successes_only: bool = False) -> Estimate:
    """Query from `Attack`: the mean number of queries over attacked texts, or over successes."""
    among = _successes(records) if successes_only else _attacked(records)
    return mean(_each(records, lambda row: row.queries, among), "queries")


def rejected(records: pd.DataFrame) -> Estimate:
    """From an adaptive `Attack`: the share of a text's candidates that its rule turned down, over texts with any."""
    tried = records.get("candidates", pd.Series(0, records.index)) > 0
    return share(_each(records, lambda row: row.rejected / row.candidates, tried))


def transfer_success(records: pd.DataFrame) -> Estimate:
    """The chance that one fresh draw gets an attack's successful text wrong, from `Replay`.

    It is ASR_S if the attack was on the undefended model, and ASR_D if it was on the defended one.
    """
    return share(
        _each(records, lambda row: (len(row.predicted) - _right(row)) / len(row.predicted), _successes(records))
    )


def resubmission_success(records: pd.DataFrame, tries: int = 10) -> Estimate:
    """ASR_M from `Replay`: the share of an attack's successful texts that fool at least one of so many draws."""
    successes = _successes(records)
    if successes.any():
        _check_tries(tries, records["predicted"][successes])
    return share(_each(records, lambda row: _right(row, tries) < tries, successes))


def spread(records: pd.DataFrame) -> Estimate:
    """σ: the deviation of the true label's probability over draws, averaged over texts.

    From `Predict` it is σ_CLEAN, over all texts. From `Replay` it is σ_ADV, over the attack's successes.
    """
    among = _successes(records) if "outcome" in records else None
    return mean(_each(records, lambda row: np.std(row.p_true, ddof=1) if len(row.p_true) > 1 else np.nan, among))


def bleu(records: pd.DataFrame) -> Estimate:
    """Sentence BLEU against the undefended model's output for the clean text, over all texts."""
    return mean(_each(records, lambda row: np.mean(row.bleu)))


def robust(records: pd.DataFrame, copies: int, place: int) -> Estimate:
    """From `Noisy`: the share of texts whose first so many copies, at one place in its distances, were all right."""
    return share(_each(records, lambda row: row.survived[place] >= copies))


def _means(estimates: Iterable[Estimate]) -> list[Estimate]:
    """The plain means that the estimates are made of, in order."""
    means = [each for estimate in estimates for each in (_means(estimate.parts) or [estimate])]
    if any(each.n and each.per_text.empty for each in means):
        raise ValueError("an estimate without per_text values cannot be paired or pooled: make it with share or mean")
    return means


def _value_at(estimate: Estimate, means: Iterator[float]) -> float:
    """What the estimate would be if its `_means` had these values."""
    if estimate.combine is None:
        return next(means)
    return estimate.combine(*[_value_at(part, means) for part in estimate.parts])


def _check_tries(tries: int, predicted: pd.Series) -> None:
    if not 1 <= tries <= (draws := predicted.map(len).min()):
        raise ValueError(f"tries must be from 1 to the {draws} draws that were recorded, not {tries}")


def _attacked(records: pd.DataFrame) -> pd.Series:
    return records["outcome"] != "skipped"


def _successes(records: pd.DataFrame) -> pd.Series:
    return records["outcome"] == "success"


def _right(row: Any, tries: int | None = None) -> int:
    return list(row.predicted[:tries]).count(row.label)


def _each(records: pd.DataFrame, value: Callable[[Any], Any], among: pd.Series | None = None) -> pd.Series:
    counted, names = [True] * len(records) if among is None else among.tolist(), list(records)
    rows = [SimpleNamespace(**dict(zip(names, row, strict=True))) for row in records.to_numpy(object).tolist()]
    values = [float(value(row)) if counts else np.nan for row, counts in zip(rows, counted, strict=True)]
    return pd.Series(values, pd.Index([row.text for row in rows], name="text"), float)


def _wilson(p: float, n: int) -> tuple[float, float]:
    """Also valid, and cautious, for per-text averages: no values from 0 to 1 vary more than coin flips do."""
    if not n:
        return math.nan, math.nan
    centre, margin = p + _Z**2 / (2 * n), _Z * math.sqrt(p * (1 - p) / n + _Z**2 / (4 * n**2))
    return min(p, max(0.0, (centre - margin) / (1 + _Z**2 / n))), max(p, min(1.0, (centre + margin) / (1 + _Z**2 / n)))


def _bootstrap(columns: np.ndarray, combine: Callable[[np.ndarray], float]) -> tuple[float, float]:
    n, present, values = len(columns), ~np.isnan(columns), np.nan_to_num(columns)
    if present.sum(0).min() < 2:  # one text would pass for a value known exactly
        return math.nan, math.nan
    results = []
    for times in _usual_resamples(n) if n <= _USUAL_TEXTS else _resamples(n):
        counts = times @ present
        kept = counts.all(1)
        results += [combine(means) for means in (times @ values)[kept] / counts[kept]]
    low, high = np.quantile(results, [0.025, 0.975])
    return float(low), float(high)


def _resamples(n: int) -> Iterator[np.ndarray]:
    """How often each of n texts is drawn, a row for each resample, in pieces that fit in memory."""
    generator, step = np.random.default_rng(0), max(1, _PICKS_AT_ONCE // n)
    for done in range(0, _RESAMPLES, step):
        rows = min(step, _RESAMPLES - done)
        picks = generator.integers(n, size=(rows, n)) + n * np.arange(rows)[:, None]
        yield np.bincount(picks.ravel(), minlength=rows * n).reshape(rows, n).astype(float)


@lru_cache(maxsize=16)
def _usual_resamples(n: int) -> list[np.ndarray]:
    return list(_resamples(n))
