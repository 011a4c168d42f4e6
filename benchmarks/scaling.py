"""Time and memory of the lab with ten times the texts: PWWS on the smoke victim, in one process."""

from __future__ import annotations

import multiprocessing
import resource
from collections.abc import Mapping
from itertools import product
from tempfile import TemporaryDirectory

from report import options, ratio, seconds, show

from dynattn_lite import DynamicAttention
from dynattn_lite.lab import Attack, Lab, Profile


def run(n: int, seed: int) -> tuple[float, float, float]:
    smoke = Profile.named("smoke")
    victim, data = smoke.victim("amazon"), smoke.data("amazon", "train")
    with TemporaryDirectory() as out:
        lab = Lab(out)
        lab.run(Attack(victim, data, smoke.recipe("pwws"), n=2))  # loads the model and TextAttack
        attack = Attack(victim, data, smoke.recipe("pwws"), (DynamicAttention(),), n=n, seed=seed)
        time = seconds(lambda: lab.run(attack))
        return time, lab.run(attack)["queries"].sum(), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def main() -> None:
    settings = options(__doc__, texts=8, pairs=2)
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        pool.apply(run, (1, 0))  # trains the victim, if need be
        seeds = range(settings.pairs)
        many = pool.starmap(run, product([10 * settings.texts], seeds), chunksize=1)
        few = pool.starmap(run, product([settings.texts], seeds), chunksize=1)
    label = f"{10 * settings.texts} texts / {settings.texts} texts"
    rows: list[Mapping[str, object]] = []
    for index, name in enumerate(["time", "queries", "peak memory"]):
        rows.append({"measure": name, label: ratio([each[index] for each in many], [each[index] for each in few])})
    show("scaling", rows, settings.save)


if __name__ == "__main__":
    main()
