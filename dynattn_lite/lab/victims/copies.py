"""Adversarial copies of a batch, which the batch's own gradient chooses."""

import math
import random
from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor

from ..serving.truncation import readable_part
from .batches import encode
from .hardening import Sparring
from .rewording import can_change, draw_replacement, has_synonyms, split_into_pieces
from .word_table import WordTable

Backward = Callable[[Any], None]  # adds a tokenized batch's gradient to the weights' gradients
_ANTONYM_SHARE = 0.25  # the most harmful of a word's neighbours tend to mean its opposite, so this share is skipped
_NO_PIECE = -1  # for special tokens and padding


class CopyMaker:
    """Takes the gradient of a batch, and then of copies in which its most telling words are replaced.

    A text is held as pieces: its words, and what lies between them. A copy has as many pieces as its
    text, though not as many tokens, so gradients carry over from one to the other by piece.
    """

    def __init__(self, model: Any, tokenizer: Any, max_length: int, settings: Sparring) -> None:
        if not tokenizer.is_fast:
            raise ValueError(
                f"adversarial training needs a fast tokenizer to match tokens to words, and {type(tokenizer).__name__} "
                "is not one. AutoTokenizer gives one by default: if it gave this, the model has no fast tokenizer"
            )
        self._embeddings = model.get_input_embeddings()
        self._tokenizer = tokenizer
        self._max_length = max_length
        self._settings = settings
        self._words = WordTable(self._embeddings, tokenizer)
        mean_norm = float(self._embeddings.weight.detach().norm(dim=1).mean())
        self._push = settings.push * mean_norm

    def backward_with_copies(self, texts: Sequence[str], backward: Backward) -> list[str]:
        """Call `backward` on the texts, and then on each round's copies. Returns the last copies."""
        # Every piece costs a gradient vector, so long texts are cut. A copy may need fewer tokens than its
        # text and so reach further into it, but by less than the model's length in each round.
        reach = self._max_length * (self._settings.rounds + 1)
        originals = [split_into_pieces(readable_part(self._tokenizer, text, reach)) for text in texts]
        n_pieces = max(map(len, originals))
        batch, piece_ids = self._encode(originals)
        token_gradients = self._embedding_gradients(backward, batch, shift=torch.zeros(*piece_ids.shape, 1))

        rng = random.Random(int(torch.randint(2**62, ())))  # seeded by torch, whose state a checkpoint keeps
        rows = torch.arange(len(texts))[:, None]
        copies = list(originals)
        for _ in range(self._settings.rounds):
            piece_gradients = _sum_by_piece(_normalize(token_gradients), piece_ids, n_pieces)
            for row, original in enumerate(originals):
                copies[row] = self._reword(original, copies[row], gradients=piece_gradients[row], rng=rng)
            batch, piece_ids = self._encode(copies)
            shift = self._push * _normalize(piece_gradients[rows, piece_ids])
            token_gradients = self._embedding_gradients(backward, batch, shift)
        return ["".join(pieces) for pieces in copies]

    def _encode(self, texts: Sequence[list[str]]) -> tuple[Any, Tensor]:
        """The tokenized batch, and the index of the piece that each token ends in."""
        joined = ["".join(pieces) for pieces in texts]
        batch = encode(self._tokenizer, joined, self._max_length, return_offsets_mapping=True)
        token_ends = batch.pop("offset_mapping")[..., 1].contiguous()
        piece_ids = torch.empty_like(token_ends)
        for row, pieces in enumerate(texts):
            piece_ends = torch.tensor(list(accumulate(map(len, pieces))))
            piece_ids[row] = torch.searchsorted(piece_ends, token_ends[row])
        return batch, piece_ids.masked_fill(token_ends == 0, _NO_PIECE)

    def _embedding_gradients(self, backward: Backward, batch: Any, shift: Tensor) -> Tensor:
        """Call `backward` with `shift` added to the batch's embeddings, and return the embeddings' gradient."""
        weight = self._embeddings.weight
        shift = shift.to(weight.device).expand(-1, -1, weight.shape[1]).clone().requires_grad_()

        def add_shift(_module: Any, _ids: Any, embedded: Tensor) -> Tensor:
            if embedded.shape[:2] != batch["input_ids"].shape:
                raise ValueError("adversarial training cannot follow a model that pads or rearranges its own tokens")
            return embedded + shift.to(embedded.dtype)

        with self._embeddings.register_forward_hook(add_shift):
            backward(batch)
        if shift.grad is None:
            raise ValueError("adversarial training cannot reach this model's word embeddings")
        return shift.grad.nan_to_num(0, 0, 0).cpu()  # after an overflow in float16, the caller repeats the step

    def _reword(self, original: list[str], pieces: list[str], gradients: Tensor, rng: random.Random) -> list[str]:
        """Replace some words of `pieces`, each by the candidate whose embedding points furthest up its gradient."""
        chosen = self._choose_words(original, pieces, gradients=gradients, rng=rng)
        if not chosen:
            return pieces
        neighbours = self._neighbours_of_some(pieces, chosen, rng)
        n_candidates = self._settings.choices
        candidates = []
        for index in chosen:
            for _ in range(n_candidates):
                if index in neighbours:
                    candidates.append(rng.choice(neighbours[index]))
                else:
                    candidates.append(draw_replacement(pieces[index], rng))

        embedded = self._words.embed(candidates).unflatten(0, (len(chosen), n_candidates))
        harm = (embedded * gradients[chosen, None]).sum(-1)
        rankings = harm.argsort(descending=True, stable=True).tolist()
        reworded = list(pieces)
        for row, index in enumerate(chosen):
            rank = int(_ANTONYM_SHARE * n_candidates) if index in neighbours else 0
            reworded[index] = candidates[row * n_candidates + rankings[row][rank]]
        return reworded

    def _choose_words(self, original: list[str], pieces: list[str], gradients: Tensor, rng: random.Random) -> list[int]:
        """Draw words that no earlier round has changed, weighted by their squared gradient."""
        weights = gradients.square().sum(1).tolist()
        words = [index for index, piece in enumerate(original) if weights[index] and can_change(piece)]
        untouched = [index for index in words if pieces[index] == original[index]]
        n_changed = math.ceil(self._settings.changed * len(words))
        return _sample_without_replacement(untouched, weights, k=n_changed, rng=rng)

    def _neighbours_of_some(self, pieces: list[str], chosen: list[int], rng: random.Random) -> dict[int, list[str]]:
        """The nearest embeddings for a random share of the chosen words. The rest get typos and synonyms."""
        share = self._settings.neighbours
        indices = [index for index in chosen if share and has_synonyms(pieces[index]) and rng.random() < share]
        nearest = self._words.nearest([pieces[index] for index in indices])
        return dict(zip(indices, nearest, strict=True))


def _sample_without_replacement(indices: list[int], weights: list[float], k: int, rng: random.Random) -> list[int]:
    """Each index waits an exponential time at the rate of its weight, and the first `k` to arrive are taken."""
    return sorted(indices, key=lambda index: rng.expovariate(weights[index]))[:k]


def _sum_by_piece(token_vectors: Tensor, piece_ids: Tensor, n_pieces: int) -> Tensor:
    """[texts, tokens, width] to [texts, pieces + 1, width]. The last place stays zero, for `_NO_PIECE`."""
    n_texts, _, width = token_vectors.shape
    rows = torch.arange(n_texts)[:, None].expand_as(piece_ids)
    sums = token_vectors.new_zeros(n_texts, n_pieces + 1, width)
    sums.index_put_((rows, piece_ids), token_vectors, accumulate=True)
    sums[:, _NO_PIECE] = 0
    return sums


def _normalize(vectors: Tensor) -> Tensor:
    """Scale each text's vectors so that, taken as one vector, they have length 1."""
    return vectors.div(torch.linalg.vector_norm(vectors, dim=(1, 2), keepdim=True).clamp(min=1e-30))
