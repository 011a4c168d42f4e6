"""Scaled dot-product attention with a layer's edits, holding only a bounded piece of the map.

Scores need every head and query before any value is mixed. A CPU builds a map that fits its budget
once, and uses it for both. Otherwise the map is scored a span of queries at a time, and torch's own
kernel then runs on the scaled values.
"""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from .layer import ALL, Layer, Site, part

# Map entries held at once. A CPU wants them in its cache; a GPU wants few, large kernels.
CPU_BUDGET = 2**22
GPU_BUDGET = 2**25
# Elsewhere, a CPU's half-precision products are far slower than its float32 ones.
_FAST_HALVES = (torch.bfloat16,) if torch.backends.cpu.get_cpu_capability() == "AVX512" else ()
# Names that a pass does not catch: a compiled graph may run while its mode is still on.
_softmax, _sdpa = torch.special.softmax, torch.ops.aten.scaled_dot_product_attention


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
    masks: dict[Any, Any] = field(default_factory=dict)  # the last mask, as prepared for the layers that share it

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

    def run(self, layer: Layer, site: Site | None) -> Tensor:
        texts, heads, queries, keys = self.shape
        layer.attention, cpu = self, on_cpu(self.query)
        if layer.weigher is not None and layer.only_weighs and not self.dropout_p:
            layer.look_at(self.query, ALL, [ALL])
            if (output := layer.weigher.attend(layer, site)) is not None:
                return output
        if cpu and self.query.dtype.itemsize == 2 and self.query.dtype not in _FAST_HALVES:
            wide = {name: getattr(self, name).float() for name in ("query", "key", "value")}
            if self.attn_mask is not None and self.attn_mask.is_floating_point():
                wide["attn_mask"] = self.attn_mask.float()
            with torch.autocast("cpu", enabled=False):
                return replace(self, **wide).run(layer, site).to(self.query.dtype)
        # A GPU holds the whole map of 512 tokens in any batch: it is about the size of the feed-forward activations.
        budget = CPU_BUDGET if cpu else max(GPU_BUDGET, texts * heads * queries * 512)
        group, step = texts, queries
        if not layer.needs_whole_map:
            if cpu and not layer.recordings:
                group = min(texts, max(1, budget // (heads * queries * keys)))
            step = max(1, budget // (group * heads * keys))
        parts = [self._attend(layer, rows, _pieces(queries, step), site) for rows in _pieces(texts, group)]
        return parts[0] if len(parts) == 1 else torch.cat(parts)

    def _attend(self, layer: Layer, rows: slice, spans: list[slice], site: Site | None) -> Tensor:
        layer.look_at(self.query, rows, spans)
        value = part(self.value, rows)
        edits_map = site is not None or layer.mixer is not None or layer.replacement is not None
        reuses_map = len(spans) == 1 and (edits_map or on_cpu(value))
        if layer.needs_scores:
            value = _times(value, layer.factors(builds_graph=reuses_map).to(value.dtype)[:, None, :, None])
        if not (reuses_map or edits_map):
            layer.whole = None
            options: dict[str, Any] = {"dropout_p": self.dropout_p, "is_causal": self.is_causal, "scale": self.scale}
            mask = self._mask(rows, ALL)
            return _sdpa(part(self.query, rows), part(self.key, rows), value, mask, **options)
        outputs = []
        for span in spans:
            maps, _ = layer.maps(span)
            if site is not None:
                maps = site.drop(maps, rows, span)
            elif self.dropout_p:
                maps = F.dropout(maps, self.dropout_p)
            outputs.append(self._silence_blind_queries(layer.mix(maps, value), rows, span))
        return outputs[0] if len(outputs) == 1 else torch.cat(outputs, dim=2)

    def maps(self, rows: slice, span: slice, keep_logits: bool) -> tuple[Tensor, Tensor]:
        key = part(self.key, rows)
        if len(key) > 1 or key.dtype.itemsize == 2:
            key = key.contiguous()  # or else the product makes a slower, transposing copy
        logits = _times(part(self.query, rows, ALL, span), self.factor) @ key.mT
        if self.is_causal or self.attn_mask is not None:
            logits += self._bias(logits, rows, span)
        in_place = not (keep_logits or logits.requires_grad or torch.compiler.is_dynamo_compiling())
        return torch.softmax(logits, -1, out=logits) if in_place else _softmax(logits, -1), logits

    def _bias(self, logits: Tensor, rows: slice, span: slice) -> Tensor:
        """The mask, as numbers to add. A finite floor keeps a row with no visible key from NaN, in float16 too."""
        mask, name = self._mask(rows, span), None
        if span.stop is None and not (torch.is_grad_enabled() or torch.compiler.is_dynamo_compiling()):
            place = None if mask is None else (mask.data_ptr(), mask.shape, mask.stride())
            if (name := (place, self.is_causal, logits.shape, logits.dtype, logits.device)) in self.masks:
                return self.masks[name][0]
        floor, seen = torch.finfo(logits.dtype).min / 2, mask
        if self.is_causal or seen is None:
            seen = torch.ones(logits.shape[-2:], dtype=torch.bool, device=logits.device).tril_(span.start or 0)
        bias = torch.where(seen, 0, logits.new_full((), floor)) if seen.dtype == torch.bool else seen.clamp(floor)
        if name is not None:
            self.masks.clear()
            self.masks[name] = bias, mask  # while the mask is held, no other can take its address
        return bias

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


def on_cpu(x: Tensor) -> bool:
    return x.is_cpu


def _times(x: Tensor, factor: Tensor | float) -> Tensor:
    """The result is laid out for a batched product, which would otherwise copy it."""
    if len(x) == 1 or torch.is_grad_enabled() or torch.compiler.is_dynamo_compiling():
        return x * factor
    return torch.mul(x, factor, out=x.new_empty(x.shape))


def _pieces(size: int, step: int) -> list[slice]:
    return [ALL] if step >= size else [slice(start, start + step) for start in range(0, size, step)]
