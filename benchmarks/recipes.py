"""Train the named models, and give each the worst-case test on 300 test reviews. It needs the corpora.

Every step resumes, and runs on other models can share the output folder. So give each model a process of its own, and
then name them all in one last run. A model whose records are complete is not trained again, unless its adversarial
examples are replayed on a new one.
"""

import argparse
from collections.abc import Mapping
from dataclasses import replace
from itertools import combinations
from pathlib import Path
from typing import Any

import pandas as pd
from filelock import FileLock
from report import show

from dynattn_lite import DynamicAttention
from dynattn_lite.lab import Data, FreeLB, Lab, Practice, Predict, Recipe, Victim, metrics, worst_case
from dynattn_lite.lab.experiments import Attack, Guide, Replay
from dynattn_lite.lab.studies.profiles import MINILM, SST2
from dynattn_lite.lab.studies.worst_cases import DIRECT
from dynattn_lite.lab.victims.hardening import RECOMMENDED

SPLITS = {
    "test": Data("amazon", "test", max_words=60, skip=200),  # the first 200 have chosen other settings
    "validation": Data("amazon", "validation", max_words=60),
}
GREEDY = Recipe("greedy")
AVERAGED_DRAWS, CLEAN_DRAWS = 4, 10  # for a random model

CONSISTENT = replace(RECOMMENDED, neighbours=0.2, typos=0.7, consistency=5)
SMALL = Victim(MINILM, SPLITS["test"], epochs=14, learning_rate=1e-4, seed=1)
FINISHED = Victim(SST2, SPLITS["test"], epochs=3, learning_rate=5e-5, seed=1)

# Long training flattens a model's margin, so the guides train briefly.
GUIDES = {MINILM: replace(SMALL, epochs=2, seed=3), SST2: replace(FINISHED, epochs=1, seed=3)}
MODELS = {
    "guide": GUIDES[MINILM],
    "plain": SMALL,
    "harden": replace(SMALL, epochs=8, hardening=RECOMMENDED),
    "consistency": replace(SMALL, hardening=CONSISTENT),
    "consistency-seed-2": replace(SMALL, hardening=CONSISTENT, seed=2),
    "consistency-attention": replace(SMALL, hardening=Practice(DynamicAttention(beta=0), True, copies=CONSISTENT)),
    # Choose among these on the validation split, and test only the best.
    "freelb-0.1": replace(SMALL, epochs=3, hardening=FreeLB(step_size=0.1)),
    "freelb-0.2": replace(SMALL, epochs=3, hardening=FreeLB(step_size=0.2)),
    "freelb-0.4": replace(SMALL, epochs=3, hardening=FreeLB(step_size=0.4)),
    "distilbert-plain": FINISHED,
    "distilbert-harden": replace(FINISHED, epochs=2, hardening=RECOMMENDED),
    "distilbert-consistency": replace(FINISHED, hardening=CONSISTENT),
}


def measure(lab: Lab, name: str, others: list[Victim], data: Data, *, n: int, n_clean: int) -> pd.Series:
    """The model's estimates, by measure and class."""
    victim = MODELS[name]
    guide = GUIDES[victim.model]
    defence: Any = ()
    recipe, draws = GREEDY, 1
    if isinstance(victim.hardening, Practice):
        defence, recipe, draws = victim.hardening.defence, replace(GREEDY, draws=AVERAGED_DRAWS), CLEAN_DRAWS

    clean = lab.run(Predict(victim, data, defence, n=n_clean, draws=draws))
    preamble = Attack(victim, data, Recipe("preamble"), defence, n=n, chosen_on=SPLITS["validation"])
    prefaced = lab.run(Replay(preamble, defence, draws=draws))
    with FileLock(lab.out / f"{guide.name}.lock"):  # one process ranks the swaps, and the others wait for it
        lab.run(Guide(guide, data, GREEDY, n=n))
    found = worst_case(lab, victim, data, guide, n=n, others=others, defence=defence, recipe=recipe)

    table = found.table().drop(columns="no attack")
    for name_of_measure, records in [("clean", clean), ("harmless sentence", prefaced)]:
        by_class = metrics.by_class(metrics.accuracy, records, data.classes)
        table[name_of_measure] = pd.Series({"all": metrics.accuracy(records), **by_class})
    table["greedy"] = pd.Series({"all": found.accuracy(attacks=[DIRECT]), **found.by_class(attacks=[DIRECT])})
    return table.unstack()


def rows_of(estimates: Mapping[str, pd.Series]) -> list[dict[str, object]]:
    """Each model's estimates, and then each model's paired change from every model that is named before it."""
    columns = dict(estimates)
    for earlier, later in combinations(estimates, 2):
        columns[f"{later} over {earlier}"] = estimates[later] - estimates[earlier]
    rows: list[dict[str, object]] = []
    for recipe, column in columns.items():
        for (kind, label), each in column.items():
            figures = {"value": round(each.value, 6), "low": round(each.low, 6), "high": round(each.high, 6)}
            rows.append({"recipe": recipe, "measure": kind, "label": label, **figures, "n": each.n})
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("models", nargs="+", choices=MODELS)
    parser.add_argument("--replay", nargs="+", choices=MODELS, help="whose adversarial examples; default: all named")
    parser.add_argument("--split", choices=SPLITS, default="test")
    parser.add_argument("--n", type=int, default=300, help="texts to attack")
    parser.add_argument("--clean", type=int, default=600, help="texts for clean accuracy; validation has 395")
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--save", metavar="TABLE", help="replace this table of the book, such as recipes_test")
    settings = parser.parse_args()

    lab = Lab(settings.out, fresh=True, jobs=settings.jobs)
    others = [MODELS[name] for name in settings.replay or settings.models]
    estimates = {}
    for name in settings.models:
        estimates[name] = measure(lab, name, others, SPLITS[settings.split], n=settings.n, n_clean=settings.clean)
    show(settings.save, rows_of(estimates), save=bool(settings.save))


if __name__ == "__main__":
    main()
