"""Recipes for adversarial training under the worst-case test, on validation texts, with one process for each.

It writes the records and recipes.csv into a folder, and needs the corpora. It is meant for a GPU with many cores.
"""

import argparse
import multiprocessing
import time
import warnings
from dataclasses import replace
from pathlib import Path

import pandas as pd

from dynattn_lite.lab import Data, FreeLB, Lab, Predict, Sparring, Victim, metrics, worst_case
from dynattn_lite.lab.studies.profiles import MINILM
from dynattn_lite.lab.victims.store import weights

VALIDATION = Data("amazon", "validation", max_words=60)
PLAIN = Victim(MINILM, VALIDATION, epochs=14, learning_rate=1e-4, seed=10)
GUIDE = replace(PLAIN, epochs=2, seed=3)
FORMER = Sparring(changed=0.4, push=0.5, neighbours=0.6)
WIDER = replace(FORMER, temperature=10, neighbours=0.2, typos=0.7)
VICTIMS = {
    "plain": PLAIN,
    "former": replace(PLAIN, epochs=8, hardening=FORMER),
    "freelb-0.03": replace(PLAIN, epochs=3, hardening=FreeLB(step_size=0.03)),
    "freelb-0.1": replace(PLAIN, epochs=3, hardening=FreeLB(step_size=0.1)),
    "1": replace(PLAIN, hardening=replace(FORMER, temperature=10)),
    "2": replace(PLAIN, hardening=WIDER),
    "3": replace(PLAIN, epochs=9, hardening=replace(WIDER, best_of=3)),
    "4": replace(PLAIN, hardening=replace(WIDER, consistency=5)),
    "5": replace(PLAIN, hardening=replace(WIDER, consistency=5, temperature=1)),
}


def measure(name: str, settings: argparse.Namespace) -> None:
    warnings.simplefilter("ignore")
    start, lab = time.time(), Lab(settings.out, fresh=True)
    victim, guide = (replace(each, train_texts=settings.train) for each in (VICTIMS.get(name, GUIDE), GUIDE))
    others = [replace(VICTIMS[each], train_texts=settings.train) for each in ("plain", "former")]
    weights(victim)
    print(f"{name}: trained after {time.time() - start:.0f} s", flush=True)
    if name == "guide":  # its ranking is then ready for the others
        worst_case(lab, victim, VALIDATION, guide, n=settings.n)
        return
    clean = lab.run(Predict(victim, VALIDATION, n=min(390, 2 * settings.n)))
    worst_case(lab, victim, VALIDATION, guide, n=settings.n)
    found = worst_case(lab, victim, VALIDATION, guide, n=settings.n, others=others)

    estimates = {
        ("clean", "all"): metrics.accuracy(clean),
        ("greedy", "all"): found.accuracy(attacks=["greedy search"]),
    }
    for label, each in metrics.by_class(metrics.accuracy, clean, VALIDATION.classes).items():
        estimates["clean", label] = each
    estimates |= found.table().unstack().to_dict()
    rows = [(name, *key, each.value, each.low, each.high, each.n) for key, each in estimates.items()]
    table = pd.DataFrame(rows, columns=["recipe", "measure", "label", "value", "low", "high", "n"])
    table.to_csv(settings.out / f"{name}.csv", index=False)
    print(f"{name}: tested after {time.time() - start:.0f} s", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("names", nargs="+", choices=VICTIMS)
    parser.add_argument("--n", type=int, default=200, help="texts to attack")
    parser.add_argument("--train", type=int, help="train on so many texts alone, to try this script")
    settings = parser.parse_args()
    context = multiprocessing.get_context("fork")  # no process has touched the GPU yet
    processes = [context.Process(target=measure, args=(name, settings)) for name in ["guide", *settings.names]]
    for process in processes:
        process.start()
    for process in processes:
        process.join()


if __name__ == "__main__":
    main()
