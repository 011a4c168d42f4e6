"""The settings of the defences that need training."""

import math
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, NamedTuple

from ...defences import DynamicAttention
from ..attacks import Recipe
from ..serving import LabDefence
from ..support.validation import check_count
from ..variants import HideRare
from .bottleneck import sampling

# A2T counts any wrong label as a success.
A2T = Recipe("a2t", confidence=0)


@dataclass(frozen=True)
class AdversarialTraining:
    """Before each epoch but the first, attack some training texts, and train on the successes too (Yoo and Qi, 2021).

    Args:
        recipe: The attack.
        share: The share of the training texts to attack. They are drawn anew for each epoch.
    """

    recipe: Recipe = A2T
    share: float = 0.2

    def __post_init__(self) -> None:
        if not isinstance(self.recipe, Recipe):
            raise TypeError(f"recipe must be a Recipe, not {self.recipe!r}")
        if self.recipe.reads_training_texts:
            raise ValueError("adversarial training has no list of words: leave out common and erase")
        if not 0 < self.share <= 1:
            raise ValueError(f"share must be above 0 and at most 1, not {self.share!r}")
        object.__setattr__(self, "share", float(self.share))  # 1 and 1.0 must name one victim


@dataclass(frozen=True)
class Bottleneck:
    """Classify from a noisy code that is trained to carry little, with FreeLB (Zhang et al., 2022).

    The victim itself reads the code's mean. The defence `Sampling` makes it read a sample, as in training.
    The defaults are those of the method's released code.

    Args:
        width: The code's length.
        weight: The weight in the loss of the code's KL divergence from a standard normal, per dimension.
        steps: FreeLB's passes over each batch.
        step_size: How far each pass moves a text's embeddings, all taken as one vector.
        radius: How far from the text they may get.
    """

    width: int = 500
    weight: float = 0.1
    steps: int = 3
    step_size: float = 0.04
    radius: float = 0.08

    def __post_init__(self) -> None:
        check_count("width", self.width)
        check_count("steps", self.steps)
        _check_sizes(self, "weight", "step_size", "radius")


@dataclass(frozen=True)
class FreeLB:
    """Train on embeddings that climb the loss for many steps, with no bound: FreeLB++ (Li et al., 2021).

    Args:
        steps: Passes over each batch.
        step_size: How far each pass moves a text's embeddings, all taken as one vector.
    """

    steps: int = 10
    step_size: float = 0.1

    def __post_init__(self) -> None:
        check_count("steps", self.steps)
        _check_sizes(self, "step_size")


@dataclass(frozen=True)
class Sampling(LabDefence):
    """A defence for a victim with a `Bottleneck`: each query reads a fresh sample of the code."""

    draws_at_random = True

    def around(self, service: Any) -> AbstractContextManager[None]:
        return sampling(service.model)


@dataclass(frozen=True)
class Practice:
    """Train with a defence on, so that the model learns to do without what it takes away.

    Args:
        defence: The defence.
        throughout: In every epoch, and not in the last alone.
        copies: Train on adversarial copies too, with this `Sparring`.
    """

    defence: DynamicAttention | HideRare
    throughout: bool = False
    copies: "Sparring | None" = None

    def __post_init__(self) -> None:
        if not isinstance(self.defence, DynamicAttention | HideRare):
            raise TypeError(f"defence must be a DynamicAttention or a HideRare, not {self.defence!r}")
        if not isinstance(self.copies, Sparring | None):
            raise TypeError(f"copies must be a Sparring, not {self.copies!r}")


@dataclass(frozen=True)
class Sparring:
    """Adversarial training on each text and on a copy whose most telling words have become typos and synonyms.

    `harden` and `Profile.sparred` use ``Sparring(changed=0.4, push=0.5, neighbours=0.6)``.

    Args:
        changed: The share of a text's words that the copy changes.
        choices: How many replacements are drawn for each such word. The gradient picks the most harmful.
        push: How far the copy's embeddings then move up the gradient, all told. 1 is an average embedding's length.
        neighbours: The share of changed words that give way to a neighbour among the model's own embeddings.
        rounds: How many copies are made and learnt from. Each changes more words of the last, by its gradient.
        typos: The share of typos that are drawn as the greedy attack draws them, with any letter or mark inside a word.
        consistency: The weight of a loss that makes a changed word's hidden states resemble the original word's.

    >>> victim = Victim("sentence-transformers/all-MiniLM-L6-v2", Data("amazon"), hardening=Sparring(push=0.5))
    """

    changed: float = 0.25
    choices: int = 8
    push: float = 0.0
    neighbours: float = 0.0
    rounds: int = 1
    typos: float = 0.0
    consistency: float = 0.0

    def __post_init__(self) -> None:
        check_count("choices", self.choices)
        check_count("rounds", self.rounds)
        _check_sizes(self, "changed", "push", "neighbours", "typos", "consistency")
        for name in ("changed", "neighbours", "typos"):
            if getattr(self, name) > 1:
                raise ValueError(f"{name} is a share of the words, so it is at most 1, not {getattr(self, name)!r}")


Hardening = AdversarialTraining | Bottleneck | FreeLB | Practice | Sparring


def copies_of(hardening: Hardening | None) -> Sparring | None:
    """The settings of the adversarial copies that this training makes, if it makes any."""
    if isinstance(hardening, Practice):
        return hardening.copies
    return hardening if isinstance(hardening, Sparring) else None


def _check_sizes(settings: object, *names: str) -> None:
    for name in names:
        value = getattr(settings, name)
        if not 0 <= value < math.inf:
            raise ValueError(f"{name} must be a finite number, 0 or more, not {value!r}")
        object.__setattr__(settings, name, float(value))


class Schedule(NamedTuple):
    epochs: int
    learning_rate: float


# `harden`'s settings. The chapter "Training it in" chose it on validation texts, for a model as narrow as MiniLM.
RECOMMENDED = Sparring(changed=0.4, push=0.5, neighbours=0.6)
NARROW = Schedule(epochs=8, learning_rate=1e-4)
WIDE = Schedule(epochs=2, learning_rate=5e-5)
