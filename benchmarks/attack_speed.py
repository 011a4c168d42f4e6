"""PWWS in the lab against the same search through TextAttack's own wrapper, and where an attack's time goes.

The victim is the SST-2 DistilBERT and the texts are the embedded sample's. Everything has one CPU thread.
Each timing covers the texts that the lab searches together: one on a CPU, and many on a GPU.
"""

from __future__ import annotations

import copy
import time
from collections.abc import Mapping
from functools import partial
from itertools import islice
from typing import Any

import torch
from report import device_label, options, ratio, seconds, show

from dynattn_lite.lab import Attack, Data, Recipe, Victim, load_victim, metrics
from dynattn_lite.lab.attacks.engine import search
from dynattn_lite.lab.data import Text, lexicons
from dynattn_lite.lab.experiments.base import Case
from dynattn_lite.lab.runner import worker
from dynattn_lite.lab.serving import Client, Service, serve
from dynattn_lite.lab.serving.service import GPU_TEXTS_AT_ONCE
from dynattn_lite.lab.studies.profiles import SST2
from dynattn_lite.lab.support import hardware
from dynattn_lite.lab.victims.store import weights

VICTIM, SAMPLE = Victim(SST2), Data("sample", max_words=20)


def ours(service: Service, name: str, group: list[Text]) -> None:
    recipe, cases = Recipe(name), [Case(text) for text in group]
    with hardware.ever_new_shapes():
        Attack(VICTIM, SAMPLE, recipe, n=len(cases)).measure(service, cases, lexicons.find(str(recipe.lexicon)))


def theirs(service: Service, model: Any, tokenizer: Any, group: list[Text]) -> None:
    import textattack

    wrapper = textattack.models.wrappers.HuggingFaceModelWrapper(model, tokenizer)
    for text, label in group:
        attack = search.build(Recipe("pwws"), Client(service, 0), len(text.split()), lexicons.find("wordnet"))
        goal = textattack.goal_functions.UntargetedClassification(wrapper, target_max_score=0.4)
        checks = attack.constraints + attack.pre_transformation_constraints
        textattack.Attack(goal, checks, attack.transformation, attack.search_method).attack(text, label)


def padded_to_longest(tokenizer: Any) -> Any:
    class Tight(type(tokenizer)):  # type: ignore[misc]
        def __call__(self, *args: Any, **kwargs: Any) -> Any:
            return super().__call__(*args, **kwargs | {"padding": "longest"})

    tight = copy.deepcopy(tokenizer)
    tight.__class__ = Tight
    return tight


def share_in_model(service: Service, name: str, groups: list[list[Text]]) -> metrics.Estimate:
    inside: list[float] = []
    with (
        service.model.register_forward_pre_hook(lambda *_: inside.append(-time.perf_counter())),
        service.model.register_forward_hook(
            lambda _m, _i, out: inside.append(out.logits.sum().item() * 0 + time.perf_counter())
        ),
    ):
        shares = []
        for group in [groups[0], *groups]:  # the first warms up
            inside.clear()
            total = seconds(partial(ours, service, name, group))
            shares.append(sum(inside) / total)
    return metrics.mean(shares[1:], "%")


def main() -> None:
    settings = options(__doc__, texts=8, padded=2)
    torch.set_num_threads(1)
    best = hardware.precision()
    services = {each: serve(*worker._model(weights(VICTIM), False, each)) for each in dict.fromkeys((best, "float32"))}
    model, tokenizer = load_victim(VICTIM)
    size = GPU_TEXTS_AT_ONCE if services[best].fills_batches else 1
    right = (text for text in SAMPLE.texts() if services[best].ask([text.text])[0].argmax() == text.label)
    groups = [group for _ in range(settings.texts) if len(group := list(islice(right, size))) == size]
    for service in services.values():
        ours(service, "pwws", groups[0])
    theirs(services[best], model, padded_to_longest(tokenizer), groups[0][:1])

    found = {}
    rivals = {
        "as it comes": (tokenizer, settings.padded),
        "padded to the longest text": (padded_to_longest(tokenizer), settings.texts),
    }
    for rival, (its_tokenizer, count) in rivals.items():
        runs = [partial(theirs, services[best], model, its_tokenizer)]
        runs += [partial(ours, service, "pwws") for service in services.values()]
        stock, *lab = zip(*([seconds(partial(run, each)) for run in runs] for each in groups[:count]), strict=True)
        for precision, times in zip(services, lab, strict=True):
            found[precision, f"PWWS speed against TextAttack's wrapper, {rival}"] = ratio(list(stock), list(times))
    for name in ("pwws", "textfooler", "textbugger", "a2t"):
        if name == "pwws" or lexicons.local_file(str(Recipe(name).lexicon)):
            share = share_in_model(services[best], name, groups)
            found[best, f"{name}: time in the victim's forward passes"] = str(share)
    device = device_label(hardware.device().type)
    rows: list[Mapping[str, object]] = [
        {"device": device, "precision": precision, "measure": name, "result": value}
        for (precision, name), value in found.items()
    ]
    show("attack_speed", rows, settings.save)


if __name__ == "__main__":
    main()
