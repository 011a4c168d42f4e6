"""Scaled dot-product attention with a layer's edits, holding only a bounded piece of the map.

Scores need every head and query before any value is mixed. A map that fits the budget is built
once and used for both. A larger one is scored a span of queries at a time, and the fused kernel
then runs on the scaled values.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from .. import rectify
from .draws import dropout_factors
from .dropout import Dropper
from .layer import ALL, Layer, part
from .products import is_native, product

# Map entries held at once. A CPU wants them in its cache; a GPU wants few, large kernels.
CPU_BUDGET = 2**22
GPU_BUDGET = 2**25


@dataclass
class Attention:
    """One call of ``scaled_dot_product_attention``, with its arguments under their own names."""

    query: Tensor
    key: Tensor
    value: Tensor
    attn_mask: Tensor | None = None
    dropout_p: float = 0.0
    is_causal: bool = False
    scale: float | None = None
    enable_gqa: bool = False

    def __post_init__(self) -> None:
        texts, heads, queries, width = self.query.shape
        self.shape = (texts, heads, queries, self.key.shape[2])
        self.factor = width**-0.5 if self.scale is None else self.scale
        if (group := heads // self.key.shape[1]) > 1:
            self.key, self.value = (x.repeat_interleave(group, 1) for x in (self.key, self.value))

    def with_one_query(self) -> Attention:
        """For a one-token input, transformers 5 passes grouped heads as if they were queries. Undo that."""
        texts, _, queries, keys = self.shape
        mask = self.attn_mask
        if queries > 1 and mask is not None and mask.shape[-2] > 1:
            mask = mask.reshape(len(mask), -1, 1, keys)
        return replace(self, query=self.query.reshape(texts, -1, 1, self.query.shape[-1]), attn_mask=mask)

    def run(self, layer: Layer, dropper: Dropper | None) -> Tensor:
        texts, heads, queries, keys = self.shape
        on_cpu = self.query.is_cpu
        if on_cpu and self.query.dtype.itemsize == 2 and not is_native(self.query.dtype):
            wide = {name: getattr(self, name).float() for name in ("query", "key", "value")}
            if self.attn_mask is not None and self.attn_mask.is_floating_point():
                wide["attn_mask"] = self.attn_mask.float()
            with torch.autocast("cpu", enabled=False):
                return replace(self, **wide).run(layer, dropper).to(self.query.dtype)
        budget = CPU_BUDGET if on_cpu else GPU_BUDGET
        group, step = texts, queries
        if not layer.needs_whole_map:
            if on_cpu and not layer.recordings:
                group = min(texts, max(1, budget // (heads * queries * keys)))
            step = max(1, budget // (group * heads * keys))
        spans = _pieces(queries, step)
        drop = None if dropper is None else (dropper.map_keys(heads).to(self.query.device), dropper.rate)
        parts = [self._attend(layer, rows, spans, drop) for rows in _pieces(texts, group)]
        return parts[0] if len(parts) == 1 else torch.cat(parts)

    def _attend(self, layer: Layer, rows: slice, spans: list[slice], drop: tuple[Tensor, float] | None) -> Tensor:
        value = part(self.value, rows)
        whole = self._maps(layer, rows, spans[0]) if len(spans) == 1 else None
        if layer.needs_scores:
            scores = self._scores(layer, rows, spans, whole)
            chosen = layer.choose(scores, rows)
            layer.record(whole[0] if whole else None, scores, chosen)
            value = value * layer.factors(chosen, value.dtype).view(len(value), 1, -1, 1)
        if whole is None and drop is None and layer.robust is None:
            options: dict[str, Any] = {"dropout_p": self.dropout_p, "is_causal": self.is_causal, "scale": self.scale}
            mask = self._mask(rows, ALL)
            return F.scaled_dot_product_attention(self.query[rows], self.key[rows], value, mask, **options)
        outputs = []
        for span in spans:
            maps, _ = whole or self._maps(layer, rows, span)
            if drop is not None:
                maps = maps * dropout_factors(drop[0][rows, :, span], drop[1], maps)
            elif self.dropout_p:
                maps = F.dropout(maps, self.dropout_p)
            outputs.append(self._silence_blind_queries(layer.mix(maps, value), rows, span))
        return outputs[0] if len(outputs) == 1 else torch.cat(outputs, dim=2)

    @torch.no_grad()
    def _scores(self, layer: Layer, rows: slice, spans: list[slice], whole: tuple[Tensor, Tensor] | None) -> Tensor:
        if layer.released_ranking and layer.causal:
            present = layer.positions.present[rows]
            return rectify.score_unmasked(self.query[rows], self.key[rows], present) * self.factor
        scores = layer.score(*(whole or self._maps(layer, rows, spans[0])), rows, spans[0])
        for span in spans[1:]:
            scores += layer.score(*self._maps(layer, rows, span), rows, span)
        return scores

    def _maps(self, layer: Layer, rows: slice, span: slice) -> tuple[Tensor, Tensor]:
        """A piece of the map, and its logits. They share memory unless the logits are still needed."""
        key = part(self.key, rows)
        if len(key) > 1 or key.dtype.itemsize == 2:
            key = key.contiguous()  # or else the product makes a slower, transposing copy
        logits = product(part(self.query, rows, ALL, span) * self.factor, key.mT)
        # A finite floor keeps a row with no visible key from turning into NaN, in float16 too.
        floor = torch.finfo(logits.dtype).min / 2
        mask = self._mask(rows, span)
        if self.is_causal:
            mask = torch.ones(logits.shape[-2:], dtype=torch.bool, device=logits.device).tril_(span.start or 0)
        if mask is not None:
            logits += (
                torch.where(mask, 0, logits.new_full((), floor)) if mask.dtype == torch.bool else mask.clamp(floor)
            )
        in_place = not (logits.requires_grad or layer.released_ranking)
        maps = torch.softmax(logits, -1, out=logits) if in_place else logits.softmax(-1)
        return layer.replace(maps), logits

    def _mask(self, rows: slice, span: slice) -> Tensor | None:
        if self.attn_mask is None:
            return None
        mask = self.attn_mask[(None,) * (4 - self.attn_mask.dim())]
        mask = mask[rows] if len(mask) > 1 else mask
        return mask[:, :, span] if mask.shape[2] > 1 else mask

    def _silence_blind_queries(self, output: Tensor, rows: slice, span: slice) -> Tensor:
        """Give zeros to a query that may see no key, as the fused kernel does."""
        mask = self._mask(rows, span)
        if mask is None or mask.dtype != torch.bool:
            return output
        return output * mask.view(torch.uint8).amax(-1, keepdim=True)


def _pieces(size: int, step: int) -> list[slice]:
    return [ALL] if step >= size else [slice(start, start + step) for start in range(0, size, step)]
