"""Which texts an epoch reads, and in which batches."""

import random
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from ..data import Text

BATCH = 16
_POOL = 20 * BATCH  # texts are sorted by length within pools of this size, which saves most padding


def batches_of(order: list[int], lengths: Sequence[int], rng: random.Random) -> list[list[int]]:
    """Cut shuffled positions into batches of similar length, and shuffle the batches."""
    batches = []
    for pool_start in range(0, len(order), _POOL):
        pool = sorted(order[pool_start : pool_start + _POOL], key=lengths.__getitem__)
        batches += [pool[start : start + BATCH] for start in range(0, len(pool), BATCH)]
    return rng.sample(batches, len(batches))


def balanced_order(texts: Sequence[Text], rng: random.Random) -> list[int]:
    """As many positions as there are texts, shuffled, with an equal share from each class.

    A rare class's texts are repeated equally often, and a common class gives a new sample in each epoch.
    """
    by_class = defaultdict(list)
    for position, row in enumerate(texts):
        by_class[row.label].append(position)
    share, n_larger = divmod(len(texts), len(by_class))
    order = []
    for index, positions in enumerate(by_class.values()):
        count = share + 1 if index < n_larger else share
        repeats, rest = divmod(count, len(positions))
        order += positions * repeats + rng.sample(positions, rest)
    rng.shuffle(order)
    return order


def encode(tokenizer: Any, texts: list[str], max_length: int, **options: Any) -> Any:
    """A padded batch of tensors. Token types are left out, because some models take none."""
    options |= {"return_token_type_ids": False, "return_tensors": "pt"}
    return tokenizer(texts, padding=True, truncation=True, max_length=max_length, **options)
