"""Adversarial copies of a batch, which the batch's own gradient chooses."""

import math
import operator
import random
from collections.abc import Callable, Sequence
from itertools import accumulate, chain
from typing import Any

import torch
from torch import Tensor

from ..serving.truncation import readable_part
from ..support.sampling import sample_without_replacement
from .alignment import NO_PIECE, Alignment
from .batches import encode
from .hardening import Sparring
from .rewording import can_change, draw_replacement, has_synonyms, split_into_pieces
from .word_table import WordTable

Backward = Callable[[Any, Alignment], None]  # adds a tokenized batch's gradient to the weights' gradients
_ANTONYM_SHARE = 0.25  # the most harmful of a word's neighbours tend to mean its opposite, so this share is skipped


class CopyMaker:
    """Takes the gradient of a batch, and then of copies in which its most telling words are replaced.

    A text is held as pieces: its words, and what lies between them.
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
        batch, alignment = self._encode(originals, originals)
        no_shift = torch.zeros(*alignment.piece_ids.shape, 1)
        token_gradients = self._embedding_gradients(backward, batch, alignment=alignment, shift=no_shift)

        rng = random.Random(int(torch.randint(2**62, ())))  # seeded by torch, whose state a checkpoint keeps
        copies = originals
        for _ in range(self._settings.rounds):
            piece_gradients = alignment.sum_by_piece(_normalize(token_gradients))
            copies = self._reword(originals, copies, gradients=piece_gradients, rng=rng)
            batch, alignment = self._encode(originals, copies)
            shift = self._push * _normalize(alignment.spread_over_tokens(piece_gradients))
            token_gradients = self._embedding_gradients(backward, batch, alignment=alignment, shift=shift)
        return ["".join(pieces) for pieces in copies]

    def _encode(self, originals: Sequence[list[str]], texts: Sequence[list[str]]) -> tuple[Any, Alignment]:
        """The tokenized batch of `texts`, which are the originals or copies of them."""
        joined = ["".join(pieces) for pieces in texts]
        batch = encode(self._tokenizer, joined, self._max_length, return_offsets_mapping=True)
        token_ends = batch.pop("offset_mapping")[..., 1].contiguous()
        piece_ids = torch.empty_like(token_ends)
        is_changed = torch.empty_like(token_ends, dtype=torch.bool)
        for row, (original, pieces) in enumerate(zip(originals, texts, strict=True)):
            piece_ends = torch.tensor(list(accumulate(map(len, pieces))))
            piece_ids[row] = torch.searchsorted(piece_ends, token_ends[row])
            differs = torch.tensor(list(map(operator.ne, original, pieces)))
            is_changed[row] = differs[piece_ids[row]]
        is_special = token_ends == 0
        n_pieces = max(map(len, originals))
        return batch, Alignment(piece_ids.masked_fill(is_special, NO_PIECE), is_changed & ~is_special, n_pieces)

    def _embedding_gradients(self, backward: Backward, batch: Any, *, alignment: Alignment, shift: Tensor) -> Tensor:
        """Call `backward` with `shift` added to the batch's embeddings, and return the embeddings' gradient."""
        weight = self._embeddings.weight
        shift = shift.to(weight.device).expand(-1, -1, weight.shape[1]).clone().requires_grad_()

        def add_shift(_module: Any, _ids: Any, embedded: Tensor) -> Tensor:
            if embedded.shape[:2] != batch["input_ids"].shape:
                raise ValueError("adversarial training cannot follow a model that pads or rearranges its own tokens")
            return embedded + shift.to(embedded.dtype)

        with self._embeddings.register_forward_hook(add_shift):
            backward(batch, alignment)
        if shift.grad is None:
            raise ValueError("adversarial training cannot reach this model's word embeddings")
        return shift.grad.nan_to_num(0, 0, 0).cpu()  # after an overflow in float16, the caller repeats the step

    def _neighbours(self, texts: Sequence[list[str]]) -> dict[str, list[str]]:
        """The nearest embeddings of each word that may give way to one."""
        if not self._settings.neighbours:
            return {}
        pieces = dict.fromkeys(chain.from_iterable(texts))
        words = [piece for piece in pieces if can_change(piece) and has_synonyms(piece)]
        return dict(zip(words, self._words.nearest(words), strict=True))

    def _reword(
        self, originals: Sequence[list[str]], texts: Sequence[list[str]], gradients: Tensor, rng: random.Random
    ) -> list[list[str]]:
        """Replace some words of each text, each by the candidate whose embedding points furthest up its gradient."""
        settings, neighbours = self._settings, self._neighbours(originals)
        rows, indices, ranks, candidates = [], [], [], []
        for row, pieces in enumerate(texts):
            chosen = self._choose_words(originals[row], pieces, gradients=gradients[row], rng=rng)
            by_neighbour = {i for i in chosen if pieces[i] in neighbours and rng.random() < settings.neighbours}
            for index in chosen:
                rows.append(row)
                indices.append(index)
                ranks.append(int(_ANTONYM_SHARE * settings.choices) if index in by_neighbour else 0)
                for _ in range(settings.choices):
                    if index in by_neighbour:
                        candidates.append(rng.choice(neighbours[pieces[index]]))
                    else:
                        candidates.append(draw_replacement(pieces[index], rng, settings.typos))

        reworded = [list(pieces) for pieces in texts]
        if not candidates:
            return reworded
        # The whole batch's candidates are embedded in one call, because each call waits for a GPU.
        embedded = self._words.embed(candidates).unflatten(0, (len(indices), settings.choices))
        harm = (embedded * gradients[rows, indices, None]).sum(-1)
        rankings = harm.argsort(descending=True, stable=True).tolist()
        for word, (row, index) in enumerate(zip(rows, indices, strict=True)):
            reworded[row][index] = candidates[word * settings.choices + rankings[word][ranks[word]]]
        return reworded

    def _choose_words(self, original: list[str], pieces: list[str], gradients: Tensor, rng: random.Random) -> list[int]:
        """Draw words that no earlier round has changed, weighted by their squared gradient."""
        weights = gradients.square().sum(1).tolist()
        words = [index for index, piece in enumerate(original) if weights[index] and can_change(piece)]
        untouched = [index for index in words if pieces[index] == original[index]]
        n_changed = math.ceil(self._settings.changed * len(words))
        return sample_without_replacement(untouched, weights, k=n_changed, rng=rng)


def _normalize(vectors: Tensor) -> Tensor:
    """Scale each text's vectors so that, taken as one vector, they have length 1."""
    return vectors.div(torch.linalg.vector_norm(vectors, dim=(1, 2), keepdim=True).clamp(min=1e-30))
