"""Adversarial copies of a batch, which the batch's own gradient chooses."""

import math
import random
from collections.abc import Callable, Mapping, Sequence
from itertools import accumulate, chain
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..serving.truncation import readable_part
from ..support.sampling import sample_without_replacement
from .batches import encode
from .hardening import Sparring
from .rewording import can_change, draw_replacement, has_synonyms, split_into_pieces
from .word_table import WordTable


class Alignment(NamedTuple):
    """Which piece each token of a batch belongs to, and for copies, which tokens belong to a changed one."""

    piece_ids: Tensor
    n_pieces: int
    changed: Tensor | None


Backward = Callable[[Any, Alignment], None]  # adds a tokenized batch's gradient to the weights' gradients
Losses = Callable[[Any], Tensor]  # of each text in a tokenized batch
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

    def backward_with_copies(self, texts: Sequence[str], backward: Backward, losses: Losses | None = None) -> list[str]:
        """Call `backward` on the texts, and then on each round's copies. Returns the last copies."""
        # Every piece costs a gradient vector, so long texts are cut. A copy may need fewer tokens than its
        # text and so reach further into it, but by less than the model's length in each round.
        reach = self._max_length * (self._settings.rounds + 1)
        originals = [split_into_pieces(readable_part(self._tokenizer, text, reach)) for text in texts]
        n_pieces = max(map(len, originals))
        batch, piece_ids = self._encode(originals)
        no_shift = torch.zeros(*piece_ids.shape, 1)
        token_gradients = self._embedding_gradients(backward, batch, Alignment(piece_ids, n_pieces, None), no_shift)

        rng = random.Random(int(torch.randint(2**62, ())))  # seeded by torch, whose state a checkpoint keeps
        rows = torch.arange(len(texts))[:, None]
        copies = list(originals)
        for _ in range(self._settings.rounds):
            piece_gradients = sum_by_piece(_normalize(token_gradients), piece_ids, n_pieces)
            neighbours = self._neighbours(originals)
            drawn = []
            for _ in range(self._settings.best_of if losses else 1):
                drawn.append(self._reword(originals, copies, piece_gradients, neighbours=neighbours, rng=rng))
            copies = drawn[0]
            if losses and len(drawn) > 1:
                worst = torch.stack([losses(self._encode(each)[0]) for each in drawn]).argmax(0).tolist()
                copies = [drawn[which][row] for row, which in enumerate(worst)]
            batch, piece_ids = self._encode(copies)
            shift = self._push * _normalize(piece_gradients[rows, piece_ids])
            alignment = Alignment(piece_ids, n_pieces, _differs(originals, copies, n_pieces)[rows, piece_ids])
            token_gradients = self._embedding_gradients(backward, batch, alignment, shift)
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

    def _embedding_gradients(self, backward: Backward, batch: Any, alignment: Alignment, shift: Tensor) -> Tensor:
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
        self,
        originals: Sequence[list[str]],
        texts: Sequence[list[str]],
        gradients: Tensor,
        *,
        neighbours: Mapping[str, list[str]],
        rng: random.Random,
    ) -> list[list[str]]:
        """Replace some words of each text, each by the candidate whose embedding points furthest up its gradient."""
        settings = self._settings
        rows, indices, ranks, candidates = [], [], [], []
        for row, pieces in enumerate(texts):
            chosen = self._choose_words(originals[row], pieces, gradients=gradients[row], rng=rng)
            by_neighbour = {i for i in chosen if pieces[i] in neighbours and rng.random() < settings.neighbours}
            for index in chosen:
                rows.append(row)
                indices.append(index)
                if index in by_neighbour:
                    ranks.append(int(_ANTONYM_SHARE * settings.choices))
                    candidates += [rng.choice(neighbours[pieces[index]]) for _ in range(settings.choices)]
                else:
                    ranks.append(0)
                    candidates += [
                        draw_replacement(pieces[index], rng, settings.typos) for _ in range(settings.choices)
                    ]

        reworded = [list(pieces) for pieces in texts]
        if not candidates:
            return reworded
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


def _differs(originals: Sequence[list[str]], copies: Sequence[list[str]], n_pieces: int) -> Tensor:
    """[texts, pieces + 1]: whether a copy has another piece than its text."""
    differs = torch.zeros(len(originals), n_pieces + 1, dtype=torch.bool)
    for row, (original, copy) in enumerate(zip(originals, copies, strict=True)):
        differs[row, : len(original)] = torch.tensor(list(map(str.__ne__, original, copy)))
    return differs


def sum_by_piece(token_vectors: Tensor, piece_ids: Tensor, n_pieces: int) -> Tensor:
    """[texts, tokens, width] to [texts, pieces + 1, width]. The last place stays zero, for `_NO_PIECE`."""
    n_texts, _, width = token_vectors.shape
    rows = torch.arange(n_texts, device=piece_ids.device)[:, None].expand_as(piece_ids)
    sums = token_vectors.new_zeros(n_texts, n_pieces + 1, width)
    sums.index_put_((rows, piece_ids), token_vectors, accumulate=True)
    sums[:, _NO_PIECE] = 0
    return sums


def _normalize(vectors: Tensor) -> Tensor:
    """Scale each text's vectors so that, taken as one vector, they have length 1."""
    return vectors.div(torch.linalg.vector_norm(vectors, dim=(1, 2), keepdim=True).clamp(min=1e-30))
