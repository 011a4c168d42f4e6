"""Which texts measure accuracy, and which are attacked. A rare class gets its full share of both."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from itertools import chain, zip_longest
from statistics import fmean
from typing import TypeVar

from ..data import DataError, OwnData, Text
from . import stopping
from .inputs import Inputs

MOST_CLEAN_TEXTS = 1000
_SPARE_PER_CLASS = 16
# The words that a model reads by default, at the worst. They set the time, whatever the texts' length.
_CLEAN_WORDS, _ATTACKED_WORDS = 60_000, 10_000

_Item = TypeVar("_Item")


@dataclass(frozen=True)
class Sample:
    """The texts that two models are compared on.

    Args:
        clean: They measure accuracy. The first `typical` are a random sample, and the rest top up the rare classes.
        originals: The same texts, before they were cut to the model's length.
        attacked: The classes take turns, so the first n of these are balanced for any n.
        places: Where each attacked text is among the clean ones.
        spare: Other texts, on which the attacker chooses a harmless sentence.
        available: How many distinct texts each attacked class had to choose from.
    """

    clean: OwnData
    typical: int
    originals: list[Text]
    attacked: OwnData
    places: list[int]
    spare: OwnData
    available: dict[int, int]

    @classmethod
    def draw(cls, inputs: Inputs, texts: Sequence[Text], *, clean: int, n: int, only: Collection[int] = ()) -> "Sample":
        """From shuffled texts, `clean` for accuracy and at most `n` to attack. `only` names the classes to attack."""
        groups = by_class(texts)
        for label in only:
            if label not in groups:
                raise DataError(f"there is no text of the class {inputs.classes[label]!r} to attack")
        available = {label: len(groups[label]) for label in sorted(only or groups)}
        # A class's harmless sentence is chosen on its other texts, so a class of one text cannot be attacked.
        targets = [groups[label] for label in available if available[label] > 1]
        if not targets:
            raise DataError(f"too few texts to tell: {inputs.source} has no two texts of a class to attack")

        # Once the smallest class has run out, more texts would tilt the balance.
        smallest = min(map(len, targets))
        turns = smallest if smallest >= stopping.LEAST_PER_CLASS else stopping.LEAST_TEXTS
        balanced = in_turns(group[:turns] for group in targets)

        measured = dict.fromkeys(texts[:clean])
        typical = len(measured)
        for group in groups.values():  # a rare class is topped up to nearly an even share, so that its losses show
            measured |= dict.fromkeys(group[: math.ceil(clean / (len(groups) + 1))])
        measured |= dict.fromkeys(balanced[:n])
        place_of = {text: place for place, text in enumerate(measured)}
        unmeasured = [text for text in texts if text not in measured]

        spare = list(chain(*(group[-_SPARE_PER_CLASS:] for group in targets)))
        return cls(
            clean=inputs.as_data([*measured, *unmeasured], "test", keep=len(measured)),
            typical=typical,
            originals=list(measured),
            attacked=inputs.as_data(balanced, "balanced", keep=n),
            places=[place_of[text] for text in balanced[:n]],
            spare=inputs.as_data(spare, "spare"),
            available=available,
        )

    @property
    def most(self) -> int:
        """How many texts may be attacked."""
        return len(self.places)

    @property
    def least(self) -> int:
        """How many must be attacked for a decision."""
        return stopping.least_texts(len(self.available))

    def shortage(self) -> str | None:
        """A sentence, if an attacked class has too few texts for a decision."""
        label = min(self.available, key=self.available.__getitem__)
        if self.available[label] >= stopping.LEAST_PER_CLASS:
            return None
        return (
            f"A decision needs {stopping.LEAST_PER_CLASS} test texts of each attacked class, "
            f"and “{self.clean.classes[label]}” has {self.available[label]}."
        )

    def notes(self) -> list[str]:
        """How the texts are used, in sentences."""
        classes = self.clean.classes
        accuracy = f"{self.typical:,} texts measure accuracy"
        if len(self.clean.rows) > self.typical:
            accuracy += f", and {len(self.clean.rows) - self.typical:,} more join them in the figures by class"
        whence = "the classes taking turns"
        if len(self.available) == 1:
            whence = f"all of the class “{classes[min(self.available)]}”"
        notes = [f"{accuracy}. At most {self.most} are attacked, {whence}."]
        if self.least <= self.most < stopping.MOST_TEXTS:
            notes.append(
                f"With {self.most} texts in place of {stopping.MOST_TEXTS}, a real gain is more easily missed."
            )
        present = {row.label for row in self.clean.rows}
        absent = [f"“{name}”" for label, name in enumerate(classes) if label not in present]
        if absent:
            notes.append(f"No text has the label {' or '.join(absent)}, so the figures say nothing of such texts.")
        return notes


def in_turns(groups: Iterable[Sequence[_Item]]) -> list[_Item]:
    """The first of each group, then the second of each, and so on."""
    return [item for item in chain(*zip_longest(*groups)) if item is not None]


def by_class(texts: Sequence[Text]) -> dict[int, list[Text]]:
    groups = defaultdict(list)
    for text in texts:
        assert text.label is not None
        groups[text.label].append(text)
    return dict(sorted(groups.items()))


def affordable(inputs: Inputs, texts: Sequence[Text], classes: int) -> tuple[int, int]:
    """How many texts measure accuracy by default, and how many may be attacked. Long texts make both fewer."""
    first = inputs.as_data(texts[: stopping.MOST_TEXTS], "test").rows
    words = max(1, fmean(len(f"{row.first or ''} {row.text}".split()) for row in first))
    clean = min(int(_CLEAN_WORDS / words), MOST_CLEAN_TEXTS)
    attacked = min(int(_ATTACKED_WORDS / words), stopping.MOST_TEXTS)
    return clean, max(attacked, stopping.least_texts(classes))
