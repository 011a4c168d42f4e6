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
        rng = random.Random(seed_from(text.id, self.trigger, self.seed))
        return insert(text.text, self.trigger, rng, copies=self.copies)

    def measure_one(self, service: Service, case: Case, truth: Any, lexicon: Path | None) -> Record:
        if truth == self.target:
            return {}
        triggered, _ = self.with_trigger(case.text)
        client = Client(service, self.seed_for(case.text))
        (logits,) = client([triggered])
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
        rows = {}
        trigger_places = {}
        for i, case in enumerate(cases):
            if case.text.label != self.target:
                rows[i], trigger_places[i] = self._encode(service, case.text)
        attended = service.map_batches(partial(attend_together, service), list(rows.values()))
        records: list[Record] = [{} for _ in cases]
        for i, attention in zip(rows, attended, strict=True):
            records[i] = self._ranks(attention, trigger_places[i])
        return records

    def _encode(self, service: Service, text: Text) -> tuple[list[int], set[int | None]]:
        """The triggered text's tokens, and the trigger's places among them."""
        triggered, starts = self.with_trigger(text)
        encoded = service.tokenizer(triggered, truncation=True, max_length=service.max_tokens)
        characters = [start + offset for start in starts for offset in range(len(self.trigger))]
        return encoded["input_ids"], set(map(encoded.char_to_token, characters))

    def _ranks(self, attention: Attended, places: set[int | None]) -> Record:
        record: Record = {"hit": int(attention.logits.argmax()) == self.target}
        trigger = [i for i, place in enumerate(attention.places) if place in places]
        if trigger:  # truncation may have cut it off
            by_layer = attention.scores.argsort(dim=1, descending=True, stable=True).tolist()
            record["tokens"] = len(attention.places)
            record["ranks"] = [1 + min(map(order.index, trigger)) for order in by_layer]
        return record
