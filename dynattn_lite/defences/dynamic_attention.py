"""The paper's defence. Its equations are in `rectify`."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from numbers import Integral, Real
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from .. import rectify
from ..engine.batch import Batch
from ..engine.draws import mix, send, uniform
from ..engine.hooks import Defence, Target
from ..engine.layer import Layer, Site, part
from ..engine.refusals import UnsupportedModelError
from . import fused
from .dropout import DefensiveDropout

Ranker = Callable[[Tensor, slice, int], Tensor]  # scores, their rows in the batch, and the layer


@dataclass
class _Drawn:
    """One pass's draws. They need no scores, so all layers' are made at once."""

    ranks: Tensor  # [layers, texts, keys], True for the ranks to weaken
    ranker: Ranker | None
    last: Tensor  # the score of a key that is no candidate
    factors: dict[torch.dtype, Tensor] = field(default_factory=dict)  # the same, as beta or 1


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

    >>> with defend(model, DynamicAttention(0.4, m=(0.1, 0.3), layers=[-2, -1]), tokenizer=tokenizer):
    ...     logits = model(**batch).logits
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

    @property
    def draws_at_random(self) -> bool:  # type: ignore[override]
        return self.m[0] < self.m[1]

    def check(self, target: Target) -> None:
        if target.tokenizer is None:
            raise ValueError("dynamic attention needs tokenizer=..., to tell special tokens from text")
        if target.generates and target.stacks == 1 and self.beta == self.keep == 0 and self.layers is None:
            raise ValueError(
                "beta=0 with keep=0 is for classifiers, and makes a language model write gibberish. "
                "Call defend(model, tokenizer=tokenizer) for a setting that suits it, or set beta or keep above 0"
            )

    def prepare(self, batch: Batch) -> _Drawn:
        first, low, high = rectify.rank_bounds(batch.text.sum(1), self.keep, self.m, self.cap)
        m = uniform(send(mix(batch.seeds, np.arange(batch.depth)[:, None]), low.device), low, high)
        ranks = rectify.ranks_to_weaken(first, m, batch.prefix + batch.text.shape[1])
        ranker = self.ranker(batch.tokenizer, batch.inputs.get("input_ids"), batch.text, batch.keys)
        return _Drawn(ranks, ranker, batch.zero - torch.inf)

    def score_keys(self, layer: Layer) -> Tensor:
        if self.ranking == "paper":
            return layer.attention_received()
        if not layer.batch.causal:
            first, *rest = (_score_among_words(layer, span) for span in layer.spans)
            return sum(rest, first)
        if (call := layer.attention) is None:
            raise UnsupportedModelError("ranking='released' on a causal model needs attn_implementation='sdpa'")
        return rectify.score_unmasked(call.query[layer.rows], call.key[layer.rows], layer.present) * call.factor

    def weigh_keys(self, scores: Tensor, layer: Layer) -> Tensor:
        drawn, candidates = layer.prepared, layer.text

        def here(by_rank: Tensor) -> Tensor:
            return part(by_rank[layer.index], layer.rows, slice(scores.shape[1])).to(layer.device)

        if drawn.ranker is None and not layer.recordings:  # the same result in fewer operations
            if layer.dtype not in drawn.factors:
                drawn.factors[layer.dtype] = rectify.key_factors(drawn.ranks, self.beta, layer.dtype)
            return rectify.select(scores, candidates, here(drawn.factors[layer.dtype]), drawn.last.to(layer.device))
        if drawn.ranker is not None:
            scores = drawn.ranker(scores, layer.rows, layer.index)
            candidates = candidates & (scores > -torch.inf)
        layer.chosen = rectify.select(scores, candidates, here(drawn.ranks)) & candidates
        return rectify.key_factors(layer.chosen, self.beta, layer.dtype)

    def attend(self, layer: Layer, site: Site | None) -> Tensor | None:
        """Only the paper's rule, alone or with our own dropout, can go to the fused kernels."""
        drawn, call, hooks = layer.prepared, layer.attention, ("score_keys", "weigh_keys")
        changed = any(getattr(type(self), hook) is not getattr(DynamicAttention, hook) for hook in hooks)
        if call is None or changed or drawn.ranker is not None or self.ranking != "paper":
            return None
        dropout = None
        if site is not None:
            if type(site.defence) is not DefensiveDropout:
                return None
            dropout = site.prepared.of_map(site.number, call.shape[1]), site.defence.rate
        attention = call.query, call.key, call.value, call.attn_mask, call.is_causal, call.scale
        return fused.attend(*attention, layer.present, layer.text, drawn.ranks[layer.index], self.beta, dropout)


def _score_among_words(layer: Layer, span: slice) -> Tensor:
    maps, logits = layer.maps(span, keep_logits=True)
    logits = logits if layer.replacement is None else maps.float().log()
    return rectify.score_among(logits, layer.text[:, layer.batch.prefix :][:, span], layer.text)


def _share(name: str, value: Any) -> float:
    if not isinstance(value, Real) or not 0 <= float(value) <= 1:
        raise ValueError(f"{name} must be a number from 0 to 1, not {value!r}")
    return float(value)


def _pair(name: str, value: Any) -> tuple[Any, ...]:
    pair = tuple(value) if isinstance(value, Iterable) and not isinstance(value, str) else ()
    if len(pair) != 2:
        raise ValueError(f"{name} must be a pair (low, high), not {value!r}")
    return pair
