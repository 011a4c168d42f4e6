"""Dynamic attention as three Triton kernels: score, choose and mix. None holds more than a tile of the map.

Importing this needs Triton. Logits are in base 2. A name that ends in ``_by`` holds a tensor's strides.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from .dropout_masks import TABLE_SIZE, mask_table

TILE = tl.constexpr(64)
SPAN = tl.constexpr(256)  # queries that one program scores
LOG2_E = tl.constexpr(1.4426950408889634)


def launch(
    query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, is_causal: bool, scale: float,
    present: Tensor, candidates: Tensor, ranks: Tensor, beta: float, dropout: tuple[Tensor, float] | None,
) -> tuple[Tensor, Tensor, Tensor]:  # fmt: skip
    """The output, and each key's score and factor."""
    texts, heads, queries, width = query.shape
    keys = key.shape[2]
    spans, tiles = -(-queries // SPAN.value), -(-queries // TILE.value)
    mask_by = (0, 0, 0, 0) if mask is None else mask.expand(texts, heads, queries, keys).stride()
    softmax = query.new_empty((texts, heads, 2, queries), dtype=torch.float32)
    tensors = (query, query.stride(), key, key.stride(), mask, mask_by, softmax)
    padded = max(16, 1 << (width - 1).bit_length())  # tl.dot needs a power of two
    shared = (*tensors, heads, heads // key.shape[1], queries, keys, scale * LOG2_E.value, is_causal, width, padded)
    stages = 3 if width <= 64 else 2  # tiles loaded ahead, which must fit in shared memory

    shares = softmax.new_empty((texts, heads * spans, keys))
    _score[(texts * heads * spans,)](*shared, present.contiguous(), shares, num_stages=stages)
    scores = shares.sum(1)  # atomic additions would come in another order each time
    factors = torch.empty_like(scores)
    choice = (scores, candidates.contiguous(), ranks.contiguous(), factors, keys, ranks.shape[1], float(beta))
    _choose[(texts, -(-keys // TILE.value))](*choice)

    windows = table = None
    if dropout is not None:
        windows, table = dropout[0].contiguous(), mask_table(dropout[1], query.device, query.dtype)
    output = query.new_empty((texts, queries, heads, width))  # the order that a model wants next
    mixture = (value, value.stride(), factors, windows, table, TABLE_SIZE, output)
    _mix[(texts * heads * tiles,)](*shared, *mixture, num_stages=stages)
    return output.transpose(1, 2), scores, factors


@triton.jit
def _place(per_head: tl.tensor, heads: tl.tensor) -> tl.tuple:
    """This program's text, head and number within the head."""
    program = tl.program_id(0)
    return (program // per_head // heads).to(tl.int64), (program // per_head % heads).to(tl.int64), program % per_head


@triton.jit
def _vectors(
    source: tl.tensor, by: tl.tuple, text: tl.tensor, head: tl.tensor, start: tl.tensor, length: tl.tensor,
    WIDTH: tl.constexpr, PADDED: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    """A tile of tokens from `start` on, filled out with zeros."""
    tokens, lanes = tl.arange(0, TILE)[:, None], tl.arange(0, PADDED)[None, :]
    corner = source + text * by[0] + head * by[1] + tl.cast(start, tl.int64) * by[2]
    return tl.load(corner + (tokens * by[2] + lanes * by[3]), (start + tokens < length) & (lanes < WIDTH), 0.0)


@triton.jit
def _logits(
    q: tl.tensor, k: tl.tensor, mask: tl.tensor, by: tl.tuple, text: tl.tensor, head: tl.tensor, row: tl.tensor,
    column: tl.tensor, queries: tl.tensor, keys: tl.tensor, scale: tl.tensor, CAUSAL: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    down, across = tl.arange(0, TILE)[:, None], tl.arange(0, TILE)[None, :]
    logits = tl.dot(q, tl.trans(k)) * scale
    seen = (row + down < queries) & (column + across < keys)
    if CAUSAL:
        seen &= column + across <= row + down
    if mask is not None:
        corner = mask + text * by[0] + head * by[1] + tl.cast(row, tl.int64) * by[2] + tl.cast(column, tl.int64) * by[3]
        given = tl.load(corner + (down * by[2] + across * by[3]), seen, 0)
        if mask.dtype.element_ty.is_floating():
            # As in half precision, a huge penalty swallows the logit, and a row of them attends evenly.
            given = tl.maximum(given.to(tl.float32), -32752.0 if q.dtype == tl.float16 else -1.7e38)
            logits = tl.where(given < -3e4, given, logits + given * LOG2_E)
        else:
            seen &= given != 0
    return tl.where(seen, logits, -float("inf"))


@triton.jit(do_not_specialize=["heads", "group", "queries", "present"])
def _score(
    query: tl.tensor, query_by: tl.tuple, key: tl.tensor, key_by: tl.tuple, mask: tl.tensor, mask_by: tl.tuple,
    softmax: tl.tensor, heads: tl.tensor, group: tl.tensor, queries: tl.tensor, keys: tl.tensor, scale: tl.tensor,
    CAUSAL: tl.constexpr, WIDTH: tl.constexpr, PADDED: tl.constexpr, present: tl.tensor, shares: tl.tensor,
) -> None:  # fmt: skip
    """For a span of one head's queries: each row's top logit and inverse sum, then each key's share of attention."""
    text, head, span = _place(tl.cdiv(queries, SPAN), heads)
    first, last, tile = span * SPAN, tl.minimum(span * SPAN + SPAN, queries), tl.arange(0, TILE)
    softmax += (text * heads + head) * 2 * queries
    for row in range(first, last, TILE):
        q = _vectors(query, query_by, text, head, row, queries, WIDTH, PADDED)
        top, total = tl.full([TILE], -3e38, tl.float32), tl.full([TILE], 0, tl.float32)
        for column in range(0, tl.minimum(row + TILE, keys) if CAUSAL else keys, TILE):
            k = _vectors(key, key_by, text, head // group, column, keys, WIDTH, PADDED)
            logits = _logits(q, k, mask, mask_by, text, head, row, column, queries, keys, scale, CAUSAL)
            higher = tl.maximum(top, tl.max(logits, 1))
            total = total * tl.exp2(top - higher) + tl.sum(tl.exp2(logits - higher[:, None]), 1)
            top = higher
        tl.store(softmax + row + tile, top, row + tile < queries)
        # Only a query that may see no key has a sum below 1, and its weights are all 0.
        tl.store(softmax + queries + row + tile, 1 / tl.maximum(total, 0.5), row + tile < queries)
    tl.debug_barrier()  # other threads of this program read those rows back
    for column in range(0, keys, TILE):
        k = _vectors(key, key_by, text, head // group, column, keys, WIDTH, PADDED)
        received = tl.full([TILE, TILE], 0, tl.float32)
        for row in range(tl.maximum(first, column) if CAUSAL else first, last, TILE):
            q = _vectors(query, query_by, text, head, row, queries, WIDTH, PADDED)
            logits = _logits(q, k, mask, mask_by, text, head, row, column, queries, keys, scale, CAUSAL)
            inside = row + tile < queries
            counts = tl.load(present + text * queries + row + tile, inside, 0) != 0
            shift = tl.load(softmax + row + tile, inside, 0.0)
            inverse = tl.load(softmax + queries + row + tile, inside, 0.0)
            received += tl.where(counts[:, None], tl.exp2(logits - shift[:, None]) * inverse[:, None], 0.0)
        own = shares + tl.program_id(0).to(tl.int64) * keys
        tl.store(own + column + tile, tl.sum(received, 0), column + tile < keys)


@triton.jit(do_not_specialize=["candidates", "ranks", "keys", "depth"])
def _choose(
    scores: tl.tensor, candidates: tl.tensor, ranks: tl.tensor, factors: tl.tensor,
    keys: tl.tensor, depth: tl.tensor, beta: tl.tensor,
) -> None:  # fmt: skip
    """Rank a tile of keys by counting the candidates ahead of each. The earlier key wins a tie."""
    text, own = tl.program_id(0).to(tl.int64), tl.program_id(1) * TILE + tl.arange(0, TILE)
    score = tl.load(scores + text * keys + own, own < keys, 0.0)[:, None]
    rank = tl.full([TILE], 0, tl.int32)
    for start in range(0, keys, TILE):
        others = start + tl.arange(0, TILE)[None, :]
        rivals = tl.load(candidates + text * keys + others, others < keys, 0) != 0
        theirs = tl.load(scores + text * keys + others, rivals, -float("inf"))
        rank += tl.sum(((theirs > score) | ((theirs == score) & (others < own[:, None]))).to(tl.int32), 1)
    eligible = tl.load(candidates + text * keys + own, own < keys, 0) != 0
    chosen = tl.load(ranks + text * depth + rank, eligible & (rank < depth), 0) != 0
    tl.store(factors + text * keys + own, tl.where(chosen, beta, 1.0), own < keys)


@triton.jit(do_not_specialize=["heads", "group", "queries", "windows"])
def _mix(
    query: tl.tensor, query_by: tl.tuple, key: tl.tensor, key_by: tl.tuple, mask: tl.tensor, mask_by: tl.tuple,
    softmax: tl.tensor, heads: tl.tensor, group: tl.tensor, queries: tl.tensor, keys: tl.tensor, scale: tl.tensor,
    CAUSAL: tl.constexpr, WIDTH: tl.constexpr, PADDED: tl.constexpr, value: tl.tensor, value_by: tl.tuple,
    factors: tl.tensor, windows: tl.tensor, table: tl.tensor, TABLE_SIZE: tl.constexpr, output: tl.tensor,
) -> None:  # fmt: skip
    """Mix the values for a tile of one head's queries. The softmax is known, so nothing is rescaled on the way."""
    text, head, number = _place(tl.cdiv(queries, TILE), heads)
    row, tile, lanes = number * TILE, tl.arange(0, TILE), tl.arange(0, PADDED)[None, :]
    rows = row + tile
    softmax += (text * heads + head) * 2 * queries
    q = _vectors(query, query_by, text, head, row, queries, WIDTH, PADDED)
    top = tl.load(softmax + rows, rows < queries, 0.0)
    if table is not None:
        window = tl.load(windows + (text * heads + head) * queries + rows, rows < queries, 0)
        window = (window & (TABLE_SIZE - 1)).to(tl.int32)  # the remainder that torch gives, for negative keys too
    mixed = tl.full([TILE, PADDED], 0, tl.float32)
    for column in range(0, tl.minimum(row + TILE, keys) if CAUSAL else keys, TILE):
        k = _vectors(key, key_by, text, head // group, column, keys, WIDTH, PADDED)
        logits = _logits(q, k, mask, mask_by, text, head, row, column, queries, keys, scale, CAUSAL)
        columns = column + tile[None, :]
        weights = tl.exp2(logits - top[:, None]) * tl.load(factors + text * keys + columns, columns < keys, 0.0)
        if table is not None:
            weights *= tl.load(table + (window[:, None] + columns), columns < keys, 0.0).to(tl.float32)
        v = _vectors(value, value_by, text, head // group, column, keys, WIDTH, PADDED)
        mixed = tl.dot(weights.to(v.dtype), v, mixed)
    mixed *= tl.load(softmax + queries + rows, rows < queries, 0.0)[:, None]
    output += ((text * queries + rows[:, None]) * heads + head) * WIDTH + lanes
    tl.store(output, mixed.to(q.dtype), (rows[:, None] < queries) & (lanes < WIDTH))
