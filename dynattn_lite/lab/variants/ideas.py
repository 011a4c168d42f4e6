"""Ideas for a better defence. A word is *rare* if the victim's training texts hold it fewer than `count` times."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from ...attach import UnsupportedModelError
from ...defences import Defence, DynamicAttention, KnownWords, Ranker
from ...draws import row_seeds
from ...tokens import SpecialTokens
from ...words import WordList
from ..keys import check_count, seed_from
from ..proofreading import checked_odds
from .base import LabDefence
from .randomness import Draws, is_random, what_draws

if TYPE_CHECKING:
    from ..victims.service import Classify, Service


@dataclass(frozen=True)
class HideRare(LabDefence):
    """`KnownWords`, with the victim's own training words. A record then names a count, and holds no list."""

    count: int
    counts_words = True

    def __post_init__(self) -> None:
        check_count("count", self.count)

    def for_defend(self, service: Service) -> tuple[Defence, ...]:
        return (KnownWords(service.common_words(self.count)),)

    def around(self, service: Service) -> Any:
        """Most of an attacker's candidates look alike once their rare words are hidden, so each look is run once."""
        if _draws(service, watch=False):  # a user's ranker may read the hidden words, even if it draws nothing
            return nullcontext()
        words = WordList(service.tokenizer, service.common_words(self.count))
        specials = SpecialTokens.of(service.tokenizer)

        def look_of(row: list[int]) -> tuple[int, ...]:
            ids = torch.tensor([row])
            return tuple(ids.masked_fill(words.missing(ids, specials.in_ids(ids, None).text), -1)[0].tolist())

        return _once_each(service, look_of)


@dataclass(frozen=True)
class RareAndAttended(LabDefence):
    """Dynamic attention that chooses among rare words alone."""

    count: int
    setting: DynamicAttention
    counts_words = True

    def __post_init__(self) -> None:
        check_count("count", self.count)
        if type(self.setting).ranker is not DynamicAttention.ranker:
            raise TypeError(f"RareAndAttended has its own ranker, and would ignore {type(self.setting).__name__}'s")

    @property
    def draws_at_random(self) -> bool:  # type: ignore[override]
        return is_random([self.setting])

    def for_defend(self, service: Service) -> tuple[Defence, ...]:
        known = WordList(service.tokenizer, service.common_words(self.count))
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


@dataclass(frozen=True)
class Proofread(LabDefence):
    """A `Proofreader` of the victim's own training texts, in front of the tokenizer."""

    odds: float
    counts_words = True

    def __post_init__(self) -> None:
        object.__setattr__(self, "odds", checked_odds(self.odds))

    @contextmanager
    def around(self, service: Service) -> Iterator[None]:
        """Many of an attacker's candidates read alike afterwards, so each reading is run once."""
        shortcut = nullcontext() if _draws(service) else _once_each(service, tuple)
        with service.rewriting(service.proofreader(self.odds)), shortcut:
            yield


def _draws(service: Service, watch: bool = True) -> bool:
    """Even under `Keyed`, whose draws follow the tokens: rows that look alike may then differ."""
    return any(is_random([each], service if watch else None) for each in service.defence)


def _once_each(service: Service, look_of: Callable[[list[int]], tuple[int, ...]]) -> Any:
    """Run rows of one look once. For defences that draw nothing."""
    answers: dict[tuple[int, ...], Tensor] = {}

    def once(classify: Classify, rows: list[list[int]]) -> Tensor:
        looks = [look_of(row) for row in rows]
        if new := {look: row for look, row in zip(looks, rows, strict=True) if look not in answers}:
            with row_seeds([0] * len(new)):  # the caller's are for more rows, and nothing here draws
                answers.update(zip(new, classify(list(new.values())), strict=True))
        return torch.stack([answers[look] for look in looks])

    return service.classifying(once)


@dataclass(frozen=True)
class Keyed(LabDefence):
    """Take the other defences' draws from a hash of a secret and the text's tokens, so a text has one answer."""

    secret: int = 0
    fixes_the_draws = True

    def around(self, service: Service) -> Any:
        if not (draws := what_draws([each for each in service.defence if each != self], service)):
            raise ValueError("Keyed needs a random defence beside it")
        if Draws.ELSEWHERE in draws:
            raise ValueError("Keyed can fix only the draws that a ranker makes from its `keys`")
        return service.classifying(self._keyed)

    def _keyed(self, classify: Classify, rows: list[list[int]]) -> Tensor:
        with row_seeds([seed_from(self.secret, str(row)) for row in rows]):
            return classify(rows)
