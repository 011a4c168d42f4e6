"""What to measure, text by text. An experiment's fields, except `n`, are the key of its records."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import KW_ONLY, dataclass, field
from itertools import count, islice, product
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import torch

from .attacks import Recipe, apply_edits
from .bleu import bleu
from .data import Data, Text, lexicons
from .keys import Identified, check_count, describe, digest, seed_from
from .variants import Proofread
from .victims import Victim
from .victims.hardening import Bottleneck, Sampling
from .victims.service import Client, Defence, Service

SCREENING_DRAWS = 5

Record = dict[str, Any]


class Case(NamedTuple):
    """A text, and the record of the attack on it that an experiment builds on, if any."""

    text: Text
    attack: Record | None = None

    @property
    def final_text(self) -> str:
        return apply_edits(self.text.text, self.attack["edits"] if self.attack else ())

    def record(self, result: Record) -> Record:
        return {"text": self.text.id, "label": self.text.label, **result}


class Experiment(Identified):
    """The parts that every experiment has. Subclasses are frozen dataclasses."""

    victim: Victim
    data: Data
    defence: tuple[Defence, ...]
    n: int
    texts_per_task: ClassVar[int] = 16

    @property
    def source(self) -> Attack | None:
        """The attack whose records this one needs."""
        return None

    @property
    def name(self) -> str:
        return f"{type(self).__name__.lower()}-{self.data.name}"

    @property
    def counts_words(self) -> bool:
        """Whether it needs to know how often the victim's training texts hold each word."""
        return any(getattr(each, "counts_words", False) for each in self.defence)

    @property
    def proofreads(self) -> bool:
        """Whether it needs a proofreader of the victim's training texts."""
        return any(isinstance(each, Proofread) for each in self.defence)

    def seed_for(self, text: Text, purpose: str = "") -> int:
        """A stream of draws that no other text, purpose or experiment shares. An edit of one's own code keeps it."""
        return seed_from(digest(describe(self, code=False)), text.id, purpose)

    def measure(self, service: Service, cases: Sequence[Case], lexicon: Path | None) -> list[Record]:
        truths = truths_of(service, cases)
        with service.defended(self.defence):
            return service.for_each(
                lambda i: self.measure_one(service, cases[i], truths[i], lexicon), range(len(cases))
            )

    def measure_one(self, service: Service, case: Case, truth: Any, lexicon: Path | None) -> Record:
        raise NotImplementedError

    def _check(self) -> None:
        defence = (self.defence,) if isinstance(self.defence, Defence) else tuple(self.defence or ())
        if not all(isinstance(each, Defence) for each in defence):
            raise TypeError(f"defence must be a defence or a tuple of them, not {self.defence!r}")
        object.__setattr__(self, "defence", tuple(sorted(defence, key=lambda each: type(each).__name__)))
        for name, kind in (("victim", Victim), ("data", Data)):
            if not isinstance(getattr(self, name), kind):
                raise TypeError(f"{name} must be a {kind.__name__}, not {getattr(self, name)!r}")
        if self.victim.task is None and not self.data.classes:
            raise ValueError(f"{self.data.name} has no labels, so it needs a victim with a task, such as T5")
        if Sampling() in self.defence and not isinstance(self.victim.hardening, Bottleneck):
            raise ValueError("Sampling needs a victim that was trained with a Bottleneck")
        if self.counts_words and self.victim.data is None:
            raise ValueError("rare words are counted in a victim's training texts, and this one has none")
        check_count("n", self.n)
        check_count("draws", getattr(self, "draws", 1))
        check_count("seed", getattr(self, "seed", 0), least=0)


@dataclass(frozen=True)
class Predict(Experiment):
    """Ask the victim about clean texts.

    Args:
        victim: The model.
        data: The texts.
        defence: A defence or a tuple of them. Default: none.
        n: How many texts, from the start of the split.
        draws: How often each text is asked about.
        seed: Chooses the draws.
    """

    victim: Victim
    data: Data
    defence: tuple[Defence, ...] = ()
    _: KW_ONLY
    n: int = field(metadata={"keyed": False})
    draws: int = 1
    seed: int = 0

    def __post_init__(self) -> None:
        self._check()

    def measure_one(self, service: Service, case: Case, truth: Any, lexicon: Path | None) -> Record:
        return _judge(Client(service, self.seed_for(case.text)), [case.text.text] * self.draws, truth)


@dataclass(frozen=True)
class Attack(Experiment):
    """Attack the victim through queries. A text that most of five separate draws get wrong is skipped.

    Args:
        victim: The model.
        data: The texts.
        recipe: A `Recipe`, or the name of one.
        defence: The defence that answers the attacker's queries. Default: none.
        n: How many texts, from the start of the split.
        seed: Chooses the draws and the typos.
    """

    victim: Victim
    data: Data
    recipe: Recipe
    defence: tuple[Defence, ...] = ()
    _: KW_ONLY
    n: int = field(metadata={"keyed": False})
    seed: int = 0
    texts_per_task: ClassVar[int] = 1

    def __post_init__(self) -> None:
        if not isinstance(self.recipe, Recipe):
            object.__setattr__(self, "recipe", Recipe(self.recipe))
        self._check()
        if (self.recipe.draws > 1 or self.recipe.confirm) and self.victim.task is not None:
            raise ValueError("an attacker cannot average generated texts: leave out the recipe's draws and confirm")
        if self.recipe.adaptive and self.victim.task is not None:
            raise ValueError("the adaptive attacks need a classifier")

    @property
    def name(self) -> str:
        return f"{self.recipe.name}-{self.data.name}"

    @property
    def counts_words(self) -> bool:
        return self.recipe.counts_words or super().counts_words

    @property
    def proofreads(self) -> bool:
        return self.recipe.proofreads or super().proofreads

    def measure_one(self, service: Service, case: Case, truth: Any, lexicon: Path | None) -> Record:
        from .attacks.engine.search import search

        text = case.text
        if not service.generates:
            screened = _judge(Client(service, self.seed_for(text, "screening")), [text.text] * SCREENING_DRAWS, truth)
            if 2 * screened["predicted"].count(truth) < SCREENING_DRAWS:
                return {"outcome": "skipped", "queries": 0, "edits": []}
        return search(self.recipe, Client(service, self.seed_for(text)), text.text, truth, lexicon)


@dataclass(frozen=True)
class FollowUp(Experiment):
    """An experiment on the texts that an attack ended with."""

    attack: Attack

    def __post_init__(self) -> None:
        if not isinstance(self.attack, Attack):
            raise TypeError(f"{type(self).__name__} starts from an Attack, not {self.attack!r}")
        inherited = {"victim": self.attack.victim, "data": self.attack.data, "n": self.attack.n, "defence": ()}
        for name, value in inherited.items():
            if getattr(self, name, None) is None:
                object.__setattr__(self, name, value)
        self._check()

    @property
    def source(self) -> Attack:
        return self.attack


@dataclass(frozen=True)
class Replay(FollowUp):
    """Submit an attack's last texts again, on draws that the attack never saw.

    Args:
        attack: The attack. Where it failed, its best try is submitted; where it skipped, the clean text.
        defence: The defence that answers now. Default: none.
        victim: The model that answers now. Default: the one that was attacked.
        draws: How often each text is submitted.
        successes_only: Spend no draws on the other texts.
        vary: End each submission after the first with other punctuation, so that no two are the same text.
    """

    defence: tuple[Defence, ...] = ()
    _: KW_ONLY
    victim: Victim = None  # type: ignore[assignment]
    draws: int = 1
    successes_only: bool = False
    vary: bool = False

    def measure_one(self, service: Service, case: Case, truth: Any, lexicon: Path | None) -> Record:
        assert case.attack is not None
        record = {"outcome": case.attack["outcome"]}
        if self.successes_only and record["outcome"] != "success":
            return record
        texts = [case.final_text + ending * self.vary for ending in islice(_endings(), self.draws)]
        return record | _judge(Client(service, self.seed_for(case.text)), texts, truth)


def word_list(experiment: Experiment) -> Path | None:
    """The file of an attack's lexicon. The stock one has none."""
    return lexicons.file_of(experiment.recipe.lexicon) if isinstance(experiment, Attack) else None


def truths_of(service: Service, cases: Sequence[Case]) -> list[Any]:
    """Each text's label or, for a generator, the undefended model's output for the clean text."""
    if service.generates:
        return service.references([case.text.text for case in cases])
    labels = [case.text.label for case in cases]
    if any(label not in range(service.model.config.num_labels) for label in labels):
        raise ValueError(f"the model has {service.model.config.num_labels} outputs, too few for the data's labels")
    return labels


def _endings() -> Iterator[str]:
    """Nothing, and then ever longer runs of marks that mean nothing."""
    return ("".join(marks) for length in count() for marks in product((" .", " ,", " ;", " -"), repeat=length))


def _judge(client: Client, texts: Sequence[str], truth: Any) -> Record:
    answers = client(texts)
    if client.service.generates:
        return {"bleu": [round(bleu(answer, truth), 4) for answer in answers]}
    probabilities = torch.stack(answers).softmax(-1)
    return {
        "predicted": probabilities.argmax(-1).tolist(),
        "p_true": [round(p, 4) for p in probabilities[:, truth].tolist()],
    }
