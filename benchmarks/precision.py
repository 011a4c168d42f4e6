"""How far bfloat16 moves accuracy and attack success, on the book's fine-tuned Amazon victim. No timing is involved."""

from __future__ import annotations

from collections.abc import Mapping

from report import options, show

from dynattn_lite import DynamicAttention
from dynattn_lite.lab import Attack, Lab, Predict, Profile, Replay, metrics


def main() -> None:
    settings = options(__doc__, jobs=0)
    book = Profile.named("book")
    victim, data, defence = book.victim("amazon"), book.data("amazon"), (DynamicAttention(),)
    attack = Attack(victim, data, book.recipe("textfooler"), n=book.texts("amazon"))
    measures = {
        "ACC, undefended": (Predict(victim, data, n=book.clean, draws=3), metrics.accuracy),
        "ACC, dynamic attention": (Predict(victim, data, defence, n=book.clean, draws=3), metrics.accuracy),
        "ASR_Q, TextFooler, undefended": (attack, metrics.attack_success),
        "ASR_S, TextFooler, dynamic attention": (
            Replay(attack, defence, draws=10, successes_only=True),
            metrics.transfer_success,
        ),
    }
    plan = {name: experiment for name, (experiment, _) in measures.items()}
    full = Lab("runs/book", jobs=settings.jobs, precision="float32").run(plan)
    half = Lab("runs/book", jobs=settings.jobs, precision="bfloat16").run(plan)
    rows: list[Mapping[str, object]] = []
    for name, (_, measure) in measures.items():
        if full[name].attrs["made_by"] | {"precision": "bfloat16"} != half[name].attrs["made_by"]:
            raise SystemExit("the two sets of records come from different weights or data")
        one, other = measure(full[name]), measure(half[name])
        rows.append({"measure": name, "float32": one, "bfloat16": other, "paired change": other - one})
    show("precision", rows, settings.save)


if __name__ == "__main__":
    main()
