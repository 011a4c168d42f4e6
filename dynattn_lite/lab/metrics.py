"""The paper's measures, as pure functions of records.

Each is a mean over texts. A text's draws are averaged first, because they are not independent samples.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from types import SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd

from .attacks import share_changed
from .support.bleu import bleu as sentence_bleu  # noqa: F401  (of one output against its reference)

_Z = 1.959964
_RESAMPLES = 2000
_PICKS_AT_ONCE = 2**20
_MOST_CACHED_TEXTS = 1000
_OF_WORDS = "% of words"  # "%" alone is a share of texts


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
    # The fingerprint of each victim's weights, under the name that records give it.
    weights: dict[str, str] = field(default_factory=dict, repr=False, compare=False)

    def __sub__(self, other: Estimate) -> Estimate:
        if self.unit == _OF_WORDS:
            return joint(operator.sub, self, other, unit="points")
        if self.unit not in ("%", "points"):
            return joint(operator.sub, self, other, unit=self.unit)
        difference = joint(operator.sub, self, other, unit="points")
        fewest = min(each.n for each in _means([difference]))
        if self.parts or other.parts:  # a difference of differences can exceed 100 points
            return cautious(difference, fewest, limit=math.inf)
        return cautious(difference, fewest)

    def number(self, value: float) -> str:
        if self.unit == "points":
            text = f"{100 * value:+.1f}"
        elif self.unit in ("%", _OF_WORDS):
            text = f"{100 * value:.1f}"
        elif self.unit == "queries":
            text = f"{value:.0f}"
        else:
            text = f"{value:.3f}"
        return text.replace("-", "−")

    @property
    def short(self) -> str:
        """The value alone."""
        if not self.n:
            return "no data"
        suffix = {"%": "%", _OF_WORDS: "%", "points": " points"}.get(self.unit, "")
        return self.number(self.value) + suffix

    @property
    def interval(self) -> str:
        if math.isnan(self.low):
            return "no interval"
        low, high = self.number(self.low), self.number(self.high)
        if self.low < 0 or self.unit == "points":  # a dash would read as a sign
            return f"{low} to {high}"
        return f"{low}–{high}"

    def __str__(self) -> str:
        if not self.n:
            return self.short
        return f"{self.short} ({self.interval}, n={self.n})"


def share(per_text: Any) -> Estimate:
    """The mean of one value from 0 to 1 per text, with Wilson's interval. NaN leaves a text out."""
    values = pd.Series(per_text, dtype=float)
    value, n = float(values.mean()), int(values.count())
    low, high = _wilson(value, n)
    return Estimate(value, low, high, n=n, unit="%", per_text=values)


def mean(per_text: Any, unit: str = "") -> Estimate:
    """The mean of one number per text, with a bootstrap interval. NaN leaves a text out."""
    values = pd.Series(per_text, dtype=float)
    column = values.dropna().to_numpy()[:, None]
    low, high = _bootstrap(column, lambda means: means[0])
    return Estimate(float(values.mean()), low, high, n=len(column), unit=unit, per_text=values)


def joint(combine: Callable[..., float], *parts: Estimate, unit: str = "") -> Estimate:
    """A function of several means over the same texts, such as a sum or a ratio, with a bootstrap interval.

    Texts are resampled for all parts at once, and each part keeps its own denominator. A part may itself be joint.
    """
    means = _means(parts)
    for each in means:
        if not each.per_text.index.equals(means[0].per_text.index):
            raise ValueError("a paired difference needs the same texts on both sides")
    weights = common_weights(parts)
    empty = Estimate(math.nan, math.nan, math.nan, n=0, unit=unit, parts=parts, combine=combine, weights=weights)
    if not all(part.n for part in parts):
        return empty

    columns = np.column_stack([each.per_text for each in means]).astype(float)
    columns = columns[~np.isnan(columns).all(axis=1)]
    with np.errstate(divide="ignore", invalid="ignore"):  # a ratio may have nothing to divide by
        value = float(combine(*np.array([part.value for part in parts])))
        low, high = _bootstrap(columns, lambda resampled: _value_at(empty, iter(resampled)))
    if not math.isfinite(value):
        return empty
    if not math.isfinite(high - low):
        low = high = math.nan
    return replace(empty, value=value, low=low, high=high, n=len(columns))


def cautious(difference: Estimate, fewest: int = 0, limit: float = 1) -> Estimate:
    """Widen a difference of shares: the bootstrap cannot imagine a kind of disagreement that it never saw.

    `fewest` is the number of texts on the smaller side, where the two sides count different ones.
    The widening stops at ±`limit`.
    """
    if math.isnan(difference.low):
        return difference
    _, margin = _wilson(0, fewest or difference.n)
    low = min(difference.low, max(-limit, difference.value - margin))
    high = max(difference.high, min(limit, difference.value + margin))
    return replace(difference, low=low, high=high)


def pooled(estimates: Iterable[Estimate]) -> Estimate:
    """One measure over several experiments on the same texts. A text's values are averaged, and it counts once.

    Differences are pooled a side at a time.
    """
    parts = list(estimates)
    if any(part.parts for part in parts):
        if not all(part.combine is operator.sub for part in parts):
            raise ValueError("pooled takes means alone, or differences alone: pool each part first, then use joint")
        left, right = zip(*(part.parts for part in parts), strict=True)
        return pooled(left) - pooled(right)
    per_text = pd.concat([part.per_text for part in _means(parts)], axis=1).mean(axis=1)
    return _estimate(per_text, parts[0].unit, common_weights(parts))


def subset(estimate: Estimate, kept: pd.Series) -> Estimate:
    """The same mean over some of its texts. `kept` has True or False for each text, in order."""
    return _estimate(estimate.per_text[kept.to_numpy()], estimate.unit, estimate.weights)


def by_class(
    metric: Callable[[pd.DataFrame], Estimate], records: pd.DataFrame, classes: Sequence[str]
) -> dict[str, Estimate]:
    """A metric for each class that has a text in the records. By class, accuracy is recall."""
    overall = metric(records)
    estimates = {}
    for label, name in enumerate(classes):
        in_class = records["label"] == label
        if in_class.any():
            estimates[name] = subset(overall, in_class)
    return estimates


def common_weights(estimates: Iterable[Estimate]) -> dict[str, str]:
    """The weights behind all the estimates. Raises if one victim was measured with two sets of them."""
    weights: dict[str, str] = {}
    for estimate in estimates:
        for name, fingerprint in estimate.weights.items():
            if weights.setdefault(name, fingerprint) != fingerprint:
                victim = name.removeprefix("weights ").rsplit("-", 1)[0]
                raise ValueError(
                    f"these results come from two sets of weights of {victim}, such as the published ones and ones "
                    "trained here, so their difference would not be the defence's alone. Ask for all of them in one "
                    "call of compare, or use Lab(fresh=True)"
                )
    return weights


def accuracy(records: pd.DataFrame) -> Estimate:
    """ACC from `Predict`, or accuracy under attack from `Replay`: the share of right answers, over all texts."""
    if "predicted" not in records or records["predicted"].isna().any():
        raise ValueError("accuracy needs a prediction for every text: use Predict, or Replay without successes_only")
    return _average(records, lambda row: _right(row) / len(row.predicted))


def accuracy_within(budget: float, attack: pd.DataFrame, replay: pd.DataFrame, clean: pd.DataFrame) -> Estimate:
    """Accuracy under an attack that gives up on any text that takes it more than so many queries.

    From an `Attack`, its `Replay`, and a `Predict` of at least the same texts.
    """
    after, before = accuracy(replay), accuracy(clean)
    within_budget = attack["queries"].to_numpy() <= budget
    per_text = after.per_text.where(within_budget, before.per_text[after.per_text.index])
    return _estimate(per_text, "%", common_weights([after, before]))


def never_wrong(records: pd.DataFrame, tries: int) -> Estimate:
    """From `Replay`: the share of all texts whose first so many submissions are all answered rightly."""
    _check_tries(tries, records["predicted"])
    return _average(records, lambda row: _right(row, tries) == tries)


def attack_success(records: pd.DataFrame) -> Estimate:
    """ASR_Q from `Attack`: the share of attacked texts, which leaves out skipped ones, that met the goal."""
    return _average(records, lambda row: row.outcome == "success", among=_attacked(records))


def queries(records: pd.DataFrame, successes_only: bool = False) -> Estimate:
    """Query from `Attack`: the mean number of queries over attacked texts, or over successes."""
    among = _successes(records) if successes_only else _attacked(records)
    return _average(records, lambda row: row.queries, among=among, unit="queries")


def words_changed(records: pd.DataFrame) -> Estimate:
    """From `Attack`: the share of a text's words that the attack changed, averaged over its successes."""
    return _average(records, lambda row: share_changed(row.edits, row.words), among=_successes(records), unit=_OF_WORDS)


def rejected(records: pd.DataFrame) -> Estimate:
    """From an adaptive `Attack`: the share of a text's candidates that its rule turned down, over texts with any."""
    tried = records.get("candidates", pd.Series(0, records.index)) > 0
    return _average(records, lambda row: row.rejected / row.candidates, among=tried)


def transfer_success(records: pd.DataFrame) -> Estimate:
    """The chance that one fresh draw gets an attack's successful text wrong, from `Replay`.

    It is ASR_S if the attack was on the undefended model, and ASR_D if it was on the defended one.
    """

    def error_rate(row: Any) -> float:
        draws = len(row.predicted)
        return (draws - _right(row)) / draws

    return _average(records, error_rate, among=_successes(records))


def resubmission_success(records: pd.DataFrame, tries: int = 10) -> Estimate:
    """ASR_M from `Replay`: the share of an attack's successful texts that fool at least one of so many draws."""
    successes = _successes(records)
    if successes.any():
        _check_tries(tries, records["predicted"][successes])
    return _average(records, lambda row: _right(row, tries) < tries, among=successes)


def spread(records: pd.DataFrame) -> Estimate:
    """σ: the deviation of the true label's probability over draws, averaged over texts.

    From `Predict` it is σ_CLEAN, over all texts. From `Replay` it is σ_ADV, over the attack's successes.
    """

    def deviation(row: Any) -> float:
        if len(row.p_true) < 2:
            return math.nan
        return float(np.std(row.p_true, ddof=1))

    among = _successes(records) if "outcome" in records else None
    return _average(records, deviation, among=among, unit="")


def bleu(records: pd.DataFrame) -> Estimate:
    """Sentence BLEU against the undefended model's output for the clean text, over all texts."""
    return _average(records, lambda row: np.mean(row.bleu), unit="")


def robust(records: pd.DataFrame, copies: int, place: int) -> Estimate:
    """From `Noisy`: the share of texts whose first so many copies, at one place in its distances, were all right."""
    return _average(records, lambda row: row.survived[place] >= copies)


def _average(
    records: pd.DataFrame, value: Callable[[Any], Any], *, among: pd.Series | None = None, unit: str = "%"
) -> Estimate:
    """The mean of each row's `value`. The rows that are not `among` the counted ones get NaN."""
    if among is None:
        among = pd.Series(True, records.index)
    names, values = list(records), []
    for cells, counted in zip(records.to_numpy(object).tolist(), among.tolist(), strict=True):
        if counted:
            row = SimpleNamespace(**dict(zip(names, cells, strict=True)))
            values.append(float(value(row)))
        else:
            values.append(math.nan)
    per_text = pd.Series(values, pd.Index(list(records.get("text", ())), name="text"), float)

    made_by = records.attrs.get("made_by", {})
    weights = {name: made_by[name] for name in made_by if name.startswith("weights ")}
    return _estimate(per_text, unit, weights)


def _estimate(per_text: pd.Series, unit: str, weights: dict[str, str]) -> Estimate:
    estimate = share(per_text) if unit == "%" else mean(per_text, unit)
    return replace(estimate, weights=weights)


def _means(estimates: Iterable[Estimate]) -> list[Estimate]:
    """The plain means that the estimates are made of, in order."""
    means = []
    for estimate in estimates:
        if estimate.parts:
            means += _means(estimate.parts)
        elif estimate.n and estimate.per_text.empty:
            raise ValueError(
                "an estimate without per_text values cannot be paired or pooled: make it with share or mean"
            )
        else:
            means.append(estimate)
    return means


def _value_at(estimate: Estimate, means: Iterator[float]) -> float:
    """What the estimate would be if its `_means` had these values."""
    if estimate.combine is None:
        return next(means)
    return estimate.combine(*[_value_at(part, means) for part in estimate.parts])


def _check_tries(tries: int, predicted: pd.Series) -> None:
    draws = predicted.map(len).min()
    if not 1 <= tries <= draws:
        raise ValueError(f"tries must be from 1 to the {draws} draws that were recorded, not {tries}")


def _attacked(records: pd.DataFrame) -> pd.Series:
    return records["outcome"] != "skipped"


def _successes(records: pd.DataFrame) -> pd.Series:
    return records["outcome"] == "success"


def _right(row: Any, tries: int | None = None) -> int:
    return list(row.predicted[:tries]).count(row.label)


def _wilson(p: float, n: int) -> tuple[float, float]:
    """Also valid, and cautious, for per-text averages: no values from 0 to 1 vary more than coin flips do."""
    if not n:
        return math.nan, math.nan
    centre = p + _Z**2 / (2 * n)
    margin = _Z * math.sqrt(p * (1 - p) / n + _Z**2 / (4 * n**2))
    scale = 1 + _Z**2 / n
    low = max(0.0, (centre - margin) / scale)
    high = min(1.0, (centre + margin) / scale)
    return min(p, low), max(p, high)  # rounding could leave p outside


def _bootstrap(columns: np.ndarray, combine: Callable[[np.ndarray], float]) -> tuple[float, float]:
    """The percentile interval of a function of the columns' means. A row is a text."""
    present = ~np.isnan(columns)
    if present.sum(0).min() < 2:  # one text would pass for a value known exactly
        return math.nan, math.nan
    values, n = np.nan_to_num(columns), len(columns)
    resamples = _cached_resamples(n) if n <= _MOST_CACHED_TEXTS else _resamples(n)
    results = []
    for times_drawn in resamples:
        counts = times_drawn @ present
        sums = times_drawn @ values
        has_every_column = counts.all(1)
        for means in sums[has_every_column] / counts[has_every_column]:
            results.append(combine(means))
    low, high = np.quantile(results, [0.025, 0.975])
    return float(low), float(high)


def _resamples(n: int) -> Iterator[np.ndarray]:
    """How often each of n texts is drawn, a row for each resample, in pieces that fit in memory."""
    rng = np.random.default_rng(0)
    step = max(1, _PICKS_AT_ONCE // n)
    for done in range(0, _RESAMPLES, step):
        rows = min(step, _RESAMPLES - done)
        picks = rng.integers(n, size=(rows, n)) + n * np.arange(rows)[:, None]
        yield np.bincount(picks.ravel(), minlength=rows * n).reshape(rows, n).astype(float)


@lru_cache(maxsize=16)
def _cached_resamples(n: int) -> list[np.ndarray]:
    return list(_resamples(n))
