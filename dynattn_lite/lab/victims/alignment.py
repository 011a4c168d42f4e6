"""Matching a batch's tokens to the pieces of its texts: the words, and what lies between them."""

from typing import NamedTuple

import torch
from torch import Tensor

NO_PIECE = -1  # for special tokens and padding


class Alignment(NamedTuple):
    """A copy has as many pieces as its text, though not as many tokens, so vectors carry over by piece."""

    piece_ids: Tensor  # [texts, tokens]: the piece that each token ends in
    is_changed: Tensor  # [texts, tokens]: whether that piece differs from the original text's
    n_pieces: int  # of the longest text

    def sum_by_piece(self, token_vectors: Tensor) -> Tensor:
        """[texts, tokens, width] to [texts, pieces + 1, width]. The last place stays zero, for `NO_PIECE`."""
        n_texts, _, width = token_vectors.shape
        sums = token_vectors.new_zeros(n_texts, self.n_pieces + 1, width)
        sums.index_put_(self._places(sums.device), token_vectors, accumulate=True)
        sums[:, NO_PIECE] = 0
        return sums

    def spread_over_tokens(self, piece_vectors: Tensor) -> Tensor:
        """The way back: each token gets its piece's vector."""
        return piece_vectors[self._places(piece_vectors.device)]

    def _places(self, device: torch.device) -> tuple[Tensor, Tensor]:
        piece_ids = self.piece_ids.to(device)
        rows = torch.arange(len(piece_ids), device=device)[:, None]
        return rows.expand_as(piece_ids), piece_ids
