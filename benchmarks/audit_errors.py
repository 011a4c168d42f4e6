"""How often the default audit's rule decides wrongly, on simulated texts whose true gains and cost are known.

There are two classes. A text's gain is +1, -1 or 0, which spreads more than a real one, a mean over draws. The attacks'
gains are independent, and the harmless sentence's is truly 0. `discord` is the share of texts on which the models
differ, beyond those that make the gain. The errors grow with it, so each case is run at several.
"""

from functools import cache
from itertools import product

import numpy as np
from report import options, show

from dynattn_lite.lab import metrics
from dynattn_lite.lab.analysis.choice import is_affordable, loses_clearly
from dynattn_lite.lab.auditing import stopping

Gains = tuple[float, float]  # on each class

# Each truth's gains against the transfer attack and against the query attack, and the right verdict.
TRUTHS: dict[str, tuple[Gains, Gains, str]] = {
    "no gain": ((0, 0), (0, 0), "do_not_use"),
    "20 points against queries alone": ((0, 0), (0.2, 0.2), "do_not_use"),
    "20 points against transfer alone": ((0.2, 0.2), (0, 0), "transfer_only"),
    "10 points against both": ((0.1, 0.1), (0.1, 0.1), "use"),
    "20 points against both": ((0.2, 0.2), (0.2, 0.2), "use"),
    "40 points, but a loss of 10 on one class against queries": ((0.4, 0.4), (0.4, -0.1), "do_not_use"),
}
_ORDER = ["do_not_use", "transfer_only", "use"]
_DISCORDS, _CLEAN_DISCORDS = (0.05, 0.2, 0.4), (0.02, 0.05, 0.1, 0.2)
_MAX_DROP = 0.01


def gains(mean: float, discord: float, n: int, rng: np.random.Generator) -> np.ndarray:
    better, worse = max(mean, 0) + discord / 2, max(-mean, 0) + discord / 2
    return rng.choice([1.0, -1.0, 0.0], n, p=[better, worse, 1 - better - worse])


def audit_once(transfer: Gains, query: Gains, discord: float, most: int, rng: np.random.Generator) -> tuple[str, int]:
    """One audit's verdict on the gains, and how many texts it attacked."""
    labels = np.arange(most) % 2

    def by_class(means: Gains) -> np.ndarray:
        return np.choose(labels, [gains(mean, discord, most, rng) for mean in means])

    transferred, queried, preamble = by_class(transfer), by_class(query), by_class((0, 0))
    for n in stopping.looks(most, classes=2):
        if stopping.harms_any(preamble[:n], labels[:n]):
            return "do_not_use", n
        verdict = stopping.decide(transferred[:n], [queried[:n]], labels[:n], last=n == most)
        if verdict:
            return verdict, n
    raise AssertionError("the last look always has a verdict")


def gain_errors(truth: str, discord: float, most: int, runs: int) -> dict[str, object]:
    transfer, query, right = TRUTHS[truth]
    rng = np.random.default_rng(0)
    verdicts, sizes = zip(*(audit_once(transfer, query, discord, most, rng) for _ in range(runs)), strict=True)
    kindness = np.array([_ORDER.index(verdict) for verdict in verdicts]) - _ORDER.index(right)
    errors = {"too kind": metrics.share(kindness > 0), "too harsh": metrics.share(kindness < 0)}
    return {"texts": most, "truth": truth, "discord": discord, **errors, "mean attacked": round(np.mean(sizes))}


@cache
def clean_change(better: int, worse: int, n: int) -> metrics.Estimate:
    before = np.arange(n) >= better
    after = np.arange(n) < n - worse
    return metrics.share(after) - metrics.share(before)


def cost_errors(loss: float, discord: float, n: int, runs: int, *, one_class: bool) -> dict[str, object]:
    """Of the limit on overall accuracy or, for `one_class`, of the check on a class's recall."""
    rng, passes = np.random.default_rng(0), []
    for _ in range(runs):
        each = gains(-loss, discord, n, rng)
        if one_class:
            change = clean_change(int((each > 0).sum()), int((each < 0).sum()), n)
            passes.append(not loses_clearly(change, _MAX_DROP))
        else:
            passes.append(is_affordable(metrics.Estimate(each.mean(), np.nan, np.nan, n), _MAX_DROP))
    truth = f"a clean loss of {100 * loss:g} points {'on one class' if one_class else 'overall'}"
    row: dict[str, object] = {"texts": n, "truth": truth, "discord": discord}
    if loss:
        return row | {"too kind": metrics.share(passes)}
    return row | {"too harsh": metrics.share(np.logical_not(passes))}


def main() -> None:
    settings, rows = options(__doc__, runs=4000), []
    for most, truth, discord in product((stopping.MOST_TEXTS, 50), TRUTHS, _DISCORDS):
        rows.append(gain_errors(truth, discord, most, settings.runs))
    for n, loss, discord in product((1000, 300), (0, 0.02), _CLEAN_DISCORDS):
        rows.append(cost_errors(loss, discord, n, settings.runs, one_class=False))
    for n, loss, discord in product((300, 100), (0, 0.05), _CLEAN_DISCORDS):
        rows.append(cost_errors(loss, discord, n, settings.runs, one_class=True))
    show("audit_errors", [{name: str(row.get(name, "")) for name in rows[0]} for row in rows], settings.save)


if __name__ == "__main__":
    main()
