"""Controls: each keeps one part of dynamic attention, to show what the rest is worth."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ...defences import DynamicAttention, Ranker
from ...engine.backbones import find_backbones
from ...engine.draws import KeySource, mix, normal
from ..serving import LabDefence, Service
from ..serving.service import Classify
from ..support.validation import check_count
from .randomness import is_random


@dataclass(frozen=True)
class RandomTokens(DynamicAttention):
    """Dynamic attention that weakens any m tokens, however little attention they get."""

    draws_at_random = True

    def ranker(self, tokenizer: Any, input_ids: Tensor | None, text: Tensor, keys: Tensor) -> Ranker:
        token_keys = mix(mix(keys, -3)[:, None], text.cumsum(1))  # counted from the text, so padding moves no draw

        def at_random(scores: Tensor, rows: slice, layer: int) -> Tensor:
            draws = (mix(token_keys[rows], layer) % 2**24).to(scores)
            return torch.nn.functional.pad(draws, (scores.shape[1] - draws.shape[1], 0))  # a prefix comes first

        return at_random


@dataclass(frozen=True)
class LatentNoise(LabDefence):
    """Gaussian noise after each attention block, on the token that the head reads (after AdvFooler).

    Args:
        size: The noise's deviation, as a share of that vector's root mean square.
    """

    size: float
    draws_at_random = True

    def __post_init__(self) -> None:
        if not 0 < self.size < math.inf:
            raise ValueError(f"size must be a number above 0, not {self.size!r}")
        object.__setattr__(self, "size", float(self.size))

    @contextmanager
    def around(self, service: Service) -> Iterator[None]:
        backbone = find_backbones(service.model)[0]
        source = KeySource(None)
        batch = {}

        def begin(_module: Any, _args: Any, inputs: dict[str, Any]) -> None:
            mask = inputs["attention_mask"]  # the service pads on the right
            last = mask.sum(1) - 1
            batch["read"] = last if backbone.causal else torch.zeros_like(last)
            batch["keys"] = source.keys(len(mask), mask.device)

        def add_noise(_module: Any, _args: Any, outputs: tuple[Any, ...]) -> tuple[Any, ...]:
            hidden = outputs[0].clone()
            place = torch.arange(len(hidden)), batch["read"]
            vector = hidden[place].float()
            batch["keys"] = mix(batch["keys"], 0)  # each layer draws anew
            deviation = self.size * vector.square().mean(-1, keepdim=True).sqrt()
            hidden[place] = (vector + deviation * normal(batch["keys"], vector.shape[-1])).to(hidden)
            return hidden, *outputs[1:]

        with ExitStack() as hooks:
            hooks.enter_context(service.model.register_forward_pre_hook(begin, with_kwargs=True))
            for attention in backbone.attentions:
                hooks.enter_context(attention.register_forward_hook(add_noise))
            yield


@dataclass(frozen=True)
class Vote(LabDefence):
    """The label that most of several draws give, with the mean logits of the draws that gave it.

    Args:
        draws: How many passes each answer takes.
    """

    draws: int = 3

    def __post_init__(self) -> None:
        check_count("draws", self.draws, least=2)

    def around(self, service: Service) -> Any:
        if not any(is_random([each]) for each in service.defence):  # one by one, because a vote works under Keyed too
            raise ValueError("a vote needs a random defence beside it")
        return service.classifying(self._vote)

    def _vote(self, classify: Classify, rows: list[list[int]]) -> Tensor:
        logits = torch.stack([classify(rows) for _ in range(self.draws)])
        labels = logits.argmax(-1)  # [draws, texts]
        votes = (labels[:, None] == labels).sum(0)  # how many draws agree with each draw
        majority = labels.gather(0, votes.argmax(0)[None])  # the earliest draw breaks a tie
        winners = (labels == majority)[..., None]
        return (logits * winners).sum(0) / winners.sum(0)
