"""Dropout's coin flips. One table serves every draw, in torch and in the fused kernels."""

from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache

import torch
from torch import Tensor

COINS = 2**20


def dropout_factors(keys: Tensor, rate: float, like: Tensor) -> Tensor:
    """A row of dropout factors per key, as wide as `like`."""
    return coin_windows(keys % COINS, rate, like)


def coin_windows(starts: Tensor, rate: float, like: Tensor) -> Tensor:
    """Each row is a window on a long table of coin flips."""
    width = like.shape[-1]
    windows = coin_table(rate, like.device, like.dtype)[: COINS + width].unfold(0, width, 1)
    return windows.index_select(0, starts.flatten()).view(*starts.shape, width)


@lru_cache(maxsize=8)
def coin_table(rate: float, device: torch.device, dtype: torch.dtype) -> Tensor:
    def flip() -> Tensor:
        flips = torch.rand(COINS, generator=torch.Generator().manual_seed(0), device="cpu", dtype=torch.float32)
        return ((flips >= rate) / (1 - rate)).repeat(2).to(device, dtype)

    with ThreadPoolExecutor(1) as aside:  # in this thread, a tensor of torch.func's would outlive its transform
        return aside.submit(flip).result()
