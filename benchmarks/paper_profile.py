"""A trial of the `paper` profile's models on a few short texts, and a forecast of what its tables would cost."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import replace
from itertools import product
from tempfile import TemporaryDirectory
from unittest.mock import patch

from report import options, show

from dynattn_lite import DynamicAttention
from dynattn_lite.lab import Attack, Lab, Predict, Profile, Replay
from dynattn_lite.lab.experiments.base import Experiment
from dynattn_lite.lab.runner import estimate
from dynattn_lite.lab.studies import GENERATION_SETTING
from dynattn_lite.lab.studies.settings import paper_defences
from dynattn_lite.lab.support import hardware

PAPER = Profile.named("paper")


def trial(lab: Lab, texts: int) -> None:
    """Train, attack, defend and replay. PWWS is the one attack whose stock resources come with the project."""
    brief, recipe = replace(PAPER, train_texts=32, max_words=8), PAPER.recipe("pwws")
    classifier = brief.victim("twitter"), brief.data("twitter")
    for (victim, data), setting in [(classifier, DynamicAttention()), (brief.generation("french"), GENERATION_SETTING)]:
        fusion, static = paper_defences(setting)["fusion"], Attack(victim, data, recipe, n=texts)
        plan = {
            "clean": Predict(victim, data, fusion, n=texts),
            "static attack": static,
            "transfer": Replay(static, fusion),
            "query attack": replace(static, defence=(setting,)),
        }
        for name, records in lab.run(plan).items():
            print(f"{victim.model}, {name}\n{records.drop(columns='text').to_string()}\n")


def forecasts() -> list[Mapping[str, object]]:
    reviews, n = PAPER.data("amazon"), 500  # enough to learn the texts' lengths
    classifier, (writer, talks) = PAPER.victim("amazon"), PAPER.generation("french")
    recipes = [PAPER.recipe(name) for name in ("textbugger", "textfooler", "pwws")]
    defences = paper_defences(DynamicAttention()).values()
    table_4: list[Experiment] = []
    for recipe, defence in product(recipes, defences):
        table_4.append(Attack(classifier, reviews, recipe, defence, n=n))
    table_7: list[Experiment] = [Attack(writer, talks, recipe, n=n) for recipe in recipes[:2]]
    scale = PAPER.texts("amazon") / n
    millions = len(reviews.part("train").texts()) / 1e6
    work = {
        "Table IV's attacks on one BERT-large": estimate.querying(table_4) * scale,
        "Table VII's attacks on one T5-base task": estimate.querying(table_7) * scale,
        "Fine-tuning BERT-large, per million reviews": estimate.training(classifier) / millions,
    }

    heading = f"hours on {hardware.device_name()}"
    if hardware.device().type == "cpu":
        heading += ", one core"
    rows: list[Mapping[str, object]] = []
    for name, operations in work.items():
        hours = operations / estimate.operations_per_second() / 3600
        rows.append({"work": name, "petaFLOP": _rough(operations / 1e15), heading: _rough(hours)})
    return rows


def _rough(value: float) -> str:
    return f"{float(f'{value:.2g}'):,g}"


def main() -> None:
    settings = options(__doc__, texts=3)
    # The trial's weights are large and useless, so they stay out of the cache.
    with TemporaryDirectory() as folder, patch.dict(os.environ, DYNATTN_CACHE_DIR=folder):
        trial(Lab(folder, fresh=True), settings.texts)
    show("paper_profile", forecasts(), settings.save)


if __name__ == "__main__":
    main()
