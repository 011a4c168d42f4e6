"""One training step on a batch, and on a copy of it that the batch's own gradient has made harder."""

import math
import random
from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor

from .hardening import Sparring
from .rewording import can_change, pieces_of, stand_in

Learn = Callable[[Any], None]  # adds a tokenized batch's gradient to the weights'


class Partner:
    """Texts are held as pieces: words, and what lies between. A copy has as many, so gradients carry over to it."""

    def __init__(self, model: Any, tokenizer: Any, limit: int, settings: Sparring) -> None:
        if not tokenizer.is_fast:
            raise ValueError("sparring must know which tokens make each word: load the tokenizer with use_fast=True")
        self._table, self._tokenizer, self._limit = model.get_input_embeddings(), tokenizer, limit
        self._settings = settings
        self._push = settings.push * float(self._table.weight.detach().norm(dim=1).mean())

    def spar(self, texts: Sequence[str], learn: Learn) -> None:
        pieces = [pieces_of(text) for text in texts]
        batch, owners = self._encode(pieces)
        by_token = self._learn_shifted(learn, batch, owners.new_zeros(*owners.shape, 1).float())
        # One more place, which stays empty, serves special tokens and padding.
        by_piece = by_token.new_zeros(len(texts), 1 + max(map(len, pieces)), by_token.shape[-1])
        rows = torch.arange(len(texts))[:, None].expand_as(owners)
        by_piece.index_put_((rows, owners), _unit(by_token), accumulate=True)[:, -1] = 0
        luck = random.Random(int(torch.randint(2**62, ())))  # torch's state is what a checkpoint keeps
        batch, owners = self._encode([self._reworded(*each, luck) for each in zip(pieces, by_piece, strict=True)])
        self._learn_shifted(learn, batch, self._push * _unit(by_piece[rows[:, :1], owners]))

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
        with self._table.register_forward_hook(lambda _module, _ids, embedded: embedded + shift.to(embedded.dtype)):
            learn(batch)
        if shift.grad is None:
            raise ValueError("sparring cannot reach this model's word embeddings")
        return shift.grad.nan_to_num(0, 0, 0).cpu()  # an overflow in float16 is mended by the caller

    def _reworded(self, pieces: list[str], gradients: Tensor, luck: random.Random) -> list[str]:
        """Words are drawn by their squared gradient. Each gives way to the stand-in that points most along it."""
        weights = gradients.square().sum(1).tolist()
        words = [place for place, piece in enumerate(pieces) if weights[place] and can_change(piece)]
        words.sort(key=lambda place: luck.expovariate(weights[place]))
        chosen, choices = words[: math.ceil(self._settings.changed * len(words))], self._settings.choices
        if not chosen:
            return pieces
        offers = [stand_in(pieces[place], luck) for place in chosen for _ in range(choices)]
        harm = (self._embedded(offers).unflatten(0, (len(chosen), choices)) * gradients[chosen, None]).sum(-1)
        worst = {place: offers[row * choices + int(harm[row].argmax())] for row, place in enumerate(chosen)}
        return [worst.get(place, piece) for place, piece in enumerate(pieces)]

    def _embedded(self, words: list[str]) -> Tensor:
        """Each word's tokens, summed and scaled so that a word of many is no likelier to score highest."""
        tokens = self._tokenizer([f" {word}" for word in words], add_special_tokens=False)["input_ids"]
        weight = self._table.weight.detach()
        ids = torch.tensor([each for word in tokens for each in word], dtype=torch.long, device=weight.device)
        counts = torch.tensor(list(map(len, tokens)), device=weight.device)
        sums = torch.nn.functional.embedding_bag(ids, weight, counts.cumsum(0) - counts, mode="sum")
        return (sums / counts.clamp(min=1).sqrt()[:, None]).float().cpu()


def _unit(texts: Tensor) -> Tensor:
    """Each text's vectors, all taken as one, at length 1."""
    return torch.nn.functional.normalize(texts, dim=(1, 2), eps=1e-30)
