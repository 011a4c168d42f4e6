"""Defences that distrust *rare* words: those that the victim's training texts hold fewer than `count` times."""

from __future__ import annotations

from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ...defences import Defence, DynamicAttention, KnownWords, Ranker
from ...defences.words import WordList
from ...engine.refusals import UnsupportedModelError
from ...engine.tokens import SpecialTokens
from ..serving import Service
from ..serving.lab_defence import LabDefence
from ..support.validation import check_count
from .randomness import is_random
from .repeats import any_draws, once_each


@dataclass(frozen=True)
class HideRare(LabDefence):
    """`KnownWords`, with the victim's own training words. A record then names a count, and holds no list."""

    count: int
    reads_training_texts = True

    def __post_init__(self) -> None:
        check_count("count", self.count)

    def for_defend(self, service: Service) -> tuple[Defence, ...]:
        return (KnownWords(service.training.common_words(self.count)),)

    def around(self, service: Service) -> Any:
        """Most of an attacker's candidates look alike once their rare words are hidden, so each look is run once."""
        if any_draws(service, watch=False):  # a user's ranker may read the hidden words, even if it draws nothing
            return nullcontext()
        words = WordList(service.tokenizer, service.training.common_words(self.count))
        specials = SpecialTokens.of(service.tokenizer)

        def look_of(row: list[int]) -> tuple[int, ...]:
            ids = torch.tensor([row])
            return tuple(ids.masked_fill(words.missing(ids, specials.in_ids(ids, None).text), -1)[0].tolist())

        return once_each(service, look_of)


@dataclass(frozen=True)
class RareAndAttended(LabDefence):
    """Dynamic attention that chooses among rare words alone."""

    count: int
    setting: DynamicAttention
    reads_training_texts = True

    def __post_init__(self) -> None:
        check_count("count", self.count)
        if type(self.setting).ranker is not DynamicAttention.ranker:
            raise TypeError(f"RareAndAttended has its own ranker, and would ignore {type(self.setting).__name__}'s")

    @property
    def draws_at_random(self) -> bool:  # type: ignore[override]
        return is_random([self.setting])

    def for_defend(self, service: Service) -> tuple[Defence, ...]:
        known = WordList(service.tokenizer, service.training.common_words(self.count))
        return (_AmongUnknown(**vars(self.setting), known=known),)


@dataclass(frozen=True, kw_only=True)
class _AmongUnknown(DynamicAttention):
    known: WordList

    def ranker(self, tokenizer: Any, input_ids: Tensor | None, text: Tensor, keys: Tensor) -> Ranker:
        if input_ids is None:
            raise UnsupportedModelError("words are read from input_ids, and this model is given embeddings")
        rare = self.known.missing(input_ids, text)

        def rare_alone(scores: Tensor, rows: slice, _layer: int) -> Tensor:
            allowed = torch.nn.functional.pad(rare[rows], (scores.shape[1] - rare.shape[1], 0))
            return scores.masked_fill(~allowed.to(scores.device), -torch.inf)

        return rare_alone
