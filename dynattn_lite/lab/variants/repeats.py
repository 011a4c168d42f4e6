"""A short cut for defences under which many of an attacker's candidates become the same."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ...engine.draws import row_seeds
from ..serving import Service
from ..serving.service import Classify
from ..support.own_classes import is_ours
from .randomness import is_random


def any_draws(service: Service, watch: bool = True) -> bool:
    """Even under `Keyed`, whose draws follow the tokens: rows that look alike may then differ."""
    return any(not is_ours(type(each)) or is_random([each]) for each in service.defence)


def once_each(service: Service, look_of: Callable[[list[int]], tuple[int, ...]]) -> Any:
    """Run rows of one look once. For defences that draw nothing."""
    answers: dict[tuple[int, ...], Tensor] = {}

    def once(classify: Classify, rows: list[list[int]]) -> Tensor:
        looks = [look_of(row) for row in rows]
        if new := {look: row for look, row in zip(looks, rows, strict=True) if look not in answers}:
            with row_seeds([0] * len(new)):  # the caller's are for more rows, and nothing here draws
                answers.update(zip(new, classify(list(new.values())), strict=True))
        return torch.stack([answers[look] for look in looks])

    return service.classifying(once)
