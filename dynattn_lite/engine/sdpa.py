"""Scaled dot-product attention with a layer's edits, holding only a bounded piece of the map.

Scores need every head and query before any value is mixed. A CPU builds a map that fits its budget
once, and uses it for both. Otherwise the map is scored a span of queries at a time, and torch's own
kernel then runs on the scaled values.
"""

import torch
from torch import Tensor
from torch.nn import functional as F

from .attention import ALL, Attention, part, times
from .edits import LayerEdits
from .hooks import Site

# Map entries held at once. A CPU wants them in its cache; a GPU wants few, large kernels.
CPU_BUDGET = 2**22
GPU_BUDGET = 2**25
# Without AVX-512, and in float16 anywhere, a CPU's half-precision products are far slower than its float32 ones.
_FAST_HALVES = (torch.bfloat16,) if torch.backends.cpu.get_cpu_capability() == "AVX512" else ()
# A name that a pass does not catch. A compiled graph may run while the pass's mode is still on.
_stock_attention = torch.ops.aten.scaled_dot_product_attention


def run_attention(attention: Attention, edits: LayerEdits, site: Site | None) -> Tensor:
    """The output of the call, with the layer's edits, and with dropout if a `site` is given."""
    query = attention.query
    edits.layer.attention = attention
    if edits.weigher is not None and edits.only_weighs and not attention.dropout_p:
        edits.layer.look_at(query, ALL, [ALL])
        fused_output = edits.weigher.attend(edits.layer, site)
        if fused_output is not None:
            return fused_output

    if on_cpu(query) and query.dtype.itemsize == 2 and query.dtype not in _FAST_HALVES:
        with torch.autocast("cpu", enabled=False):
            return run_attention(attention.in_float32(), edits, site).to(query.dtype)

    groups, spans = _split(attention, edits)
    outputs = []
    for rows in groups:
        edits.layer.look_at(query, rows, spans)
        outputs.append(_attend(attention, edits, site))
    return _join(outputs, dim=0)


def on_cpu(x: Tensor) -> bool:
    return x.is_cpu


def _split(attention: Attention, edits: LayerEdits) -> tuple[list[slice], list[slice]]:
    """Groups of texts and spans of queries, so that each piece of the map fits the budget."""
    if edits.needs_whole_map:
        return [ALL], [ALL]
    texts, heads, queries, keys = attention.shape
    texts_at_once = texts
    if on_cpu(attention.query):
        budget = CPU_BUDGET
        if not edits.recordings:  # a recording has one entry for the whole batch
            texts_at_once = min(texts, max(1, budget // (heads * queries * keys)))
    else:
        # A GPU holds the whole map of 512 tokens in any batch: it is about the size of the feed-forward activations.
        budget = max(GPU_BUDGET, texts * heads * queries * 512)
    queries_at_once = max(1, budget // (texts_at_once * heads * keys))
    return _slices(texts, texts_at_once), _slices(queries, queries_at_once)


def _attend(attention: Attention, edits: LayerEdits, site: Site | None) -> Tensor:
    """The output for the texts that the layer is looking at."""
    layer = edits.layer
    rows = layer.rows
    value = part(attention.value, rows)
    changes_map = site is not None or edits.changes_map
    reuses_map = len(layer.spans) == 1 and (changes_map or on_cpu(value))
    if edits.needs_scores:
        factors = edits.factors(builds_graph=reuses_map).to(value.dtype)
        value = times(value, factors[:, None, :, None])

    if not (reuses_map or changes_map):
        layer.whole = None  # frees the map before the kernel runs
        return _stock_attention(
            part(attention.query, rows),
            part(attention.key, rows),
            value,
            attention.mask(rows, ALL),
            dropout_p=attention.dropout_p,
            is_causal=attention.is_causal,
            scale=attention.scale,
        )

    outputs = []
    for span in layer.spans:
        maps, _ = layer.maps(span)
        if site is not None:
            maps = site.drop(maps, rows, span)
        elif attention.dropout_p:
            maps = F.dropout(maps, attention.dropout_p)
        output = edits.mix(maps, value)
        outputs.append(_zero_masked_queries(output, attention.mask(rows, span)))
    return _join(outputs, dim=2)


def _zero_masked_queries(output: Tensor, mask: Tensor | None) -> Tensor:
    """Give zeros to a query that may see no key, as torch's kernel does."""
    if mask is None or mask.dtype != torch.bool:
        return output
    return output * mask.view(torch.uint8).amax(-1, keepdim=True)


def _slices(size: int, step: int) -> list[slice]:
    if step >= size:
        return [ALL]
    return [slice(start, start + step) for start in range(0, size, step)]


def _join(pieces: list[Tensor], dim: int) -> Tensor:
    return pieces[0] if len(pieces) == 1 else torch.cat(pieces, dim=dim)  # `cat` would copy a lone piece
