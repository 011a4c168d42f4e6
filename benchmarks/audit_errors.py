"""How often the default audit's rule decides wrongly, on simulated texts whose true gains and cost are known.

A text's gain is +1, -1 or 0. That spreads more than a real one, which is a mean over draws. The two attackers'
gains are independent. `discord` is the share of texts on which the models differ, beyond those that make the gain.
"""

from itertools import product

import numpy as np
from report import options, show

from dynattn_lite.lab import metrics
from dynattn_lite.lab.auditing import stopping

# Each true pair of gains, against the resubmitter and against the query attacker, with the right verdict.
TRUTHS = {
    (0, 0): "do_not_use",
    (0, 0.2): "do_not_use",
    (0.2, 0): "transfer_only",
    (0.1, 0): "transfer_only",
    (0.1, 0.1): "use",
    (0.2, 0.2): "use",
}
_CLEAN_DISCORD, _MAX_DROP = 0.02, 0.01


def gains(mean: float, discord: float, n: int, generator: np.random.Generator) -> np.ndarray:
    return generator.choice([1.0, -1.0, 0.0], n, p=[mean + discord / 2, discord / 2, 1 - mean - discord])


def simulate(truth: tuple[float, float], discord: float, most: int, runs: int) -> list[tuple[str, int]]:
    """Each audit's verdict, and how many texts it attacked."""
    generator, found = np.random.default_rng(0), []
    for _ in range(runs):
        resubmitted, queried = (gains(each, discord, most, generator) for each in truth)
        verdicts = ((stopping.decide(resubmitted[:n], [queried[:n]], n == most), n) for n in stopping.looks(most))
        found.append(next((verdict, n) for verdict, n in verdicts if verdict))
    return found


def main() -> None:
    settings, rows = options(__doc__, runs=4000), []
    for most, discord, (truth, right) in product((stopping.MOST_TEXTS, 50), (0.05, 0.2), TRUTHS.items()):
        verdicts, sizes = zip(*simulate(truth, discord, most, settings.runs), strict=True)
        too_kind = {"do_not_use": ("use", "transfer_only"), "transfer_only": ("use",), "use": ()}[right]
        kind = np.isin(verdicts, too_kind)
        row = {"at most": most, "truth": f"gains of {truth[0]:.0%} and {truth[1]:.0%}", "discord": discord}
        row |= {"too kind": metrics.share(kind), "too harsh": metrics.share(np.not_equal(verdicts, right) & ~kind)}
        rows.append({name: str(value) for name, value in row.items()} | {"mean texts": f"{np.mean(sizes):.0f}"})
    generator = np.random.default_rng(0)
    for n, loss in product((1000, 300), (0, 2 * _MAX_DROP)):
        passes = [gains(loss, _CLEAN_DISCORD, n, generator).mean() <= _MAX_DROP + 1e-9 for _ in range(settings.runs)]
        wrong = {"too kind": metrics.share(passes)} if loss else {"too harsh": metrics.share(np.logical_not(passes))}
        row = {"at most": n, "truth": f"a clean loss of {loss:.0%}", "discord": _CLEAN_DISCORD} | wrong
        rows.append(dict.fromkeys(rows[0], "") | {name: str(value) for name, value in row.items()})
    show("audit_errors", [*rows], settings.save)


if __name__ == "__main__":
    main()
