"""Test-time dropout for one forward pass, drawn per text and position."""

from itertools import count

import torch
from torch import Tensor

from .draws import dropout_factors, mix


class Dropper:
    """Drops activations at each site that one forward pass visits."""

    def __init__(self, rate: float, keys: Tensor, present: Tensor) -> None:
        self.rate = rate
        self._keys = mix(keys, -2)  # apart from the keys that draw m
        self._sites = count()
        # Positions are counted from each text's first token, so that padding moves no draw.
        place = present.cumsum(1)
        self._position_keys = mix(self._keys[:, None], place)
        self._left_padding = (place == 0).sum(1)

    def __call__(self, x: Tensor) -> Tensor:
        """Drop from a map, from one vector per token, or from one vector per text."""
        if x.dim() == 4:
            return x * dropout_factors(self.map_keys(x.shape[1]).to(x.device), self.rate, x)
        keys = self._position_keys if x.shape[:-1] == self._position_keys.shape else self._keys
        keys = mix(keys, next(self._sites)).to(x.device)
        if x.dim() - 1 > keys.dim():
            keys = mix(keys[:, None], torch.arange(x.shape[1], device=x.device))
        return x * dropout_factors(keys, self.rate, x)

    def map_keys(self, heads: int) -> Tensor:
        """The ``[texts, heads, queries]`` keys of the next attention map's rows."""
        places = torch.arange(heads, device=self._keys.device) + (next(self._sites) + 1 << 32)
        return mix(self._position_keys[:, None, :], places[:, None]) - self._left_padding[:, None, None]
