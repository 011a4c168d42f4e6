"""One call of ``scaled_dot_product_attention``, and the pieces of its map."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor

ALL = slice(None)

# A name that a pass does not catch. A compiled graph may run while the pass's mode is still on.
_softmax = torch.special.softmax


def part(tensor: Tensor, *index: slice) -> Tensor:
    """Index a tensor, unless all of it is wanted. On a short text, such calls are most of the defence's cost."""
    for span in index:
        if span.stop is not None:
            return tensor[index]
    return tensor


def times(x: Tensor, factor: Tensor | float) -> Tensor:
    """``x * factor``, laid out for a batched product, which would otherwise copy it."""
    if len(x) == 1 or torch.is_grad_enabled() or torch.compiler.is_dynamo_compiling():
        return x * factor
    return torch.mul(x, factor, out=x.new_empty(x.shape))


@dataclass
class Attention:
    """The call's arguments, under their own names. Pieces are given as `rows` of the batch and a `span` of queries."""

    query: Tensor
    key: Tensor
    value: Tensor
    attn_mask: Tensor | None = None
    dropout_p: float = 0.0
    is_causal: bool = False
    scale: float | None = None
    enable_gqa: bool = False
    bias_cache: dict[Any, Any] = field(default_factory=dict)  # the last mask as numbers, for the layers that share it

    def __post_init__(self) -> None:
        texts, heads, queries, width = self.query.shape
        self.shape = (texts, heads, queries, self.key.shape[2])
        self.factor = width**-0.5 if self.scale is None else self.scale
        heads_per_key = heads // self.key.shape[1]
        if heads_per_key > 1:
            self.key = self.key.repeat_interleave(heads_per_key, 1)
            self.value = self.value.repeat_interleave(heads_per_key, 1)

    def with_one_query(self) -> Attention:
        """For a one-token input, transformers 5 passes grouped heads as if they were queries. Undo that."""
        texts, _, queries, keys = self.shape
        mask = self.attn_mask
        if queries > 1 and mask is not None and mask.shape[-2] > 1:
            mask = mask.reshape(len(mask), -1, 1, keys)
        return replace(self, query=self.query.reshape(texts, -1, 1, self.query.shape[-1]), attn_mask=mask)

    def in_float32(self) -> Attention:
        mask = self.attn_mask
        if mask is not None and mask.is_floating_point():
            mask = mask.float()
        return replace(self, query=self.query.float(), key=self.key.float(), value=self.value.float(), attn_mask=mask)

    def maps(self, rows: slice, span: slice, keep_logits: bool) -> tuple[Tensor, Tensor]:
        """A piece of the map, and its logits. The map overwrites the logits where it can."""
        key = part(self.key, rows)
        if len(key) > 1 or key.dtype.itemsize == 2:
            key = key.contiguous()  # or else the product makes a slower, transposing copy
        logits = times(part(self.query, rows, ALL, span), self.factor) @ key.mT
        if self.is_causal or self.attn_mask is not None:
            logits += self._cached_bias(logits, rows, span)
        if keep_logits or logits.requires_grad or torch.compiler.is_dynamo_compiling():
            return _softmax(logits, -1), logits
        return torch.softmax(logits, -1, out=logits), logits

    def mask(self, rows: slice, span: slice) -> Tensor | None:
        """A piece of the mask, with four dimensions. Those of size 1 stay so."""
        if self.attn_mask is None:
            return None
        mask = self.attn_mask[(None,) * (4 - self.attn_mask.dim())]
        if len(mask) > 1:
            mask = mask[rows]
        if mask.shape[2] > 1:
            mask = mask[:, :, span]
        return mask

    def _cached_bias(self, logits: Tensor, rows: slice, span: slice) -> Tensor:
        mask = self.mask(rows, span)
        if span.stop is not None or torch.is_grad_enabled() or torch.compiler.is_dynamo_compiling():
            return self._bias(mask, logits, span)
        address = None if mask is None else (mask.data_ptr(), mask.shape, mask.stride())
        cache_key = (address, self.is_causal, logits.shape, logits.dtype, logits.device)
        if cache_key not in self.bias_cache:
            self.bias_cache.clear()
            # The mask is held too, so that no other tensor can take its address.
            self.bias_cache[cache_key] = self._bias(mask, logits, span), mask
        return self.bias_cache[cache_key][0]

    def _bias(self, mask: Tensor | None, logits: Tensor, span: slice) -> Tensor:
        """The mask, as numbers to add. A finite floor keeps a row with no visible key from NaN, in float16 too."""
        floor = torch.finfo(logits.dtype).min / 2
        if self.is_causal or mask is None:
            mask = torch.ones(logits.shape[-2:], dtype=torch.bool, device=logits.device).tril_(span.start or 0)
        if mask.dtype == torch.bool:
            return torch.where(mask, 0, logits.new_full((), floor))
        return mask.clamp(floor)
