"""Choose a recipe for adversarial training on validation texts, and then test it, with one process for each model.

`choose` writes a table for each recipe, and `test` takes the winner from those tables. The winner has the best mean of
its worst cases after three words and at the limit, among the recipes that lose at most a point on clean texts.
It needs the corpora, and is meant for a GPU with many cores.
"""

import argparse
import multiprocessing
import time
import warnings
from collections.abc import Callable, Sequence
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
PRECISION, JOBS = "float16", 5
GREEDY, UNSEEN = Recipe("greedy"), Recipe("greedy", "counter-fitted-large")

PLAIN = Victim(MINILM, VALIDATION, epochs=14, learning_rate=1e-4, seed=1)
GUIDE = replace(PLAIN, epochs=2, seed=3)
FORMER = Sparring(changed=0.4, push=0.5, neighbours=0.6)
CONSISTENT = replace(FORMER, neighbours=0.2, typos=0.7, consistency=5)
CANDIDATES = {
    "5": replace(PLAIN, hardening=CONSISTENT),
    "6": replace(PLAIN, hardening=replace(CONSISTENT, changed=0.5, consistency=20)),
    "7": replace(PLAIN, hardening=replace(CONSISTENT, push=1)),
    "8": replace(PLAIN, hardening=CONSISTENT, learning_rate=5e-5),
}
RIVALS = {f"freelb-{size}": replace(PLAIN, epochs=3, hardening=FreeLB(step_size=size)) for size in (0.1, 0.2)}
REFERENCES = {
    "plain": PLAIN,
    "former": replace(PLAIN, epochs=8, hardening=FORMER),
    "1": replace(PLAIN, hardening=replace(FORMER, temperature=10)),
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
    if name in ("plain", "1"):  # rounding might be what blinds the search
        for precision in ("bfloat16", "float32")[: 1 + (name == "plain")]:
            search = Lab(out, fresh=True, precision=precision).run(Attack(victim, VALIDATION, GREEDY, n=N_VALIDATION))
            estimates[f"greedy in {precision}", "all"] = metrics.share(search["outcome"] == "failure")
    rows = [(name, *key, each.value, each.low, each.high, each.n) for key, each in estimates.items()]
    table = pd.DataFrame(rows, columns=["recipe", "measure", "label", "value", "low", "high", "n"])
    table.to_csv(out / f"{name}.csv", index=False)
    say(f"{name} is validated")


def best_of(out: Path, victims: dict[str, Victim]) -> Victim:
    table = pd.concat(map(pd.read_csv, out.glob("*.csv"))).astype({"recipe": str}).query("label == 'all'")
    values = table.pivot(index="recipe", columns="measure", values="value")
    values["affordable"] = values["no attack"] >= values["no attack"]["plain"] - 0.01
    values["score"] = values["3 words"] + values["at the limit"]
    name = values[values.index.isin(victims)].sort_values(["affordable", "score"]).index[-1]
    say(f"the winner is {name}")
    return victims[name]


def test(out: Path, victim: Victim, guide: Victim, group: Sequence[Victim], ready: Any, unseen: bool) -> None:
    lab = Lab(out, fresh=True, precision=PRECISION)
    lab.run(Predict(victim, TEST, n=N_CLEAN))
    attacked(lab, victim, TEST, guide, N_ATTACKED)
    if unseen:
        attacked(lab, victim, TEST, guide, N_ATTACKED, UNSEEN)
    ready.wait()  # for the others' adversarial examples
    found = attacked(lab, victim, TEST, guide, N_ATTACKED, others=group)
    say(f"{victim.name} {victim.epochs} {victim.seed}: {found.accuracy(0)} {found.accuracy(3)} {found.accuracy()}")


def test_with_attention(out: Path, group: Sequence[Victim]) -> None:
    lab = Lab(out, fresh=True, precision=PRECISION, jobs=JOBS)
    lab.run(Predict(WITH_ATTENTION, TEST, PAPERS, n=N_CLEAN, draws=10))
    averaging = partial(
        attacked, lab, WITH_ATTENTION, TEST, GUIDE, N_ATTACKED, replace(GREEDY, draws=4), defence=PAPERS
    )
    averaging()
    say("the model with dynamic attention is attacked")
    ALL_ATTACKED.wait()
    found = averaging(others=group)
    say(f"with dynamic attention: {found.accuracy(0)} {found.accuracy(3)} {found.accuracy()}")
    lab.close()


def tests(out: Path) -> list[Callable[[], object]]:
    winner, rival = best_of(out, CANDIDATES), best_of(out, RIVALS)
    baseline = replace(winner, hardening=None)
    small = [replace(each, seed=seed) for seed in (1, 2) for each in (baseline, REFERENCES["former"], rival, winner)]
    finished = [FINISHED, replace(FINISHED, epochs=2, hardening=FORMER), replace(FINISHED, hardening=winner.hardening)]
    jobs: list[Callable[[], object]] = [partial(test_with_attention, out, small)]
    for group, guide in [(small, GUIDE), (finished, replace(FINISHED, epochs=1, seed=3))]:
        ready = FORK.Barrier(len(group), ALL_ATTACKED.set if group is small else None)
        for victim in group:
            unseen = group is small and victim.seed == 1 and victim != rival
            jobs.append(partial(test, out, victim, guide, group, ready, unseen))
    return jobs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("stage", choices=("choose", "test"))
    parser.add_argument("out", type=Path)
    settings = parser.parse_args()
    warnings.simplefilter("ignore")
    if settings.stage == "choose":
        victims = REFERENCES | RIVALS | CANDIDATES
        jobs: list[Callable[[], object]] = [
            partial(validate, settings.out, name, victim) for name, victim in victims.items()
        ]
        # These are trained ahead, because the cores would be idle.
        ahead = [WITH_ATTENTION, *(replace(each, seed=2) for each in CANDIDATES.values())]
        jobs += [partial(weights, victim) for victim in ahead]
    else:
        jobs = tests(settings.out)
    processes = [FORK.Process(target=job) for job in jobs]
    for process in processes:
        process.start()
    for process in processes:
        process.join()


if __name__ == "__main__":
    main()
