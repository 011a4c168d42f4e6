"""The paper's equations (section III-C) on tensors: score, bound m, select, scale.

Maps are ``[texts, heads, queries, keys]``. Masks are boolean and True where a position counts. A constant can
be given as a tensor, which a GPU would otherwise make anew in each layer.
"""

from fractions import Fraction
from functools import lru_cache

import torch
from torch import Tensor

Share = float | Tensor  # an exported graph takes a share as an input: a tensor of its numerator and denominator


def score(maps: Tensor, queries: Tensor, zero: Tensor | float = 0) -> Tensor:
    """A_s: the attention each key receives from all heads and the given queries, in float32."""
    # Half-precision sums tie most scores, and padding rows may hold NaN.
    global_attention = maps.detach().sum(1, dtype=torch.float32)
    return torch.where(queries.unsqueeze(2), global_attention, zero).sum(1)


def score_among(logits: Tensor, queries: Tensor, keys: Tensor) -> Tensor:
    """The released code's score for encoders: a softmax over the text's own tokens alone."""
    logits = logits.detach().float().masked_fill(~keys[:, None, None, :], -torch.inf)
    return score(logits.softmax(-1), queries)


def score_unmasked(query: Tensor, key: Tensor, queries: Tensor) -> Tensor:
    """The released code's score for causal models: dot products summed before any mask."""
    total = query.detach().float().masked_fill(~queries[:, None, :, None], 0).sum(2, keepdim=True)
    return (total * key.detach().float()).sum((1, 3))


def rank_bounds(n: Tensor, keep: Share, m: tuple[Share, Share], cap: object) -> tuple[Tensor, Tensor, Tensor]:
    """For texts of n tokens: the first rank to weaken, and the least and the most that m can be."""
    first = floor_share(keep, n)
    low = floor_share(m[0], n)
    high = floor_share(m[1], n)
    if isinstance(cap, tuple):
        low = low.minimum(first + cap[0])
        high = high.minimum(first + cap[1])
    return first, low, high


def floor_share(share: Share, n: Tensor) -> Tensor:
    """Round share * n down in whole numbers, because floats make 0.29 * 100 come to 28."""
    fraction = share if isinstance(share, Tensor) else _fraction(share)
    return n * fraction[0] // fraction[1]


def ranks_to_weaken(first: Tensor, m: Tensor, length: int) -> Tensor:
    """A mask over ranks: from `first` up to, not including, m. It needs no scores, so all layers make it at once."""
    ranks = torch.arange(length, device=m.device)
    return (ranks >= first[..., None]) & (ranks < m[..., None])


def select(scores: Tensor, candidates: Tensor, ranks: Tensor, last: Tensor | float = -torch.inf) -> Tensor:
    """The set T: each key takes the entry of `ranks` at its own rank. Other keys than candidates rank beyond any m."""
    order = torch.where(candidates, scores, last).argsort(dim=-1, descending=True, stable=True)
    return ranks.scatter(1, order, ranks)


def key_factors(chosen: Tensor, beta: float | Tensor, dtype: torch.dtype) -> Tensor:
    """Beta for the chosen keys and 1 for the rest. They scale a map's columns or, equally, V's rows."""
    if isinstance(beta, Tensor):
        return torch.where(chosen, beta.to(dtype), 1)
    return torch.ones_like(chosen, dtype=dtype).masked_fill_(chosen, beta)


@lru_cache(maxsize=256)
def _fraction(share: float) -> tuple[int, int]:
    return Fraction(share).limit_denominator(10**6).as_integer_ratio()
