"""The settings of each defence, checked when they are made."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from numbers import Integral, Real
from typing import Any, Literal

from torch import Tensor

from .words import words_in

Ranker = Callable[[Tensor, slice, int], Tensor]  # scores, their rows in the batch, and the layer


class Defence:
    """What every defence is."""

    decoder = False


@dataclass(frozen=True)
class DynamicAttention(Defence):
    """Weaken a random number of each text's most-attended tokens, in every layer.

    Args:
        beta: The factor on a chosen token's attention. 0 masks it and 1 changes nothing.
        m: The bounds of m (the paper's m_b in generation), as shares of a text's tokens.
        keep: The share of top-ranked tokens to leave alone (the paper's m_a).
        layers: The layers to defend, counted from 0, or from the end if negative. Default: all.
        cap: The most tokens to weaken in a layer, or a pair that caps each bound of m.
        ranking: ``"paper"``, or ``"released"`` for the rule in the authors' code.
        decoder: In an encoder-decoder model, also defend the decoder's self-attention.
    """

    beta: float = 0.0
    m: tuple[float, float] = (0.1, 0.2)
    keep: float = 0.0
    layers: Sequence[int] | None = None
    cap: int | tuple[int, int] | None = None
    ranking: Literal["paper", "released"] = "paper"
    decoder: bool = False

    def __post_init__(self) -> None:
        low, high = (_share("m", bound) for bound in _pair("m", self.m))
        checked: dict[str, Any] = {"beta": _share("beta", self.beta), "keep": _share("keep", self.keep)}
        checked["m"] = (low, high)
        if low > high:
            raise ValueError(f"m's lower bound exceeds its upper bound: {self.m!r}")
        if high == 0:
            raise ValueError("m=(0, 0) would weaken no token")
        if self.keep > low or self.keep == high:
            raise ValueError(f"keep={self.keep} must lie below m={self.m}: ranks from keep to m are weakened")
        if self.ranking not in ("paper", "released"):
            raise ValueError(f"ranking must be 'paper' or 'released', not {self.ranking!r}")
        if self.layers is not None:
            layers = tuple(self.layers) if isinstance(self.layers, Iterable) else ()
            if not layers or not all(isinstance(layer, Integral) for layer in layers):
                raise ValueError(f"layers must list at least one layer index, not {self.layers!r}")
            checked["layers"] = tuple(map(int, layers))
        if self.cap is not None:
            cap = (self.cap, self.cap) if isinstance(self.cap, Real) else _pair("cap", self.cap)
            if not all(isinstance(count, Integral) for count in cap) or not 1 <= cap[0] <= cap[1]:
                raise ValueError(f"cap must be a count of 1 or more, or a rising pair of them, not {self.cap!r}")
            checked["cap"] = tuple(map(int, cap))
        # One spelling per setting, so that equal defences compare and hash as equal.
        for name, value in checked.items():
            object.__setattr__(self, name, value)

    def ranker(self, tokenizer: Any, input_ids: Tensor | None, text: Tensor, keys: Tensor) -> Ranker | None:
        """Called once a batch. A subclass may return a function that changes each layer's scores; -inf bars a token.

        Take any random numbers from `keys`, one for each text: a seed then repeats them, whatever the batch.
        """
        return None


@dataclass(frozen=True)
class DefensiveDropout(Defence):
    """Apply dropout at test time, wherever the model would apply it in training.

    Args:
        rate: The share of activations to drop. It replaces the model's own rates.
        decoder: In an encoder-decoder model, also drop in the decoder.
    """

    rate: float = 0.1
    decoder: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "rate", _share("rate", self.rate))
        if self.rate == 1:
            raise ValueError("rate must be below 1: nothing would be left of the text")


@dataclass(frozen=True)
class ProTransformer(Defence):
    """A rival with no randomness (Hou et al., NeurIPS 2024): each head takes a robust mean of its values.

    Args:
        gamma: Values farther than about this from the mean are all but ignored.
        steps: How many times the mean is reweighted.
        epsilon: Added to each distance, and the least weight that a value keeps.
        decoder: In an encoder-decoder model, also defend the decoder's self-attention.
    """

    gamma: float = 4.0
    steps: int = 3
    epsilon: float = 0.01
    decoder: bool = False

    def __post_init__(self) -> None:
        for name in ("gamma", "epsilon"):
            if not isinstance(value := getattr(self, name), Real) or not 0 < float(value) < math.inf:
                raise ValueError(f"{name} must be a number above 0, not {value!r}")
            object.__setattr__(self, name, float(value))
        if not isinstance(self.steps, Integral) or self.steps < 1:
            raise ValueError(f"steps must be a whole number of 1 or more, not {self.steps!r}")
        if 1 / self.epsilon - 1 / self.gamma <= self.epsilon:
            raise ValueError(f"gamma={self.gamma} with epsilon={self.epsilon} would weigh every value the same")


@dataclass(frozen=True)
class KnownWords(Defence):
    """Attend to known words alone: every other word's tokens are blanked, and masked in all layers.

    Punctuation stays, unless the tokenizer reads it as its unknown token. It draws nothing. An attacker who knows
    of it can hide any word from the model by misspelling it.

    Args:
        words: The known words. Case and accents are ignored, and ``don't`` counts as ``don`` and ``t``.
    """

    words: Sequence[str] = field(repr=False)

    def __post_init__(self) -> None:
        known = tuple(sorted(_count_words("words", self.words)))
        if not known:
            raise ValueError("words holds no word, so every word of a text would be hidden")
        object.__setattr__(self, "words", known)

    @classmethod
    def from_texts(cls, texts: Iterable[str], count: int) -> KnownWords:
        """The words that the model's training texts hold at least `count` times."""
        if isinstance(count, bool) or not isinstance(count, Integral) or count < 1:
            raise ValueError(f"count must be a whole number of 1 or more, not {count!r}")
        if not (common := [word for word, times in _count_words("texts", texts).items() if times >= count]):
            raise ValueError(f"no word appears {count} times in these texts")
        return cls(common)


def _count_words(name: str, texts: Any) -> Counter[str]:
    if isinstance(texts, str) or not isinstance(texts, Iterable):
        raise TypeError(f"{name} must be a list of strings, not a {type(texts).__name__}")
    counts: Counter[str] = Counter()
    for text in texts:
        if not isinstance(text, str):
            raise TypeError(f"{name} must be a list of strings, and holds {text!r}")
        counts.update(words_in(text))
    return counts


def _share(name: str, value: Any) -> float:
    if not isinstance(value, Real) or not 0 <= float(value) <= 1:
        raise ValueError(f"{name} must be a number from 0 to 1, not {value!r}")
    return float(value)


def _pair(name: str, value: Any) -> tuple[Any, ...]:
    pair = tuple(value) if isinstance(value, Iterable) and not isinstance(value, str) else ()
    if len(pair) != 2:
        raise ValueError(f"{name} must be a pair (low, high), not {value!r}")
    return pair
