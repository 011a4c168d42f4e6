"""The three experiments that only ask a victim: on clean texts, under attack, and with an attack's last texts."""

from collections.abc import Iterator, Sequence
from dataclasses import KW_ONLY, dataclass, field
from itertools import count, islice, product
from pathlib import Path
from typing import Any, ClassVar

import torch

from ...defences import Defence
from ..attacks import Recipe, apply_edits, attack_text, preamble
from ..attacks.scoring import Scorer
from ..data import Data, Text, lexicons
from ..serving import Client, Service
from ..serving.encoding import after
from ..support.bleu import bleu
from ..support.keys import digest, seed_from
from ..support.validation import check_count
from ..victims import Victim
from .base import Case, Experiment, Record, truths_of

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
        return judge(Client(service, self.seed_for(case.text)), [case.text.text] * self.draws, truth)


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
        chosen_on: For ``preamble``, the texts on which each class's sentence is chosen. Default: the first ones of
            `data`. The attacked text is always left out.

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
    chosen_on: Data | None = None
    texts_per_task: ClassVar[int] = 1
    _examples: ClassVar[tuple[Text, ...]] = ()  # an instance that runs `preamble` has its own
    takes_pairs: ClassVar[bool] = True

    def __post_init__(self) -> None:
        if not isinstance(self.recipe, Recipe):
            object.__setattr__(self, "recipe", Recipe(self.recipe))
        self._check()
        if self.victim.task is not None:
            self._check_generator()
        if self.recipe.name == "a2t" and getattr(self.data, "has_pairs", False):
            raise ValueError("a2t cannot tell the tokens of a pair's two texts apart: choose another attack")
        if self._is_preamble:
            # They are read now and travel with the experiment, because a worker may not have the corpus.
            texts = self.victim.reading(self.chosen_on or self.data).view()
            object.__setattr__(self, "_examples", preamble.first_of_each_class(texts))
        elif self.chosen_on is not None:
            raise ValueError(f"chosen_on is for the preamble attack, not for {self.recipe.name}")

    @property
    def name(self) -> str:
        return f"{self.recipe.name}-{self.data.name}"

    def measure(self, service: Service, cases: Sequence[Case], lexicon: Path | None) -> list[Record]:
        if not self._is_preamble:
            return super().measure(service, cases, lexicon)
        records = []
        with service.defended(self.defence):
            for case, label in zip(cases, truths_of(service, cases), strict=True):
                records.append(self._add_preamble(service, case.text, label))
        return records

    def measure_one(self, service: Service, case: Case, truth: Any, lexicon: Path | None) -> Record:
        text = case.text
        if not service.generates and self._is_wrong_anyway(service, text, truth):
            return _skipped()
        client = Client(service, self.seed_for(text))
        return attack_text(self.recipe, client, text.text, truth, lexicon, typo_seed=self.typo_seed(text))

    def typo_seed(self, text: Text) -> int:
        """It is the same for every model, so that comparisons are paired."""
        return seed_from(self.seed, text.id)

    @property
    def _is_preamble(self) -> bool:
        return self.recipe.name == "preamble" and not self.recipe.is_custom

    def _add_preamble(self, service: Service, text: Text, label: int) -> Record:
        client = Client(after(text.first, service), self.seed_for(text))
        if self._is_wrong_anyway(client.service, text, label):
            return _skipped()
        seed = self.seed_for(Text(""), "choosing")  # one stream for all texts
        sentence = preamble.choose_sentence(
            self.recipe, service, text, examples=self._examples, seed=seed, key=digest(self)
        )
        return preamble.preamble_attack(Scorer(self.recipe, client, label), text.text, sentence)

    def _is_wrong_anyway(self, service: Service, text: Text, label: int) -> bool:
        client = Client(service, self.seed_for(text, "screening"))
        predicted = judge(client, [text.text] * SCREENING_DRAWS, label)["predicted"]
        return 2 * predicted.count(label) < SCREENING_DRAWS

    def _check_generator(self) -> None:
        recipe = self.recipe
        if not recipe.needs_textattack:
            raise ValueError(f"{recipe.name} needs a classifier: attack a generator with textbugger or textfooler")
        if recipe.draws > 1 or recipe.confirm:
            raise ValueError("an attacker cannot average generated texts: leave out the recipe's draws and confirm")
        if recipe.adaptive or recipe.margin:
            raise ValueError("the adaptive attacks need a classifier, and so does ranking by margin")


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
        max_edits: Submit the text as it was after the attack's first so many edits, which change one word each.
            Default: after all of them.

    >>> records = lab.run(Replay(Attack(victim, reviews, "pwws", n=20), DynamicAttention(), draws=10))
    >>> work_in_ten_tries = metrics.resubmission_success(records)
    """

    defence: tuple[Defence, ...] = ()
    _: KW_ONLY
    victim: Victim = None  # type: ignore[assignment]
    draws: int = 1
    successes_only: bool = False
    vary: bool = False
    max_edits: int | None = None
    takes_pairs: ClassVar[bool] = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.max_edits is not None:
            check_count("max_edits", self.max_edits, least=0)

    def measure_one(self, service: Service, case: Case, truth: Any, lexicon: Path | None) -> Record:
        assert case.attack is not None
        record = {"outcome": case.attack["outcome"]}
        if self.successes_only and record["outcome"] != "success":
            return record
        text = apply_edits(case.text.text, case.attack["edits"][: self.max_edits])
        texts = [text] * self.draws
        if self.vary:
            texts = [text + ending for ending in islice(_endings(), self.draws)]
        return record | judge(Client(service, self.seed_for(case.text)), texts, truth)


def word_list(experiment: Experiment) -> Path | None:
    """The file of an attack's lexicon. The stock one has none."""
    if not isinstance(experiment, Attack):
        return None
    return lexicons.file_of(experiment.recipe.lexicon)


def _skipped() -> Record:
    return {"outcome": "skipped", "queries": 0, "edits": []}


def _endings() -> Iterator[str]:
    """Nothing, and then ever longer runs of marks that mean nothing."""
    for length in count():
        for marks in product((" .", " ,", " ;", " -"), repeat=length):
            yield "".join(marks)


def judge(client: Client, texts: Sequence[str], truth: Any) -> Record:
    """The fields of a record that say how the model answers these texts."""
    answers = client(texts)
    if client.service.generates:
        return {"bleu": [round(bleu(answer, truth), 4) for answer in answers]}
    probabilities = torch.stack(answers).softmax(-1)
    return {
        "predicted": probabilities.argmax(-1).tolist(),
        "p_true": [round(p, 4) for p in probabilities[:, truth].tolist()],
    }
