"""What one ``defend``, ``record_attention`` or ``replace_attention`` asks of one backbone."""

import secrets
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor, nn

from .backbones import Backbone, peft_model_around, select_backbones
from .draws import KeySource
from .hooks import EDITING_HOOKS, Defence, Target, hooks_of
from .layer import Recording
from .tokens import SpecialTokens


@dataclass(eq=False)
class Plan:
    backbone: Backbone
    peft_model: nn.Module | None  # the one around the backbone, which may add virtual tokens
    specials: SpecialTokens = field(default_factory=SpecialTokens)

    # For `defend`
    tokenizer: Any = None
    source: KeySource = field(default_factory=lambda: KeySource(None))
    hooks: dict[str, Defence] = field(default_factory=dict)  # the defence that overrides each hook
    layers: dict[str, list[int]] = field(default_factory=dict)  # where each hook applies
    keeps_factors: bool = False  # whether a prompt's factors are multiplied into the cache
    mark: str = field(default_factory=secrets.token_hex)  # names the plan without holding the model, in copies too

    # For `record_attention`
    recording: Recording | None = None
    records_maps: bool = False

    # For `replace_attention`
    replacements: dict[int, Tensor] = field(default_factory=dict)


def plan_defences(target: Target, backbones: list[Backbone], seed: int | None) -> list[Plan]:
    """A plan for each backbone that a defence applies to. Raises if one cannot apply."""
    defence_by_hook = _defence_by_hook(target.defences)
    specials = SpecialTokens.of(target.tokenizer)
    for defence in target.defences:
        defence.check(target)

    source = KeySource(seed)  # shared, so that an encoder and a decoder make different draws
    plans = []
    for backbone in backbones:
        peft_model = peft_model_around(backbone, target.model)
        plan = Plan(backbone, peft_model, specials=specials, tokenizer=target.tokenizer, source=source)
        plan.keeps_factors = target.generates and len(backbones) == 1 and backbone.causal
        for hook, defence in defence_by_hook.items():
            if backbone in select_backbones(backbones, defence.decoder):
                plan.hooks[hook] = defence
                plan.layers[hook] = [backbone.layer_index(layer) for layer in defence.layers or range(backbone.depth)]
        if plan.hooks:
            plans.append(plan)
    return plans


def _defence_by_hook(defences: Sequence[Defence]) -> dict[str, Defence]:
    found: dict[str, Defence] = {}
    for defence in defences:
        name = type(defence).__name__
        hooks = hooks_of(defence)
        if not hooks:
            raise TypeError(f"{name} overrides none of {', '.join(EDITING_HOOKS)}, so defend cannot apply it")
        for hook in hooks:
            if hook in found:
                raise ValueError(f"defend takes one {type(found[hook]).__name__}, and no {name}: both use {hook}")
            found[hook] = defence
    return found
