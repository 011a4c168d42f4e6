"""Random numbers that belong to one text.

Every row of a batch gets a 64-bit key, and each draw is a hash of that key and of where the draw
is used. So a row's draws ignore its neighbours, its padding, the device and torch's global seed.
"""

import random
import secrets
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import count
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

_Keys = TypeVar("_Keys", Tensor, np.ndarray)
_row_seeds: ContextVar[tuple[Sequence[int], Iterator[int]] | None] = ContextVar("row_seeds", default=None)


class KeySource:
    """Hands out new row keys for every forward pass."""

    def __init__(self, seed: int | None) -> None:
        # Unseeded keys come from the system each time, so copies and forks cannot repeat them.
        self._rng = None if seed is None else random.Random(str(seed))

    def seeds(self, rows: int) -> np.ndarray:
        """Hashed on the host: a dozen operations on so few numbers would each cost a GPU a launch."""
        given = _row_seeds.get()
        if given is not None:
            seeds, passes = given
            return mix(np.array(seeds, dtype=np.int64), next(passes))
        base = secrets.randbits(63) if self._rng is None else self._rng.getrandbits(63)
        return mix(np.full(rows, base, dtype=np.int64), np.arange(rows))

    def keys(self, rows: int, device: torch.device) -> Tensor:
        return send(self.seeds(rows), device)


def send(keys: np.ndarray, device: torch.device) -> Tensor:
    return torch.from_numpy(keys).to(device, non_blocking=device.type == "cuda")


@contextmanager
def row_seeds(seeds: Sequence[int]) -> Iterator[None]:
    """Seed each row of the next batch, so that the lab can regroup queries without changing their draws."""
    token = _row_seeds.set((seeds, count()))
    try:
        yield
    finally:
        _row_seeds.reset(token)


def mix(keys: _Keys, place: _Keys | int) -> _Keys:
    """Hash keys with a place into new non-negative keys. The constants are SplitMix64's, as int64."""
    step = torch.as_tensor(place + 1) if isinstance(keys, Tensor) else np.asarray(place + 1, dtype=np.int64)
    # Shifting a signed number copies its sign bit, which each mask clears.
    x = keys + step * -0x61C8864680B583EB
    x = (x ^ (x >> 30) & (2**34 - 1)) * -0x40A7B892E31B1A47
    x = (x ^ (x >> 27) & (2**37 - 1)) * -0x6B2FB644ECCEEE15
    return (x ^ (x >> 31) & (2**33 - 1)) & (2**63 - 1)


def uniform(keys: Tensor, low: Tensor, high: Tensor) -> Tensor:
    """One integer per key, with both bounds included."""
    return low + keys % (high - low + 1)


def normal(keys: Tensor, width: int) -> Tensor:
    """A row of standard normal numbers per key."""
    bits = mix(keys[:, None], torch.arange(width, device=keys.device)) % 2**23
    if bits.is_mps:  # which lacks the inverse of the normal distribution
        bits = bits.cpu()
    draws: Tensor = torch.special.ndtri((bits + 0.5) / 2**23)
    return draws.to(keys.device)
