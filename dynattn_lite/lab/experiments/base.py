"""What to measure, text by text. An experiment's fields, except `n`, are the key of its records."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

from ...defences import Defence
from ..attacks import apply_edits
from ..data import Data, Text
from ..serving import Generating, Service
from ..serving.encoding import after
from ..support.keys import Identified, describe, digest, seed_from, stored_name
from ..support.validation import check_count
from ..victims import Victim
from ..victims.hardening import Bottleneck, Sampling

Record = dict[str, Any]


class Case(NamedTuple):
    """A text, and the record of the attack on it that an experiment builds on, if any."""

    text: Text
    attack: Record | None = None

    @property
    def final_text(self) -> str:
        if not self.attack:
            return self.text.text
        return apply_edits(self.text.text, self.attack["edits"])

    def record(self, result: Record) -> Record:
        return {"text": self.text.id, "label": self.text.label, **result}


class Experiment(Identified):
    """The parts that every experiment has. Subclasses are frozen dataclasses."""

    victim: Victim
    data: Data
    defence: tuple[Defence, ...]
    n: int
    texts_per_task: ClassVar[int] = 16
    takes_pairs: ClassVar[bool] = False  # not inherited, since a subclass may ask the model in a way of its own

    @property
    def source(self) -> Experiment | None:
        """The attack whose records this one needs."""
        return None

    @property
    def name(self) -> str:
        return f"{stored_name(type(self)).lower()}-{self.data.name}"

    @property
    def reads_training_texts(self) -> bool:
        readers = (*self.defence, getattr(self, "recipe", None))
        return any(getattr(each, "reads_training_texts", False) for each in readers)

    def seed_for(self, text: Text, purpose: str = "") -> int:
        """A stream of draws that no other text, purpose or experiment shares. An edit of one's own code keeps it."""
        return seed_from(digest(describe(self, code=False)), text.id, purpose)

    def measure(self, service: Service, cases: Sequence[Case], lexicon: Path | None) -> list[Record]:
        truths = truths_of(service, cases)

        def measure_case(i: int) -> Record:
            # In a pair of texts, the first one stays in front of whatever is asked.
            return self.measure_one(after(cases[i].text.first, service), cases[i], truths[i], lexicon)

        with service.defended(self.defence):
            return service.for_each(measure_case, range(len(cases)))

    def measure_one(self, service: Service, case: Case, truth: Any, lexicon: Path | None) -> Record:
        raise NotImplementedError

    def _check(self) -> None:
        # One order, so that the same defences always make the same key.
        defences = sorted(as_setting(self.defence), key=lambda each: stored_name(type(each)))
        object.__setattr__(self, "defence", tuple(defences))
        for name, kind in (("victim", Victim), ("data", Data)):
            if not isinstance(getattr(self, name), kind):
                raise TypeError(f"{name} must be a {kind.__name__}, not {getattr(self, name)!r}")
        object.__setattr__(self, "data", self.victim.reading(self.data))
        if self.victim.task is None and not self.data.classes:
            raise ValueError(f"{self.data.name} has no labels, so it needs a victim with a task, such as T5")
        if getattr(self.data, "has_pairs", False) and (self.victim.task or not vars(type(self)).get("takes_pairs")):
            raise ValueError("pairs of texts go with a classifier, and with Predict, Attack and Replay alone")
        if Sampling() in self.defence and not isinstance(self.victim.hardening, Bottleneck):
            raise ValueError("Sampling needs a victim that was trained with a Bottleneck")
        if self.reads_training_texts and self.victim.data is None:
            raise ValueError("rare words are counted in a victim's training texts, and this one has none")
        check_count("n", self.n)
        check_count("draws", getattr(self, "draws", 1))
        check_count("seed", getattr(self, "seed", 0), least=0)


def truths_of(service: Service, cases: Sequence[Case]) -> list[Any]:
    """Each text's label or, for a generator, the undefended model's output for the clean text."""
    if isinstance(service, Generating):
        return service.references([case.text.text for case in cases])
    labels = [case.text.label for case in cases]
    if any(label not in range(service.model.config.num_labels) for label in labels):
        raise ValueError(f"the model has {service.model.config.num_labels} outputs, too few for the data's labels")
    return labels


def as_setting(given: Any) -> tuple[Defence, ...]:
    """One defence, several or none, as a tuple."""
    if given is None:
        return ()
    setting = tuple(given) if isinstance(given, tuple | list) else (given,)
    if not all(isinstance(each, Defence) for each in setting):
        raise TypeError(f"defence must be a defence or a tuple of them, not {given!r}")
    return setting
