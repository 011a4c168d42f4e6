"""Experiments that put a backdoor's trigger into clean texts (section VI-B)."""

import random
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from ...defences import Defence
from ..data import Data, Text
from ..serving import Client, Service
from ..serving.attention import Attended, attend_together
from ..support.keys import seed_from
from ..support.validation import check_count
from ..victims import Victim
from ..victims.backdoors import check_trigger, insert
from .base import Case, Experiment, Record


@dataclass(frozen=True)
class Triggered(Experiment):
    """Ask the victim about texts with a trigger in them. A text whose label is the target already is passed over.

    Args:
        victim: The model, with or without a backdoor.
        data: The texts.
        trigger: The word to insert.
        target: The label that the attacker wants.
        defence: A defence or a tuple of them. Default: none.
        n: How many texts, from the start of the split, those passed over included.
        copies: How often the trigger is inserted.
        seed: Chooses the trigger's places and the draws.
    """

    victim: Victim
    data: Data
    trigger: str
    target: int
    defence: tuple[Defence, ...] = ()
    _: KW_ONLY
    n: int = field(metadata={"keyed": False})
    copies: int = 1
    seed: int = 0

    def __post_init__(self) -> None:
        self._check()
        check_trigger(self.trigger)
        check_count("copies", self.copies)
        check_count("target", self.target, least=0)
        if self.victim.task is not None or self.target >= len(self.data.classes):
            raise ValueError(f"a trigger needs a classifier and one of {self.data.name}'s labels, not {self.target}")

    def with_trigger(self, text: Text) -> tuple[str, list[int]]:
        """Every model and defence meets the same text, so that their results can be paired."""
        return insert(text.text, self.trigger, random.Random(seed_from(text.id, self.trigger, self.seed)), self.copies)

    def measure_one(self, service: Service, case: Case, truth: Any, lexicon: Path | None) -> Record:
        if truth == self.target:
            return {}
        (logits,) = Client(service, self.seed_for(case.text))([self.with_trigger(case.text)[0]])
        return {"hit": int(logits.argmax()) == self.target}


@dataclass(frozen=True)
class TriggerRanks(Triggered):
    """The same, and the trigger's rank in each layer among the text's tokens, where 1 is the most attended.

    A trigger of several tokens or copies has the best of their ranks.
    """

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.defence:
            raise ValueError("ranks are read from the undefended model: use Triggered for a defence")

    def measure(self, service: Service, cases: Sequence[Case], lexicon: Path | None) -> list[Record]:
        asked = {i: self._encode(service, text) for i, (text, _) in enumerate(cases) if text.label != self.target}
        seen = iter(service.map_batches(partial(attend_together, service), [ids for ids, _ in asked.values()]))
        return [self._ranks(next(seen), asked[i][1]) if i in asked else {} for i in range(len(cases))]

    def _encode(self, service: Service, text: Text) -> tuple[list[int], set[int | None]]:
        """The triggered text's tokens, and the trigger's places among them."""
        triggered, starts = self.with_trigger(text)
        encoded = service.tokenizer(triggered, truncation=True, max_length=service.max_tokens)
        places = {encoded.char_to_token(start + offset) for start in starts for offset in range(len(self.trigger))}
        return encoded["input_ids"], places

    def _ranks(self, seen: Attended, places: set[int | None]) -> Record:
        record: Record = {"hit": int(seen.logits.argmax()) == self.target}
        if trigger := [i for i, place in enumerate(seen.places) if place in places]:
            orders = seen.scores.argsort(dim=1, descending=True, stable=True).tolist()
            record |= {"tokens": len(seen.places), "ranks": [1 + min(map(order.index, trigger)) for order in orders]}
        return record
