"""Test the chosen recipe for adversarial training beside its rivals, with one process for each model.

FreeLB++ first gets its step size on validation texts, by the rule that chose our recipe: the best mean of the worst
cases after three words and at the limit. It needs the corpora, and is meant for a GPU with many cores.
"""

import argparse
import multiprocessing
import os
import time
import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
from filelock import FileLock

from dynattn_lite import DynamicAttention
from dynattn_lite.lab import Attack, Data, FreeLB, Lab, Practice, Predict, Recipe, Sparring, Victim, metrics, worst_case
from dynattn_lite.lab.experiments import Guide
from dynattn_lite.lab.studies.profiles import MINILM, SST2
from dynattn_lite.lab.victims.store import weights

VALIDATION = Data("amazon", "validation", max_words=60)
TEST = Data("amazon", "test", max_words=60, skip=200)
N_VALIDATION, N_ATTACKED, N_CLEAN = 390, 300, 600
PRECISION, JOBS = "float16", 8
WORKERS_WAIT = 180  # seconds, until the shorter trainings have freed their cores
GREEDY, UNSEEN = Recipe("greedy"), Recipe("greedy", "counter-fitted-large")

PLAIN = Victim(MINILM, VALIDATION, epochs=14, learning_rate=1e-4, seed=1)
GUIDE = replace(PLAIN, epochs=2, seed=3)
FORMER = Sparring(changed=0.4, push=0.5, neighbours=0.6)
CONSISTENT = replace(FORMER, neighbours=0.2, typos=0.7, consistency=5)
WINNER = replace(PLAIN, hardening=CONSISTENT)
RIVALS = {f"freelb-{size}": replace(PLAIN, epochs=3, hardening=FreeLB(step_size=size)) for size in (0.1, 0.2, 0.4)}
REFERENCES = {
    "plain": PLAIN,
    "former": replace(PLAIN, epochs=8, hardening=FORMER),
}
PAPERS = DynamicAttention(beta=0)
WITH_ATTENTION = replace(PLAIN, hardening=Practice(PAPERS, throughout=True, copies=CONSISTENT))
FINISHED = Victim(SST2, VALIDATION, epochs=3, learning_rate=5e-5, seed=1)
START, FORK = time.time(), multiprocessing.get_context("fork")  # no process touches the GPU before it forks
ALL_ATTACKED = FORK.Event()


def say(message: str) -> None:
    print(f"\n@ {time.time() - START:.0f} s: {message}", flush=True)


def attacked(
    lab: Lab, victim: Victim, data: Data, guide: Victim, n: int, recipe: Recipe = GREEDY, **options: Any
) -> Any:
    """The worst case. Only the first process to need the guide's ranking makes it."""
    weights(victim)
    ranking = Guide(guide, data, replace(recipe, draws=1), n=n)
    with FileLock(lab.out / f"{guide.name}-{data.split}-{recipe.lexicon}.lock"):
        lab.run(ranking)
    return worst_case(lab, victim, data, guide, n=n, recipe=recipe, **options)


def validate(out: Path, name: str, victim: Victim) -> None:
    lab = Lab(out, fresh=True, precision=PRECISION)
    weights(victim)
    say(f"{name} is trained")
    attacked(lab, victim, VALIDATION, GUIDE, N_VALIDATION)
    found = attacked(lab, victim, VALIDATION, GUIDE, N_VALIDATION, others=[PLAIN, REFERENCES["former"]])
    estimates = found.table().unstack().to_dict()
    estimates["greedy", "all"] = found.accuracy(attacks=["greedy search"])
    if name == "plain":  # rounding might be what blinds the search
        for precision in ("bfloat16", "float32"):
            search = Lab(out, fresh=True, precision=precision).run(Attack(victim, VALIDATION, GREEDY, n=N_VALIDATION))
            estimates[f"greedy in {precision}", "all"] = metrics.share(search["outcome"] == "failure")
    rows = [(name, *key, each.value, each.low, each.high, each.n) for key, each in estimates.items()]
    table = pd.DataFrame(rows, columns=["recipe", "measure", "label", "value", "low", "high", "n"])
    table.to_csv(out / f"{name}.csv", index=False)
    say(f"{name} is validated")


def rival(out: Path) -> Victim:
    scores = {}
    for name in RIVALS:
        values = pd.read_csv(out / f"{name}.csv").query("label == 'all'").set_index("measure")["value"]
        scores[name] = values["no attack"] > 0.9, values["3 words"] + values["at the limit"]
    return RIVALS[max(scores, key=scores.__getitem__)]


def in_both_seeds(*victims: Victim) -> list[Victim]:
    return [replace(victim, seed=seed) for victim in victims for seed in (1, 2)]


def small_models(out: Path) -> list[Victim]:
    return in_both_seeds(PLAIN, REFERENCES["former"], rival(out), WINNER)


def test(out: Path, victim: Victim, guide: Victim, group: Callable[[], list[Victim]], ready: Any) -> None:
    lab = Lab(out, fresh=True, precision=PRECISION)
    lab.run(Predict(victim, TEST, n=N_CLEAN))
    attacked(lab, victim, TEST, guide, N_ATTACKED)
    say(f"{victim.name} {victim.epochs} {victim.seed} is attacked")
    ready.wait()  # for the others' adversarial examples
    found = attacked(lab, victim, TEST, guide, N_ATTACKED, others=group())
    say(f"{victim.name} {victim.epochs} {victim.seed}: {found.accuracy(0)} {found.accuracy(3)} {found.accuracy()}")
    if victim in (PLAIN, REFERENCES["former"], WINNER):
        attacked(lab, victim, TEST, guide, N_ATTACKED, UNSEEN)


def rank(out: Path, guide: Victim) -> None:
    """Make the guide's ranking while the other models train."""
    attacked(Lab(out, fresh=True, precision=PRECISION), guide, TEST, guide, N_ATTACKED)


def test_with_attention(out: Path) -> None:
    training = start(weights, WITH_ATTENTION)
    lab = Lab(out, fresh=True, precision=PRECISION, jobs=JOBS)
    time.sleep(WORKERS_WAIT)
    lab.run(Predict(GUIDE, TEST, n=N_CLEAN))  # this starts the workers meanwhile
    training.join()
    say("the model with dynamic attention is trained")
    lab.run(Predict(WITH_ATTENTION, TEST, (PAPERS,), n=N_CLEAN, draws=10))
    averaging = partial(
        attacked, lab, WITH_ATTENTION, TEST, GUIDE, N_ATTACKED, replace(GREEDY, draws=4), defence=PAPERS
    )
    averaging()
    ALL_ATTACKED.wait()
    found = averaging(others=small_models(out))
    say(f"with dynamic attention: {found.accuracy(0)} {found.accuracy(3)} {found.accuracy()}")
    os._exit(0)  # its workers end with it


def start(job: Callable[..., object], *arguments: Any) -> Any:
    process = FORK.Process(target=job, args=arguments)
    process.start()
    return process


def on_minilm(out: Path) -> list[Any]:
    """Start the baseline and three recipes, in two seeds each, and the winner with dynamic attention."""
    small, ready = partial(small_models, out), FORK.Barrier(8, ALL_ATTACKED.set)
    processes = [start(test_with_attention, out)]
    choosing = [start(validate, out, name, victim) for name, victim in RIVALS.items()]
    processes += [start(validate, out, name, victim) for name, victim in REFERENCES.items()]
    for victim in in_both_seeds(PLAIN, REFERENCES["former"], WINNER):
        processes.append(start(test, out, victim, GUIDE, small, ready))
    for process in choosing:
        process.join()

    say(f"the rival is {rival(out).hardening}")
    for victim in in_both_seeds(rival(out)):
        processes.append(start(test, out, victim, GUIDE, small, ready))
    return processes


def on_distilbert(out: Path) -> list[Any]:
    """Start the baseline and two recipes on a finished classifier."""
    finished = [FINISHED, replace(FINISHED, epochs=2, hardening=FORMER), replace(FINISHED, hardening=CONSISTENT)]
    guide, ready = replace(FINISHED, epochs=1, seed=3), FORK.Barrier(len(finished))
    processes = [start(rank, out, guide)]
    return processes + [start(test, out, victim, guide, finished.copy, ready) for victim in finished]


def main() -> None:
    groups = {"minilm": on_minilm, "distilbert": on_distilbert}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", choices=groups)
    parser.add_argument("out", type=Path)
    settings = parser.parse_args()
    warnings.simplefilter("ignore")
    for process in groups[settings.models](settings.out):
        process.join()


if __name__ == "__main__":
    main()
