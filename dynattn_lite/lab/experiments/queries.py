"""The three experiments that only ask a victim: on clean texts, under attack, and with an attack's last texts."""

from collections.abc import Iterator, Sequence
from dataclasses import KW_ONLY, dataclass, field
from itertools import count, islice, product
from pathlib import Path
from typing import Any, ClassVar

import torch

from ...defences import Defence
from ..attacks import Recipe
from ..data import Data, lexicons
from ..serving import Client, Service
from ..support.bleu import bleu
from ..victims import Victim
from .base import Case, Experiment, Record

SCREENING_DRAWS = 5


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

    >>> records = lab.run(Predict(victim, reviews, DynamicAttention(), n=20, draws=3))
    >>> accuracy = metrics.accuracy(records)
    """

    victim: Victim
    data: Data
    defence: tuple[Defence, ...] = ()
    _: KW_ONLY
    n: int = field(metadata={"keyed": False})
    draws: int = 1
    seed: int = 0
    takes_pairs: ClassVar[bool] = True

    def __post_init__(self) -> None:
        self._check()

    def measure_one(self, service: Service, case: Case, truth: Any, lexicon: Path | None) -> Record:
        return _judge(Client(service, self.seed_for(case.text)), [case.text.text] * self.draws, truth)


@dataclass(frozen=True)
class Attack(Experiment):
    """Attack the victim through queries. A text that it gets wrong anyway is skipped.

    Args:
        victim: The model.
        data: The texts.
        recipe: A `Recipe`, or the name of one.
        defence: The defence that answers the attacker's queries. Default: none.
        n: How many texts, from the start of the split.
        seed: Chooses the draws and the typos.

    >>> records = lab.run(Attack(victim, reviews, "pwws", DynamicAttention(), n=20))
    >>> wins, queries = metrics.attack_success(records), metrics.queries(records)
    """

    victim: Victim
    data: Data
    recipe: Recipe
    defence: tuple[Defence, ...] = ()
    _: KW_ONLY
    n: int = field(metadata={"keyed": False})
    seed: int = 0
    texts_per_task: ClassVar[int] = 1
    takes_pairs: ClassVar[bool] = True

    def __post_init__(self) -> None:
        if not isinstance(self.recipe, Recipe):
            object.__setattr__(self, "recipe", Recipe(self.recipe))
        self._check()
        if (self.recipe.draws > 1 or self.recipe.confirm) and self.victim.task is not None:
            raise ValueError("an attacker cannot average generated texts: leave out the recipe's draws and confirm")
        if (self.recipe.adaptive or self.recipe.margin) and self.victim.task is not None:
            raise ValueError("the adaptive attacks need a classifier, and so does ranking by margin")
        if self.recipe.name == "a2t" and getattr(self.data, "has_pairs", False):
            raise ValueError("a2t cannot tell the tokens of a pair's two texts apart: choose another attack")

    @property
    def name(self) -> str:
        return f"{self.recipe.name}-{self.data.name}"

    def measure_one(self, service: Service, case: Case, truth: Any, lexicon: Path | None) -> Record:
        from ..attacks.engine.search import search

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

    >>> records = lab.run(Replay(Attack(victim, reviews, "pwws", n=20), DynamicAttention(), draws=10))
    >>> work_in_ten_tries = metrics.resubmission_success(records)
    """

    defence: tuple[Defence, ...] = ()
    _: KW_ONLY
    victim: Victim = None  # type: ignore[assignment]
    draws: int = 1
    successes_only: bool = False
    vary: bool = False
    takes_pairs: ClassVar[bool] = True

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
