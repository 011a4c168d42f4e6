"""One forward pass's texts, as a defence sees them."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers import Cache

from .draws import KeySource, send


@dataclass
class Batch:
    """The texts of one forward pass through one stack of layers.

    Attributes:
        inputs: The pass's arguments, by name.
        present: ``[texts, length]``, True for all but padding.
        text: The same, without special and virtual tokens.
        prefix: How many keys a tuned prefix puts before the text's.
        depth: The number of layers.
        causal: Whether a token sees only those before it.

    >>> @dataclass(frozen=True)
    ... class HideSpecialTokens(Defence):
    ...     def edit_inputs(self, batch):
    ...         return {"attention_mask": batch.text.long()}
    """

    inputs: dict[str, Any]
    tokenizer: Any
    present: Tensor
    text: Tensor
    prefix: int
    depth: int
    causal: bool
    source: KeySource

    def __post_init__(self) -> None:
        self.as_given = self.present  # before `edit_inputs` hides any token
        self.zero = self.present.new_zeros((), dtype=torch.float32)  # made once, for every layer
        self._seeds: np.ndarray | None = None

    @property
    def seeds(self) -> np.ndarray:
        """One random integer a text, new in each pass. Draw from these, and `defend`'s seed repeats the draws."""
        if self._seeds is None:
            self._seeds = self.source.seeds(len(self.present))
        return self._seeds

    @property
    def keys(self) -> Tensor:
        """The seeds, on the model's device."""
        return send(self.seeds, self.present.device)

    @property
    def cache(self) -> Cache | None:
        """A decoder's cache, if it holds earlier tokens. Its argument's name varies with transformers' version."""
        for value in self.inputs.values():
            if isinstance(value, Cache) and value.get_seq_length() > self.prefix:
                return value
        return None
