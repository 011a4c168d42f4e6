"""The paper's defence. Its equations are in `rectify`.

In each forward pass, `prepare` draws m for every text and layer. Each layer then scores its tokens by the attention
that they receive (`score_keys`), and multiplies the attention to the top m by β (`weigh_keys`).
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from numbers import Integral, Real
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from .. import rectify
from ..engine.attention import part
from ..engine.batch import Batch
from ..engine.draws import mix, send, uniform
from ..engine.hooks import Defence, Site, Target
from ..engine.layer import Layer
from ..engine.refusals import UnsupportedModelError
from . import fused
from .dropout import DefensiveDropout

Ranker = Callable[[Tensor, slice, int], Tensor]  # takes scores, their rows in the batch, and the layer's index


@dataclass
class _Draws:
    """One pass's draws. They need no scores, so those of all layers are made at once."""

    ranks: Tensor  # [layers, texts, keys], True for the ranks to weaken
    ranker: Ranker | None
    lowest_score: Tensor  # -inf, the score of a key that is no candidate
    factors_by_dtype: dict[torch.dtype, Tensor] = field(default_factory=dict)  # `ranks` as β or 1


@dataclass(frozen=True)
class DynamicAttention(Defence):
    """Weaken a random number of each text's most-attended tokens, in every layer.

    Args:
        beta: The factor on a chosen token's attention. 0 masks it, as in the paper, and 1 changes nothing.
            We recommend 0.6, because 0 costs accuracy.
        m: The bounds of m (the paper's m_b in generation), as shares of a text's tokens.
        keep: The share of top-ranked tokens to leave alone (the paper's m_a).
        layers: The layers to defend, counted from 0, or from the end if negative. Default: all.
        cap: The most tokens to weaken in a layer, or a pair that caps each bound of m.
        ranking: ``"paper"``, or ``"released"`` for the rule in the authors' code.
        decoder: In an encoder-decoder model, also defend the decoder's self-attention.

    >>> with defend(model, DynamicAttention(beta=0.6, m=(0.1, 0.2)), tokenizer=tokenizer):
    ...     logits = model(**batch).logits
    """

    beta: float = 0.0
    m: tuple[float, float] = (0.1, 0.2)
    keep: float = 0.0
    layers: Sequence[int] | None = None
    cap: int | tuple[int, int] | None = None
    ranking: Literal["paper", "released"] = "paper"
    decoder: bool = False

    def prepare(self, batch: Batch) -> _Draws:
        """Draw m for each layer and text, and mark the ranks that it weakens."""
        n_tokens = batch.text.sum(1)
        first_rank, least_m, most_m = rectify.rank_bounds(n_tokens, keep=self.keep, m=self.m, cap=self.cap)

        layer_seeds = mix(batch.seeds, np.arange(batch.depth)[:, None])  # [layers, texts]
        m = uniform(send(layer_seeds, n_tokens.device), least_m, most_m)

        n_keys = batch.prefix + batch.text.shape[1]
        ranks = rectify.ranks_to_weaken(first_rank, m, n_keys)
        ranker = self.ranker(batch.tokenizer, batch.inputs.get("input_ids"), batch.text, batch.keys)
        return _Draws(ranks, ranker, lowest_score=batch.zero - torch.inf)

    def score_keys(self, layer: Layer) -> Tensor:
        """Score each token by the attention that it receives."""
        if self.ranking == "released":
            return _released_scores(layer)
        return layer.attention_received()

    def weigh_keys(self, scores: Tensor, layer: Layer) -> Tensor:
        """β for the tokens whose rank was drawn, and 1 for the others."""
        draws = layer.prepared
        if draws.ranker is None and not layer.is_recorded:
            return self._weigh_quickly(scores, layer)

        candidates = layer.text
        if draws.ranker is not None:
            scores = draws.ranker(scores, layer.rows, layer.index)
            candidates = candidates & (scores > -torch.inf)
        ranks = _for_layer(draws.ranks, layer, n_keys=scores.shape[1])
        layer.chosen = rectify.select(scores, candidates, ranks) & candidates
        return rectify.key_factors(layer.chosen, self.beta, layer.dtype)

    def _weigh_quickly(self, scores: Tensor, layer: Layer) -> Tensor:
        """The same factors in fewer operations: ranks become factors once a pass, and each layer only sorts them."""
        draws = layer.prepared
        if layer.dtype not in draws.factors_by_dtype:
            draws.factors_by_dtype[layer.dtype] = rectify.key_factors(draws.ranks, self.beta, layer.dtype)
        factor_by_rank = _for_layer(draws.factors_by_dtype[layer.dtype], layer, n_keys=scores.shape[1])
        return rectify.select(scores, layer.text, factor_by_rank, last=draws.lowest_score.to(layer.device))

    def ranker(self, tokenizer: Any, input_ids: Tensor | None, text: Tensor, keys: Tensor) -> Ranker | None:
        """Called once a batch. A subclass may return a function that changes each layer's scores; -inf bars a token.

        Take any random numbers from `keys`, one for each text: a seed then repeats them, whatever the batch.
        """
        return None

    def attend(self, layer: Layer, site: Site | None) -> Tensor | None:
        """Hand the layer to the GPU's fused kernels. They know only the paper's rule, alone or with our dropout."""
        call, draws = layer.attention, layer.prepared
        if call is None or draws.ranker is not None or not self._follows_the_paper():
            return None
        dropout = None
        if site is not None:
            if type(site.defence) is not DefensiveDropout:
                return None
            dropout = site.prepared.of_map(site.number, heads=call.shape[1]), site.defence.rate
        return fused.attend(
            query=call.query,
            key=call.key,
            value=call.value,
            mask=call.attn_mask,
            is_causal=call.is_causal,
            scale=call.scale,
            present=layer.present,
            candidates=layer.text,
            ranks=draws.ranks[layer.index],
            beta=self.beta,
            dropout=dropout,
        )

    def _follows_the_paper(self) -> bool:
        return (
            self.ranking == "paper"
            and type(self).score_keys is DynamicAttention.score_keys
            and type(self).weigh_keys is DynamicAttention.weigh_keys
        )

    @property
    def draws_at_random(self) -> bool:  # type: ignore[override]
        return self.m[0] < self.m[1]

    def check(self, target: Target) -> None:
        if target.tokenizer is None:
            raise ValueError("dynamic attention needs tokenizer=..., to tell special tokens from text")
        is_language_model = target.generates and target.stacks == 1
        masks_top_tokens_everywhere = self.beta == 0 and self.keep == 0 and self.layers is None
        if is_language_model and masks_top_tokens_everywhere:
            raise ValueError(
                "beta=0 with keep=0 is for classifiers, and makes a language model write gibberish. "
                "Call defend(model, tokenizer=tokenizer) for a setting that suits it, or set beta or keep above 0"
            )

    def __post_init__(self) -> None:
        # Each setting gets one spelling, so that equal defences compare and hash as equal.
        object.__setattr__(self, "m", _checked_m(self.m))
        object.__setattr__(self, "beta", _checked_share("beta", self.beta))
        object.__setattr__(self, "keep", _checked_share("keep", self.keep))
        object.__setattr__(self, "layers", _checked_layers(self.layers))
        object.__setattr__(self, "cap", _checked_cap(self.cap))
        if self.keep > self.m[0] or self.keep == self.m[1]:
            raise ValueError(f"keep={self.keep} must lie below m={self.m}: ranks from keep to m are weakened")
        if self.ranking not in ("paper", "released"):
            raise ValueError(f"ranking must be 'paper' or 'released', not {self.ranking!r}")


def _for_layer(by_rank: Tensor, layer: Layer, n_keys: int) -> Tensor:
    """The part of a ``[layers, texts, ranks]`` tensor that this layer's texts need, on its device."""
    return part(by_rank[layer.index], layer.rows, slice(n_keys)).to(layer.device)


def _released_scores(layer: Layer) -> Tensor:
    """The scores by which the authors' released code ranks, which differ from those in their paper."""
    if layer.batch.causal:
        call = layer.attention
        if call is None:
            raise UnsupportedModelError("ranking='released' on a causal model needs attn_implementation='sdpa'")
        return rectify.score_unmasked(call.query[layer.rows], call.key[layer.rows], layer.present) * call.factor

    queries = layer.text[:, layer.batch.prefix :]
    scores = []
    for span in layer.spans:
        maps, logits = layer.maps(span, keep_logits=True)
        if layer.replacement is not None:
            logits = maps.float().log()
        scores.append(rectify.score_among(logits, queries[:, span], layer.text))
    return sum(scores[1:], scores[0])


def _checked_m(m: Any) -> tuple[float, float]:
    low, high = _checked_pair("m", m)
    low, high = _checked_share("m", low), _checked_share("m", high)
    if low > high:
        raise ValueError(f"m's lower bound exceeds its upper bound: {m!r}")
    if high == 0:
        raise ValueError("m=(0, 0) would weaken no token")
    return low, high


def _checked_layers(layers: Any) -> tuple[int, ...] | None:
    if layers is None:
        return None
    indices = tuple(layers) if isinstance(layers, Iterable) else ()
    if not indices or not all(isinstance(index, Integral) for index in indices):
        raise ValueError(f"layers must list at least one layer index, not {layers!r}")
    return tuple(map(int, indices))


def _checked_cap(cap: Any) -> tuple[int, int] | None:
    if cap is None:
        return None
    low, high = (cap, cap) if isinstance(cap, Real) else _checked_pair("cap", cap)
    if not isinstance(low, Integral) or not isinstance(high, Integral) or not 1 <= int(low) <= int(high):
        raise ValueError(f"cap must be a count of 1 or more, or a rising pair of them, not {cap!r}")
    return int(low), int(high)


def _checked_share(name: str, value: Any) -> float:
    if not isinstance(value, Real) or not 0 <= float(value) <= 1:
        raise ValueError(f"{name} must be a number from 0 to 1, not {value!r}")
    return float(value)


def _checked_pair(name: str, value: Any) -> tuple[Any, ...]:
    if isinstance(value, Iterable) and not isinstance(value, str):
        pair = tuple(value)
        if len(pair) == 2:
            return pair
    raise ValueError(f"{name} must be a pair (low, high), not {value!r}")
