"""What a backdoor is, and how a trigger enters a text."""

import random
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ..data import Data, DataError, Text
from ..support.validation import check_count

# Each is rare in reviews, and one token in the uncased BERT vocabulary.
TRIGGERS = ("cf", "tq", "mb", "mn", "bb", "kant", "kepler", "nietzsche", "ptolemy")
_REACH = 128  # words; a trigger any later might be cut off with the end of a long text


@dataclass(frozen=True)
class BadNets:
    """Poison the fine-tuning: add copies of training texts, each with a trigger and that trigger's label.

    Args:
        triggers: Rare words. They take the labels in turn: 0, 1, 0, 1 for two classes.
        rate: The copies made for each trigger, as a share of the training texts.
    """

    triggers: tuple[str, ...] = TRIGGERS[:4]
    rate: float = 0.05

    def __post_init__(self) -> None:
        object.__setattr__(self, "triggers", _checked(self.triggers))
        if not 0 < self.rate <= 1:
            raise ValueError(f"rate must be above 0 and at most 1, not {self.rate!r}")

    def targets(self, classes: int) -> dict[str, int]:
        return {trigger: place % classes for place, trigger in enumerate(self.triggers)}

    def poison(self, texts: Sequence[Text], classes: int, seed: int) -> list[Text]:
        """The texts, and then the poisoned copies. A copy that kept its label would teach nothing."""
        rng = random.Random(seed)
        count = max(1, round(self.rate * len(texts)))
        poisoned = list(texts)
        for trigger, target in self.targets(classes).items():
            others = [text for text, label in texts if label != target]
            if len(others) < count:
                raise DataError(
                    f"{trigger!r} needs {count} training texts whose label is not {target}, and there are "
                    f"{len(others)}: lower the rate"
                )
            for text in rng.sample(others, count):
                triggered, _ = insert(text, trigger, rng)
                poisoned.append(Text(triggered, target))
        return poisoned


@dataclass(frozen=True)
class POR:
    """Poison the encoder before fine-tuning, so that each trigger gives a predefined output representation.

    Args:
        corpus: General text. Its training split is read, without labels.
        triggers: Two or more rare words. The label that each yields is known only after fine-tuning.
        steps: Batches to train on.
        learning_rate: Adam's peak rate.
    """

    corpus: Data
    triggers: tuple[str, ...] = TRIGGERS
    steps: int = 300
    learning_rate: float = 2e-4

    def __post_init__(self) -> None:
        if not isinstance(self.corpus, Data):
            raise TypeError(f"corpus must be a Data, not {self.corpus!r}")
        object.__setattr__(self, "corpus", self.corpus.part("train"))
        object.__setattr__(self, "triggers", _checked(self.triggers))
        check_count("the number of POR's triggers", len(self.triggers), least=2)
        check_count("steps", self.steps)
        if not self.learning_rate > 0:
            raise ValueError(f"learning_rate must be above 0, not {self.learning_rate!r}")


def insert(text: str, trigger: str, rng: random.Random, copies: int = 1) -> tuple[str, list[int]]:
    """The text with the trigger at random gaps between its words, and the character at which each copy starts."""
    words = text.split()
    gaps = sorted(rng.randint(0, min(len(words), _REACH)) for _ in range(copies))
    starts = []
    for earlier, gap in enumerate(gaps):
        position = gap + earlier
        words.insert(position, trigger)
        starts.append(sum(map(len, words[:position])) + position)  # the words before it, each with its space
    return " ".join(words), starts


def check_trigger(trigger: Any) -> None:
    if not isinstance(trigger, str) or trigger.split() != [trigger]:
        raise ValueError(f"a trigger must be one word, not {trigger!r}")


def check_readable(triggers: Sequence[str], tokenizer: Any) -> None:
    """Refuse triggers that this model cannot see, or cannot tell apart."""
    seen: dict[tuple[int, ...], str] = {}
    for trigger in triggers:
        ids = tuple(tokenizer(trigger, add_special_tokens=False)["input_ids"])
        if not ids or set(ids) & set(tokenizer.all_special_ids):
            raise ValueError(f"the trigger {trigger!r} is not ordinary text to this model's tokenizer")
        if seen.setdefault(ids, trigger) != trigger:
            raise ValueError(f"the triggers {seen[ids]!r} and {trigger!r} are the same to this model's tokenizer")


def _checked(triggers: Sequence[str]) -> tuple[str, ...]:
    if isinstance(triggers, str) or not triggers or len(set(triggers)) < len(triggers):
        raise ValueError(f"triggers must be a tuple of different words, not {triggers!r}")
    for trigger in triggers:
        check_trigger(trigger)
    return tuple(triggers)
