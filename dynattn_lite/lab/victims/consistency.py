"""A loss that teaches a model to read a typo or a synonym as the word that it replaced.

A label says one bit about a whole copy, and nothing once the model knows the text by heart. This loss has a target
for every changed word.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from .copies import Alignment, sum_by_piece


class WordConsistency:
    """For one batch. Call it on the texts, whose hidden states it keeps as targets, and then on their copies."""

    def __call__(self, hidden_states: Sequence[Tensor], alignment: Alignment) -> Tensor:
        """The mean cosine distance, in the middle layer, from a changed word's tokens to the original word."""
        hidden = hidden_states[len(hidden_states) // 2].float()
        piece_ids = alignment.piece_ids.to(hidden.device)
        if alignment.changed is None:
            # All hidden states share a large part, and growing that part would be the cheapest way to agree.
            is_text = (piece_ids >= 0)[..., None]
            self._centre = (hidden.detach() * is_text).sum((0, 1)) / is_text.sum().clamp(min=1)
            self._targets = sum_by_piece(hidden.detach() - self._centre, piece_ids, alignment.n_pieces)
            return hidden.new_zeros(())
        rows = torch.arange(len(hidden), device=hidden.device)[:, None]
        distances = 1 - torch.cosine_similarity(hidden - self._centre, self._targets[rows, piece_ids], dim=-1)
        changed = alignment.changed.to(hidden.device)
        return (distances * changed).sum() / changed.sum().clamp(min=1)
