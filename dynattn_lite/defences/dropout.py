"""Dropout at test time, drawn per text and position."""

from dataclasses import dataclass
from numbers import Real

import numpy as np
import torch
from torch import Tensor

from ..engine.batch import Batch
from ..engine.draws import mix, send
from ..engine.hooks import Defence
from ..engine.layer import Site, part
from .coins import COINS, coin_table, coin_windows


@dataclass(frozen=True)
class DefensiveDropout(Defence):
    """Apply dropout at test time, wherever the model would apply it in training.

    Args:
        rate: The share of activations to drop. It replaces the model's own rates.
        decoder: In an encoder-decoder model, also drop in the decoder.

    >>> with defend(model, DefensiveDropout(0.2)):
    ...     logits = model(**batch).logits
    """

    rate: float = 0.1
    decoder: bool = False
    draws_at_random = True

    def __post_init__(self) -> None:
        if not isinstance(self.rate, Real) or not 0 <= self.rate < 1:
            raise ValueError(f"rate must be a number of 0 or more and below 1, not {self.rate!r}")
        object.__setattr__(self, "rate", float(self.rate))

    def prepare(self, batch: Batch) -> "_Windows":
        return _Windows(batch, coin_table(self.rate, batch.present.device, torch.float32))

    def at_dropout(self, x: Tensor, site: Site) -> Tensor:
        windows, width = site.prepared, x.shape[-1]
        starts = windows.starts(x, site).to(x.device)
        if torch.compiler.is_dynamo_compiling():  # which cannot look into a cache
            return x * windows.coins.to(x)[starts[..., None] + torch.arange(width, device=x.device)]
        return x * coin_windows(starts, self.rate, x)


class _Windows:
    """Where each row's window starts, in one forward pass. The sites of all layers are hashed together."""

    def __init__(self, batch: Batch, coins: Tensor) -> None:
        self.coins, self.depth = coins, batch.depth
        self.seeds = mix(batch.seeds, -2)  # apart from those that draw m
        # Positions are counted from each text's first token, so that padding moves no draw.
        place = batch.as_given.cumsum(1)
        self.keys = send(mix(self.seeds[:, None], np.arange(place.shape[1] + 1)), place.device).gather(1, place)
        self.left_padding = (place == 0).sum(1)
        self.of_tokens: dict[int, Tensor] = {}
        self.of_maps: dict[int, Tensor] = {}
        self.last_map: int | None = None

    def starts(self, x: Tensor, site: Site) -> Tensor:
        """For a map, for one vector per token, or for one vector per text."""
        number = site.number
        if x.dim() == 4:
            return part(self.of_map(number, x.shape[1]), site.rows, slice(None), site.queries)
        if x.shape[:-1] != self.keys.shape:
            keys = mix(self.seeds, number)
            return send((keys if x.dim() == 2 else mix(keys[:, None], np.arange(x.shape[1]))) % COINS, x.device)
        if number not in self.of_tokens:
            sites = torch.arange(number, number + 3 * self.depth + 1, device=self.keys.device)
            self.of_tokens = dict(enumerate((mix(self.keys, sites[:, None, None]) % COINS).unbind(), number))
        return self.of_tokens[number]

    def of_map(self, number: int, heads: int) -> Tensor:
        if number not in self.of_maps or self.of_maps[number].shape[1] != heads:
            gap = 3 if self.last_map is None else number - self.last_map  # most layers have three sites
            numbers = range(number, number + gap * self.depth, gap)
            places = torch.tensor([[head + (each + 1 << 32) for head in range(heads)] for each in numbers])
            keys = mix(self.keys[:, None, :], places.to(self.keys.device, non_blocking=True)[:, None, :, None])
            # Lowering a key by one slides its window by one, which steps over left padding.
            starts = (keys - self.left_padding[:, None, None]) % COINS
            self.of_maps = dict(zip(numbers, starts.unbind(), strict=True))
        self.last_map = number
        return self.of_maps[number]
