"""Dropout at test time, drawn per text and position."""

from dataclasses import dataclass
from numbers import Real

import numpy as np
import torch
from torch import Tensor

from ..engine.attention import ALL, part
from ..engine.batch import Batch
from ..engine.draws import mix, send
from ..engine.hooks import Defence, Site
from .dropout_masks import TABLE_SIZE, mask_table, mask_windows

_SITES_PER_LAYER = 3  # in most models. A wrong guess costs time, and changes no draw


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
        return _Windows(batch, mask_table(self.rate, batch.present.device, torch.float32))

    def at_dropout(self, x: Tensor, site: Site) -> Tensor:
        windows = site.prepared
        starts = windows.starts(x, site).to(x.device)
        if torch.compiler.is_dynamo_compiling():  # which cannot look into a cache
            offsets = torch.arange(x.shape[-1], device=x.device)
            return x * windows.table.to(x)[starts[..., None] + offsets]
        return x * mask_windows(starts, self.rate, x)


class _Windows:
    """Where each row's window on the table starts, in one forward pass.

    A start is a hash of the text's seed, the token's position and the site's number. The sites of all layers are
    hashed together, because each hash costs a GPU a dozen launches.
    """

    def __init__(self, batch: Batch, table: Tensor) -> None:
        self.table = table
        self.depth = batch.depth
        self.seeds = mix(batch.seeds, -2)  # apart from those that draw m
        # Positions are counted from each text's first token, so that padding moves no draw.
        positions = batch.as_given.cumsum(1)
        key_by_position = mix(self.seeds[:, None], np.arange(positions.shape[1] + 1))
        self.token_keys = send(key_by_position, positions.device).gather(1, positions)
        self.left_padding = (positions == 0).sum(1)
        self.token_starts: dict[int, Tensor] = {}  # by the site's number
        self.map_starts: dict[int, Tensor] = {}
        self.last_map: int | None = None

    def starts(self, x: Tensor, site: Site) -> Tensor:
        """One start for each row of `x`, which is an attention map, a vector per token or a vector per text."""
        if x.dim() == 4:
            return part(self.of_map(site.number, heads=x.shape[1]), site.rows, ALL, site.queries)
        if x.shape[:-1] == self.token_keys.shape:
            return self.of_tokens(site.number)
        keys = mix(self.seeds, site.number)
        if x.dim() != 2:
            keys = mix(keys[:, None], np.arange(x.shape[1]))
        return send(keys % TABLE_SIZE, x.device)

    def of_tokens(self, number: int) -> Tensor:
        """``[texts, tokens]`` starts."""
        if number not in self.token_starts:
            numbers = torch.arange(number, number + _SITES_PER_LAYER * self.depth + 1, device=self.token_keys.device)
            starts = mix(self.token_keys, numbers[:, None, None]) % TABLE_SIZE
            self.token_starts = dict(enumerate(starts.unbind(), number))
        return self.token_starts[number]

    def of_map(self, number: int, heads: int) -> Tensor:
        """``[texts, heads, queries]`` starts."""
        if number not in self.map_starts or self.map_starts[number].shape[1] != heads:
            gap = _SITES_PER_LAYER if self.last_map is None else number - self.last_map
            numbers = range(number, number + gap * self.depth, gap)  # where the later layers' maps should come
            # A place holds the site's number in its upper half, and the head in its lower half.
            places = torch.tensor([[((site + 1) << 32) + head for head in range(heads)] for site in numbers])
            places = places.to(self.token_keys.device, non_blocking=True)
            keys = mix(self.token_keys[:, None, :], places[:, None, :, None])
            # Lowering a key by one slides its window by one, which steps over left padding.
            starts = (keys - self.left_padding[:, None, None]) % TABLE_SIZE
            self.map_starts = dict(zip(numbers, starts.unbind(), strict=True))
        self.last_map = number
        return self.map_starts[number]
