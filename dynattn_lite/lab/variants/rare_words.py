"""A defence that distrusts *rare* words: those that the victim's training texts hold fewer than `count` times."""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ...defences import Defence, KnownWords
from ...defences.words import WordList
from ...engine.draws import row_seeds
from ...engine.tokens import SpecialTokens
from ..serving import LabDefence, Service
from ..serving.service import Classify
from ..support.own_classes import is_ours
from ..support.validation import check_count


@dataclass(frozen=True)
class HideRare(LabDefence):
    """`KnownWords`, with the victim's own training words. A record then names a count, and holds no list."""

    count: int
    reads_training_texts = True

    def __post_init__(self) -> None:
        check_count("count", self.count)

    def for_defend(self, service: Service) -> tuple[Defence, ...]:
        return (KnownWords(service.training.common_words(self.count)),)

    def around(self, service: Service) -> AbstractContextManager[Any]:
        """Most of an attacker's candidates are the same once their rare words are hidden, so each is run once."""
        for each in service.defence:
            # Even under Keyed, draws follow the hidden words, and a user's class may read them too.
            if each.draws_at_random or not is_ours(type(each)):
                return nullcontext()
        words = WordList(service.tokenizer, service.training.common_words(self.count))
        specials = SpecialTokens.of(service.tokenizer)
        answers: dict[tuple[int, ...], Tensor] = {}

        def without_rare_words(row: list[int]) -> tuple[int, ...]:
            ids = torch.tensor([row])
            rare = words.missing(ids, specials.in_ids(ids, None).text)
            return tuple(ids.masked_fill(rare, -1)[0].tolist())

        def classify_once(classify: Classify, rows: list[list[int]]) -> Tensor:
            masked = [without_rare_words(row) for row in rows]
            new = {key: row for key, row in zip(masked, rows, strict=True) if key not in answers}
            if new:
                with row_seeds([0] * len(new)):  # the caller's seeds are for more rows, and nothing here draws
                    answers.update(zip(new, classify(list(new.values())), strict=True))
            return torch.stack([answers[key] for key in masked])

        return service.classifying(classify_once)
