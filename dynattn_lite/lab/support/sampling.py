"""Weighted sampling, for attackers and for training."""

import random
from collections.abc import Iterable, Sequence


def sample_without_replacement(
    indices: Iterable[int], weights: Sequence[float], k: int, rng: random.Random
) -> list[int]:
    """Each index waits an exponential time at the rate of its weight, and the first `k` to arrive are taken."""
    return sorted(indices, key=lambda index: rng.expovariate(weights[index]))[:k]
