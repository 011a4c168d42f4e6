"""A loss that teaches a model to read a typo or a synonym as the word that it replaced.

A label says one bit about a whole copy, and nothing once the model knows the text by heart. This loss has a target
for every changed word.
"""

from typing import Any

import torch
from torch import Tensor

from .alignment import NO_PIECE, Alignment


class WordConsistency:
    """Holds the hidden states of a batch's original words, which take no gradient, as the targets of its copies."""

    def __init__(self, outputs: Any, alignment: Alignment) -> None:
        hidden = _middle_layer(outputs, alignment).detach()
        # All hidden states share a large part, and growing that part would be the cheapest way to agree.
        is_text = (alignment.piece_ids != NO_PIECE).to(hidden.device)[..., None]
        self._centre = (hidden * is_text).sum((0, 1)) / is_text.sum().clamp(min=1)
        self._targets = alignment.sum_by_piece(hidden - self._centre)

    def loss(self, outputs: Any, alignment: Alignment) -> Tensor:
        """The mean cosine distance from the tokens of the copies' changed words to the original words."""
        hidden = _middle_layer(outputs, alignment) - self._centre
        distances = 1 - torch.cosine_similarity(hidden, alignment.spread_over_tokens(self._targets), dim=-1)
        is_changed = alignment.is_changed.to(hidden.device)
        return (distances * is_changed).sum() / is_changed.sum().clamp(min=1)


def _middle_layer(outputs: Any, alignment: Alignment) -> Tensor:
    layers = outputs.get("hidden_states") or outputs["encoder_hidden_states"]
    n_tokens = alignment.piece_ids.shape[1]
    hidden: Tensor = layers[len(layers) // 2][:, -n_tokens:]  # a prompt's virtual tokens come first
    if hidden.shape[1] < n_tokens:
        raise ValueError("adversarial training cannot follow a model that pools its tokens between layers")
    return hidden.float()
