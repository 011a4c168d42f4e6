"""One training step on a batch, and on a copy of it that the batch's own gradient has made harder."""

import math
import random
from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor

from .hardening import Sparring
from .rewording import can_change, has_synonyms, pieces_of, stand_in
from .word_table import WordTable

Learn = Callable[[Any], None]  # adds a tokenized batch's gradient to the weights'
_OPPOSITES = 0.25  # the most harmful of a word's neighbours tend to mean its opposite, so this share is passed over


class Partner:
    """Texts are held as pieces: words, and what lies between. A copy has as many, so gradients carry over to it."""

    def __init__(self, model: Any, tokenizer: Any, limit: int, settings: Sparring) -> None:
        if not tokenizer.is_fast:
            raise ValueError("sparring must know which tokens make each word: load the tokenizer with use_fast=True")
        self._table, self._tokenizer, self._limit = model.get_input_embeddings(), tokenizer, limit
        self._settings = settings
        self._push = settings.push * float(self._table.weight.detach().norm(dim=1).mean())
        self._words = WordTable(self._table, tokenizer)

    def spar(self, texts: Sequence[str], learn: Learn) -> None:
        originals = copies = [pieces_of(text) for text in texts]
        batch, owners = self._encode(originals)
        by_token = self._learn_shifted(learn, batch, owners.new_zeros(*owners.shape, 1).float())
        luck = random.Random(int(torch.randint(2**62, ())))  # torch's state is what a checkpoint keeps
        for _ in range(self._settings.rounds):
            # One more place, which stays empty, serves special tokens and padding.
            by_piece = by_token.new_zeros(len(texts), 1 + max(map(len, originals)), by_token.shape[-1])
            rows = torch.arange(len(texts))[:, None].expand_as(owners)
            by_piece.index_put_((rows, owners), _unit(by_token), accumulate=True)[:, -1] = 0
            copies = [self._reworded(*each, luck) for each in zip(originals, copies, by_piece, strict=True)]
            batch, owners = self._encode(copies)
            by_token = self._learn_shifted(learn, batch, self._push * _unit(by_piece[rows[:, :1], owners]))

    def _encode(self, texts: Sequence[list[str]]) -> tuple[Any, Tensor]:
        """The batch, and the piece that each token ends in, or -1."""
        options = {"padding": True, "truncation": True, "max_length": self._limit, "return_token_type_ids": False}
        batch = self._tokenizer(list(map("".join, texts)), return_offsets_mapping=True, return_tensors="pt", **options)
        ends = batch.pop("offset_mapping")[..., 1].contiguous()
        bounds = (torch.tensor(list(accumulate(map(len, pieces)))) for pieces in texts)
        owners = torch.stack([torch.searchsorted(*pair) for pair in zip(bounds, ends, strict=True)])
        return batch, owners.masked_fill(ends == 0, -1)

    def _learn_shifted(self, learn: Learn, batch: Any, shift: Tensor) -> Tensor:
        """Learn from the batch with its embeddings moved, and return their gradient."""
        weight = self._table.weight
        shift = shift.to(weight.device).expand(-1, -1, weight.shape[1]).clone().requires_grad_()

        def move(_module: Any, _ids: Any, embedded: Tensor) -> Tensor:
            if embedded.shape[:2] != batch["input_ids"].shape:
                raise ValueError("sparring cannot follow the tokens of a model that pads or rearranges them itself")
            return embedded + shift.to(embedded.dtype)

        with self._table.register_forward_hook(move):
            learn(batch)
        if shift.grad is None:
            raise ValueError("sparring cannot reach this model's word embeddings")
        return shift.grad.nan_to_num(0, 0, 0).cpu()  # an overflow in float16 is mended by the caller

    def _reworded(self, original: list[str], pieces: list[str], gradients: Tensor, luck: random.Random) -> list[str]:
        """Words are drawn by their squared gradient. Each gives way to a stand-in that points along it."""
        weights, settings = gradients.square().sum(1).tolist(), self._settings
        words = [place for place, piece in enumerate(original) if weights[place] and can_change(piece)]
        share = math.ceil(settings.changed * len(words))
        untouched = [place for place in words if pieces[place] == original[place]]
        if not (chosen := sorted(untouched, key=lambda place: luck.expovariate(weights[place]))[:share]):
            return pieces
        near = [place for place in chosen if settings.neighbours and has_synonyms(pieces[place])]
        near = [place for place in near if luck.random() < settings.neighbours]
        neighbours = dict(zip(near, self._words.nearest([pieces[place] for place in near]), strict=True))
        offers = [
            luck.choice(neighbours[place]) if place in neighbours else stand_in(pieces[place], luck)
            for place in chosen
            for _ in range(settings.choices)
        ]
        harm = (self._words.embedded(offers).unflatten(0, (len(chosen), -1)) * gradients[chosen, None]).sum(-1)
        reworded = list(pieces)
        for row, (place, ranked) in enumerate(
            zip(chosen, harm.argsort(descending=True, stable=True).tolist(), strict=True)
        ):
            passed_over = int(_OPPOSITES * settings.choices) if place in neighbours else 0
            reworded[place] = offers[row * settings.choices + ranked[passed_over]]
        return reworded


def _unit(texts: Tensor) -> Tensor:
    """Each text's vectors, all taken as one, at length 1."""
    return texts.div(torch.linalg.vector_norm(texts, dim=(1, 2), keepdim=True).clamp(min=1e-30))
