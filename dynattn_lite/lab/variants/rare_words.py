"""Defences that distrust *rare* words: those that the victim's training texts hold fewer than `count` times."""

from __future__ import annotations

from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import torch

from ...defences import Defence, KnownWords
from ...defences.words import WordList
from ...engine.tokens import SpecialTokens
from ..serving import Service
from ..serving.lab_defence import LabDefence
from ..support.validation import check_count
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
