"""Dropout's masks. Each row of a mask is a window on one long random table, in torch and in the fused kernels.

So a draw costs one random number a row, which is where its window starts.
"""

from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache

import torch
from torch import Tensor

TABLE_SIZE = 2**20


def dropout_mask(keys: Tensor, rate: float, like: Tensor) -> Tensor:
    """A row of dropout factors per key, as wide as `like`."""
    return mask_windows(keys % TABLE_SIZE, rate, like)


def mask_windows(starts: Tensor, rate: float, like: Tensor) -> Tensor:
    """The table's window at each start, as wide as `like`."""
    width = like.shape[-1]
    table = mask_table(rate, like.device, like.dtype)
    windows = table[: TABLE_SIZE + width].unfold(0, width, 1)
    return windows.index_select(0, starts.flatten()).view(*starts.shape, width)


@lru_cache(maxsize=8)
def mask_table(rate: float, device: torch.device, dtype: torch.dtype) -> Tensor:
    """Factors of 0 or 1 / (1 - rate). The table is laid twice in a row, so that a window can run over its end."""

    def build() -> Tensor:
        rng = torch.Generator().manual_seed(0)
        kept = torch.rand(TABLE_SIZE, generator=rng, device="cpu", dtype=torch.float32) >= rate
        return (kept / (1 - rate)).repeat(2).to(device, dtype)

    # Another thread builds it. In this one, a tensor made under torch.func would outlive its transform.
    with ThreadPoolExecutor(1) as other_thread:
        return other_thread.submit(build).result()
